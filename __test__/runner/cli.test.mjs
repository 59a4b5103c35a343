// `agent-runtime run`: arguments, the job directory, logs and outcomes.
import assert from 'node:assert/strict';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';

import { waitUntil } from '../support/async.mjs';
import { readText, writeText } from '../support/files.mjs';
import { assertProperties } from '../support/objects.mjs';
import { MIB, RUNNER_PATH, WAIT_SCRIPT, createRunnerFixture, createShellArgv } from '../support/runner.mjs';
import { rerunAsUnprivilegedUser } from '../support/users.mjs';

rerunAsUnprivilegedUser(import.meta.url);

test('a job prints its record on stdout, saves it, and prints the saved path on stderr', async (t) => {
  const { runJob, readRecord, jobsDirectory, workspace } = createRunnerFixture(t);
  const argv = createShellArgv('echo out; echo err >&2');
  const testStartMs = Date.now();
  const { status, record, stderr, jobStdout, jobStderr } = await runJob(argv);
  const { job_id, started_at_ms, finished_at_ms, elapsed_ms, ...stableFields } = record;
  assert.deepEqual(stableFields, {
    version: 1,
    workspace,
    argv,
    timeout_secs: null,
    state: 'succeeded',
    exit_code: 0,
    signal: null,
    cancellation_signal: null,
    error: null,
    stdout_truncated: false,
    stderr_truncated: false,
  });
  assert.deepEqual([status, jobStdout, jobStderr], [0, 'out\n', 'err\n']);
  assert.ok(testStartMs <= started_at_ms && started_at_ms <= finished_at_ms && finished_at_ms <= Date.now());
  assert.ok(Number.isInteger(elapsed_ms));
  assert.deepEqual(readRecord(job_id), record);
  assert.equal(stderr, `agent-runtime: result: ${join(jobsDirectory, job_id, 'result.json')}\n`);
});

test('arguments reach the command literally', async (t) => {
  const args = ['a b', '', '$HOME', '`id`', '*', '; exit 3', '--', '--help', '--sandbox', '"\'\\', 'x\ny', 'é😀'];
  const { jobStdout, record } = await createRunnerFixture(t).runJob(['printf', '[%s]', ...args]);
  assert.equal(jobStdout, args.map((argument) => `[${argument}]`).join(''));
  assert.deepEqual(record.argv, ['printf', '[%s]', ...args]);
});

test('an argument that is not UTF-8 reaches the command intact, and the record is valid JSON', async (t) => {
  const { runJob, jobsDirectory } = createRunnerFixture(t);
  const { record } = await runJob(['printf', '%s'], {
    wrapper: createShellArgv(`exec "$@" "$(printf 'a\\377\\303z')"`),
  });
  assert.deepEqual([...fs.readFileSync(join(jobsDirectory, record.job_id, 'stdout.log'))], [0x61, 0xff, 0xc3, 0x7a]);
  assert.deepEqual(record.argv, ['printf', '%s', 'a\ufffd\ufffdz']);
});

test('the workspace path is canonicalized, and a relative program is resolved against it', async (t) => {
  const { runJob, root, outsideDirectory } = createRunnerFixture(t);
  fs.symlinkSync(outsideDirectory, join(root, 'link'));
  fs.chmodSync(writeText(join(outsideDirectory, 'print-cwd'), '#!/bin/sh\npwd -P\n'), 0o755);
  const { record, jobStdout } = await runJob(['./print-cwd'], { flags: ['--workspace', '../link/.'] });
  assert.deepEqual([record.workspace, jobStdout], [outsideDirectory, `${outsideDirectory}\n`]);
});

for (const name of ['SOME_TOKEN', 'INPUT_DRY-RUN', 'spring.profiles.active']) {
  test(`the command inherits the variable ${name}`, async (t) => {
    const { jobStdout } = await createRunnerFixture(t).runJob(['env'], { env: { [name]: 'a b' } });
    assert.deepEqual(
      jobStdout.split('\n').filter((line) => line.startsWith(name)),
      [`${name}=a b`],
    );
  });
}

