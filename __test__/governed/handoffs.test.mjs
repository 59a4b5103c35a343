import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { allow, createAgent, deny, requireApproval, run } from 'coderun-agent';
import { getRejection } from '../support/async.mjs';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import {
  ALLOW_ALL,
  createCapturingLogger,
  createClerkAgent,
  createGovernedSpy,
  createNamedCallReply,
  createRecordCollector,
  createStubTool,
  summarizeMessages,
} from '../support/governed.mjs';
import { filterByType, pickKeys } from '../support/objects.mjs';
import { startModelServer } from '../support/server.mjs';

const policies = ALLOW_ALL;
const BILLING_HANDOFF = 'handoff_to_billing_desk';
const LEGAL_HANDOFF = 'handoff_to_legal';
const TRIAGE_HANDOFF = 'handoff_to_triage';
const AS_TOOL_RESULT = { resultMode: 'tool_result', publicReason: 'Not now.' };

/** Creates the agent `Triage`, which follows `script` and has the handoff targets `Billing Desk` and `Legal`. */
function createTriageFixture(script, config = {}, { billingScript = ['Refunded.'], ...billingConfig } = {}) {
  const billing = createClerkAgent(billingScript, { name: 'Billing Desk', instructions: 'Bill.', ...billingConfig });
  const legal = createClerkAgent(['Advised.'], { name: 'Legal' });
  const handoffs = [billing.agent, legal.agent];
  return {
    ...createClerkAgent(script, { name: 'Triage', instructions: 'Sort.', handoffs, ...config }),
    billing,
    legal,
  };
}

const getToolNames = (request) => request.tools.map(({ name }) => name);

const ENTRY_POINTS = [
  ['run()', async (agent) => run(agent, 'Go.', { policies })],
  ['agent.run()', (agent) => agent.run('Go.')],
];

test('a handoff is offered as a tool, with the description of its target', async () => {
  const { agent, requests } = createTriageFixture(['Hello.'], {}, { handoffDescription: 'Handles refunds.' });
  await run(agent, 'Go.');
  assert.deepEqual(getToolNames(requests[0]), [BILLING_HANDOFF, LEGAL_HANDOFF]);
  assert.match(requests[0].tools[0].description, /Handles refunds\./);
});

for (const [entryPoint, startRun] of ENTRY_POINTS) {
  test(`after an allowed handoff, the next request is the target's (${entryPoint})`, async () => {
    const { agent, requests, billing } = createTriageFixture(
      [createNamedCallReply(BILLING_HANDOFF)],
      {},
      { model: 'other', tools: [createStubTool('refund')] },
    );
    const result = await startRun(agent);
    const [request] = billing.requests;
    assert.deepEqual([request.model, request.instructions, getToolNames(request)], ['other', 'Bill.', ['refund']]);
    assert.deepEqual(summarizeMessages(request.messages), [
      'user: Go.',
      `assistant calls ${BILLING_HANDOFF}`,
      `tool ${BILLING_HANDOFF}: The agent Billing Desk has taken over.`,
    ]);
    assert.deepEqual([requests.length, result.history.at(-1).content], [1, 'Refunded.']);
    assert.equal(result.lastAgent, billing.agent);
  });

  test(`a handoff by name returns to the first agent, which continues with its own tools (${entryPoint})`, async () => {
    const close = createGovernedSpy('close');
    const { agent } = createTriageFixture(
      [createNamedCallReply(BILLING_HANDOFF), createNamedCallReply('close'), 'Closed.'],
      { tools: [close.tool] },
      { billingScript: [createNamedCallReply(TRIAGE_HANDOFF)], handoffs: ['Triage'] },
    );
    const result = await startRun(agent);
    assert.deepEqual([close.executedCalls.length, result.history.at(-1).content], [1, 'Closed.']);
    assert.equal(result.lastAgent, agent);
  });
}

test('a streamed run reports the handoff, and updates lastAgent', async () => {
  const { agent, billing } = createTriageFixture([createNamedCallReply(BILLING_HANDOFF)]);
  const streamed = await run(agent, 'Go.', { policies, stream: true });
  const events = await Array.fromAsync(streamed.toStream());
  assert.deepEqual(filterByType(events, 'handoff'), [{ type: 'handoff', from: 'Triage', to: 'Billing Desk' }]);
  assert.equal(streamed.lastAgent, billing.agent);
});

