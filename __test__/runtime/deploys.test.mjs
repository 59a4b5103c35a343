// Runs that resume in a release that lacks one of their tools, subagents or handoff targets.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent, createSubagentTool, deny } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { assertProperties } from '../support/objects.mjs';
import {
  createRuntimeFixture,
  createStatelessScript,
  recoverRunIds,
  runAndApprove,
  runUntilSuspended,
} from '../support/runtime.mjs';
import { DENIAL_MESSAGE, createCallReply, createSpyTool, getToolMessages } from '../support/scripted.mjs';

const REQUEST = { input: 'Refund it.', agent: 'Shop', runId: 'job-7' };
const DELEGATION_CALL = ['delegate_to_clerk', { task: 'Refund it.' }];
const HANDOFF_CALL = ['handoff_to_billing'];

/** Creates an agent that makes `call` once, and then responds. */
function createCallingAgent(name, call, config) {
  return createAgent({ name, provider: scriptedModel(createStatelessScript(createCallReply(call))), ...config });
}

/** Creates a handoff target. Its conversation already has the handoff's result when it calls `refund`. */
function createBillingAgent(tools) {
  const createReply = ({ messages }) => (getToolMessages(messages).length > 1 ? 'Done.' : createCallReply(['refund']));
  return createAgent({ name: 'Billing', provider: scriptedModel(createReply), tools });
}

const createShop = (tools, config) => createCallingAgent('Shop', ['refund'], { tools, ...config });
const createShopWithSubagent = (tools) =>
  createCallingAgent('Shop', DELEGATION_CALL, { subagents: [createCallingAgent('Clerk', ['refund'], { tools })] });
const createShopWithHandoff = (tools) =>
  createCallingAgent('Shop', HANDOFF_CALL, { handoffs: [createBillingAgent(tools)] });

const openRelease = (fixture, agent) => fixture.openRuntime([], { agents: [agent] });

const DEPLOYS = {
  'the tool': { createOldAgent: createShop, newAgent: createShop([]), message: /`refund`/ },
  'the tool under its old name': {
    createOldAgent: createShop,
    newAgent: createShop([createSpyTool('issue_refund')[0]]),
    message: /`refund`/,
  },
  'the tool, with parallelTools': {
    createOldAgent: createShop,
    newAgent: createShop([], { parallelTools: true }),
    message: /`refund`/,
  },
  "the subagent's tool": {
    createOldAgent: createShopWithSubagent,
    newAgent: createShopWithSubagent([]),
    message: /`refund`/,
  },
  'the subagent': {
    createOldAgent: createShopWithSubagent,
    newAgent: createCallingAgent('Shop', DELEGATION_CALL),
    message: /`delegate_to_clerk`/,
  },
  "the handoff target's tool": {
    createOldAgent: createShopWithHandoff,
    newAgent: createShopWithHandoff([]),
    message: /`refund`/,
  },
  'the handoff target': {
    createOldAgent: createShopWithHandoff,
    newAgent: createCallingAgent('Shop', HANDOFF_CALL),
    message: /`Billing`/,
  },
};

for (const [missingCode, { createOldAgent, newAgent, message }] of Object.entries(DEPLOYS)) {
  async function deployAfterApproval(t) {
    const fixture = createRuntimeFixture(t);
    const [refund, refundCalls] = createSpyTool('refund', { needsApproval: true });
    const oldRelease = await openRelease(fixture, createOldAgent([refund]));
    await runAndApprove(oldRelease, REQUEST);
    return { oldRelease, newRelease: await openRelease(fixture, newAgent), refundCalls };
  }

  test(`a release without ${missingCode} leaves an approved call for a release that has it`, async (t) => {
    const { oldRelease, newRelease, refundCalls } = await deployAfterApproval(t);
    await assert.rejects(newRelease.agent.resume('job-7'), { code: 'invalid_config', message });

    const errors = [];
    for (let attempt = 0; attempt < 3; attempt++) {
      assert.deepEqual(await newRelease.recover({ onError: (error) => errors.push(error) }), []);
    }
    assert.equal(errors.length, 1);
    assert.equal(errors[0].code, 'invalid_config');
    assert.match(errors[0].message, message);

    assert.deepEqual(await recoverRunIds(oldRelease), ['job-7']);
    assertProperties(await oldRelease.agent.get('job-7'), { status: 'completed', content: 'Done.' });
    assert.deepEqual(refundCalls, [{}]);
  });

  test(`a release without ${missingCode} can cancel the run`, async (t) => {
    const { oldRelease, newRelease, refundCalls } = await deployAfterApproval(t);
    await assert.rejects(newRelease.agent.resume('job-7'), { code: 'invalid_config' });
    assert.equal(await newRelease.agent.cancel('job-7'), true);
    assertProperties(await oldRelease.agent.resume('job-7'), { reason: 'aborted' });
    assert.deepEqual(refundCalls, []);
  });
}

