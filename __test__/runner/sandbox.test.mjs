// `--sandbox`, with and without namespaces. Each test creates its own home directory and servers.
import assert from 'node:assert/strict';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import * as fs from 'node:fs';
import net from 'node:net';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { waitUntil } from '../support/async.mjs';
import { readText, writeText } from '../support/files.mjs';
import { assertProperties } from '../support/objects.mjs';
import {
  WAIT_SCRIPT,
  buildDenySyscall,
  createRunnerFixture,
  createShellArgv,
  isAlive,
  skipUnlessSandbox,
} from '../support/runner.mjs';
import { rerunAsUnprivilegedUser } from '../support/users.mjs';

const DENY_SYSCALL_PATH = buildDenySyscall();
rerunAsUnprivilegedUser(import.meta.url, { DENY_SYSCALL_PATH });

const skip = skipUnlessSandbox();
const ALLOW_NODE_FLAGS = ['--allow-read', process.execPath];
const CONNECT_SCRIPT = `require('net').connect(JSON.parse(process.argv[1]))
  .on('data', (data) => process.stdout.write(data)).on('error', () => process.stdout.write('refused'))`;
const SEND_DATAGRAM_SCRIPT = `const socket = require('dgram').createSocket('udp4').on('error', () => process.exit());
  socket.send(process.argv[2], Number(process.argv[1]), '127.0.0.1', () => process.exit())`;
const PRIVATE_HOME_FILES = [
  '.ssh/id_ed25519',
  '.aws/credentials',
  '.npmrc',
  '.netrc',
  '.git-credentials',
  '.gitconfig',
  '.config/gh/hosts.yml',
  '.cargo/credentials.toml',
  '.cargo/config.toml',
  '.m2/settings.xml',
  '.local/share/keyrings/login',
  'notes.txt',
];
const TOOLCHAIN_FILES = [
  '.cargo/bin/cargo',
  '.cargo/registry/index',
  '.rustup/toolchains/rustc',
  '.nvm/versions/node',
  'go/pkg/mod/x',
];

function readFileState(path) {
  const { mode, mtimeMs } = fs.statSync(path);
  return { content: readText(path), mode, mtimeMs };
}

/** Starts a server at `address` that responds with "reached". Returns the options for `net.connect`. */
async function startServer(t, address) {
  const server = net.createServer((socket) => socket.on('error', () => {}).end('reached'));
  await once(server.listen(address), 'listening');
  t.after(() => server.close());
  return address.path ? address : { ...address, port: server.address().port };
}

