import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { createTextResponse, createToolCallResponse, formatDelta } from '../support/chat.mjs';
import { createAgentWithEnv, createSpySuite, getOutcome, runOnce, runWithEvents } from '../support/outcomes.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';
import {
  PROTOCOLS,
  createErrorReply,
  createEventStream,
  createTextStream,
  startProtocolServer,
} from '../support/streams.mjs';

/** Returns `delayMs` of the retry that follows the last of `replies`. Cancels the run before that delay elapses. */
async function getRetryDelay(t, replies) {
  const { settings } = await startModelServer(t, replies);
  for await (const event of createAgentWithEnv({}, { ...settings, maxRetries: 10 }).stream('Hi')) {
    if (event.type === 'retry' && event.attempt === replies.length) return event.delayMs;
  }
  assert.fail(`The run emitted no retry event with attempt ${replies.length}.`);
}

function assertInRange(value, min, max) {
  assert.ok(value >= min && value <= max, `Expected a value from ${min} to ${max}; received ${value}.`);
}

for (const [status, headers, isRetried] of [
  ...[408, 409, 429, 500, 502, 503, 504, 529].map((status) => [status, {}, true]),
  ...[400, 401, 402, 403, 404, 413, 422].map((status) => [status, {}, false]),
  [400, { 'x-should-retry': 'true' }, true],
  [503, { 'x-should-retry': 'false' }, false],
  [503, { 'x-should-retry': 'perhaps' }, true],
]) {
  test(`${status} with ${JSON.stringify(headers)} is ${isRetried ? '' : 'not '}retried`, async (t) => {
    const { settings, requests } = await startModelServer(t, [
      createErrorReply(status, 'No.', headers),
      createTextResponse('Hello'),
    ]);
    const { success } = await runOnce({ ...settings, maxRetries: 1 });
    assert.deepEqual([success, requests.length], [isRetried, isRetried ? 2 : 1]);
  });
}

test('by default the same request is retried three times, each with a retry event', async (t) => {
  const { settings, requests } = await startModelServer(t, [createErrorReply(503, 'Busy')]);
  const { result, getEvents } = await runWithEvents({ ...settings, maxRetries: undefined });
  const expectedError = { code: 'server_error', error: 'The provider answered 503: Busy' };
  assert.deepEqual(
    getEvents('retry'),
    [1, 2, 3].map((attempt) => ({ type: 'retry', attempt, delayMs: 0, ...expectedError })),
  );
  assert.deepEqual(
    requests.map(({ text }) => text),
    Array(4).fill(requests[0].text),
  );
  assert.equal(result.error, expectedError.error);
});

const RETRY_INFO = { '@type': 'type.googleapis.com/google.rpc.RetryInfo', retryDelay: '34.4s' };
for (const [name, headers, delayMs, body = {}] of [
  ['retry-after-ms', { 'retry-after-ms': '1234' }, 1234],
  ['a fractional retry-after-ms', { 'retry-after-ms': '12.5' }, 13],
  ['retry-after-ms in preference to Retry-After', { 'retry-after-ms': '20', 'retry-after': '9' }, 20],
  ['Retry-After if retry-after-ms is invalid', { 'retry-after-ms': 'soon', 'retry-after': '9' }, 9000],
  ['Retry-After in seconds', { 'retry-after': '60' }, 60_000],
  ['Retry-After in fractional seconds', { 'retry-after': '1.5' }, 1500],
  ['Retry-After of zero', { 'retry-after': '0' }, 0],
  ['Retry-After as a past date', { 'retry-after': 'Sun, 06 Nov 1994 08:49:37 GMT' }, 0],
  ['Retry-After as an RFC 850 date', { 'retry-after': 'Sunday, 06-Nov-94 08:49:37 GMT' }, 0],
  ['Retry-After as an asctime date', { 'retry-after': 'Sun Nov  6 08:49:37 1994' }, 0],
  ["Gemini's RetryInfo", {}, 34_400, { error: { status: 'RESOURCE_EXHAUSTED', details: [{}, RETRY_INFO] } }],
]) {
  test(`the delay follows ${name}`, async (t) => {
    assert.equal(await getRetryDelay(t, [createJsonReply(429, body, headers)]), delayMs);
  });
}

test('the delay follows Retry-After as a future date', async (t) => {
  const startTimeMs = Date.now();
  const date = new Date(startTimeMs + 50_000).toUTCString();
  const delayMs = await getRetryDelay(t, [createJsonReply(429, {}, { 'retry-after': date })]);
  assertInRange(delayMs, Date.parse(date) - Date.now() - 1, Date.parse(date) - startTimeMs + 1);
});

for (const retryAfter of ['soon', '-1', 'NaN', 'Infinity', '']) {
  test(`a Retry-After of "${retryAfter}" is ignored`, async (t) => {
    const delayMs = await getRetryDelay(t, [createJsonReply(429, {}, { 'retry-after': retryAfter })]);
    assertInRange(delayMs, 375, 500);
  });
}

for (const [previousRetryCount, maxDelayMs] of [500, 1000, 2000, 4000, 8000, 8000].entries()) {
  test(`without Retry-After, retry ${previousRetryCount + 1} waits ${maxDelayMs} ms minus up to 25% jitter`, async (t) => {
    const previousReplies = Array(previousRetryCount).fill(createErrorReply(503));
    const delayMs = await getRetryDelay(t, [...previousReplies, createJsonReply(503, {})]);
    assertInRange(delayMs, maxDelayMs * 0.75, maxDelayMs);
  });
}