test('without --sandbox the command reads the home directory and writes outside its workspace', async (t) => {
  const { runJob, home, outsideDirectory } = createRunnerFixture(t);
  await runJob(['cp', writeText(join(home, 'note'), 'mine'), outsideDirectory]);
  assert.equal(readText(outsideDirectory, 'note'), 'mine');
});

test("the command's stdin is empty, even while the CLI's stdin is open", async (t) => {
  assertProperties(await createRunnerFixture(t).runJob(['cat']), { status: 0, jobStdout: '' });
});

test('the command starts with no signal ignored or blocked by its runner', async (t) => {
  assertProperties(await createRunnerFixture(t).runJob(createShellArgv('yes | head -n 1')), {
    status: 0,
    jobStdout: 'y\n',
    jobStderr: '',
  });
});

const USAGE_ERRORS = {
  'no subcommand': [[], /Usage:/],
  'an unknown subcommand': [['walk'], /'walk'/],
  'no command': [['run', '--'], /<COMMAND>/],
  'a command without --': [['run', 'true'], /'true'/],
  'an unknown option': [['run', '--fast', '--', 'true'], /'--fast'/],
  'a missing workspace': [['run', '--workspace', 'nowhere', '--', 'true'], /the workspace nowhere cannot be used/],
  'a file as the workspace': [['run', '--workspace', RUNNER_PATH, '--', 'true'], /not a directory/],
};
for (const value of ['0', '-1', 'soon', 'NaN', 'inf', '1e99', '']) {
  USAGE_ERRORS[`the timeout "${value}"`] = [['run', `--timeout-secs=${value}`, '--', 'true'], /seconds above 0/];
}
for (const flag of ['--allow-read=.', '--allow-write=.', '--allow-network']) {
  USAGE_ERRORS[`${flag} without --sandbox`] = [['run', flag, '--', 'true'], /--sandbox/];
}
for (const [name, [args, messagePattern]] of Object.entries(USAGE_ERRORS)) {
  test(`${name} exits 1, with nothing on stdout and no job`, async (t) => {
    const { runCli, listJobIds } = createRunnerFixture(t);
    const { status, stdout, stderr } = await runCli(args);
    assert.deepEqual([status, stdout, listJobIds()], [1, '', []]);
    assert.match(stderr, messagePattern);
  });
}

test("--version prints the package's version", async (t) => {
  const { version } = JSON.parse(readText(RUNNER_PATH, '../../package.json'));
  assert.deepEqual(await createRunnerFixture(t).runCli(['--version']), {
    status: 0,
    stdout: `agent-runtime ${version}\n`,
    stderr: '',
  });
});

for (const symlinkPath of ['node_modules/.bin/agent-runtime', 'a prefix/bin/agent-runtime']) {
  test(`the bin works when it is symlinked at ${symlinkPath}`, async (t) => {
    const { spawnProcess, root } = createRunnerFixture(t);
    for (const directory of ['node_modules', dirname(symlinkPath)]) {
      fs.mkdirSync(join(root, directory), { recursive: true });
    }
    fs.symlinkSync(join(RUNNER_PATH, '../..'), join(root, 'node_modules/coderun-agent'));
    fs.symlinkSync(join(root, 'node_modules/coderun-agent/native/agent-runtime'), join(root, symlinkPath));
    const { status, stdout } = await spawnProcess([join(root, symlinkPath), 'run', '--', ...createShellArgv('exit 7')])
      .closed;
    assert.deepEqual([status, JSON.parse(stdout).exit_code], [7, 7]);
  });
}

test("a job's directory is private regardless of the umask, and contains only the record and the logs", async (t) => {
  const { runJob, jobsDirectory } = createRunnerFixture(t);
  const { record } = await runJob(['true'], { wrapper: createShellArgv('umask 0; exec "$@"') });
  const jobDirectory = join(jobsDirectory, record.job_id);
  const modesByName = {};
  for (const name of ['.', ...fs.readdirSync(jobDirectory)]) {
    modesByName[name] = fs.statSync(join(jobDirectory, name)).mode & 0o777;
  }
  assert.deepEqual(modesByName, {
    '.': 0o700,
    'result.json': 0o600,
    'stderr.log': 0o600,
    'stdout.log': 0o600,
  });
});

