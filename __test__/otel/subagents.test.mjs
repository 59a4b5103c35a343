// Spans of subagents: parallel instances that share a call id, and usage totals.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createUsage } from '../support/governed.mjs';
import { createTracingFixture } from '../support/otel.mjs';
import { APPROVAL_REQUIRED_EVENT, openTestRuntime } from '../support/runtime.mjs';
import { createCallReply, createScriptedAgent, createSpyTool, runScriptedAgent } from '../support/scripted.mjs';

const HOSTS = ['web', 'db'];
const REQUEST = { input: 'Go.', agent: 'Lead' };

/**
 * Creates an agent that delegates to two parallel instances of one subagent, one for each of `HOSTS`. Each instance
 * calls `isolate` with the call id `c1`. That tool needs approval, and creates the span `firewall <host>`.
 */
function createParallelFixture(t, subagentConfig) {
  const { logger, spans, findSpans, runInSpan } = createTracingFixture(t, { includeContent: true });
  const [isolate] = createSpyTool('isolate', {
    needsApproval: true,
    execute: ({ host }) => runInSpan(`firewall ${host}`, () => 'Isolated.'),
  });
  function respondAsSubagent({ messages }) {
    return messages.length === 1 ? createCallReply(['isolate', { host: messages[0].content }, 'c1']) : 'Done.';
  }
  const subagent = createScriptedAgent(respondAsSubagent, { name: 'Aide', tools: [isolate], ...subagentConfig }).agent;
  const delegations = createCallReply(...HOSTS.map((host) => ['delegate_to_aide', { task: host }, `task_${host}`]));
  const config = { name: 'Lead', subagents: [subagent], parallelTools: true };
  const { agent } = createScriptedAgent([delegations, 'Done.'], config);

  const getChildren = (parent) =>
    spans.filter((span) => span.parentSpanContext?.spanId === parent.spanContext().spanId);
  const getDescendants = (parent) => getChildren(parent).flatMap((child) => [child, ...getDescendants(child)]);

  /** Returns the tool spans and approval events under the delegation for `host`, across all executions of the run. */
  function summarizeInstance(host) {
    const descendants = findSpans('execute_tool delegate_to_aide')
      .filter(({ attributes }) => attributes['gen_ai.tool.call.id'] === `task_${host}`)
      .flatMap(getDescendants);
    const events = descendants.flatMap((span) => span.events);
    const findEvents = (type) => events.filter(({ name }) => name === `coderun.${type}`);
    return {
      requestedCallIds: findEvents('approval_requested').map(({ attributes }) => attributes.callId),
      decisions: findEvents('approval_resolved').map(({ attributes }) => attributes.approved),
      toolSpans: descendants
        .filter(({ name }) => name === 'execute_tool isolate')
        .map((span) => ({
          args: JSON.parse(span.attributes['gen_ai.tool.call.arguments']),
          children: getChildren(span).map(({ name }) => name),
        })),
    };
  }

  /** Asserts that each instance has its own approval, and a tool span only if `decisions[host]` is true. */
  function assertInstances(decisions) {
    for (const host of HOSTS) {
      assert.deepEqual(summarizeInstance(host), {
        requestedCallIds: ['c1'],
        decisions: [decisions[host]],
        toolSpans: decisions[host] ? [{ args: { host }, children: [`firewall ${host}`] }] : [],
      });
    }
    const leadEvents = findSpans('invoke_agent Lead').flatMap((span) => span.events);
    assert.deepEqual(leadEvents, []);
  }
  return { agent, logger, summarizeInstance, assertInstances };
}

/** Approves or denies the pending approval whose call has the argument `host`. */
async function resolveApproval(runtime, host, isApproved) {
  const approvals = await runtime.hitl.pending();
  const { approval_id: approvalId } = approvals.find((approval) => approval.tool_arguments.host === host);
  const { ok } = await (isApproved ? runtime.hitl.approve(approvalId) : runtime.hitl.deny(approvalId));
  assert.equal(ok, true);
}

