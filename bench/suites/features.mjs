import { installPeers, resolveBenchPath } from '../lib/environment.mjs';
import { parsePositiveInteger, printTable, reportMissedTargets, validateChoice } from '../lib/harness.mjs';

// Linear scaling gives a ratio of at most 1. The margin allows for noise and for cache misses on larger inputs.
const GROWTH_TARGET = 1.25;

export const help = `the CPU time of a run that uses one feature, at two sizes ten times apart, beside the peers that have it
  The targets are a lead of 1x or more, and at most ${10 * GROWTH_TARGET}x the time for 10x the size.
  --feature <names>   some of the cases in features/cases.mjs; an unknown name lists them
  --scale <percent>   of each case's sizes (100)
  --peer-limit <s>    stop a peer's process after this long (12)
  --no-peers          measure only this package
  --check             exit 1 if a target is missed`;

export const options = {
  feature: { type: 'string' },
  scale: { type: 'string', default: '100' },
  'peer-limit': { type: 'string', default: '12' },
  'no-peers': { type: 'boolean' },
  check: { type: 'boolean' },
};

/** Returns the warm-up, small and large input sizes. */
function computeSizes({ size, maxSize = Infinity }, scalePercent) {
  return [0.01, 0.1, 1].map((fraction) => Math.min(maxSize, Math.ceil((size * fraction * scalePercent) / 100)));
}

/** Returns one table row for the small size and one for the large size. */
async function measureCase(name, feature, { scalePercent, peerTimeoutMs, skipsPeers }, harness) {
  const [warmUpSize, ...sizes] = computeSizes(feature, scalePercent);
  const peers = skipsPeers ? [] : feature.peers;
  const rows = [];
  let remainingPeers = peers;
  for (const size of sizes) {
    const jobs = {};
    for (const implementation of ['product', ...remainingPeers]) {
      jobs[implementation] = {
        implementation,
        workload: { name, size, warmUpSize },
        nodeArgs: [resolveBenchPath('features/measure.mjs')],
        tls: feature.tls,
        timeoutMs: implementation === 'product' ? undefined : peerTimeoutMs,
      };
    }
    const metrics = await harness.compareJobs(jobs);
    // A peer that timed out is skipped at the larger size.
    remainingPeers = remainingPeers.filter((peer) => metrics[peer]);
    const [fastestPeer] = remainingPeers.toSorted((a, b) => metrics[a].cpuMs - metrics[b].cpuMs);
    const timedOutPeers = peers.filter((peer) => !remainingPeers.includes(peer));

    const row = { size, oursMs: metrics.product.cpuMs };
    if (fastestPeer) {
      row.peer = fastestPeer;
      row.peerMs = metrics[fastestPeer].cpuMs;
      row.lead = row.peerMs / row.oursMs;
    }
    if (timedOutPeers.length) row.stopped = timedOutPeers.join();
    rows.push(row);
  }
  return rows;
}

export async function runSuite(values, harness) {
  installPeers();
  // Imported dynamically because cases.mjs depends on Zod, which `installPeers` installs.
  const { cases } = await import('../features/cases.mjs');
  const allNames = Object.keys(cases);
  const selectedNames = values.feature?.split(',').map((name) => validateChoice(name, allNames, 'feature')) ?? allNames;
  const scalePercent = parsePositiveInteger(values, 'scale');
  const peerTimeoutSeconds = parsePositiveInteger(values, 'peer-limit');
  const settings = { scalePercent, peerTimeoutMs: peerTimeoutSeconds * 1000, skipsPeers: values['no-peers'] };

  const table = {};
  const missedTargets = [];
  for (const name of selectedNames) {
    console.error(`features: ${name}`);
    const [smallRow, largeRow] = await measureCase(name, cases[name], settings, harness);
    largeRow.growth = largeRow.oursMs / smallRow.oursMs;
    for (const { size, ...row } of [smallRow, largeRow]) {
      table[`${name}, ${size.toLocaleString('en')} ${cases[name].unit}`] = row;
    }
    if (smallRow.lead < 1 || largeRow.lead < 1) missedTargets.push(`${name} (slower than a peer)`);
    if (largeRow.growth > (largeRow.size / smallRow.size) * GROWTH_TARGET) missedTargets.push(`${name} (growth)`);
  }
  printTable('features: CPU time of all threads for a run, ours and the best peer’s', table, 2);
  console.log(`"stopped" lists the peers that timed out after ${peerTimeoutSeconds} s, including startup and warm-up.`);
  reportMissedTargets(values, missedTargets);
}
