// The `rateLimit` option, and the order and cancellation of queued requests.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { waitUntil } from '../support/async.mjs';
import { createStreamedResponse, createToolCallResponse } from '../support/chat.mjs';
import { createUsage } from '../support/governed.mjs';
import { createAgentWithEnv, getOutcome, runOnce, runWithEvents } from '../support/outcomes.mjs';
import { createRuntimeFixture, openTestRuntime } from '../support/runtime.mjs';
import { createSpyTool } from '../support/scripted.mjs';
import {
  DONE_RESPONSE,
  collectQueuedEvents,
  createDeferredReply,
  getPrompt,
  getRequestedModels,
  startBlockedEndpoint,
  startEndpoint,
  startRun,
  waitForRequestCount,
} from './support.mjs';

const DONE_OUTCOME = { content: 'Done.' };
const SERIAL_CONFIG = { rateLimit: { maxConcurrentRequests: 1 } };

async function startQueuedRun(t, ...args) {
  const run = startRun(t, ...args);
  await run.waitForEvent('queued');
  return run;
}

test('requestsPerMinute queues a request that would exceed it', async (t) => {
  const { settings, requests } = await startEndpoint(t, [DONE_RESPONSE], { rateLimit: { requestsPerMinute: 1 } });
  assert.deepEqual(getOutcome(await runOnce(settings)), DONE_OUTCOME);
  await (await startQueuedRun(t, settings)).cancel();
  assert.equal(requests.length, 1);
});

test('requestsPerMinute sends every request of a burst that exceeds it', async (t) => {
  const { settings, requests } = await startEndpoint(t, [DONE_RESPONSE], { rateLimit: { requestsPerMinute: 1200 } });
  const results = await Promise.all(Array.from({ length: 25 }, () => runOnce(settings)));
  assert.deepEqual([results.map(getOutcome), requests.length], [Array(25).fill(DONE_OUTCOME), 25]);
});

test('tokensPerMinute counts the reported usage', async (t) => {
  const response = createStreamedResponse([{ content: 'Done.' }], { usage: createUsage(9000, 500) });
  const { settings, requests } = await startEndpoint(t, [response], { rateLimit: { tokensPerMinute: 10_000 } });
  await runOnce(settings);
  await (await startQueuedRun(t, { ...settings, maxTokens: 8000 })).cancel();
  assert.equal(requests.length, 1);
});

test('tokensPerMinute counts the estimate of a request in flight, until it reports less usage', async (t) => {
  const { reply, release } = createDeferredReply();
  const overrides = { maxTokens: 8000, rateLimit: { tokensPerMinute: 10_000 } };
  const { settings, requests } = await startEndpoint(t, [reply], overrides);
  startRun(t, settings);
  await waitForRequestCount(requests, 1);
  const { result } = await startQueuedRun(t, settings);
  assert.equal(requests.length, 1);
  release();
  await waitForRequestCount(requests, 2);
  assert.deepEqual(getOutcome(await result), DONE_OUTCOME);
});

test('a request that exceeds tokensPerMinute is not sent, and can fall back', async (t) => {
  const overrides = { maxRetries: 3, maxTokens: 2000, rateLimit: { tokensPerMinute: 1000 } };
  const { settings, requests } = await startEndpoint(t, [DONE_RESPONSE], overrides);
  const { result, getEvents } = await runWithEvents(settings);
  assert.deepEqual([result.cause.code, result.cause.retryable, getEvents('retry')], ['rate_limited', false, []]);
  assert.match(result.error, /`rateLimit.tokensPerMinute` is 1000/);
  const fallbacks = [{ model: 'fallback', rateLimit: { tokensPerMinute: 100_000 } }];
  assert.deepEqual(getOutcome(await runOnce({ ...settings, fallbacks })), DONE_OUTCOME);
  assert.deepEqual(getRequestedModels(requests), ['fallback']);
});

test('maxConcurrentRequests admits one queued request for each that ends, oldest first', async (t) => {
  const deferredReplies = Array.from({ length: 4 }, () => createDeferredReply());
  const replies = deferredReplies.map(({ reply }) => reply);
  const { settings, requests } = await startEndpoint(t, replies, { rateLimit: { maxConcurrentRequests: 2 } });
  for (const [index, prompt] of ['a', 'b'].entries()) {
    startRun(t, settings, prompt);
    await waitForRequestCount(requests, index + 1);
  }
  await startQueuedRun(t, settings, 'c');
  const lastRun = await startQueuedRun(t, settings, 'd');
  assert.equal(requests.length, 2);
  deferredReplies[0].release();
  await waitForRequestCount(requests, 3);
  assert.deepEqual(requests.map(getPrompt), ['a', 'b', 'c']);
  for (const { release } of deferredReplies) release();
  assert.deepEqual(getOutcome(await lastRun.result), DONE_OUTCOME);
});

