// Starts `agent-runtime` in per-test directories, and inspects its jobs through their files.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { waitUntil } from './async.mjs';
import { getFixturePath, readText, writeText } from './files.mjs';

export const RUNNER_PATH = fileURLToPath(new URL('../../native/agent-runtime', import.meta.url));
export const MIB = 1 << 20;

/** A shell script that blocks until the test calls `releaseJobs()` or the workspace is removed. */
export const WAIT_SCRIPT = 'while [ ! -e go ] && [ -d "$PWD" ]; do sleep 0.02; done';

export const createShellArgv = (script, ...args) => ['sh', '-c', script, 'sh', ...args];

/** Returns a test's `skip` option: false on Linux, and otherwise a reason that names `feature`. */
export const skipUnlessLinux = (feature) => process.platform !== 'linux' && `${feature} needs Linux`;

/** Returns a test's `skip` option: false if the kernel supports the sandbox, and otherwise the reason. */
export function skipUnlessSandbox() {
  if (process.platform !== 'linux') return 'the sandbox needs Linux';
  const [major, minor] = readText('/proc/sys/kernel/osrelease').split('.').map(Number);
  return major * 100 + minor < 602 && 'the sandbox needs Linux 6.2';
}

/** Returns true if process `pid` exists and is not a zombie. */
export function isAlive(pid) {
  try {
    process.kill(pid, 0);
    return process.platform !== 'linux' || !/\) Z /.test(readText(`/proc/${pid}/stat`));
  } catch {
    return false;
  }
}

/** Compiles fixtures/runner/deny-syscall.rs and returns its path. Reuses `DENY_SYSCALL_PATH` from a parent test run. */
export function buildDenySyscall() {
  if (process.env.DENY_SYSCALL_PATH || process.platform !== 'linux') return process.env.DENY_SYSCALL_PATH;
  // The unprivileged user must be able to execute it.
  const directory = fs.mkdtempSync('/tmp/deny-syscall-');
  process.on('exit', () => fs.rmSync(directory, { recursive: true }));
  const program = join(directory, 'deny-syscall');
  execFileSync('rustc', ['--edition=2021', '-o', program, getFixturePath('runner/deny-syscall.rs')]);
  for (const path of [directory, program]) fs.chmodSync(path, 0o755);
  return program;
}

/** Creates home, workspace, state, temporary and outside directories, and functions that run programs in them. */
export function createRunnerFixture(t) {
  const root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'runner-')));
  function createSubdirectory(name) {
    const path = join(root, name);
    fs.mkdirSync(path);
    return path;
  }
  const home = createSubdirectory('home');
  const workspace = createSubdirectory('workspace');
  const stateDirectory = createSubdirectory('state');
  const tempDirectory = createSubdirectory('tmp');
  const outsideDirectory = createSubdirectory('outside');
  const jobsDirectory = join(stateDirectory, 'agent-runtime/jobs');
  const env = { PATH: process.env.PATH, HOME: home, XDG_STATE_HOME: stateDirectory, TMPDIR: tempDirectory };
  const processes = [];
  t.after(async () => {
    for (const { child } of processes) child.kill('SIGKILL');
    await Promise.allSettled(processes.map(({ closed }) => closed));
    execFileSync('chmod', ['-R', 'u+rwX', root]);
    fs.rmSync(root, { recursive: true, maxRetries: 5 });
  });

  function spawnProcess([program, ...args], options = {}) {
    const child = spawn(program, args, { cwd: workspace, ...options, env: { ...env, ...options.env } });
    const output = { stdout: '', stderr: '' };
    for (const stream of Object.keys(output)) {
      child[stream]?.setEncoding('utf8').on('data', (text) => {
        output[stream] += text;
      });
    }
    const closed = once(child, 'close').then(([status, signal]) => ({ status: status ?? signal, ...output }));
    processes.push({ child, closed });
    return { child, output, closed };
  }

  /** `wrapper` is the argv of a program that execs its remaining arguments. */
  function spawnCli(args, { wrapper = [], ...options } = {}) {
    return spawnProcess([...wrapper, RUNNER_PATH, ...args], options);
  }

  function readLog(jobId, stream = 'stdout') {
    const path = join(jobsDirectory, jobId, `${stream}.log`);
    return fs.existsSync(path) ? readText(path) : null;
  }

  const listJobIds = () => (fs.existsSync(jobsDirectory) ? fs.readdirSync(jobsDirectory).sort() : []);

  /** Starts a job. `waitForResult()` resolves to the CLI's status and stderr, its printed record, and the job's logs. */
  function startJob(argv, { flags = [], ...options } = {}) {
    const job = spawnCli(['run', ...flags, '--', ...argv], options);
    async function waitForResult() {
      const { status, stdout, stderr } = await job.closed;
      assert.ok(stdout, `agent-runtime printed no record. stderr: ${stderr}`);
      const record = JSON.parse(stdout);
      return { status, stderr, record, jobStdout: readLog(record.job_id), jobStderr: readLog(record.job_id, 'stderr') };
    }
    return { ...job, waitForResult };
  }

  /** Waits until there are `jobCount` jobs and the newest has printed a complete line. Resolves to that job's id. */
  function waitForOutput(jobCount = 1) {
    function findJobWithOutput() {
      const jobIds = listJobIds();
      if (jobIds.length < jobCount) return undefined;
      const newestId = jobIds.at(-1);
      return readLog(newestId)?.endsWith('\n') ? newestId : undefined;
    }
    return waitUntil(findJobWithOutput, { description: 'the job has printed a line' });
  }

  return {
    root,
    home,
    workspace,
    stateDirectory,
    tempDirectory,
    outsideDirectory,
    jobsDirectory,
    env,
    spawnProcess,
    spawnCli,
    startJob,
    readLog,
    listJobIds,
    waitForOutput,
    runCli: (args, options) => spawnCli(args, options).closed,
    runJob: (argv, options) => startJob(argv, options).waitForResult(),
    /** Runs `job` through `runCommand` in a separate Node process. */
    spawnHost: (job) => spawnProcess([process.execPath, getFixturePath('runner/host.mjs'), JSON.stringify(job)]),
    readRecord: (jobId) => JSON.parse(readText(jobsDirectory, jobId, 'result.json')),
    releaseJobs: () => writeText(join(workspace, 'go'), ''),
  };
}
