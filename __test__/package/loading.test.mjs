// Resolution of the addon and the executable in an installed package. `npm run test:install` tests real installers.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const readRepositoryFile = (path) => fs.readFileSync(join(ROOT, path), 'utf8');
const { version } = JSON.parse(readRepositoryFile('package.json'));
const PLATFORMS = fs.readdirSync(join(ROOT, 'npm')).filter((name) => name !== 'agent-runtime');
const HOST_PLATFORMS = PLATFORMS.filter((name) => name.startsWith(`${process.platform}-${process.arch}`));
const [FIRST_PLATFORM_PACKAGE, LAST_PLATFORM_PACKAGE] = [HOST_PLATFORMS[0], HOST_PLATFORMS.at(-1)].map(
  (name) => `node_modules/coderun-agent-${name}`,
);
const BUNDLED_ADDON = 'node_modules/coderun-agent/native/coderun.node';
const AGENT_SCRIPT = `
  import { createAgent } from 'coderun-agent';
  import { scriptedModel } from 'coderun-agent/testing';
  try {
    console.log((await createAgent({ provider: scriptedModel(['Hello.']) }).run('Hi.')).content);
  } catch (error) {
    console.log(error.name + ': ' + error.message);
  }`;

/** Creates a project with the package's JavaScript and launcher, but no native binaries. */
function createProject(t) {
  const directory = fs.mkdtempSync(join(tmpdir(), 'coderun package '));
  t.after(() => fs.rmSync(directory, { recursive: true }));
  const preparePath = (path) => {
    fs.mkdirSync(dirname(join(directory, path)), { recursive: true });
    return join(directory, path);
  };
  const copyIntoPackage = (source, destination) =>
    fs.cpSync(join(ROOT, source), preparePath(`node_modules/coderun-agent/${destination}`), { recursive: true });
  for (const name of ['dist', 'package.json']) copyIntoPackage(name, name);
  copyIntoPackage('npm/agent-runtime', 'bin/agent-runtime');
  fs.symlinkSync('../coderun-agent/bin/agent-runtime', preparePath('node_modules/.bin/agent-runtime'));

  const writeFile = (path, content) => fs.writeFileSync(preparePath(path), content, { mode: 0o755 });
  const runProgram = (program, args, env) => spawnSync(program, args, { cwd: directory, encoding: 'utf8', env });
  return {
    writeFile,
    addPlatform(path, fields) {
      writeFile(`${path}/package.json`, JSON.stringify({ version, main: 'coderun.node', ...fields }));
      fs.symlinkSync(join(ROOT, 'native/coderun.node'), preparePath(`${path}/coderun.node`));
    },
    runAgent: () => runProgram(process.execPath, ['--input-type=module', '-e', AGENT_SCRIPT]).stdout,
    runLauncher: (args = [], env = {}) =>
      runProgram('node_modules/.bin/agent-runtime', args, { PATH: `${preparePath('path')}:/usr/bin:/bin`, ...env }),
  };
}

test('a missing addon is a ConfigError at first use, with installation instructions', (t) => {
  const message = createProject(t).runAgent();
  assert.match(message, /^ConfigError: coderun-agent cannot find its native addon\./);
  assert.match(
    message,
    new RegExp(`external.*install it again on this machine \\(${process.platform}-${process.arch}`),
  );
});

