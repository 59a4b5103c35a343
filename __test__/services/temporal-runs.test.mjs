// The workflow of a run, with no worker failures.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { ConfigError } from 'coderun-agent';
import { createActivities, schedule } from 'coderun-agent/temporal';
import { startPostgres } from '../../scripts/services/postgres.mjs';
import { assertProperties } from '../support/objects.mjs';
import { TEST_TIMEOUT } from './support/service.mjs';
import { openTemporal } from './support/temporal.mjs';
import { PRIVATE_TEXT, createRequest } from './support/test-agent.mjs';
import {
  assertNoPrivateText,
  createTaskQueueFixture,
  getPendingActivities,
  waitForTimer,
} from './support/workflows.mjs';

const postgres = await startPostgres();
const temporal = await openTemporal({ 'limit.historyCount.suggestContinueAsNew': 60 });
after(() => Promise.all([postgres.stop(), temporal.stop()]));

const COMPLETED_RESULT = { runId: 'r', status: 'completed', reason: 'completed' };

async function createFixtureWithWorker(t, workerOptions) {
  const fixture = await createTaskQueueFixture(t, postgres, temporal);
  return { ...fixture, worker: await fixture.spawnWorker(workerOptions) };
}

/** Returns the sorted field names of the input and result payloads in the workflow's history. */
async function getPayloadFieldNames(handle) {
  const { events } = await handle.fetchHistory();
  const fieldNames = new Set();
  for (const attributes of events.flatMap(Object.values)) {
    const payloads = (attributes?.input ?? attributes?.result)?.payloads ?? [];
    for (const { data } of payloads) {
      for (const name of Object.keys(JSON.parse(Buffer.from(data)))) fieldNames.add(name);
    }
  }
  return [...fieldNames].toSorted();
}

test('a worker executes a stored run, and Temporal receives only ids and statuses', TEST_TIMEOUT, async (t) => {
  const { startRun, scheduleRun, approveNextCall, runtime, ledger, principal, worker } =
    await createFixtureWithWorker(t);
  const handle = await startRun('r', 'charge', 'reject', 'refund');
  const { runId } = await approveNextCall();
  await scheduleRun(runId);
  assert.deepEqual(await handle.result(), COMPLETED_RESULT);
  const { content } = await runtime.agent.get('r');
  assert.match(content, new RegExp(`failed on ${PRIVATE_TEXT}`));
  assert.deepEqual(ledger.getToolNames('r'), ['charge', 'refund']);
  for (const effect of ledger.getEffects('r')) {
    assertProperties(effect, { context: { run: { ...principal, runId: 'r' } }, pid: worker.pid });
  }
  await assertNoPrivateText(handle);
  assert.deepEqual(await getPayloadFieldNames(handle), ['reason', 'runId', 'status', 'tenantId', 'userId', 'waitMs']);
});

test("a failed run's workflow returns the status, and not the model's error", TEST_TIMEOUT, async (t) => {
  const { startRun, runtime } = await createFixtureWithWorker(t);
  const handle = await startRun('r', 'fail');
  assert.deepEqual(await handle.result(), { runId: 'r', status: 'failed', reason: 'error' });
  const { error } = await runtime.agent.get('r');
  assert.match(error, new RegExp(PRIVATE_TEXT));
  await assertNoPrivateText(handle);
});

test('a run that fails with a configuration error is not retried', TEST_TIMEOUT, async (t) => {
  const { scheduleRun, runtime } = await createFixtureWithWorker(t);
  await runtime.agent.create({ ...createRequest('r'), agent: 'Misconfigured' });
  const handle = await scheduleRun('r');
  assertProperties(await handle.result(), { status: 'failed' });
});

test('a run with a pending approval has no pending activity', TEST_TIMEOUT, async (t) => {
  const { startRun, scheduleRun, approveNextCall, spawnWorker, worker, ledger } = await createFixtureWithWorker(t);
  const handle = await startRun('r', 'refund');
  await waitForTimer(handle);
  assert.deepEqual(await getPendingActivities(handle), []);
  worker.sendSignal('SIGTERM');
  await worker.exited;
  await approveNextCall();
  await scheduleRun('r');
  assert.deepEqual(ledger.getToolNames('r'), []);
  await spawnWorker();
  assert.deepEqual(await handle.result(), COMPLETED_RESULT);
  assert.deepEqual(ledger.getToolNames('r'), ['refund']);
});