test('tools run sequentially in call order, and then the handoff is evaluated', async () => {
  const steps = [];
  const createOrderedTool = (name) =>
    createStubTool(name, async () => {
      steps.push(`start ${name}`);
      await setImmediate();
      steps.push(`end ${name}`);
    });
  const { agent } = createTriageFixture([createNamedCallReply('b', BILLING_HANDOFF, 'a')], {
    tools: [createOrderedTool('a'), createOrderedTool('b')],
  });
  function recordAndAllow({ toolName, toAgentName }) {
    steps.push(`decide ${toolName ?? toAgentName}`);
    return allow('ok');
  }
  await run(agent, 'Go.', { policies: { toolPolicy: recordAndAllow, handoffPolicy: recordAndAllow } });
  assert.deepEqual(steps, ['decide b', 'start b', 'end b', 'decide a', 'start a', 'end a', 'decide Billing Desk']);
});

test('a call that follows a handoff belongs to the agent that made the request', async () => {
  const triageLook = createGovernedSpy('look', (_, call) => call.agentName);
  const billingLook = createGovernedSpy('look');
  const refund = createGovernedSpy('refund');
  const script = [createNamedCallReply(BILLING_HANDOFF, 'look', 'refund')];
  const { agent } = createTriageFixture(
    script,
    { tools: [triageLook.tool] },
    { tools: [billingLook.tool, refund.tool] },
  );
  const { record, records } = createRecordCollector();
  const { toolCalls } = await run(agent, 'Go.', { policies, record });
  assert.deepEqual([toolCalls[1].output.content, billingLook.executedCalls, refund.executedCalls], ['Triage', [], []]);
  assert.match(toolCalls[2].output.error, /no tool named `refund`/);
  assert.deepEqual(
    records[0].policyDecisions.map(({ agentName, callId }) => `${agentName} ${callId}`),
    ['Triage look', `Triage ${BILLING_HANDOFF}`],
  );
});

test('a tool that is only named like a handoff is an ordinary tool', async () => {
  const courier = createGovernedSpy('handoff_to_courier');
  const { agent, billing } = createTriageFixture([createNamedCallReply('handoff_to_courier', BILLING_HANDOFF)], {
    tools: [courier.tool],
  });
  const { record, records } = createRecordCollector();
  const { lastAgent } = await run(agent, 'Go.', { policies, record });
  assert.equal(lastAgent, billing.agent);
  assert.equal(courier.executedCalls.length, 1);
  assert.deepEqual(
    records[0].policyDecisions.map(({ resource }) => resource),
    [
      { kind: 'tool', name: 'handoff_to_courier' },
      { kind: 'handoff', name: 'Billing Desk' },
    ],
  );
});

test('a handoff that was offered only in an earlier turn is an unknown tool', async () => {
  const { agent, billing, legal } = createTriageFixture(
    [createNamedCallReply(BILLING_HANDOFF)],
    {},
    { billingScript: [createNamedCallReply(LEGAL_HANDOFF), 'Fine.'] },
  );
  const result = await run(agent, 'Go.', { policies });
  assert.match(result.toolCalls[1].output.error, /no tool named `handoff_to_legal`/);
  assert.equal(result.lastAgent, billing.agent);
  assert.equal(legal.requests.length, 0);
});

