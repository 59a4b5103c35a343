import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import { allow, composeToolPolicies, deny, requireApproval, run } from 'coderun-agent';
import { getRejection } from '../support/async.mjs';
import {
  ALLOW_ALL,
  createClerkAgent,
  createGovernedSpy,
  createNamedCallReply,
  createStubTool,
  summarizeMessages,
} from '../support/governed.mjs';
import { pickKeys } from '../support/objects.mjs';

/** Creates an agent that calls `pay` once with `args`, and then responds with `Done.`. */
function createPayerFixture(config = {}, args = { amount: 5 }, toolConfig = {}) {
  const { tool, executedCalls } = createGovernedSpy('pay', undefined, toolConfig);
  return {
    executedCalls,
    ...createClerkAgent([createNamedCallReply(['pay', args]), 'Done.'], { tools: [tool], ...config }),
  };
}

const createPolicyOptions = (decision) => ({ policies: { toolPolicy: () => decision } });

test('without policies, run() denies with an example policy in its error, and agent.run() allows', async () => {
  const governed = createPayerFixture();
  const ungoverned = createPayerFixture();
  await assert.rejects(run(governed.agent, 'Go.'), { name: 'PolicyDeniedError', message: /toolPolicy: \(\) => allow/ });
  const { status } = await ungoverned.agent.run('Go.');
  assert.equal(status, 'completed');
  assert.deepEqual([governed.executedCalls, ungoverned.executedCalls], [[], [{ amount: 5 }]]);
});

test("run() uses the agent's own policies", async () => {
  const { agent } = createPayerFixture({ policies: ALLOW_ALL });
  const { finalOutput } = await run(agent, 'Go.');
  assert.equal(finalOutput, 'Done.');
});

for (const [missingPolicy, call, policies] of [
  ['toolPolicy', 'pay', { handoffPolicy: ALLOW_ALL.handoffPolicy }],
  ['handoffPolicy', 'handoff_to_other', { toolPolicy: ALLOW_ALL.toolPolicy }],
]) {
  test(`policies without a ${missingPolicy} deny ${call}`, async () => {
    const handoffs = [createClerkAgent([], { name: 'Other' }).agent];
    const { agent } = createClerkAgent([createNamedCallReply(call)], { tools: [createStubTool('pay')], handoffs });
    const { status, cause } = await agent.run('Go.', { policies });
    assert.deepEqual([status, cause.policy.reason], ['policy_denied', `\`policies\` has no \`${missingPolicy}\``]);
  });
}

test('a tool policy receives the agent, the tool, both forms of the arguments and the turn', async () => {
  let proposal;
  const { agent } = createPayerFixture({}, '{ "amount": 5 }');
  async function toolPolicy(receivedProposal) {
    proposal = receivedProposal;
    return allow('ok');
  }
  await run(agent, 'Go.', { policies: { toolPolicy } });
  assert.deepEqual(pickKeys(proposal, 'agentName', 'toolName', 'parsedArguments', 'rawArguments', 'turn'), {
    agentName: 'Clerk',
    toolName: 'pay',
    parsedArguments: { amount: 5 },
    rawArguments: '{ "amount": 5 }',
    turn: 1,
  });
});

test('a policy evaluates the transformed arguments that the tool will receive', async () => {
  const validate = ({ amount }) => ({ value: { cents: amount * 100 } });
  const jsonSchema = { input: () => ({ type: 'object' }) };
  const parameters = { '~standard': { version: 1, vendor: 'test', validate, jsonSchema } };
  const { agent, executedCalls } = createPayerFixture({}, { amount: 5 }, { parameters });
  const evaluatedArguments = [];
  function toolPolicy({ parsedArguments }) {
    evaluatedArguments.push(parsedArguments);
    return allow('ok');
  }
  await run(agent, 'Go.', { policies: { toolPolicy } });
  assert.deepEqual([evaluatedArguments, executedCalls], [[{ cents: 500 }], [{ cents: 500 }]]);
});

