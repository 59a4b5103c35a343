// A worker that is killed, blocks, shuts down or lacks the agent must not cancel a run or repeat an effect.
import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { startPostgres } from '../../scripts/services/postgres.mjs';
import { waitUntil } from '../support/async.mjs';
import { assertProperties } from '../support/objects.mjs';
import { TEST_TIMEOUT, WAIT_TIMEOUT_MS } from './support/service.mjs';
import { openTemporal } from './support/temporal.mjs';
import { PRIVATE_TEXT } from './support/test-agent.mjs';
import {
  assertNoPrivateText,
  createTaskQueueFixture,
  getPendingActivities,
  waitForTimer,
} from './support/workflows.mjs';

const postgres = await startPostgres();
const temporal = await openTemporal();
after(() => Promise.all([postgres.stop(), temporal.stop()]));

const createFixture = (t) => createTaskQueueFixture(t, postgres, temporal);

async function assertWorkflowCompletes(handle) {
  assertProperties(await handle.result(), { status: 'completed' });
}

/** Resolves to the first `lastFailure` of a pending activity that satisfies `predicate`. */
function waitForActivityFailure(handle, predicate = () => true) {
  async function findFailure() {
    const activities = await getPendingActivities(handle);
    return activities.map(({ lastFailure }) => lastFailure).find((failure) => failure && predicate(failure));
  }
  return waitUntil(findFailure, { timeoutMs: WAIT_TIMEOUT_MS });
}

/** Starts the run `r`, and kills its worker after the effect of `blocking_write` and before that call returns. */
async function killWorkerDuringCall(t) {
  const fixture = await createFixture(t);
  const worker = await fixture.spawnWorker();
  const handle = await fixture.startRun('r', 'charge', 'blocking_write', 'charge');
  await fixture.waitForEffect('r', 'blocking_write');
  await worker.kill();
  fixture.ledger.release('r');
  return { ...fixture, handle };
}

