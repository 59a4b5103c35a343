// Tests against real PostgreSQL and Temporal servers, started on loopback: node scripts/services/run.mjs [--only=a,b]
// Each file in __test__/services starts its own servers, because many tests restart them, and can also be run alone.
import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { createCleanEnv, runProcess } from '../live/processes.mjs';
import { startPostgres } from './postgres.mjs';

const resolveFromRoot = (name) => fileURLToPath(new URL(`../../${name}`, import.meta.url));

function runTests(directory, prefix, env) {
  const files = readdirSync(resolveFromRoot(directory)).filter(
    (name) => name.startsWith(prefix) && name.endsWith('.test.mjs'),
  );
  if (files.length === 0) throw new Error(`No files match ${directory}/${prefix}*.test.mjs.`);
  const flags = ['--test', '--test-reporter=spec', '--test-concurrency=1'];
  return runProcess(process.execPath, [...flags, ...files.map((name) => `${directory}/${name}`)], {
    cwd: resolveFromRoot(''),
    env: createCleanEnv(env),
  });
}

async function runWithPostgres(callback) {
  const postgres = await startPostgres();
  await callback({ CODERUN_TEST_DATABASE: postgres.url }).finally(postgres.stop);
}

function runContractTests(env) {
  // The whole workspace, so that Cargo reuses the build from `npm test`.
  const args = ['test', '--workspace', 'store::contract'];
  return runProcess('cargo', args, { cwd: resolveFromRoot(''), env: { ...process.env, ...env } });
}

let installPromise;
async function runTemporalTests(prefix) {
  const args = ['ci', '--ignore-scripts', '--no-audit', '--no-fund', '--loglevel=error'];
  installPromise ??= runProcess('npm', args, { cwd: resolveFromRoot('scripts/services') });
  await installPromise;
  await runTests('__test__/services', prefix, { CODERUN_FLEET_RUNS: process.env.CODERUN_FLEET_RUNS });
}

const STEPS = {
  contract: () => runWithPostgres(runContractTests),
  runtime: () => runWithPostgres((env) => runTests('__test__/runtime', '', env)),
  postgres: () => runTests('__test__/services', 'postgres'),
  temporal: () => runTemporalTests('temporal'),
  fleet: () => runTemporalTests('fleet'),
};

const names = parseArgs({ options: { only: { type: 'string' } } }).values.only?.split(',') ?? Object.keys(STEPS);
if (!names.every((name) => Object.hasOwn(STEPS, name))) {
  console.error(`--only must be a comma-separated subset of ${Object.keys(STEPS).join(',')}.`);
  process.exit(2);
}

const results = [];
for (const name of names) {
  try {
    await STEPS[name]();
    results.push(`${name}: passed`);
  } catch (error) {
    results.push(`${name}: ${error.message}`);
    process.exitCode = 1;
  }
}
console.log(results.join('\n'));
