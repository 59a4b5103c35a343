// Three workers complete many runs with approvals, while workers are killed at random and PostgreSQL crashes once.
// CODERUN_FLEET_RUNS sets the number of runs.
import assert from 'node:assert/strict';
import { randomInt } from 'node:crypto';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { schedule } from 'coderun-agent/temporal';
import { startPostgres } from '../../scripts/services/postgres.mjs';
import { waitUntil } from '../support/async.mjs';
import { createServiceFixture, ignoreRejection } from './support/service.mjs';
import { openTemporal } from './support/temporal.mjs';
import { createRequest } from './support/test-agent.mjs';

const RUN_COUNT = Number(process.env.CODERUN_FLEET_RUNS || 500);
const WORKER_COUNT = 3;
const BATCH_COUNT = 10;
const PAGE_SIZE = 1000;
const POLL_INTERVAL_MS = 200;
const STEPS = ['charge', 'refund'];
const TEST_TIMEOUT = { timeout: 300_000 + RUN_COUNT * 1000 };
assert.ok(
  Number.isInteger(RUN_COUNT) && RUN_COUNT >= BATCH_COUNT,
  `CODERUN_FLEET_RUNS must be an integer of at least ${BATCH_COUNT}; received ${process.env.CODERUN_FLEET_RUNS}.`,
);

const RUN_IDS = Array.from({ length: RUN_COUNT }, (_, index) => `run${index}`);
const isDenied = (runId) => runId.endsWith('7');
const sumNumbers = (numbers) => numbers.reduce((total, number) => total + number, 0);

async function openFleet(t, workerOptions) {
  const postgres = await startPostgres();
  const service = createServiceFixture(t, postgres.url);
  t.after(postgres.stop);
  const spawnWorker = () => service.spawnReplica({ approvalTimeoutMs: 3_600_000, ...workerOptions });
  const workers = await Promise.all(Array.from({ length: WORKER_COUNT }, spawnWorker));
  return {
    ledger: service.ledger,
    runtime: await service.openRuntime(),
    restartDatabase: () => postgres.restart(),
    getRandomWorker: () => workers[randomInt(WORKER_COUNT)],
    async replaceRandomWorker() {
      const index = randomInt(WORKER_COUNT);
      assert.deepEqual(await workers[index].kill(), [null, 'SIGKILL'], `Worker ${index} exited before it was killed.`);
      workers[index] = await spawnWorker();
    },
  };
}

/** Kills one worker after a random number of each batch's effects, so the kill count is independent of CPU speed. */
async function startRunsWithFailures({ ledger, replaceRandomWorker, restartDatabase }, startRun) {
  const runPromises = [];
  for (let batchIndex = 0; batchIndex < BATCH_COUNT; batchIndex++) {
    const batchRunIds = RUN_IDS.filter((_, index) => index % BATCH_COUNT === batchIndex);
    const effectsBeforeKill = randomInt(1, batchRunIds.length + 1);
    const countEffects = () => sumNumbers(batchRunIds.map((runId) => ledger.getEffects(runId).length));
    runPromises.push(...batchRunIds.map(startRun));
    await waitUntil(() => countEffects() >= effectsBeforeKill, { timeoutMs: 60_000 });
    if (batchIndex === BATCH_COUNT / 2) await restartDatabase();
    await replaceRandomWorker();
  }
  await Promise.all(runPromises);
}

/** Approves or denies each pending approval. `runtime` executes no run itself. */
async function decideApprovals(runtime, onDecided) {
  async function decideApproval({ approval_id: approvalId, run_id: runId }) {
    if (isDenied(runId)) await runtime.hitl.deny(approvalId);
    else await runtime.hitl.approve(approvalId);
    await onDecided?.(runId);
  }
  const approvals = await runtime.hitl.pending();
  await Promise.all(approvals.map(decideApproval));
}

/** Returns the last run of each session after the cursor `after`. */
async function listLastRuns(runtime, after) {
  const page = await runtime.sessions.list({ limit: PAGE_SIZE, after });
  const olderRuns = page.length === PAGE_SIZE ? await listLastRuns(runtime, page.at(-1).cursor) : [];
  return [...page.map(({ lastRun }) => lastRun), ...olderRuns];
}

async function pollUntilAllRunsEnd(t, { runtime }, { onDecided, onSuspended }) {
  while (true) {
    const runs = await listLastRuns(runtime);
    const endedRuns = runs.filter(({ status }) => status !== 'running' && status !== 'requires_action');
    if (endedRuns.length === RUN_COUNT) return;
    for (const { status, runId } of runs) {
      if (status === 'requires_action') onSuspended?.(runId);
    }
    await decideApprovals(runtime, onDecided);
    await sleep(POLL_INTERVAL_MS, undefined, { signal: t.signal });
  }
}

async function runAndVerifyWorkload(t, fleet, { startRun, ...callbacks }) {
  const startedAtMs = performance.now();
  await Promise.all([startRunsWithFailures(fleet, startRun), pollUntilAllRunsEnd(t, fleet, callbacks)]);
  const elapsedSeconds = (performance.now() - startedAtMs) / 1000;
  const { runtime, ledger } = fleet;
  const resolutionCount = sumNumbers(RUN_IDS.map(ledger.countResolutions));
  t.diagnostic(
    `${RUN_COUNT} runs, ${BATCH_COUNT} kills, 1 database restart, ${resolutionCount} lookups of interrupted calls, ` +
      `${elapsedSeconds.toFixed(1)} s, ${(RUN_COUNT / elapsedSeconds).toFixed(1)} runs a second`,
  );
  for (const runId of RUN_IDS) {
    const keys = ledger.getKeys(runId);
    assert.equal(new Set(keys).size, keys.length, `Run ${runId} executed a call twice with the same idempotency key.`);
    const { status, error } = await runtime.agent.get(runId);
    assert.deepEqual(
      { runId, status, error, effects: ledger.getToolNames(runId) },
      { runId, status: 'completed', error: undefined, effects: isDenied(runId) ? ['charge'] : STEPS },
    );
  }
}

test('with `recover`, no run is lost and no effect is repeated', TEST_TIMEOUT, async (t) => {
  const fleet = await openFleet(t, { recovers: true });
  await runAndVerifyWorkload(t, fleet, {
    // A request is resent only if it was never stored. The workers must recover every stored run.
    async startRun(runId) {
      do {
        try {
          await fleet.getRandomWorker().call('agent.run', createRequest(runId, ...STEPS));
          return;
        } catch {
          await sleep(50);
        }
      } while (!(await fleet.runtime.agent.get(runId)));
    },
    onSuspended: (runId) => ignoreRejection(fleet.getRandomWorker().call('ledger.resolveInterruptedCalls', runId)),
  });
});

test('with Temporal, no run is lost and no effect is repeated', TEST_TIMEOUT, async (t) => {
  const temporal = await openTemporal();
  const taskQueue = 'fleet';
  const fleet = await openFleet(t, { temporal: { ...temporal.workerOptions, taskQueue, settle: 'ledger' } });
  t.after(temporal.stop);
  const scheduleRun = (runId) => schedule(fleet.runtime, runId, { client: temporal.client, taskQueue });
  await runAndVerifyWorkload(t, fleet, {
    async startRun(runId) {
      await fleet.runtime.agent.create(createRequest(runId, ...STEPS));
      const handle = await scheduleRun(runId);
      const { status } = await handle.result();
      assert.equal(status, 'completed');
    },
    onDecided: scheduleRun,
  });
});
