// No process outlives its job, regardless of how the job or its host terminates.
import assert from 'node:assert/strict';
import * as fs from 'node:fs';
import { test } from 'node:test';

import { waitUntil } from '../support/async.mjs';
import { getFixturePath } from '../support/files.mjs';
import { assertProperties } from '../support/objects.mjs';
import {
  WAIT_SCRIPT,
  createRunnerFixture,
  createShellArgv,
  isAlive,
  skipUnlessLinux,
  skipUnlessSandbox,
} from '../support/runner.mjs';
import { rerunAsUnprivilegedUser } from '../support/users.mjs';

rerunAsUnprivilegedUser(import.meta.url);

/** Waits until fixtures/runner/tree.mjs has started all of its processes, and returns their pids. */
async function waitForTreePids({ waitForOutput, readLog }) {
  const pids = JSON.parse(readLog(await waitForOutput()));
  assert.deepEqual(pids.map(isAlive), [true, true, true, true]);
  return pids;
}

function waitForProcessesToExit(pids) {
  return waitUntil(() => !pids.some(isAlive), { description: `processes ${pids} have exited` });
}

// The source is passed as text, because a sandboxed command cannot read the checkout.
const TREE_SOURCE = fs.readFileSync(getFixturePath('runner/tree.mjs'), 'utf8');

const PROCESS_TREES = {
  'a process group': { mode: 'group', sandbox: false, skip: false },
  'a tree that called setsid': { mode: 'setsid', sandbox: false, skip: skipUnlessLinux('following setsid') },
  'a sandboxed tree that called setsid': { mode: 'setsid', sandbox: true, skip: skipUnlessSandbox() },
};

const GRACEFUL_TERMINATIONS = {
  'a normal exit': { expectedStatus: 0, terminateJob: ({ fixture }) => fixture.releaseJobs() },
  SIGINT: { expectedStatus: 130, terminateJob: ({ child }) => child.kill('SIGINT') },
  "SIGTERM to the CLI's process group": {
    expectedStatus: 143,
    terminateJob: ({ child }) => process.kill(-child.pid, 'SIGTERM'),
  },
};

const ABRUPT_TERMINATIONS = {
  'SIGKILL to the CLI': { host: 'cli', terminateHost: (child) => child.kill('SIGKILL') },
  "SIGKILL to the CLI's process group": { host: 'cli', terminateHost: (child) => process.kill(-child.pid, 'SIGKILL') },
  'SIGHUP to the CLI': { host: 'cli', terminateHost: (child) => child.kill('SIGHUP') },
  'SIGKILL to Node': { host: 'node', terminateHost: (child) => child.kill('SIGKILL') },
  'process.exit()': { host: 'node', terminateHost: (child) => child.stdin.write('exit') },
};

