// `runtime.agent.retry`, and its HTTP route.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { createAgent, deny } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { RUN_REQUEST, getStatusAndCode, readAllEvents, waitForRunStatus } from '../server/support.mjs';
import { waitForever } from '../support/async.mjs';
import { createToolCallResponse } from '../support/chat.mjs';
import { createUsage } from '../support/governed.mjs';
import { assertProperties, filterByType } from '../support/objects.mjs';
import { getOutcome } from '../support/outcomes.mjs';
import {
  APPROVAL_REQUIRED_EVENT,
  GATED_REQUEST,
  ISOLATE_CALLS,
  ISOLATE_REPLY,
  LOOKUP_REQUEST,
  createRuntimeFixture,
  getContents,
  getEventData,
  openTestRuntime,
  readStoredEvents,
  runUntilSuspended,
} from '../support/runtime.mjs';
import { assertValidHistory, createCallReply, createSpyTool, getToolMessages } from '../support/scripted.mjs';
import { createHandlerFixture } from '../support/service.mjs';
import { createErrorReply } from '../support/streams.mjs';
import { DONE_RESPONSE, createProcessFixture, getRequestedModels, startEndpoint } from './support.mjs';

const RUN_ID = LOOKUP_REQUEST.runId;
const AGENT_REQUEST = { input: 'Go.', runId: RUN_ID, agent: 'Clerk' };
const DONE_OUTCOME = { content: 'Done.' };
const NO_CREDIT_REPLY = { error: Object.assign(new Error('No credit'), { status: 402 }) };
const LOOKUP_REPLY = createCallReply(['lookup']);
/** Long enough for a run to reach its first tool call under CPU load. */
const RUN_TIMEOUT_MS = 3000;

const openClerkRuntime = (t, script, config) =>
  openTestRuntime(t, script, { agents: [createAgent({ name: 'Clerk', ...config })] });

test('a failed run continues after its finished call, and earlier turns and usage still count', async (t) => {
  const usage = createUsage(100, 10);
  const script = [{ ...LOOKUP_REPLY, usage }, NO_CREDIT_REPLY, { text: 'Done.', usage }];
  const runtime = await openTestRuntime(t, script);
  const { agent, requests, executedCalls } = runtime;
  assertProperties(await agent.run(LOOKUP_REQUEST), { status: 'failed' });
  const result = await agent.retry(RUN_ID);
  assertProperties(result, { runId: RUN_ID, status: 'completed', content: 'Done.', error: undefined, iterations: 2 });
  assertProperties(result.usage, createUsage(200, 20));
  assert.deepEqual([executedCalls.length, result.toolCalls.length], [1, 1]);
  assert.deepEqual(requests[2].messages, requests[1].messages);
  assertProperties(await agent.get(RUN_ID), { status: 'completed', content: 'Done.' });
  assert.equal((await readStoredEvents(runtime, RUN_ID)).at(-1).eventType, 'response.completed');
  assert.equal(filterByType(await agent.timeline(RUN_ID), 'run_retried').length, 1);
});

test('a run can be retried again, and its session continues afterwards', async (t) => {
  const script = [LOOKUP_REPLY, NO_CREDIT_REPLY, NO_CREDIT_REPLY, 'Done.', 'Again.'];
  const { agent, sessions } = await openTestRuntime(t, script);
  const { sessionId } = await agent.run(LOOKUP_REQUEST);
  assert.deepEqual(getOutcome(await agent.retry(RUN_ID)), { code: 'quota_exhausted' });
  assert.deepEqual(getOutcome(await agent.retry(RUN_ID)), DONE_OUTCOME);
  await agent.run({ input: 'More.', sessionId });
  const { history, runs, answers } = await sessions.get(sessionId);
  assert.deepEqual(getContents(history).filter(Boolean), ['Go.', 'lookup ran', 'Done.', 'More.', 'Again.']);
  assert.deepEqual(
    [runs.map(({ status }) => status), answers],
    [
      ['completed', 'completed'],
      ['Done.', 'Again.'],
    ],
  );
  await assertValidHistory(history);
});

