// Tests examples/automation with a real Chromium and a real X display, after installing the example's npm packages.
import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { requirePrograms } from '../../examples/automation/programs.mjs';

const resolveFromRoot = (name) => fileURLToPath(new URL(`../../${name}`, import.meta.url));

function runStep(description, command, args, cwd) {
  const { status, error } = spawnSync(command, args, { cwd, stdio: 'inherit' });
  if (status !== 0) throw new Error(`${description} failed${error ? `: ${error.message}` : '.'}`);
}

try {
  requirePrograms({ ps: 'procps' });
  const flags = [
    '--ignore-scripts',
    '--no-bin-links',
    '--no-audit',
    '--no-fund',
    '--no-package-lock',
    '--loglevel=error',
  ];
  runStep("Installing the example's packages", 'npm', ['install', ...flags], resolveFromRoot('examples/automation'));
  const testDirectory = resolveFromRoot('__test__/desktop');
  const files = readdirSync(testDirectory).filter((name) => name.endsWith('.test.mjs'));
  runStep(
    'The desktop tests',
    process.execPath,
    ['--test', '--test-reporter=spec', '--test-concurrency=1', ...files],
    testDirectory,
  );
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
