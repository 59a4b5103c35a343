// A run that began with a `context` continues only with one.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { waitUntil } from '../support/async.mjs';
import { assertProperties } from '../support/objects.mjs';
import {
  CLIENT_TOOL_OUTPUT,
  CLIENT_TOOL_REQUEST,
  GATED_REQUEST,
  ISOLATE_REPLY,
  createRuntimeFixture,
  createStatelessScript,
  recoverRunIds,
  runAndApprove,
  runUntilSuspended,
} from '../support/runtime.mjs';
import { createThrower, getToolMessages } from '../support/scripted.mjs';

const REQUEST = { ...GATED_REQUEST, runId: 'job-7', context: 'original' };
const CONTEXT_REQUIRED = { code: 'context_required', message: /`job-7`.*`context`/ };

/** Opens a runtime whose tool records its `context` in `contextsByRunId`. */
async function openRuntime(fixture, config) {
  const contextsByRunId = {};
  function executeDynamicTool({ runId, context }) {
    contextsByRunId[runId] = context;
    return 'Isolated.';
  }
  const runtime = await fixture.openRuntime(createStatelessScript(ISOLATE_REPLY), { executeDynamicTool, ...config });
  return { ...runtime, contextsByRunId };
}

/** Returns options for `recover` whose callbacks append to `errors` and `waitingRuns`. */
function createRecoverySpy() {
  const errors = [];
  const waitingRuns = [];
  const options = { onError: (error) => errors.push(error), onContextRequired: (run) => waitingRuns.push(run) };
  return { errors, waitingRuns, options };
}

for (const context of [{ token: 'secret' }, 0, '', false]) {
  test(`a run that began with the context ${JSON.stringify(context)} needs one to continue`, async (t) => {
    const fixture = createRuntimeFixture(t);
    const first = await openRuntime(fixture);
    const second = await openRuntime(fixture);
    await runAndApprove(first, { ...REQUEST, context });
    for (const { agent, contextsByRunId } of [first, second]) {
      await assert.rejects(agent.resume('job-7'), CONTEXT_REQUIRED);
      await assert.rejects(agent.resume('job-7', [], { context: undefined }), CONTEXT_REQUIRED);
      await assert.rejects(agent.resume('job-7', [], { context: null }), CONTEXT_REQUIRED);
      assert.deepEqual(contextsByRunId, {});
    }
    assertProperties(await second.agent.resume('job-7', [], { context }), { status: 'completed' });
    assert.deepEqual(second.contextsByRunId, { 'job-7': context });
    assertProperties(await first.agent.resume('job-7'), { status: 'completed' });
  });
}

test('run() with a repeated runId continues the run only with a context', async (t) => {
  const runtime = await openRuntime(createRuntimeFixture(t));
  await runAndApprove(runtime, REQUEST);
  await assert.rejects(runtime.agent.run({ ...REQUEST, context: undefined }), CONTEXT_REQUIRED);
  await runtime.agent.run({ ...REQUEST, context: 'repeated' });
  assert.deepEqual(runtime.contextsByRunId, { 'job-7': 'repeated' });
});

test('stream() with a repeated runId and no context throws context_required', { timeout: 15_000 }, async (t) => {
  const runtime = await openRuntime(createRuntimeFixture(t));
  await runAndApprove(runtime, REQUEST);
  await assert.rejects(Array.fromAsync(runtime.agent.stream({ ...REQUEST, context: undefined })), CONTEXT_REQUIRED);
  assert.deepEqual(runtime.contextsByRunId, {});
});

test('outputs that were rejected with context_required can be sent again with a context', async (t) => {
  const { agent } = await openRuntime(createRuntimeFixture(t));
  await agent.run({ ...CLIENT_TOOL_REQUEST, context: 'original' });
  await assert.rejects(agent.resume('job-7', [CLIENT_TOOL_OUTPUT]), CONTEXT_REQUIRED);
  const { history } = await agent.resume('job-7', [CLIENT_TOOL_OUTPUT], { context: 'resumed' });
  assert.deepEqual(getToolMessages(history), ['one']);
});

