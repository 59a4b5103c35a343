// `agent-runtime list`, `show`, `logs` and `prune`.
import assert from 'node:assert/strict';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { waitUntil } from '../support/async.mjs';
import { getFixturePath, readText, writeText } from '../support/files.mjs';
import { assertProperties } from '../support/objects.mjs';
import { WAIT_SCRIPT, createRunnerFixture, createShellArgv } from '../support/runner.mjs';
import { isRoot, rerunAsUnprivilegedUser } from '../support/users.mjs';

rerunAsUnprivilegedUser(import.meta.url);

const V1_RECORD = JSON.parse(readText(getFixturePath('runner/result-v1.json')));
const RUNNER_DIED_FIELDS = { state: 'error', error: 'the runner died before the job ended' };

/** Returns the result of a CLI invocation that exits with code 0. */
const createSuccessResult = (stdout, stderr = '') => ({ status: 0, stdout, stderr });

async function parseJsonOutput(cliResultPromise) {
  const { stdout } = await cliResultPromise;
  return JSON.parse(stdout);
}

/** Writes a version 1 record for `jobId` in `jobsDirectory`, with the fields in `overrides` replaced. */
function writeJobRecord(jobsDirectory, jobId, overrides) {
  const record = { ...V1_RECORD, job_id: jobId, ...overrides };
  writeText(join(jobsDirectory, jobId, 'result.json'), JSON.stringify(record));
}

test('before any job, there is nothing to list or prune, and nothing is created', async (t) => {
  const { runCli, stateDirectory } = createRunnerFixture(t);
  assert.deepEqual(await runCli(['list']), createSuccessResult(''));
  assert.deepEqual(await runCli(['list', '--json']), createSuccessResult('[]\n'));
  assert.deepEqual(await runCli(['prune']), createSuccessResult(''));
  assert.deepEqual(fs.readdirSync(stateDirectory), []);
});

test('list prints one line for each job, oldest first, and show prints the record', async (t) => {
  const { runJob, runCli } = createRunnerFixture(t);
  const { record: firstRecord } = await runJob(['echo', 'two\nlines\x1b[2J']);
  const { record: secondRecord } = await runJob(['false']);
  const expectedListing = `${firstRecord.job_id}  succeeded  ["echo", "two\\nlines\\u{1b}[2J"]\n${secondRecord.job_id}  failed     ["false"]\n`;
  assert.deepEqual(await runCli(['list']), createSuccessResult(expectedListing));
  assert.deepEqual(await parseJsonOutput(runCli(['list', '--json'])), [firstRecord, secondRecord]);
  assert.deepEqual(await parseJsonOutput(runCli(['show', secondRecord.job_id])), secondRecord);
});

test('a version 1 result.json is still readable', async (t) => {
  const { runCli, jobsDirectory } = createRunnerFixture(t);
  writeText(join(jobsDirectory, V1_RECORD.job_id, 'result.json'), readText(getFixturePath('runner/result-v1.json')));
  writeText(join(jobsDirectory, V1_RECORD.job_id, 'stdout.log'), 'building\n');
  assertProperties(await parseJsonOutput(runCli(['show', V1_RECORD.job_id])), V1_RECORD);
  const [listedRecord] = await parseJsonOutput(runCli(['list', '--json']));
  assertProperties(listedRecord, V1_RECORD);
  assert.deepEqual(await runCli(['logs', V1_RECORD.job_id, '--follow']), createSuccessResult('building\n'));
  assert.deepEqual(await runCli(['prune']), createSuccessResult(`${V1_RECORD.job_id}\n`));
});

const UNREADABLE_RECORDS = {
  'is truncated': ['{"version": 1', /^agent-runtime: the record of job 1-a is corrupt: .*\n$/],
  'is of a later version': [JSON.stringify({ ...V1_RECORD, version: 2 }), /job 1-a is from a newer release\n$/],
  'is of a later version with a new state': [
    JSON.stringify({ ...V1_RECORD, version: 2, state: 'paused' }),
    /newer release\n$/,
  ],
};
for (const [name, [content, messagePattern]] of Object.entries(UNREADABLE_RECORDS)) {
  test(`a record that ${name} is reported, and other jobs are still listed`, async (t) => {
    const { runCli, jobsDirectory } = createRunnerFixture(t);
    writeText(join(jobsDirectory, '1-a/result.json'), content);
    writeJobRecord(jobsDirectory, '2-b');
    const showResult = await runCli(['show', '1-a']);
    assertProperties(showResult, { status: 1, stdout: '' });
    assert.match(showResult.stderr, messagePattern);
    const listResult = await runCli(['list', '--json']);
    const listedJobIds = JSON.parse(listResult.stdout).map((job) => job.job_id);
    assert.deepEqual(listedJobIds, ['2-b']);
    assert.equal(listResult.stderr, showResult.stderr);
  });
}

for (const command of [['show'], ['logs'], ['logs', '--follow']]) {
  test(`${command.join(' ')} rejects an unknown job ID and a path`, async (t) => {
    const { runCli, jobsDirectory, outsideDirectory } = createRunnerFixture(t);
    writeJobRecord(jobsDirectory, '../sibling');
    writeJobRecord(jobsDirectory, '.');
    writeJobRecord(outsideDirectory, '.');
    for (const jobId of ['1-a', '../sibling', '.', '', outsideDirectory]) {
      assert.deepEqual(await runCli([...command, jobId]), {
        status: 1,
        stdout: '',
        stderr: `agent-runtime: there is no job ${jobId}\n`,
      });
    }
  });
}

