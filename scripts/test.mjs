// Runs the Rust tests, then the JavaScript tests, with no provider key, base URL or proxy in their environment.
import { spawnSync } from 'node:child_process';
import { globSync } from 'node:fs';

/** These directories need external programs, and each has its own runner in scripts/. */
const EXCLUDED_DIRECTORIES = ['browser', 'desktop', 'live', 'services'];
const PROVIDER_VARIABLE = /_(API_KEY|BASE_URL|ENDPOINT|API_VERSION)$|^OLLAMA_HOST$|^(https?|all|no)_proxy$/i;

function runOrExit(command, args, options) {
  const { status } = spawnSync(command, args, { stdio: 'inherit', ...options });
  if (status !== 0) process.exit(status ?? 1);
}

const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !PROVIDER_VARIABLE.test(name)));
const exclude = EXCLUDED_DIRECTORIES.map((name) => `__test__/${name}/**`);
const testFiles = globSync('__test__/**/*.test.mjs', { exclude }).sort();

// `cargo fetch` may need the proxy, so it keeps the full environment.
runOrExit('cargo', ['fetch']);
runOrExit('cargo', ['test', '--workspace', '--quiet'], { env });
runOrExit(process.execPath, ['--test', '--test-reporter=spec', '--test-concurrency=2', ...testFiles], { env });
