// Worker processes are killed or suspended during a run. A ledger, independent of the journal, records each effect.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  EXPECTED_OUTPUT,
  TOOL_TRAITS,
  createRequest,
  findViolations,
  isRepeatable,
} from '../fixtures/crash/scenario.mjs';
import { waitUntil } from '../support/async.mjs';
import { createCrashFixture, suspendProcess } from '../support/crash.mjs';
import { assertProperties } from '../support/objects.mjs';

const RUN_ID = 'order-1';
const COMPLETED_RESULT = { status: 'completed', content: EXPECTED_OUTPUT };
/** Exceeds the lease duration of 3 s. */
const LEASE_EXPIRY_WAIT_MS = 4_000;
const FIRST_TURN_TOOLS = ['lookup', 'reserve', 'charge'];

const countSteps = (ledger, step) => ledger.read().filter((entry) => entry.step === step).length;

async function assertRunCompletes({ runToCompletion, ledger }) {
  assertProperties(await runToCompletion(RUN_ID), COMPLETED_RESULT);
  assert.deepEqual(findViolations(ledger.read()), []);
}

/** Kills one worker at each of `steps`, and then opens the scenario in this process. */
async function openAfterCrashes(t, ...steps) {
  const { spawnWorker, openScenario } = createCrashFixture(t);
  for (const killAt of steps) {
    const worker = spawnWorker({ runs: [RUN_ID], killAt });
    assert.deepEqual(await worker.exited, { signal: 'SIGKILL' });
  }
  return openScenario();
}

