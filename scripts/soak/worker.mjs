// Recovers the runs of the previous, killed worker, then processes new orders until it is killed too.
// With `isLast`, it only completes the unfinished runs, and reports each stored run's output.
import { setTimeout as sleep } from 'node:timers/promises';
import { openScenario } from '../../__test__/fixtures/crash/scenario.mjs';

const CONCURRENCY = 3;
const { directory, isLast } = JSON.parse(process.argv[2]);

process.on('disconnect', () => process.exit());
// Each step is delayed, so that kills also occur during tool calls and model replies, and not only during commits.
const { runtime, ledger, runToCompletion } = await openScenario(directory, () => sleep(Math.random() * 4));
const entries = ledger.read();
const getRunsAtStep = (step) => new Set(entries.filter((entry) => entry.step === step).map(({ run }) => run));
const startedRuns = getRunsAtStep('begun');
const endedRuns = getRunsAtStep('ended');
const promptedRuns = getRunsAtStep('shop reply 0');
const unfinishedRuns = [...startedRuns].filter((run) => !endedRuns.has(run));

const orphans = new Set();
for (const run of unfinishedRuns) {
  const stored = await runtime.agent.get(run);
  if (stored?.status === 'running') orphans.add(run);
  // A run is stored before its first model request.
  if (!stored && promptedRuns.has(run)) ledger.write({ run, step: 'lost' });
}
const hadOrphans = orphans.size > 0;
const orphansResumed = new Promise((resolve) => {
  runtime.on('*', ({ runId }) => {
    const wasOrphan = orphans.delete(runId);
    if (wasOrphan && orphans.size === 0) resolve();
  });
});
const recovered = runtime.recover();
await Promise.race([orphansResumed, recovered]);
process.send({ resumed: { atMs: Date.now(), hadOrphans } });
await recovered;

let nextRunNumber = startedRuns.size;
function startNextRun() {
  const run = `order-${nextRunNumber++}`;
  ledger.write({ run, step: 'begun' });
  return run;
}

async function handleOrders() {
  while (unfinishedRuns.length || !isLast) {
    const run = unfinishedRuns.pop() ?? startNextRun();
    await runToCompletion(run);
    ledger.write({ run, step: 'ended' });
  }
}
await Promise.all(Array.from({ length: CONCURRENCY }, handleOrders));

const outputs = {};
for (const run of startedRuns) {
  const result = await runtime.agent.get(run);
  outputs[run] = result?.success ? result.content : `${result?.status}: ${result?.error}`;
}
await runtime.close();
process.send({ outputs }, () => process.disconnect());