test('maxIterations replaces the limit, includes earlier turns, and is stored', async (t) => {
  const script = [LOOKUP_REPLY, LOOKUP_REPLY, LOOKUP_REPLY, NO_CREDIT_REPLY, 'Done.'];
  const { agent, executedCalls, requests } = await openTestRuntime(t, script);
  const limitOutcome = { status: 'incomplete', reason: 'max_iterations_reached' };
  assertProperties(await agent.run({ ...LOOKUP_REQUEST, maxIterations: 1 }), limitOutcome);
  assertProperties(await agent.retry(RUN_ID), limitOutcome);
  assert.equal(requests.length, 1);
  assertProperties(await agent.retry(RUN_ID, { maxIterations: 2 }), limitOutcome);
  assert.equal(requests.length, 2);
  assertProperties(await agent.retry(RUN_ID, { maxIterations: 10 }), { status: 'failed' });
  assert.deepEqual([getOutcome(await agent.retry(RUN_ID)), executedCalls.length], [DONE_OUTCOME, 3]);
});

test('budget replaces the limit, and includes earlier usage', async (t) => {
  const script = [{ ...LOOKUP_REPLY, usage: createUsage(9000, 1000) }, 'Done.'];
  const { agent, executedCalls, requests } = await openTestRuntime(t, script);
  assertProperties(await agent.run({ ...LOOKUP_REQUEST, budget: { tokens: 5000 } }), { reason: 'budget_exceeded' });
  assertProperties(await agent.retry(RUN_ID, { budget: { tokens: 10_000 } }), { reason: 'budget_exceeded' });
  assert.equal(requests.length, 1);
  assert.deepEqual(getOutcome(await agent.retry(RUN_ID, { budget: { tokens: 50_000 } })), DONE_OUTCOME);
  assert.equal(executedCalls.length, 1);
});

test('a truncated answer is requested again, after an event that discards its text', async (t) => {
  const runtime = await openTestRuntime(t, [{ text: 'Partial', finish: 'length' }, 'Done.']);
  assert.deepEqual(getOutcome(await runtime.agent.run(LOOKUP_REQUEST)), { code: 'truncated' });
  assert.deepEqual(getOutcome(await runtime.agent.retry(RUN_ID)), DONE_OUTCOME);
  assert.deepEqual(runtime.requests[1].messages, runtime.requests[0].messages);
  const events = await readStoredEvents(runtime, RUN_ID);
  assert.deepEqual(
    events.filter(({ eventType }) => /\.(delta|retry)$/.test(eventType)).map(({ data }) => data.delta ?? data.type),
    ['Partial', 'retry', 'Done.'],
  );
});

test('a run that had fallen back starts from the first model', async (t) => {
  const { settings, requests } = await startEndpoint(t, [createErrorReply(402), createErrorReply(402), DONE_RESPONSE]);
  const { agent } = await openTestRuntime(t, [], { ...settings, fallbacks: [{ model: 'fallback' }] });
  await agent.run(LOOKUP_REQUEST);
  assert.deepEqual(getOutcome(await agent.retry(RUN_ID)), DONE_OUTCOME);
  assert.deepEqual(getRequestedModels(requests), ['test-model', 'fallback', 'test-model']);
});

test('a failure in a parent does not repeat its finished subagent', async (t) => {
  const [act, actCalls] = createSpyTool('act');
  const provider = scriptedModel([createCallReply(['act']), 'Helped.']);
  const script = [createCallReply(['delegate_to_aide', { task: 'Help.' }]), NO_CREDIT_REPLY, 'Done.'];
  const { agent } = await openClerkRuntime(t, script, {
    subagents: [createAgent({ name: 'Aide', provider, tools: [act] })],
  });
  await agent.run(AGENT_REQUEST);
  assert.deepEqual(getOutcome(await agent.retry(RUN_ID)), DONE_OUTCOME);
  assert.deepEqual([actCalls.length, provider.requests.length], [1, 2]);
});

