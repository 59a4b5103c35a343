// One process of a service. The parent calls its runtime over IPC: `{ id, method: 'agent.run', args }`.
import { createRuntime } from 'coderun-agent';
import { openLedger } from './ledger.mjs';
import { PRIVATE_TEXT, createAgents } from './test-agent.mjs';

const RECOVERY_INTERVAL_MS = 500;
const { directory, recovers, temporal, withoutAgents, ...config } = JSON.parse(process.argv[2]);
process.on('disconnect', () => process.exit());

const ledger = openLedger(directory);
const runtime = await createRuntime({ ...config, agents: withoutAgents ? [] : createAgents(ledger) });

async function resolveInterruptedCalls(runId) {
  const { interruptedToolCalls: calls } = await runtime.agent.get(runId);
  const outputs = calls.map((call) => ({ callId: call.call_id, ...ledger.resolveCall(call, { runId }) }));
  return outputs.length > 0 ? runtime.agent.resume(runId, outputs) : null;
}

const methodGroups = { ...runtime, ledger: { resolveInterruptedCalls } };
process.on('message', async ({ id, method, args }) => {
  const [groupName, methodName] = method.split('.');
  try {
    process.send({ id, value: await methodGroups[groupName][methodName](...args) });
  } catch ({ code, message }) {
    process.send({ id, error: { code, message } });
  }
});

if (recovers) setInterval(() => runtime.recover().catch(console.error), RECOVERY_INTERVAL_MS);
if (temporal) await runTemporalWorker(temporal);
else process.send({ ready: true });

async function runTemporalWorker({ address, taskQueue, codePath, settle, recheckMs }) {
  const { createActivities } = await import('coderun-agent/temporal');
  const { DefaultLogger, NativeConnection, Runtime, Worker } = await import('../../../scripts/services/packages.mjs');
  const forwardLog = ({ message, meta }) => process.send({ log: `${message}: ${meta?.error?.message}` });
  Runtime.install({ logger: new DefaultLogger('WARN', forwardLog) });
  const settleCallbacks = {
    ledger: ledger.resolveCall,
    retry: () => ({ retry: true }),
    reject: () => Promise.reject(new Error(`Lookup failed for ${PRIVATE_TEXT}.`)),
  };
  const connection = await NativeConnection.connect({ address });
  const activities = createActivities(runtime, {
    settle: settleCallbacks[settle],
    recheckMs,
    context: (run) => ({ run }),
  });
  const worker = await Worker.create({ connection, taskQueue, workflowBundle: { codePath }, activities });
  const stopped = worker.run();
  process.send({ ready: true });
  await stopped;
  await runtime.close();
  await connection.close();
  process.disconnect();
}
