// Several processes on one PostgreSQL database: cross-replica control of runs, suspended processes and restarts.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { startPostgres } from '../../scripts/services/postgres.mjs';
import { waitUntil } from '../support/async.mjs';
import { assertProperties, pickKeys } from '../support/objects.mjs';
import { getEventData, waitForPendingApproval } from '../support/runtime.mjs';
import { TEST_TIMEOUT, WAIT_TIMEOUT_MS, createServiceFixture, ignoreRejection } from './support/service.mjs';
import { createRequest } from './support/test-agent.mjs';

/** Exceeds the lease duration of 3 s. */
const LEASE_EXPIRY_WAIT_MS = 4000;
const postgres = await startPostgres();
after(postgres.stop);

/** Opens `local`, a runtime in this process, and `remote`, a replica in a child process. */
async function openReplicaPair(t) {
  const service = createServiceFixture(t, postgres.url);
  const [local, remote] = await Promise.all([service.openRuntime(), service.spawnReplica()]);
  return { ...service, local, remote };
}

test('an approval on one replica resumes a stream on another', TEST_TIMEOUT, async (t) => {
  const { local, remote, ledger } = await openReplicaPair(t);
  const eventsPromise = Array.fromAsync(local.agent.stream(createRequest('r', 'refund')));
  const approval = await waitForPendingApproval({ hitl: { pending: () => remote.call('hitl.pending') } });
  assert.deepEqual(await remote.call('hitl.approve', approval.approval_id), { ok: true, runId: 'r' });
  const events = await eventsPromise;
  assert.equal(events.at(-1).eventType, 'response.completed');
  const processIds = ledger.getEffects('r').map(({ pid }) => pid);
  assert.deepEqual(processIds, [process.pid]);
});

test('replicas that approve and resume concurrently execute the tool once', TEST_TIMEOUT, async (t) => {
  const { local, remote, spawnReplica, ledger } = await openReplicaPair(t);
  const replicas = [remote, await spawnReplica(), await spawnReplica()];
  const { pendingApprovals } = await local.agent.run(createRequest('r', 'refund'));
  const approvalId = pendingApprovals[0].approval_id;
  const responses = await Promise.all(replicas.map((replica) => replica.call('hitl.approve', approvalId)));
  assert.equal(responses.filter(({ ok }) => ok).length, 1);
  const results = await Promise.all(replicas.map((replica) => replica.call('agent.resume', 'r')));
  for (const { success } of results) assert.equal(success, true);
  assert.deepEqual(ledger.getToolNames('r'), ['refund']);
});

test("a client's output on one replica continues a run that another suspended", TEST_TIMEOUT, async (t) => {
  const { local, remote } = await openReplicaPair(t);
  const tools = [{ type: 'function', name: 'scan', parameters: { type: 'object' }, clientSide: true }];
  const { pendingToolCalls } = await remote.call('agent.run', { ...createRequest('r', 'scan'), tools });
  const { content } = await local.agent.resume('r', [{ callId: pendingToolCalls[0].call_id, output: 'Scanned.' }]);
  assert.match(content, /Scanned\./);
  assertProperties(await remote.call('agent.get', 'r'), { status: 'completed' });
});

test('a steering message is delivered to a run that is active on another replica', TEST_TIMEOUT, async (t) => {
  const { local, remote, ledger, waitForEffect } = await openReplicaPair(t);
  const resultPromise = remote.call('agent.run', createRequest('r', 'blocking_write'));
  await waitForEffect('r', 'blocking_write');
  assert.equal(await local.agent.steer('r', 'Add a receipt.'), true);
  ledger.release('r');
  const { content } = await resultPromise;
  assert.match(content, /Add a receipt\./);
});

test('cancelling stops a tool that is running on another replica', TEST_TIMEOUT, async (t) => {
  const { local, remote, ledger, waitForEffect } = await openReplicaPair(t);
  const resultPromise = remote.call('agent.run', createRequest('r', 'blocking_write', 'charge'));
  await waitForEffect('r', 'blocking_write');
  assert.equal(await local.agent.cancel('r'), true);
  assertProperties(await resultPromise, { reason: 'aborted' });
  assert.deepEqual(ledger.getToolNames('r'), ['blocking_write']);
});