// The tests are concurrent because each waits for `timeoutMs`.
describe('after a timeout', { concurrency: true }, () => {
  /** Times out during the first execution of `act`, a tool with `traits`, and retries the run. */
  async function retryStartedCall(t, traits) {
    const idempotencyKeys = [];
    const execute = (_args, { idempotencyKey }) =>
      idempotencyKeys.push(idempotencyKey) === 1 ? waitForever() : 'acted';
    const tools = [createSpyTool('act', { ...traits, execute })[0]];
    const runtime = await openClerkRuntime(t, [createCallReply(['act', {}, 'c1']), 'Done.'], { tools });
    assertProperties(await runtime.agent.run({ ...AGENT_REQUEST, timeoutMs: RUN_TIMEOUT_MS }), { reason: 'timeout' });
    return { ...runtime, idempotencyKeys, result: await runtime.agent.retry(RUN_ID) };
  }

  test('a started write becomes an interrupted call', async (t) => {
    const { agent, requests, idempotencyKeys, result } = await retryStartedCall(t, {});
    assert.deepEqual(
      [result.status, result.interruptedToolCalls.map((call) => call.call_id)],
      ['requires_action', ['c1']],
    );
    assert.deepEqual(getOutcome(await agent.resume(RUN_ID, [{ callId: 'c1', output: 'verified' }])), DONE_OUTCOME);
    assert.deepEqual([idempotencyKeys.length, getToolMessages(requests[1].messages)], [1, ['verified']]);
  });

  for (const trait of ['isReadOnly', 'idempotent']) {
    test(`a started call with ${trait} runs again with the same idempotencyKey`, async (t) => {
      const { requests, idempotencyKeys, result } = await retryStartedCall(t, { [trait]: true });
      assert.deepEqual([getOutcome(result), getToolMessages(requests[1].messages)], [DONE_OUTCOME, ['acted']]);
      assert.deepEqual(idempotencyKeys, [idempotencyKeys[0], idempotencyKeys[0]]);
    });
  }

  test('an open approval is requested again, under a new id', async (t) => {
    const runtime = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
    const { agent, hitl, executedCalls } = runtime;
    const stream = agent.stream({ ...GATED_REQUEST, runId: RUN_ID, timeoutMs: RUN_TIMEOUT_MS });
    const events = await Array.fromAsync(stream);
    const [{ approval_id: oldId }] = getEventData(events, APPROVAL_REQUIRED_EVENT);
    assertProperties(await stream.result, { reason: 'timeout' });
    const { pendingApprovals } = await agent.retry(RUN_ID);
    assert.equal(pendingApprovals.length, 1);
    assert.notEqual(pendingApprovals[0].approval_id, oldId);
    assert.match(pendingApprovals[0].reopen_reason, /retried/);
    assert.deepEqual([(await hitl.approve(oldId)).ok, executedCalls], [false, []]);
    await hitl.approve(pendingApprovals[0].approval_id);
    assert.deepEqual([getOutcome(await agent.resume(RUN_ID)), executedCalls], [DONE_OUTCOME, ISOLATE_CALLS]);
  });

  test('a started subagent continues after its finished call', async (t) => {
    const [act, actCalls] = createSpyTool('act');
    const provider = scriptedModel([createCallReply(['act']), waitForever, 'Helped.']);
    const subagents = [createAgent({ name: 'Aide', provider, tools: [act] })];
    const script = [createCallReply(['delegate_to_aide', { task: 'Help.' }]), 'Done.'];
    const { agent, requests } = await openClerkRuntime(t, script, { subagents });
    assertProperties(await agent.run({ ...AGENT_REQUEST, timeoutMs: RUN_TIMEOUT_MS }), { reason: 'timeout' });
    assert.deepEqual([getOutcome(await agent.retry(RUN_ID)), actCalls.length], [DONE_OUTCOME, 1]);
    assert.deepEqual(provider.requests[2].messages, provider.requests[1].messages);
    assert.match(getToolMessages(requests[1].messages)[0], /Helped\./);
  });

  test("a subagent's started write becomes an interrupted call", async (t) => {
    const [act, actCalls] = createSpyTool('act', { execute: waitForever });
    const subagents = [
      createAgent({ name: 'Aide', provider: scriptedModel([createCallReply(['act'])]), tools: [act] }),
    ];
    const { agent } = await openClerkRuntime(t, [createCallReply(['delegate_to_aide', { task: 'Help.' }])], {
      subagents,
    });
    await agent.run({ ...AGENT_REQUEST, timeoutMs: RUN_TIMEOUT_MS });
    const { interruptedToolCalls } = await agent.retry(RUN_ID);
    assert.deepEqual([interruptedToolCalls.map((call) => call.name), actCalls.length], [['act'], 1]);
  });
});

