// A failed request is charged if the provider accepted it, and is free if the provider rejected it.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import * as anthropic from '../support/anthropic.mjs';
import { waitForever } from '../support/async.mjs';
import * as chat from '../support/chat.mjs';
import * as gemini from '../support/gemini.mjs';
import { createSpySuite, getOutcome, runOnce } from '../support/outcomes.mjs';
import * as responses from '../support/responses.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';
import { PROTOCOLS, createErrorReply, createEventStream, startProtocolServer } from '../support/streams.mjs';
import { createError, createScriptedProvider, createTextPart } from './support.mjs';

/** One dollar for each input token, and two for each output token. */
const PRICING = { input: 1e6, output: 2e6 };
/** The estimate for the prompt "Hi": 8 tokens for the message, and 1 for its text. */
const PROMPT_TOKENS = 9;
const PARTIAL_TEXT = 'the first half of one response';
/** The estimate for `PARTIAL_TEXT`: 30 lowercase letters and spaces, at 3 for each token. */
const PARTIAL_TEXT_TOKENS = 10;
const STALL_OPTIONS = { idleTimeoutMs: 500 };

const createEstimatedUsage = (promptTokens, completionTokens) => ({
  prompt_tokens: promptTokens,
  completion_tokens: completionTokens,
  total_tokens: promptTokens + completionTokens,
  cost_usd: promptTokens + 2 * completionTokens,
  estimated: true,
});

function assertNotCharged({ usage }) {
  assert.deepEqual(usage, { prompt_tokens: 0, completion_tokens: 0, total_tokens: 0 });
}

for (const protocol of PROTOCOLS) {
  const { provider, startEvents, createTextEvent, filteredEvents, overloadedEvent } = protocol;
  const createPartialStream = (...events) => createEventStream(startEvents, createTextEvent(PARTIAL_TEXT), ...events);

  describe(provider, () => {
    for (const [name, reply, code, completionTokens, options] of [
      ['stalls before its headers', waitForever, 'stream_stalled', 0, STALL_OPTIONS],
      [
        'stalls before any text',
        { ...createEventStream(startEvents), end: 'hang' },
        'stream_stalled',
        0,
        STALL_OPTIONS,
      ],
      [
        'stalls after text',
        { ...createPartialStream(), end: 'hang' },
        'stream_stalled',
        PARTIAL_TEXT_TOKENS,
        STALL_OPTIONS,
      ],
      ['has an empty body', { chunks: [] }, 'incomplete_reply', 0],
      ['closes after text', createPartialStream(), 'incomplete_reply', PARTIAL_TEXT_TOKENS],
      [
        'is reset after text',
        { ...createPartialStream(), gapMs: 50, end: 'reset' },
        'incomplete_reply',
        PARTIAL_TEXT_TOKENS,
      ],
      ['has invalid JSON in its first event', createEventStream('{"a":invalid}'), 'malformed_reply', 0],
      ['reports an error after text', createPartialStream(overloadedEvent), 'server_error', PARTIAL_TEXT_TOKENS],
      ['is filtered after text', createPartialStream(filteredEvents), 'refused', PARTIAL_TEXT_TOKENS],
    ]) {
      test(`a response that ${name} is charged by estimate`, async (t) => {
        const { settings } = await startProtocolServer(t, protocol, [reply]);
        const result = await runOnce({ ...settings, pricing: PRICING }, options);
        assert.deepEqual(getOutcome(result), { code });
        assert.deepEqual(result.usage, createEstimatedUsage(PROMPT_TOKENS, completionTokens));
      });
    }

    for (const [name, reply, code] of [
      ['HTTP 400', createErrorReply(400), 'bad_request'],
      ['HTTP 401', createErrorReply(401), 'authentication'],
      ['HTTP 413', createErrorReply(413), 'context_overflow'],
      ['HTTP 429', createErrorReply(429), 'rate_limited'],
      ['HTTP 503', createErrorReply(503), 'server_error'],
      ['an HTTP 403 safety block', createJsonReply(403, { error: { code: 'bio_policy' } }), 'refused'],
      ['an error as the first event', createEventStream(overloadedEvent), 'server_error'],
      ['an HTML page', { chunks: ['<!doctype html><title>Sign in</title>'] }, 'endpoint_not_found'],
    ]) {
      test(`a request that is rejected with ${name} is not charged`, async (t) => {
        const { settings } = await startProtocolServer(t, protocol, [reply]);
        const result = await runOnce({ ...settings, pricing: PRICING });
        assert.deepEqual(getOutcome(result), { code });
        assertNotCharged(result);
      });
    }
  });
}

const LONG_TEXT = PARTIAL_TEXT.repeat(100);
const UNCLOSED_ARGUMENTS = `{"text":"${LONG_TEXT}`;
const GEMINI_UNCLOSED_CALL = {
  functionCall: { name: 'act', partialArgs: [{ jsonPath: '$.text', stringValue: LONG_TEXT }], willContinue: true },
};

for (const [provider, reply, chunkCount] of [
  ['openai-compatible', chat.createToolCallResponse(['act', UNCLOSED_ARGUMENTS]), 1],
  ['anthropic', anthropic.createToolCallResponse(['act', UNCLOSED_ARGUMENTS]), 3],
  ['openai-responses', responses.createToolCallResponse(['act', UNCLOSED_ARGUMENTS]), 3],
  ['gemini', gemini.createStreamedResponse([GEMINI_UNCLOSED_CALL]), 1],
]) {
  test(`${provider}: the arguments of an interrupted call are charged`, async (t) => {
    const { settings } = await startProtocolServer(t, { provider }, [{ chunks: reply.chunks.slice(0, chunkCount) }]);
    const result = await runOnce({ ...settings, tools: createSpySuite().tools });
    assert.deepEqual(getOutcome(result), { code: 'incomplete_reply' });
    const completionTokens = result.usage.completion_tokens;
    assert.ok(completionTokens >= 1000 && completionTokens <= 1020, `completion_tokens is ${completionTokens}`);
  });
}

