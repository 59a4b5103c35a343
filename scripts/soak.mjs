// Kills workers with SIGKILL at random times, and checks the ledger for lost runs and repeated effects.
import { fork } from 'node:child_process';
import { createHash, randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { EXPECTED_OUTPUT, findViolations, openLedger } from '../__test__/fixtures/crash/scenario.mjs';
import { parsePositiveInteger } from '../bench/lib/harness.mjs';

const RESUME_TARGET_MS = 5_000;
const WORKER_TIMEOUT_MS = 120_000;
/** Measured from the worker's takeover, or for an early kill from its start, while it opens the database. */
const MAX_KILL_DELAY_MS = 250;
const EARLY_KILL_FRACTION = 0.1;

const HELP = `Usage: node scripts/soak.mjs [options]
  --kills <n>      total number of kills (1000)
  --databases <n>  databases tested concurrently, each by one worker at a time, so that lease waits overlap (20)
  --seed <n>       seed for the delay before each kill (random)
  --check          also exit 1 if a resume took longer than ${RESUME_TARGET_MS} ms`;

const OPTIONS = {
  kills: { type: 'string', default: '1000' },
  databases: { type: 'string', default: '20' },
  seed: { type: 'string', default: String(randomInt(1, 2 ** 32)) },
  check: { type: 'boolean' },
  help: { type: 'boolean', short: 'h' },
};

/** Returns a pseudorandom number in [0, 1) that depends only on `keys`. */
const hashToFraction = (...keys) => createHash('sha256').update(keys.join()).digest().readUInt32BE() / 2 ** 32;

/** Runs one worker and returns its report. Without `kill`, it is the last worker and exits normally. */
async function runWorker(directory, kill) {
  const job = JSON.stringify({ directory, isLast: !kill });
  const child = fork(new URL('soak/worker.mjs', import.meta.url), [job], { env: {}, timeout: WORKER_TIMEOUT_MS });
  const report = {};
  let timer;
  function scheduleKill() {
    timer = setTimeout(() => {
      report.killedAtMs = Date.now();
      child.kill('SIGKILL');
    }, kill.delayMs);
  }
  if (kill?.early) scheduleKill();
  child.on('message', (message) => {
    Object.assign(report, message);
    if (kill && !timer) scheduleKill();
  });
  const [status, signal] = await once(child, 'close');
  clearTimeout(timer);
  const endedAsExpected = kill ? signal === 'SIGKILL' : report.outputs;
  if (endedAsExpected) return report;
  const reason = signal === 'SIGTERM' ? `timed out after ${WORKER_TIMEOUT_MS} ms` : `exited with ${signal ?? status}`;
  throw new Error(`A worker in ${directory} ${reason}.`);
}

function findRunViolations(entries, output) {
  const violations = findViolations(entries);
  if (entries.some(({ step }) => step === 'lost')) {
    violations.push({ kind: 'lost', message: 'the run is missing from the database' });
  } else if (output !== EXPECTED_OUTPUT) {
    violations.push({ kind: 'lost', message: `the run ended with "${output}"` });
  }
  return violations;
}

async function soakDatabase(directory, kills) {
  mkdirSync(directory);
  const reports = [];
  for (const kill of [...kills, undefined]) reports.push(await runWorker(directory, kill));
  const resumeDelaysMs = reports.flatMap(({ resumed }, index) =>
    resumed?.hadOrphans ? resumed.atMs - reports[index - 1].killedAtMs : [],
  );

  const entries = openLedger(directory).read();
  const outputs = Object.entries(reports.at(-1).outputs);
  const violations = outputs.flatMap(([run, output]) => {
    const runEntries = entries.filter((entry) => entry.run === run);
    return findRunViolations(runEntries, output).map((violation) => ({
      ...violation,
      location: `${directory}, ${run}`,
    }));
  });
  const interruptedCount = entries.filter(({ step }) => step.endsWith(' interrupted')).length;
  return { killCount: reports.length - 1, runCount: outputs.length, interruptedCount, resumeDelaysMs, violations };
}

/** Prints the totals, and returns true if the soak test passed. */
function reportResults(results, checksResumeTarget) {
  const sumField = (name) => results.reduce((total, result) => total + result[name], 0);
  const resumeDelaysMs = results.flatMap((result) => result.resumeDelaysMs);
  const violations = results.flatMap((result) => result.violations);
  const repeatedCount = violations.filter(({ kind }) => kind === 'repeated').length;
  const lostCount = violations.filter(({ kind }) => kind === 'lost').length;
  const maxResumeDelayMs = Math.max(0, ...resumeDelaysMs);
  for (const { location, message } of violations) console.error(`${location}: ${message}`);
  console.table({
    kills: sumField('killCount'),
    takeovers: resumeDelaysMs.length,
    runs: sumField('runCount'),
    'interrupted calls': sumField('interruptedCount'),
    'repeated effects': repeatedCount,
    'lost runs': lostCount,
    'other violations': violations.length - repeatedCount - lostCount,
    'longest from kill to resumed, ms': maxResumeDelayMs,
  });
  const missedTarget = checksResumeTarget && maxResumeDelayMs > RESUME_TARGET_MS;
  return violations.length === 0 && !missedTarget;
}

async function main() {
  const { values } = parseArgs({ options: OPTIONS });
  if (values.help) return console.log(HELP);
  const killCount = parsePositiveInteger(values, 'kills');
  const databaseCount = Math.min(parsePositiveInteger(values, 'databases'), killCount);
  const seed = parsePositiveInteger(values, 'seed');
  const killsByDatabase = Array.from({ length: databaseCount }, () => []);
  for (let index = 0; index < killCount; index++) {
    killsByDatabase[index % databaseCount].push({
      early: hashToFraction(seed, index, 'early') < EARLY_KILL_FRACTION,
      delayMs: hashToFraction(seed, index, 'delay') * MAX_KILL_DELAY_MS,
    });
  }
  const root = mkdtempSync(join(tmpdir(), 'coderun-soak-'));
  console.log(`${killCount} kills on ${databaseCount} databases, with --seed ${seed}`);
  const results = await Promise.all(
    killsByDatabase.map((kills, index) => soakDatabase(join(root, String(index)), kills)),
  );
  if (!reportResults(results, values.check)) {
    throw new Error(`The soak test failed. Its databases and ledgers are in ${root}.`);
  }
  rmSync(root, { recursive: true });
}

await main().catch((error) => {
  console.error(error.message);
  // The workers exit when their IPC channel disconnects.
  process.exit(1);
});
