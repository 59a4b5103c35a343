import { spawnSync } from 'node:child_process';
import { createCleanEnvironment, installPeers, resolveBenchPath, resolveProductEntry } from '../lib/environment.mjs';
import {
  computeMedian,
  DEFAULT_JOB_TIMEOUT_MS,
  mapValues,
  parsePositiveInteger,
  printTable,
  reportMissedTargets,
  spawnServer,
} from '../lib/harness.mjs';

const TURN_COUNT = 10;
const CPU_TARGET = 0.5;

export const help = `the client's CPU time for an MCP tool call over stdio, against the official JavaScript client's callTool
  Ours is called through an agent, and all of that process counts. The target is at most ${CPU_TARGET}x, with many calls a turn.
  --mcp-calls <n>     calls in each of ${TURN_COUNT} turns (200)
  --check             exit 1 if the target is missed`;

export const options = {
  'mcp-calls': { type: 'string', default: '200' },
  check: { type: 'boolean' },
};

export async function runSuite(values) {
  const callCount = parsePositiveInteger(values, 'mcp-calls');
  const sampleCount = parsePositiveInteger(values, 'repeat');
  const entry = resolveProductEntry(values.product);
  installPeers();
  const { port, stopServer } = await spawnServer(values.node, 'mcp/model.mjs');
  const baseurl = `http://127.0.0.1:${port}/v1`;

  // Every job makes the same number of sequential calls.
  const multiCallWorkload = { turnCount: TURN_COUNT, callsPerTurn: callCount, runCount: 1 };
  const singleCallWorkload = { turnCount: TURN_COUNT, callsPerTurn: 1, runCount: callCount };
  const jobs = {
    official: { clientType: 'official', ...multiCallWorkload },
    multiCall: { clientType: 'mcp', ...multiCallWorkload },
    singleCall: { clientType: 'mcp', ...singleCallWorkload },
    localTool: { clientType: 'local', ...singleCallWorkload },
  };
  function measureJob(job, name) {
    const args = [resolveBenchPath('mcp/measure.mjs'), JSON.stringify({ ...job, entry, baseurl })];
    const { status, signal, stdout } = spawnSync(values.node, args, {
      env: createCleanEnvironment(),
      stdio: ['ignore', 'pipe', 'inherit'],
      timeout: DEFAULT_JOB_TIMEOUT_MS,
    });
    if (status !== 0) throw new Error(`MCP job "${name}" failed with exit status ${status ?? signal}.`);
    return Number(stdout);
  }
  let samples;
  try {
    samples = Array.from({ length: sampleCount }, () => mapValues(jobs, measureJob));
  } finally {
    stopServer();
  }

  const medianCpuUs = mapValues(jobs, (_, name) => computeMedian(samples.map((sample) => sample[name])));
  const rows = {
    'official callTool': medianCpuUs.official,
    'agent, many calls a turn': medianCpuUs.multiCall,
    'agent, one call a turn': medianCpuUs.singleCall,
    'the same with a local tool': medianCpuUs.localTool,
    'difference of those two': medianCpuUs.singleCall - medianCpuUs.localTool,
  };
  const table = mapValues(rows, (cpuUs) => ({ cpuUs, vsOfficial: cpuUs / medianCpuUs.official }));
  printTable(`mcp: cpuUs per call, over ${TURN_COUNT * callCount} calls, median of ${sampleCount}`, table, 2);
  const cpuRatio = medianCpuUs.multiCall / medianCpuUs.official;
  reportMissedTargets(values, cpuRatio > CPU_TARGET ? ['CPU time'] : []);
}
