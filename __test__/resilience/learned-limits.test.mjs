// Rate limits that are learned from response headers and from 429s.
// A test that expects a wait makes it about 30 s or longer, and cancels the run when it emits `queued`.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as anthropic from '../support/anthropic.mjs';
import { getOutcome, runOnce, runWithEvents } from '../support/outcomes.mjs';
import { createJsonReply } from '../support/server.mjs';
import { createErrorReply } from '../support/streams.mjs';
import {
  DONE_RESPONSE,
  createDeferredReply,
  getPrompt,
  getRequestedModels,
  startEndpoint,
  startRun,
  waitForRequestCount,
} from './support.mjs';

const DONE_OUTCOME = { content: 'Done.' };
/** Between 10,000 and 20,000 tokens. */
const LARGE_PROMPT = 'word '.repeat(11_000);

const createOpenAiHeaders = (quota, limit, remaining, resetSeconds) => ({
  [`x-ratelimit-limit-${quota}`]: limit,
  [`x-ratelimit-remaining-${quota}`]: remaining,
  [`x-ratelimit-reset-${quota}`]: `${resetSeconds}s`,
});

const createAnthropicHeaders = (quota, limit, remaining, resetSeconds) => ({
  [`anthropic-ratelimit-${quota}-limit`]: limit,
  [`anthropic-ratelimit-${quota}-remaining`]: remaining,
  [`anthropic-ratelimit-${quota}-reset`]: new Date(Date.now() + resetSeconds * 1000).toISOString(),
});

const createRejection = (delayMs) => createErrorReply(429, 'Slow down.', { 'retry-after-ms': String(delayMs) });

async function assertQueued(t, settings, prompt) {
  const { waitForEvent, cancel } = startRun(t, settings, prompt);
  assert.deepEqual(await waitForEvent('queued'), { type: 'queued', reason: 'rate_limit' });
  assert.equal((await cancel()).status, 'aborted');
}

async function assertNotQueued(settings) {
  const { result, getEvents } = await runWithEvents(settings);
  assert.deepEqual([getOutcome(result), getEvents('queued')], [DONE_OUTCOME, []]);
}

test('without a known limit, concurrent requests are all sent before any response', async (t) => {
  const { reply, release } = createDeferredReply();
  const { settings, requests } = await startEndpoint(t, [reply]);
  const runs = Array.from({ length: 30 }, () => assertNotQueued(settings));
  await waitForRequestCount(requests, 30);
  release();
  await Promise.all(runs);
});

for (const [provider, response, createHeaders, tokenQuota] of [
  ['openai-compatible', DONE_RESPONSE, createOpenAiHeaders, 'tokens'],
  ['anthropic', anthropic.createTextResponse('Done.'), createAnthropicHeaders, 'input-tokens'],
]) {
  const createResponse = (...quota) => ({ ...response, headers: createHeaders(...quota) });

  test(`${provider}: requests are sent until the reported request quota is exhausted`, async (t) => {
    const replies = [createResponse('requests', 2, 1, 50), createResponse('requests', 2, 0, 100)];
    const { settings, requests } = await startEndpoint(t, replies, { provider });
    await assertNotQueued(settings);
    await assertNotQueued(settings);
    await assertQueued(t, settings);
    assert.equal(requests.length, 2);
  });

  test(`${provider}: the reported token quota delays a large request, and not a small one`, async (t) => {
    const replies = [createResponse(tokenQuota, 20_000, 2000, 54)];
    const { settings, requests } = await startEndpoint(t, replies, { provider });
    await assertNotQueued(settings);
    await assertNotQueued(settings);
    await assertQueued(t, settings, LARGE_PROMPT);
    assert.equal(requests.length, 2);
  });

  test(`${provider}: a request is sent once the exhausted quota has refilled`, async (t) => {
    const { settings } = await startEndpoint(t, [() => createResponse('requests', 300, 0, 60)], { provider });
    await runOnce(settings);
    assert.deepEqual(getOutcome(await runOnce(settings)), DONE_OUTCOME);
  });

  test(`${provider}: a later response that reports remaining quota releases a queued request`, async (t) => {
    const first = createDeferredReply(createResponse('requests', 4, 0, 110));
    const second = createDeferredReply(createResponse('requests', 100, 99, 1));
    const { settings, requests } = await startEndpoint(t, [first.reply, second.reply, response], { provider });
    const firstRun = startRun(t, settings);
    await waitForRequestCount(requests, 1);
    startRun(t, settings);
    await waitForRequestCount(requests, 2);
    first.release();
    await firstRun.result;
    const queuedRun = startRun(t, settings);
    await queuedRun.waitForEvent('queued');
    assert.equal(requests.length, 2);
    second.release();
    await waitForRequestCount(requests, 3);
    assert.deepEqual(getOutcome(await queuedRun.result), DONE_OUTCOME);
  });
}