test('an interrupted Anthropic stream is charged its reported prompt and its estimated output', async (t) => {
  const usage = { input_tokens: 300, cache_read_input_tokens: 700 };
  const { chunks } = anthropic.createStreamedResponse([anthropic.createText(PARTIAL_TEXT)], { usage });
  const { settings } = await startProtocolServer(t, { provider: 'anthropic' }, [{ chunks: chunks.slice(0, 3) }]);
  const result = await runOnce({ ...settings, pricing: PRICING });
  assert.deepEqual(result.usage, { ...createEstimatedUsage(1000, PARTIAL_TEXT_TOKENS), cached_tokens: 700 });
});

test('text that follows the last usage report of an interrupted stream is charged', async (t) => {
  const chunks = [
    gemini.createResponseBody([gemini.createText('the ')], undefined, gemini.USAGE),
    gemini.createResponseBody([gemini.createText(LONG_TEXT)]),
  ].map(gemini.formatEvent);
  const { settings } = await startProtocolServer(t, { provider: 'gemini' }, [{ chunks }]);
  const { usage } = await runOnce(settings);
  assert.ok(usage.completion_tokens >= 1000, `completion_tokens is ${usage.completion_tokens}`);
});

test('a filtered response is charged its reported usage', async (t) => {
  const reply = chat.createStreamedResponse([{ content: PARTIAL_TEXT }], { finish: 'content_filter' });
  const { settings } = await startModelServer(t, [reply]);
  const { usage } = await runOnce(settings);
  assert.deepEqual(usage, chat.USAGE);
});

const INTERRUPTED_RESPONSE = { chunks: [chat.formatDelta({ content: PARTIAL_TEXT })] };

test('usage sums the interrupted and the successful attempt, and omits the rejected one', async (t) => {
  const replies = [createErrorReply(429), INTERRUPTED_RESPONSE, chat.createTextResponse('ok')];
  const { settings } = await startModelServer(t, replies);
  const { usage } = await runOnce({ ...settings, pricing: PRICING, maxRetries: 2 });
  assert.deepEqual(usage, createEstimatedUsage(PROMPT_TOKENS + 10, PARTIAL_TEXT_TOKENS + 5));
});

test("an interrupted request is charged at its own model's price, not at the fallback's", async (t) => {
  const { settings } = await startModelServer(t, [INTERRUPTED_RESPONSE, chat.createTextResponse('ok')]);
  const fallbacks = [{ model: 'fallback', pricing: { input: 0, output: 0 } }];
  const { usage } = await runOnce({ ...settings, pricing: PRICING, fallbacks });
  assert.equal(usage.cost_usd, PROMPT_TOKENS + 2 * PARTIAL_TEXT_TOKENS);
});

test('stalled requests exhaust `budget` before `maxRetries`', async (t) => {
  // A request needs its prompt and 16 output tokens, so 40 tokens cover two requests.
  const { settings, requests } = await startModelServer(t, [{ chunks: [': keep-alive\n\n'], end: 'hang' }]);
  const result = await runOnce({ ...settings, ...STALL_OPTIONS, maxRetries: 5, budget: { tokens: 40 } });
  assert.deepEqual([result.status, requests.length, result.usage.total_tokens], ['budget_exceeded', 2, 18]);
});

test('rejected requests do not consume `budget`', async (t) => {
  const replies = [...Array(5).fill(createErrorReply(429)), chat.createTextResponse('ok')];
  const { settings } = await startModelServer(t, replies);
  const result = await runOnce({ ...settings, maxRetries: 5, budget: { tokens: 40 } });
  assert.deepEqual([getOutcome(result), result.usage], [{ content: 'ok' }, chat.USAGE]);
});

describe('a custom provider', () => {
  const textPart = createTextPart(PARTIAL_TEXT);

  for (const [name, parts, completionTokens] of [
    ['yields nothing', [], 0],
    ['ends without a finish part', [textPart], PARTIAL_TEXT_TOKENS],
    ['yields an invalid part', [textPart, { type: 'unknown' }], PARTIAL_TEXT_TOKENS],
    ['throws after text', [textPart, createError('Busy', { status: 503 })], PARTIAL_TEXT_TOKENS],
  ]) {
    test(`is charged by estimate if it ${name}`, async () => {
      const { usage } = await runOnce({ provider: createScriptedProvider(parts), pricing: PRICING });
      assert.deepEqual(usage, createEstimatedUsage(PROMPT_TOKENS, completionTokens));
    });
  }

  test('is charged by estimate if it stalls', async () => {
    const provider = { model: 'custom-model', stream: waitForever };
    const result = await runOnce({ provider, pricing: PRICING, idleTimeoutMs: 50 });
    assert.deepEqual(getOutcome(result), { code: 'stream_stalled' });
    assert.deepEqual(result.usage, createEstimatedUsage(PROMPT_TOKENS, 0));
  });

  for (const fields of [{ status: 429 }, { status: 403, code: 'bio_policy' }, { code: 'ECONNREFUSED' }]) {
    test(`is not charged if it throws ${JSON.stringify(fields)} before any part`, async () => {
      const provider = createScriptedProvider([createError('No.', fields)]);
      assertNotCharged(await runOnce({ provider, pricing: PRICING }));
    });
  }
});