test('a resume with a context succeeds while one without races it', async (t) => {
  const runtime = await openRuntime(createRuntimeFixture(t));
  await runAndApprove(runtime, REQUEST);
  const [, resumeWithContext] = await Promise.allSettled([
    runtime.agent.resume('job-7'),
    runtime.agent.resume('job-7', [], { context: 'resumed' }),
  ]);
  assert.equal(resumeWithContext.value?.status, 'completed');
  assert.deepEqual(runtime.contextsByRunId, { 'job-7': 'resumed' });
});

test('a created run needs a context only if its first resume had one', async (t) => {
  const { agent, hitl, contextsByRunId } = await openRuntime(createRuntimeFixture(t));
  for (const [runId, context] of Object.entries({ 'job-7': 'original', 'job-8': undefined })) {
    await agent.create({ ...GATED_REQUEST, runId });
    const { pendingApprovals } = await agent.resume(runId, [], { context });
    await hitl.approve(pendingApprovals[0].approval_id);
  }
  await assert.rejects(agent.resume('job-7'), CONTEXT_REQUIRED);
  await agent.resume('job-8');
  assert.deepEqual(contextsByRunId, { 'job-8': undefined });
});

test('a later run of the session does not inherit the need for a context', async (t) => {
  const runtime = await createRuntimeFixture(t).openRuntime(['Hello.', ISOLATE_REPLY, 'Done.']);
  await runtime.agent.run({ input: 'Hi.', sessionId: 's', context: 'original' });
  const runId = await runAndApprove(runtime, { ...GATED_REQUEST, sessionId: 's' });
  assertProperties(await runtime.agent.resume(runId), { status: 'completed' });
});

test('cancel needs no context, and does not execute the approved call', async (t) => {
  const runtime = await openRuntime(createRuntimeFixture(t));
  await runAndApprove(runtime, REQUEST);
  assert.equal(await runtime.agent.cancel('job-7'), true);
  assertProperties(await runtime.agent.get('job-7'), { status: 'incomplete', reason: 'aborted' });
  assert.deepEqual(runtime.contextsByRunId, {});
});

test('recover calls onError once for a run that needs a context, and onContextRequired each time', async (t) => {
  const runtime = await openRuntime(createRuntimeFixture(t));
  await runAndApprove(runtime, REQUEST);
  await runUntilSuspended(runtime, { ...REQUEST, runId: 'undecided' });
  await runAndApprove(runtime, { ...GATED_REQUEST, runId: 'without-context' });
  const emitWarning = t.mock.method(process, 'emitWarning', () => {});
  const { errors, waitingRuns, options } = createRecoverySpy();
  assert.deepEqual(await recoverRunIds(runtime.root, options), ['without-context']);
  assert.deepEqual(await recoverRunIds(runtime.root, options), []);

  assert.equal(errors.length, 1);
  assert.equal(errors[0].code, 'context_required');
  const expectedRun = { ...runtime.principal, runId: 'job-7' };
  assert.deepEqual(waitingRuns, [expectedRun, expectedRun]);
  assert.equal(emitWarning.mock.callCount(), 0);
});

test('without onError, a run that needs a context causes one process warning', async (t) => {
  const runtime = await openRuntime(createRuntimeFixture(t));
  await runAndApprove(runtime, REQUEST);
  const emitWarning = t.mock.method(process, 'emitWarning', () => {});
  for (let attempt = 0; attempt < 3; attempt++) assert.deepEqual(await runtime.root.recover(), []);
  assert.equal(emitWarning.mock.callCount(), 1);
  assert.match(emitWarning.mock.calls[0].arguments[0], CONTEXT_REQUIRED.message);
});

