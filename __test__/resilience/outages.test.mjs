// A durable run waits for a provider that has responded before.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { waitUntil } from '../support/async.mjs';
import { createToolCallResponse } from '../support/chat.mjs';
import { getOutcome, runOnce } from '../support/outcomes.mjs';
import { LOOKUP_REQUEST, createRuntimeFixture, getEventData, readStoredEvents } from '../support/runtime.mjs';
import { createErrorReply } from '../support/streams.mjs';
import {
  DONE_RESPONSE,
  OVERLOADED_RESPONSE,
  SILENT_RESPONSE,
  collectQueuedEvents,
  createProcessFixture,
  getRequestedModels,
  killWorker,
  startEndpoint,
  waitForRequestCount,
} from './support.mjs';

const DONE_OUTCOME = { content: 'Done.' };
const UNAVAILABLE = createErrorReply(503);
const LOOKUP_RESPONSE = createToolCallResponse(['lookup']);
/** Longer than the minimum interval between probes, so that a concurrent probe would arrive. */
const PROBE_RESPONSE_DELAY_MS = 700;

/** Opens a runtime on an endpoint with `replies`. `maxRetries` defaults to 0. */
async function createOutageFixture(t, replies, config) {
  const { settings, requests } = await startEndpoint(t, replies, { maxRetries: 0 });
  const fixture = createRuntimeFixture(t);
  const openRuntime = () => fixture.openRuntime([], { ...settings, ...config });
  const runtime = await openRuntime();
  return { runtime, openRuntime, settings, requests, queue: collectQueuedEvents(runtime) };
}