test('invalid rate limit headers are ignored', async (t) => {
  const headers = { ...createOpenAiHeaders('requests', -1, -1, 60), ...createOpenAiHeaders('tokens', 0, 0, 'many') };
  const { settings } = await startEndpoint(t, [{ ...DONE_RESPONSE, headers }]);
  await assertNotQueued(settings);
  await assertNotQueued(settings);
});

test('another key, model or host has its own limiter', async (t) => {
  const replies = [{ ...DONE_RESPONSE, headers: createOpenAiHeaders('requests', 1, 0, 55) }];
  const { settings } = await startEndpoint(t, replies);
  const otherHost = await startEndpoint(t, replies);
  await runOnce(settings);
  await assertNotQueued({ ...settings, apikey: `other-${settings.apikey}` });
  await assertNotQueued({ ...settings, model: 'other-model' });
  await assertNotQueued({ ...settings, baseurl: otherHost.settings.baseurl });
  await assertQueued(t, settings);
});

test("a 429 without quota headers pauses other runs for the provider's delay", async (t) => {
  const { settings, requests } = await startEndpoint(t, [createRejection(55_000)], { maxRetries: 1 });
  const { code, delayMs } = await startRun(t, settings).waitForEvent('retry');
  assert.deepEqual([code, delayMs], ['rate_limited', 55_000]);
  await assertQueued(t, settings);
  assert.equal(requests.length, 1);
});

test('a burst of runs completes under a limit that is reported only by 429s', async (t) => {
  const runCount = 20;
  const success = createDeferredReply();
  const rejection = createDeferredReply(createRejection(10));
  // Half of the burst is rejected, and then every third request.
  const burstReplies = [...Array(runCount / 2).fill(success.reply), ...Array(runCount / 2).fill(rejection.reply)];
  const { settings, requests } = await startEndpoint(t, [
    ...burstReplies,
    () => (requests.length % 3 === 0 ? createRejection(10) : DONE_RESPONSE),
  ]);
  const runs = Array.from({ length: runCount }, () => startRun(t, settings));
  await waitForRequestCount(requests, runCount);
  success.release();
  await Promise.race(runs.map(({ result }) => result));
  rejection.release();
  for (const { result } of runs) assert.deepEqual(getOutcome(await result), DONE_OUTCOME);
  assert.equal(runs.flatMap(({ getEvents }) => getEvents('retry')).length, requests.length - runCount);
});

/** Rejects the prompt `rejected` `rejectionCount` times. Another run completes before each rejection. */
async function runAmongSuccesses(t, rejectionCount) {
  let attemptCount = 0;
  async function createReply(request) {
    if (getPrompt(request) !== 'rejected' || ++attemptCount > rejectionCount) return DONE_RESPONSE;
    await runOnce(settings);
    return createRejection(1);
  }
  const { settings } = await startEndpoint(t, [createReply], { maxRetries: 1 });
  const { result, getEvents } = startRun(t, settings, 'rejected');
  return { outcome: getOutcome(await result), retryEvents: getEvents('retry') };
}

test('a 429 does not count toward maxRetries while other requests succeed, and still emits retry', async (t) => {
  const { outcome, retryEvents } = await runAmongSuccesses(t, 5);
  assert.deepEqual(outcome, DONE_OUTCOME);
  assert.deepEqual(
    retryEvents.map(({ attempt, delayMs, code }) => [attempt, delayMs, code]),
    [1, 2, 3, 4, 5].map((attempt) => [attempt, 1, 'rate_limited']),
  );
});

test('after 50 retries, a 429 counts toward maxRetries although other requests succeed', async (t) => {
  const { outcome, retryEvents } = await runAmongSuccesses(t, Infinity);
  assert.deepEqual([outcome, retryEvents.length], [{ code: 'rate_limited' }, 51]);
});

