// Which calls of a durable run require approval, and which checks an approved call must still pass.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { allow, createAgent, deny, requireApproval } from 'coderun-agent';
import { assertProperties } from '../support/objects.mjs';
import {
  APPROVAL_REQUIRED_EVENT,
  CLIENT_TOOL_OUTPUT,
  CLIENT_TOOL_REQUEST,
  GATED_REQUEST,
  ISOLATE_CALLS,
  ISOLATE_REPLY,
  ISOLATE_TOOL,
  createRuntimeFixture,
  openTestRuntime,
  runAndApprove,
  runUntilSuspended,
} from '../support/runtime.mjs';
import { DENIAL_MESSAGE, createCallReply, createSpyTool, getToolMessages } from '../support/scripted.mjs';

for (const [hitlMode, expectedToolNames] of Object.entries({
  disabled: [],
  external_write_only: ['isolate'],
  external_only: ['lookup', 'isolate'],
  approval_only: ['playbook_list', 'lookup', 'isolate'],
})) {
  test(`a stream with hitlMode ${hitlMode} requests approval for [${expectedToolNames}]`, async (t) => {
    const script = [createCallReply(['playbook_list'], ['lookup'], ['isolate']), 'Done.'];
    const { agent, hitl, executedCalls } = await openTestRuntime(t, script);
    const stream = agent.stream({ ...GATED_REQUEST, hitlMode });
    const gatedToolNames = [];
    for await (const { eventType, data } of stream) {
      if (eventType !== APPROVAL_REQUIRED_EVENT) continue;
      gatedToolNames.push(data.tool_name);
      assert.deepEqual(await hitl.approve(data.approval_id), { ok: true, runId: stream.runId });
    }
    assert.deepEqual(gatedToolNames, expectedToolNames);
    const executedToolNames = executedCalls.map(([name]) => name);
    assert.deepEqual(executedToolNames, ['lookup', 'isolate']);
    assertProperties(await stream.result, { status: 'completed' });
  });
}

test('a hitlMode that requires approvals is rejected without a userId', async (t) => {
  const runtime = await openTestRuntime(t);
  const { agent, sessions } = runtime.as({ tenantId: runtime.principal.tenantId });
  await assert.rejects(agent.run(GATED_REQUEST), { code: 'invalid_config', message: /userId/ });
  assert.deepEqual(await sessions.list(), []);
});

test('a tool with needsApproval is rejected without a userId, even without a hitlMode', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY]);
  const { agent } = runtime.as({ tenantId: runtime.principal.tenantId });
  const request = { input: 'Go.', tools: [{ ...ISOLATE_TOOL, needsApproval: true }] };
  await assert.rejects(agent.run(request), { code: 'invalid_config', message: /userId/ });
  assert.deepEqual(runtime.executedCalls, []);
  assert.deepEqual(runtime.requests, []);
});

for (const [description, declaration] of Object.entries({
  'declares isReadOnly false': { name: 'isolate', isReadOnly: false },
  'is only idempotent': { name: 'isolate', idempotent: true },
  'has the name of a built-in tool': { name: 'playbook_list' },
})) {
  test(`run() suspends for a tool that ${description}`, async (t) => {
    const runtime = await openTestRuntime(t, [createCallReply([declaration.name])]);
    await runUntilSuspended(runtime, { ...GATED_REQUEST, tools: [declaration] });
    assert.deepEqual(runtime.executedCalls, []);
  });
}

test("an agent's needsApproval uses the inbox instead of its permissionHandler", async (t) => {
  const [wipe, wipeCalls] = createSpyTool('wipe');
  const agents = [createAgent({ name: 'Ops', tools: [wipe], needsApproval: ['wipe'], permissionHandler: () => true })];
  const runtime = await openTestRuntime(t, [createCallReply(['wipe'])], { agents });
  await runUntilSuspended(runtime, { input: 'Go.', agent: 'Ops' });
  assert.deepEqual(wipeCalls, []);
});

test('hitlMode still applies after a restart, and an approval authorizes only one call', async (t) => {
  const fixture = createRuntimeFixture(t);
  const { runId, id } = await runUntilSuspended(await fixture.openRuntime([ISOLATE_REPLY]));
  const { agent, hitl, executedCalls } = await fixture.openRuntime([ISOLATE_REPLY]);
  await hitl.approve(id);
  const { pendingApprovals } = await agent.resume(runId);
  assert.equal(pendingApprovals.length, 1);
  assertProperties(await hitl.approve(id), { ok: false });
  assert.deepEqual(executedCalls, ISOLATE_CALLS);
});