test('logs prints the current output, and --follow prints each stream once until the job ends', async (t) => {
  const { startJob, spawnCli, runCli, waitForOutput, releaseJobs } = createRunnerFixture(t);
  startJob(createShellArgv(`echo early; ${WAIT_SCRIPT}; echo late; printf oops >&2; exit 3`));
  const jobId = await waitForOutput();
  assert.deepEqual(await runCli(['logs', jobId]), createSuccessResult('early\n'));
  const followProcess = spawnCli(['logs', jobId, '--follow']);
  await waitUntil(() => followProcess.output.stdout === 'early\n', {
    description: 'logs --follow has printed the first line',
  });
  releaseJobs();
  assert.deepEqual(await followProcess.closed, createSuccessResult('early\nlate\n', 'oops'));
  assert.deepEqual(await runCli(['logs', jobId]), createSuccessResult('early\nlate\n', 'oops'));
});

test('logs passes bytes through unchanged', async (t) => {
  const { runJob, runCli, workspace } = createRunnerFixture(t);
  const { record } = await runJob(['printf', '\\377\\000\\r\\n']);
  await runCli(['logs', record.job_id], { wrapper: createShellArgv('exec "$@" >copy') });
  assert.deepEqual([...fs.readFileSync(join(workspace, 'copy'))], [255, 0, 13, 10]);
});

for (const runner of ['the CLI', 'Node']) {
  test(`once ${runner} is killed, its job is reported as an error, --follow ends, and prune removes it`, async (t) => {
    const { startJob, spawnHost, spawnCli, runCli, waitForOutput } = createRunnerFixture(t);
    const argv = createShellArgv(`echo ready; ${WAIT_SCRIPT}`);
    const { child, closed } = runner === 'Node' ? spawnHost({ argv }) : startJob(argv);
    const jobId = await waitForOutput();
    assertProperties(await parseJsonOutput(runCli(['show', jobId])), { state: 'running', error: null });
    const followProcess = spawnCli(['logs', '-f', jobId]);
    await waitUntil(() => followProcess.output.stdout, { description: 'logs --follow has printed the first line' });
    child.kill('SIGKILL');
    await closed;
    assert.deepEqual(await followProcess.closed, createSuccessResult('ready\n'));
    assertProperties(await parseJsonOutput(runCli(['show', jobId])), RUNNER_DIED_FIELDS);
    const listResult = await runCli(['list']);
    assert.deepEqual(listResult.stdout.split(/ +/, 2), [jobId, 'error']);
    assert.deepEqual(await runCli(['prune']), createSuccessResult(`${jobId}\n`));
  });
}

test('a job that was left queued is reported as an error', async (t) => {
  const { runCli, jobsDirectory } = createRunnerFixture(t);
  writeJobRecord(jobsDirectory, '1-a', { state: 'queued' });
  assertProperties(await parseJsonOutput(runCli(['show', '1-a'])), RUNNER_DIED_FIELDS);
});

test('prune removes the jobs that have ended, and keeps a running job, even if its runner is stopped', async (t) => {
  const { runJob, startJob, runCli, waitForOutput, releaseJobs, listJobIds } = createRunnerFixture(t);
  const { record } = await runJob(['true']);
  const job = startJob(createShellArgv(`echo ready; ${WAIT_SCRIPT}`));
  const jobId = await waitForOutput(2);
  job.child.kill('SIGSTOP');
  assert.deepEqual(await runCli(['prune']), createSuccessResult(`${record.job_id}\n`));
  assert.deepEqual(listJobIds(), [jobId]);
  job.child.kill('SIGCONT');
  releaseJobs();
  assertProperties(await job.waitForResult(), { status: 0, jobStdout: 'ready\n' });
});

test('prune --older-than-secs keeps recent jobs, and any prune keeps a job that is being created', async (t) => {
  const { runJob, runCli, jobsDirectory, listJobIds } = createRunnerFixture(t);
  const { record } = await runJob(['true']);
  writeJobRecord(jobsDirectory, '1-old');
  for (const jobId of ['1-abandoned', '1-new']) fs.mkdirSync(join(jobsDirectory, jobId));
  for (const jobId of ['1-old', '1-abandoned']) fs.utimesSync(join(jobsDirectory, jobId), 1000, 1000);
  assert.deepEqual(await runCli(['prune', '--older-than-secs', '3600']), createSuccessResult('1-abandoned\n1-old\n'));
  assert.deepEqual(await runCli(['prune']), createSuccessResult(`${record.job_id}\n`));
  assert.deepEqual(listJobIds(), ['1-new']);
});

test('prune does not follow symlinks out of the jobs directory', async (t) => {
  const { runCli, jobsDirectory, outsideDirectory } = createRunnerFixture(t);
  writeJobRecord(outsideDirectory, '.');
  writeJobRecord(jobsDirectory, '1-a');
  for (const path of ['1-a/link', '2-b']) fs.symlinkSync(outsideDirectory, join(jobsDirectory, path));
  assert.deepEqual(await runCli(['prune']), createSuccessResult('1-a\n'));
  assert.deepEqual(fs.readdirSync(outsideDirectory), ['result.json']);
});

// Root bypasses directory permissions, so this test runs only as an unprivileged user.
if (!isRoot) {
  test('prune reports a job that it cannot remove, and removes and prints the others', async (t) => {
    const { runCli, jobsDirectory, listJobIds } = createRunnerFixture(t);
    for (const jobId of ['1-a', '2-b', '3-c']) writeJobRecord(jobsDirectory, jobId);
    fs.chmodSync(join(jobsDirectory, '2-b'), 0o500);
    const { status, stdout, stderr } = await runCli(['prune']);
    assert.deepEqual([status, stdout, listJobIds()], [1, '1-a\n3-c\n', ['2-b']]);
    assert.match(stderr, /2-b/);
  });
}