test('a 429 counts toward maxRetries if no other request succeeds', async (t) => {
  const { settings, requests } = await startEndpoint(t, [createRejection(1)]);
  const result = await runOnce({ ...settings, maxRetries: 2 });
  assert.deepEqual([getOutcome(result), requests.length], [{ code: 'rate_limited' }, 3]);
});

test('a limit that never lifts fails all queued runs, without a request for each', async (t) => {
  const { reply, release } = createDeferredReply(createRejection(100));
  const overrides = { maxRetries: 2, rateLimit: { maxConcurrentRequests: 1 } };
  const { settings, requests } = await startEndpoint(t, [reply], overrides);
  const firstRun = startRun(t, settings);
  await waitForRequestCount(requests, 1);
  const queuedRuns = Array.from({ length: 100 }, () => startRun(t, settings));
  for (const { waitForEvent } of queuedRuns) await waitForEvent('queued');
  release();
  for (const { result } of [firstRun, ...queuedRuns]) {
    assert.deepEqual(getOutcome(await result), { code: 'rate_limited' });
  }
  assert.ok(requests.length < queuedRuns.length, `The server received ${requests.length} requests.`);
});

for (const [message, expectedDelayMs] of [
  [
    'Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000. Please try again in 2s.',
    2000,
  ],
  ['Please try again in 120ms.', 120],
  ['Please try again in 0m7.5s.', 7500],
  ['Requests have exceeded the token rate limit. Please retry after 20 seconds.', 20_000],
  ['You exceeded your current rate. Please retry in 34.5s.', 34_500],
]) {
  test(`the delay is ${expectedDelayMs} ms for a 429 with "${message}"`, async (t) => {
    const { settings } = await startEndpoint(t, [createJsonReply(429, { error: { message } })], { maxRetries: 1 });
    assert.equal((await startRun(t, settings).waitForEvent('retry')).delayMs, expectedDelayMs);
  });
}

test('a delay of over 60 s in the error message fails immediately', async (t) => {
  const rejection = createJsonReply(429, { error: { message: 'Please try again in 1m2.5s.' } });
  const { settings, requests } = await startEndpoint(t, [rejection]);
  const { cause } = await runOnce({ ...settings, maxRetries: 3 });
  assert.deepEqual([cause.code, cause.retryAfterMs, requests.length], ['rate_limited', 62_500, 1]);
});

for (const [name, error, expectedCode] of [
  ['no credit', { message: 'You exceeded your current quota.', code: 'insufficient_quota' }, 'quota_exhausted'],
  ['"Request too large"', { message: 'Request too large for test-model on tokens per min.' }, 'rate_limited'],
  ['a size above the limit', { message: 'Tokens per min (TPM): Limit 30000, Requested 45000.' }, 'rate_limited'],
]) {
  test(`a 429 with ${name} is ${expectedCode}, is not retried, delays no other run, and falls back`, async (t) => {
    const rejection = createJsonReply(429, { error }, { 'retry-after': '55' });
    const { settings, requests } = await startEndpoint(t, [rejection, DONE_RESPONSE, rejection, DONE_RESPONSE]);
    const { cause } = await runOnce({ ...settings, maxRetries: 3 });
    assert.deepEqual([cause.code, cause.retryable], [expectedCode, false]);
    await assertNotQueued(settings);
    await assertNotQueued({ ...settings, maxRetries: 3, fallbacks: [{ model: 'fallback' }] });
    assert.deepEqual(getRequestedModels(requests), ['test-model', 'test-model', 'test-model', 'fallback']);
  });
}

test('a request that exceeds the token limit in the headers, by its estimate, uses up maxRetries', async (t) => {
  const headers = createOpenAiHeaders('tokens', 5000, 5000, 0);
  const replies = [{ ...DONE_RESPONSE, headers }, createErrorReply(429, 'Slow down.', headers)];
  const { settings, requests } = await startEndpoint(t, replies, { maxRetries: 3 });
  await runOnce(settings);
  const result = await startRun(t, settings, LARGE_PROMPT).result;
  assert.deepEqual([getOutcome(result), requests.length], [{ code: 'rate_limited' }, 5]);
});
