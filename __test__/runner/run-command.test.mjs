// `runCommand`: the runner from JavaScript.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { getEventListeners, once } from 'node:events';
import * as fs from 'node:fs';
import net from 'node:net';
import { join, relative } from 'node:path';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { ConfigError, runCommand } from 'coderun-agent';

import { readText, writeText } from '../support/files.mjs';
import { assertProperties } from '../support/objects.mjs';
import {
  MIB,
  WAIT_SCRIPT,
  createRunnerFixture,
  createShellArgv,
  isAlive,
  skipUnlessLinux,
  skipUnlessSandbox,
} from '../support/runner.mjs';
import { rerunAsUnprivilegedUser } from '../support/users.mjs';

rerunAsUnprivilegedUser(import.meta.url);

const skip = skipUnlessSandbox();
const ORIGINAL_TMPDIR = process.env.TMPDIR;
const execFileAsync = promisify(execFile);

/** Creates a runner fixture, and points this process's HOME, TMPDIR and XDG_STATE_HOME at its directories. */
function createInProcessFixture(t) {
  const fixture = createRunnerFixture(t);
  Object.assign(process.env, fixture.env);
  t.after(() => {
    if (ORIGINAL_TMPDIR) process.env.TMPDIR = ORIGINAL_TMPDIR;
    else delete process.env.TMPDIR;
  });
  const runInWorkspace = (argv, options) => runCommand(argv, { workspace: fixture.workspace, ...options });
  return { ...fixture, runInWorkspace };
}

test('the result is the saved record with its logs and directory, and `show` prints the same record', async (t) => {
  const { runInWorkspace, readRecord, runCli, jobsDirectory, workspace } = createInProcessFixture(t);
  const argv = createShellArgv('echo "$1"; echo err >&2; exit 200', '$HOME é😀');
  const { stdout, stderr, job_dir, ...record } = await runInWorkspace(argv);
  assert.deepEqual([stdout, stderr, job_dir], ['$HOME é😀\n', 'err\n', join(jobsDirectory, record.job_id)]);
  assertProperties(record, {
    version: 1,
    state: 'failed',
    exit_code: 200,
    argv,
    workspace,
    timeout_secs: null,
    error: null,
  });
  assert.deepEqual(readRecord(record.job_id), record);
  const showResult = await runCli(['show', record.job_id]);
  assert.deepEqual(JSON.parse(showResult.stdout), record);
});

const RESULT_CASES = {
  'a success': [['true'], { timeoutMs: 600_000 }, { state: 'succeeded', exit_code: 0, timeout_secs: 600 }],
  'termination by a signal': [createShellArgv('kill -s PIPE $$'), {}, { state: 'failed', exit_code: null, signal: 13 }],
  'a timeout': [['sleep', '60'], { timeoutMs: 50 }, { state: 'timed_out', timeout_secs: 0.05, signal: 9 }],
  'a missing program': [
    ['no-such-program'],
    {},
    { state: 'error', error: 'no-such-program could not start: No such file or directory (os error 2)', stdout: '' },
  ],
  'a NUL in an argument': [['echo', 'a\0b'], {}, { state: 'error', exit_code: null, stdout: '' }],
  'output that is not UTF-8': [['printf', 'a\\377b'], {}, { stdout: 'a\ufffdb' }],
};
for (const [name, [argv, options, expected]] of Object.entries(RESULT_CASES)) {
  test(`${name} resolves to its result`, async (t) => {
    const result = await createInProcessFixture(t).runInWorkspace(argv, options);
    assertProperties(result, expected);
  });
}

test('long output is truncated to its first MiB', async (t) => {
  const { state, stdout, stdout_truncated } = await createInProcessFixture(t).runInWorkspace(
    createShellArgv('yes | head -n 2000000'),
  );
  assert.equal(state, 'succeeded');
  assert.equal(stdout_truncated, true);
  assert.ok(stdout === 'y\n'.repeat(MIB / 2), 'stdout differs from the first MiB of the output.');
});

