// Worker processes that share one database file, for tests that kill or suspend them.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { openScenario } from '../fixtures/crash/scenario.mjs';
import { waitUntil } from './async.mjs';
import { getFixturePath, readText } from './files.mjs';

const WAIT_TIMEOUT_MS = 60_000;

/** Creates a database directory. The directory, its workers and its runtimes are cleaned up when test `t` ends. */
export function createCrashFixture(t) {
  const directory = mkdtempSync(join(tmpdir(), 'coderun-crash-'));
  const workers = [];
  const runtimes = [];
  t.after(async () => {
    for (const { child } of workers) child.kill('SIGKILL');
    await Promise.all([...workers.map(({ exited }) => exited), ...runtimes.map((runtime) => runtime.close())]);
    rmSync(directory, { recursive: true });
  });

  /** Starts `script` from fixtures/crash. `wrapper` is the argv of a program that execs its remaining arguments. */
  function spawnWorker(job, { wrapper = [], script = 'worker.mjs' } = {}) {
    const scriptPath = getFixturePath(`crash/${script}`);
    const [program, ...args] = [...wrapper, process.execPath, scriptPath, JSON.stringify({ directory, ...job })];
    const child = spawn(program, args, { env: { PATH: process.env.PATH }, stdio: ['ignore', 2, 2, 'ipc'] });
    const messages = [];
    child.on('message', (message) => messages.push(message));
    const worker = {
      child,
      waitUntilPaused: () => waitUntil(() => messages.includes('paused'), { timeoutMs: WAIT_TIMEOUT_MS }),
      exited: once(child, 'close').then(([, signal]) => (signal ? { signal } : messages.at(-1))),
    };
    workers.push(worker);
    return worker;
  }

  /** Opens the workers' scenario in this process. */
  async function openInProcess(afterStep) {
    const scenario = await openScenario(directory, afterStep);
    runtimes.push(scenario.runtime);
    return scenario;
  }
  return { directory, spawnWorker, openScenario: openInProcess };
}

/** Sends SIGSTOP to `child`. On Linux, also waits until the process has stopped. */
export async function suspendProcess(child) {
  child.kill('SIGSTOP');
  if (process.platform !== 'linux') return;
  await waitUntil(() => /\) T /.test(readText(`/proc/${child.pid}/stat`)), { timeoutMs: WAIT_TIMEOUT_MS });
}
