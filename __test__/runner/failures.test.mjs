// The runner's failures to start a command, write its logs, save its record and print its result.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { waitUntil } from '../support/async.mjs';
import { readText, writeText } from '../support/files.mjs';
import { assertProperties } from '../support/objects.mjs';
import {
  WAIT_SCRIPT,
  buildDenySyscall,
  createRunnerFixture,
  createShellArgv,
  skipUnlessLinux,
} from '../support/runner.mjs';
import { rerunAsUnprivilegedUser } from '../support/users.mjs';

const DENY_SYSCALL_PATH = buildDenySyscall();
rerunAsUnprivilegedUser(import.meta.url, { DENY_SYSCALL_PATH });

const skip = skipUnlessLinux('making a system call fail');
const LARGE_OUTPUT_SCRIPT = 'dd if=/dev/zero bs=65536 count=32 2>/dev/null';
/** A wrapper whose file size limit is above the record's size and below the output of `LARGE_OUTPUT_SCRIPT`. */
const FILE_SIZE_LIMIT_WRAPPER = createShellArgv('ulimit -f 16; exec "$@"');
const FILE_TOO_LARGE_ERROR = 'stdout.log could not be written: File too large (os error 27)';
const NOT_FOUND_ERROR = 'No such file or directory (os error 2)';
const PERMISSION_ERROR = 'Permission denied (os error 13)';

const START_ERRORS_BY_PROGRAM = {
  'no-such-program': NOT_FOUND_ERROR,
  'echo hello': NOT_FOUND_ERROR,
  './not-executable': PERMISSION_ERROR,
  './': PERMISSION_ERROR,
  './missing-interpreter': NOT_FOUND_ERROR,
};
for (const [program, reason] of Object.entries(START_ERRORS_BY_PROGRAM)) {
  test(`"${program}" fails to start, and the record has the error and timestamps`, async (t) => {
    const { runJob, readRecord, workspace } = createRunnerFixture(t);
    writeText(join(workspace, 'not-executable'), 'true');
    fs.chmodSync(writeText(join(workspace, 'missing-interpreter'), '#!/no/such/interpreter\n'), 0o755);
    const { status, record, stderr } = await runJob([program]);
    const error = `${program} could not start: ${reason}`;
    assertProperties({ status, ...record }, { status: 1, state: 'error', error, exit_code: null, signal: null });
    assert.ok([record.started_at_ms, record.finished_at_ms, record.elapsed_ms].every(Number.isInteger));
    assert.deepEqual(stderr.split('\n').slice(1), [`agent-runtime: ${error}`, '']);
    assert.deepEqual(readRecord(record.job_id), record);
  });
}

test('a log that cannot be written is an error, while draining and the other log continue', async (t) => {
  const { status, record, jobStderr } = await createRunnerFixture(t).runJob(
    createShellArgv(`${LARGE_OUTPUT_SCRIPT} && echo drained >&2`),
    { wrapper: FILE_SIZE_LIMIT_WRAPPER },
  );
  assertProperties(
    { status, jobStderr, ...record },
    { status: 1, jobStderr: 'drained\n', state: 'error', exit_code: 0, error: FILE_TOO_LARGE_ERROR },
  );
});

test('when neither log can be written, each failure is recorded', async (t) => {
  const { record } = await createRunnerFixture(t).runJob(
    createShellArgv(`${LARGE_OUTPUT_SCRIPT}; (${LARGE_OUTPUT_SCRIPT}) >&2`),
    {
      wrapper: FILE_SIZE_LIMIT_WRAPPER,
    },
  );
  assert.equal(record.error, `${FILE_TOO_LARGE_ERROR}; ${FILE_TOO_LARGE_ERROR.replace('stdout', 'stderr')}`);
});

test('logs that cannot be opened are each an error, and the command still completes', { skip }, async (t) => {
  const { runJob, jobsDirectory } = createRunnerFixture(t);
  const { status, record } = await runJob(createShellArgv(`${LARGE_OUTPUT_SCRIPT} && exit 7`), {
    wrapper: [DENY_SYSCALL_PATH, 'new-write-only-files'],
  });
  const formatOpenError = (logName) =>
    `${join(jobsDirectory, record.job_id, logName)} could not be opened: No space left on device (os error 28)`;
  const error = `${formatOpenError('stdout.log')}; ${formatOpenError('stderr.log')}`;
  assertProperties({ status, ...record }, { status: 1, state: 'error', exit_code: 7, error });
});

test('an error takes precedence over a cancellation, whose signal is still recorded', async (t) => {
  const { startJob, workspace } = createRunnerFixture(t);
  const job = startJob(createShellArgv(`${LARGE_OUTPUT_SCRIPT}; : >output-written; ${WAIT_SCRIPT}`), {
    wrapper: FILE_SIZE_LIMIT_WRAPPER,
  });
  await waitUntil(() => fs.existsSync(join(workspace, 'output-written')), { description: 'the output is written' });
  job.child.kill('SIGINT');
  const { status, record } = await job.waitForResult();
  assertProperties(
    { status, ...record },
    { status: 1, state: 'error', cancellation_signal: 2, error: FILE_TOO_LARGE_ERROR },
  );
});