for (const [createDecision, name, status, defaultMessage] of [
  [deny, 'PolicyDeniedError', 'policy_denied', 'A policy denied this call.'],
  [requireApproval, 'ApprovalRequiredError', 'requires_action', 'This call needs approval, and was not run.'],
]) {
  test(`${createDecision.name}() ends the run with an error that describes the proposal`, async () => {
    const { agent, executedCalls } = createPayerFixture({}, { password: 'hunter2-hunter2' });
    const decision = createDecision('private reason', { policyVersion: 'v3', metadata: { rule: 7 } });
    const error = await getRejection(run(agent, 'Go.', createPolicyOptions(decision)));
    assert.deepEqual(pickKeys(error, 'name', 'resource', 'callId', 'arguments', 'policy'), {
      name,
      resource: { kind: 'tool', name: 'pay' },
      callId: 'pay',
      arguments: { password: 'hunter2-hunter2' },
      policy: { ...decision, resultMode: 'throw' },
    });
    assert.deepEqual(executedCalls, []);
    assert.doesNotMatch(inspect(error, { depth: null }), /hunter2/);
  });

  test(`${createDecision.name}() resolves agent.run() as ${status}, with a history that omits the reason`, async () => {
    const result = await createPayerFixture().agent.run('Go.', createPolicyOptions(createDecision('private reason')));
    assert.deepEqual([result.success, result.status, result.cause.name], [false, status, name]);
    assert.equal(summarizeMessages(result.history).at(-1), 'tool pay: The run ended before this call was run.');
  });

  for (const publicReason of ['Over the limit.', undefined]) {
    test(`${createDecision.name}() as a tool result sends the model only "${publicReason ?? defaultMessage}"`, async () => {
      const { agent, executedCalls, requests } = createPayerFixture();
      const decision = createDecision('private reason', {
        resultMode: 'tool_result',
        publicReason,
        metadata: { private: 1 },
      });
      const result = await run(agent, 'Go.', createPolicyOptions(decision));
      assert.deepEqual([result.finalOutput, result.toolCalls[0].output.success, executedCalls], ['Done.', false, []]);
      assert.equal(requests[1].messages.at(-1).content, publicReason ?? defaultMessage);
      assert.doesNotMatch(JSON.stringify(requests), /private/);
    });
  }
}

for (const [decision, needsApproval, isApproved, promptCount, executionCount] of [
  [requireApproval('ask'), false, true, 1, 1],
  [requireApproval('ask'), false, false, 1, 0],
  [requireApproval('ask', { resultMode: 'tool_result' }), false, true, 1, 1],
  [requireApproval('ask'), true, true, 1, 1],
  [allow('ok'), false, false, 0, 1],
  [allow('ok'), true, false, 1, 0],
  [deny('no', { resultMode: 'tool_result' }), true, true, 0, 0],
]) {
  const scenario = `${decision.decision} (${decision.resultMode ?? 'throw'}), needsApproval ${needsApproval} and handler result ${isApproved}`;
  test(`with ${scenario}, the handler is called ${promptCount} times and the tool runs ${executionCount} times`, async (t) => {
    const permissionHandler = t.mock.fn(() => isApproved);
    const { agent, executedCalls } = createPayerFixture({ needsApproval, permissionHandler });
    const { finalOutput } = await run(agent, 'Go.', createPolicyOptions(decision));
    assert.equal(finalOutput, 'Done.');
    assert.deepEqual([permissionHandler.mock.callCount(), executedCalls.length], [promptCount, executionCount]);
  });
}

const INVALID_DECISIONS = [
  undefined,
  null,
  true,
  'allow',
  allow,
  [allow('ok')],
  {},
  { pass: true },
  { decision: 'ALLOW', reason: '' },
  { ...allow('ok'), resultMode: 'maybe' },
];

for (const [description, toolPolicy] of [
  ['throws', () => assert.fail('Broken.')],
  ['rejects', () => Promise.reject(new Error('Broken.'))],
  ['rejects with undefined', () => Promise.reject()],
  ['misspells an option', () => allow('ok', { resultmode: 'throw' })],
  ...INVALID_DECISIONS.map((value) => [`returns ${inspect(value)}`, () => value]),
]) {
  test(`a policy that ${description} denies`, async () => {
    const { agent, executedCalls } = createPayerFixture({ permissionHandler: () => true });
    await assert.rejects(run(agent, 'Go.', { policies: { toolPolicy } }), {
      name: 'PolicyDeniedError',
      message: /`toolPolicy` failed/,
    });
    assert.deepEqual(executedCalls, []);
  });
}

