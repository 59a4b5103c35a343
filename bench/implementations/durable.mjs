// This package's durable runtime with default settings. The job supplies `entry`, and `directory` or `database`.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';

const { entry, directory, database, allowsFailures } = JSON.parse(process.argv[2]);
const { createAgent, createRuntime, tool } = await import(entry);

export async function prepareAgent({ protocol, baseUrl, model, tools }) {
  const agent = createAgent({
    name: 'bench',
    provider: protocol,
    baseurl: baseUrl,
    apikey: 'none',
    model,
    instructions: 'Answer briefly.',
    maxIterations: 1000,
    tools: tools.map((spec) => tool(spec)),
  });
  const runtime = await createRuntime({
    database: database ?? join(directory, `${randomUUID()}.db`),
    principal: { tenantId: randomUUID() },
    agents: [agent],
  });
  async function runAgent(onText, runId = randomUUID()) {
    const stream = runtime.agent.stream({ agent: 'bench', input: 'Go.', runId });
    for await (const { eventType, data } of stream) {
      if (eventType === 'response.output_text.delta') onText(data.delta);
    }
    const result = await stream.result;
    if (!result.success) throw new Error(result.error);
    return result.content;
  }
  // The provider in the resilience suite counts every request, so it must receive no unmeasured run.
  if (allowsFailures) return runAgent;
  // An unmeasured run verifies that the output is persisted.
  const output = await runAgent(() => {}, 'stored');
  const storedRun = await runtime.agent.get('stored');
  assert.equal(output, storedRun.content);
  return runAgent;
}