test('another process retries the run', async (t) => {
  const { settings } = await startEndpoint(t, [
    createToolCallResponse(['lookup']),
    createErrorReply(402),
    DONE_RESPONSE,
  ]);
  const { runtime, spawnWorker, getExecutedTools } = await createProcessFixture(t, settings);
  assertProperties(await runtime.agent.run(LOOKUP_REQUEST), { status: 'failed' });
  assert.deepEqual(await spawnWorker(['retry', RUN_ID]).exited, { status: 'completed', content: 'Done.' });
  assert.deepEqual([getOutcome(await runtime.agent.get(RUN_ID)), getExecutedTools()], [DONE_OUTCOME, ['lookup']]);
});

test('concurrent retries on two runtimes execute the run once', async (t) => {
  const { openRuntime } = createRuntimeFixture(t);
  const provider = scriptedModel([NO_CREDIT_REPLY, LOOKUP_REPLY, 'Done.']);
  const runtimes = [await openRuntime([], { provider }), await openRuntime([], { provider })];
  await runtimes[0].agent.run(LOOKUP_REQUEST);
  const results = await Promise.allSettled([...runtimes, ...runtimes].map(({ agent }) => agent.retry(RUN_ID)));
  // A retry that finds the run already reopened either joins it or is refused.
  const outcomes = results.map(({ value, reason }) => value?.content ?? reason.code);
  assert.deepEqual(new Set(outcomes.filter((outcome) => outcome !== 'conflict')), new Set(['Done.']));
  assert.deepEqual([provider.requests.length, runtimes.flatMap(({ executedCalls }) => executedCalls).length], [3, 1]);
});

test('a run that began with a context requires one, and stays failed without it', async (t) => {
  const [act] = createSpyTool('act', { execute: (_args, { context }) => context.name });
  const script = [NO_CREDIT_REPLY, createCallReply(['act']), 'Done.'];
  const { agent, requests } = await openClerkRuntime(t, script, { tools: [act] });
  await agent.run({ ...AGENT_REQUEST, context: { name: 'first' } });
  await assert.rejects(agent.retry(RUN_ID), { code: 'context_required' });
  assertProperties(await agent.get(RUN_ID), { status: 'failed' });
  assert.deepEqual(getOutcome(await agent.retry(RUN_ID, { context: { name: 'second' } })), DONE_OUTCOME);
  assert.deepEqual(getToolMessages(requests[2].messages), ['second']);
});

for (const [reason, reply, config] of [
  ['completed', 'Done.'],
  ['refused', { finish: 'refused' }],
  ['guardrail_blocked', 'Secret.', { outputGuardrails: [() => false] }],
  [
    'policy_denied',
    createCallReply(['act']),
    { tools: [createSpyTool('act')[0]], policies: { toolPolicy: () => deny('never', { resultMode: 'throw' }) } },
  ],
]) {
  test(`a run that ended as ${reason} is a conflict`, async (t) => {
    const { agent } = await openClerkRuntime(t, () => reply, config);
    assertProperties(await agent.run(AGENT_REQUEST), { reason });
    await assert.rejects(agent.retry(RUN_ID), { code: 'conflict', message: new RegExp(reason) });
    assertProperties(await agent.get(RUN_ID), { reason });
  });
}