test('a workflow timer continues the run when its approval expires', TEST_TIMEOUT, async (t) => {
  const { startRun, ledger } = await createFixtureWithWorker(t, { approvalTimeoutMs: 1500 });
  const handle = await startRun('r', 'refund', 'charge');
  assert.deepEqual(await handle.result(), COMPLETED_RESULT);
  assert.deepEqual(ledger.getToolNames('r'), ['charge']);
});

test('an approval without a workflow signal is detected after recheckMs', TEST_TIMEOUT, async (t) => {
  const workerOptions = { recheckMs: 1000, approvalTimeoutMs: 3_600_000 };
  const { startRun, approveNextCall, ledger } = await createFixtureWithWorker(t, workerOptions);
  const handle = await startRun('r', 'refund');
  await waitForTimer(handle);
  await approveNextCall();
  assert.deepEqual(await handle.result(), COMPLETED_RESULT);
  assert.deepEqual(ledger.getToolNames('r'), ['refund']);
});

test("a client's output continues the run", TEST_TIMEOUT, async (t) => {
  const { scheduleRun, runtime } = await createFixtureWithWorker(t);
  const tools = [{ type: 'function', name: 'scan', parameters: { type: 'object' }, clientSide: true }];
  await runtime.agent.create({ ...createRequest('r', 'scan'), tools });
  const handle = await scheduleRun('r');
  await waitForTimer(handle);
  await runtime.agent.submit('r', [{ callId: 'call_0', output: PRIVATE_TEXT }]);
  await scheduleRun('r');
  assert.deepEqual(await handle.result(), COMPLETED_RESULT);
  await assertNoPrivateText(handle);
});

test('a workflow with a long history uses continue-as-new', TEST_TIMEOUT, async (t) => {
  const { startRun, scheduleRun, approveNextCall, ledger } = await createFixtureWithWorker(t);
  const steps = Array(10).fill('refund');
  const handle = await startRun('r', ...steps);
  for (let index = 0; index < steps.length; index++) {
    await approveNextCall();
    await scheduleRun('r');
  }
  assert.deepEqual(await handle.result(), COMPLETED_RESULT);
  assert.deepEqual(ledger.getToolNames('r'), steps);
  const firstExecution = await temporal.client.workflow.getHandle(handle.workflowId, handle.signaledRunId).describe();
  assert.equal(firstExecution.status.name, 'CONTINUED_AS_NEW');
});

test('schedule() is idempotent, even after the run has ended', TEST_TIMEOUT, async (t) => {
  const { startRun, scheduleRun, ledger } = await createFixtureWithWorker(t);
  await startRun('r', 'charge');
  const handles = await Promise.all([scheduleRun('r'), scheduleRun('r')]);
  for (const handle of handles) assert.deepEqual(await handle.result(), COMPLETED_RESULT);
  const lateHandle = await scheduleRun('r');
  assert.deepEqual(await lateHandle.result(), COMPLETED_RESULT);
  assert.deepEqual(ledger.getToolNames('r'), ['charge']);
});

test('workflow ids do not collide across tenants, even if ids contain slashes', TEST_TIMEOUT, async (t) => {
  const { runtime, scheduleRun, principal } = await createFixtureWithWorker(t);
  const otherTenant = runtime.as({ ...principal, tenantId: `${principal.tenantId}/a` });
  await runtime.agent.create(createRequest('a/r', 'refund'));
  await waitForTimer(await scheduleRun('a/r'));
  for (const runId of ['r', 'a/r']) {
    await otherTenant.agent.create(createRequest(runId));
    const handle = await scheduleRun(runId, otherTenant);
    assert.deepEqual(await handle.result(), { ...COMPLETED_RESULT, runId });
  }
});

test('a principal without access to a run cannot schedule it', TEST_TIMEOUT, async (t) => {
  const { runtime, startRun, scheduleRun, principal } = await createTaskQueueFixture(t, postgres, temporal);
  await startRun('r');
  for (const fields of [{ tenantId: 'other' }, { userId: 'bob', visibility: 'user' }]) {
    await assert.rejects(scheduleRun('r', runtime.as({ ...principal, ...fields })), { code: 'run_not_found' });
  }
});

