import assert from 'node:assert/strict';
import { getEventListeners } from 'node:events';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { z } from 'zod';
import { waitForever } from '../support/async.mjs';
import { formatDelta } from '../support/chat.mjs';
import { filterByType } from '../support/objects.mjs';
import {
  assertValidHistory,
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  getToolMessages,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

const NOT_STARTED_MESSAGE = 'The run ended before this call was run.';
const INTERRUPTED_MESSAGE = 'The run ended while this call was running. It may or may not have taken effect.';
const TOOL_CALL_SCRIPT = [createCallReply(['work']), 'Done.'];
const createToolConfig = (config) => ({ tools: [createSpyTool('work', config)[0]] });

/** Aborts `controller`, and returns a promise that never settles. */
function abortAndBlock(controller) {
  controller.abort();
  return waitForever();
}

// Each factory returns `[script, config]` in which one callback passes its run context to `blockForever`.
for (const [callbackName, createScenario, expectedToolMessages] of [
  [
    'a tool',
    (blockForever) => [
      TOOL_CALL_SCRIPT,
      createToolConfig({ execute: (_args, runContext) => blockForever(runContext) }),
    ],
    [INTERRUPTED_MESSAGE],
  ],
  [
    'an approval',
    (blockForever) => [
      TOOL_CALL_SCRIPT,
      {
        ...createToolConfig({ needsApproval: true }),
        permissionHandler: (_name, _args, _id, api) => blockForever(api),
      },
    ],
    [NOT_STARTED_MESSAGE],
  ],
  [
    'a tool guardrail',
    (blockForever) => [
      TOOL_CALL_SCRIPT,
      { ...createToolConfig(), toolGuardrails: [(_name, _args, runContext) => blockForever(runContext)] },
    ],
    [NOT_STARTED_MESSAGE],
  ],
  [
    'an input guardrail',
    (blockForever) => [['Hi.'], { inputGuardrails: [(_text, runContext) => blockForever(runContext)] }],
    [],
  ],
  [
    'an output guardrail',
    (blockForever) => [['Hi.'], { outputGuardrails: [(_text, runContext) => blockForever(runContext)] }],
    [],
  ],
  ['instructions', (blockForever) => [['Hi.'], { instructions: blockForever }], []],
  ['a provider', (blockForever) => [[blockForever], {}], []],
  [
    "a subagent's tool",
    (blockForever) => [
      [createCallReply(['delegate_to_aide', { task: 'Help.' }])],
      {
        tools: [
          createScriptedAgent(TOOL_CALL_SCRIPT, {
            name: 'Aide',
            ...createToolConfig({ execute: (_args, runContext) => blockForever(runContext) }),
          }).agent,
        ],
      },
    ],
    [INTERRUPTED_MESSAGE],
  ],
]) {
  test(`an abort ends a run that is blocked in ${callbackName}, with a valid history`, async () => {
    const controller = new AbortController();
    const callbackStarted = Promise.withResolvers();
    const reason = new Error('The user left');
    function blockForever({ signal }) {
      callbackStarted.resolve(signal);
      return waitForever();
    }
    const runPromise = runScriptedAgent(...createScenario(blockForever), { signal: controller.signal });
    const signal = await callbackStarted.promise;
    controller.abort(reason);
    const { result, events } = await runPromise;
    assert.deepEqual([result.success, result.status, result.content], [false, 'aborted', '']);
    assert.equal(result.cause.cause, reason);
    assert.equal(signal.reason, reason);
    assert.deepEqual(filterByType(events, 'done'), events.slice(-1));
    assert.deepEqual(getToolMessages(result.history), expectedToolMessages);
    await assertValidHistory(result.history);
  });
}

test('an abort ends a run that is blocked in a validator', async () => {
  const controller = new AbortController();
  const parameters = z.object({}).refine(async () => abortAndBlock(controller));
  const { result } = await runScriptedAgent(TOOL_CALL_SCRIPT, createToolConfig({ parameters }), {
    signal: controller.signal,
  });
  assert.deepEqual([result.status, getToolMessages(result.history)], ['aborted', [NOT_STARTED_MESSAGE]]);
});

test('after an abort, the history distinguishes finished, running and unstarted calls', async () => {
  const controller = new AbortController();
  const [lastTool, executedCalls] = createSpyTool('last');
  const tools = [
    createSpyTool('first')[0],
    createSpyTool('stuck', { execute: () => abortAndBlock(controller) })[0],
    lastTool,
  ];
  const { result } = await runScriptedAgent(
    [createCallReply(['first'], ['stuck'], ['last'])],
    { tools },
    { signal: controller.signal },
  );
  assert.deepEqual(
    [getToolMessages(result.history), executedCalls],
    [['first ran', INTERRUPTED_MESSAGE, NOT_STARTED_MESSAGE], []],
  );
  await assertValidHistory(result.history);
});

test('an abort reaches every parallel call', async () => {
  const controller = new AbortController();
  const signals = [];
  function execute(_args, { signal }) {
    signals.push(signal);
    if (signals.length === 2) controller.abort();
    return waitForever();
  }
  const config = { ...createToolConfig({ execute }), parallelTools: true };
  const { result } = await runScriptedAgent([createCallReply(['work'], ['work'])], config, {
    signal: controller.signal,
  });
  assert.deepEqual([signals[0].aborted, signals[1].aborted], [true, true]);
  assert.deepEqual(getToolMessages(result.history), [INTERRUPTED_MESSAGE, INTERRUPTED_MESSAGE]);
});

test('an approval after the abort does not execute the tool', async () => {
  const controller = new AbortController();
  const [workTool, executedCalls] = createSpyTool('work', { needsApproval: true });
  function permissionHandler() {
    controller.abort();
    return true;
  }
  const { result } = await runScriptedAgent(
    TOOL_CALL_SCRIPT,
    { tools: [workTool], permissionHandler },
    { signal: controller.signal },
  );
  assert.deepEqual(
    [result.status, executedCalls, getToolMessages(result.history)],
    ['aborted', [], [NOT_STARTED_MESSAGE]],
  );
});

test('an abort in the tool_call listener prevents execution', async () => {
  const controller = new AbortController();
  const [workTool, executedCalls] = createSpyTool('work');
  function onEvent({ type }) {
    if (type === 'tool_call') controller.abort();
  }
  const { result } = await runScriptedAgent(
    TOOL_CALL_SCRIPT,
    { tools: [workTool] },
    { signal: controller.signal, onEvent },
  );
  assert.deepEqual([result.status, executedCalls], ['aborted', []]);
});

test('a tool that rejects after the abort does not affect the history or the events', async () => {
  const controller = new AbortController();
  const runEnded = Promise.withResolvers();
  async function execute() {
    controller.abort();
    await runEnded.promise;
    throw new Error('Too late');
  }
  const { result, events } = await runScriptedAgent(TOOL_CALL_SCRIPT, createToolConfig({ execute }), {
    signal: controller.signal,
  });
  runEnded.resolve();
  await assertValidHistory(result.history);
  assert.equal(events.at(-1).type, 'done');
});

test('a signal that is already aborted sends no request', async () => {
  const { result, requests } = await runScriptedAgent(['Unused.'], {}, { signal: AbortSignal.abort() });
  assert.deepEqual([result.status, requests.length], ['aborted', 0]);
  await assertValidHistory(result.history);
});

const partialCallDelta = { tool_calls: [{ index: 0, id: 'half', function: { name: 'work', arguments: '{"a' } }] };

for (const [phase, reply, type] of [
  [
    'during a response',
    { chunks: [formatDelta(partialCallDelta), formatDelta({ content: 'So' })], end: 'hang' },
    'stream',
  ],
  ['between retries', createJsonReply(429, { error: { message: 'Slow down' } }, { 'retry-after': '50' }), 'retry'],
]) {
  test(`an abort ${phase} closes the request and discards the response`, async (t) => {
    const { settings, requests } = await startModelServer(t, [reply]);
    const controller = new AbortController();
    function onEvent(event) {
      if (event.type === type) controller.abort();
    }
    const result = await createAgent(settings).run('Go.', { signal: controller.signal, onEvent });
    await requests[0].closed;
    assert.deepEqual([result.status, result.history], ['aborted', [{ role: 'user', content: 'Go.' }]]);
    assert.equal(requests.length, 1);
  });
}

for (const [callbackName, script, config] of [
  ['a tool', TOOL_CALL_SCRIPT, createToolConfig({ execute: waitForever })],
  ['an approval', TOOL_CALL_SCRIPT, { ...createToolConfig({ needsApproval: true }), permissionHandler: waitForever }],
  ['a provider', [waitForever], {}],
]) {
  test(`timeoutMs ends a run that is blocked in ${callbackName}`, async () => {
    const { result } = await runScriptedAgent(script, config, { timeoutMs: 100 });
    assert.deepEqual([result.status, result.error], ['timeout', 'The run took longer than its `timeoutMs` of 100.']);
    await assertValidHistory(result.history);
  });
}

test('one signal aborts only the runs that use it, and retains no listener', async () => {
  const controller = new AbortController();
  const modelReply = Promise.withResolvers();
  const { signal } = controller;
  const { agent } = createScriptedAgent(() => modelReply.promise);
  const runsWithSignal = Array.from({ length: 20 }, () => agent.run('Go.', { signal }));
  const runWithoutSignal = agent.run('Go.');
  controller.abort();
  for (const { status } of await Promise.all(runsWithSignal)) assert.equal(status, 'aborted');
  modelReply.resolve('Still here.');
  assert.equal((await runWithoutSignal).content, 'Still here.');
  assert.deepEqual(getEventListeners(signal, 'abort'), []);
});
