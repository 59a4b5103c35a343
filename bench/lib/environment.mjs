// Paths, peer installation and environment variables for the measured processes.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';

export const resolveBenchPath = (path) => fileURLToPath(new URL(`../${path}`, import.meta.url));
export const resolveTlsFixture = (name) => resolveBenchPath(`../__test__/fixtures/tls/${name}`);

/** Installs the dependencies in bench/package.json, unless that file is unchanged since the last installation. */
export function installPeers() {
  const manifest = readFileSync(resolveBenchPath('package.json'), 'utf8');
  const stampPath = resolveBenchPath('node_modules/.installed');
  if (existsSync(stampPath) && readFileSync(stampPath, 'utf8') === manifest) return;
  console.error('Installing the peers into bench/node_modules');
  const flags = ['--ignore-scripts', '--no-audit', '--no-fund', '--no-package-lock', '--loglevel=error'];
  const { status } = spawnSync('npm', ['install', ...flags], { cwd: resolveBenchPath(''), stdio: ['ignore', 2, 2] });
  if (status !== 0) throw new Error(`"npm install" failed in bench/ with exit code ${status}.`);
  writeFileSync(stampPath, manifest);
}

/** Returns the file URL of the entry point of the package in `directory`. */
export function resolveProductEntry(directory) {
  try {
    return pathToFileURL(createRequire(resolve(directory, 'package.json')).resolve('coderun-agent')).href;
  } catch (cause) {
    throw new Error(`Cannot resolve coderun-agent in ${directory}. Run "npm run build" in that directory.`, { cause });
  }
}

/** Inherits only PATH and TMPDIR, so child processes get no API key, base URL, proxy or tracing setting. */
export function createCleanEnvironment() {
  return {
    PATH: process.env.PATH,
    TMPDIR: process.env.TMPDIR,
    DO_NOT_TRACK: '1',
    LANGCHAIN_TRACING_V2: 'false',
    LANGSMITH_TRACING: 'false',
    OPENAI_AGENTS_DISABLE_TRACING: '1',
    OTEL_SDK_DISABLED: 'true',
  };
}
