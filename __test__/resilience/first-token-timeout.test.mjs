import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { waitForever } from '../support/async.mjs';
import { formatDelta } from '../support/chat.mjs';
import { createAgentWithEnv, getOutcome, runOnce, runWithEvents } from '../support/outcomes.mjs';
import { DONE_RESPONSE, SILENT_RESPONSE, startBlockedEndpoint, startEndpoint, startRun } from './support.mjs';

/** Long enough for a loopback response under CPU load. */
const TIMEOUT_MS = 2000;
const KEEP_ALIVE_RESPONSE = { chunks: Array(6000).fill(': keep-alive\n\n'), gapMs: 10 };

// The tests are concurrent because each waits for the timeout.
describe('firstTokenTimeoutMs', { concurrency: true }, () => {
  for (const [name, reply, config] of [
    ['no response headers', waitForever],
    ['only keep-alive comments', KEEP_ALIVE_RESPONSE],
    ['only an empty delta', { chunks: [formatDelta({ role: 'assistant', content: '' })], end: 'hang' }],
    ['an incomplete body with `stream: false`', { chunks: ['{"choices":'], end: 'hang' }, { stream: false }],
  ]) {
    test(`retries a request with ${name} as stream_stalled`, async (t) => {
      const { settings } = await startEndpoint(t, [reply], config);
      const { result, getEvents } = await runWithEvents({ ...settings, maxRetries: 1, firstTokenTimeoutMs: 100 });
      assert.deepEqual(
        [...getEvents('retry'), result.cause].map(({ code }) => code),
        ['stream_stalled', 'stream_stalled'],
      );
      assert.match(result.error, /`firstTokenTimeoutMs`, which is 100/);
    });
  }

  test('closes the silent connection, and falls back', async (t) => {
    const primary = await startEndpoint(t, [SILENT_RESPONSE], { firstTokenTimeoutMs: TIMEOUT_MS });
    const fallback = await startEndpoint(t, [DONE_RESPONSE], { firstTokenTimeoutMs: 60_000 });
    const result = await runOnce({ ...primary.settings, fallbacks: [fallback.settings] });
    assert.deepEqual(getOutcome(result), { content: 'Done.' });
    await Promise.all(primary.requests.map(({ closed }) => closed));
  });

  for (const [name, delta] of [
    ['text', { content: 'One' }],
    ['reasoning', { reasoning: 'Hm' }],
    ['a call', { tool_calls: [{ index: 0, id: 'c1', function: { name: 'act', arguments: '{' } }] }],
  ]) {
    test(`does not apply once ${name} has started`, async (t) => {
      const { settings } = await startEndpoint(t, [{ chunks: [formatDelta(delta)], end: 'hang' }]);
      const config = { ...settings, firstTokenTimeoutMs: TIMEOUT_MS, idleTimeoutMs: TIMEOUT_MS + 300 };
      assert.match((await runOnce(config)).error, /idleTimeoutMs/);
    });
  }

  test('excludes the time in the queue', async (t) => {
    const { settings, release } = await startBlockedEndpoint(t);
    const { result, waitForEvent } = startRun(t, { ...settings, firstTokenTimeoutMs: TIMEOUT_MS });
    await waitForEvent('queued');
    await sleep(TIMEOUT_MS + 100);
    release();
    assert.deepEqual(getOutcome(await result), { content: 'Done.' });
  });

  test('applies to a custom provider', async () => {
    async function* stream() {
      yield await waitForever();
    }
    const result = await runOnce({ provider: { model: 'silent', stream }, firstTokenTimeoutMs: 50 });
    assert.deepEqual(getOutcome(result), { code: 'stream_stalled' });
  });

  test('of 0 is a ConfigError', async (t) => {
    const { settings } = await startEndpoint(t, [], { firstTokenTimeoutMs: 0 });
    assert.throws(() => createAgentWithEnv({}, settings), { name: 'ConfigError', message: /firstTokenTimeoutMs/ });
  });
});