// The tests are concurrent because each waits for a lease to expire.
describe('recovery after a process failure', { concurrency: true }, () => {
  for (const toolName of Object.keys(TOOL_TRAITS)) {
    for (const [timing, step] of Object.entries({ before: 'entered', after: 'done' })) {
      test(`kill -9 inside ${toolName}, ${timing} its effect`, async (t) => {
        const scenario = await openAfterCrashes(t, `${toolName} ${step}`);
        await assertRunCompletes(scenario);
        const { ledger } = scenario;
        const isExecutedAgain = isRepeatable(toolName) || timing === 'before';
        assert.equal(countSteps(ledger, `${toolName} interrupted`), isRepeatable(toolName) ? 0 : 1);
        assert.equal(countSteps(ledger, `${toolName} entered`), isExecutedAgain ? 2 : 1);
        assert.equal(countSteps(ledger, 'shop reply 0'), 1);
        if (FIRST_TURN_TOOLS.includes(toolName)) return;
        for (const earlierTool of FIRST_TURN_TOOLS) assert.equal(countSteps(ledger, `${earlierTool} entered`), 1);
      });
    }
  }

  for (const step of ['shop reply 0', 'clerk reply 1', 'approving', 'approved', 'shop reply 2']) {
    test(`kill -9 at "${step}"`, async (t) => assertRunCompletes(await openAfterCrashes(t, step)));
  }

  test('a call whose retry is killed is reported as interrupted again', async (t) => {
    const scenario = await openAfterCrashes(t, 'refund entered', 'refund done');
    await assertRunCompletes(scenario);
    assert.equal(countSteps(scenario.ledger, 'refund interrupted'), 2);
  });

  test('an interrupted call suspends the run until it is given an output, which the model receives', async (t) => {
    const { runtime, ledger } = await openAfterCrashes(t, 'refund done');
    const entriesBefore = ledger.read();
    const [result] = await runtime.recover();
    assertProperties(result, { runId: RUN_ID, status: 'requires_action' });
    assert.equal(result.interruptedToolCalls.length, 1);
    const [call] = result.interruptedToolCalls;
    const refundEntry = entriesBefore.find(({ step }) => step === 'refund done');
    assertProperties(call, { name: 'refund', idempotency_key: refundEntry.key });
    assert.deepEqual(JSON.parse(call.arguments), { task: RUN_ID });
    await assert.rejects(runtime.agent.resume(RUN_ID), { code: 'nothing_answered' });
    assert.deepEqual(await runtime.recover(), []);
    assert.deepEqual(ledger.read(), entriesBefore);

    const { content } = await runtime.agent.resume(RUN_ID, [{ callId: call.call_id, output: 'refund verified' }]);
    assert.equal(content, EXPECTED_OUTPUT.replace('refund ok', 'refund verified'));
    assert.equal(countSteps(ledger, 'refund entered'), 1);
  });

  test("the run's user can retry an approved, interrupted call once, and another user cannot", async (t) => {
    const { runtime, ledger } = await openAfterCrashes(t, 'refund entered');
    const { interruptedToolCalls } = await runtime.agent.resume(RUN_ID);
    const retry = [{ callId: interruptedToolCalls[0].call_id, retry: true }];
    const otherUser = runtime.as({ ...runtime.principal, userId: 'bob' });
    await assert.rejects(otherUser.agent.resume(RUN_ID, retry), { code: 'run_not_found' });
    const tenantViewer = runtime.as({ ...otherUser.principal, visibility: 'tenant' });
    await assert.rejects(tenantViewer.agent.resume(RUN_ID, retry), { code: 'invalid_outputs' });
    assertProperties(await runtime.agent.resume(RUN_ID, retry), { content: EXPECTED_OUTPUT });
    await assert.rejects(runtime.agent.resume(RUN_ID, retry), { code: 'invalid_outputs' });
    assert.deepEqual(findViolations(ledger.read()), []);
  });

  test("an operator's retry of an approved call opens a new approval for the run's user", async (t) => {
    const { runtime, ledger } = await openAfterCrashes(t, 'refund entered');
    const operator = runtime.as({ ...runtime.principal, userId: 'olga', roles: ['operator'] });
    const { interruptedToolCalls } = await operator.agent.resume(RUN_ID);
    const [{ call_id: callId }] = interruptedToolCalls;
    const result = await operator.agent.resume(RUN_ID, [{ callId, retry: true }]);
    assert.deepEqual(result.interruptedToolCalls, []);
    assert.deepEqual(await runtime.hitl.pending(), result.pendingApprovals);
    const [approval] = result.pendingApprovals;
    assert.equal(approval.call_id, callId);
    assert.match(approval.reopen_reason, /operator/);
    assert.equal(countSteps(ledger, 'refund entered'), 1);

    const operatorResponse = await operator.hitl.approve(approval.approval_id);
    assert.equal(operatorResponse.code, 'forbidden');
    await runtime.hitl.approve(approval.approval_id);
    const { content } = await runtime.agent.resume(RUN_ID);
    assert.equal(content, EXPECTED_OUTPUT);
    assert.equal(countSteps(ledger, 'refund entered'), 2);
    assert.deepEqual(findViolations(ledger.read()), []);
  });

  test('processes that start the same runs concurrently execute each step once', async (t) => {
    const { spawnWorker, openScenario } = createCrashFixture(t);
    const runIds = Array.from({ length: 8 }, (_, index) => `order-${index}`);
    const workers = [runIds, runIds, runIds.toReversed()].map((runs) => spawnWorker({ runs, pauseAt: 'start' }));
    await Promise.all(workers.map(({ waitUntilPaused }) => waitUntilPaused()));
    for (const { child } of workers) child.send('continue');
    for (const { exited } of workers) assert.deepEqual(await exited, { results: runIds.map(() => COMPLETED_RESULT) });

    const { ledger } = await openScenario();
    for (const runId of runIds) {
      const entries = ledger.read().filter(({ run }) => run === runId);
      const steps = entries.map(({ step }) => step).filter((step) => step !== 'approving');
      assert.deepEqual(steps, [...new Set(steps)]);
      assert.deepEqual(findViolations(entries), []);
    }
  });

  test('a process renews its lease during a tool call that exceeds the lease duration', async (t) => {
    const { spawnWorker, openScenario } = createCrashFixture(t);
    const owner = spawnWorker({ runs: [RUN_ID], pauseAt: 'refund entered' });
    await owner.waitUntilPaused();
    const { runtime, ledger } = await openScenario();
    assert.deepEqual(await runtime.recover(), []);
    const resultPromise = runtime.agent.resume(RUN_ID);
    await sleep(LEASE_EXPIRY_WAIT_MS);
    owner.child.send('continue');
    assertProperties(await resultPromise, { content: EXPECTED_OUTPUT });
    const processIds = new Set(ledger.read().map(({ pid }) => pid));
    assert.deepEqual([...processIds], [owner.child.pid]);
  });

  for (const pauseAt of ['shop reply 1', 'charge done']) {
    test(`a process suspended at "${pauseAt}" loses its lease, and cannot write to the run`, async (t) => {
      const { spawnWorker, openScenario } = createCrashFixture(t);
      const { child, waitUntilPaused, exited } = spawnWorker({ runs: [RUN_ID], pauseAt, runsToCompletion: false });
      await waitUntilPaused();
      async function suspendWorkerAndOpen() {
        await suspendProcess(child);
        try {
          return await openScenario();
        } catch (error) {
          // The worker was suspended during a heartbeat, and holds the write lock.
          assert.match(error.message, /locked/);
          child.kill('SIGCONT');
          return undefined;
        }
      }
      const scenario = await waitUntil(suspendWorkerAndOpen, { timeoutMs: 60_000 });
      const { agent } = scenario.runtime;
      assertProperties(await agent.run(createRequest(RUN_ID)), { status: 'requires_action' });
      const takeSnapshot = async () => ({
        ledger: scenario.ledger.read(),
        timeline: await agent.timeline(RUN_ID),
        events: await Array.fromAsync(agent.watch(RUN_ID)),
      });
      const snapshotBefore = await takeSnapshot();

      child.kill('SIGCONT');
      child.send('continue');
      const { results } = await exited;
      assert.equal(results[0].status, 'requires_action');
      assert.deepEqual(await takeSnapshot(), snapshotBefore);
      await assertRunCompletes(scenario);
    });
  }
});

test('findViolations detects a repeated effect, a changed idempotency key and an unapproved call', () => {
  const toolSteps = Object.keys(TOOL_TRAITS).flatMap((name) => [`${name} entered`, `${name} done`]);
  const validEntries = ['approving', ...toolSteps].map((step) => ({ step, key: 'a' }));
  const getViolationKinds = (entries) => findViolations(entries).map(({ kind }) => kind);
  assert.deepEqual(getViolationKinds([...validEntries, { step: 'reserve done', key: 'a' }]), []);
  assert.deepEqual(getViolationKinds([...validEntries, { step: 'reserve done', key: 'b' }]), ['repeated']);
  assert.deepEqual(getViolationKinds([...validEntries, { step: 'charge done', key: 'a' }]), ['repeated']);
  assert.deepEqual(getViolationKinds([...validEntries, { step: 'charge entered', key: 'b' }]), ['key']);
  assert.deepEqual(getViolationKinds(validEntries.slice(1)), ['approval']);
});