for (const [description, createDecision, status, args = {}] of [
  ['is allowed', () => allow('ok'), 'completed'],
  ['is denied', () => deny('no'), 'policy_denied'],
  ['is denied as a tool result', () => deny('no', AS_TOOL_RESULT), 'completed'],
  ['requires approval', () => requireApproval('ask'), 'requires_action'],
  ['requires approval as a tool result', () => requireApproval('ask', AS_TOOL_RESULT), 'completed'],
  ['has a policy that throws', () => assert.fail('Broken.'), 'policy_denied'],
  ['has malformed arguments', () => allow('ok'), 'completed', '{"broken'],
]) {
  test(`when the first handoff ${description}, a later one is absent from the history, requests, events, log and record`, async () => {
    const { agent, requests, billing, legal } = createTriageFixture([
      createNamedCallReply([BILLING_HANDOFF, args], LEGAL_HANDOFF),
      'Staying.',
    ]);
    const { record, records } = createRecordCollector();
    const { logger, logEvents } = createCapturingLogger();
    const events = [];
    const proposedTargets = [];
    function handoffPolicy({ toAgentName }) {
      proposedTargets.push(toAgentName);
      return createDecision();
    }
    const options = { policies: { handoffPolicy }, record, logger, onEvent: (event) => events.push(event) };
    const { history } = await run(agent, 'Go.', options).catch((error) => error.result);
    const sentMessages = [...requests, ...billing.requests].map(({ messages }) => messages);
    assert.deepEqual([records[0].status, sentMessages.length], [status, status === 'completed' ? 2 : 1]);
    assert.deepEqual(proposedTargets, typeof args === 'string' ? [] : ['Billing Desk']);
    assert.equal(summarizeMessages(history)[1], `assistant calls ${BILLING_HANDOFF}`);
    assert.doesNotMatch(JSON.stringify([history, sentMessages, events, logEvents, records]), /legal/i);
    assert.equal(legal.requests.length, 0);
  });
}

test('an ignored handoff is not in the next HTTP request', async (t) => {
  const { settings, requests } = await startModelServer(t, [
    createToolCallResponse([BILLING_HANDOFF], [LEGAL_HANDOFF], [BILLING_HANDOFF]),
    createTextResponse('Refunded.'),
  ]);
  const handoffs = ['Billing Desk', 'Legal'].map((name) => createAgent({ ...settings, name }));
  await run(createAgent({ ...settings, handoffs }), 'Go.', { policies });
  const [, reply, ...results] = requests[1].body.messages;
  assert.deepEqual(
    reply.tool_calls.map((call) => [call.function.name, call.id]),
    results.map((result) => [BILLING_HANDOFF, result.tool_call_id]),
  );
  assert.equal(results.length, 1);
});

for (const [description, execute, decision] of [
  ['throws', () => assert.fail('Broken.'), allow('ok')],
  ['is denied', undefined, deny('no')],
  ['requires approval', undefined, requireApproval('ask')],
]) {
  test(`a tool that ${description} prevents later tools and the handoff`, async (t) => {
    const later = createGovernedSpy('later');
    const handoffPolicy = t.mock.fn(() => allow('ok'));
    const { agent, billing } = createTriageFixture([createNamedCallReply(BILLING_HANDOFF, 'look', 'later')], {
      tools: [createStubTool('look', execute), later.tool],
    });
    await assert.rejects(run(agent, 'Go.', { policies: { toolPolicy: () => decision, handoffPolicy } }));
    assert.deepEqual([later.executedCalls.length, handoffPolicy.mock.callCount(), billing.requests.length], [0, 0, 0]);
  });
}

for (const createDecision of [deny, requireApproval]) {
  test(`${createDecision.name}() as a tool result lets later tools and the handoff proceed`, async () => {
    const { agent, billing } = createTriageFixture([createNamedCallReply('look', 'later', BILLING_HANDOFF)], {
      tools: [createStubTool('look'), createStubTool('later')],
    });
    const toolPolicy = ({ toolName }) => (toolName === 'look' ? createDecision('no', AS_TOOL_RESULT) : allow('ok'));
    const result = await run(agent, 'Go.', { policies: { ...policies, toolPolicy } });
    assert.deepEqual(summarizeMessages(result.history).slice(2, 4), ['tool look: Not now.', 'tool later: later done']);
    assert.equal(result.lastAgent, billing.agent);
  });
}

test('the handoff policy sees changes that tools made to the context, and a denial does not revert them', async () => {
  const context = { verified: false };
  const verify = createStubTool('verify', (_, call) => {
    call.context.verified = true;
    return 'verified';
  });
  const { agent } = createTriageFixture([createNamedCallReply(BILLING_HANDOFF, 'verify')], { tools: [verify] });
  const handoffPolicy = ({ runContext }) => deny(`verified: ${runContext.context.verified}`);
  const error = await getRejection(run(agent, 'Go.', { context, policies: { ...policies, handoffPolicy } }));
  assert.deepEqual([error.policy.reason, context.verified], ['verified: true', true]);
  assert.deepEqual(error.resource, { kind: 'handoff', name: 'Billing Desk' });
  assert.equal(summarizeMessages(error.result.history).at(-1), 'tool verify: verified');
  assert.equal(error.result.lastAgent, agent);
});