test('the workflow of a deleted run fails, and is not retried', TEST_TIMEOUT, async (t) => {
  const { runtime, startRun } = await createFixtureWithWorker(t, { recheckMs: 1000 });
  const handle = await startRun('r', 'refund');
  await waitForTimer(handle);
  const { sessionId } = await runtime.agent.get('r');
  await runtime.sessions.delete(sessionId);
  await assert.rejects(handle.result(), (error) => error.cause.cause.type === 'run_not_found');
});

const CANCELLATION_PHASES = {
  'before a worker starts': { steps: ['blocking_read', 'charge'] },
  'during a tool call': {
    steps: ['blocking_write', 'charge'],
    waitForPhase: ({ waitForEffect }) => waitForEffect('r', 'blocking_write'),
  },
  'while an approval is pending': {
    steps: ['refund', 'charge'],
    waitForPhase: (_fixture, handle) => waitForTimer(handle),
  },
};

for (const [phase, { steps, waitForPhase }] of Object.entries(CANCELLATION_PHASES)) {
  test(`cancelling the workflow ${phase} cancels the run`, TEST_TIMEOUT, async (t) => {
    const fixture = await createTaskQueueFixture(t, postgres, temporal);
    const handle = await fixture.startRun('r', ...steps);
    if (waitForPhase) {
      await fixture.spawnWorker();
      await waitForPhase(fixture, handle);
      await handle.cancel();
    } else {
      await handle.cancel();
      await fixture.spawnWorker();
    }
    await assert.rejects(handle.result(), (error) => error.cause.name === 'CancelledFailure');
    assertProperties(await fixture.runtime.agent.get('r'), { reason: 'aborted' });
    assert.deepEqual(await fixture.runtime.hitl.pending(), []);
    assert.ok(!fixture.ledger.getToolNames('r').includes('charge'));
  });
}

test('a new workflow continues the run of a terminated workflow', TEST_TIMEOUT, async (t) => {
  const { startRun, scheduleRun, approveNextCall, ledger } = await createFixtureWithWorker(t);
  const firstHandle = await startRun('r', 'refund');
  await waitForTimer(firstHandle);
  await firstHandle.terminate();
  await approveNextCall();
  const secondHandle = await scheduleRun('r');
  assert.deepEqual(await secondHandle.result(), COMPLETED_RESULT);
  assert.deepEqual(ledger.getToolNames('r'), ['refund']);
});

test('cancelling the run ends its workflow', TEST_TIMEOUT, async (t) => {
  const { startRun, waitForEffect, runtime } = await createFixtureWithWorker(t);
  const handle = await startRun('r', 'blocking_write');
  await waitForEffect('r', 'blocking_write');
  await runtime.agent.cancel('r');
  assert.deepEqual(await handle.result(), { runId: 'r', status: 'incomplete', reason: 'aborted' });
});

test('createActivities() and schedule() reject an invalid option with a ConfigError', TEST_TIMEOUT, async (t) => {
  const { runtime } = await createTaskQueueFixture(t, postgres, temporal);
  const options = { client: temporal.client, taskQueue: 'q' };
  const matchConfigError = (pattern) => (error) => error instanceof ConfigError && pattern.test(error.message);
  assert.throws(() => createActivities(Promise.resolve(runtime)), matchConfigError(/`runtime`.*await createRuntime/));
  assert.throws(() => createActivities(runtime, { recheckMS: 1 }), matchConfigError(/Did you mean `recheckMs`/));
  assert.throws(() => createActivities(runtime, { recheckMs: 0 }), matchConfigError(/`recheckMs`/));
  await assert.rejects(schedule(runtime, undefined, options), matchConfigError(/`runId`/));
  await assert.rejects(schedule(runtime, 'r', { ...options, taskQueue: '' }), matchConfigError(/`taskQueue`/));
  const workflowClientOptions = { ...options, client: temporal.client.workflow };
  await assert.rejects(schedule(runtime, 'r', workflowClientOptions), matchConfigError(/`client`/));
});
