// Runs one implementation on one workload in this process, verifies its output, and prints the metrics as JSON.
import assert from 'node:assert/strict';
import { generateOutputTokens, parseScript } from '../endpoint/script.mjs';
import { createToolOutput, toolSpecs } from './tools.mjs';
import { countUnits, WARM_UP_SCRIPT } from './workloads.mjs';

const WARM_UP_RUN_COUNT = 10;

const job = JSON.parse(process.argv[2]);
const { implementation, protocol, baseUrl, runs: runCount = 1, width: concurrency = 1 } = job;
const { outputBytes, warmUpScript = WARM_UP_SCRIPT } = job;
const script = parseScript(job.script);
const expectedOutput = generateOutputTokens(script).join('');
const toolOutput = createToolOutput(outputBytes);
const baselineRss = process.memoryUsage.rss();

let toolCallCount = 0;
async function executeTool(args) {
  assert.equal(args.limit, 5);
  toolCallCount++;
  return toolOutput;
}

const sumCpuTime = ({ user, system }) => user + system;
const readClocks = () => ({
  cpuUs: sumCpuTime(process.cpuUsage()),
  mainUs: sumCpuTime(process.threadCpuUsage()),
  wallMs: performance.now(),
});

async function runWorkload(runAgent) {
  let startedCount = 0;
  async function runWorker() {
    while (startedCount < runCount) {
      startedCount++;
      let streamedText = '';
      let deltaCount = 0;
      const output = await runAgent((text) => {
        if (!text) return;
        streamedText += text;
        deltaCount++;
      });
      assert.equal(output, expectedOutput);
      assert.equal(streamedText, expectedOutput);
      assert.equal(deltaCount, script.tokens);
    }
  }
  toolCallCount = 0;
  await Promise.all(Array.from({ length: concurrency }, runWorker));
  assert.equal(toolCallCount, runCount * script.turns);
}

let startClocks = readClocks();
const { prepareAgent } = await import(`../implementations/${implementation}.mjs`);

function prepareScriptedAgent(model) {
  const tools = toolSpecs.map((spec) => ({ ...spec, execute: executeTool }));
  return prepareAgent({ protocol, baseUrl, model, tools });
}

const runAgent = await prepareScriptedAgent(job.script);
if (!job.cold) {
  const runWarmUp = await prepareScriptedAgent(warmUpScript);
  for (let i = 0; i < WARM_UP_RUN_COUNT; i++) await runWarmUp(() => {});
  startClocks = readClocks();
}
await runWorkload(runAgent);
const endClocks = readClocks();

const unitCount = countUnits(job);
console.log(
  JSON.stringify({
    cpuUs: (endClocks.cpuUs - startClocks.cpuUs) / unitCount,
    mainUs: (endClocks.mainUs - startClocks.mainUs) / unitCount,
    wallMs: endClocks.wallMs - startClocks.wallMs,
    rssMb: (process.resourceUsage().maxRSS * 1024 - baselineRss) / 2 ** 20,
  }),
);
process.exit();
