// Recovery in the handler: namespaces, and the `context` that a recovered run receives.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent, tool } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { waitForever, waitUntil } from '../support/async.mjs';
import { createRuntimeFixture } from '../support/runtime.mjs';
import { createCallReply } from '../support/scripted.mjs';
import { createHandlerFixture } from '../support/service.mjs';
import { RUN_REQUEST, readAllEvents, startSuspendedRun, waitForRunStatus } from './support.mjs';

const getRequestContext = (request, { userId }) => `${userId} ${new URL(request.url).pathname}`;

/**
 * Serves an agent that makes `calls` and then answers. Its `refund` tool appends `[runId, context]` to `executions`.
 * `waitForSweeps(count)` resolves after that many more recovery sweeps have finished.
 */
async function startService(t, runtimeFixture, { calls = [['refund']], toolConfig, namespace, ...options } = {}) {
  const executions = [];
  function execute(_args, { runId, context }) {
    executions.push([runId, context]);
    return 'Refunded.';
  }
  const agent = createAgent({
    provider: scriptedModel(({ messages }) => (messages.at(-1).role === 'tool' ? 'Done.' : createCallReply(...calls))),
    tools: [tool({ name: 'refund', needsApproval: true, execute, ...toolConfig })],
  });
  let sweepCount = 0;
  async function openRuntime(...args) {
    const runtime = await runtimeFixture.openRuntime(...args);
    const tenantView = runtime.as({ tenantId: runtimeFixture.principal.tenantId });
    return {
      ...runtime,
      recover: (recoveryOptions) => tenantView.recover(recoveryOptions).finally(() => sweepCount++),
    };
  }
  const api = await createHandlerFixture(t, [], {
    runtimeFixture: { ...runtimeFixture, openRuntime },
    config: { agents: [agent], namespace },
    agent,
    hitlMode: 'disabled',
    context: getRequestContext,
    ...options,
  });
  function waitForSweeps(count) {
    const expectedCount = sweepCount + count;
    return waitUntil(() => sweepCount >= expectedCount);
  }
  return { ...api, executions, waitForSweeps };
}

const getErrorCodes = ({ errors }) => errors.map(({ code }) => code);

test("after a back-office approval, the run continues with the context of its user's recent request", async (t) => {
  const runtimeFixture = createRuntimeFixture(t);
  const service = await startService(t, runtimeFixture);
  const approvalId = await startSuspendedRun(service);
  const secondRuntime = await runtimeFixture.openRuntime();
  await secondRuntime.hitl.approve(approvalId);
  await service.otherUser.get('/approvals');
  await waitUntil(() => service.executions.length > 0);
  assert.deepEqual(service.executions, [['r1', 'ada /api/sessions']]);
});

test("after a restart, each run waits for its own user's request, and onError is called once for each", async (t) => {
  const runtimeFixture = createRuntimeFixture(t);
  const oldService = await startService(t, runtimeFixture);
  const adaApprovalId = await startSuspendedRun(oldService);
  const bobApprovalId = await startSuspendedRun(oldService.otherUser, { ...RUN_REQUEST, runId: 'r2' });
  await oldService.runtime.close();
  const secondRuntime = await runtimeFixture.openRuntime();
  await secondRuntime.hitl.approve(adaApprovalId);
  await secondRuntime.otherUser.hitl.approve(bobApprovalId);

  const service = await startService(t, runtimeFixture);
  // The user of `otherTenant` has the same `userId` as the user of run r1.
  await service.otherTenant.get('/sessions');
  await service.operator.get('/runs/r1');
  await service.waitForSweeps(3);
  assert.deepEqual(service.executions, []);
  assert.deepEqual(getErrorCodes(service), ['context_required', 'context_required']);

  await service.otherUser.get('/approvals');
  await waitForRunStatus(service.operator, 'completed', 'r2');
  await service.waitForSweeps(1);
  assert.deepEqual(service.executions, [['r2', 'bob /api/approvals']]);
  await service.get('/sessions');
  await waitForRunStatus(service.operator, 'completed');
  assert.deepEqual(service.executions.slice(1), [['r1', 'ada /api/sessions']]);
  assert.equal(service.errors.length, 2);
});

