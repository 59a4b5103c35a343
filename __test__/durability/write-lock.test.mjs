// Cancellations and approvals while another process holds SQLite's write lock, so that every write fails.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { waitForever, waitUntil } from '../support/async.mjs';
import { createCrashFixture } from '../support/crash.mjs';
import { assertProperties } from '../support/objects.mjs';
import {
  ISOLATE_CALLS,
  ISOLATE_REPLY,
  ISOLATE_TOOL,
  LOOKUP_TOOL,
  createRuntimeFixture,
  runAndApprove,
  runUntilSuspended,
} from '../support/runtime.mjs';
import { createCallReply, getToolMessages } from '../support/scripted.mjs';

const REQUEST = { input: 'Go.', runId: 'job-7', tools: [LOOKUP_TOOL, ISOLATE_TOOL] };
/** Longer than two of the store's 5 s busy timeouts, so that a write that is queued behind a heartbeat fails too. */
const LOCK_DURATION_MS = 12_000;

/** `lockDatabase()` resolves to an async function that releases the lock. */
function createLockFixture(t) {
  const runtimeFixture = createRuntimeFixture(t, { sqlite: true });
  const { directory, spawnWorker } = createCrashFixture(t);
  async function lockDatabase() {
    const { child, waitUntilPaused, exited } = spawnWorker({}, { script: 'lock-holder.mjs' });
    await waitUntilPaused();
    return async function releaseLock() {
      child.kill('SIGKILL');
      await exited;
    };
  }
  const database = join(directory, 'runs.db');
  return {
    openRuntime: (script, config) => runtimeFixture.openRuntime(script, { database, ...config }),
    lockDatabase,
  };
}

/**
 * Starts a run that hangs in `phase`, `model request` or `tool call`, and then locks the database.
 * `activeSignal` is the signal of that request or call. If the run were continued, it would call `isolate`.
 */
async function startRunAndLock(t, phase) {
  const { openRuntime, lockDatabase } = createLockFixture(t);
  const started = Promise.withResolvers();
  const steps = [];
  function recordStep(step, signal) {
    steps.push(step);
    if (step !== phase) return undefined;
    started.resolve(signal);
    return waitForever();
  }
  async function createReply({ messages, signal }) {
    await recordStep('model request', signal);
    return getToolMessages(messages).length > 0 ? ISOLATE_REPLY : createCallReply(['lookup']);
  }
  const executeDynamicTool = ({ signal }) => recordStep('tool call', signal);
  const runtime = await openRuntime(createReply, { executeDynamicTool });
  const controller = new AbortController();
  const runSettled = Promise.allSettled([runtime.agent.run({ ...REQUEST, signal: controller.signal })]);
  const activeSignal = await started.promise;
  const releaseLock = await lockDatabase();
  steps.length = 0;
  return { runtime, openRuntime, controller, runSettled, activeSignal, releaseLock, laterSteps: steps };
}

// The tests are concurrent because each waits for the store's busy timeout.
describe('while the database is locked', { concurrency: true, timeout: 120_000 }, () => {
  for (const phase of ['model request', 'tool call']) {
    test(`an aborted signal stops a ${phase}, and the runtime does not continue the run`, async (t) => {
      const { runtime, controller, runSettled, activeSignal, releaseLock, laterSteps } = await startRunAndLock(
        t,
        phase,
      );
      controller.abort();
      // The limit is below the busy timeout, after which the failed write would stop the run in any case.
      await waitUntil(() => activeSignal.aborted, { timeoutMs: 4000 });
      const [{ reason: error }] = await runSettled;
      assert.equal(error.code, 'store_failed');
      await sleep(LOCK_DURATION_MS);
      await releaseLock();

      await runtime.recover();
      assertProperties(await runtime.agent.resume('job-7'), { status: 'incomplete', reason: 'aborted' });
      assert.deepEqual(laterSteps, []);
    });
  }

  test('the cancellation of an aborted signal is stored later, and another runtime honours it', async (t) => {
    const { runtime, openRuntime, controller, releaseLock } = await startRunAndLock(t, 'tool call');
    controller.abort();
    await sleep(LOCK_DURATION_MS);
    await releaseLock();
    await runtime.close();

    const other = await openRuntime([ISOLATE_REPLY, 'Done.']);
    await other.recover();
    assertProperties(await other.agent.get('job-7'), { reason: 'aborted' });
    assert.deepEqual(other.executedCalls, []);
  });

  test('cancel() stops a tool call and rejects, and the run is not continued', async (t) => {
    const { runtime, activeSignal, releaseLock, laterSteps } = await startRunAndLock(t, 'tool call');
    await assert.rejects(runtime.agent.cancel('job-7'), { code: 'store_failed' });
    assert.equal(activeSignal.aborted, true);
    await releaseLock();
    assertProperties(await runtime.agent.resume('job-7'), { reason: 'aborted' });
    assert.deepEqual(laterSteps, []);
  });

  test('cancel() of a suspended run rejects, and its approved call is not executed later', async (t) => {
    const { openRuntime, lockDatabase } = createLockFixture(t);
    const runtime = await openRuntime([ISOLATE_REPLY, 'Done.']);
    const runId = await runAndApprove(runtime);
    const releaseLock = await lockDatabase();
    await assert.rejects(runtime.agent.cancel(runId), { code: 'store_failed' });
    await releaseLock();
    assertProperties(await runtime.agent.resume(runId), { reason: 'aborted' });
    assert.deepEqual(runtime.executedCalls, []);
  });

  test('approve() and deny() resolve to store_failed, and the approval stays pending', async (t) => {
    const { openRuntime, lockDatabase } = createLockFixture(t);
    const runtime = await openRuntime([ISOLATE_REPLY, 'Done.']);
    const { runId, id } = await runUntilSuspended(runtime);
    const releaseLock = await lockDatabase();
    assertProperties(await runtime.hitl.approve(id), { ok: false, code: 'store_failed' });
    assertProperties(await runtime.hitl.deny(id), { ok: false, code: 'store_failed' });
    await releaseLock();
    assert.deepEqual(await runtime.hitl.approve(id), { ok: true, runId });
    await runtime.agent.resume(runId);
    assert.deepEqual(runtime.executedCalls, ISOLATE_CALLS);
  });
});