test('arguments given as bytes reach the command intact', async (t) => {
  const { job_dir } = await createInProcessFixture(t).runInWorkspace([
    Buffer.from('printf'),
    '%s',
    Uint8Array.of(0, 0xff, 0xc3, 0x7a).subarray(1),
    new Uint8Array(),
  ]);
  assert.deepEqual([...fs.readFileSync(join(job_dir, 'stdout.log'))], [0xff, 0xc3, 0x7a]);
});

test('a lone surrogate becomes a replacement character, as it does for child_process', async (t) => {
  assertProperties(await createInProcessFixture(t).runInWorkspace(['printf', '%s', 'a😀'.slice(0, 2)]), {
    state: 'succeeded',
    stdout: 'a\ufffd',
  });
});

test('workspace defaults to the working directory, and a relative path resolves against it', async (t) => {
  const { workspace } = createInProcessFixture(t);
  assert.equal((await runCommand(['pwd', '-P'])).stdout, `${process.cwd()}\n`);
  assertProperties(await runCommand(['pwd', '-P'], { workspace: relative('.', workspace) }), {
    workspace,
    stdout: `${workspace}\n`,
  });
});

test('`env` defaults to the current process.env, and does not affect the job directory', async (t) => {
  const { runInWorkspace, jobsDirectory, outsideDirectory } = createInProcessFixture(t);
  process.env.SET_AFTER_IMPORT = 'inherited';
  t.after(() => delete process.env.SET_AFTER_IMPORT);
  assert.equal((await runInWorkspace(createShellArgv('echo "$SET_AFTER_IMPORT"'))).stdout, 'inherited\n');
  const { stdout, job_dir, job_id } = await runInWorkspace(['env'], {
    env: { XDG_STATE_HOME: outsideDirectory, UNSET_VARIABLE: undefined },
  });
  assert.deepEqual([stdout, job_dir], [`XDG_STATE_HOME=${outsideDirectory}\n`, join(jobsDirectory, job_id)]);
});

test('a job cancelled before it starts never runs, and has no start or elapsed time', async (t) => {
  const { runInWorkspace, workspace, readRecord } = createInProcessFixture(t);
  const result = await runInWorkspace(['touch', 'ran'], { signal: AbortSignal.abort() });
  const expected = {
    state: 'cancelled',
    started_at_ms: null,
    elapsed_ms: null,
    cancellation_signal: null,
    error: null,
  };
  for (const record of [result, readRecord(result.job_id)]) assertProperties(record, expected);
  assert.deepEqual(fs.readdirSync(workspace), []);
});

test('an abort kills the command before the result resolves, and the result has the partial output', async (t) => {
  const { runInWorkspace, waitForOutput, readLog } = createInProcessFixture(t);
  const controller = new AbortController();
  const resultPromise = runInWorkspace(createShellArgv(`echo $$; ${WAIT_SCRIPT}`), { signal: controller.signal });
  const stdout = readLog(await waitForOutput());
  controller.abort();
  assertProperties(await resultPromise, { state: 'cancelled', signal: 9, cancellation_signal: null, stdout });
  assert.equal(isAlive(Number(stdout)), false);
  assert.deepEqual(getEventListeners(controller.signal, 'abort'), []);
});

test("concurrent jobs and Node's own child processes each get their own exit code", async (t) => {
  const { runInWorkspace } = createInProcessFixture(t);
  async function assertExitCodes(exitCode) {
    const [program, ...args] = createShellArgv(`echo ${exitCode}; exit ${exitCode}`);
    const jobPromise = runInWorkspace([program, ...args]);
    const childPromise = execFileAsync(program, args);
    const [job] = await Promise.all([jobPromise, assert.rejects(childPromise, { code: exitCode })]);
    assertProperties(job, { exit_code: exitCode, stdout: `${exitCode}\n` });
  }
  const exitCodes = Array.from({ length: 20 }, (_, index) => index + 1);
  await Promise.all(exitCodes.map(assertExitCodes));
});

