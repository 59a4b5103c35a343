// Runs a weighted mix of scenarios, and prints the process's resource usage after each batch as JSON. Requires Linux.
import { spawnSync } from 'node:child_process';
import { setMaxListeners } from 'node:events';
import { readdirSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { createScenarios } from './scenarios.mjs';

const CONCURRENCY = 16;
const job = JSON.parse(process.argv[2]);
// All workers add listeners to the same AbortSignal.
setMaxListeners(CONCURRENCY + 1);

let uncollectedCount = 0;
const registry = new FinalizationRegistry(() => uncollectedCount--);
function trackObject(object) {
  uncollectedCount++;
  registry.register(object);
  return object;
}

const scenarios = await createScenarios(job, trackObject);
const scenarioNames = job.scenarioNames ?? Object.keys(scenarios);
const unknownName = scenarioNames.find((name) => !(name in scenarios));
if (unknownName) {
  throw new Error(`Unknown value "${unknownName}" in --kinds; expected one of: ${Object.keys(scenarios).join(', ')}.`);
}
// Sorting by `position` distributes each scenario evenly. The schedule starts with one run of each.
const schedule = scenarioNames
  .map((name) => scenarios[name])
  .flatMap(({ weight, runScenario }) =>
    Array.from({ length: weight }, (_, i) => ({ position: i / weight, runScenario })),
  )
  .sort((a, b) => a.position - b.position);

async function sampleResourceUsage(runCount) {
  // Finalizers run between GC cycles and free native objects that retain other heap objects.
  for (let i = 0; i < 4; i++) {
    await delay(50);
    globalThis.gc();
  }
  const { rss, heapUsed } = process.memoryUsage();
  const { stdout, error } = spawnSync('pgrep', ['--count', '--parent', String(process.pid)]);
  if (error) throw error;
  return {
    runs: runCount,
    rssMb: rss / 2 ** 20,
    heapMb: heapUsed / 2 ** 20,
    descriptors: readdirSync('/proc/self/fd').length,
    threads: readdirSync('/proc/self/task').length,
    children: Number(stdout),
    uncollected: uncollectedCount,
  };
}

let startedCount = 0;
async function runWorker(targetCount) {
  while (startedCount < targetCount) {
    const { runScenario } = schedule[startedCount % schedule.length];
    startedCount++;
    await runScenario();
  }
}

const samples = [];
for (let batchNumber = 1; batchNumber <= job.batchCount; batchNumber++) {
  const targetCount = (job.runCount * batchNumber) / job.batchCount;
  await Promise.all(Array.from({ length: CONCURRENCY }, () => runWorker(targetCount)));
  samples.push(await sampleResourceUsage(startedCount));
}
console.log(JSON.stringify(samples));
process.exit();