// The tests are concurrent because each waits for a probe interval, or for a lease to expire.
describe('an outage', { concurrency: true }, () => {
  for (const [name, failedReply] of [
    ['a 503', UNAVAILABLE],
    ['a connection reset', { ...SILENT_RESPONSE, end: 'reset' }],
    ['a stream that ends without content', { ...SILENT_RESPONSE, end: 'close' }],
  ]) {
    test(`with ${name} emits queued once, and the run completes without repeating a tool`, async (t) => {
      const replies = [LOOKUP_RESPONSE, failedReply, failedReply, DONE_RESPONSE];
      const { runtime, requests } = await createOutageFixture(t, replies);
      assert.deepEqual(getOutcome(await runtime.agent.run(LOOKUP_REQUEST)), DONE_OUTCOME);
      assert.deepEqual([requests.length, runtime.executedCalls.length], [4, 1]);
      const events = await readStoredEvents(runtime, LOOKUP_REQUEST.runId);
      assert.deepEqual(getEventData(events, 'response.queued'), [{ type: 'queued', reason: 'outage' }]);
    });
  }

  test('is probed by one run at a time, and the first response releases the others', async (t) => {
    const runCount = 5;
    const probeResponses = [UNAVAILABLE, DONE_RESPONSE];
    const concurrentRequestCounts = [];
    let releasedCount = 0;
    async function createReply() {
      if (queue.events.length < runCount) return UNAVAILABLE;
      if (probeResponses.length === 0) {
        // These responses wait for each other, so the run would hang if the requests were still sequential.
        releasedCount += 1;
        await waitUntil(() => releasedCount === runCount - 1);
        return DONE_RESPONSE;
      }
      const requestCount = requests.length;
      await sleep(PROBE_RESPONSE_DELAY_MS);
      concurrentRequestCounts.push(requests.length - requestCount);
      return probeResponses.shift() ?? DONE_RESPONSE;
    }
    const { runtime, requests, queue } = await createOutageFixture(t, [DONE_RESPONSE, createReply]);
    await runtime.agent.run({ input: 'Go.' });
    const results = await Promise.all(Array.from({ length: runCount }, () => runtime.agent.run({ input: 'Go.' })));
    assert.deepEqual(results.map(getOutcome), Array(runCount).fill(DONE_OUTCOME));
    assert.deepEqual([concurrentRequestCounts, queue.events.length], [[0, 0], runCount]);
  });

  for (const [name, replies, expectedCode, config] of [
    ['a URL that has never responded', [UNAVAILABLE], 'server_error'],
    ['a wrong URL', [createErrorReply(404)], 'endpoint_not_found'],
    ['a wrong key', [createErrorReply(401)], 'authentication'],
    ['a key that was revoked', [LOOKUP_RESPONSE, createErrorReply(401)], 'authentication'],
    ['a failure after content', [LOOKUP_RESPONSE, OVERLOADED_RESPONSE], 'server_error'],
    ['an outageTimeoutMs of 0', [LOOKUP_RESPONSE, UNAVAILABLE], 'server_error', { outageTimeoutMs: 0 }],
  ]) {
    test(`is not assumed for ${name}`, async (t) => {
      const { runtime, requests, queue } = await createOutageFixture(t, [...replies, DONE_RESPONSE], config);
      assert.deepEqual(getOutcome(await runtime.agent.run(LOOKUP_REQUEST)), { code: expectedCode });
      assert.deepEqual([requests.length, queue.events], [replies.length, []]);
    });
  }

  test('does not delay a run that is not durable', async (t) => {
    const { runtime, settings, queue } = await createOutageFixture(t, [LOOKUP_RESPONSE, UNAVAILABLE]);
    const result = runtime.agent.run(LOOKUP_REQUEST);
    await queue.waitForCount(1);
    assert.deepEqual(getOutcome(await runOnce(settings)), { code: 'server_error' });
    await runtime.agent.cancel(LOOKUP_REQUEST.runId);
    assert.equal((await result).reason, 'aborted');
  });

  test("fails with the provider's error after outageTimeoutMs", async (t) => {
    const { runtime, queue } = await createOutageFixture(t, [LOOKUP_RESPONSE, UNAVAILABLE], { outageTimeoutMs: 100 });
    const { status, cause } = await runtime.agent.run(LOOKUP_REQUEST);
    assert.deepEqual([status, cause.code, cause.status, queue.events.length], ['failed', 'server_error', 503, 1]);
  });

  test('counts toward timeoutMs', async (t) => {
    const { runtime } = await createOutageFixture(t, [DONE_RESPONSE, UNAVAILABLE]);
    await runtime.agent.run({ input: 'Go.' });
    assert.deepEqual(getOutcome(await runtime.agent.run({ input: 'Go.', timeoutMs: 300 })), { code: 'timeout' });
  });

  test('ends with the error of a probe that is not retryable', async (t) => {
    const { runtime } = await createOutageFixture(t, [LOOKUP_RESPONSE, UNAVAILABLE, createErrorReply(401)]);
    assert.deepEqual(getOutcome(await runtime.agent.run(LOOKUP_REQUEST)), { code: 'authentication' });
  });

  test('uses an available fallback without waiting', async (t) => {
    const config = { fallbacks: [{ model: 'fallback' }] };
    const replies = [LOOKUP_RESPONSE, UNAVAILABLE, DONE_RESPONSE];
    const { runtime, requests, queue } = await createOutageFixture(t, replies, config);
    assert.deepEqual(getOutcome(await runtime.agent.run(LOOKUP_REQUEST)), DONE_OUTCOME);
    assert.deepEqual([getRequestedModels(requests), queue.events], [['test-model', 'test-model', 'fallback'], []]);
  });

  for (const recoveringModel of ['test-model', 'fallback']) {
    test(`of both models continues on ${recoveringModel}, if it recovers first`, async (t) => {
      const createReply = ({ body }) =>
        queue.events.length > 0 && body.model === recoveringModel ? DONE_RESPONSE : UNAVAILABLE;
      const config = { fallbacks: [{ model: 'fallback' }] };
      const replies = [DONE_RESPONSE, LOOKUP_RESPONSE, UNAVAILABLE, UNAVAILABLE, createReply];
      const { runtime, settings, requests, queue } = await createOutageFixture(t, replies, config);
      await runOnce({ ...settings, model: 'fallback' });
      assert.deepEqual(getOutcome(await runtime.agent.run(LOOKUP_REQUEST)), DONE_OUTCOME);
      assert.deepEqual([requests.at(-1).body.model, queue.events.length], [recoveringModel, 1]);
    });
  }

  test('does not delay close(), and the run is then recovered', async (t) => {
    let reply = UNAVAILABLE;
    const { runtime, openRuntime, queue } = await createOutageFixture(t, [LOOKUP_RESPONSE, () => reply]);
    const runRejected = assert.rejects(runtime.agent.run(LOOKUP_REQUEST), { code: 'runtime_closed' });
    await queue.waitForCount(1);
    // A runtime with a request in flight closes only at its timeout, so it is the slower one although it starts first.
    const busy = await createOutageFixture(t, [SILENT_RESPONSE]);
    const busyRunRejected = assert.rejects(busy.runtime.agent.run(LOOKUP_REQUEST), { code: 'runtime_closed' });
    await waitForRequestCount(busy.requests, 1);
    const closePromises = [busy.runtime.close().then(() => 'busy'), runtime.close().then(() => 'waiting')];
    assert.equal(await Promise.race(closePromises), 'waiting');
    await Promise.all([runRejected, busyRunRejected]);
    reply = DONE_RESPONSE;
    const second = await openRuntime();
    const [result] = await second.recover();
    assert.deepEqual([getOutcome(result), second.executedCalls], [DONE_OUTCOME, []]);
  });

  for (const [name, firstResponse, earlierOperations, expectedTools] of [
    ['in this conversation', LOOKUP_RESPONSE, [], ['lookup']],
    ['only to another run', DONE_RESPONSE, [['run', { input: 'Go.' }]], []],
  ]) {
    test(`continues after kill -9, if the provider has responded ${name}`, async (t) => {
      let reply = UNAVAILABLE;
      const { settings, requests } = await startEndpoint(t, [firstResponse, () => reply], { maxRetries: 0 });
      const { runtime, spawnWorker, getExecutedTools } = await createProcessFixture(t, settings);
      const worker = spawnWorker(...earlierOperations, ['run', LOOKUP_REQUEST]);
      await waitForRequestCount(requests, 2);
      for await (const { eventType } of runtime.agent.watch(LOOKUP_REQUEST.runId)) {
        if (eventType === 'response.queued') break;
      }
      await killWorker(worker);

      const queue = collectQueuedEvents(runtime);
      const results = runtime.recover();
      const { reason } = await waitUntil(() => queue.events[0]);
      reply = DONE_RESPONSE;
      assert.deepEqual([reason, (await results).map(getOutcome)], ['outage', [DONE_OUTCOME]]);
      assert.deepEqual(getExecutedTools(), expectedTools);
    });
  }
});