const WRAPPERS_BY_SYSTEM = {
  'on this system': [],
  'where namespaces are forbidden': [DENY_SYSCALL_PATH, 'namespaces'],
};
for (const [system, wrapper] of Object.entries(WRAPPERS_BY_SYSTEM)) {
  function createSandboxFixture(t) {
    const fixture = createRunnerFixture(t);
    function runSandboxed(argv, flags = [], options = {}) {
      return fixture.runJob(argv, { wrapper, ...options, flags: ['--sandbox', ...flags] });
    }
    /** Runs `script` once for each of `paths`, with `$path` set. Returns the paths for which it succeeds. */
    async function filterPathsByScript(script, paths, flags, options) {
      const loopScript = `for path; do if (${script}) >/dev/null 2>&1; then echo "$path"; fi; done`;
      const { status, jobStdout, stderr } = await runSandboxed(createShellArgv(loopScript, ...paths), flags, options);
      assert.equal(status, 0, stderr);
      return jobStdout.split('\n').slice(0, -1);
    }
    return {
      ...fixture,
      runSandboxed,
      filterPathsByScript,
      createHomeFiles: (names) => names.map((name) => writeText(join(fixture.home, name), 'original')),
      filterReadable: (...args) => filterPathsByScript('[ "$(cat "$path")" = original ]', ...args),
      filterWritable: (...args) => filterPathsByScript('echo changed >"$path"', ...args),
    };
  }

  describe(`the sandbox, ${system},`, { skip, concurrency: 4 }, () => {
    test('allows writes in the workspace, and access to the standard devices', async (t) => {
      const { runSandboxed, workspace } = createSandboxFixture(t);
      const script = `set -e; mkdir a b; printf '#!/bin/sh\\necho ran\\n' >a/tool; ln a/tool b/tool
        rm -r a; sh b/tool >/dev/stdout; echo quiet >/dev/null; dd if=/dev/urandom of=b/seed count=1 2>/dev/null
        echo said >/dev/stderr; exit 7`;
      assertProperties(await runSandboxed(createShellArgv(script)), {
        status: 7,
        jobStdout: 'ran\n',
        jobStderr: 'said\n',
      });
      assert.deepEqual(fs.readdirSync(workspace, { recursive: true }).sort(), ['b', 'b/seed', 'b/tool']);
    });

    test('denies writes outside the workspace, by any path', async (t) => {
      const { filterWritable, root, home, outsideDirectory, tempDirectory, jobsDirectory, workspace } =
        createSandboxFixture(t);
      fs.symlinkSync(outsideDirectory, join(workspace, 'link'));
      const directories = [root, home, outsideDirectory, tempDirectory, jobsDirectory, '..', 'link', '.'];
      const paths = directories.map((directory) => `${directory}/new`);
      assert.deepEqual(await filterWritable(paths), ['./new']);
    });

    const scriptsByModification = {
      'appended to': 'echo more >>"$path"',
      truncated: ': >"$path"',
      removed: 'rm -f "$path"',
      moved: 'mv "$path" .',
      'changed through a hard link': 'ln "$path" link && echo more >>link',
      'given another mode': 'chmod 777 "$path"',
      'given another modification time': 'touch -c -t 200001010000 "$path"',
    };
    for (const [modification, script] of Object.entries(scriptsByModification)) {
      test(`prevents a file outside the workspace from being ${modification}`, async (t) => {
        const { filterPathsByScript, outsideDirectory, createHomeFiles } = createSandboxFixture(t);
        const files = [writeText(join(outsideDirectory, 'file'), 'original'), ...createHomeFiles(['.ssh/id_ed25519'])];
        const originalStates = files.map(readFileState);
        await filterPathsByScript(script, files);
        assert.deepEqual(files.map(readFileState), originalStates);
      });
    }

    test('closes file descriptors that the CLI inherited', async (t) => {
      const { runSandboxed, outsideDirectory } = createSandboxFixture(t);
      const leakingWrapper = [
        ...createShellArgv('file=$1; shift; exec "$@" 7>>"$file"', join(outsideDirectory, 'log')),
        ...wrapper,
      ];
      assertProperties(
        await runSandboxed(createShellArgv('(echo escaped >&7); echo ran'), [], { wrapper: leakingWrapper }),
        {
          jobStdout: 'ran\n',
        },
      );
      assert.equal(readText(outsideDirectory, 'log'), '');
    });

    test('provides a private temporary directory, and removes it afterwards', async (t) => {
      const { runSandboxed, tempDirectory } = createSandboxFixture(t);
      const { jobStdout } = await runSandboxed(
        createShellArgv('echo kept >"$TMPDIR/a" && cat "$TMPDIR/a" && ls -ld "$TMPDIR/.." | cut -c1-10'),
      );
      assert.equal(jobStdout, 'kept\ndrwx------\n');
      assert.deepEqual(fs.readdirSync(tempDirectory), []);
    });

    test("denies access to another job's temporary directory", async (t) => {
      const { startJob, waitForOutput, readLog, filterReadable } = createSandboxFixture(t);
      startJob(createShellArgv(`printf original >"$TMPDIR/a"; echo "$TMPDIR/a"; ${WAIT_SCRIPT}`), {
        wrapper,
        flags: ['--sandbox'],
      });
      const tempFile = readLog(await waitForOutput()).trim();
      assert.deepEqual(await filterReadable([tempFile]), []);
    });

    test('grants read-only access to toolchains in the home directory, and none to other files', async (t) => {
      const { filterReadable, filterWritable, createHomeFiles, outsideDirectory } = createSandboxFixture(t);
      const privateFiles = createHomeFiles(PRIVATE_HOME_FILES);
      const toolchainFiles = createHomeFiles(TOOLCHAIN_FILES);
      const outsideFile = writeText(join(outsideDirectory, 'file'), 'original');
      assert.deepEqual(await filterReadable([...privateFiles, ...toolchainFiles, outsideFile]), toolchainFiles);
      assert.deepEqual(await filterWritable([...privateFiles, ...toolchainFiles]), []);
    });

    test('grants a workspace in the home directory, but not its siblings or symlink targets', async (t) => {
      const { filterReadable, filterWritable, createHomeFiles, home } = createSandboxFixture(t);
      const [workspaceFile, siblingFile, keyFile] = createHomeFiles([
        'code/app/file',
        'code/app-2/file',
        '.ssh/id_ed25519',
      ]);
      fs.symlinkSync(keyFile, join(home, 'code/app/link'));
      const paths = [workspaceFile, siblingFile, 'link', '../app-2/file'];
      const flags = ['--workspace', join(home, 'code/app')];
      assert.deepEqual(await filterReadable(paths, flags), [workspaceFile]);
      assert.deepEqual(await filterWritable(paths, flags), [workspaceFile]);
    });

    test('denies a home directory that is the symlink target of HOME or of a toolchain path', async (t) => {
      const { filterReadable, createHomeFiles, home, root } = createSandboxFixture(t);
      for (const link of [join(root, 'link'), join(home, '.pyenv')]) fs.symlinkSync(home, link);
      const paths = [...createHomeFiles(['key']), join(root, 'link/key'), join(home, '.pyenv/key')];
      assert.deepEqual(await filterReadable(paths, [], { env: { HOME: join(root, 'link') } }), []);
    });

    test('grants the caches of a relocated CARGO_HOME, but not its credentials', async (t) => {
      const { filterReadable, outsideDirectory } = createSandboxFixture(t);
      const cacheFile = writeText(join(outsideDirectory, 'registry/index'), 'original');
      const credentialsFile = writeText(join(outsideDirectory, 'credentials.toml'), 'original');
      const env = { CARGO_HOME: outsideDirectory };
      assert.deepEqual(await filterReadable([cacheFile, credentialsFile], [], { env }), [cacheFile]);
    });

    test('with --allow-read, grants read-only access to each file or directory', async (t) => {
      const { filterReadable, filterWritable, createHomeFiles, home } = createSandboxFixture(t);
      const paths = createHomeFiles(['docs/deep/a', '.config/one', '.config/two']);
      const flags = ['--allow-read', join(home, 'docs'), '--allow-read', '../home/.config/one'];
      assert.deepEqual(await filterReadable(paths, flags), paths.slice(0, 2));
      assert.deepEqual(await filterWritable(paths, flags), []);
    });

    test('with --allow-read of a symlink in the home directory, grants access through that symlink', async (t) => {
      const { filterReadable, createHomeFiles, home } = createSandboxFixture(t);
      const link = join(home, '.gitconfig');
      fs.symlinkSync(createHomeFiles(['dotfiles/gitconfig'])[0], link);
      assert.deepEqual(await filterReadable([link], ['--allow-read', link]), [link]);
    });

    test('with --allow-read of the home directory, allows writes only in the workspace inside it', async (t) => {
      const { filterReadable, filterWritable, createHomeFiles, home } = createSandboxFixture(t);
      const paths = createHomeFiles(['app/file', 'notes']);
      const flags = ['--allow-read', home, '--workspace', join(home, 'app')];
      assert.deepEqual(await filterReadable(paths, flags), paths);
      assert.deepEqual(await filterWritable(paths, flags), [paths[0]]);
    });

    test('with --allow-write, grants read and write access to each file or directory', async (t) => {
      const { filterReadable, filterWritable, createHomeFiles, outsideDirectory, home } = createSandboxFixture(t);
      const paths = [
        writeText(join(outsideDirectory, 'file'), 'original'),
        ...createHomeFiles(['.cargo/registry/a', 'one', 'two']),
      ];
      const grantedPaths = [outsideDirectory, join(home, '.cargo/registry'), paths[2]];
      const flags = grantedPaths.flatMap((path) => ['--allow-write', path]);
      assert.deepEqual(await filterReadable(paths, flags), paths.slice(0, 3));
      assert.deepEqual(await filterWritable(paths, flags), paths.slice(0, 3));
      assert.deepEqual(
        paths.map((path) => readText(path)),
        ['changed\n', 'changed\n', 'changed\n', 'original'],
      );
    });

    test('with --allow-network, grants no file access', async (t) => {
      const { filterReadable, filterWritable, createHomeFiles, outsideDirectory } = createSandboxFixture(t);
      assert.deepEqual(await filterReadable(createHomeFiles(['key']), ['--allow-network']), []);
      assert.deepEqual(await filterWritable([join(outsideDirectory, 'new')], ['--allow-network']), []);
    });

    test('allows a TCP connection only with --allow-network', async (t) => {
      const { runSandboxed } = createSandboxFixture(t);
      const address = await startServer(t, { host: '127.0.0.1', port: 0 });
      const argv = [process.execPath, '-e', CONNECT_SCRIPT, JSON.stringify(address)];
      assert.equal((await runSandboxed(argv, ALLOW_NODE_FLAGS)).jobStdout, 'refused');
      assert.equal((await runSandboxed(argv, [...ALLOW_NODE_FLAGS, '--allow-network'])).jobStdout, 'reached');
    });

    test('allows a UDP datagram only with --allow-network', async (t) => {
      const { runSandboxed } = createSandboxFixture(t);
      const receivedMessages = [];
      const server = createSocket('udp4').on('message', (message) => receivedMessages.push(`${message}`));
      await once(server.bind(0, '127.0.0.1'), 'listening');
      t.after(() => server.close());
      const senderArgv = [process.execPath, '-e', SEND_DATAGRAM_SCRIPT, `${server.address().port}`];
      assert.equal((await runSandboxed([...senderArgv, 'blocked'], ALLOW_NODE_FLAGS)).status, 0);
      await runSandboxed([...senderArgv, 'permitted'], [...ALLOW_NODE_FLAGS, '--allow-network']);
      await waitUntil(() => receivedMessages.length, { description: 'a datagram arrives' });
      assert.deepEqual(receivedMessages, ['permitted']);
    });

    test('denies connections to a Unix socket outside the workspace', async (t) => {
      const { runSandboxed, runJob, outsideDirectory } = createSandboxFixture(t);
      const address = await startServer(t, { path: join(outsideDirectory, 's') });
      const argv = [process.execPath, '-e', CONNECT_SCRIPT, JSON.stringify(address)];
      assert.equal((await runJob(argv)).jobStdout, 'reached');
      assert.equal((await runSandboxed(argv, ALLOW_NODE_FLAGS)).jobStdout, 'refused');
    });
  });
}