for (const parallelTools of [false, true]) {
  test(`each call of a response gets its own decision, with parallelTools ${parallelTools}`, async (t) => {
    const reply = createCallReply(['isolate', { host: 'a' }], ['lookup'], ['isolate', { host: 'b' }]);
    const { agent, hitl, executedCalls } = await openTestRuntime(t, [reply, 'Done.']);
    let result = await agent.run({ ...GATED_REQUEST, parallelTools });
    while (result.status === 'requires_action') {
      for (const approval of result.pendingApprovals) {
        if (approval.tool_arguments.host === 'b') await hitl.approve(approval.approval_id);
        else await hitl.deny(approval.approval_id);
      }
      result = await agent.resume(result.runId);
    }
    assert.deepEqual(getToolMessages(result.history), [DENIAL_MESSAGE, 'lookup ran', 'isolate ran']);
    assert.deepEqual(executedCalls, [
      ['lookup', {}],
      ['isolate', { host: 'b' }],
    ]);
  });
}

test('a call without a result in the input history is not executed', async (t) => {
  const { agent, executedCalls } = await openTestRuntime(t, ['Done.']);
  const call = { id: 'c1', type: 'function', function: { name: 'isolate', arguments: '{}' } };
  const input = [
    { role: 'assistant', content: '', tool_calls: [call] },
    { role: 'user', content: 'Continue.' },
  ];
  assertProperties(await agent.run({ ...GATED_REQUEST, input }), { status: 'completed' });
  assert.deepEqual(executedCalls, []);
});

test('edited arguments that match the schema are executed', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
  const { runId, id } = await runUntilSuspended(runtime);
  await runtime.hitl.approve(id, { args: { host: 'web-02' } });
  const result = await runtime.agent.resume(runId);
  assert.equal(result.status, 'completed');
  assert.deepEqual(runtime.executedCalls, [['isolate', { host: 'web-02' }]]);
});

test('edited arguments that violate the schema are rejected, and the run stays suspended', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
  const { runId, id } = await runUntilSuspended(runtime);
  const response = await runtime.hitl.approve(id, { args: { host: 7 } });
  assert.equal(response.code, 'invalid_arguments');
  await assert.rejects(runtime.agent.resume(runId), { code: 'nothing_answered' });
  assert.deepEqual(runtime.executedCalls, []);
});

const isProductionHost = ({ host }) => host === 'db-01';
const denyProductionHost = ({ parsedArguments }) => (isProductionHost(parsedArguments) ? deny('No.') : allow('Yes.'));

for (const [checkKind, config, expectedReason] of [
  ['guardrail', { toolGuardrails: [(_name, args) => !isProductionHost(args)] }, 'completed'],
  ['policy', { policies: { toolPolicy: denyProductionHost } }, 'policy_denied'],
]) {
  test(`edited arguments are not executed if a ${checkKind} rejects them`, async (t) => {
    const agents = [createAgent({ name: 'Ops', ...config })];
    const runtime = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.'], { agents });
    const { runId, id } = await runUntilSuspended(runtime, { ...GATED_REQUEST, agent: 'Ops' });
    await runtime.hitl.approve(id, { args: { host: 'db-01' } });
    assertProperties(await runtime.agent.resume(runId), { reason: expectedReason });
    assert.deepEqual(runtime.executedCalls, []);
  });
}

test('an approved call is not executed if its policy denies it at resume', async (t) => {
  let decision = requireApproval('Needs review.');
  const agents = [createAgent({ name: 'Ops', policies: { toolPolicy: () => decision } })];
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY], { agents });
  const runId = await runAndApprove(runtime, { input: 'Go.', agent: 'Ops', tools: [ISOLATE_TOOL] });
  decision = deny('There is a change freeze.');
  assertProperties(await runtime.agent.resume(runId), { reason: 'policy_denied' });
  assert.deepEqual(runtime.executedCalls, []);
});

test('the client receives a gated call only after approval, and the tool message reports the edit', async (t) => {
  const { agent, hitl } = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
  const beforeApproval = await agent.run({ ...CLIENT_TOOL_REQUEST, hitlMode: 'external_write_only' });
  assert.deepEqual(beforeApproval.pendingToolCalls, []);
  await hitl.approve(beforeApproval.pendingApprovals[0].approval_id, { args: { host: 'web-02' } });
  const afterApproval = await agent.resume('job-7');
  assert.equal(afterApproval.pendingToolCalls[0].arguments, '{"host":"web-02"}');
  const { history } = await agent.resume('job-7', [CLIENT_TOOL_OUTPUT]);
  assert.match(getToolMessages(history)[0], /changed.*web-02.*\none$/);
});
