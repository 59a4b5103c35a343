// Runs one implementation on one feature in this process, verifies its output, and prints the CPU time per run as JSON.
import assert from 'node:assert/strict';
import { generateReport } from '../endpoint/payloads.mjs';
import { createToolArguments, generateOutputTokens, parseScript } from '../endpoint/script.mjs';
import { createToolOutput } from '../lib/tools.mjs';
import { cases } from './cases.mjs';

const WARM_UP_RUN_COUNT = 10;
// No run starts after this duration, so a slow implementation completes fewer than `runCount` runs.
const TIME_BUDGET_MS = 2000;

const { implementation, protocol, baseUrl, name, size, warmUpSize } = JSON.parse(process.argv[2]);
const { prepareAgent } = await import(`./implementations/${implementation}.mjs`);
const feature = cases[name];

const toolOutput = createToolOutput();
let currentResult;
const spies = {
  async executeTool(args) {
    currentResult.toolArguments.push(args);
    return toolOutput;
  },
  async runCheck() {
    currentResult.checkCount++;
    return true;
  },
};
const listeners = {
  onText(text) {
    currentResult.streamedText += text;
  },
  onPartial(partialOutput) {
    currentResult.partialOutput = partialOutput;
  },
};

/** Returns a function that executes one run at `inputSize` and returns its output and recorded calls. */
function prepareCase(inputSize) {
  const prepareCaseAgent = () => prepareAgent(feature.buildSpec(inputSize, spies), { protocol, baseUrl });
  const runSharedAgent = feature.createsAgentPerRequest ? undefined : prepareCaseAgent();
  return async () => {
    currentResult = { toolArguments: [], checkCount: 0, streamedText: '' };
    const runAgent = runSharedAgent ?? prepareCaseAgent();
    currentResult.output = await runAgent(listeners);
    return currentResult;
  };
}

function verifyResults(results) {
  const { model, outputSchema, readMode } = feature.buildSpec(size, spies);
  const script = parseScript(model);
  const expectedOutput = outputSchema ? generateReport(script.size) : generateOutputTokens(script).join('');
  const { executionCount = 0, checkCount = 0 } = feature.getExpectedCalls?.(size) ?? {};
  for (const result of results) {
    assert.deepEqual(result.output, expectedOutput);
    assert.equal(result.toolArguments.length, executionCount);
    assert.equal(result.checkCount, checkCount);
    if (!outputSchema) assert.equal(result.streamedText, expectedOutput);
    if (readMode === 'partial') assert.deepEqual(result.partialOutput, expectedOutput);
    if (script.args === 'file') {
      assert.deepEqual(result.toolArguments, [createToolArguments(script, 0)]);
    } else {
      for (const args of result.toolArguments) assert.equal(args.limit, 5);
    }
  }
}

const runCase = prepareCase(size);
const runWarmUp = prepareCase(warmUpSize);
for (let i = 0; i < WARM_UP_RUN_COUNT; i++) await runWarmUp();

const results = [];
const startUsage = process.cpuUsage();
const deadline = performance.now() + TIME_BUDGET_MS;
do {
  results.push(await runCase());
} while (results.length < feature.runCount && performance.now() < deadline);
const { user, system } = process.cpuUsage(startUsage);

// Verification is excluded from the measurement: comparing 1 MB of output can use more CPU time than the run.
verifyResults(results);
console.log(JSON.stringify({ cpuMs: (user + system) / 1000 / results.length }));
process.exit();
