// The second worker loads the addon after the only thread that had loaded it has exited.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { Worker, isMainThread, parentPort } from 'node:worker_threads';
import runAgent from './run-agent.cjs';

async function runAgentInWorker() {
  const worker = new Worker(new URL(import.meta.url));
  const [[output]] = await Promise.all([once(worker, 'message'), once(worker, 'exit')]);
  return output;
}

if (isMainThread) {
  const output = await runAgentInWorker();
  assert.equal(await runAgentInWorker(), output);
  console.log(output);
} else {
  parentPort.postMessage(await runAgent(await import('coderun-agent')));
}
