import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { Worker } from 'node:worker_threads';
import { createAgent } from 'coderun-agent';
import { z } from 'zod';
import { createTextResponse, createToolCallResponse, formatDelta } from '../support/chat.mjs';
import { getFixturePath } from '../support/files.mjs';
import {
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  createThrower,
  getToolMessages,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';

const TOOL_CALL_SCRIPT = [createCallReply(['work']), 'Done.'];

/** Returns the stdout of the fixture `name`. Rejects unless it exits with code 0 and empty stderr within 120 s. */
async function runFixture(name, ...args) {
  const options = { timeout: 120_000 };
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    [getFixturePath(`process/${name}.mjs`), ...args],
    options,
  );
  assert.equal(stderr, '');
  return stdout.trimEnd();
}

function createRevokedProxy() {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  return proxy;
}

for (const [kind, thrown, message] of [
  ['an Error', new Error('Jammed'), 'Jammed'],
  ['a string', 'Jammed', 'Jammed'],
  ['undefined', undefined, 'undefined'],
  ['a symbol', Symbol('jam'), 'Symbol(jam)'],
  ['a plain object', { code: 7 }, '{"code":7}'],
  ['a lone surrogate', new Error('a\uD83D'), 'a\uFFFD'],
  ['a revoked proxy', createRevokedProxy(), 'an error that cannot be shown'],
]) {
  test(`a tool that throws or rejects with ${kind} is reported to the model`, async () => {
    for (const execute of [createThrower(thrown), () => Promise.reject(thrown)]) {
      const { result } = await runScriptedAgent(TOOL_CALL_SCRIPT, { tools: [createSpyTool('work', { execute })[0]] });
      assert.deepEqual([result.content, getToolMessages(result.history)], ['Done.', [`Error: ${message}`]]);
    }
  });
}

function createNestedArray(depth) {
  let array = [];
  for (let level = 0; level < depth; level++) array = [array];
  return array;
}

for (const [kind, execute, success] of [
  ['a function', () => () => {}, true],
  ['a symbol', () => Symbol('odd'), true],
  ['an object whose toJSON throws', () => ({ toJSON: createThrower(new Error('No')) }), false],
  ['a revoked proxy', createRevokedProxy, false],
  ['arrays nested beyond the stack limit', () => createNestedArray(20_000), false],
  ['an invalid image', () => ({ images: [{ url: 7 }] }), false],
]) {
  test(`a run continues after a tool returns ${kind}`, async () => {
    const { result } = await runScriptedAgent(TOOL_CALL_SCRIPT, { tools: [createSpyTool('work', { execute })[0]] });
    assert.deepEqual([result.content, result.toolCalls[0].output.success], ['Done.', success]);
  });
}

test('a run continues after arguments and an answer nested 50,000 levels deep', async () => {
  const nestedJson = `{"a":${'['.repeat(50_000)}${']'.repeat(50_000)}}`;
  const [workTool, executedCalls] = createSpyTool('work');
  const config = { tools: [workTool], outputSchema: { type: 'object' } };
  const { result } = await runScriptedAgent([createCallReply(['work', nestedJson]), nestedJson, '{}'], config);
  assert.deepEqual([executedCalls, result.structuredOutput], [[], {}]);
});

test('instructions that throw or return a non-string fail the run, with the cause', async () => {
  const error = new Error('No profile');
  const { result: thrownResult } = await runScriptedAgent(['Unused.'], { instructions: createThrower(error) });
  const { result: numberResult } = await runScriptedAgent(['Unused.'], { instructions: () => 7 });
  assert.deepEqual([thrownResult.status, thrownResult.cause.code], ['error', 'callback_failed']);
  assert.equal(thrownResult.cause.cause, error);
  assert.deepEqual(
    [numberResult.status, numberResult.error],
    ['error', '`instructions` returned 7, and not a string.'],
  );
});

for (const [behavior, stream] of [
  ['throws', createThrower(new Error('Down'))],
  ['returns no stream', () => 7],
  ['yields a string', () => ['text']],
  ['yields null', () => [null]],
  ['yields an unknown part', () => [{ type: 'song' }]],
  ['yields a non-JSON value', () => [{ type: 'text', text: 1n }]],
  ['ends without a finish part', () => [{ type: 'text', text: 'So' }]],
]) {
  test(`a provider that ${behavior} fails the run`, async () => {
    const result = await createAgent({ provider: { model: 'odd', stream }, maxRetries: 0 }).run('Go.');
    assert.deepEqual([result.status, result.content], ['error', '']);
  });
}

for (const [behavior, failingCallback] of [
  ['throw', createThrower(new Error('Oops'))],
  ['reject', () => Promise.reject(new Error('Oops'))],
]) {
  test(`listeners and loggers that ${behavior} do not fail a run, and each causes one warning`, async (t) => {
    const emitWarningMock = t.mock.method(process, 'emitWarning', () => {});
    const { agent } = createScriptedAgent(TOOL_CALL_SCRIPT, { tools: [createSpyTool('work')[0]] });
    agent.onStateChange(failingCallback);
    assert.equal(
      (await agent.run('Go.', { onEvent: failingCallback, logger: { log: failingCallback } })).content,
      'Done.',
    );
    assert.deepEqual(emitWarningMock.mock.calls.map((call) => call.arguments[0]).sort(), [
      'An onStateChange listener threw: Oops',
      'The logger threw: Oops',
      'onEvent threw: Oops',
    ]);
  });
}

