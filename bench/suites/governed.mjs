import { resolveProductEntry } from '../lib/environment.mjs';
import { mapValues, parsePositiveInteger, printTable, reportMissedTargets } from '../lib/harness.mjs';
import { toolSpecs } from '../lib/tools.mjs';

const TURN_COUNT = 20;
const CPU_TARGET = 1.5;
// Linear growth for 10x the turns, plus a margin for the extra digits in turn numbers.
const GROWTH_TARGET = 10.5;
const RECORD_VARIANTS = {
  record: {},
  'with prompt text': { includePromptText: true },
  replayable: { includePromptText: true, replayable: true },
};

export const help = `what a policy and a record add to the "turns" workload, and how a record grows with its run
  The targets are at most ${CPU_TARGET}x the CPU time, and at most ${GROWTH_TARGET}x the bytes for 10x the turns.
  --runs <n>          runs in a sample (20)
  --check             exit 1 if a target is missed`;

export const options = {
  runs: { type: 'string', default: '20' },
  check: { type: 'boolean' },
};

async function measureCpuTime(entry, runCount, harness) {
  const workload = { script: `turns=${TURN_COUNT},tokens=20`, runs: runCount, width: 1, per: 'turn' };
  const metrics = await harness.compareJobs({
    plain: { implementation: 'product', workload },
    'policy and record': { implementation: 'governed', workload: { ...workload, entry } },
    'policy and replayable record': { implementation: 'governed', workload: { ...workload, entry, replayable: true } },
  });
  return mapValues(metrics, (row) => ({ ...row, vsPlain: row.cpuUs / metrics.plain.cpuUs }));
}

async function measureRecordSize({ allow, createAgent, run, tool }, turnCount, recordOptions) {
  const toolCall = { type: 'tool_call', name: toolSpecs[0].name, arguments: { query: 'record', limit: 5 } };
  let requestCount = 0;
  function streamResponse() {
    requestCount++;
    const event = requestCount <= turnCount ? toolCall : { type: 'text', text: 'Done.' };
    return [event, { type: 'finish' }];
  }
  const agent = createAgent({
    provider: { stream: streamResponse },
    model: 'scripted',
    instructions: 'Answer briefly.',
    tools: toolSpecs.map((spec) => tool({ ...spec, execute: () => 'match: "record" found\n'.repeat(5) })),
  });
  let byteCount;
  await run(agent, 'Go.', {
    maxTurns: turnCount + 1,
    policies: { toolPolicy: () => allow('it only reads') },
    record: {
      ...recordOptions,
      sink(record) {
        byteCount = Buffer.byteLength(JSON.stringify(record));
      },
    },
  });
  return byteCount;
}

async function measureRecordGrowth(entry) {
  const product = await import(entry);
  const table = {};
  for (const [name, recordOptions] of Object.entries(RECORD_VARIANTS)) {
    const bytesAt1x = await measureRecordSize(product, TURN_COUNT, recordOptions);
    const bytesAt10x = await measureRecordSize(product, 10 * TURN_COUNT, recordOptions);
    table[name] = { bytesAt1x, bytesAt10x, growth: bytesAt10x / bytesAt1x };
  }
  return table;
}

export async function runSuite(values, harness) {
  const entry = resolveProductEntry(values.product);
  const cpuTable = await measureCpuTime(entry, parsePositiveInteger(values, 'runs'), harness);
  printTable('governed: cpuUs and mainUs per turn', cpuTable, 2);
  const sizeTable = await measureRecordGrowth(entry);
  printTable(`governed: a record as JSON, after ${TURN_COUNT} and ${10 * TURN_COUNT} turns`, sizeTable, 2);

  const missedTargets = [];
  if (cpuTable['policy and record'].vsPlain > CPU_TARGET) missedTargets.push('CPU time');
  if (Object.values(sizeTable).some(({ growth }) => growth > GROWTH_TARGET)) missedTargets.push('record size');
  reportMissedTargets(values, missedTargets);
}
