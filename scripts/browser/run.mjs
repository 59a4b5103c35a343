// Tests the console in a real Chromium, after installing playwright-core.
import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const resolveFromRoot = (name) => fileURLToPath(new URL(`../../${name}`, import.meta.url));

function runOrExit(command, args, cwd) {
  const { status } = spawnSync(command, args, { cwd, stdio: 'inherit' });
  if (status !== 0) process.exit(status ?? 1);
}

const flags = ['--ignore-scripts', '--no-bin-links', '--no-audit', '--no-fund', '--loglevel=error'];
runOrExit('npm', ['ci', ...flags], resolveFromRoot('scripts/browser'));
const testDirectory = resolveFromRoot('__test__/browser');
const files = readdirSync(testDirectory).filter((name) => name.endsWith('.test.mjs'));
runOrExit(process.execPath, ['--test', '--test-reporter=spec', '--test-concurrency=1', ...files], testDirectory);
