// Approvals and budgets of a durable run, in its subagents and after its handoffs.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { waitUntil } from '../support/async.mjs';
import { assertProperties } from '../support/objects.mjs';
import {
  APPROVAL_REQUIRED_EVENT,
  CLIENT_TOOL_OUTPUT,
  CLIENT_TOOL_REQUEST,
  LOOKUP_TOOL,
  createRuntimeFixture,
  createStatelessScript,
  openTestRuntime,
  runAndApprove,
} from '../support/runtime.mjs';
import { createCallReply, createSpyTool } from '../support/scripted.mjs';

const REQUEST = { input: 'Go.', runId: 'job-7', agent: 'Top', hitlMode: 'external_only' };

const createDelegationCall = (name) => [`delegate_to_${name}`, { task: 'Go.' }];
const createNamedAgent = (name, script, config) => createAgent({ name, provider: scriptedModel(script), ...config });

/** Creates the chain Top, Middle, Inner. Their scripts are stateless, so new instances can resume a run. */
function createNestedAgents() {
  const [wipe, wipeCalls] = createSpyTool('wipe');
  const createCallingAgent = (name, call, config) =>
    createNamedAgent(name, createStatelessScript(createCallReply(call), `${name} done.`), config);
  const inner = createCallingAgent('Inner', ['wipe'], { tools: [wipe] });
  const middle = createCallingAgent('Middle', createDelegationCall('inner'), { subagents: [inner] });
  const top = createCallingAgent('Top', createDelegationCall('middle'), { subagents: [middle] });
  return { agents: [top], wipeCalls };
}

test('an approval in a nested subagent suspends the run, and another runtime resumes it', async (t) => {
  const fixture = createRuntimeFixture(t);
  const firstInstances = createNestedAgents();
  const first = await fixture.openRuntime([], { agents: firstInstances.agents });
  const { pendingApprovals } = await first.agent.run(REQUEST);
  assert.equal(pendingApprovals.length, 1);
  assert.equal(pendingApprovals[0].agent_name, 'Inner');

  const secondInstances = createNestedAgents();
  const second = await fixture.openRuntime([], { agents: secondInstances.agents });
  await second.hitl.approve(pendingApprovals[0].approval_id);
  const { content, toolCalls } = await second.agent.resume('job-7');
  assert.equal(content, 'Top done.');
  assert.equal(toolCalls.length, 1);
  assert.deepEqual(firstInstances.wipeCalls, []);
  assert.deepEqual(secondInstances.wipeCalls, [{}]);
});

test("a stream emits subagents' approval requests, and approval_only also gates delegation", async (t) => {
  const { agents, wipeCalls } = createNestedAgents();
  const { agent, hitl } = await openTestRuntime(t, [], { agents });
  const approvalRequests = [];
  for await (const { eventType, data } of agent.stream({ ...REQUEST, hitlMode: 'approval_only' })) {
    if (eventType !== APPROVAL_REQUIRED_EVENT) continue;
    approvalRequests.push([data.subagent, data.tool_name]);
    await hitl.approve(data.approval_id);
  }
  assert.deepEqual(approvalRequests, [
    [undefined, 'delegate_to_middle'],
    ['Middle', 'delegate_to_inner'],
    ['Inner', 'wipe'],
  ]);
  assert.deepEqual(wipeCalls, [{}]);
});

test('parallel subagents whose calls have the same id get separate approvals', async (t) => {
  const [wipe, wipeCalls] = createSpyTool('wipe');
  const subagents = ['A', 'B'].map((name) =>
    createNamedAgent(name, [createCallReply(['wipe', { name }, 'c1']), 'Done.'], { tools: [wipe] }),
  );
  const delegations = createCallReply(createDelegationCall('a'), createDelegationCall('b'));
  const top = createNamedAgent('Top', [delegations, 'Done.'], { subagents });
  const { agent, hitl } = await openTestRuntime(t, [], { agents: [top] });
  const stream = agent.stream({ ...REQUEST, parallelTools: true });
  await waitUntil(async () => {
    const approvals = await hitl.pending();
    return approvals.length === 2;
  });
  for (const approval of await hitl.pending()) {
    if (approval.agent_name === 'B') await hitl.approve(approval.approval_id);
    else await hitl.deny(approval.approval_id);
  }
  assertProperties(await stream.result, { status: 'completed' });
  assert.deepEqual(wipeCalls, [{ name: 'B' }]);
});