test('the handoff policy receives both agents, the payload and the turn', async () => {
  let proposal;
  const { agent } = createTriageFixture([createNamedCallReply([BILLING_HANDOFF, { reason: 'A refund.' }])]);
  function handoffPolicy(receivedProposal) {
    proposal = receivedProposal;
    return allow('ok');
  }
  await agent.run('Go.', { policies: { handoffPolicy } });
  assert.deepEqual(pickKeys(proposal, 'fromAgentName', 'toAgentName', 'handoffPayload', 'turn'), {
    fromAgentName: 'Triage',
    toAgentName: 'Billing Desk',
    handoffPayload: { reason: 'A refund.' },
    turn: 1,
  });
  assert.match(proposal.proposalHash, /^[0-9a-f]{64}$/);
});

test('with parallel tools, the handoff still waits for all of them', async () => {
  let finishedCount = 0;
  const look = createStubTool('look', async () => {
    await setImmediate();
    finishedCount++;
    return finishedCount;
  });
  const script = [createNamedCallReply(BILLING_HANDOFF, ['look', {}, 'a'], ['look', {}, 'b'])];
  const { agent } = createTriageFixture(script, { tools: [look], parallelTools: true });
  const handoffPolicy = () => deny(`${finishedCount} finished`);
  const { cause } = await agent.run('Go.', { policies: { ...policies, handoffPolicy } });
  assert.equal(cause.policy.reason, '2 finished');
});

test("the run's policies decide the target's calls", async () => {
  const refund = createGovernedSpy('refund');
  const { agent } = createTriageFixture(
    [createNamedCallReply(BILLING_HANDOFF)],
    {},
    { billingScript: [createNamedCallReply('refund')], tools: [refund.tool], policies },
  );
  const toolPolicy = ({ agentName }) => deny(agentName);
  const error = await getRejection(run(agent, 'Go.', { policies: { ...policies, toolPolicy } }));
  assert.deepEqual([error.policy.reason, refund.executedCalls], ['Billing Desk', []]);
});

test('agents in a handoff cycle share one turn limit', async () => {
  const billingConfig = { billingScript: () => createNamedCallReply(TRIAGE_HANDOFF), handoffs: ['Triage'] };
  const { agent, requests, billing } = createTriageFixture(
    () => createNamedCallReply(BILLING_HANDOFF),
    {},
    billingConfig,
  );
  const { status } = await agent.run('Go.', { maxIterations: 5 });
  assert.equal(status, 'max_iterations_reached');
  assert.deepEqual([requests.length, billing.requests.length], [3, 2]);
});

test("the target's forced tool choice applies until the target has made a call", async (t) => {
  const { settings, requests } = await startModelServer(t, [
    createToolCallResponse(['refund']),
    createTextResponse('Refunded.'),
  ]);
  const target = createAgent({
    ...settings,
    name: 'Billing Desk',
    tools: [createStubTool('refund')],
    toolChoice: 'required',
  });
  await createClerkAgent([createNamedCallReply(BILLING_HANDOFF)], { handoffs: [target] }).agent.run('Go.');
  assert.deepEqual(
    requests.map(({ body }) => body.tool_choice === 'required'),
    [true, false],
  );
});

for (const [description, createHandoffs, message] of [
  ['a name that no agent has', () => ['Nobody'], /`Nobody`/],
  ['a number', () => [5], /must be an agent/],
  ['two agents with one name', () => ['Twin', 'Twin'].map((name) => createClerkAgent([], { name }).agent), /twin/i],
]) {
  test(`${description} in handoffs is a ConfigError`, async () => {
    const startRun = async () => createClerkAgent(['Unused.'], { handoffs: createHandoffs() }).agent.run('Go.');
    await assert.rejects(startRun, { name: 'ConfigError', message });
  });
}