for (const [name, XDG_STATE_HOME] of Object.entries({ unset: undefined, empty: '', relative: 'state' })) {
  test(`jobs are stored under HOME when XDG_STATE_HOME is ${name}`, async (t) => {
    const { runJob, home } = createRunnerFixture(t);
    const { record } = await runJob(['true'], { env: { XDG_STATE_HOME } });
    assert.deepEqual(
      JSON.parse(readText(home, '.local/state/agent-runtime/jobs', record.job_id, 'result.json')),
      record,
    );
  });
}

test('concurrent jobs each get their own directory', async (t) => {
  const { runJob, listJobIds } = createRunnerFixture(t);
  const letters = [...'abcdefghijkl'];
  const results = await Promise.all(letters.map((letter) => runJob(['printf', letter])));
  const outputs = results.map(({ jobStdout }) => jobStdout);
  assert.deepEqual(outputs, letters);
  assert.equal(listJobIds().length, letters.length);
});

test('the record and the logs can be read while the job runs, and the record is replaced atomically', async (t) => {
  const { startJob, waitForOutput, readLog, readRecord, releaseJobs, jobsDirectory } = createRunnerFixture(t);
  const job = startJob(createShellArgv(`echo early; printf unfinished >&2; ${WAIT_SCRIPT}; echo late`));
  const jobId = await waitForOutput();
  await waitUntil(() => readLog(jobId, 'stderr') === 'unfinished', { description: 'a partial line is logged' });
  const runningRecord = readRecord(jobId);
  assertProperties(runningRecord, { state: 'running', exit_code: null, finished_at_ms: null, elapsed_ms: null });
  const recordDescriptor = fs.openSync(join(jobsDirectory, jobId, 'result.json'));
  t.after(() => fs.closeSync(recordDescriptor));
  releaseJobs();
  assert.equal((await job.waitForResult()).jobStdout, 'early\nlate\n');
  assertProperties(readRecord(jobId), { state: 'succeeded', started_at_ms: runningRecord.started_at_ms });
  assert.deepEqual(JSON.parse(fs.readFileSync(recordDescriptor, 'utf8')), runningRecord);
});

for (const [stdoutBytes, stderrBytes] of [
  [MIB, MIB + 1],
  [MIB + 1, MIB - 1],
  [8 * MIB, 8 * MIB],
]) {
  test(`of ${stdoutBytes} and ${stderrBytes} bytes, each log keeps the first MiB and the rest is drained`, async (t) => {
    const { runJob, workspace } = createRunnerFixture(t);
    const createContent = (byteCount) => 'start'.padEnd(byteCount, '0123456');
    const stdoutSource = writeText(join(workspace, 'stdout'), createContent(stdoutBytes));
    const stderrSource = writeText(join(workspace, 'stderr'), createContent(stderrBytes));
    const { record, jobStdout, jobStderr } = await runJob(
      createShellArgv('cat "$1" & cat "$2" >&2 && wait $!', stdoutSource, stderrSource),
    );
    assertProperties(record, {
      state: 'succeeded',
      stdout_truncated: stdoutBytes > MIB,
      stderr_truncated: stderrBytes > MIB,
    });
    assert.ok(
      jobStdout === createContent(Math.min(stdoutBytes, MIB)),
      'stdout.log differs from the first MiB of stdout.',
    );
    assert.ok(
      jobStderr === createContent(Math.min(stderrBytes, MIB)),
      'stderr.log differs from the first MiB of stderr.',
    );
  });
}