test('jobs leak no file descriptor in Node', { skip: skipUnlessLinux('/proc') }, async (t) => {
  const { runInWorkspace } = createInProcessFixture(t);
  const countDescriptors = () => fs.readdirSync('/proc/self/fd').length;
  async function runSampleJobs() {
    await runInWorkspace(['true']);
    await runInWorkspace(['no-such-program']);
  }
  await runSampleJobs();
  const baselineCount = countDescriptors();
  for (let iteration = 0; iteration < 6; iteration++) await runSampleJobs();
  assert.ok(countDescriptors() <= baselineCount);
});

const INVALID_CALLS = {
  'a string for argv': ['echo hello', {}, /`argv` must be a non-empty array/],
  'an empty argv': [[], {}, /`argv` must be a non-empty array/],
  'a number in argv': [['sleep', 1], {}, /`argv` must be a non-empty array/],
  'a timeout of 0': [['true'], { timeoutMs: 0 }, /timeoutMs/],
  'an unknown option': [['true'], { cwd: '.' }, /cwd/],
  'a misspelt sandbox option': [['true'], { sandbox: { allowNet: true } }, /allowNet|sandbox/],
  'a missing workspace': [['true'], { workspace: '/no/such/directory' }, /\/no\/such\/directory cannot be used/],
};
for (const [name, [argv, options, messagePattern]] of Object.entries(INVALID_CALLS)) {
  test(`${name} rejects with a ConfigError, and creates no job`, async (t) => {
    const { runInWorkspace, listJobIds } = createInProcessFixture(t);
    await assert.rejects(
      runInWorkspace(argv, options),
      (error) => error instanceof ConfigError && messagePattern.test(error.message),
    );
    assert.deepEqual(listJobIds(), []);
  });
}

test('`sandbox` confines the command but not Node, and its options grant access', { skip }, async (t) => {
  const { runInWorkspace, home, outsideDirectory } = createInProcessFixture(t);
  const keyPath = writeText(join(home, 'key'), 'read ');
  const argv = createShellArgv('cat "$1"; (: >"$2/new") && printf wrote', keyPath, outsideDirectory);
  const outputs = [];
  for (const sandbox of [
    true,
    {},
    { allowRead: [keyPath] },
    { allowWrite: [relative('.', outsideDirectory)] },
    false,
  ]) {
    const { stdout } = await runInWorkspace(argv, { sandbox });
    outputs.push(stdout);
  }
  assert.deepEqual(outputs, ['', '', 'read ', 'wrote', 'read wrote']);
  assert.equal(readText(keyPath), 'read ');
});

test('a sandboxed command can connect to a server only with allowNetwork', { skip }, async (t) => {
  const { runInWorkspace } = createInProcessFixture(t);
  const server = net.createServer((socket) => socket.end('reached'));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close());
  const argv = [
    process.execPath,
    '-e',
    `require('net').connect(${server.address().port}, '127.0.0.1').pipe(process.stdout)`,
  ];
  const runClient = (allowNetwork) =>
    runInWorkspace(argv, { sandbox: { allowRead: [process.execPath], allowNetwork } });
  assertProperties(await runClient(false), { state: 'failed', stdout: '' });
  assertProperties(await runClient(true), { state: 'succeeded', stdout: 'reached' });
});

test("the sandbox denies access to the caller's home directory even if `env` lacks HOME", { skip }, async (t) => {
  const { runInWorkspace, home } = createInProcessFixture(t);
  const result = await runInWorkspace(['cat', writeText(join(home, 'key'), 'secret')], {
    sandbox: true,
    env: { PATH: process.env.PATH },
  });
  assertProperties(result, { state: 'failed', stdout: '' });
});
