// The forms that the JavaScript `coderun-agent` documents.
import assert from 'node:assert/strict';
import { getEventListeners } from 'node:events';
import { mkdtempDisposableSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { createAgent, createRuntime, run } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import {
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  getToolMessages,
  runScriptedAgent,
} from '../support/scripted.mjs';

const PNG = Buffer.from('\x89PNG\r\n\x1a\n', 'latin1');
const PNG_DATA_URI = `data:image/png;base64,${PNG.toBase64()}`;

function createPngFile(t) {
  const directory = mkdtempDisposableSync(join(tmpdir(), 'migration-'));
  t.after(() => directory.remove());
  const path = join(directory.path, 'chart 12:30.png');
  writeFileSync(path, PNG);
  return path;
}

const getImageUrls = (request) => request.messages[0].content.slice(1).map((part) => part.image_url.url);

for (const [entryPoint, startRun] of [
  ['agent.run()', (agent) => agent.run('Go.')],
  ['agent.run() with an unset onEvent', (agent) => agent.run('Go.', { onEvent: undefined, maxIterations: 2 })],
  ['agent.stream()', (agent) => Array.fromAsync(agent.stream('Go.'))],
  ['run()', (agent) => run(agent, 'Go.')],
]) {
  test(`the agent's onEvent receives the events of ${entryPoint}`, async () => {
    const { events: expectedEvents } = await runScriptedAgent(['Hi.']);
    const eventTypes = [];
    await startRun(createScriptedAgent(['Hi.'], { onEvent: ({ type }) => eventTypes.push(type) }).agent);
    assert.deepEqual(
      eventTypes,
      expectedEvents.map(({ type }) => type),
    );
  });
}

test("a run's onEvent and signal replace the agent's", async (t) => {
  const onEvent = t.mock.fn();
  const config = { onEvent, signal: AbortSignal.abort() };
  const { result, events } = await runScriptedAgent(['Hi.'], config, { signal: new AbortController().signal });
  assert.deepEqual([result.status, events.at(-1).type, onEvent.mock.callCount()], ['completed', 'done', 0]);
});

test("the agent's signal aborts its active run and later runs", async () => {
  const controller = new AbortController();
  function abortAndHang() {
    controller.abort();
    return new Promise(() => {});
  }
  const [hangingTool] = createSpyTool('hang', { execute: abortAndHang });
  const config = { tools: [hangingTool], signal: controller.signal };
  const { agent, requests } = createScriptedAgent([createCallReply(['hang'])], config);
  assert.equal((await agent.run('Go.')).status, 'aborted');
  assert.equal((await agent.run('Go.')).status, 'aborted');
  assert.equal(requests.length, 1);
  assert.deepEqual(getEventListeners(controller.signal, 'abort'), []);
});

test("a subagent's own onEvent and signal are not used", async (t) => {
  const onEvent = t.mock.fn();
  const { agent } = createScriptedAgent(['Found.'], { name: 'Finder', onEvent, signal: AbortSignal.abort() });
  const script = [createCallReply(['delegate_to_finder', { task: 'Find it.' }]), 'Done.'];
  const { result } = await runScriptedAgent(script, { subagents: [agent] });
  assert.deepEqual([result.toolCalls[0].output.content, onEvent.mock.callCount()], ['Found.', 0]);
});

test("a string in a run's images is a file path, unless it is a URL", async (t) => {
  const path = createPngFile(t);
  const url = 'https://example.com/chart.png';
  const { requests } = await runScriptedAgent(['Hi.'], {}, { images: [path, relative('.', path), PNG_DATA_URI, url] });
  assert.deepEqual(getImageUrls(requests[0]), [PNG_DATA_URI, PNG_DATA_URI, PNG_DATA_URI, url]);
});

test("a runtime run's images accept a path string", async (t) => {
  const provider = scriptedModel(['Hi.']);
  const runtime = await createRuntime({ database: ':memory:', principal: { tenantId: 'acme' }, provider });
  t.after(() => runtime.close());
  await runtime.agent.run({ input: 'Go.', images: [createPngFile(t)] });
  assert.deepEqual(getImageUrls(provider.requests[0]), [PNG_DATA_URI]);
});

for (const [description, createOptions, message] of [
  ['a missing file', (path) => ({ images: [`${path}.gone`] }), /\.gone cannot be read/],
  ['a directory', () => ({ images: [tmpdir()] }), /not a regular file/],
  ['a file that is not an image', () => ({ images: [import.meta.filename] }), /not a PNG/],
  ['a file URL', (path) => ({ images: [pathToFileURL(path).href] }), /http\(s\) URL/],
  ['bare base64', () => ({ images: ['A'.repeat(5000)] }), /^.{0,200}base64 data URI.{0,200}$/],
  [
    'a path in a history',
    (url) => ({ history: [{ role: 'user', content: [{ type: 'image_url', image_url: { url } }] }] }),
    /http\(s\) URL/,
  ],
]) {
  test(`${description} as an image is a ConfigError`, async (t) => {
    const options = createOptions(createPngFile(t));
    await assert.rejects(runScriptedAgent(['Hi.'], {}, options), { name: 'ConfigError', message });
  });
}

test('maxToolOutputChars: 0 disables truncation', async () => {
  const output = 'x'.repeat(60_000);
  const [readTool] = createSpyTool('read', { execute: () => output });
  const config = { tools: [readTool], maxToolOutputChars: 0 };
  const { requests } = await runScriptedAgent([createCallReply(['read']), 'Done.'], config);
  assert.deepEqual(getToolMessages(requests[1].messages), [output]);
});

for (const [option, replacement] of Object.entries({
  askPermission: 'permissionHandler',
  maxHistory: 'maxHistoryMessages',
  tool_choice: 'toolChoice',
  response_format: 'responseFormat',
  max_tokens: 'maxTokens',
  stream_options: 'streamOptions',
  parallel_tools: 'parallelTools',
})) {
  test(`the error for \`${option}\` names \`${replacement}\``, async () => {
    const expectedError = { name: 'ConfigError', message: new RegExp(`Did you mean \`${replacement}\`\\?`) };
    assert.throws(() => createScriptedAgent([], { [option]: 1 }), expectedError);
    await assert.rejects(runScriptedAgent([], {}, { [option]: 1 }), expectedError);
  });
}

for (const [description, config, message] of [
  ['a missing model', { provider: 'openai-compatible', baseurl: 'http://localhost:11434/v1' }, /`model` is required/],
  ['an onEvent that is not a function', { onEvent: true }, /`onEvent` must be a function/],
  ['an AbortController as signal', { signal: new AbortController() }, /`signal` must be an AbortSignal/],
]) {
  test(`createAgent() throws for ${description}`, () => {
    assert.throws(() => createAgent(config), { name: 'ConfigError', message });
  });
}
