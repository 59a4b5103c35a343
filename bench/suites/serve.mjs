import { installPeers, resolveBenchPath } from '../lib/environment.mjs';
import { mapValues, parsePositiveInteger, printTable, reportMissedTargets } from '../lib/harness.mjs';

const CPU_TARGET = 1 / 3;
const RETAINED_HEAP_TARGET_MB = 0.5;
/** 25 deltas per second for 8 seconds. */
const STREAMING_SCRIPT = 'turns=0,tokens=200,gap=40';
const STALLED_CLIENT_COUNT = 10;
const DELTA_LENGTH = 200;

export const help = `a chat service under many streaming clients, and under clients that stop reading
  Ours stores every run in a SQLite file; the AI SDK's streamText stores nothing. It needs 2 open files a client.
  A pause is the time between two chunks that a client receives; the model's own is 40 ms.
  The targets are at most a third of its CPU time, and at most ${RETAINED_HEAP_TARGET_MB} MB of heap for a client that has stopped.
  --clients <n>       clients that stream at once (1000)
  --answer-kb <n>     size of the unread response. It must overflow the sockets' buffers (8000)
  --check             exit 1 if a target is missed`;

export const options = {
  clients: { type: 'string', default: '1000' },
  'answer-kb': { type: 'string', default: '8000' },
  check: { type: 'boolean' },
};

function createJob(implementation, workload) {
  return { implementation, workload, nodeArgs: [resolveBenchPath('serve/measure.mjs')] };
}

export async function runSuite(values, harness) {
  const clientCount = parsePositiveInteger(values, 'clients');
  const responseKb = parsePositiveInteger(values, 'answer-kb');
  installPeers();
  const streamingWorkload = { name: 'streaming', script: STREAMING_SCRIPT, clientCount };
  const metrics = await harness.compareJobs({
    product: createJob('product', streamingWorkload),
    'ai-sdk': createJob('ai-sdk', streamingWorkload),
  });
  const cpuTable = mapValues(metrics, (row) => ({ ...row, vsAiSdk: row.cpuMs / metrics['ai-sdk'].cpuMs }));
  printTable(`serve: the service's process, for ${clientCount} clients of "${STREAMING_SCRIPT}"`, cpuTable, 2);

  const responseBytes = responseKb * 1000;
  const script = `turns=0,tokens=${Math.ceil(responseBytes / DELTA_LENGTH)},pad=${responseBytes}`;
  const stalledWorkload = { name: 'stalled', script, clientCount: STALLED_CLIENT_COUNT };
  const baselineWorkload = { ...stalledWorkload, readsImmediately: true };
  const memoryTable = await harness.compareJobs({
    'product, clients read': createJob('product', baselineWorkload),
    'product, clients stop': createJob('product', stalledWorkload),
    'ai-sdk, clients read': createJob('ai-sdk', baselineWorkload),
    'ai-sdk, clients stop': createJob('ai-sdk', stalledWorkload),
  });
  printTable(
    `serve: idle memory growth for each of ${STALLED_CLIENT_COUNT} clients of a ${responseKb} kB response, and the peak`,
    memoryTable,
    2,
  );

  const missedTargets = [];
  if (cpuTable.product.vsAiSdk > CPU_TARGET) missedTargets.push('CPU time');
  if (memoryTable['product, clients stop'].heapMb > RETAINED_HEAP_TARGET_MB) missedTargets.push('memory');
  reportMissedTargets(values, missedTargets);
}