test('a run that a shutdown interrupted continues with the context of the reconnecting stream', async (t) => {
  const runtimeFixture = createRuntimeFixture(t);
  const toolConfig = { needsApproval: false, idempotent: true };
  const { promise: toolStarted, resolve: markToolStarted } = Promise.withResolvers();
  function executeForever() {
    markToolStarted();
    return waitForever();
  }
  const oldService = await startService(t, runtimeFixture, { toolConfig: { ...toolConfig, execute: executeForever } });
  await oldService.send('/runs', RUN_REQUEST);
  await toolStarted;
  await oldService.runtime.close();

  const service = await startService(t, runtimeFixture, { toolConfig });
  const events = await readAllEvents(service.send('/runs/r1/events'));
  assert.equal(events.at(-1).eventType, 'response.completed');
  assert.deepEqual(service.executions, [['r1', 'ada /api/runs/r1/events']]);
});

test("an operator's outputs never continue another user's run with the operator's context", async (t) => {
  const runtimeFixture = createRuntimeFixture(t);
  const options = { calls: [['pick', {}, 'c1'], ['refund']], toolConfig: { needsApproval: false } };
  const oldService = await startService(t, runtimeFixture, options);
  await readAllEvents(oldService.send('/runs', RUN_REQUEST));
  await oldService.runtime.close();

  const service = await startService(t, runtimeFixture, options);
  const response = await service.operator.post('/runs/r1/outputs', { outputs: [{ callId: 'c1', output: 'blue' }] });
  assert.equal(response.status, 200);
  await service.waitForSweeps(2);
  assert.deepEqual(service.executions, []);
  assert.deepEqual(getErrorCodes(service), ['context_required']);
  await service.get('/sessions');
  await waitForRunStatus(service.operator, 'completed');
  assert.deepEqual(service.executions, [['r1', 'ada /api/sessions']]);
});

test('a handler without the context option leaves a run that needs one waiting, and can cancel it', async (t) => {
  const runtimeFixture = createRuntimeFixture(t);
  const oldService = await startService(t, runtimeFixture);
  const approvalId = await startSuspendedRun(oldService);
  await oldService.runtime.close();

  const service = await startService(t, runtimeFixture, { context: undefined });
  assert.equal((await service.post(`/approvals/${approvalId}/approve`)).status, 200);
  await service.waitForSweeps(2);
  assert.deepEqual(getErrorCodes(service), ['context_required']);
  assert.equal((await service.post('/runs/r1/cancel')).status, 200);
  assert.equal((await service.get('/runs/r1')).body.reason, 'aborted');
  assert.deepEqual(service.executions, []);
});

test('an approval stays open if the context function throws', async (t) => {
  function createContext(request) {
    if (request.url.endsWith('/approve')) throw new Error('The session store is down.');
    return 'context';
  }
  const service = await startService(t, createRuntimeFixture(t), { context: createContext });
  const approvalId = await startSuspendedRun(service);
  assert.equal((await service.post(`/approvals/${approvalId}/approve`)).status, 500);
  assert.equal((await service.get('/approvals')).body.length, 1);
  assert.deepEqual(service.executions, []);
});

for (const [description, context] of [
  ['without a context', undefined],
  ['with a context', getRequestContext],
]) {
  test(`a handler recovers only the runs of its own namespace, ${description}`, async (t) => {
    const runtimeFixture = createRuntimeFixture(t);
    const oldBilling = await startService(t, runtimeFixture, { namespace: 'billing', context });
    const approvalId = await startSuspendedRun(oldBilling);
    await oldBilling.runtime.close();
    const support = await startService(t, runtimeFixture, { namespace: 'support', context });
    await support.runtime.hitl.approve(approvalId);
    await support.get('/sessions');
    await support.waitForSweeps(2);
    assert.deepEqual(support.errors, []);

    const billing = await startService(t, runtimeFixture, { namespace: 'billing', context });
    await waitForRunStatus(billing, 'completed');
    assert.equal(billing.executions.length, 1);
    assert.deepEqual(support.executions, []);
  });
}

test("an approval that is posted to another namespace's handler executes in the run's own namespace", async (t) => {
  const runtimeFixture = createRuntimeFixture(t);
  const billing = await startService(t, runtimeFixture, { namespace: 'billing', context: undefined });
  const support = await startService(t, runtimeFixture, { namespace: 'support', context: undefined });
  const approvalId = await startSuspendedRun(billing);
  assert.equal((await support.post(`/approvals/${approvalId}/approve`)).status, 200);
  await waitForRunStatus(billing, 'completed');
  assert.deepEqual(support.executions, []);
  assert.deepEqual(billing.executions, [['r1', undefined]]);
});