test('an error takes precedence over a timeout', { skip }, async (t) => {
  const options = { wrapper: [DENY_SYSCALL_PATH, 'new-write-only-files'], flags: ['--timeout-secs', '0.05'] };
  const { status, record } = await createRunnerFixture(t).runJob(['sleep', '60'], options);
  assertProperties({ status, ...record }, { status: 1, state: 'error', signal: 9 });
});

test('nothing runs when HOME and XDG_STATE_HOME are both unset', async (t) => {
  const { runCli, workspace } = createRunnerFixture(t);
  assert.deepEqual(
    await runCli(['run', '--', 'touch', 'ran'], { env: { HOME: undefined, XDG_STATE_HOME: undefined } }),
    {
      status: 1,
      stdout: '',
      stderr: "agent-runtime: set XDG_STATE_HOME or HOME to an absolute path, for the jobs' records\n",
    },
  );
  assert.deepEqual(fs.readdirSync(workspace), []);
});

test("nothing runs when the job's directory cannot be created", async (t) => {
  const { runJob, stateDirectory, jobsDirectory, workspace } = createRunnerFixture(t);
  writeText(join(stateDirectory, 'agent-runtime'), '');
  const { status, record } = await runJob(['touch', 'ran']);
  const error = `the job directory ${join(jobsDirectory, record.job_id)} could not be created: Not a directory (os error 20)`;
  assertProperties({ status, ...record }, { status: 1, state: 'error', error, started_at_ms: null, elapsed_ms: null });
  assert.deepEqual(fs.readdirSync(workspace), []);
});

test('a record that cannot be synced is not saved, and nothing runs', { skip }, async (t) => {
  const { runJob, jobsDirectory, workspace } = createRunnerFixture(t);
  const { status, record } = await runJob(['touch', 'ran'], { wrapper: [DENY_SYSCALL_PATH, 'fsync'] });
  assertProperties({ status, ...record }, { status: 1, state: 'error', started_at_ms: null });
  assert.match(record.error, /^the job could not be recorded: .*\(os error 5\)/);
  assert.deepEqual(fs.readdirSync(join(jobsDirectory, record.job_id)), []);
  assert.deepEqual(fs.readdirSync(workspace), []);
});

const SAVE_FAULTS = {
  'the job directory was removed': (jobDirectory) => fs.rmSync(jobDirectory, { recursive: true }),
  'result.json is a directory': (jobDirectory) => {
    fs.rmSync(join(jobDirectory, 'result.json'));
    fs.mkdirSync(join(jobDirectory, 'result.json'));
  },
};
for (const [name, injectFault] of Object.entries(SAVE_FAULTS)) {
  test(`a final save that fails because ${name} is reported once on stderr, and on stdout`, async (t) => {
    const { startJob, waitForOutput, releaseJobs, jobsDirectory } = createRunnerFixture(t);
    const job = startJob(createShellArgv(`echo ready; ${WAIT_SCRIPT}`));
    injectFault(join(jobsDirectory, await waitForOutput()));
    releaseJobs();
    const { status, record, stderr } = await job.waitForResult();
    assertProperties({ status, ...record }, { status: 1, state: 'error', exit_code: 0 });
    assert.match(record.error, /^the final result could not be saved: [^;]+$/);
    assert.deepEqual(stderr.split('\n').slice(1), [`agent-runtime: ${record.error}`, '']);
    assert.deepEqual(
      fs.readdirSync(jobsDirectory, { recursive: true }).filter((path) => path.includes('.tmp')),
      [],
    );
  });
}

for (const [streams, expectedStatus] of [
  [['stdout'], 1],
  [['stdout', 'stderr'], 1],
  [['stderr'], 0],
]) {
  test(`with a broken ${streams.join(' and ')} the CLI exits ${expectedStatus}, and the result is saved`, async (t) => {
    const { startJob, releaseJobs, readRecord, listJobIds, jobsDirectory } = createRunnerFixture(t);
    const job = startJob(['echo', 'kept'], { wrapper: createShellArgv(`${WAIT_SCRIPT}; exec "$@"`) });
    await Promise.all(streams.map((name) => once(job.child[name].destroy(), 'close')));
    releaseJobs();
    assert.equal((await job.closed).status, expectedStatus);
    const [jobId] = listJobIds();
    assertProperties(readRecord(jobId), { state: 'succeeded', error: null });
    assert.equal(readText(jobsDirectory, jobId, 'stdout.log'), 'kept\n');
  });
}
