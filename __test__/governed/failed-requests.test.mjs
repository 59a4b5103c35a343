// Charges for requests that the provider accepted but did not complete.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import * as anthropic from '../support/anthropic.mjs';
import { waitForever } from '../support/async.mjs';
import { createTextResponse, formatDelta } from '../support/chat.mjs';
import { createClerkAgent, createUsage } from '../support/governed.mjs';
import { createJsonReply, formatSse, startModelServer } from '../support/server.mjs';

const PROMPT = 'word '.repeat(600);
const PRICING = { input: 2, cacheWrite: 2, output: 10 };
const IDLE_TIMEOUT_MS = 500;
const KEEP_ALIVE = ': keep-alive\n\n';
const STALLED_RESPONSE = { chunks: [KEEP_ALIVE], end: 'hang' };

const estimatedRun = await createClerkAgent(['Done.']).agent.run(PROMPT);
const PROMPT_TOKENS = estimatedRun.usage.prompt_tokens;

/** Starts a model server with `responses`, and runs `PROMPT` against it. Returns the result and the `requests`. */
async function runAgainstServer(t, responses, config) {
  const { settings, requests } = await startModelServer(t, responses);
  const agent = createAgent({ ...settings, idleTimeoutMs: IDLE_TIMEOUT_MS, maxRetries: 0, ...config });
  return { ...(await agent.run(PROMPT)), requests };
}

for (const [failure, response, expectedCode] of [
  ['stalls before the response headers', waitForever, 'stream_stalled'],
  ['stalls after a keep-alive', STALLED_RESPONSE, 'stream_stalled'],
  ['stalls after an empty delta', { chunks: [formatDelta({ role: 'assistant' })], end: 'hang' }, 'stream_stalled'],
  ['is closed after an empty delta', { chunks: [formatDelta({ role: 'assistant' })] }, 'incomplete_reply'],
  ['is reset after a keep-alive', { chunks: [KEEP_ALIVE], gapMs: 100, end: 'reset' }, 'incomplete_reply'],
  ['ends with truncated JSON', { chunks: [formatSse('{"choices":')] }, 'incomplete_reply'],
  ['returns JSON without `choices`', createJsonReply(200, { status: 'ok' }), 'malformed_reply'],
]) {
  test(`a request that ${failure} is charged its estimated prompt`, async (t) => {
    const { cause, usage } = await runAgainstServer(t, [response], { pricing: PRICING });
    assert.deepEqual(usage, { ...createUsage(PROMPT_TOKENS, 0), cost_usd: (PROMPT_TOKENS * 2) / 1e6, estimated: true });
    assert.equal(cause.code, expectedCode);
  });
}

for (const [unit, budget] of [
  ['token', { tokens: Math.floor(2.5 * PROMPT_TOKENS) }],
  ['usd', { usd: (2.5 * PROMPT_TOKENS * 2) / 1e6 }],
]) {
  for (const [attemptKind, config] of [
    ['retries', { maxRetries: 5 }],
    ['fallbacks', { fallbacks: ['second', 'third', 'fourth'].map((model) => ({ model, pricing: PRICING })) }],
  ]) {
    test(`a ${unit} budget for two prompts stops ${attemptKind} after two stalled requests`, async (t) => {
      const { status, usage, requests } = await runAgainstServer(t, [STALLED_RESPONSE], {
        ...config,
        pricing: PRICING,
        budget,
      });
      assert.equal(status, 'budget_exceeded');
      assert.equal(requests.length, 2);
      assert.equal(usage.total_tokens, 2 * PROMPT_TOKENS);
    });
  }
}

test('a stalled request is added to the usage of its retry, and lowers the output limit of that retry', async (t) => {
  const { content, usage, requests } = await runAgainstServer(t, [STALLED_RESPONSE, createTextResponse('Done.')], {
    maxRetries: 1,
    budget: { tokens: 5000 },
  });
  assert.equal(content, 'Done.');
  assert.deepEqual(usage, { ...createUsage(PROMPT_TOKENS + 10, 5), estimated: true });
  assert.deepEqual(
    requests.map(({ body }) => body.max_tokens),
    [5000 - PROMPT_TOKENS, 5000 - 2 * PROMPT_TOKENS],
  );
});

test('cost_usd is absent if a model without pricing stalls before a priced fallback responds', async (t) => {
  const { usage } = await runAgainstServer(t, [STALLED_RESPONSE, createTextResponse('Done.')], {
    fallbacks: [{ model: 'fallback', pricing: PRICING }],
  });
  assert.deepEqual(usage, { ...createUsage(PROMPT_TOKENS + 10, 5), estimated: true });
});

test('a stream that stalls after it reports its prompt tokens is charged the reported counts', async (t) => {
  const reportedUsage = { input_tokens: 20, cache_creation_input_tokens: 3000, output_tokens: 1 };
  const [messageStart] = anthropic.createStreamedResponse([], { usage: reportedUsage }).chunks;
  const { usage } = await runAgainstServer(t, [{ chunks: [messageStart], end: 'hang' }], {
    provider: 'anthropic',
    apikey: 'test-key',
    pricing: { input: 4, output: 10 },
  });
  assert.equal(usage.prompt_tokens, 3020);
  assert.equal(usage.estimated, true);
  assert.equal(usage.cost_usd, (20 * 4 + 3000 * 5 + 1 * 10) / 1e6);
});

for (const httpStatus of [400, 401, 429, 500, 503]) {
  test(`a request that is rejected with HTTP ${httpStatus} is not charged`, async (t) => {
    const { status, usage } = await runAgainstServer(t, [createJsonReply(httpStatus, {})]);
    assert.equal(status, 'error');
    assert.deepEqual(usage, createUsage(0, 0));
  });
}
