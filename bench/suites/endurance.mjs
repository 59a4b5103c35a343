import { mkdtempDisposableSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { resolveBenchPath } from '../lib/environment.mjs';
import { computeMedian, mapValues, parsePositiveInteger, printTable, reportMissedTargets } from '../lib/harness.mjs';

const BATCH_COUNT = 20;
const BATCHES_PER_QUARTER = BATCH_COUNT / 4;
const TIMEOUT_MS = 30 * 60_000;
// Maximum growth after warm-up. The numbers of idle connections and pooled threads fluctuate.
const MAX_GROWTH = { rssMb: 8, heapMb: 1, descriptors: 8, threads: 2, children: 0, uncollected: 0 };

export const help = `resource leaks over many runs of every scenario, and completion of many concurrent runs
  The first quarter of the runs is warm-up, and the last quarter is compared with the second. It takes one sample.
  "uncollected" counts the dropped agents and streams that are still in memory. It needs Linux and pgrep.
  --mixed-runs <n>    total runs across the scenarios (200000)
  --kinds <names>     only these scenarios from endurance/scenarios.mjs, to isolate a leak
  --at-once <n>       runs at once, which needs as many file descriptors (10000)
  --check             exit 1 if anything grows, or a run fails`;

export const options = {
  'mixed-runs': { type: 'string', default: '200000' },
  kinds: { type: 'string' },
  'at-once': { type: 'string', default: '10000' },
  check: { type: 'boolean' },
};

async function measureProductJob(harness, job) {
  const metrics = await harness.measureJob({ implementation: 'product', timeoutMs: TIMEOUT_MS, ...job });
  if (!metrics) throw new Error(`Workload "${job.workload.name}" timed out after ${TIMEOUT_MS / 60_000} minutes.`);
  return metrics;
}

/** Prints the resource usage tables and returns the names of the metrics that exceeded `MAX_GROWTH`. */
async function benchmarkMixedRuns(runCount, scenarioNames, harness) {
  using directory = mkdtempDisposableSync(join(tmpdir(), 'bench-endurance-'));
  const samples = await measureProductJob(harness, {
    workload: { name: 'mixed runs', runCount, batchCount: BATCH_COUNT, scenarioNames, directory: directory.path },
    nodeArgs: ['--expose-gc', resolveBenchPath('endurance/mixed-runs.mjs')],
    env: { XDG_STATE_HOME: directory.path },
  });
  printTable('endurance: resource usage after garbage collection', { ...samples }, 1);

  function computeQuarterMedian(metric, quarterIndex) {
    const quarter = samples.slice(quarterIndex * BATCHES_PER_QUARTER, (quarterIndex + 1) * BATCHES_PER_QUARTER);
    return computeMedian(quarter.map((sample) => sample[metric]));
  }
  const table = mapValues(MAX_GROWTH, (maxGrowth, metric) => {
    const afterWarmUp = computeQuarterMedian(metric, 1);
    const atEnd = computeQuarterMedian(metric, 3);
    return { afterWarmUp, atEnd, allowed: maxGrowth, flat: atEnd - afterWarmUp <= maxGrowth };
  });
  printTable(`endurance: over ${runCount} mixed runs`, table, 1);
  return Object.keys(table).filter((metric) => !table[metric].flat);
}

export async function runSuite(values, harness) {
  const mixedRunCount = parsePositiveInteger(values, 'mixed-runs');
  const concurrentRunCount = parsePositiveInteger(values, 'at-once');
  const missedTargets = [];
  if (process.platform === 'linux') {
    missedTargets.push(...(await benchmarkMixedRuns(mixedRunCount, values.kinds?.split(','), harness)));
  } else {
    console.log('Skipping the mixed runs, which require Linux.');
  }

  const metrics = await measureProductJob(harness, {
    workload: { name: 'runs at once', script: 'turns=1,tokens=50,wait=500', runCount: concurrentRunCount },
    nodeArgs: [resolveBenchPath('endurance/concurrent-runs.mjs')],
  });
  printTable('endurance: runs at once', { [concurrentRunCount]: metrics }, 1);
  if (metrics.completed < concurrentRunCount) missedTargets.push('runs at once');
  reportMissedTargets(values, missedTargets);
}
