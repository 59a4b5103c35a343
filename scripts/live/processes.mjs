import { spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

const STOP_GRACE_MS = 5000;
const processGroups = new Set();

// Kills every server and download when this process exits.
process.on('exit', () => {
  for (const pid of processGroups) signalGroup(pid, 'SIGKILL');
});
for (const [signal, code] of Object.entries({ SIGHUP: 129, SIGINT: 130, SIGTERM: 143 })) {
  process.on(signal, () => process.exit(code));
}

function signalGroup(pid, signal) {
  try {
    process.kill(-pid, signal);
  } catch (error) {
    // The group has exited. macOS returns EPERM while its members wait to be reaped.
    if (error.code !== 'ESRCH' && error.code !== 'EPERM') throw error;
  }
}

/** Starts a program in its own process group, so that stopping it also stops its children, such as Ollama's runner. */
export function startProcess(command, args, { output = 'inherit', ...options } = {}) {
  const child = spawn(command, args, { ...options, stdio: ['ignore', output, output], detached: true });
  if (child.pid) processGroups.add(child.pid);
  const exited = new Promise((resolve) => {
    child.once('error', (error) => resolve({ ok: false, reason: error.message }));
    child.once('exit', (code, signal) => {
      signalGroup(child.pid, 'SIGKILL');
      processGroups.delete(child.pid);
      resolve({ ok: code === 0, reason: signal ?? `exit code ${code}` });
    });
  });
  return {
    exited,
    isRunning: () => processGroups.has(child.pid),
    async stop() {
      if (processGroups.has(child.pid)) signalGroup(child.pid, 'SIGTERM');
      await Promise.race([exited, sleep(STOP_GRACE_MS, undefined, { ref: false })]);
      if (processGroups.has(child.pid)) signalGroup(child.pid, 'SIGKILL');
      await exited;
    },
  };
}

export async function runProcess(command, args, options) {
  const { ok, reason } = await startProcess(command, args, options).exited;
  if (!ok) throw new Error(`${command} ${args.join(' ')} failed (${reason}).`);
}

export function isOnPath(command) {
  return (process.env.PATH ?? '').split(delimiter).some((directory) => existsSync(join(directory, command)));
}

/** Filters the environment by an allow list, so that no provider key, base URL or proxy reaches a server or a test. */
export function createCleanEnv(overrides) {
  const allowedNames = [
    'PATH',
    'HOME',
    'TMPDIR',
    'LANG',
    'TERM',
    'CI',
    'NO_COLOR',
    'LD_LIBRARY_PATH',
    'RUST_BACKTRACE',
  ];
  return {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => allowedNames.includes(name))),
    ...overrides,
  };
}