for (const [description, config, toolConfig] of [
  ['fails its schema', {}, { parameters: { type: 'object', required: ['payee'] } }],
  ['a guardrail blocks', { toolGuardrails: [() => false] }, {}],
]) {
  test(`a call that ${description} never reaches the policy`, async () => {
    const { agent, executedCalls } = createPayerFixture(config, { amount: 5 }, toolConfig);
    const { finalOutput } = await run(agent, 'Go.', createPolicyOptions(deny('no')));
    assert.deepEqual([finalOutput, executedCalls], ['Done.', []]);
  });
}

async function getProposalHash(args, { name = 'Clerk', toolName = 'pay', id } = {}) {
  const { agent } = createClerkAgent([createNamedCallReply([toolName, args, id])], {
    name,
    tools: [createStubTool(toolName)],
  });
  const toolPolicy = ({ proposalHash }) => deny(proposalHash);
  const error = await getRejection(run(agent, 'Go.', { policies: { toolPolicy } }));
  assert.equal(error.proposalHash, error.policy.reason);
  return error.proposalHash;
}

const BASELINE_ARGUMENTS = '{"a":1,"b":{"c":"é","d":[{"e":1,"f":2},3]}}';

for (const [description, isSameHash, args, options] of [
  ['key order at any depth', true, '{"b":{"d":[{"f":2,"e":1},3],"c":"é"},"a":1}'],
  ['whitespace and escapes', true, ' { "a": 1, "b": {"c":"\\u00e9","d":[{"e":1,"f":2},3]} }'],
  ['the notation of a number', true, BASELINE_ARGUMENTS.replace('"a":1', '"a":1.0')],
  ["the call's id", true, BASELINE_ARGUMENTS, { id: 'other' }],
  ['a value', false, BASELINE_ARGUMENTS.replace('"a":1', '"a":"1"')],
  ['the order of an array', false, '{"a":1,"b":{"c":"é","d":[3,{"e":1,"f":2}]}}'],
  ['the tool', false, BASELINE_ARGUMENTS, { toolName: 'refund' }],
  ['the agent', false, BASELINE_ARGUMENTS, { name: 'Other' }],
]) {
  test(`proposalHash ${isSameHash ? 'ignores' : 'depends on'} ${description}`, async () => {
    const hash = await getProposalHash(args, options);
    const baselineHash = await getProposalHash(BASELINE_ARGUMENTS);
    assert.equal(hash === baselineHash, isSameHash);
  });
}

for (const [toolName, wildcardPolicies, expected] of [
  ['read', {}, allow('reads are fine')],
  ['pay', {}, deny('no policy covers the tool `pay`')],
  ['constructor', {}, deny('no policy covers the tool `constructor`')],
  ['read', { '*': () => deny('the rest') }, allow('reads are fine')],
  ['pay', { '*': ({ toolName }) => requireApproval(toolName) }, requireApproval('pay')],
]) {
  test(`composed policies ${'*' in wildcardPolicies ? 'with' : 'without'} "*" return ${expected.decision} for ${toolName}`, async () => {
    const policy = composeToolPolicies({ ...wildcardPolicies, read: async () => allow('reads are fine') });
    assert.deepEqual(await policy({ toolName }), expected);
  });
}

test('composeToolPolicies() throws a ConfigError for a value that is not a function', () => {
  assert.throws(() => composeToolPolicies({ pay: allow('ok') }), { name: 'ConfigError', message: /`pay`/ });
});

for (const [description, parentDecision, ownDecision] of [
  ["the parent's policy", deny('refused'), allow('ok')],
  ["the subagent's policy", allow('ok'), deny('refused')],
  ['a denial after a request for approval', requireApproval('ask'), deny('refused')],
]) {
  test(`${description} stops a subagent's call and the parent run`, async () => {
    const subagentFixture = createPayerFixture({
      name: 'Payer',
      ...createPolicyOptions(ownDecision),
      permissionHandler: () => true,
    });
    const { agent } = createClerkAgent([createNamedCallReply(['delegate_to_payer', { task: 'Pay.' }])], {
      subagents: [subagentFixture.agent],
    });
    const toolPolicy = composeToolPolicies({ delegate_to_payer: () => allow('ok'), pay: () => parentDecision });
    const error = await getRejection(run(agent, 'Go.', { policies: { toolPolicy } }));
    assert.deepEqual(
      [error.code, error.policy.reason, subagentFixture.executedCalls],
      ['policy_denied', 'refused', []],
    );
  });
}
