// Root bypasses permission checks and is sandboxed differently, so tests must pass both as root and as another user.
import assert from 'node:assert/strict';
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, cpSync, mkdirSync, mkdtempSync, readdirSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join, relative } from 'node:path';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';

const NOBODY = { uid: 65534, gid: 65534 };
const PACKAGE_ROOT = fileURLToPath(new URL('../..', import.meta.url));
const COPIED_PATHS = ['package.json', 'dist', 'native', '__test__/support', '__test__/fixtures'];

export const isRoot = process.getuid() === 0;

const canNobodyRun = (program, ...args) => spawnSync(program, args, { ...NOBODY, cwd: '/' }).status === 0;
const canNobodyEnter = (directory) => canNobodyRun('/bin/sh', '-c', 'cd "$0"', directory);

/** Copies the built package and `testFile` into `directory`. Returns the Node path, `cwd` and `env` to run it with. */
function copyPackage(directory, testFile) {
  const cwd = join(directory, 'package');
  const home = join(directory, 'home');
  const tempDirectory = join(directory, 'tmp');
  for (const path of [...COPIED_PATHS, testFile]) {
    cpSync(join(PACKAGE_ROOT, path), join(cwd, path), { recursive: true });
  }
  mkdirSync(home);
  mkdirSync(tempDirectory);
  for (const path of ['', ...readdirSync(directory, { recursive: true })]) {
    chownSync(join(directory, path), NOBODY.uid, NOBODY.gid);
  }
  let nodePath = process.execPath;
  if (!canNobodyRun(nodePath, '--version')) {
    nodePath = join(directory, 'bin/node');
    cpSync(process.execPath, nodePath);
  }
  // An inaccessible directory on PATH would turn "not found" into "permission denied".
  const accessibleDirectories = process.env.PATH.split(delimiter).filter(canNobodyEnter);
  const PATH = [dirname(nodePath), ...accessibleDirectories].join(delimiter);
  return { nodePath, cwd, env: { PATH, HOME: home, TMPDIR: tempDirectory, XDG_STATE_HOME: join(home, 'state') } };
}

/**
 * As root, adds a test that reruns the file at `url` as uid 65534, in a copy of the package without node_modules and
 * with its own HOME, TMPDIR and XDG_STATE_HOME. As any other user, does nothing. `variables` are added to the rerun's
 * environment. Call it once, at the top level: `rerunAsUnprivilegedUser(import.meta.url)`.
 */
export function rerunAsUnprivilegedUser(url, variables = {}) {
  if (!isRoot) return;
  const testFile = relative(PACKAGE_ROOT, fileURLToPath(url));
  test(`${testFile} also passes as an unprivileged user`, async (t) => {
    // Root's temporary directory may be inaccessible to other users.
    const parentDirectory = canNobodyEnter(tmpdir()) ? tmpdir() : '/tmp';
    const directory = realpathSync(mkdtempSync(join(parentDirectory, 'nobody-')));
    t.after(() => rmSync(directory, { recursive: true, force: true }));
    const { nodePath, cwd, env } = copyPackage(directory, testFile);
    const child = spawn(nodePath, ['--test-reporter=spec', testFile], {
      ...NOBODY,
      cwd,
      env: { ...env, ...variables },
    });
    const [stdout, stderr, [status]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'exit')]);
    assert.ok(status === 0, `As uid ${NOBODY.uid}:\n${stdout.split('failing tests:').at(-1)}${stderr}`);
    assert.match(stdout, /^ℹ pass [1-9]/m);
    const summaryLines = stdout.match(/^ℹ (pass|skipped) \d+|^\s*﹣ .*/gm);
    for (const line of summaryLines) t.diagnostic(`as uid ${NOBODY.uid}: ${line.replace(/^\s*\S /, '')}`);
  });
}