test('an approved handoff waits for a release that has its target', async (t) => {
  const fixture = createRuntimeFixture(t);
  const billing = createAgent({ name: 'Billing', provider: scriptedModel(['From billing.']) });
  const oldRelease = await openRelease(fixture, createCallingAgent('Shop', HANDOFF_CALL, { handoffs: [billing] }));
  await runAndApprove(oldRelease, { ...REQUEST, hitlMode: 'approval_only' });
  const newRelease = await openRelease(fixture, createCallingAgent('Shop', HANDOFF_CALL));
  await assert.rejects(newRelease.agent.resume('job-7'), { code: 'invalid_config', message: /`handoff_to_billing`/ });
  assertProperties(await oldRelease.agent.resume('job-7'), { content: 'From billing.' });
});

test('a denied call does not need its tool', async (t) => {
  const fixture = createRuntimeFixture(t);
  const [refund] = createSpyTool('refund', { needsApproval: true });
  const { id } = await runUntilSuspended(await openRelease(fixture, createShop([refund])), REQUEST);
  const newRelease = await openRelease(fixture, createShop([]));
  await newRelease.hitl.deny(id);
  const { status, history } = await newRelease.agent.resume('job-7');
  assert.equal(status, 'completed');
  assert.deepEqual(getToolMessages(history), [DENIAL_MESSAGE]);
});

test('a run with a missing tool causes one process warning, and other runs are recovered', async (t) => {
  const fixture = createRuntimeFixture(t);
  const [refund] = createSpyTool('refund', { needsApproval: true });
  const unchangedAgent = createCallingAgent('Outlet', ['refund'], { tools: [refund] });
  const oldRelease = await fixture.openRuntime([], { agents: [createShop([refund]), unchangedAgent] });
  await runAndApprove(oldRelease, REQUEST);
  await runAndApprove(oldRelease, { ...REQUEST, agent: 'Outlet', runId: 'job-8' });

  const newRelease = await fixture.openRuntime([], { agents: [createShop([]), unchangedAgent] });
  const emitWarning = t.mock.method(process, 'emitWarning', () => {});
  assert.deepEqual(await recoverRunIds(newRelease), ['job-8']);
  assert.deepEqual(await recoverRunIds(newRelease), []);
  assert.equal(emitWarning.mock.callCount(), 1);
  assert.match(emitWarning.mock.calls[0].arguments[0], /job-7.*`refund`/);
});

for (const [check, config, expectedReason] of [
  ['tool guardrail', { toolGuardrails: [() => false] }, 'completed'],
  ['policy', { policies: { toolPolicy: () => deny('Refunds are disabled.') } }, 'policy_denied'],
]) {
  test(`the ${check} of a renamed subagent applies to its approved call`, async (t) => {
    const fixture = createRuntimeFixture(t);
    const [refund, refundCalls] = createSpyTool('refund', { needsApproval: true });
    await runAndApprove(await openRelease(fixture, createShopWithSubagent([refund])), REQUEST);

    const renamedSubagent = createCallingAgent('Cashier', ['refund'], { tools: [refund], ...config });
    const tools = [createSubagentTool(renamedSubagent, { name: 'delegate_to_clerk' })];
    const newRelease = await openRelease(fixture, createCallingAgent('Shop', DELEGATION_CALL, { tools }));
    assertProperties(await newRelease.agent.resume('job-7'), { reason: expectedReason });
    assert.deepEqual(refundCalls, []);
  });
}
