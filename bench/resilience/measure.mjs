// Starts all runs of one implementation at once, and prints how many returned the expected output, as JSON.
const { implementation, protocol, baseUrl, script, runCount, tools, toolOutput, expected } = JSON.parse(
  process.argv[2],
);
const { prepareAgent } = await import(`../implementations/${implementation}.mjs`);

let toolCallCount = 0;
async function executeTool() {
  toolCallCount++;
  return toolOutput;
}

const runAgent = await prepareAgent({
  protocol,
  baseUrl,
  model: script,
  tools: tools.map((spec) => ({ ...spec, execute: executeTool })),
});

// Failed runs are expected, and the AI SDK logs a stack trace for each.
console.error = () => {};
const results = await Promise.allSettled(Array.from({ length: runCount }, () => runAgent(() => {})));
const completedCount = results.filter(({ value }) => value === expected.output).length;
console.log(JSON.stringify({ completedCount, toolCallCount }));
process.exit();