test("another platform's addon fails with the loader's error and the fix", (t) => {
  const { writeFile, runAgent } = createProject(t);
  writeFile(BUNDLED_ADDON, 'MZ'.padEnd(4096));
  assert.match(
    runAgent(),
    /^ConfigError: coderun-agent cannot load its native addon \(.*coderun\.node.*install it again/s,
  );
});

test('a platform package is used when the bundled addon is missing or invalid', (t) => {
  const { writeFile, addPlatform, runAgent } = createProject(t);
  addPlatform(LAST_PLATFORM_PACKAGE);
  assert.equal(runAgent(), 'Hello.\n');
  writeFile(BUNDLED_ADDON, '');
  assert.equal(runAgent(), 'Hello.\n');
});

test('a platform package of another version is rejected', (t) => {
  const { addPlatform, runAgent } = createProject(t);
  addPlatform(FIRST_PLATFORM_PACKAGE, { version: '0.0.1' });
  assert.ok(runAgent().includes(`coderun-agent-${HOST_PLATFORMS[0]} is version 0.0.1, not ${version}`));
});

test('a platform package that exports a different module is rejected', (t) => {
  const { writeFile, addPlatform, runAgent } = createProject(t);
  addPlatform(FIRST_PLATFORM_PACKAGE, { main: 'other.cjs' });
  writeFile(`${FIRST_PLATFORM_PACKAGE}/other.cjs`, '');
  assert.match(runAgent(), /does not export `defineAgent`.*install it again/);
});

test('the launcher execs the binary, preserving its PID, arguments and environment', (t) => {
  const { writeFile, runLauncher } = createProject(t);
  writeFile(`${FIRST_PLATFORM_PACKAGE}/agent-runtime`, '#!/bin/sh\nprintf "[%s]" $$ "$directory" "$@"; exit 7');
  const { pid, status, stdout } = runLauncher(['a b', '', '*', '$HOME'], { directory: 'mine' });
  assert.deepEqual([status, stdout], [7, `[${pid}][mine][a b][][*][$HOME]`]);
});

test('the launcher resolves the nearest package, as Node does', (t) => {
  const { writeFile, runLauncher } = createProject(t);
  writeFile(`${FIRST_PLATFORM_PACKAGE}/agent-runtime`, '#!/bin/sh\necho far');
  writeFile(`node_modules/coderun-agent/${FIRST_PLATFORM_PACKAGE}/agent-runtime`, '#!/bin/sh\necho near');
  assert.equal(runLauncher().stdout, 'near\n');
});

test('the launcher selects the package for the platform that uname reports', (t) => {
  const { writeFile, runLauncher } = createProject(t);
  for (const name of PLATFORMS)
    writeFile(`node_modules/coderun-agent-${name}/agent-runtime`, `#!/bin/sh\necho ${name}`);
  const runLauncherOn = (system) => {
    writeFile('path/uname', `#!/bin/sh\necho ${system}`);
    return runLauncher();
  };
  assert.equal(runLauncherOn('Darwin arm64').stdout, 'darwin-arm64\n');
  assert.equal(runLauncherOn('Darwin x86_64').stdout, 'darwin-x64\n');
  assert.match(runLauncherOn('Linux aarch64').stdout, /^linux-arm64-/);
  assert.match(runLauncherOn('Linux x86_64').stdout, /^linux-x64-/);
  const { status, stdout, stderr } = runLauncherOn('MINGW64_NT-10.0 x86_64');
  assert.deepEqual([status, stdout], [1, '']);
  assert.match(stderr, /runs on Linux and macOS.*This is MINGW64/);
});

test('the launcher prints the fix when no platform package is installed', (t) => {
  const { status, stdout, stderr } = createProject(t).runLauncher(['--version']);
  assert.deepEqual([status, stdout], [1, '']);
  assert.match(stderr, /cannot find the package coderun-agent-\S+\.\nInstall coderun-agent again/);
});

test('each platform package is for the platform in its name, and is built and loaded', () => {
  for (const platform of PLATFORMS) {
    const { name, os, cpu, libc = [] } = JSON.parse(readRepositoryFile(`npm/${platform}/package.json`));
    assert.equal(name, `coderun-agent-${platform}`);
    assert.ok(readRepositoryFile('js/native/addon.ts').includes(`'${platform}': () => require('${name}')`), name);
    assert.equal([...os, ...cpu, ...libc].join('-').replace('glibc', 'gnu'), platform);
  }
  const releasePlatforms = Array.from(
    readRepositoryFile('.github/workflows/release.yml').matchAll(/\{ platform: ([\w-]+)/g),
    ([, name]) => name,
  );
  assert.deepEqual(releasePlatforms.sort(), PLATFORMS);
});

test('a checkout depends on no package, so that it installs before any is published', () => {
  const { dependencies, optionalDependencies } = JSON.parse(readRepositoryFile('package.json'));
  assert.deepEqual([dependencies, optionalDependencies], [undefined, undefined]);
});
