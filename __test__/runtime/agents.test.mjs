// A stored run resolves its agent by name among the runtime's `agents`.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { z } from 'zod';
import {
  CLIENT_TOOL_OUTPUT,
  CLIENT_TOOL_REQUEST,
  ISOLATE_REPLY,
  createRuntimeFixture,
  openTestRuntime,
} from '../support/runtime.mjs';
import { createCallReply } from '../support/scripted.mjs';

/** Creates an agent that calls a client tool once, and then outputs its prompt. */
function createEchoAgent(config) {
  const provider = scriptedModel(({ messages }) => (messages.length > 1 ? messages[0].content : ISOLATE_REPLY));
  return createAgent({ name: 'Echo', provider, ...config });
}

/** Runs the echo agent until it suspends, and submits the client tool's output without resuming. */
async function createRecoverableRun({ agent }, runId, input) {
  await agent.run({ ...CLIENT_TOOL_REQUEST, agent: 'Echo', runId, input });
  await agent.submit(runId, [CLIENT_TOOL_OUTPUT]);
}

test('each recovered run has its own structured output, and get() returns the same value', async (t) => {
  const outputSchema = z.object({ due: z.string().transform((text) => new Date(text)) });
  const runtime = await openTestRuntime(t, [], { agents: [createEchoAgent({ outputSchema })] });
  for (const date of ['2027-01-01', '2027-02-02']) {
    await createRecoverableRun(runtime, date, JSON.stringify({ due: date }));
  }
  const results = await runtime.recover();
  assert.equal(results.length, 2);
  for (const { runId, structuredOutput } of results) {
    assert.deepEqual(structuredOutput, { due: `${runId}T00:00:00.000Z` });
    const storedResult = await runtime.agent.get(runId);
    assert.deepEqual(storedResult.structuredOutput, structuredOutput);
  }
});

test('recovery warns once of a run with an unknown agent, and a runtime with that agent recovers it', async (t) => {
  const fixture = createRuntimeFixture(t);
  const runtimeWithAgent = await fixture.openRuntime([], { agents: [createEchoAgent()] });
  const runtimeWithoutAgent = await fixture.openRuntime();
  await createRecoverableRun(runtimeWithAgent, 'job-7', 'Hello.');
  const emitWarning = t.mock.method(process, 'emitWarning', () => {});
  for (let attempt = 0; attempt < 5; attempt++) assert.deepEqual(await runtimeWithoutAgent.recover(), []);
  await setImmediate();
  assert.equal(emitWarning.mock.callCount(), 1);
  const [result] = await runtimeWithAgent.recover();
  assert.equal(result.content, 'Hello.');
});

test("lastAgent is resolved among the handoff targets of the run's first agent", async (t) => {
  const billingAgentsByRegion = new Map();
  const agents = [];
  for (const region of ['EU', 'US']) {
    const billingAgent = createAgent({ name: 'Billing', provider: scriptedModel([region]) });
    billingAgentsByRegion.set(region, billingAgent);
    const provider = scriptedModel([createCallReply(['handoff_to_billing'])]);
    agents.push(createAgent({ name: region, handoffs: [billingAgent], provider }));
  }
  const { agent, agentNames } = await openTestRuntime(t, [], { agents });
  assert.deepEqual(agentNames, ['EU', 'US']);
  for (const [region, billingAgent] of billingAgentsByRegion) {
    const { runId, lastAgent } = await agent.run({ agent: region, input: 'Go.' });
    assert.equal(lastAgent, billingAgent);
    const storedResult = await agent.get(runId);
    assert.equal(storedResult.lastAgent, billingAgent);
  }
});