test('any replica can watch a run, from its start or from a cursor', TEST_TIMEOUT, async (t) => {
  const { local, remote, openRuntime, ledger, waitForEffect } = await openReplicaPair(t);
  const resultPromise = remote.call('agent.run', createRequest('r', 'charge', 'blocking_write'));
  await waitForEffect('r', 'blocking_write');
  const events = [];
  for await (const event of local.agent.watch('r')) {
    events.push(event);
    // Releasing the tool here proves that the watcher receives events while the run is active.
    if (event.eventType === 'response.tool.call' && event.data.tool === 'blocking_write') ledger.release('r');
  }
  assert.equal(events.at(-1).eventType, 'response.completed');
  const deltas = getEventData(events, 'response.output_text.delta').map(({ delta }) => delta);
  assertProperties(await resultPromise, { content: deltas.join('') });

  const { agent } = await openRuntime();
  const laterEvents = await Array.fromAsync(agent.watch('r', { after: events[3].cursor }));
  const summarizeEvent = (event) => pickKeys(event, 'cursor', 'eventType');
  assert.deepEqual(laterEvents.map(summarizeEvent), events.slice(4).map(summarizeEvent));
});

test('a replica that lost its lease during SIGSTOP writes and executes nothing more', TEST_TIMEOUT, async (t) => {
  const { local, remote, ledger, principal, waitForEffect } = await openReplicaPair(t);
  const remoteResultPromise = remote.call('agent.run', createRequest('r', 'blocking_write', 'charge', 'refund'));
  await waitForEffect('r', 'blocking_write');
  remote.sendSignal('SIGSTOP');
  const { interruptedToolCalls } = await local.agent.resume('r');
  const [call] = interruptedToolCalls;
  const resolution = { callId: call.call_id, ...ledger.resolveCall(call, { runId: 'r' }) };
  const { pendingApprovals } = await local.agent.resume('r', [resolution]);
  const readJournal = () =>
    postgres.runSql(
      `SELECT seq, lines, events FROM coderun_batches WHERE tenant = '${principal.tenantId}' ORDER BY seq`,
    );
  const journalBefore = await readJournal();

  ledger.release('r');
  remote.sendSignal('SIGCONT');
  assertProperties(await remoteResultPromise, { pendingApprovals });
  assert.equal(await readJournal(), journalBefore);
  assert.deepEqual(
    ledger.getEffects('r').map(({ tool, pid }) => [tool, pid]),
    [
      ['blocking_write', remote.pid],
      ['charge', process.pid],
    ],
  );
});

test("`recover` skips a live replica's run, and continues it after that replica is killed", TEST_TIMEOUT, async (t) => {
  const { local, remote, ledger, principal, waitForEffect } = await openReplicaPair(t);
  ignoreRejection(remote.call('agent.run', createRequest('r', 'charge', 'blocking_read')));
  await waitForEffect('r', 'blocking_read');
  assert.deepEqual(await local.as(principal).recover(), []);
  await remote.kill();
  ledger.release('r');
  await local.as(principal).recover();
  assertProperties(await local.agent.get('r'), { status: 'completed' });
  assert.deepEqual(ledger.getToolNames('r'), ['charge', 'blocking_read', 'blocking_read']);
});

