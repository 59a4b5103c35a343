// Consumer projects: directories outside the checkout, without the host's keys, settings or Rust toolchain.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { startRegistry } from './registry.mjs';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const MANIFEST = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
export const IS_WINDOWS = process.platform === 'win32';
const getLibcSuffix = () => (process.report.getReport().header.glibcVersionRuntime ? '-gnu' : '-musl');
export const PLATFORM = `${process.platform}-${process.arch}${process.platform === 'linux' ? getLibcSuffix() : ''}`;

const TEMP_ROOT = realpathSync(mkdtempSync(join(tmpdir(), 'coderun-install-')));
process.on('exit', () => rmSync(TEMP_ROOT, { recursive: true, force: true }));
export const createDirectory = (prefix) => mkdtempSync(join(TEMP_ROOT, `${prefix}-`));

/** This process's environment, without the settings that `npm run` adds for the checkout. */
export const HOST_ENV = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('npm_')));

const NO_TELEMETRY_ENV = {
  DO_NOT_TRACK: '1',
  DENO_NO_UPDATE_CHECK: '1',
  NEXT_TELEMETRY_DISABLED: '1',
  npm_config_audit: 'false',
  npm_config_update_notifier: 'false',
  pnpm_config_update_notifier: 'false',
};

// A distribution's `cargo` is in the same directory as `sh`, so that directory must stay on PATH.
const isRustBinDirectory = (directory) => existsSync(join(directory, 'cargo')) && !existsSync(join(directory, 'sh'));
const PATH = [dirname(process.execPath), ...process.env.PATH.split(delimiter)]
  .filter((directory) => !isRustBinDirectory(directory) && !directory.includes('node_modules'))
  .join(delimiter);

/** Resolves to the program's stdout, or rejects with an error that includes its output. */
export function runProgram([program, ...args], options) {
  const shell = IS_WINDOWS && program === 'npm';
  const settings = { env: HOST_ENV, timeout: 600_000, maxBuffer: 2 ** 26, shell, ...options };
  return new Promise((resolve, reject) => {
    execFile(program, args, settings, (error, stdout, stderr) => {
      if (!error) return resolve(stdout.trim());
      error.message += stdout;
      reject(Object.assign(error, { stderr }));
    }).stdin.end();
  });
}

let packPromise;

/** Resolves to the path of the last build's tarball. */
export function getPackedTarball() {
  const packInto = async (directory) => {
    await runProgram(['npm', 'pack', '--ignore-scripts', '--pack-destination', directory], { cwd: ROOT });
    return join(directory, `${MANIFEST.name}-${MANIFEST.version}.tgz`);
  };
  packPromise ??= packInto(createDirectory('pack'));
  return packPromise;
}

let releasePromise;

/** Resolves to the tarballs of the main package and this platform's package, in their published form. */
export function getReleaseTarballs() {
  const packRelease = (name) =>
    runProgram([process.execPath, join(ROOT, 'scripts/release.mjs'), name, createDirectory('release')]);
  releasePromise ??= Promise.all(['main', PLATFORM].map(packRelease));
  return releasePromise;
}

/** Creates a project whose loopback registry has only `releases`. Its directories are removed when test `t` ends. */
export async function createEmptyProject(t, releases = []) {
  const directory = createDirectory('project');
  const home = createDirectory('home');
  t.after(() => {
    for (const path of [directory, home]) rmSync(path, { recursive: true });
  });
  writeFileSync(join(directory, 'package.json'), JSON.stringify({ private: true, type: 'module' }));
  cpSync(new URL('consumer', import.meta.url), directory, { recursive: true });
  const registry = await startRegistry(t, releases);
  const env = { ...NO_TELEMETRY_ENV, PATH, HOME: home, npm_config_registry: registry, pnpm_config_registry: registry };
  return {
    directory,
    env,
    resolvePath: (...names) => join(directory, ...names),
    run: (argv, extraEnv) => runProgram(argv, { cwd: directory, env: { ...env, ...extraEnv } }),
  };
}

export async function createProjectWithTarball(t) {
  const project = await createEmptyProject(t);
  await project.run(['npm', 'install', '--ignore-scripts', await getPackedTarball()]);
  assert.ok(
    existsSync(project.resolvePath('node_modules/coderun-agent/docs/install.md')),
    'The package must include docs/install.md.',
  );
  return project;
}