const EXIT_CASES = [
  ['exit 0', 0, { state: 'succeeded', exit_code: 0, signal: null }],
  ['exit 1', 1, { state: 'failed', exit_code: 1, signal: null }],
  ['exit 124', 124, { state: 'failed', exit_code: 124, signal: null }],
  ['exit 125', 125, { state: 'failed', exit_code: 125, signal: null }],
  ['exit 126', 125, { state: 'failed', exit_code: 126, signal: null }],
  ['exit 130', 125, { state: 'failed', exit_code: 130, signal: null }],
  ['exit 255', 125, { state: 'failed', exit_code: 255, signal: null }],
  ['kill -s INT $$', 1, { state: 'failed', exit_code: null, signal: 2 }],
  ['kill -s KILL $$', 1, { state: 'failed', exit_code: null, signal: 9 }],
  ['kill -s PIPE $$', 1, { state: 'failed', exit_code: null, signal: 13 }],
  ['kill -s TERM $$', 1, { state: 'failed', exit_code: null, signal: 15 }],
  ['kill -s TERM 0', 1, { state: 'failed', exit_code: null, signal: 15 }],
];
for (const [script, expectedStatus, expectedRecord] of EXIT_CASES) {
  test(`"${script}" is ${expectedRecord.state}, and the CLI exits ${expectedStatus}`, async (t) => {
    const { status, record } = await createRunnerFixture(t).runJob(createShellArgv(script), {
      flags: ['--timeout-secs', '600'],
      detached: true,
    });
    assertProperties(
      { status, ...record },
      { status: expectedStatus, ...expectedRecord, cancellation_signal: null, error: null, timeout_secs: 600 },
    );
  });
}

const NON_TERMINATING_COMMANDS = {
  sleeps: ['sleep', '60'],
  'prints continuously': ['yes'],
  'has closed its output': createShellArgv('exec sleep 60 >&- 2>&-'),
  'has stopped itself': createShellArgv('kill -s STOP $$'),
};
for (const [name, argv] of Object.entries(NON_TERMINATING_COMMANDS)) {
  test(`a command that ${name} times out, and the CLI exits 124`, async (t) => {
    const { status, record } = await createRunnerFixture(t).runJob(argv, { flags: ['--timeout-secs', '0.1'] });
    assertProperties(
      { status, ...record },
      { status: 124, state: 'timed_out', timeout_secs: 0.1, exit_code: null, signal: 9, error: null },
    );
    assert.ok(record.elapsed_ms >= 100);
  });
}

test('a timeout that overflows the clock never expires', async (t) => {
  const { status } = await createRunnerFixture(t).runJob(['true'], { flags: ['--timeout-secs', '1e19'] });
  assert.equal(status, 0);
});

for (const [name, signalNumber] of Object.entries({ SIGINT: 2, SIGTERM: 15 })) {
  test(`${name} cancels the job, and the CLI exits ${128 + signalNumber}`, async (t) => {
    const { startJob, waitForOutput, readRecord } = createRunnerFixture(t);
    const job = startJob(createShellArgv(`trap '' INT TERM; echo ready; ${WAIT_SCRIPT}`));
    const jobId = await waitForOutput();
    job.child.kill(name);
    job.child.kill(name);
    const { status, record, jobStdout } = await job.waitForResult();
    assert.deepEqual([status, jobStdout], [128 + signalNumber, 'ready\n']);
    assertProperties(record, {
      state: 'cancelled',
      cancellation_signal: signalNumber,
      exit_code: null,
      signal: 9,
      error: null,
    });
    assert.deepEqual(readRecord(jobId), record);
  });
}

test('a cancellation takes precedence over a timeout whose cleanup is in progress', async (t) => {
  const { startJob, waitForOutput, readLog, runCli } = createRunnerFixture(t);
  // Stopping the supervisor process blocks the cleanup until SIGCONT.
  const { child, waitForResult } = startJob(createShellArgv(`kill -s STOP $PPID; echo $PPID; ${WAIT_SCRIPT}`), {
    flags: ['--timeout-secs', '1'],
  });
  const jobId = await waitForOutput();
  const deadlineMs = Date.now() + 1050;
  await waitUntil(() => Date.now() > deadlineMs, { description: 'the timeout has expired' });
  child.kill('SIGTERM');
  const showDuringCleanup = await runCli(['show', jobId]);
  process.kill(Number(readLog(jobId)), 'SIGCONT');
  const { status, record } = await waitForResult();
  assert.equal(JSON.parse(showDuringCleanup.stdout).state, 'running');
  assert.equal(status, 143);
  assert.equal(record.state, 'cancelled');
});
