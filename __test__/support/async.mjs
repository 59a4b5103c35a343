// Polling and promise helpers.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';

const POLL_INTERVAL_MS = 5;
/** Shorter than the lifetime of any process that a test expects to be killed, so a normal exit cannot pass that test. */
const DEFAULT_TIMEOUT_MS = 20_000;

/**
 * Polls `condition` and returns its first truthy result. Throws after `timeoutMs`.
 * `description` names the condition in that error. If it is a function, it is called at the timeout.
 */
export async function waitUntil(condition, { description = String(condition), timeoutMs = DEFAULT_TIMEOUT_MS } = {}) {
  const deadline = Date.now() + timeoutMs;
  while (Date.now() < deadline) {
    const value = await condition();
    if (value) return value;
    await sleep(POLL_INTERVAL_MS);
  }
  const text = typeof description === 'function' ? description() : description;
  assert.fail(`Timed out after ${timeoutMs} ms waiting until ${text}`);
}

/** Returns a promise that never settles. */
export const waitForever = () => new Promise(() => {});

/** Resolves to the rejection reason of `promise`. Fails if `promise` is fulfilled. */
export const getRejection = (promise) =>
  promise.then(
    () => assert.fail('Expected the promise to reject, but it was fulfilled.'),
    (error) => error,
  );