test('a run that is suspended, or was cancelled, is a conflict', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY]);
  const { runId } = await runUntilSuspended(runtime);
  await assert.rejects(runtime.agent.retry(runId), { code: 'conflict', message: /has not ended/ });
  await runtime.agent.cancel(runId);
  await assert.rejects(runtime.agent.retry(runId), { code: 'conflict', message: /aborted/ });
});

test("a run that is not its session's last is a conflict", async (t) => {
  const { agent } = await openTestRuntime(t, [NO_CREDIT_REPLY, 'Done.']);
  const { sessionId } = await agent.run(LOOKUP_REQUEST);
  await agent.run({ input: 'More.', sessionId });
  await assert.rejects(agent.retry(RUN_ID), { code: 'conflict', message: /not the last/ });
});

test("an unknown run, another tenant's run and invalid options are rejected", async (t) => {
  const { agent, otherTenant } = await openTestRuntime(t, [NO_CREDIT_REPLY]);
  await agent.run(LOOKUP_REQUEST);
  await assert.rejects(agent.retry('absent'), { code: 'run_not_found' });
  await assert.rejects(otherTenant.agent.retry(RUN_ID), { code: 'run_not_found' });
  await assert.rejects(agent.retry(RUN_ID, { maxIterations: 0 }), { name: 'ConfigError', message: /maxIterations/ });
  await assert.rejects(agent.retry(RUN_ID, { input: 'Go.' }), { name: 'ConfigError', message: /input/ });
  assertProperties(await agent.get(RUN_ID), { status: 'failed' });
});

describe('POST /runs/:id/retry', () => {
  const path = `/runs/${RUN_REQUEST.runId}/retry`;

  /** Returns a service with a run that has reached its `maxIterations` of 1. */
  async function createIncompleteRun(t) {
    const agent = createAgent({ name: 'Clerk', maxIterations: 1 });
    const api = await createHandlerFixture(t, [LOOKUP_REPLY, 'Done.'], { config: { agents: [agent] }, agent });
    await readAllEvents(api.send('/runs', RUN_REQUEST));
    await waitForRunStatus(api, 'incomplete');
    return api;
  }

  test("continues another user's run for an operator, with the posted limits", async (t) => {
    const api = await createIncompleteRun(t);
    assert.deepEqual(await api.operator.post(path, { maxIterations: 5 }), {
      status: 200,
      body: { runId: RUN_REQUEST.runId },
    });
    await waitForRunStatus(api, 'completed');
    assert.deepEqual([api.runtime.executedCalls.length, api.errors], [1, []]);
    assert.deepEqual(getStatusAndCode(await api.operator.post(path)), [409, 'conflict']);
  });

  test("is a 403 for the run's user, and a 404 for those who cannot see the run", async (t) => {
    const api = await createIncompleteRun(t);
    assert.deepEqual(getStatusAndCode(await api.post(path, { maxIterations: 5 })), [403, 'forbidden']);
    for (const client of [api.otherUser, api.otherTenantOperator]) {
      assert.equal((await client.post(path, { maxIterations: 5 })).status, 404);
    }
    assert.equal((await api.get(`/runs/${RUN_REQUEST.runId}`)).body.status, 'incomplete');
  });

  test('is a 400 for invalid limits or other fields', async (t) => {
    const api = await createIncompleteRun(t);
    for (const body of [{ maxIterations: 0 }, { budget: { tokens: 'many' } }, { context: {} }]) {
      assert.equal((await api.operator.post(path, body)).status, 400, JSON.stringify(body));
    }
    assert.equal((await api.get(`/runs/${RUN_REQUEST.runId}`)).body.status, 'incomplete');
  });
});