// The tests are concurrent because each waits for a Temporal timeout.
describe('worker failures', { concurrency: 4 }, () => {
  test('the retry of a killed activity repeats no effect, and suspends the run', TEST_TIMEOUT, async (t) => {
    const { handle, spawnWorker, scheduleRun, runtime, ledger } = await killWorkerDuringCall(t);
    await spawnWorker();
    await waitForTimer(handle);
    assert.deepEqual(ledger.getToolNames('r'), ['charge', 'blocking_write']);
    const { interruptedToolCalls } = await runtime.agent.get('r');
    await runtime.agent.submit('r', [{ callId: interruptedToolCalls[0].call_id, output: 'Done.' }]);
    await scheduleRun('r');
    await assertWorkflowCompletes(handle);
    assert.deepEqual(ledger.getToolNames('r'), ['charge', 'blocking_write', 'charge']);
  });

  test("`settle` resolves an interrupted call, and only the worker's log has its error", TEST_TIMEOUT, async (t) => {
    const { handle, spawnWorker, ledger } = await killWorkerDuringCall(t);
    const failingWorker = await spawnWorker({ settle: 'reject' });
    await waitForActivityFailure(handle, (failure) => failure.applicationFailureInfo?.type === 'callback_failed');
    await assertNoPrivateText(handle);
    const hasLoggedError = () => failingWorker.logs.some((line) => line.includes(`Lookup failed for ${PRIVATE_TEXT}`));
    await waitUntil(hasLoggedError, { timeoutMs: WAIT_TIMEOUT_MS });
    await failingWorker.kill();
    await spawnWorker({ settle: 'ledger' });
    await assertWorkflowCompletes(handle);
    assert.deepEqual(ledger.getToolNames('r'), ['charge', 'blocking_write', 'charge']);
    await assertNoPrivateText(handle);
  });

  test('`settle` can retry the call with the same idempotency key', TEST_TIMEOUT, async (t) => {
    const { handle, spawnWorker, ledger } = await killWorkerDuringCall(t);
    await spawnWorker({ settle: 'retry' });
    await assertWorkflowCompletes(handle);
    const [, firstAttempt, secondAttempt] = ledger.getEffects('r');
    assertProperties(secondAttempt, { tool: 'blocking_write', key: firstAttempt.key });
  });

  test('an activity timeout does not stop the run, and the retry joins it', TEST_TIMEOUT, async (t) => {
    const { startRun, spawnWorker, waitForEffect, ledger } = await createFixture(t);
    const blockedWorker = await spawnWorker();
    const handle = await startRun('r', 'block_event_loop', 'charge');
    await waitForEffect('r', 'block_event_loop');
    await spawnWorker();
    await waitForActivityFailure(handle, (failure) => failure.timeoutFailureInfo);
    ledger.release('r');
    await assertWorkflowCompletes(handle);
    assert.deepEqual(ledger.getToolNames('r'), ['block_event_loop', 'charge']);
    for (const { pid } of ledger.getEffects('r')) assert.equal(pid, blockedWorker.pid);
  });

  test('another worker continues the run of a worker that shuts down', TEST_TIMEOUT, async (t) => {
    const { startRun, spawnWorker, waitForEffect, runtime, ledger } = await createFixture(t);
    const firstWorker = await spawnWorker();
    const handle = await startRun('r', 'charge', 'blocking_read', 'charge');
    await waitForEffect('r', 'blocking_read');
    firstWorker.sendSignal('SIGTERM');
    assert.deepEqual(await firstWorker.exited, [0, null]);
    assertProperties(await runtime.agent.get('r'), { status: 'running' });
    ledger.release('r');
    await spawnWorker();
    await assertWorkflowCompletes(handle);
    assert.deepEqual(ledger.getToolNames('r'), ['charge', 'blocking_read', 'blocking_read', 'charge']);
  });

  test('a run is retried after a worker without its agent, as in a rolling deploy', TEST_TIMEOUT, async (t) => {
    const { startRun, spawnWorker } = await createFixture(t);
    const oldWorker = await spawnWorker({ withoutAgents: true });
    const handle = await startRun('r', 'charge');
    const failure = await waitForActivityFailure(handle);
    assert.equal(failure.applicationFailureInfo.type, 'invalid_config');
    await oldWorker.kill();
    await spawnWorker();
    await assertWorkflowCompletes(handle);
  });

  test('an activity sends heartbeats during a long tool call', TEST_TIMEOUT, async (t) => {
    const { startRun, spawnWorker, ledger } = await createFixture(t);
    await spawnWorker();
    const handle = await startRun('r', 'blocking_write');
    async function findLongOrRetriedActivity() {
      const activities = await getPendingActivities(handle);
      return activities.find(({ attempt, lastHeartbeatTime, lastStartedTime }) => {
        const elapsedSeconds = lastHeartbeatTime?.seconds - lastStartedTime?.seconds;
        return attempt > 1 || elapsedSeconds > 10;
      });
    }
    const activity = await waitUntil(findLongOrRetriedActivity, { timeoutMs: WAIT_TIMEOUT_MS });
    assert.equal(activity.attempt, 1);
    ledger.release('r');
    await assertWorkflowCompletes(handle);
  });
});

test('runs continue after Temporal restarts', TEST_TIMEOUT, async (t) => {
  const { startRun, spawnWorker, scheduleRun, waitForEffect, approveNextCall, ledger } = await createFixture(t);
  await spawnWorker();
  const activeHandle = await startRun('active', 'blocking_write', 'charge');
  const suspendedHandle = await startRun('suspended', 'refund');
  await Promise.all([waitForEffect('active', 'blocking_write'), waitForTimer(suspendedHandle)]);
  await temporal.restart();
  ledger.release('active');
  await approveNextCall();
  await waitUntil(() => scheduleRun('suspended').catch(() => false), { timeoutMs: WAIT_TIMEOUT_MS });
  await assertWorkflowCompletes(activeHandle);
  await assertWorkflowCompletes(suspendedHandle);
  assert.deepEqual(ledger.getToolNames('active'), ['blocking_write', 'charge']);
  assert.deepEqual(ledger.getToolNames('suspended'), ['refund']);
});
