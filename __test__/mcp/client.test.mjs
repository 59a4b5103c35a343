// The protocol: revisions, tool lists, results, cancellation and elicitation.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as delay } from 'node:timers/promises';
import { getRejection, waitForever, waitUntil } from '../support/async.mjs';
import { captureWarnings } from '../support/governed.mjs';
import {
  MOCK_SERVER_FACTORIES,
  connectMockServer,
  connectServer,
  createErrorOutput,
  createStdioMockServer,
  createSuccessOutput,
} from '../support/mcp.mjs';
import { createThrower, getToolMessages } from '../support/scripted.mjs';

const PNG_BASE64 = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==';
const createTextBlock = (text) => ({ type: 'text', text });
const ELICITATION_FORM = {
  message: 'Who?',
  requestedSchema: { type: 'object', properties: { name: { type: 'string' }, age: { type: 'integer', default: 30 } } },
};

for (const version of ['2025-11-25', '2025-06-18', '2025-03-26', '2024-11-05']) {
  test(`a server that supports only ${version} works`, async (t) => {
    const { connection, callTool } = await connectMockServer(t, { version });
    assert.deepEqual(connection, { name: 'test', protocolVersion: version, tools: ['act'] });
    assert.deepEqual(await callTool('act'), createSuccessOutput('act ran'));
  });
}

for (const [behaviour, onProbe] of [
  ['exits', 'exit'],
  ['returns an unexpected error', { code: -32602, message: 'Invalid request parameters' }],
  ['does not respond', 'ignore'],
]) {
  test(`a legacy server that ${behaviour} on server/discover is still connected`, async (t) => {
    const { connection } = await connectServer(t, { ...createStdioMockServer(t, { onProbe }).config, timeoutMs: 3000 });
    assert.equal(connection.protocolVersion, '2025-11-25');
  });
}

for (const [transport, startServer] of MOCK_SERVER_FACTORIES) {
  test(`${transport}: every page of a list is fetched, and a list change applies in the next turn`, async (t) => {
    const { config, getMessages } = await startServer(t, { tools: ['a', 'b', 'c'], pageSize: 2 });
    const { runCalls } = await connectServer(t, config);
    const { requests } = await runCalls([['a', { tools: ['c', 'd', 'e'] }], ['e']]);
    assert.deepEqual(
      requests.map(({ tools }) => tools.map(({ name }) => name).join('')),
      ['abc', 'cde', 'cde'],
    );
    assert.equal(getMessages('tools/list').length, 4);
  });

  test(`${transport}: progress arrives in order, before the result`, async (t) => {
    const { config } = await startServer(t);
    const { callTool } = await connectServer(t, config);
    const events = [];
    const progress = [{ progress: 0.5 }, { progress: 1, total: 2 }, { progress: 2, total: 2, message: 'all' }];
    await callTool('act', { progress }, { onEvent: (event) => events.push(event) });
    assert.deepEqual(
      events.filter(({ type }) => type.startsWith('tool_')).map(({ type, chunk }) => chunk ?? type),
      ['tool_call', '[0.5]\n', '[1/2]\n', '[2/2] all\n', 'tool_result'],
    );
  });

  test(`${transport}: cancelling a run cancels its call, and keeps the connection`, async (t) => {
    const { config, getMessages } = await startServer(t);
    const { runCalls, callTool } = await connectServer(t, config);
    const controller = new AbortController();
    const pendingRun = runCalls([['act', { hang: true }]], { signal: controller.signal });
    const { id } = await waitUntil(() => getMessages('tools/call')[0], { description: 'the call has arrived' });
    controller.abort();
    const { result } = await pendingRun;
    assert.equal(result.status, 'aborted');
    const { params } = await waitUntil(() => getMessages('notifications/cancelled')[0], {
      description: 'the server has received notifications/cancelled',
    });
    assert.equal(params.requestId, id);
    assert.deepEqual([await callTool('act'), getMessages('initialize').length], [createSuccessOutput('act ran'), 1]);
  });

  test(`${transport}: a call that hangs does not block other calls`, async (t) => {
    const { config, getMessages } = await startServer(t);
    const { runCalls, callTool } = await connectServer(t, config);
    const controller = new AbortController();
    const pendingRun = runCalls([['act', { hang: true }]], { signal: controller.signal });
    await waitUntil(() => getMessages('tools/call')[0], { description: 'the call has arrived' });
    const expected = Array.from({ length: 20 }, (_, index) => `answer ${index}`);
    const outputs = expected.map((content) =>
      callTool('act', { reply: { result: { content: [createTextBlock(content)] } } }),
    );
    assert.deepEqual(await Promise.all(outputs), expected.map(createSuccessOutput));
    controller.abort();
    await pendingRun;
  });
}

test('a list with unlimited pages is an error', async (t) => {
  const { message } = await getRejection(connectMockServer(t, { pageSize: 0 }));
  assert.match(message, /^The MCP server `test` could not list its tools: .*1000 pages\.$/);
});

test('a changed list that could not be fetched is fetched later', async (t) => {
  const { callTool, listOfferedTools } = await connectMockServer(t);
  await callTool('act', { tools: ['next'], failedLists: 1 });
  async function isNewToolOffered() {
    const names = await listOfferedTools();
    return names.includes('next');
  }
  await waitUntil(isNewToolOffered, { description: 'the new list is offered' });
});