test('recover does not pass its context to a run that began without one', async (t) => {
  const runtime = await openRuntime(createRuntimeFixture(t));
  await runAndApprove(runtime, { ...GATED_REQUEST, runId: 'own' });
  await runAndApprove(runtime.otherUser, { ...GATED_REQUEST, runId: 'other-user' });
  await runAndApprove(runtime.otherTenant, { ...GATED_REQUEST, runId: 'other-tenant' });
  await runtime.root.recover({ context: 'recovered' });
  assert.deepEqual(runtime.contextsByRunId, { own: undefined, 'other-user': undefined, 'other-tenant': undefined });
});

test("of the runs that began with a context, recover continues only the caller's own", async (t) => {
  const runtime = await openRuntime(createRuntimeFixture(t));
  await runAndApprove(runtime, REQUEST);
  await runAndApprove(runtime.otherUser, { ...REQUEST, runId: 'other-user' });
  await runAndApprove(runtime.otherTenant, { ...REQUEST, runId: 'other-tenant' });
  const { waitingRuns, options } = createRecoverySpy();
  await runtime.root.recover({ ...options, context: 'recovered' });
  assert.deepEqual(runtime.contextsByRunId, { 'job-7': 'recovered' });
  assert.deepEqual(waitingRuns.map(({ runId }) => runId).toSorted(), ['other-tenant', 'other-user']);
});

test("recover does not pass an operator's or a tenant's context to a user's run", async (t) => {
  const runtime = await openRuntime(createRuntimeFixture(t));
  await runAndApprove(runtime, REQUEST);
  const { waitingRuns, options } = createRecoverySpy();
  for (const caller of [runtime.operator, runtime.as({ tenantId: runtime.principal.tenantId })]) {
    assert.deepEqual(await caller.recover({ ...options, context: 'privileged' }), []);
  }
  assert.equal(waitingRuns.length, 2);
  assert.deepEqual(runtime.contextsByRunId, {});
});

test('onContextRequired can resume the run as its user', async (t) => {
  const runtime = await openRuntime(createRuntimeFixture(t));
  await runAndApprove(runtime.otherTenant, REQUEST);
  const resumed = Promise.withResolvers();
  function onContextRequired({ runId, ...principal }) {
    resumed.resolve(runtime.as(principal).agent.resume(runId, [], { context: principal }));
  }
  await runtime.root.recover({ onContextRequired, onError() {} });
  assertProperties(await resumed.promise, { status: 'completed' });
  assert.deepEqual(runtime.contextsByRunId, { 'job-7': runtime.otherTenant.principal });
});

test('a recovery callback that throws causes a warning, and other runs are recovered', async (t) => {
  const runtime = await openRuntime(createRuntimeFixture(t));
  await runAndApprove(runtime, REQUEST);
  await runAndApprove(runtime, { ...GATED_REQUEST, runId: 'without-context' });
  const emitWarning = t.mock.method(process, 'emitWarning', () => {});
  const throwError = createThrower(new Error('The callback failed.'));
  const options = { onError: throwError, onContextRequired: async () => throwError() };
  assert.deepEqual(await recoverRunIds(runtime.root, options), ['without-context']);
  await waitUntil(() => emitWarning.mock.callCount() === 2);
});

test('a run that another runtime is executing is joined without a context, and is not reported', async (t) => {
  const fixture = createRuntimeFixture(t);
  const reply = Promise.withResolvers();
  const owner = await fixture.openRuntime([() => reply.promise]);
  const other = await fixture.openRuntime();
  const ownerResult = owner.agent.run(REQUEST);
  await waitUntil(() => owner.requests.length > 0);
  const joinedResult = other.agent.resume('job-7');
  const { errors, waitingRuns, options } = createRecoverySpy();
  const observer = await fixture.openRuntime();
  for (const runtime of [owner, observer]) assert.deepEqual(await runtime.root.recover(options), []);
  assert.deepEqual(errors, []);
  assert.deepEqual(waitingRuns, []);
  reply.resolve('Done.');
  for (const result of await Promise.all([ownerResult, joinedResult])) assert.equal(result.content, 'Done.');
});