test("a subagent's timeout removes its pending approval", async (t) => {
  const [wipe] = createSpyTool('wipe');
  const inner = createNamedAgent('Inner', [createCallReply(['wipe'])], { tools: [wipe], timeoutMs: 500 });
  const topScript = [createCallReply(createDelegationCall('inner')), createCallReply(['lookup'])];
  const top = createNamedAgent('Top', topScript, { subagents: [inner] });
  const { agent, hitl } = await openTestRuntime(t, [], { agents: [top] });
  const request = { ...REQUEST, hitlMode: 'external_write_only', tools: [{ ...LOOKUP_TOOL, clientSide: true }] };
  const { pendingToolCalls } = await agent.stream(request).result;
  assert.equal(pendingToolCalls.length, 1);
  assert.deepEqual(await hitl.pending(), []);
  await assert.rejects(agent.resume('job-7'), { code: 'nothing_answered' });
});

test('hitlMode applies after a handoff, and the run resumes with the handoff target', async (t) => {
  const [wipe, wipeCalls] = createSpyTool('wipe');
  const target = createNamedAgent('Next', [createCallReply(['wipe']), 'Done.'], { tools: [wipe] });
  const top = createNamedAgent('Top', [createCallReply(['handoff_to_next'])], { handoffs: [target] });
  const runtime = await openTestRuntime(t, [], { agents: [top] });
  await runAndApprove(runtime, REQUEST);
  assert.deepEqual(wipeCalls, []);
  const { lastAgent } = await runtime.agent.resume('job-7');
  assert.equal(lastAgent.name, 'Next');
  assert.deepEqual(wipeCalls, [{}]);
});

test("a subagent's usage counts against the budget after a resume", async (t) => {
  const inner = createNamedAgent('Inner', [{ text: 'Done.', usage: { prompt_tokens: 99_970, completion_tokens: 5 } }]);
  const reply = {
    ...createCallReply(createDelegationCall('inner'), ['isolate', {}, 'c1']),
    usage: { prompt_tokens: 10, completion_tokens: 5 },
  };
  const top = createNamedAgent('Top', [reply, 'Over budget.'], { subagents: [inner] });
  const { agent } = await openTestRuntime(t, [], { agents: [top] });
  await agent.run({ ...CLIENT_TOOL_REQUEST, agent: 'Top', budget: { tokens: 100_000 } });
  const { reason, usage } = await agent.resume('job-7', [CLIENT_TOOL_OUTPUT]);
  assert.equal(reason, 'budget_exceeded');
  assert.equal(usage.total_tokens, 99_990);
});

test('a runtime without the agent rejects resume() without ending the run, and can cancel it', async (t) => {
  const fixture = createRuntimeFixture(t);
  const { agents, wipeCalls } = createNestedAgents();
  const runtimeWithAgent = await fixture.openRuntime([], { agents });
  const runtimeWithoutAgent = await fixture.openRuntime();
  for (const runId of ['resumed', 'cancelled']) await runAndApprove(runtimeWithAgent, { ...REQUEST, runId });
  await assert.rejects(runtimeWithoutAgent.agent.resume('resumed'), { code: 'invalid_config', message: /`Top`/ });
  assert.equal(await runtimeWithoutAgent.agent.cancel('cancelled'), true);
  assertProperties(await runtimeWithAgent.agent.resume('resumed'), { reason: 'completed' });
  assertProperties(await runtimeWithAgent.agent.resume('cancelled'), { reason: 'aborted' });
  assert.deepEqual(wipeCalls, [{}]);
});
