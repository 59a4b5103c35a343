import assert from 'node:assert/strict';
import { resolve } from 'node:path';
import { test } from 'node:test';
import { createAgent, tool } from 'coderun-agent';
import { z } from 'zod';
import { waitForever } from '../support/async.mjs';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { filterByType } from '../support/objects.mjs';
import { SCHEMAS_BY_LIBRARY, SCHEMA_INPUT, SCHEMA_OUTPUT } from '../support/schemas.mjs';
import {
  createCallReply,
  createSpyTool,
  createThrower,
  getToolMessages,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';

const PORT_SCHEMA = {
  type: 'object',
  properties: { port: { type: 'string', description: 'A harbour' }, days: { type: 'integer' } },
  required: ['port'],
};

/** Returns `[config, checkedArgs]`. The checks in `config` record the arguments of each call, and allow it. */
function createSpyChecks() {
  const checkedArgs = [];
  function recordAndAllow(_name, args) {
    checkedArgs.push(args);
    return true;
  }
  return [{ toolGuardrails: [recordAndAllow], needsApproval: true, permissionHandler: recordAndAllow }, checkedArgs];
}

test('a JSON Schema tool is declared unchanged and executed, and its result is sent to the model', async (t) => {
  const { settings, requests } = await startModelServer(t, [
    createToolCallResponse(['tide', { port: 'Brest' }]),
    createTextResponse('Six metres.'),
  ]);
  const declaration = { name: 'tide', description: 'Gives the tide', parameters: PORT_SCHEMA };
  const tideTool = tool({ ...declaration, execute: ({ port }) => Promise.resolve(`${port}: 6 m`) });
  const result = await createAgent({ ...settings, tools: [tideTool] }).run('Tide?');
  const [{ id }] = result.toolCalls;
  assert.deepEqual(requests[0].body.tools, [{ type: 'function', function: declaration }]);
  assert.deepEqual(Object.keys(requests[0].body.tools[0].function.parameters.properties), ['port', 'days']);
  assert.deepEqual(requests[1].body.messages.at(-1), { role: 'tool', tool_call_id: id, content: 'Brest: 6 m' });
  assert.deepEqual(result.toolCalls, [
    { id, name: 'tide', args: { port: 'Brest' }, output: { success: true, content: 'Brest: 6 m' } },
  ]);
  assert.deepEqual([result.content, result.iterations], ['Six metres.', 2]);
});

for (const [library, parameters] of SCHEMAS_BY_LIBRARY) {
  test(`${library}: checks and the tool receive valid arguments only, with defaults and transforms`, async () => {
    const [bookTool, executedCalls] = createSpyTool('book', { parameters });
    const [checks, checkedArgs] = createSpyChecks();
    const script = [
      createCallReply(['book', { ...SCHEMA_INPUT, city: 7 }]),
      createCallReply(['book', SCHEMA_INPUT]),
      'Booked.',
    ];
    const { requests } = await runScriptedAgent(script, { tools: [bookTool], ...checks });
    assert.deepEqual(executedCalls, [SCHEMA_OUTPUT]);
    assert.deepEqual(checkedArgs, [SCHEMA_OUTPUT, SCHEMA_OUTPUT]);
    assert.deepEqual(requests[0].tools[0].parameters.required, ['city', 'day']);
    assert.match(getToolMessages(requests[1].messages)[0], /^Error: Invalid arguments for `book`: city: /);
  });
}

for (const [problem, reply, expectedMessage] of [
  ['a missing field', createCallReply(['tide', {}]), /Invalid arguments for `tide`: "port" is a required property/],
  ['a wrong type', createCallReply(['tide', { port: 'Brest', days: '2' }]), /\/days: "2" is not of type "integer"/],
  ['invalid JSON', createCallReply(['tide', '{"port": "Bre']), /Invalid arguments for `tide`: .*JSON/],
  ['an array', createCallReply(['tide', '["Brest"]']), /Invalid arguments for `tide`: .*object/],
  ['an unknown name', createCallReply(['tides', { port: 'Brest' }]), /no tool named `tides`. The tools are: \[tide\]/],
  [
    'a truncated response',
    { ...createCallReply(['tide', { port: 'Brest' }]), finish: 'length' },
    /hit the output limit/,
  ],
]) {
  test(`a call with ${problem} is reported to the model, and reaches no check or tool`, async () => {
    const [tideTool, executedCalls] = createSpyTool('tide', { parameters: PORT_SCHEMA });
    const [checks, checkedArgs] = createSpyChecks();
    const { result, requests } = await runScriptedAgent([reply, 'Sorry.'], { tools: [tideTool], ...checks });
    assert.deepEqual(
      [executedCalls, checkedArgs, result.content, result.toolCalls[0].output.success],
      [[], [], 'Sorry.', false],
    );
    assert.match(getToolMessages(requests[1].messages)[0], expectedMessage);
  });
}

test('async refinements are applied, and a transform that throws is reported to the model', async () => {
  const roomSchema = z.string().refine(async (room) => room !== 'taken', 'That room is taken');
  const noteSchema = z.string().transform(createThrower(new Error('No notes')));
  const [bookTool, executedCalls] = createSpyTool('book', {
    parameters: z.object({ room: roomSchema, note: noteSchema.optional() }),
  });
  const reply = createCallReply(
    ['book', { room: 'taken' }],
    ['book', { room: 'a', note: 'x' }],
    ['book', { room: 'b' }],
  );
  const { result } = await runScriptedAgent([reply, 'Done.'], { tools: [bookTool] });
  assert.deepEqual(executedCalls, [{ room: 'b' }]);
  assert.deepEqual(getToolMessages(result.history), [
    'Error: Invalid arguments for `book`: room: That room is taken. Correct them and call again.',
    'Error: Invalid arguments for `book`: No notes. Correct them and call again.',
    'book ran',
  ]);
});

test('a renamed copy of a tool still uses its Standard Schema', async () => {
  const [bookTool, executedCalls] = createSpyTool('book', { parameters: SCHEMAS_BY_LIBRARY[1][1] });
  await runScriptedAgent([createCallReply(['reserve', SCHEMA_INPUT]), 'Done.'], {
    tools: [{ ...bookTool, name: 'reserve' }],
  });
  assert.deepEqual(executedCalls, [SCHEMA_OUTPUT]);
});

const circularObject = { name: 'loop' };
circularObject.self = circularObject;

for (const [kind, value, success, expectedMessage] of [
  ['JSON', { height: 6, rising: true }, true, '{"height":6,"rising":true}'],
  ['zero', 0, true, '0'],
  ['false', false, true, 'false'],
  ['null', null, true, 'null'],
  ['undefined', undefined, true, ''],
  ['a success', { success: true, content: 'Moored.' }, true, 'Moored.'],
  ['a failure', { success: false, error: 'No berth.' }, false, 'Error: No berth.'],
  ['a failure with only content', { success: false, content: 'No berth.' }, false, 'Error: No berth.'],
  ['a success with more fields', { success: true, berth: 4 }, true, '{"success":true,"berth":4}'],
  ['big integers, maps and sets', [1n, new Map([['a', new Set([2])]])], true, '["1",{"a":[2]}]'],
  ['a cycle', circularObject, true, '{"name":"loop","self":"[Circular]"}'],
]) {
  test(`a tool may return ${kind}`, async () => {
    const { result, requests } = await runScriptedAgent([createCallReply(['get']), 'Done.'], {
      tools: [tool({ name: 'get', execute: () => value })],
    });
    assert.deepEqual(
      [result.toolCalls[0].output.success, ...getToolMessages(requests[1].messages)],
      [success, expectedMessage],
    );
  });
}

test('a long output is truncated in the middle for the model, and is complete in the result', async () => {
  const content = `ab${'-'.repeat(96)}y😀`;
  const tools = [tool({ name: 'dump', execute: () => content })];
  const { result, requests } = await runScriptedAgent([createCallReply(['dump']), 'Done.'], {
    tools,
    maxToolOutputChars: 4,
  });
  assert.deepEqual(getToolMessages(requests[1].messages), ['ab\n[... 96 characters cut ...]\ny😀']);
  assert.equal(result.toolCalls[0].output.content, content);
});

test("a tool receives the caller's own context, the workspace, and ids for the call", async () => {
  const context = { connection: Symbol('open') };
  const toolContexts = [];
  const tools = [tool({ name: 'look', execute: (_args, toolContext) => toolContexts.push(toolContext) })];
  await runScriptedAgent(
    [createCallReply(['look', {}, 'a'], ['look', {}, 'b']), 'Done.'],
    { tools, workspace: 'js' },
    { context },
  );
  const [firstContext, secondContext] = toolContexts;
  assert.equal(firstContext.context, context);
  assert.deepEqual(
    [firstContext.callId, secondContext.callId, firstContext.workspaceFolder],
    ['a', 'b', resolve('js')],
  );
  assert.equal(firstContext.signal.aborted, false);
  assert.notEqual(firstContext.idempotencyKey, secondContext.idempotencyKey);
});

test("a tool's timeout aborts its signal and is reported to the model, and the run continues", async () => {
  const signals = [];
  const [blockingTool] = createSpyTool('stuck', {
    timeoutMs: 20,
    execute(_args, { signal }) {
      signals.push(signal);
      return waitForever();
    },
  });
  const { result } = await runScriptedAgent([createCallReply(['stuck']), 'Gave up.'], { tools: [blockingTool] });
  assert.deepEqual([result.content, signals[0].aborted], ['Gave up.', true]);
  assert.deepEqual(getToolMessages(result.history), [
    'Error: The tool timed out after 20 ms. It may or may not have taken effect.',
  ]);
});

test('calls run sequentially by default', async () => {
  const log = [];
  const [stepTool] = createSpyTool('step', {
    async execute({ n }) {
      log.push(`start ${n}`);
      await runScriptedAgent(['A pause.']);
      log.push(`end ${n}`);
    },
  });
  await runScriptedAgent([createCallReply(['step', { n: 1 }], ['step', { n: 2 }]), 'Done.'], { tools: [stepTool] });
  assert.deepEqual(log, ['start 1', 'end 1', 'start 2', 'end 2']);
});

test('with parallelTools calls overlap, and the history keeps their order', async () => {
  const fastEnded = Promise.withResolvers();
  const completionOrder = [];
  const tools = [createSpyTool('slow', { execute: () => fastEnded.promise })[0], createSpyTool('fast')[0]];
  function onEvent(event) {
    if (event.type !== 'tool_result') return;
    completionOrder.push(event.tool);
    fastEnded.resolve('slow ran');
  }
  const { result } = await runScriptedAgent(
    [createCallReply(['slow'], ['fast']), 'Done.'],
    { tools, parallelTools: true },
    { onEvent },
  );
  assert.deepEqual(completionOrder, ['fast', 'slow']);
  assert.deepEqual(getToolMessages(result.history), ['slow ran', 'fast ran']);
});

test('executeTool runs bare definitions, after their arguments are validated', async () => {
  const config = {
    tools: [{ type: 'function', function: { name: 'tide', parameters: PORT_SCHEMA } }],
    executeTool: (name, { port }) => `${name} at ${port}`,
  };
  const { events } = await runScriptedAgent([createCallReply(['tide', { port: 'Brest' }], ['tide']), 'Done.'], config);
  const [validOutput, invalidOutput] = filterByType(events, 'tool_result').map(({ result }) => result.output);
  assert.deepEqual([validOutput, invalidOutput.success], [{ success: true, content: 'tide at Brest' }, false]);
});

for (const entry of [{ url: '/img/a.png' }, { url: 'https://example.com/a.png' }, { path: 'out/a.png' }]) {
  test(`a result with custom fields and ${JSON.stringify(entry)} in \`images\` is serialized as JSON`, async () => {
    const returnValue = { success: true, id: 7, images: [entry] };
    const tools = [tool({ name: 'publish', execute: () => returnValue })];
    const { result } = await runScriptedAgent([createCallReply(['publish']), 'Done.'], { tools });
    assert.deepEqual(result.toolCalls[0].output, { success: true, content: JSON.stringify(returnValue) });
  });
}
