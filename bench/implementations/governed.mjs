// The configuration of product.mjs plus a tool policy and a record. The job supplies `entry` and `replayable`.
import assert from 'node:assert/strict';

const { entry, replayable } = JSON.parse(process.argv[2]);
const { allow, createAgent, tool } = await import(entry);

export function prepareAgent({ protocol, baseUrl, model, tools }) {
  const agent = createAgent({
    provider: protocol,
    baseurl: baseUrl,
    apikey: 'none',
    model,
    instructions: 'Answer briefly.',
    maxIterations: 1000,
    tools: tools.map((spec) => tool(spec)),
    policies: { toolPolicy: ({ toolName }) => allow(`${toolName} only reads`) },
  });
  return async (onText) => {
    let record;
    const result = await agent.run('Go.', {
      onEvent(event) {
        if (event.type === 'stream') onText(event.chunk);
      },
      record: {
        replayable,
        sink(completedRecord) {
          record = completedRecord;
        },
      },
    });
    if (!result.success) throw new Error(result.error);
    assert.equal(record.policyDecisions.length, result.toolCalls.length);
    return result.content;
  };
}
