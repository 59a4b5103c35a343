// At both sandbox levels, `execute_command` can run toolchains and cannot read other workspaces or a service's files.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import fs from 'node:fs';
import { delimiter, join } from 'node:path';
import { describe, test } from 'node:test';
import { promisify } from 'node:util';
import { buildDenySyscall } from '../support/runner.mjs';
import { rerunAsUnprivilegedUser } from '../support/users.mjs';
import { commitAllFiles, configureRustToolchain, createDirectory, writeTree } from '../support/workspace.mjs';

configureRustToolchain();
const DENY_SYSCALL_PATH = buildDenySyscall();
rerunAsUnprivilegedUser(import.meta.url, { DENY_SYSCALL_PATH });

const execFileAsync = promisify(execFile);

/** The level is detected once per process, so each command runs in a new Node process. */
const HOST_SCRIPT = `import { workspaceTools } from '${import.meta.resolve('coderun-agent/tools')}';
  const { options, command } = JSON.parse(process.argv[1]);
  const suite = workspaceTools(options);
  const { needsApproval } = suite.getDefinitions().find(({ name }) => name === 'execute_command');
  const { output } = await suite.executeTool('execute_command', { command });
  console.log(JSON.stringify({ needsApproval, output }));`;

const WRAPPERS_BY_LEVEL = { full: [], basic: [DENY_SYSCALL_PATH, 'namespaces'] };

const SAMPLE_PROJECTS = {
  node: { files: { 'main.mjs': 'console.log(6 * 7);' }, command: 'node main.mjs' },
  npm: { files: { 'package.json': '{ "scripts": { "start": "node -p 6*7" } }' }, command: 'npm start --silent' },
  python: { files: { 'main.py': 'import json, sqlite3, ssl\nprint(json.dumps(6 * 7))' }, command: 'python3 main.py' },
  git: { files: { answer: '42\n' }, command: 'git status --short && git show HEAD:answer' },
  // The basic level refuses chmod, so the output is copied into a file that is already executable.
  gcc: {
    files: { 'main.c': '#include <stdio.h>\nint main(void) { printf("%d\\n", 6 * 7); }\n' },
    command: 'gcc main.c -o main && cp /bin/true copy && cat main >copy && ./copy',
  },
  cargo: {
    files: {
      'Cargo.toml': '[package]\nname = "sample"\nedition = "2024"\n\n[workspace]\n',
      'src/main.rs': 'fn main() { println!("{}", 6 * 7); }\n',
    },
    command: 'cargo run --offline --quiet',
  },
};

const prependToPath = (directory) => ({ PATH: directory + delimiter + process.env.PATH });

function writeExecutable(directory, path, source) {
  writeTree(directory, { [path]: source });
  fs.chmodSync(join(directory, path), 0o755);
}

