import { resolveBenchPath } from '../lib/environment.mjs';
import { mapValues, parsePositiveInteger, printTable, reportMissedTargets } from '../lib/harness.mjs';

const TARGET_MS = 5;
const IMPLEMENTATIONS_BY_LABEL = { onEvent: 'product', 'agent.stream': 'product-stream', 'bare-http': 'bare-http' };

export const help = `the delay from the endpoint writing a delta to a listener getting it
  The target is under ${TARGET_MS} ms at the 99th percentile. bare-http is the baseline latency of the OS and Node.
  --deltas <n>        deltas in each of many streams, at 40 a second; one stream has 5x as many, at 200 a second (200)
  --streams <n>       number of concurrent streams (150)
  --check             exit 1 if the target is missed`;

export const options = {
  deltas: { type: 'string', default: '200' },
  streams: { type: 'string', default: '150' },
  check: { type: 'boolean' },
};

export async function runSuite(values, harness) {
  const deltaCount = parsePositiveInteger(values, 'deltas');
  const streamCount = parsePositiveInteger(values, 'streams');
  const workloads = {
    'one stream': { script: `turns=0,text=clock,tokens=${5 * deltaCount},gap=5`, streamCount: 1 },
    [`${streamCount} streams`]: { script: `turns=0,text=clock,tokens=${deltaCount},gap=25`, streamCount },
  };
  const nodeArgs = [resolveBenchPath('latency/measure.mjs')];
  const missedTargets = [];
  for (const [name, workload] of Object.entries(workloads)) {
    const jobs = mapValues(IMPLEMENTATIONS_BY_LABEL, (implementation) => ({ implementation, workload, nodeArgs }));
    const table = await harness.compareJobs(jobs);
    printTable(`latency: ${name}`, table, 3);
    for (const [label, { p99Ms }] of Object.entries(table)) {
      if (label !== 'bare-http' && p99Ms >= TARGET_MS) missedTargets.push(`${label} with ${name}`);
    }
  }
  reportMissedTargets(values, missedTargets);
}