/** Creates run options in which each kind of callback awaits `onCallback(kind)` before it returns. */
function createCallbackOptions(onCallback) {
  function createCallback(kind, returnValue) {
    return async () => {
      await onCallback(kind);
      return returnValue;
    };
  }
  async function stream({ messages }) {
    await onCallback('provider');
    const part = messages.length === 1 ? { type: 'tool_call', name: 'work' } : { type: 'text', text: 'Done.' };
    return [part, { type: 'finish' }];
  }
  const parameters = z.object({}).refine(createCallback('validator', true));
  return {
    provider: { model: 'steps', stream },
    tools: [createSpyTool('work', { parameters, needsApproval: true, execute: createCallback('tool', 'ok') })[0]],
    instructions: createCallback('instructions', ''),
    inputGuardrails: [createCallback('input', true)],
    toolGuardrails: [createCallback('guardrail', true)],
    outputGuardrails: [createCallback('output', true)],
    permissionHandler: createCallback('approver', true),
    onEvent: createCallback('listener'),
  };
}

const CALLBACK_KINDS = [
  'approver',
  'guardrail',
  'input',
  'instructions',
  'listener',
  'output',
  'provider',
  'tool',
  'validator',
];

test('every kind of callback can start another run of the same agent, and wait for it', async () => {
  const { agent } = createScriptedAgent(({ messages }) => messages[0].content);
  const nestedRuns = [];
  function startNestedRun(kind) {
    const nestedRun = agent.run(kind);
    nestedRuns.push(nestedRun);
    return nestedRun;
  }
  assert.equal((await agent.run('Go.', createCallbackOptions(startNestedRun))).content, 'Done.');
  const nestedResults = await Promise.all(nestedRuns);
  assert.deepEqual(new Set(nestedResults.map(({ content }) => content)), new Set(CALLBACK_KINDS));
});

test("every kind of callback runs in its caller's AsyncLocalStorage context", async () => {
  const storage = new AsyncLocalStorage();
  const observations = new Set();
  const agent = createAgent();
  function startRun(name) {
    const options = createCallbackOptions((kind) => observations.add(`${name} ${kind} ${storage.getStore()}`));
    return agent.run('Go.', options);
  }
  await Promise.all([storage.run('a', startRun, 'a'), storage.run('b', startRun, 'b'), startRun(undefined)]);
  assert.deepEqual(
    [...observations].sort(),
    ['a', 'b', undefined].flatMap((name) => CALLBACK_KINDS.map((kind) => `${name} ${kind} ${name}`)),
  );
});

test('lone surrogates in input are replaced, and all other text is preserved', async (t) => {
  const { settings, requests } = await startModelServer(t, [
    createToolCallResponse(['work']),
    createTextResponse('Done.'),
  ]);
  const inputText = '\uD83D \0 "\\ud83d" 😀';
  const expectedText = '\uFFFD \0 "\\ud83d" 😀';
  const agent = createAgent({
    ...settings,
    instructions: inputText,
    tools: [createSpyTool('work', { execute: () => inputText })[0]],
  });
  await agent.run(inputText, { history: ['user', 'assistant'].map((role) => ({ role, content: inputText })) });
  const textMessages = requests[1].body.messages.filter((message) => !message.tool_calls);
  assert.deepEqual(
    textMessages.map(({ content }) => content),
    Array(5).fill(expectedText),
  );
});

test('a panic in Rust fails its own task, and later runs work', async () => {
  const { Port } = createRequire(import.meta.url)('../../native/coderun.node');
  const batch = Promise.withResolvers();
  const port = new Port(() => batch.resolve(JSON.parse(port.drain())));
  port.keepAlive(true);
  port.triggerTestPanic(7);
  const [id, [kind, { code, message }]] = await batch.promise;
  port.keepAlive(false);
  assert.deepEqual([id, kind, code, message], [7, 'failed', 'internal', 'Rust code panicked: test panic']);
  assert.equal((await runScriptedAgent(['Alive.'])).result.content, 'Alive.');
});

test("terminating a worker closes its request, and does not affect the main thread's run", async (t) => {
  const { settings, requests } = await startModelServer(t, [{ chunks: [formatDelta({ content: 'So' })], end: 'hang' }]);
  const modelReply = Promise.withResolvers();
  const mainThreadRun = runScriptedAgent([() => modelReply.promise]);
  const worker = new Worker(getFixturePath('process/worker.mjs'), { workerData: { phase: 'request', settings } });
  await once(worker, 'message');
  await worker.terminate();
  await requests[0].closed;
  modelReply.resolve('Done.');
  assert.equal((await mainThreadRun).result.content, 'Done.');
});

test('a process that loads the addon only in workers exits normally after they are terminated during a run', async () => {
  assert.equal(await runFixture('terminate', 'tool', 'flood', 'busy', 'flood'), 'tool\nflood\nbusy\nflood');
});

for (const [title, scenario, replies, expected] of [
  ['an idle agent does not keep Node alive', 'idle', [], 'idle'],
  [
    'Node stays alive while runs wait on the network, and exits with a connection pooled',
    'twice',
    [createTextResponse('Hi.')],
    'Hi. Hi.',
  ],
  ['a run that waits only for its own timeout keeps Node alive', 'timeout', [], 'timeout'],
  [
    'Node exits after an abort inside a tool that never returns',
    'abort',
    [createToolCallResponse(['stuck'])],
    'aborted',
  ],
  ['Node exits after a break from a stream whose response is still open', 'leave', [{ end: 'hang' }], 'aborted'],
  ['process.exit() works during a run', 'exit', [createToolCallResponse(['stuck'])], 'exiting'],
]) {
  test(title, async (t) => {
    const { settings } = await startModelServer(t, replies);
    assert.equal(await runFixture('lifetime', scenario, JSON.stringify(settings)), expected);
  });
}
