// A request that offers a hosted tool with side effects is never resent, if the provider may have accepted it.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { createToolCallResponse } from '../support/chat.mjs';
import { getOutcome, runOnce } from '../support/outcomes.mjs';
import { LOOKUP_REQUEST, createRuntimeFixture, openTestRuntime } from '../support/runtime.mjs';
import { createErrorReply } from '../support/streams.mjs';
import {
  DONE_RESPONSE,
  DROPPED_RESPONSE,
  OVERLOADED_RESPONSE,
  SILENT_RESPONSE,
  createProcessFixture,
  killWorker,
  startEndpoint,
  waitForRequestCount,
} from './support.mjs';

const MCP_URL = 'https://mcp.invalid/';
const MCP_TOOL = { type: 'mcp', server_label: 'billing', server_url: MCP_URL };
const MCP_BODY = { tools: [MCP_TOOL] };
const MCP_SERVERS_BODY = { mcp_servers: [{ type: 'url', name: 'billing', url: MCP_URL }] };
const SEARCH_BODY = { tools: [{ type: 'web_search' }] };
const RETRY_CONFIG = { maxRetries: 1 };
const FALLBACK_CONFIG = { maxRetries: 0, fallbacks: [{ model: 'fallback' }] };

/** Asserts that `failedReply` is followed by a second request only if `isResent`, for a retry and for a fallback. */
async function assertResending(t, failedReply, config, isResent) {
  for (const recoveryConfig of [RETRY_CONFIG, FALLBACK_CONFIG]) {
    const { settings, requests } = await startEndpoint(t, [failedReply, DONE_RESPONSE]);
    const { success, cause } = await runOnce({ ...settings, ...recoveryConfig, ...config });
    assert.deepEqual([success, cause?.retryable, requests.length], isResent ? [true, undefined, 2] : [false, false, 1]);
    if (!isResent) assert.match(cause.message, /hosted tool/);
  }
}

for (const [name, extraBody, isResent] of [
  ['MCP in `tools`', MCP_BODY, false],
  ['`mcp_servers`', MCP_SERVERS_BODY, false],
  ['search and MCP', { tools: [...SEARCH_BODY.tools, MCP_TOOL] }, false],
  ['a hosted shell', { tools: [{ type: 'shell' }] }, false],
  ['a named container', { tools: [{ type: 'code_interpreter', container: 'cntr_1' }] }, false],
  [
    'a networked container',
    { tools: [{ type: 'code_interpreter', container: { type: 'auto', network_policy: { type: 'allowlist' } } }] },
    false,
  ],
  ['an unknown type', { tools: [{ type: 'send_email' }] }, false],
  ['web search', SEARCH_BODY, true],
  ["Anthropic's web fetch", { tools: [{ type: 'web_fetch_20250910', name: 'web_fetch' }] }, true],
  ["Gemini's search", { tools: [{ googleSearch: {} }] }, true],
  ['a new container', { tools: [{ type: 'code_interpreter', container: { type: 'auto' } }] }, true],
  ['an empty `mcp_servers`', { mcp_servers: [] }, true],
]) {
  test(`a request with ${name} is ${isResent ? '' : 'not '}resent after its stream fails`, (t) =>
    assertResending(t, OVERLOADED_RESPONSE, { extraBody }, isResent));
}

for (const [name, failedReply, isResent, config] of [
  ...[409, 429, 500, 503, 529].map((status) => [`a ${status}`, createErrorReply(status), true]),
  ...[408, 502, 504].map((status) => [`a ${status}`, createErrorReply(status), false]),
  ['a 500 with `stream: false`', createErrorReply(500), false, { stream: false }],
  ['a dropped stream', DROPPED_RESPONSE, false],
  ['a reset before any content', { ...SILENT_RESPONSE, end: 'reset' }, false],
]) {
  test(`a request with MCP is ${isResent ? '' : 'not '}resent after ${name}`, (t) =>
    assertResending(t, failedReply, { extraBody: MCP_BODY, ...config }, isResent));
}

test('a request with MCP is not resent after firstTokenTimeoutMs', async (t) => {
  const { settings } = await startEndpoint(t, [SILENT_RESPONSE], { extraBody: MCP_BODY });
  const { cause } = await runOnce({ ...settings, maxRetries: 1, firstTokenTimeoutMs: 50 });
  assert.deepEqual([cause.code, cause.retryable], ['stream_stalled', false]);
});

test('a durable run does not treat an accepted request as an outage, and agent.retry resends it', async (t) => {
  const replies = [createToolCallResponse(['lookup']), createErrorReply(502), DONE_RESPONSE];
  const { settings, requests } = await startEndpoint(t, replies, { extraBody: MCP_BODY });
  const { agent, executedCalls } = await openTestRuntime(t, [], settings);
  const { runId, status } = await agent.run(LOOKUP_REQUEST);
  assert.deepEqual([status, requests.length], ['failed', 2]);
  assert.deepEqual(getOutcome(await agent.retry(runId)), { content: 'Done.' });
  assert.deepEqual([requests.length, executedCalls.length], [3, 1]);
});

// The tests are concurrent because each waits for a lease to expire, or for the timeout of `close`.
describe('recovery', { concurrency: true }, () => {
  for (const [name, extraBody, isResent] of [
    ['MCP in `tools`', MCP_BODY, false],
    ['`mcp_servers`', MCP_SERVERS_BODY, false],
    ['web search', SEARCH_BODY, true],
  ]) {
    async function assertRecovery(runtime, requests) {
      const [{ status, cause }] = await runtime.recover();
      const expected = isResent ? ['completed', undefined, 2] : ['failed', false, 1];
      assert.deepEqual([status, cause?.retryable, requests.length], expected);
    }
    const description = `${isResent ? 'resends' : 'does not resend'} a request with ${name}`;

    test(`after kill -9 ${description}`, async (t) => {
      const { settings, requests } = await startEndpoint(t, [SILENT_RESPONSE, DONE_RESPONSE], { extraBody });
      const { runtime, spawnWorker } = await createProcessFixture(t, settings);
      const worker = spawnWorker(['run', LOOKUP_REQUEST]);
      await waitForRequestCount(requests, 1);
      await killWorker(worker);
      await assertRecovery(runtime, requests);
    });

    test(`after close() ${description}`, async (t) => {
      const { settings, requests } = await startEndpoint(t, [SILENT_RESPONSE, DONE_RESPONSE], { extraBody });
      const { openRuntime } = createRuntimeFixture(t);
      const first = await openRuntime([], settings);
      const runRejected = assert.rejects(first.agent.run(LOOKUP_REQUEST), { code: 'runtime_closed' });
      await waitForRequestCount(requests, 1);
      await first.close();
      await runRejected;
      await assertRecovery(await openRuntime([], settings), requests);
    });
  }

  test('resends a request with MCP that the provider had rejected', async (t) => {
    const replies = [createErrorReply(503, 'Busy', { 'retry-after-ms': '60000' }), DONE_RESPONSE];
    const { settings } = await startEndpoint(t, replies, { extraBody: MCP_BODY });
    const { openRuntime } = createRuntimeFixture(t);
    const first = await openRuntime([], settings);
    const retryEmitted = new Promise((resolve) => first.on('retry', resolve));
    const runRejected = assert.rejects(first.agent.run(LOOKUP_REQUEST), { code: 'runtime_closed' });
    await retryEmitted;
    await first.close();
    await runRejected;
    const second = await openRuntime([], settings);
    assert.deepEqual((await second.recover()).map(getOutcome), [{ content: 'Done.' }]);
  });
});
