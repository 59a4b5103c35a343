// Anthropic's top-level usage omits server-side compaction and advisor requests. `usage.iterations` lists all requests.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import * as anthropic from '../support/anthropic.mjs';
import { ANTHROPIC_SETTINGS, runConversation } from '../support/conversation.mjs';

const { createJsonResponse, createText, createTextResponse, createToolCall, formatEvent } = anthropic;

const createIteration = (type, input_tokens, output_tokens, fields) => ({
  type,
  input_tokens,
  output_tokens,
  ...fields,
});

/** Creates a stream that reports `input_tokens` in `message_start`, and all of `usage` in `message_delta`. */
function createStreamWithFinalUsage(blocks, { usage }) {
  const { chunks } = anthropic.createStreamedResponse(blocks, { usage: { input_tokens: usage.input_tokens } });
  const messageDelta = formatEvent('message_delta', { delta: { stop_reason: 'end_turn' }, usage });
  return { chunks: chunks.with(-2, messageDelta) };
}

const COMPACTION_USAGE = {
  input_tokens: 200,
  output_tokens: 30,
  iterations: [createIteration('compaction', 7000, 400), createIteration('message', 200, 30)],
};
const TOP_LEVEL_TOTALS = { prompt_tokens: 200, completion_tokens: 30, total_tokens: 230 };

for (const [form, build] of [
  ['streamed', createStreamWithFinalUsage],
  ['non-streamed', createJsonResponse],
]) {
  for (const [title, iterations, expected] of [
    [
      'a compaction iteration is added',
      COMPACTION_USAGE.iterations,
      { prompt_tokens: 7200, completion_tokens: 430, total_tokens: 7630 },
    ],
    [
      'an advisor iteration is added',
      [
        createIteration('message', 80, 10),
        createIteration('advisor_message', 500, 60),
        createIteration('message', 120, 20),
      ],
      { prompt_tokens: 700, completion_tokens: 90, total_tokens: 790 },
    ],
    [
      'cache reads and writes are summed over iterations',
      [
        createIteration('compaction', 100, 10, { cache_read_input_tokens: 1000, cache_creation_input_tokens: 40 }),
        createIteration('message', 200, 30, { cache_read_input_tokens: null, cache_creation_input_tokens: 60 }),
      ],
      { prompt_tokens: 1400, completion_tokens: 40, total_tokens: 1440, cached_tokens: 1000, cache_write_tokens: 100 },
    ],
    ['a single iteration is counted once', [createIteration('message', 200, 30)], TOP_LEVEL_TOTALS],
    ['empty iterations leave the top-level counts', [], TOP_LEVEL_TOTALS],
    ['null iterations leave the top-level counts', null, TOP_LEVEL_TOTALS],
    ['iterations without counts leave the top-level counts', [null, { type: 'message' }], TOP_LEVEL_TOTALS],
  ]) {
    test(`${form}: ${title}`, async (t) => {
      const reply = build([createText('ok')], { usage: { ...COMPACTION_USAGE, iterations } });
      const { result } = await runConversation(t, [reply], ANTHROPIC_SETTINGS);
      assert.deepEqual(result.usage, expected);
    });
  }
}

test('iterations that two events report are counted once', async (t) => {
  const { chunks } = createStreamWithFinalUsage([createText('ok')], { usage: COMPACTION_USAGE });
  const reply = { chunks: chunks.toSpliced(-1, 0, chunks.at(-2)) };
  const { result } = await runConversation(t, [reply], ANTHROPIC_SETTINGS);
  assert.equal(result.usage.total_tokens, 7630);
});

test('cost_usd includes all iterations', async (t) => {
  const reply = createJsonResponse([createText('ok')], { usage: COMPACTION_USAGE });
  const { result } = await runConversation(t, [reply], { ...ANTHROPIC_SETTINGS, pricing: { input: 1e6, output: 2e6 } });
  assert.equal(result.usage.cost_usd, 7200 + 2 * 430);
});

test('iterations count toward `budget`', async (t) => {
  const reply = createJsonResponse([createToolCall('weather')], { usage: COMPACTION_USAGE });
  const settings = { ...ANTHROPIC_SETTINGS, budget: { tokens: 5000 } };
  const { result, requests } = await runConversation(t, [reply, createTextResponse('ok')], settings);
  assert.deepEqual([result.status, requests.length], ['budget_exceeded', 1]);
});

test("the sum of iterations is not used as the next request's prompt size", async (t) => {
  // After 7,630 of 10,000 tokens, the budget covers a prompt of about 230 tokens, but not one of 7,200.
  const reply = createJsonResponse([createToolCall('weather')], { usage: COMPACTION_USAGE });
  const settings = { ...ANTHROPIC_SETTINGS, maxTokens: 500, budget: { tokens: 10_000 } };
  const { result } = await runConversation(t, [reply, createTextResponse('ok')], settings);
  assert.deepEqual([result.status, result.content], ['completed', 'ok']);
});
