// Runs each measurement in a new process, against a scripted endpoint in a separate process.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { protocols } from '../endpoint/protocols.mjs';
import { createCleanEnvironment, resolveBenchPath, resolveProductEntry, resolveTlsFixture } from './environment.mjs';

export const DEFAULT_JOB_TIMEOUT_MS = 300_000;

export const help = `Every suite runs unless some are named. Run nothing else meanwhile, and quote ratios, not times.
  --repeat <n>        samples to take the median of (3)
  --node <path>       the Node to measure on (this one)
  --product <dir>     the built package to measure (this one)`;

export const options = {
  repeat: { type: 'string', default: '3' },
  node: { type: 'string', default: process.execPath },
  product: { type: 'string', default: resolveBenchPath('..') },
};

export const computeMedian = (numbers) => numbers.toSorted((a, b) => a - b)[Math.floor(numbers.length / 2)];

/** Parses the command-line option `name` in `values` as a positive integer. */
export function parsePositiveInteger(values, name) {
  if (!/^[1-9]\d*$/.test(values[name])) {
    throw new Error(`--${name} must be a positive integer; received "${values[name]}".`);
  }
  return Number(values[name]);
}

/** Returns `value`, or throws if it is not in `choices`. */
export function validateChoice(value, choices, optionName) {
  if (!choices.includes(value)) {
    throw new Error(`Unknown value "${value}" in --${optionName}; expected one of: ${choices.join(', ')}.`);
  }
  return value;
}

/** Spawns a server script that prints its port to stdout and exits when stdin closes. */
export async function spawnServer(nodePath, scriptPath, args = []) {
  const server = spawn(nodePath, [resolveBenchPath(scriptPath), ...args], {
    env: createCleanEnvironment(),
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const { promise: firstOutput, resolve, reject } = Promise.withResolvers();
  server.stdout.once('data', resolve);
  server.once('error', reject);
  server.once('exit', (code) => reject(new Error(`bench/${scriptPath} exited with code ${code} before listening.`)));
  return { port: Number(await firstOutput), stopServer: () => server.stdin.end() };
}

/**
 * A job is `{ implementation, workload }`, with these optional fields:
 * - `protocol`, and `tls` for HTTPS;
 * - `nodeArgs` or `executable`: a replacement for lib/measure.mjs that takes the job and prints its metrics, as JSON;
 * - `origin`: a server that the suite has started, instead of the shared endpoint;
 * - `env`: additional environment variables;
 * - `timeoutMs`: on expiry the process is killed and the sample is `null`. If omitted, the job throws after
 *   `DEFAULT_JOB_TIMEOUT_MS`.
 */
export function createHarness(values) {
  const sampleCount = parsePositiveInteger(values, 'repeat');
  const endpointsByTls = new Map();
  const nodePath = values.node;

  /** Starts the HTTP or HTTPS endpoint on first use. */
  async function getEndpointOrigin({ tls = false }) {
    if (endpointsByTls.size === 0) {
      const { stdout } = spawnSync(nodePath, ['--version'], { env: createCleanEnvironment() });
      console.log(`Node ${stdout.toString().trim()}, median of ${sampleCount}`);
    }
    if (!endpointsByTls.has(tls)) {
      endpointsByTls.set(tls, await spawnServer(nodePath, 'endpoint/server.mjs', tls ? ['--tls'] : []));
    }
    return `${tls ? 'https' : 'http'}://127.0.0.1:${endpointsByTls.get(tls).port}`;
  }

  /** Runs `job` once and returns its metrics. */
  async function measureJob(job) {
    const { implementation, protocol = 'openai-compatible', workload, executable, timeoutMs } = job;
    const nodeArgs = job.nodeArgs ?? (executable ? [] : [resolveBenchPath('lib/measure.mjs')]);
    const baseUrl = (job.origin ?? (await getEndpointOrigin(job))) + protocols[protocol].basePath;
    const args = [...nodeArgs, JSON.stringify({ ...workload, implementation, protocol, baseUrl })];
    const env = createCleanEnvironment();
    if (implementation.startsWith('product')) env.BENCH_PRODUCT = resolveProductEntry(values.product);
    if (job.tls) env.NODE_EXTRA_CA_CERTS = resolveTlsFixture('ca.pem');
    const child = spawn(executable ?? nodePath, args, {
      env: { ...env, ...job.env },
      stdio: ['ignore', 'pipe', 'inherit'],
      timeout: timeoutMs ?? DEFAULT_JOB_TIMEOUT_MS,
    });
    const [stdout, [status, signal]] = await Promise.all([text(child.stdout), once(child, 'close')]);
    if (timeoutMs && child.killed) return null;
    if (status !== 0) {
      const workloadName = workload.script ?? workload.name;
      throw new Error(
        `${implementation} failed on workload "${workloadName}" over ${protocol} (exit status ${status ?? signal}).`,
      );
    }
    return JSON.parse(stdout);
  }

  /** Maps `{ name: job }` to `{ name: { metric: median } }`. A job that timed out maps to `null`. */
  async function compareJobs(jobs) {
    const samples = mapValues(jobs, () => []);
    // Interleaving the samples distributes system noise evenly across the jobs.
    for (let sampleIndex = 0; sampleIndex < sampleCount; sampleIndex++) {
      for (const [name, job] of Object.entries(jobs)) {
        if (!samples[name].includes(null)) samples[name].push(await measureJob(job));
      }
    }
    return mapValues(samples, computeMetricMedians);
  }

  function stopEndpoints() {
    for (const endpoint of endpointsByTls.values()) endpoint.stopServer();
  }

  return { measureJob, compareJobs, stopEndpoints };
}

function computeMetricMedians(samples) {
  if (samples.includes(null)) return null;
  return mapValues(samples[0], (_, metric) => computeMedian(samples.map((sample) => sample[metric])));
}

export function mapValues(object, mapValue) {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, mapValue(value, key)]));
}

export function printTable(title, rows, fractionDigits) {
  console.log(`\n${title}`);
  const roundCell = (cell) => (typeof cell === 'number' ? Number(cell.toFixed(fractionDigits)) : cell);
  console.table(mapValues(rows, (row) => mapValues(row, roundCell)));
}

/** Prints `missedTargets`. With --check, sets exit code 1 unless the list is empty. */
export function reportMissedTargets(values, missedTargets) {
  console.log(`targets missed: ${missedTargets.join(', ') || 'none'}`);
  if (values.check && missedTargets.length) process.exitCode = 1;
}
