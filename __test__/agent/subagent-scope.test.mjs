// A call id is unique only within one subagent instance. `scope` identifies that instance.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { allow } from 'coderun-agent';
import { filterByType } from '../support/objects.mjs';
import { createCallReply, createScriptedAgent, createSpyTool, runScriptedAgent } from '../support/scripted.mjs';

const createDelegationCall = (agentName, task, id) => [`delegate_to_${agentName}`, { task }, id];

/** Creates an agent that calls `pay` with its task as `payee`. Every instance uses the call id `same`. */
function createPayerAgent(config) {
  const [payTool, executedCalls] = createSpyTool('pay', { execute: (_args, { scope }) => scope });
  function createReply({ messages }) {
    if (messages.length > 1) return messages.at(-1).content;
    return createCallReply(['pay', { payee: messages[0].content }, 'same']);
  }
  const { agent } = createScriptedAgent(createReply, { name: 'Payer', tools: [payTool], ...config });
  return { agent, executedCalls };
}

const getOutputs = (result) => result.toolCalls.map(({ output }) => output.content);
const filterWaitingEvents = (events) =>
  filterByType(events, 'state_changed').filter(({ state }) => state === 'waiting');
const getNestedEvents = (events) => filterByType(events, 'subagent_event').map(({ event }) => event);

for (const parallelTools of [false, true]) {
  test(`with parallelTools ${parallelTools}, each instance of a subagent has its own scope`, async () => {
    const script = [
      createCallReply(createDelegationCall('payer', 'Ada'), createDelegationCall('payer', 'Bo')),
      createCallReply(createDelegationCall('payer', 'Cy')),
      'Done.',
    ];
    const { result, events } = await runScriptedAgent(script, { subagents: [createPayerAgent().agent], parallelTools });
    assert.deepEqual(getOutputs(result), ['1.0/', '1.1/', '2.0/']);

    const callEvents = filterByType(events, 'subagent_event').filter(({ event }) => event.type === 'tool_call');
    const calls = callEvents.map(({ scope, event }) => `${scope}${event.id} ${event.args.payee}`);
    assert.deepEqual(calls.toSorted(), ['1.0/same Ada', '1.1/same Bo', '2.0/same Cy']);

    const scopeByCallId = new Map(result.toolCalls.map(({ id, output }) => [id, output.content]));
    for (const { id, scope } of filterByType(events, 'subagent_event')) assert.equal(scope, scopeByCallId.get(id));
  });

  test(`with parallelTools ${parallelTools}, an approval applies to one scope when call ids collide`, async () => {
    const { agent, executedCalls } = createPayerAgent({ needsApproval: true });
    const approvalRequests = [];
    function permissionHandler(_name, { payee }, id, { scope }) {
      approvalRequests.push(`${scope}${id} ${payee}`);
      return scope === '1.1/';
    }
    const script = [
      createCallReply(createDelegationCall('payer', 'Ada'), createDelegationCall('payer', 'Bo')),
      'Done.',
    ];
    const { events } = await runScriptedAgent(script, { subagents: [agent], parallelTools, permissionHandler });
    assert.deepEqual(approvalRequests.toSorted(), ['1.0/same Ada', '1.1/same Bo']);
    assert.deepEqual(executedCalls, [{ payee: 'Bo' }]);
    const waitingCalls = filterWaitingEvents(events).map(({ scope, id, args }) => `${scope}${id} ${args.payee}`);
    assert.deepEqual(waitingCalls, approvalRequests);
  });
}

test("every ancestor's waiting event has the full scope of a nested subagent's call", async () => {
  const payer = createPayerAgent({ needsApproval: true }).agent;
  const managerScript = [createCallReply(['audit'], createDelegationCall('payer', 'Ada')), 'Paid.'];
  const [auditTool] = createSpyTool('audit');
  const manager = createScriptedAgent(managerScript, { name: 'Manager', tools: [auditTool, payer] }).agent;
  const script = [createCallReply(createDelegationCall('manager', 'Pay.')), 'Done.'];
  const { events } = await runScriptedAgent(script, { subagents: [manager], permissionHandler: () => true });

  const ownEvent = { type: 'state_changed', state: 'waiting', tool: 'pay', id: 'same', args: { payee: 'Ada' } };
  const ancestorEvent = { ...ownEvent, scope: '1.0/1.1/' };
  const managerEvents = getNestedEvents(events);
  assert.deepEqual(filterWaitingEvents(events), [ancestorEvent]);
  assert.deepEqual(filterWaitingEvents(managerEvents), [ancestorEvent]);
  assert.deepEqual(filterWaitingEvents(getNestedEvents(managerEvents)), [ownEvent]);
});

test('every callback of a subagent receives its scope', async () => {
  const scopeByCallback = {};
  function createCallback(callbackName, returnValue) {
    return (...args) => {
      scopeByCallback[callbackName] = args.at(-1).scope;
      return returnValue;
    };
  }
  const { agent } = createPayerAgent({
    instructions: createCallback('instructions', 'Pay.'),
    inputGuardrails: [createCallback('inputGuardrail', true)],
    toolGuardrails: [createCallback('toolGuardrail', true)],
    outputGuardrails: [createCallback('outputGuardrail', true)],
    policies: {
      toolPolicy({ runContext }) {
        scopeByCallback.toolPolicy = runContext.scope;
        return allow('test');
      },
    },
  });
  await runScriptedAgent([createCallReply(createDelegationCall('payer', 'Ada')), 'Done.'], { subagents: [agent] });
  assert.deepEqual(scopeByCallback, {
    instructions: '1.0/',
    inputGuardrail: '1.0/',
    toolGuardrail: '1.0/',
    toolPolicy: '1.0/',
    outputGuardrail: '1.0/',
  });
});

test("an inherited guardrail receives the scope of each call, and none for the root agent's", async () => {
  const checkedCalls = [];
  function recordScope(toolName, _args, runContext) {
    checkedCalls.push([toolName, Object.hasOwn(runContext, 'scope'), runContext.scope]);
    return true;
  }
  const script = [createCallReply(createDelegationCall('payer', 'Ada')), 'Done.'];
  await runScriptedAgent(script, { subagents: [createPayerAgent().agent], toolGuardrails: [recordScope] });
  assert.deepEqual(checkedCalls, [
    ['delegate_to_payer', false, undefined],
    ['pay', true, '1.0/'],
  ]);
});

test('a handoff does not change the scope', async () => {
  const scopes = [];
  function recordScope({ scope }) {
    scopes.push(scope);
    return 'Answer.';
  }
  const target = createScriptedAgent(() => 'Done.', { name: 'Target', instructions: recordScope }).agent;
  const handoffReply = createCallReply(['handoff_to_target']);
  const router = createScriptedAgent([handoffReply], { name: 'Router', handoffs: [target] }).agent;
  const script = [createCallReply(createDelegationCall('router', 'Route.')), handoffReply];
  await runScriptedAgent(script, { subagents: [router], handoffs: [target] });
  assert.deepEqual(scopes, ['1.0/', undefined]);
});
