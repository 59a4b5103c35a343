// Events identify a subagent's call by its scope and id, because models reuse call ids.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { assertProperties, pickKeys } from '../support/objects.mjs';
import {
  APPROVAL_REQUIRED_EVENT,
  APPROVAL_RESOLVED_EVENT,
  createStatelessScript,
  getEventData,
  openTestRuntime,
  readStoredEvents,
} from '../support/runtime.mjs';
import { createCallReply, createSpyTool, getToolMessages } from '../support/scripted.mjs';

const REQUEST = { input: 'Pay both.', agent: 'Top', runId: 'job-7', parallelTools: true };
const SHARED_CALL_ID = 'c1';

/** Opens a runtime whose agent delegates twice to `Payer`, which pays its task's amount with `SHARED_CALL_ID`. */
async function openPaymentRuntime(t) {
  const payments = [];
  function execute({ usd }, { scope, callId, idempotencyKey }) {
    payments.push({ usd, scope, callId, idempotencyKey });
    return 'Paid.';
  }
  function createPayerReply({ messages }) {
    if (getToolMessages(messages).length > 0) return 'Done.';
    return createCallReply(['pay', { usd: Number(messages[0].content) }, SHARED_CALL_ID]);
  }
  const [pay] = createSpyTool('pay', { needsApproval: true, execute });
  const payer = createAgent({ name: 'Payer', provider: scriptedModel(createPayerReply), tools: [pay] });
  const delegations = createCallReply(
    ['delegate_to_payer', { task: '5' }, SHARED_CALL_ID],
    ['delegate_to_payer', { task: '5000' }, 'c2'],
  );
  const agents = [createAgent({ name: 'Top', subagents: [payer] })];
  const runtime = await openTestRuntime(t, createStatelessScript(delegations), { agents });
  return { ...runtime, payments };
}

const sortByCallId = (items) => items.toSorted((left, right) => left.call_id.localeCompare(right.call_id));

test("the approval events of two instances of a subagent have the inbox's distinct call ids", async (t) => {
  const runtime = await openPaymentRuntime(t);
  const stream = runtime.agent.stream(REQUEST);
  const events = [];
  for await (const event of stream) {
    events.push(event);
    const requests = sortByCallId(getEventData(events, APPROVAL_REQUIRED_EVENT));
    if (event.eventType !== APPROVAL_REQUIRED_EVENT || requests.length < 2) continue;
    assertProperties(requests[0], { subagent: 'Payer', scope: '1.0/', call_id: '1.0/c1', tool_arguments: { usd: 5 } });
    assertProperties(requests[1], { scope: '1.1/', call_id: '1.1/c1', tool_arguments: { usd: 5000 } });
    const getIdentity = (item) => pickKeys(item, 'approval_id', 'call_id', 'tool_arguments');
    assert.deepEqual(sortByCallId(await runtime.hitl.pending()).map(getIdentity), requests.map(getIdentity));
    await runtime.hitl.approve(requests[0].approval_id);
    await runtime.hitl.deny(requests[1].approval_id);
  }
  const resolutions = sortByCallId(getEventData(events, APPROVAL_RESOLVED_EVENT));
  assert.deepEqual(
    resolutions.map((resolution) => pickKeys(resolution, 'subagent', 'scope', 'call_id', 'outcome')),
    [
      { subagent: 'Payer', scope: '1.0/', call_id: '1.0/c1', outcome: 'approved' },
      { subagent: 'Payer', scope: '1.1/', call_id: '1.1/c1', outcome: 'denied' },
    ],
  );
  assert.equal(runtime.payments.length, 1);
  assertProperties(runtime.payments[0], { usd: 5, scope: '1.0/', callId: SHARED_CALL_ID });
  assert.deepEqual(await readStoredEvents(runtime, 'job-7'), events);
});

test('scopes are the same after each suspension, and calls with one id have distinct idempotency keys', async (t) => {
  const runtime = await openPaymentRuntime(t);
  const lifecycleEvents = [];
  runtime.on('subagent_event', (event) => lifecycleEvents.push(event));
  let result = await runtime.agent.run({ ...REQUEST, parallelTools: false });
  for (const expectedCallId of ['1.0/c1', '1.1/c1']) {
    assert.equal(result.pendingApprovals[0].call_id, expectedCallId);
    await runtime.hitl.approve(result.pendingApprovals[0].approval_id);
    result = await runtime.agent.resume('job-7');
  }
  assert.equal(new Set(runtime.payments.map(({ idempotencyKey }) => idempotencyKey)).size, 2);

  const events = await readStoredEvents(runtime, 'job-7');
  for (const subagentEvents of [getEventData(events, 'response.subagent_event'), lifecycleEvents]) {
    const resultEvents = subagentEvents.filter(({ event }) => event.type === 'tool_result');
    assert.deepEqual(
      resultEvents.map(({ scope, event }) => scope + event.id),
      ['1.0/c1', '1.1/c1'],
    );
  }
  const waitingEvents = getEventData(events, 'response.state_changed').filter(({ state }) => state === 'waiting');
  assert.deepEqual(
    waitingEvents.map(({ scope, id }) => scope + id),
    ['1.0/c1', '1.1/c1'],
  );
  assert.deepEqual(
    getEventData(events, 'response.tool.result').map(({ call_id: callId }) => callId),
    ['c1', 'c2'],
  );
});

test("cancelling a suspended run resolves each subagent's approval under its own call id", async (t) => {
  const runtime = await openPaymentRuntime(t);
  const { pendingApprovals } = await runtime.agent.run(REQUEST);
  await runtime.agent.cancel('job-7');
  const resolutions = getEventData(await readStoredEvents(runtime, 'job-7'), APPROVAL_RESOLVED_EVENT);
  assert.notEqual(pendingApprovals.length, 0);
  assert.deepEqual(
    sortByCallId(resolutions).map((resolution) => pickKeys(resolution, 'approval_id', 'call_id', 'outcome')),
    sortByCallId(pendingApprovals).map((item) => ({
      ...pickKeys(item, 'approval_id', 'call_id'),
      outcome: 'cancelled',
    })),
  );
});

test('the call id in a nested subagent includes the scope of each ancestor', async (t) => {
  function createCallingAgent(name, toolName, config) {
    const reply = createCallReply([toolName, { task: 'Go.' }, SHARED_CALL_ID]);
    return createAgent({ name, provider: scriptedModel(createStatelessScript(reply)), ...config });
  }
  const inner = createCallingAgent('Inner', 'pay', { tools: [createSpyTool('pay')[0]] });
  const middle = createCallingAgent('Middle', 'delegate_to_inner', { subagents: [inner] });
  const top = createCallingAgent('Top', 'delegate_to_middle', { subagents: [middle] });
  const runtime = await openTestRuntime(t, [], { agents: [top] });

  const expectedCallIds = ['c1', '1.0/c1', '1.0/1.0/c1'];
  let result = await runtime.agent.run({ ...REQUEST, hitlMode: 'approval_only' });
  for (const expectedCallId of expectedCallIds) {
    assert.equal(result.pendingApprovals[0].call_id, expectedCallId);
    await runtime.hitl.approve(result.pendingApprovals[0].approval_id);
    result = await runtime.agent.resume('job-7');
  }
  const events = await readStoredEvents(runtime, 'job-7');
  for (const eventType of [APPROVAL_REQUIRED_EVENT, APPROVAL_RESOLVED_EVENT]) {
    const callIds = getEventData(events, eventType).map(({ call_id: callId }) => callId);
    assert.deepEqual(callIds, expectedCallIds, eventType);
  }
});