// In a runtime, the approvals are resolved in key order. A `permissionHandler` receives them one at a time.
for (const decisions of [
  { web: true, db: true },
  { db: true, web: true },
  { web: false, db: true },
  { db: false, web: true },
]) {
  const description = `parallel instances that share a call id have their own spans, with ${JSON.stringify(decisions)}`;

  test(`${description} from a permissionHandler`, async (t) => {
    const permissionHandler = (_toolName, { host }) => decisions[host];
    const { agent, logger, assertInstances } = createParallelFixture(t, { permissionHandler });
    const { status } = await agent.run('Go.', { logger });
    assert.equal(status, 'completed');
    assertInstances(decisions);
  });

  test(`${description} while a runtime stream waits`, async (t) => {
    const { agent, logger, assertInstances } = createParallelFixture(t);
    const runtime = await openTestRuntime(t, [], { logger, agents: [agent] });
    const stream = runtime.agent.stream(REQUEST);
    let approvalCount = 0;
    for await (const { eventType } of stream) {
      if (eventType !== APPROVAL_REQUIRED_EVENT) continue;
      approvalCount++;
      if (approvalCount < 2) continue;
      for (const [host, isApproved] of Object.entries(decisions)) await resolveApproval(runtime, host, isApproved);
    }
    const { status } = await stream.result;
    assert.equal(status, 'completed');
    assertInstances(decisions);
  });

  test(`${description} in separate resumes`, async (t) => {
    const { agent, logger, summarizeInstance } = createParallelFixture(t);
    const runtime = await openTestRuntime(t, [], { logger, agents: [agent] });
    const { runId } = await runtime.agent.run(REQUEST);
    const statuses = [];
    for (const [host, isApproved] of Object.entries(decisions)) {
      await resolveApproval(runtime, host, isApproved);
      const { status } = await runtime.agent.resume(runId);
      statuses.push(status);
    }
    assert.deepEqual(statuses, ['requires_action', 'completed']);
    for (const host of HOSTS) {
      const { requestedCallIds, toolSpans } = summarizeInstance(host);
      assert.deepEqual(requestedCallIds, ['c1']);
      assert.deepEqual(toolSpans, decisions[host] ? [{ args: { host }, children: [`firewall ${host}`] }] : []);
    }
  });
}

test('edited arguments appear only in the span of the instance whose approval was edited', async (t) => {
  const { agent, logger, summarizeInstance } = createParallelFixture(t);
  const runtime = await openTestRuntime(t, [], { logger, agents: [agent] });
  const { runId } = await runtime.agent.run(REQUEST);
  await resolveApproval(runtime, 'web', true);
  const [remainingApproval] = await runtime.hitl.pending();
  await runtime.hitl.approve(remainingApproval.approval_id, { args: { host: 'replica' } });
  await runtime.agent.resume(runId);
  assert.deepEqual(summarizeInstance('web').toolSpans, [{ args: { host: 'web' }, children: ['firewall web'] }]);
  assert.deepEqual(summarizeInstance('db').toolSpans, [{ args: { host: 'replica' }, children: ['firewall replica'] }]);
});

const PRICING = { input: 1e6, output: 1e6 };

for (const [description, parentPricing, subagentPricing, expectedCost] of [
  ['the total cost if every model has pricing', PRICING, PRICING, 9],
  ['no cost if the subagent has no pricing', PRICING, undefined, undefined],
  ['no cost if only the subagent has pricing', undefined, PRICING, undefined],
]) {
  test(`an agent span has ${description}`, async (t) => {
    const { logger, findSpans } = createTracingFixture(t);
    const usage = createUsage(2, 1);
    const finalReply = { text: 'Done.', usage };
    const subagent = createScriptedAgent([finalReply], { name: 'Aide', pricing: subagentPricing }).agent;
    const script = [{ ...createCallReply(['delegate_to_aide', { task: 'Help.' }]), usage }, finalReply];
    const { result } = await runScriptedAgent(script, { subagents: [subagent], pricing: parentPricing }, { logger });
    assert.equal(result.usage.cost_usd, expectedCost);
    assert.equal(findSpans('invoke_agent Agent')[0].attributes['coderun.usage.cost_usd'], expectedCost);
  });
}