test('the retry is not sent before the delay elapses', async (t) => {
  const { settings, requests } = await startModelServer(t, [
    createErrorReply(429, 'No.', { 'retry-after-ms': '100' }),
    createTextResponse('Hello'),
  ]);
  await runOnce({ ...settings, maxRetries: 1 });
  assertInRange(requests[1].receivedAtMs - requests[0].receivedAtMs, 99, Infinity);
});

test('a Retry-After of over 60 s fails immediately, and is reported in retryAfterMs', async (t) => {
  const { settings, requests } = await startModelServer(t, [createJsonReply(429, {}, { 'retry-after': '61' })]);
  const { cause } = await runOnce({ ...settings, maxRetries: 3 });
  assert.deepEqual([cause.code, cause.retryable, cause.retryAfterMs], ['rate_limited', true, 61_000]);
  assert.equal(requests.length, 1);
});

test('an abort interrupts the retry delay', async (t) => {
  const { settings, requests } = await startModelServer(t, [createJsonReply(429, {}, { 'retry-after': '60' })]);
  const controller = new AbortController();
  function onEvent({ type }) {
    if (type === 'retry') controller.abort();
  }
  const { status } = await runOnce({ ...settings, maxRetries: 3 }, { signal: controller.signal, onEvent });
  assert.deepEqual([status, requests.length], ['aborted', 1]);
});

test('each turn has its own retries, and no tool runs again', async (t) => {
  const { settings } = await startModelServer(t, [
    createErrorReply(503),
    createToolCallResponse(['act']),
    createErrorReply(503),
    createTextResponse('Done'),
  ]);
  const { executedCalls, tools } = createSpySuite();
  const result = await runOnce({ ...settings, tools, maxRetries: 1 });
  assert.deepEqual([getOutcome(result), result.iterations, executedCalls], [{ content: 'Done' }, 2, [{}]]);
});

describe('a failure after an HTTP 200', { concurrency: true }, () => {
  for (const protocol of PROTOCOLS) {
    const { provider, startEvents, createTextEvent, createCallEvents, overloadedEvent } = protocol;
    const startServerThatFailsOnce = (t, failedReply) =>
      startProtocolServer(t, protocol, [failedReply, createTextStream(protocol, 'Complete')]);

    test(`${provider}: is retried if only a tool call was received, and that call never runs`, async (t) => {
      const { settings } = await startServerThatFailsOnce(
        t,
        createEventStream(startEvents, createCallEvents('{}'), overloadedEvent),
      );
      const { executedCalls, tools } = createSpySuite();
      const { result, getEvents } = await runWithEvents({ ...settings, tools, maxRetries: 1 });
      assert.deepEqual([getOutcome(result), executedCalls, getEvents('tool_call')], [{ content: 'Complete' }, [], []]);
    });

    test(`${provider}: is retried if the text was not emitted to a listener`, async (t) => {
      const { settings } = await startServerThatFailsOnce(
        t,
        createEventStream(startEvents, createTextEvent('Partial')),
      );
      const agent = createAgentWithEnv({}, { ...settings, maxRetries: 1 });
      agent.onStateChange(() => {});
      const { history } = await agent.run('Hi');
      assert.deepEqual(
        history.map(({ content }) => content),
        ['Hi', 'Complete'],
      );
    });

    test(`${provider}: is retried after text was emitted`, async (t) => {
      const { settings, requests } = await startServerThatFailsOnce(
        t,
        createEventStream(startEvents, createTextEvent('Partial')),
      );
      const { result, events } = await runWithEvents({ ...settings, maxRetries: 1 });
      assert.deepEqual([getOutcome(result), requests.length], [{ content: 'Complete' }, 2]);
      assert.deepEqual(
        events.filter(({ type }) => type === 'stream' || type === 'retry').map(({ chunk, code }) => chunk ?? code),
        ['Partial', 'incomplete_reply', 'Complete'],
      );
    });
  }

  test('is retried if the text was buffered for an output guardrail', async (t) => {
    const { settings } = await startModelServer(t, [
      { chunks: [formatDelta({ content: 'Partial' })] },
      createTextResponse('Complete'),
    ]);
    const { getEvents } = await runWithEvents({ ...settings, maxRetries: 1, outputGuardrails: [() => true] });
    assert.deepEqual(getEvents('stream'), [{ type: 'stream', chunk: 'Complete' }]);
  });

  test('is retried after reasoning was emitted', async (t) => {
    const { settings } = await startModelServer(t, [
      { chunks: [formatDelta({ reasoning: 'Hm' })] },
      createTextResponse('Complete'),
    ]);
    const { result } = await runWithEvents({ ...settings, maxRetries: 1 });
    assert.deepEqual(getOutcome(result), { content: 'Complete' });
  });

  test('is retried if the stream stalls', async (t) => {
    const { settings } = await startModelServer(t, [{ chunks: [': wait\n\n'], end: 'hang' }]);
    const { getEvents } = await runWithEvents({ ...settings, maxRetries: 1, idleTimeoutMs: 30 });
    assert.deepEqual(
      getEvents('retry').map(({ code }) => code),
      ['stream_stalled'],
    );
  });

  test('is retried if the connection is reset', async (t) => {
    const { settings } = await startModelServer(t, [
      { chunks: [': wait\n\n'], end: 'reset' },
      createTextResponse('Complete'),
    ]);
    assert.deepEqual(getOutcome(await runOnce({ ...settings, maxRetries: 1 })), { content: 'Complete' });
  });
});
