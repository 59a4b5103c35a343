// Resolution of a call that was executing when its runtime closed: by an operator, and in a release without its tool.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { waitForever } from '../support/async.mjs';
import { assertProperties } from '../support/objects.mjs';
import { createRuntimeFixture, createStatelessScript, waitForPendingApproval } from '../support/runtime.mjs';
import { DENIAL_MESSAGE, createCallReply, createSpyTool, getToolMessages } from '../support/scripted.mjs';

const REQUEST = { input: 'Refund it.', agent: 'Shop', runId: 'job-7' };
const SCRIPT = createStatelessScript(createCallReply(['refund', { usd: 80 }, 'c1']));
const RETRY = [{ callId: 'c1', retry: true }];

/**
 * Closes a runtime while it executes `refund`, a tool with `traits`. An approval is given with `editedArguments`.
 * Returns a new runtime with the tool, and one without it.
 */
async function interruptRefund(t, traits, editedArguments) {
  const fixture = createRuntimeFixture(t);
  const openShop = (tools) => fixture.openRuntime(SCRIPT, { agents: [createAgent({ name: 'Shop', tools })] });
  const started = Promise.withResolvers();
  function executeForever() {
    started.resolve();
    return waitForever();
  }
  const first = await openShop([createSpyTool('refund', { ...traits, execute: executeForever })[0]]);
  const runRejected = assert.rejects(first.agent.stream(REQUEST).result, { code: 'runtime_closed' });
  if (traits.needsApproval) {
    const { approval_id: approvalId } = await waitForPendingApproval(first);
    await first.hitl.approve(approvalId, { args: editedArguments });
  }
  await started.promise;
  await first.close();
  await runRejected;

  const [refund, refundCalls] = createSpyTool('refund', traits);
  return { runtime: await openShop([refund]), runtimeWithoutTool: await openShop([]), refundCalls };
}

/** Resumes the run, and asserts that it suspends with the interrupted call. */
async function resumeUntilInterrupted({ agent }) {
  const { interruptedToolCalls } = await agent.resume('job-7');
  assert.deepEqual(
    interruptedToolCalls.map(({ call_id: callId }) => callId),
    ['c1'],
  );
}

// The tests are concurrent because each waits for the timeout of `close`.
describe('an interrupted call', { concurrency: true }, () => {
  test('that needed no approval is executed when an operator retries it', async (t) => {
    const { runtime, refundCalls } = await interruptRefund(t, {});
    await resumeUntilInterrupted(runtime);
    assertProperties(await runtime.operator.agent.resume('job-7', RETRY), { status: 'completed' });
    assert.deepEqual(refundCalls, [{ usd: 80 }]);
  });

  test("that needed approval takes an operator's output without a new approval", async (t) => {
    const { runtime, refundCalls } = await interruptRefund(t, { needsApproval: true });
    await resumeUntilInterrupted(runtime);
    const { status, history } = await runtime.operator.agent.resume('job-7', [{ callId: 'c1', output: 'Refunded.' }]);
    assert.equal(status, 'completed');
    assert.deepEqual(getToolMessages(history), ['Refunded.']);
    assert.deepEqual(refundCalls, []);
  });

  test("is not executed if the user denies an operator's retry", async (t) => {
    const { runtime, refundCalls } = await interruptRefund(t, { needsApproval: true });
    await resumeUntilInterrupted(runtime);
    const { pendingApprovals } = await runtime.operator.agent.resume('job-7', RETRY);
    await assert.rejects(runtime.operator.agent.resume('job-7', RETRY), { code: 'invalid_outputs' });
    await runtime.hitl.deny(pendingApprovals[0].approval_id);
    const { history } = await runtime.agent.resume('job-7');
    assert.deepEqual(getToolMessages(history), [DENIAL_MESSAGE]);
    assert.deepEqual(refundCalls, []);
  });

  test("keeps the user's edited arguments in the approval that an operator's retry opens", async (t) => {
    const { runtime, refundCalls } = await interruptRefund(t, { needsApproval: true }, { usd: 50 });
    await resumeUntilInterrupted(runtime);
    await runtime.operator.agent.submit('job-7', RETRY);
    const [{ pendingApprovals }] = await runtime.recover();
    assert.deepEqual(pendingApprovals[0].tool_arguments, { usd: 50 });
    assert.match(pendingApprovals[0].reopen_reason, /operator/);
    await runtime.hitl.approve(pendingApprovals[0].approval_id);
    const { history } = await runtime.agent.resume('job-7');
    assert.deepEqual(refundCalls, [{ usd: 50 }]);
    assert.match(getToolMessages(history)[0], /changed the arguments to {"usd":50}/);
  });

  test("needs a new approval if the operator who retries it is the run's user", async (t) => {
    const { runtime, refundCalls } = await interruptRefund(t, { needsApproval: true });
    await resumeUntilInterrupted(runtime);
    const { agent } = runtime.as({ ...runtime.principal, roles: ['operator'] });
    const { pendingApprovals } = await agent.resume('job-7', RETRY);
    assert.equal(pendingApprovals.length, 1);
    assert.deepEqual(refundCalls, []);
  });

  test('that is retried in a release without its tool waits for a release that has it', async (t) => {
    const { runtime, runtimeWithoutTool, refundCalls } = await interruptRefund(t, {});
    await resumeUntilInterrupted(runtime);
    const expectedError = { code: 'invalid_config', message: /`refund`/ };
    await assert.rejects(runtimeWithoutTool.agent.resume('job-7', RETRY), expectedError);
    assertProperties(await runtime.agent.resume('job-7'), { status: 'completed' });
    assert.deepEqual(refundCalls, [{ usd: 80 }]);
  });

  test('to an idempotent tool is left by a release without the tool, and repeated by one that has it', async (t) => {
    const { runtime, runtimeWithoutTool, refundCalls } = await interruptRefund(t, { idempotent: true });
    await assert.rejects(runtimeWithoutTool.agent.resume('job-7'), { code: 'invalid_config', message: /`refund`/ });
    assertProperties(await runtime.agent.resume('job-7'), { status: 'completed' });
    assert.deepEqual(refundCalls, [{ usd: 80 }]);
  });
});
