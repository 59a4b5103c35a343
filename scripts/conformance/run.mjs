// Runs the client scenarios of the official MCP conformance suite: node scripts/conformance/run.mjs [scenario...]
// Excluded: `auth/*`, because the client takes a token and has no OAuth flow, and `sep-2640-*`, which test skills.
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const STABLE_SCENARIOS = ['initialize', 'tools_call', 'elicitation-sep1034-client-defaults', 'sse-retry'];
const ALPHA_SCENARIOS = [
  'tools_call',
  'request-metadata',
  'sep-2322-client-request-state',
  'http-standard-headers',
  'http-custom-headers',
  'http-invalid-tool-headers',
  'json-schema-ref-no-deref',
  'json-schema-2020-12-preservation',
];
const SCENARIOS = [
  ...STABLE_SCENARIOS.map((name) => ({ name, suite: 'stable', flags: [] })),
  ...ALPHA_SCENARIOS.map((name) => ({ name, suite: 'alpha', flags: ['--spec-version', '2026-07-28'] })),
];

const cwd = import.meta.dirname;
// The suite listens on every interface, so it runs in a network namespace that has only loopback.
const UNSHARE_ARGS = ['--map-root-user', '--net', 'sh', '-c', 'ip link set lo up && exec "$@"', 'sh'];

function exitWithError(message) {
  console.error(message);
  process.exit(2);
}

function installSuites() {
  const lockFile = readFileSync(join(cwd, 'package-lock.json'), 'utf8');
  const markerPath = join(cwd, 'node_modules/.installed');
  if (existsSync(markerPath) && readFileSync(markerPath, 'utf8') === lockFile) return;
  const flags = ['--ignore-scripts', '--no-bin-links', '--no-audit', '--no-fund', '--loglevel=error'];
  execFileSync('npm', ['ci', ...flags], { cwd, stdio: 'inherit' });
  writeFileSync(markerPath, lockFile);
}

function runScenario({ name, suite, flags }) {
  const program = [process.execPath, `node_modules/conformance-${suite}/dist/index.js`];
  const args = ['client', '--command', '"$CLIENT_NODE" client.mjs', '--scenario', name, ...flags];
  const env = { PATH: process.env.PATH, CLIENT_NODE: process.execPath };
  const options = { cwd, env, encoding: 'utf8', timeout: 120_000 };
  const { status, stdout, stderr } = spawnSync('unshare', [...UNSHARE_ARGS, ...program, ...args], options);
  const output = stdout + stderr;
  console.log(`${status === 0 ? 'pass' : 'FAIL'}  ${suite} ${name}  ${output.match(/^Passed: .*/m)?.[0] ?? ''}`);
  if (status !== 0) console.log(output);
  return status === 0;
}

const names = process.argv.slice(2);
const unknown = names.find((name) => !SCENARIOS.some((scenario) => scenario.name === name));
if (unknown)
  exitWithError(
    `Unknown scenario ${unknown}. Valid scenarios: ${[...new Set([...STABLE_SCENARIOS, ...ALPHA_SCENARIOS])].join(', ')}.`,
  );
if (spawnSync('unshare', [...UNSHARE_ARGS, 'true'], { stdio: 'inherit' }).status !== 0) {
  exitWithError('The conformance suite needs Linux with `unshare`, `ip` and user namespaces.');
}
installSuites();
const selected = SCENARIOS.filter(({ name }) => names.length === 0 || names.includes(name));
const passed = selected.filter(runScenario);
console.log(`${passed.length} of ${selected.length} scenarios passed.`);
if (passed.length < selected.length) process.exitCode = 1;