test('the limit also applies to an agent without rateLimit, and the latest setting wins', async (t) => {
  const { settings, requests } = await startBlockedEndpoint(t);
  await startQueuedRun(t, { ...settings, rateLimit: undefined }, 'queued');
  startRun(t, { ...settings, rateLimit: { maxConcurrentRequests: 3 } });
  await waitForRequestCount(requests, 3);
});

test('a cancelled run leaves the queue, sends nothing and is not charged', async (t) => {
  const { settings, requests, release } = await startBlockedEndpoint(t);
  const cancelledRun = await startQueuedRun(t, settings, 'cancelled');
  const nextRun = await startQueuedRun(t, settings, 'next');
  const { status, usage } = await cancelledRun.cancel();
  assert.deepEqual([status, usage.total_tokens], ['aborted', 0]);
  release();
  await nextRun.result;
  assert.deepEqual(requests.map(getPrompt), ['blocking', 'next']);
});

test('cancelling a request in flight releases its slot', async (t) => {
  const { settings, requests } = await startEndpoint(t, [createDeferredReply().reply, DONE_RESPONSE], SERIAL_CONFIG);
  const blockingRun = startRun(t, settings);
  await waitForRequestCount(requests, 1);
  const { result } = await startQueuedRun(t, settings);
  await blockingRun.cancel();
  assert.deepEqual(getOutcome(await result), DONE_OUTCOME);
});

test('waiting in the queue counts toward timeoutMs', async (t) => {
  const { settings, requests } = await startBlockedEndpoint(t);
  const result = await runOnce(settings, { timeoutMs: 100 });
  assert.deepEqual([getOutcome(result), requests.length], [{ code: 'timeout' }, 1]);
});

test('a queued durable run can be cancelled, or closed and then recovered', async (t) => {
  const { settings, requests, release } = await startBlockedEndpoint(t);
  const { openRuntime } = createRuntimeFixture(t);
  const first = await openRuntime([], settings);
  const { waitForCount } = collectQueuedEvents(first);
  const cancelledResult = first.agent.run({ input: 'cancelled', runId: 'job-7' });
  const runRejected = assert.rejects(first.agent.run({ input: 'recovered' }), { code: 'runtime_closed' });
  await waitForCount(2);
  await first.agent.cancel('job-7');
  assert.equal((await cancelledResult).reason, 'aborted');
  await first.close();
  await runRejected;
  release();
  const second = await openRuntime([], settings);
  assert.deepEqual((await second.recover()).map(getOutcome), [DONE_OUTCOME]);
  assert.deepEqual(requests.map(getPrompt), ['blocking', 'recovered']);
});

test('a run in progress precedes a new run that was queued earlier', async (t) => {
  const { reply, release } = createDeferredReply();
  const { settings, requests } = await startEndpoint(t, [createToolCallResponse(['act']), reply], SERIAL_CONFIG);
  const toolOutput = Promise.withResolvers();
  const [act, actCalls] = createSpyTool('act', { execute: () => toolOutput.promise });
  const runInProgress = startRun(t, { ...settings, tools: [act] }, 'in progress');
  await waitUntil(() => actCalls.length === 1);
  startRun(t, settings, 'blocking');
  await waitForRequestCount(requests, 2);
  const newRun = await startQueuedRun(t, settings, 'new');
  toolOutput.resolve('acted');
  await runInProgress.waitForEvent('queued');
  release();
  await newRun.result;
  assert.deepEqual(requests.map(getPrompt), ['in progress', 'blocking', 'in progress', 'new']);
});

test("a tenant with 1,000 queued runs delays another tenant's run by at most one slot", async (t) => {
  const { settings, requests, release } = await startBlockedEndpoint(t);
  const runtime = await openTestRuntime(t, [], { ...settings, database: ':memory:' });
  const bulkQueue = collectQueuedEvents(runtime);
  const bulkResults = Promise.allSettled(Array.from({ length: 1000 }, () => runtime.agent.run({ input: 'bulk' })));
  await bulkQueue.waitForCount(1000);
  const singleQueue = collectQueuedEvents(runtime.otherTenant);
  const singleResult = runtime.otherTenant.agent.run({ input: 'single' });
  await singleQueue.waitForCount(1);
  release();
  assert.deepEqual(getOutcome(await singleResult), DONE_OUTCOME);
  assert.deepEqual(requests.slice(0, 3).map(getPrompt), ['blocking', 'bulk', 'single']);
  await runtime.close();
  await bulkResults;
});

for (const rateLimit of [
  { requestsPerMinute: 0 },
  { tokensPerMinute: 1.5 },
  { maxConcurrentRequests: '2' },
  { rpm: 1 },
]) {
  test(`a rateLimit of ${JSON.stringify(rateLimit)} is a ConfigError`, async (t) => {
    const { settings } = await startEndpoint(t, [], { rateLimit });
    const message = new RegExp(Object.keys(rateLimit)[0]);
    assert.throws(() => createAgentWithEnv({}, settings), { name: 'ConfigError', message });
  });
}
