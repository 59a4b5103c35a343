// A service on one database: runtimes in this process, replicas in child processes, and their shared ledger.
import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createRuntime } from 'coderun-agent';
import { createCleanEnv } from '../../../scripts/live/processes.mjs';
import { createScratchDirectory } from '../../../scripts/services/local.mjs';
import { waitUntil } from '../../support/async.mjs';
import { openLedger } from './ledger.mjs';
import { createAgents } from './test-agent.mjs';

/** Test options that fail a test whose run hangs. */
export const TEST_TIMEOUT = { timeout: 180_000 };
export const WAIT_TIMEOUT_MS = 60_000;

/** Creates a tenant on `database`. Its runtimes are closed and its replicas are killed when test `t` ends. */
export function createServiceFixture(t, database) {
  const { directory, remove } = createScratchDirectory('ledger');
  const ledger = openLedger(directory);
  const principal = { tenantId: randomUUID(), userId: 'ada' };
  const cleanups = [];
  t.after(() => Promise.all(cleanups.map((cleanup) => cleanup())).finally(remove));
  return {
    ledger,
    principal,
    waitForEffect: (runId, toolName) =>
      waitUntil(() => ledger.getToolNames(runId).includes(toolName), { timeoutMs: WAIT_TIMEOUT_MS }),
    async openRuntime(config) {
      const runtime = await createRuntime({ database, principal, agents: createAgents(ledger), ...config });
      cleanups.push(runtime.close);
      return runtime;
    },
    async spawnReplica(options) {
      const replica = forkReplica({ database, principal, directory, ...options });
      cleanups.push(replica.kill);
      await replica.ready;
      return replica;
    },
  };
}

function forkReplica(options) {
  const child = fork(new URL('replica.mjs', import.meta.url), [JSON.stringify(options)], {
    env: createCleanEnv(),
    execArgv: [],
  });
  const logs = [];
  const resolversById = new Map();
  const exited = once(child, 'exit');
  const exitFailure = exited.then(([code, signal]) => {
    throw new Error(`The replica exited with ${signal ?? code}.`);
  });
  function waitForResponse(id) {
    const { promise, resolve } = Promise.withResolvers();
    resolversById.set(id, resolve);
    return Promise.race([exitFailure, promise]);
  }
  child.on('message', (message) => {
    if (message.log) logs.push(message.log);
    else resolversById.get(message.id)(message);
  });
  return {
    pid: child.pid,
    logs,
    exited,
    // The `ready` message has no `id`.
    ready: waitForResponse(undefined),
    async call(method, ...args) {
      const id = randomUUID();
      // A send error means that the replica has exited, which `waitForResponse` reports.
      child.send({ id, method, args }, () => {});
      const { value, error } = await waitForResponse(id);
      if (error) throw Object.assign(new Error(error.message), error);
      return value;
    },
    sendSignal: (name) => child.kill(name),
    kill() {
      child.kill('SIGKILL');
      return exited;
    },
  };
}

/** Discards the result of a call whose replica is about to be killed. */
export function ignoreRejection(promise) {
  promise.catch(() => {});
}