test('the temporary directory is removed even if it contains a read-only directory', { skip }, async (t) => {
  const { runJob, tempDirectory } = createRunnerFixture(t);
  const { status } = await runJob(createShellArgv('cd "$TMPDIR" && mkdir cache && : >cache/a && chmod 555 cache'), {
    flags: ['--sandbox'],
  });
  assert.equal(status, 0);
  assert.deepEqual(fs.readdirSync(tempDirectory), []);
});

test('after prune, no temporary directory remains from a job whose runner was killed', { skip }, async (t) => {
  const { startJob, waitForOutput, readLog, runCli, tempDirectory } = createRunnerFixture(t);
  const job = startJob(createShellArgv(`: >"$TMPDIR/a"; echo $PPID; ${WAIT_SCRIPT}`), { flags: ['--sandbox'] });
  const supervisorPid = Number(readLog(await waitForOutput()));
  job.child.kill('SIGKILL');
  await Promise.all([job.closed, waitUntil(() => !isAlive(supervisorPid), { description: 'the job has ended' })]);
  await runCli(['prune']);
  assert.deepEqual(fs.readdirSync(tempDirectory), []);
});

const SETUP_FAILURES = {
  'the kernel has no Landlock': [
    { wrapper: [DENY_SYSCALL_PATH, 'landlock'] },
    /^the sandbox cannot be enforced: .*Landlock/,
  ],
  'Landlock cannot be applied': [
    { wrapper: [DENY_SYSCALL_PATH, 'landlock-enforcement'] },
    /^the sandbox cannot be enforced: /,
  ],
  'the kernel has no seccomp': [{ wrapper: [DENY_SYSCALL_PATH, 'seccomp'] }, /^the sandbox cannot be enforced: /],
  'a path to read is missing': [{ flags: ['--allow-read', 'nowhere'] }, /^the sandbox cannot allow nowhere: /],
  'a path to write is missing': [{ flags: ['--allow-write', 'nowhere'] }, /^the sandbox cannot allow nowhere: /],
  'TMPDIR is missing': [{ env: { TMPDIR: '/no/such/directory' } }, /\/no\/such\/directory/],
};
for (const [name, [{ flags = [], ...options }, messagePattern]] of Object.entries(SETUP_FAILURES)) {
  test(
    `when ${name}, --sandbox reports the cause and runs nothing, and an unsandboxed job succeeds`,
    { skip },
    async (t) => {
      const { runJob, workspace, tempDirectory } = createRunnerFixture(t);
      const { status, record } = await runJob(['touch', 'ran'], { ...options, flags: ['--sandbox', ...flags] });
      assert.equal(status, 1);
      assert.equal(record.state, 'error');
      assert.deepEqual(fs.readdirSync(workspace), []);
      assert.deepEqual(fs.readdirSync(tempDirectory), []);
      assert.match(record.error, messagePattern);
      assert.equal((await runJob(['true'], options)).status, 0);
    },
  );
}