for (const [level, wrapper] of Object.entries(WRAPPERS_BY_LEVEL)) {
  /** Asserts that `command` succeeds at `level`, and returns its output. `hostEnv` extends the host's environment. */
  async function runShell(command, { hostEnv, workspace = createDirectory(), sandbox } = {}) {
    const request = JSON.stringify({ options: { workspace, sandbox }, command });
    const [program, ...args] = [...wrapper, process.execPath, '--input-type=module', '--eval', HOST_SCRIPT, request];
    const { stdout } = await execFileAsync(program, args, { env: { ...process.env, ...hostEnv } });
    const { needsApproval = false, output } = JSON.parse(stdout);
    assert.equal(needsApproval, level === 'basic', `The sandbox is not at the ${level} level.`);
    assert.ok(output.success, `${output.error}\n${output.content}`);
    return output.content;
  }

  /** Returns the `paths` that a command can read. */
  async function filterReadablePaths(paths, options) {
    const command = `for path in ${paths.join(' ')}; do if cat "$path" >/dev/null 2>&1; then echo "$path"; fi; done`;
    const output = await runShell(command, options);
    return output.split('\n').slice(0, -1);
  }

  describe(`at the ${level} sandbox level,`, () => {
    test('a sibling workspace is unreadable unless allowRead names it', async () => {
      const tenantsDirectory = writeTree(createDirectory(), {
        'acme/notes': 'own',
        'acme/symlink': { link: '../acme-2/notes' },
        'acme-2/notes': 'secret',
      });
      const workspace = join(tenantsDirectory, 'acme');
      const paths = ['notes', 'symlink', '../acme-2/notes', join(tenantsDirectory, 'acme-2/notes')];
      assert.deepEqual(await filterReadablePaths(paths, { workspace }), ['notes']);
      assert.equal(await runShell('ls ../acme-2 2>/dev/null; echo end', { workspace }), 'end\n');
      const sandbox = { allowRead: [join(tenantsDirectory, 'acme-2')] };
      assert.deepEqual(await filterReadablePaths(paths, { workspace, sandbox }), paths);
    });

    for (const parentDirectory of ['/tmp', '/var/tmp', '/dev/shm']) {
      test(`a service's files in ${parentDirectory} are unreadable`, async (t) => {
        const serviceDirectory = createDirectory(parentDirectory);
        t.after(() => fs.rmSync(serviceDirectory, { recursive: true }));
        const files = { 'config.json': 'secret', 'data/runs.db': 'secret' };
        writeTree(serviceDirectory, files);
        const paths = Object.keys(files).map((path) => join(serviceDirectory, path));
        assert.deepEqual(await filterReadablePaths(paths), []);
      });
    }

    for (const binDirectory of ['node_modules/.bin', 'bin', '.venv/bin']) {
      test(`a service's files are unreadable although its ${binDirectory} is on PATH`, async () => {
        const files = { '.env': 'secret', 'config/keys.json': 'secret', 'server.js': 'secret' };
        const serviceDirectory = writeTree(createDirectory(), files);
        const program = join(binDirectory, 'sample-tool');
        writeExecutable(serviceDirectory, program, '#!/bin/sh\n');
        const paths = [program, ...Object.keys(files)].map((path) => join(serviceDirectory, path));
        const hostEnv = prependToPath(join(serviceDirectory, binDirectory));
        assert.deepEqual(await filterReadablePaths(paths, { hostEnv }), [join(serviceDirectory, program)]);
      });
    }

    for (const [toolchain, { files, command }] of Object.entries(SAMPLE_PROJECTS)) {
      test(`${toolchain} works`, async () => {
        const workspace = writeTree(createDirectory(), files);
        commitAllFiles(workspace);
        assert.equal(await runShell(command, { workspace }), '42\n');
      });
    }

    test('a toolchain on PATH in a temporary directory loads its libraries, and is read-only', async () => {
      const prefix = writeTree(createDirectory(), { 'lib/answer': '4', 'share/answer': '2\n' });
      writeExecutable(prefix, 'bin/sample-tool', '#!/bin/sh\ncd "${0%/*}/.." && cat lib/answer share/answer\n');
      const command = `sample-tool && ! touch ${prefix}/bin/new 2>/dev/null`;
      assert.equal(await runShell(command, { hostEnv: prependToPath(join(prefix, 'bin')) }), '42\n');
      assert.deepEqual(fs.readdirSync(join(prefix, 'bin')), ['sample-tool']);
    });

    for (const [description, pathEntry] of Object.entries({
      'a symlink to its program': 'symlinks',
      'a symlink to its prefix': 'current/bin',
      'a trailing slash': 'tool 1.0/bin/',
    })) {
      test(`a toolchain that is on PATH with ${description} works`, async () => {
        const directory = writeTree(createDirectory(), {
          'tool 1.0/lib/answer.cjs': 'console.log(6 * 7);',
          'symlinks/sample-tool': { link: '../tool 1.0/bin/sample-tool' },
          current: { link: 'tool 1.0' },
        });
        writeExecutable(directory, 'tool 1.0/bin/sample-tool', "#!/usr/bin/env node\nrequire('../lib/answer.cjs');\n");
        assert.equal(await runShell('sample-tool', { hostEnv: prependToPath(join(directory, pathEntry)) }), '42\n');
      });
    }

    test('a Python virtual environment on PATH in a temporary directory imports its packages', async () => {
      const prefix = createDirectory();
      await execFileAsync('python3', ['-m', 'venv', '--without-pip', prefix]);
      const [sitePackages] = fs.globSync('lib/*/site-packages', { cwd: prefix });
      writeTree(join(prefix, sitePackages), { 'answer.py': 'print(6 * 7)' });
      const hostEnv = prependToPath(join(prefix, 'bin'));
      assert.equal(await runShell('python3 -c "import answer"', { hostEnv }), '42\n');
    });

    test('the directory in JAVA_HOME is readable, and its sibling is not', async () => {
      const directory = writeTree(createDirectory(), { 'jdk/conf/net.properties': '', 'service/config': 'secret' });
      const toolchainFile = join(directory, 'jdk/conf/net.properties');
      const paths = [toolchainFile, join(directory, 'service/config')];
      const hostEnv = { JAVA_HOME: join(directory, 'jdk') };
      assert.deepEqual(await filterReadablePaths(paths, { hostEnv }), [toolchainFile]);
    });
  });
}