test('active runs, waiting streams and watchers continue after the database crashes', TEST_TIMEOUT, async (t) => {
  const { local, remote, ledger, waitForEffect } = await openReplicaPair(t);
  const activeResultPromise = remote.call('agent.run', createRequest('active', 'blocking_write', 'charge'));
  const streamedEventsPromise = Array.fromAsync(local.agent.stream(createRequest('waiting', 'refund')));
  const approval = await waitForPendingApproval(local);
  await waitForEffect('active', 'blocking_write');
  const watchedEventsPromise = Array.fromAsync(local.agent.watch('active'));

  let approvalResponsePromise;
  let newResultPromise;
  await postgres.restart(async () => {
    ledger.release('active');
    approvalResponsePromise = remote.call('hitl.approve', approval.approval_id);
    newResultPromise = local.agent.run(createRequest('new', 'charge'));
    await sleep(LEASE_EXPIRY_WAIT_MS);
  });

  assertProperties(await approvalResponsePromise, { ok: true });
  for (const result of await Promise.all([activeResultPromise, newResultPromise])) {
    assert.equal(result.status, 'completed');
  }
  for (const events of await Promise.all([streamedEventsPromise, watchedEventsPromise])) {
    assert.equal(events.at(-1).data.status, 'completed');
  }
  assert.deepEqual(ledger.getToolNames('active'), ['blocking_write', 'charge']);
  assert.deepEqual(ledger.getToolNames('waiting'), ['refund']);
  assert.deepEqual(ledger.getToolNames('new'), ['charge']);
});

test('a live replica keeps its leases across a database restart', TEST_TIMEOUT, async (t) => {
  const { local, remote, ledger, waitForEffect } = await openReplicaPair(t);
  const runIds = Array.from({ length: 10 }, (_, index) => `r${index}`);
  const startRun = (runId) => remote.call('agent.run', createRequest(runId, 'blocking_write'));
  const resultsPromise = Promise.all(runIds.map(startRun));
  for (const runId of runIds) await waitForEffect(runId, 'blocking_write');
  // The outage exceeds the lease duration, and SIGSTOP ensures that `local` reconnects before `remote`.
  await postgres.restart(async () => {
    await sleep(LEASE_EXPIRY_WAIT_MS);
    remote.sendSignal('SIGSTOP');
  });
  const recovery = local.as(local.principal).recover();
  await sleep(300);
  remote.sendSignal('SIGCONT');
  await recovery;
  for (const runId of runIds) ledger.release(runId);
  for (const { interruptedToolCalls } of await resultsPromise) assert.deepEqual(interruptedToolCalls, []);
});

test('a run that rejected with store_failed during a long outage is recovered later', TEST_TIMEOUT, async (t) => {
  const { local, remote, ledger, principal, waitForEffect } = await openReplicaPair(t);
  const resultPromise = remote.call('agent.run', createRequest('r', 'blocking_read', 'charge'));
  const runRejected = assert.rejects(resultPromise, { code: 'store_failed' });
  await waitForEffect('r', 'blocking_read');
  await postgres.restart(async () => {
    ledger.release('r');
    await runRejected;
  });
  assert.deepEqual(ledger.getToolNames('r'), ['blocking_read']);
  async function attemptRecovery() {
    const results = await local.as(principal).recover();
    return results.some(({ success }) => success);
  }
  await waitUntil(attemptRecovery, { timeoutMs: WAIT_TIMEOUT_MS });
  assert.deepEqual(ledger.getToolNames('r'), ['blocking_read', 'blocking_read', 'charge']);
});

test('replicas that retry a run concurrently execute each remaining tool once', TEST_TIMEOUT, async (t) => {
  const { local, remote, spawnReplica, ledger } = await openReplicaPair(t);
  const replicas = [remote, await spawnReplica()];
  const { status } = await local.agent.run({ ...createRequest('r', 'charge', 'charge'), maxIterations: 1 });
  assert.equal(status, 'incomplete');
  const retries = replicas.map((replica) => replica.call('agent.retry', 'r', { maxIterations: 5 }));
  // A retry that finds the run already reopened either joins it or is refused.
  const outcomes = (await Promise.allSettled(retries)).map(({ value, reason }) => value?.status ?? reason.code);
  assert.deepEqual(new Set(outcomes.filter((outcome) => outcome !== 'conflict')), new Set(['completed']));
  assert.deepEqual(ledger.getToolNames('r'), ['charge', 'charge']);
});