const RESOURCE_LINK = { type: 'resource_link', uri: 'file:///a.png', name: 'a' };
for (const [description, result, expected] of [
  ['several texts', { content: [createTextBlock('a'), createTextBlock('b')] }, createSuccessOutput('a\nb')],
  ['no content', { content: [] }, createSuccessOutput('')],
  ['structured content alone', { content: [], structuredContent: { n: 1 } }, createSuccessOutput('{"n":1}')],
  [
    'structured content and a summary',
    { content: [createTextBlock('One')], structuredContent: { n: 1 } },
    createSuccessOutput('One\n{"n":1}'),
  ],
  [
    'structured content and its copy',
    { content: [createTextBlock('{ "n": 1 }')], structuredContent: { n: 1 } },
    createSuccessOutput('{ "n": 1 }'),
  ],
  ['isError', { content: [createTextBlock('No such row')], isError: true }, createErrorOutput('No such row')],
  [
    'an embedded text',
    { content: [{ type: 'resource', resource: { uri: 'a:b', text: 'inner' } }] },
    createSuccessOutput('inner'),
  ],
  ['a resource link', { content: [RESOURCE_LINK] }, createSuccessOutput(JSON.stringify(RESOURCE_LINK))],
  [
    'an image',
    { content: [createTextBlock('Map'), { type: 'image', mimeType: 'image/png', data: PNG_BASE64 }] },
    { ...createSuccessOutput('Map'), images: [`data:image/png;base64,${PNG_BASE64}`] },
  ],
  [
    'audio',
    { content: [{ type: 'audio', mimeType: 'audio/wav', data: 'AAAA' }] },
    createSuccessOutput('[audio/wav content that cannot be shown]'),
  ],
]) {
  test(`a result with ${description} is converted to a tool output`, async (t) => {
    const { callTool } = await connectMockServer(t);
    assert.deepEqual(await callTool('act', { reply: { result } }), expected);
  });
}

test('a block of an unknown type does not discard the other blocks', async (t) => {
  const { callTool } = await connectMockServer(t);
  const output = await callTool('act', {
    reply: { result: { content: [createTextBlock('kept'), { type: 'hologram' }] } },
  });
  assert.deepEqual([output.error, output.content.split('\n')[0]], [undefined, 'kept']);
});

test('the model receives errors as tool results, and the run continues', async (t) => {
  const { runCalls } = await connectMockServer(t);
  const { result } = await runCalls([
    ['act', { reply: { error: { code: -32602, message: 'Bad row' } } }],
    ['act', { reply: { result: { content: [createTextBlock('No row')], isError: true } } }],
  ]);
  assert.deepEqual([result.content, getToolMessages(result.history)], ['Done.', ['Error: Bad row', 'Error: No row']]);
});

for (const [description, onElicit, expected, warningCount = 0] of [
  [
    'accepts',
    () => ({ action: 'accept', content: { name: 'Ada' } }),
    { action: 'accept', content: { name: 'Ada', age: 30 } },
  ],
  ['cancels', async () => ({ action: 'cancel' }), { action: 'cancel' }],
  ['throws', createThrower(new Error('No terminal')), { action: 'decline' }, 1],
  ['returns an invalid value', () => 'accept', { action: 'decline' }],
]) {
  test(`when onElicit ${description}, the server receives ${expected.action}`, async (t) => {
    const getWarnings = captureWarnings(t);
    const { callTool, getMessages } = await connectMockServer(t, {}, { onElicit });
    const output = await callTool('act', { elicit: ELICITATION_FORM });
    assert.deepEqual(JSON.parse(output.content), expected);
    assert.deepEqual(getMessages('initialize')[0].params.capabilities, { elicitation: { form: {}, url: {} } });
    assert.equal(getWarnings().length, warningCount);
  });
}

test('without onElicit, the client declares no elicitation capability, and rejects an elicitation request', async (t) => {
  const { callTool, getMessages } = await connectMockServer(t);
  assert.deepEqual(getMessages('initialize')[0].params.capabilities, {});
  const output = await callTool('act', { elicit: ELICITATION_FORM });
  assert.equal(JSON.parse(output.content).code, -32602);
});

test('time spent in onElicit does not count towards timeoutMs', async (t) => {
  const onElicit = () => delay(2200, { action: 'cancel' });
  const { callTool } = await connectMockServer(t, {}, { onElicit, timeoutMs: 2000 });
  assert.deepEqual(await callTool('act', { elicit: ELICITATION_FORM }), createSuccessOutput('{"action":"cancel"}'));
});

for (const [trigger, endCall] of [
  ['the run is cancelled', (controller) => controller.abort()],
  ['the server is closed', (_, agent) => agent.closeMcp()],
]) {
  test(`a pending elicitation is aborted when ${trigger}`, async (t) => {
    const elicitation = Promise.withResolvers();
    const controller = new AbortController();
    function onElicit(request, { signal }) {
      elicitation.resolve({ request, signal });
      return waitForever();
    }
    const { agent, runCalls } = await connectMockServer(t, {}, { onElicit });
    const pendingRun = runCalls([['act', { elicit: ELICITATION_FORM }]], { signal: controller.signal });
    const { request, signal } = await elicitation.promise;
    assert.deepEqual(request, { server: 'test', mode: 'form', ...ELICITATION_FORM });
    await endCall(controller, agent);
    await pendingRun;
    await waitUntil(() => signal.aborted, { description: 'the signal of onElicit is aborted' });
  });
}
