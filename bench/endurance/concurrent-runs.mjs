// Starts `runCount` concurrent runs and prints the completion count and resource usage as JSON.
// The tool is a barrier: no call returns until every run has called it.
import { generateOutputTokens, parseScript } from '../endpoint/script.mjs';
import { createBenchAgent } from '../implementations/product.mjs';
import { createToolOutput, toolSpecs } from '../lib/tools.mjs';

const { protocol, baseUrl, script: model, runCount } = JSON.parse(process.argv[2]);
const expectedOutput = generateOutputTokens(parseScript(model)).join('');
const toolOutput = createToolOutput();

const pendingRunIds = new Set(Array.from({ length: runCount }, (_, i) => i));
const barrier = Promise.withResolvers();
function enterBarrier(runId) {
  pendingRunIds.delete(runId);
  if (pendingRunIds.size === 0) barrier.resolve(toolOutput);
  return barrier.promise;
}

const tools = toolSpecs.map((spec) => ({ ...spec, execute: (_, { context }) => enterBarrier(context.runId) }));
const agent = createBenchAgent({ protocol, baseUrl, model, tools });

let retryCount = 0;
function countRetries(event) {
  if (event.type === 'retry') retryCount++;
}

/** Returns an error message, or `undefined` if the run produced the expected output. */
async function runAgent(runId) {
  const result = await agent.run('Go.', { context: { runId }, onEvent: countRetries });
  // A run that failed before its tool call must not block the barrier.
  enterBarrier(runId);
  if (result.content === expectedOutput && result.toolCalls[0].output.content === toolOutput) return undefined;
  return result.error ?? 'The final output or the tool output differs from the expected value.';
}

const startTime = performance.now();
const results = await Promise.all([...pendingRunIds].map(runAgent));
const errors = results.filter(Boolean);
const { user, system } = process.cpuUsage();
for (const error of new Set(errors).values().take(5)) console.error(error);
console.log(
  JSON.stringify({
    completed: runCount - errors.length,
    retries: retryCount,
    wallS: (performance.now() - startTime) / 1000,
    cpuS: (user + system) / 1e6,
    peakRssMb: process.resourceUsage().maxRSS / 1024,
  }),
);
process.exit();
