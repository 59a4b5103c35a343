import assert from 'node:assert/strict';
import { createInterface } from 'node:readline/promises';
import { PassThrough } from 'node:stream';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { filterByType } from '../support/objects.mjs';
import {
  DENIAL_MESSAGE,
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  createThrower,
  getToolMessages,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';

for (const [mode, needsApproval, toolNeedsApproval, gatedToolNames] of [
  ['a list of names', ['erase'], false, ['erase']],
  ['true', true, false, ['look', 'erase']],
  ['a flag on the tool', undefined, true, ['erase']],
  ['a flag on the tool, and false on the agent', false, true, ['erase']],
]) {
  for (const approved of [true, false]) {
    test(`needsApproval as ${mode} gates ${gatedToolNames.join(' and ')}, and ${approved ? 'approval' : 'denial'} is enforced`, async (t) => {
      const { settings, requests } = await startModelServer(t, [
        createToolCallResponse(['look'], ['erase']),
        createTextResponse('Done.'),
      ]);
      const [lookTool] = createSpyTool('look');
      const [eraseTool, executedCalls] = createSpyTool('erase', { needsApproval: toolNeedsApproval });
      const requestedToolNames = [];
      async function permissionHandler(name) {
        requestedToolNames.push(name);
        return approved;
      }
      const agent = createAgent({ ...settings, tools: [lookTool, eraseTool], needsApproval, permissionHandler });
      assert.equal((await agent.run('Tidy up')).content, 'Done.');
      assert.deepEqual([requestedToolNames, executedCalls.length], [gatedToolNames, Number(approved)]);
      assert.deepEqual(
        getToolMessages(requests[1].body.messages),
        ['look', 'erase'].map((name) => (approved || !gatedToolNames.includes(name) ? `${name} ran` : DENIAL_MESSAGE)),
      );
    });
  }
}

test('a run waits for a pending approval, and emits its events before the handler is called', async (t) => {
  const { settings, requests } = await startModelServer(t, [
    createToolCallResponse(['erase', { path: 'draft' }]),
    createTextResponse('Erased.'),
  ]);
  const [eraseTool, executedCalls] = createSpyTool('erase');
  const handlerCalled = Promise.withResolvers();
  const decision = Promise.withResolvers();
  const events = [];
  function permissionHandler(tool, args, id) {
    handlerCalled.resolve({ call: { tool, args, id }, precedingEvents: events.slice(-2) });
    return decision.promise;
  }
  const agent = createAgent({ ...settings, tools: [eraseTool], needsApproval: true, permissionHandler });
  const resultPromise = agent.run('Tidy up', { onEvent: (event) => events.push(event) });
  const { call, precedingEvents } = await handlerCalled.promise;
  assert.deepEqual(precedingEvents, [
    { type: 'state_changed', state: 'waiting', ...call },
    { type: 'permission_request', ...call },
  ]);
  assert.deepEqual([agent.getState(), executedCalls, requests.length], ['waiting', [], 1]);
  decision.resolve(true);
  const [{ id }] = (await resultPromise).toolCalls;
  assert.deepEqual(call, { tool: 'erase', args: { path: 'draft' }, id });
  assert.deepEqual(filterByType(events, 'permission_response'), [
    { type: 'permission_response', tool: 'erase', id, approved: true },
  ]);
  assert.deepEqual(executedCalls, [{ path: 'draft' }]);
});

test('approvals of parallel calls are requested sequentially from a terminal', async (t) => {
  const { settings } = await startModelServer(t, [
    createToolCallResponse(...[1, 2, 3].map((n) => ['erase', { n }])),
    createTextResponse('Done.'),
  ]);
  const [eraseTool, executedCalls] = createSpyTool('erase');
  const input = new PassThrough();
  const inputLines = ['y\n', 'n\n', 'y\n'];
  const log = [];
  async function permissionHandler(name, { n }) {
    const terminal = createInterface({ input });
    log.push(`prompt ${n}`);
    setImmediate(() => input.write(inputLines.shift()));
    const line = await terminal.question(`Run ${name}?`);
    terminal.close();
    log.push(line);
    return line === 'y';
  }
  const config = { tools: [eraseTool], parallelTools: true, needsApproval: ['erase'], permissionHandler };
  await createAgent({ ...settings, ...config }).run('Tidy up');
  assert.deepEqual(log, ['prompt 1', 'y', 'prompt 2', 'n', 'prompt 3', 'y']);
  assert.deepEqual(executedCalls, [{ n: 1 }, { n: 3 }]);
});

/** Creates a handler that returns undefined, and then calls each of `methodNames` on its `api`. */
function createDeferredHandler(...methodNames) {
  return (_name, _args, _id, api) => {
    setImmediate(() => {
      for (const methodName of methodNames) api[methodName]();
    });
  };
}

for (const [behavior, permissionHandler, approves] of [
  ['returns true', () => true, true],
  ['returns "true"', () => 'true', false],
  ['returns 1', () => 1, false],
  ['returns an object', () => ({ approved: true }), false],
  ['returns undefined', () => {}, false],
  ['throws', createThrower(new Error('No screen')), false],
  ['rejects', () => Promise.reject(new Error('No screen')), false],
  ['calls api.approve() later', createDeferredHandler('approve'), true],
  ['calls api.deny() later', createDeferredHandler('deny'), false],
  ['denies and then approves', createDeferredHandler('deny', 'approve'), false],
  ['declares api and returns false', (_name, _args, _id, _api) => false, false],
]) {
  test(`a handler that ${behavior} ${approves ? 'approves' : 'denies'}`, async (t) => {
    t.mock.method(process, 'emitWarning', () => {});
    const [eraseTool, executedCalls] = createSpyTool('erase', { needsApproval: true });
    const { result } = await runScriptedAgent([createCallReply(['erase']), 'Done.'], {
      tools: [eraseTool],
      permissionHandler,
    });
    assert.deepEqual(
      [executedCalls.length, ...getToolMessages(result.history)],
      approves ? [1, 'erase ran'] : [0, DENIAL_MESSAGE],
    );
  });
}

test("a handler's error is reported in an event or a warning", async (t) => {
  const emitWarningMock = t.mock.method(process, 'emitWarning', () => {});
  const config = {
    tools: [createSpyTool('erase')[0]],
    needsApproval: true,
    permissionHandler: createThrower(new Error('No screen')),
  };
  const { events } = await runScriptedAgent([createCallReply(['erase']), 'Done.'], config);
  const warnings = emitWarningMock.mock.calls.map((call) => String(call.arguments[0]));
  assert.match(JSON.stringify([events, warnings]), /No screen/);
});

test('an approval does not authorize a repeat of the same call', async () => {
  const [eraseTool, executedCalls] = createSpyTool('erase', { needsApproval: true });
  const decisions = [true, false];
  const script = [createCallReply(['erase', {}, 'same']), createCallReply(['erase', {}, 'same']), 'Done.'];
  const { result } = await runScriptedAgent(
    script,
    { tools: [eraseTool] },
    { permissionHandler: () => decisions.shift() },
  );
  assert.deepEqual([executedCalls.length, getToolMessages(result.history)], [1, ['erase ran', DENIAL_MESSAGE]]);
});

test("needsApproval may name one of the agent's tools that a run omits", async () => {
  const [lookTool] = createSpyTool('look');
  const [eraseTool] = createSpyTool('erase');
  const config = { tools: [lookTool, eraseTool], needsApproval: ['erase'], permissionHandler: () => false };
  const { agent } = createScriptedAgent([createCallReply(['look']), 'Done.'], config);
  const result = await agent.run('Go.', { tools: [lookTool] });
  assert.deepEqual(getToolMessages(result.history), ['look ran']);
});