for (const [tree, { mode, sandbox, skip }] of Object.entries(PROCESS_TREES)) {
  const argv = [process.execPath, '--input-type=module', '--eval', TREE_SOURCE, mode];
  const flags = sandbox ? ['--sandbox', '--allow-read', process.execPath] : [];
  const options = { sandbox: sandbox && { allowRead: [process.execPath] } };
  const startCliJob = (fixture) => fixture.startJob(argv, { flags, detached: true });
  const startNodeJob = (fixture) => fixture.spawnHost({ argv, options });

  for (const [cause, { expectedStatus, terminateJob }] of Object.entries(GRACEFUL_TERMINATIONS)) {
    test(`after ${cause}, ${tree} exits before the CLI does`, { skip }, async (t) => {
      const fixture = createRunnerFixture(t);
      const job = startCliJob(fixture);
      const pids = await waitForTreePids(fixture);
      terminateJob({ fixture, child: job.child });
      assert.equal((await job.waitForResult()).status, expectedStatus);
      assert.deepEqual(pids.filter(isAlive), []);
      assert.deepEqual(fs.readdirSync(fixture.tempDirectory), []);
    });
  }

  test(`after a timeout, ${tree} exits before the CLI does`, { skip }, async (t) => {
    const { runJob } = createRunnerFixture(t);
    // Under load, the timeout can expire before the tree prints its pids, so it doubles on each attempt.
    let printedPids = '';
    for (let timeoutSeconds = 0.25; !printedPids; timeoutSeconds *= 2) {
      const { status, jobStdout } = await runJob(argv, { flags: [...flags, `--timeout-secs=${timeoutSeconds}`] });
      assert.equal(status, 124);
      printedPids = jobStdout;
    }
    assert.deepEqual(JSON.parse(printedPids).map(isAlive), [false, false, false, false]);
  });

  for (const [cause, { host, terminateHost }] of Object.entries(ABRUPT_TERMINATIONS)) {
    test(`after ${cause}, ${tree} exits`, { skip }, async (t) => {
      const fixture = createRunnerFixture(t);
      const { child, closed } = host === 'cli' ? startCliJob(fixture) : startNodeJob(fixture);
      const pids = await waitForTreePids(fixture);
      terminateHost(child);
      await Promise.all([closed, waitForProcessesToExit(pids)]);
    });
  }

  test(`after an abort, ${tree} exits and Node exits normally`, { skip }, async (t) => {
    const fixture = createRunnerFixture(t);
    const { child, closed } = startNodeJob(fixture);
    const pids = await waitForTreePids(fixture);
    child.stdin.write('abort');
    const { status, stdout } = await closed;
    assert.equal(status, 0);
    assert.equal(JSON.parse(stdout).state, 'cancelled');
    assert.deepEqual(pids.filter(isAlive), []);
  });

  test(`after worker.terminate(), ${tree} exits, its job ends, and Node continues`, { skip }, async (t) => {
    const fixture = createRunnerFixture(t);
    const { child, closed } = fixture.spawnHost({ argv, options, inWorker: true });
    const pids = await waitForTreePids(fixture);
    child.stdin.write('terminate');
    await waitForProcessesToExit(pids);
    const [jobId] = fixture.listJobIds();
    async function hasJobEnded() {
      const { stdout } = await fixture.runCli(['show', jobId]);
      return JSON.parse(stdout).state !== 'running';
    }
    await waitUntil(hasJobEnded, { description: 'the job has ended' });
    assert.equal(isAlive(child.pid), true);
    child.stdin.end();
    assert.deepEqual(await closed, { status: 0, stdout: '', stderr: '' });
  });
}

test("one job's cleanup does not kill another job's processes", async (t) => {
  const fixture = createRunnerFixture(t);
  const job = fixture.startJob([process.execPath, getFixturePath('runner/tree.mjs')]);
  const pids = await waitForTreePids(fixture);
  assert.equal((await fixture.runJob(createShellArgv('sleep 60 &'))).status, 0);
  assert.deepEqual(pids.filter(isAlive), pids);
  fixture.releaseJobs();
  assert.equal((await job.waitForResult()).status, 0);
});

test('a descendant that prints continuously does not delay the job result', async (t) => {
  const { record, jobStderr } = await createRunnerFixture(t).runJob(createShellArgv('yes & echo $! >&2'));
  assert.equal(record.state, 'succeeded');
  assert.equal(isAlive(Number(jobStderr)), false);
});

test('pipes that are open outside the job do not delay its result', { skip: skipUnlessLinux('/proc') }, async (t) => {
  const { startJob, waitForOutput, readLog, releaseJobs } = createRunnerFixture(t);
  const job = startJob(createShellArgv(`echo $$; ${WAIT_SCRIPT}; echo last >&2`));
  const pid = Number(readLog(await waitForOutput()));
  const pipeDescriptors = [1, 2].map((descriptor) => fs.openSync(`/proc/${pid}/fd/${descriptor}`, 'w'));
  for (const descriptor of pipeDescriptors) t.after(() => fs.closeSync(descriptor));
  releaseJobs();
  assertProperties(await job.waitForResult(), { status: 0, jobStderr: 'last\n' });
});

test("a job's supervisor process exits when the CLI is killed", async (t) => {
  const { startJob, waitForOutput, readLog } = createRunnerFixture(t);
  const job = startJob(createShellArgv(`echo $PPID; ${WAIT_SCRIPT}`));
  const supervisorPid = Number(readLog(await waitForOutput()));
  job.child.kill('SIGKILL');
  await waitForProcessesToExit([supervisorPid]);
});

test('if the supervisor process is killed, the job state is error and its process group exits', async (t) => {
  const { startJob, waitForOutput, readLog } = createRunnerFixture(t);
  const job = startJob(createShellArgv('sleep 60 & echo "[$PPID, $$, $!]"; wait'));
  const [supervisorPid, ...groupPids] = JSON.parse(readLog(await waitForOutput()));
  process.kill(supervisorPid, 'SIGKILL');
  const { status, record } = await job.waitForResult();
  const error = 'the process that watches over the command was killed or stopped';
  assertProperties({ status, ...record }, { status: 1, state: 'error', error });
  await waitForProcessesToExit(groupPids);
});
