// Helpers that several resilience test files share.
import { randomUUID } from 'node:crypto';
import { openEndpointRuntime, readExecutedTools } from '../fixtures/crash/endpoint.mjs';
import { waitUntil } from '../support/async.mjs';
import { createTextResponse, formatDelta } from '../support/chat.mjs';
import { createCrashFixture } from '../support/crash.mjs';
import { filterByType } from '../support/objects.mjs';
import { createAgentWithEnv } from '../support/outcomes.mjs';
import { formatSse, startModelServer } from '../support/server.mjs';

export const DONE_RESPONSE = createTextResponse('Done.');
export const DROPPED_RESPONSE = { chunks: [formatDelta({ content: 'Partial' })] };
export const SILENT_RESPONSE = { chunks: [': keep-alive\n\n'], end: 'hang' };
/** Streams text, then an error whose message requests a retry delay of 1 ms. */
export const OVERLOADED_RESPONSE = {
  chunks: [
    ...DROPPED_RESPONSE.chunks,
    formatSse({ error: { message: 'Overloaded. Try again in 1ms.', type: 'server_error' } }),
  ],
};

/** Calls `startModelServer` with a unique `apikey`, so that a reused port does not share an earlier test's limiter. */
export async function startEndpoint(t, replies, overrides) {
  const server = await startModelServer(t, replies);
  return { ...server, settings: { ...server.settings, apikey: randomUUID(), ...overrides } };
}

/** Returns a `reply` for `startEndpoint` that is sent only after `release()`. */
export function createDeferredReply(response = DONE_RESPONSE) {
  const { promise, resolve } = Promise.withResolvers();
  return { reply: () => promise, release: () => resolve(response) };
}

export const getPrompt = ({ body }) => body.messages.findLast(({ role }) => role === 'user').content;

export const getRequestedModels = (requests) => requests.map(({ body }) => body.model);

export const waitForRequestCount = (requests, count) =>
  waitUntil(() => requests.length >= count, { description: `the server has received ${count} requests` });

/** Starts a run of a new agent, which is cancelled when test `t` ends. `maxRetries` defaults to 0. */
export function startRun(t, config, prompt = 'Hi', options = {}) {
  const events = [];
  const controller = new AbortController();
  const onEvent = (event) => events.push(event);
  const result = createAgentWithEnv({}, config).run(prompt, { signal: controller.signal, onEvent, ...options });
  function cancel() {
    controller.abort();
    return result;
  }
  t.after(cancel);
  const getEvents = (type) => filterByType(events, type);
  const waitForEvent = (type) => waitUntil(() => getEvents(type)[0], { description: `the run has emitted ${type}` });
  return { result, cancel, getEvents, waitForEvent };
}

/** Starts an endpoint whose only slot is used by a request with the prompt `blocking`, until `release()`. */
export async function startBlockedEndpoint(t) {
  const { reply, release } = createDeferredReply();
  const { settings, requests } = await startEndpoint(t, [reply], { rateLimit: { maxConcurrentRequests: 1 } });
  startRun(t, settings, 'blocking');
  await waitForRequestCount(requests, 1);
  return { settings, requests, release };
}

/** Collects the `queued` events of the tenant of `runtime`. */
export function collectQueuedEvents(runtime) {
  const events = [];
  runtime.on('queued', (event) => events.push(event));
  const waitForCount = (count) =>
    waitUntil(() => events.length >= count, {
      description: () => `there are ${count} queued events; there are ${events.length}`,
      timeoutMs: 60_000,
    });
  return { events, waitForCount };
}

/** Opens `runtime` on `settings`. `spawnWorker(...operations)` starts another process on the same database. */
export async function createProcessFixture(t, settings) {
  let runtime;
  t.after(() => runtime?.close());
  const { directory, spawnWorker } = createCrashFixture(t);
  runtime = await openEndpointRuntime(directory, settings);
  return {
    runtime,
    spawnWorker: (...operations) => spawnWorker({ settings, operations }, { script: 'endpoint-worker.mjs' }),
    getExecutedTools: () => readExecutedTools(directory),
  };
}

export function killWorker({ child, exited }) {
  child.kill('SIGKILL');
  return exited;
}
