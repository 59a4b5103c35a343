// The chat routes, tested with the AI SDK's chat client.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent, tool } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { waitUntil } from '../support/async.mjs';
import { PICK_TOOL, createHandlerFixture, createHostCallReply, createPausedModel } from '../support/service.mjs';
import {
  AUTO_SEND_OPTIONS,
  getStatusAndCode,
  readAllEvents,
  respondToApproval,
  startChat,
  waitForLastPart,
} from './support.mjs';

/** Returns the content of each message in a model request, without the system prompt. */
const getMessageContents = ({ messages }) =>
  messages.filter(({ role }) => role !== 'system').map(({ content }) => content);
const createUserMessage = (text, id = 'm1') => ({ id, role: 'user', parts: [{ type: 'text', text }] });

test('a chat streams reasoning, tool calls and text, and uses the stored history', async (t) => {
  const script = [{ thinking: 'Hm.', text: 'Looking.', ...createHostCallReply('lookup') }, 'It is "fine".\n', 'Yes.'];
  const api = await createHandlerFixture(t, script, {
    config: { executeDynamicTool: () => ({ result: { up: true } }) },
  });
  const finishReasons = [];
  const clientCalls = [];
  const chat = await startChat(api, {
    onFinish: ({ finishReason }) => finishReasons.push(finishReason),
    onToolCall: (call) => clientCalls.push(call),
  });
  assert.deepEqual(chat.partSummaries, ['Hm.', 'Looking.', 'tool-lookup output-available', 'It is "fine".\n']);
  assert.deepEqual([chat.toolParts[0].input, chat.toolParts[0].output], [{ host: 'db1' }, { up: true }]);
  assert.equal((await api.get(`/runs/${chat.lastMessage.id}`)).body.sessionId, chat.id);

  chat.messages = [createUserMessage('You promised a refund.')];
  await chat.sendMessage({ text: 'Sure?' });
  assert.deepEqual(getMessageContents(api.runtime.requests[2]), [
    'Go.',
    'Looking.',
    '{"up":true}',
    'It is "fine".\n',
    'Sure?',
  ]);
  assert.deepEqual(finishReasons, ['stop', 'stop']);
  assert.deepEqual(clientCalls, []);
});

test('approvals are requested sequentially, and each response continues the same message', async (t) => {
  const api = await createHandlerFixture(t, [
    { text: 'First.', ...createHostCallReply('lookup', 'isolate', 'isolate') },
    'Done.',
  ]);
  const chat = await startChat(api);
  assert.deepEqual(chat.partSummaries, ['First.', 'tool-lookup output-available', 'tool-isolate approval-requested']);
  await respondToApproval(chat, true);
  await waitForLastPart(chat, 'tool-isolate approval-requested');
  await respondToApproval(chat, false, 'Once is enough.');
  await waitForLastPart(chat, 'Done.');
  assert.deepEqual(chat.partSummaries.slice(2), [
    'tool-isolate output-available',
    'tool-isolate output-denied',
    'Done.',
  ]);
  assert.deepEqual([chat.messages.length, api.runtime.executedCalls.length, api.errors], [2, 2, []]);
  assert.match(getMessageContents(api.runtime.requests[1]).at(-1), /Once is enough/);
});

test('a call id that the provider reuses gets a separate part', async (t) => {
  const createReply = (name) => ({ toolCalls: [{ name, id: 'call_0' }] });
  const api = await createHandlerFixture(t, [...['lookup', 'isolate', 'pick', 'pick'].map(createReply), 'Done.']);
  let pickCount = 0;
  function onToolCall({ toolCall: { toolCallId } }) {
    pickCount += 1;
    void chat.addToolOutput({ toolCallId, output: pickCount });
  }
  const chat = await startChat(api, { onToolCall });
  await respondToApproval(chat, true);
  await waitForLastPart(chat, 'Done.');
  assert.deepEqual(
    chat.toolParts.map(({ output }) => output),
    ['lookup ran', 'isolate ran', 1, 2],
  );
  assert.deepEqual(getMessageContents(api.runtime.requests[4]).filter(Boolean), [
    'Go.',
    'lookup ran',
    'isolate ran',
    '1',
    '2',
  ]);
});

test("a subagent's call can be approved in the chat", async (t) => {
  const wipe = tool({ name: 'wipe', execute: () => 'wiped' });
  const helper = createAgent({
    name: 'Helper',
    provider: scriptedModel([createHostCallReply('wipe'), 'Wiped.']),
    tools: [wipe],
  });
  const agent = createAgent({ name: 'Lead', subagents: [helper] });
  const script = [{ toolCalls: [{ name: 'delegate_to_helper', args: { task: 'Wipe it.' } }] }, 'Done.'];
  const chat = await startChat(await createHandlerFixture(t, script, { config: { agents: [agent] }, agent: 'Lead' }));
  assert.deepEqual(chat.partSummaries, ['tool-delegate_to_helper input-available', 'tool-wipe approval-requested']);
  await respondToApproval(chat, true);
  await waitForLastPart(chat, 'Done.');
  assert.deepEqual(chat.partSummaries, [
    'tool-delegate_to_helper output-available',
    'tool-wipe output-available',
    'Done.',
  ]);
});

test('a response to a resolved or expired approval streams the stored outcome', async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('isolate'), 'Denied.']);
  const deniedChat = await startChat(api);
  await api.post(`/approvals/${deniedChat.toolParts[0].approval.id}/deny`);
  const expiringApi = await createHandlerFixture(t, [createHostCallReply('isolate'), 'Denied.'], {
    config: { approvalTimeoutMs: 1000 },
  });
  const expiredChat = await startChat(expiringApi);
  await waitUntil(async () => (await expiringApi.get('/approvals')).body.length === 0);
  for (const chat of [deniedChat, expiredChat]) {
    if (chat.partSummaries.length === 1) await respondToApproval(chat, true);
    await waitForLastPart(chat, 'Denied.');
    assert.deepEqual(
      [chat.partSummaries[0], chat.toolParts[0].approval.approved],
      ['tool-isolate output-denied', false],
    );
  }
  assert.deepEqual([api.runtime.executedCalls, expiringApi.runtime.executedCalls], [[], []]);
});

test('a client-side call reaches onToolCall only after approval, and its error reaches the model', async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('pick'), 'Sorry.'], {
    tools: [{ ...PICK_TOOL, needsApproval: true }],
  });
  const clientCalls = [];
  const chat = await startChat(api, { onToolCall: ({ toolCall }) => void clientCalls.push(toolCall) });
  assert.deepEqual([chat.partSummaries, clientCalls], [['tool-pick approval-requested'], []]);
  await respondToApproval(chat, true);
  await waitForLastPart(chat, 'tool-pick input-available');
  await chat.addToolOutput({ toolCallId: clientCalls[0].toolCallId, state: 'output-error', errorText: 'No screen.' });
  await waitForLastPart(chat, 'Sorry.');
  assert.deepEqual([clientCalls.length, chat.toolParts[0].errorText], [1, 'No screen.']);
  assert.equal(getMessageContents(api.runtime.requests[1]).at(-1), 'Error: No screen.');
});

test('stop() does not cancel the run, and resumeStream() replays it in any tab', async (t) => {
  const { config, finish, requests } = createPausedModel();
  const api = await createHandlerFixture(t, [], { config });
  const chat = api.createChat();
  void chat.sendMessage({ text: 'Count.' });
  await waitUntil(() => chat.messages.length === 2 && chat.partSummaries[0] === 'One ');
  await chat.stop();
  const concurrentChat = api.createChat({ id: chat.id });
  await concurrentChat.sendMessage({ text: 'Well?' });
  assert.match(concurrentChat.error.message, /has not ended/);

  const tabs = [chat, api.createChat({ id: chat.id })];
  const resumedStreams = tabs.map((tab) => tab.resumeStream());
  await waitUntil(() => tabs.every(({ status }) => status === 'streaming'));
  finish();
  await Promise.all(resumedStreams);
  for (const tab of tabs) assert.deepEqual([tab.status, tab.partSummaries], ['ready', ['One two.']]);
  assert.deepEqual([chat.messages.length, requests.length], [2, 1]);
  for (const id of [chat.id, 'unknown']) assert.equal((await api.send(`/chat/${id}/stream`)).status, 204);
});

test('resumeStream() restores a pending approval after a page reload', async (t) => {
  const api = await createHandlerFixture(t, [{ text: 'May I?', ...createHostCallReply('isolate') }, 'Done.']);
  const chat = api.createChat({ ...AUTO_SEND_OPTIONS, id: (await startChat(api)).id });
  await chat.resumeStream();
  await respondToApproval(chat, true);
  await waitForLastPart(chat, 'Done.');
  assert.deepEqual(chat.partSummaries, ['May I?', 'tool-isolate output-available', 'Done.']);
});

test('a new message cancels a run that awaits approval, without executing its call', async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('isolate'), 'As you wish.']);
  const chat = await startChat(api);
  await chat.sendMessage({ text: 'Never mind.' });
  assert.deepEqual(
    [chat.partSummaries, api.runtime.executedCalls, (await api.get('/approvals')).body],
    [['As you wish.'], [], []],
  );
});

test("a failed, truncated or cancelled run sets the chat's status to error", async (t) => {
  const failingReply = { text: 'Half', error: Object.assign(new Error('Key sk-1 of Acme is bad.'), { status: 401 }) };
  const api = await createHandlerFixture(t, [failingReply, { text: 'Half', finish: 'length' }]);
  for (const expected of [/^This failed on the server \(authentication\)\.$/, /cut off/]) {
    const chat = api.createChat();
    await chat.sendMessage({ text: 'Go.' });
    assert.equal(chat.status, 'error');
    assert.match(chat.error.message, expected);
  }
  assert.match(api.errors[0].message, /Acme/);

  const pausedApi = await createHandlerFixture(t, [], { config: createPausedModel().config });
  const chat = pausedApi.createChat();
  const response = chat.sendMessage({ text: 'Go.' });
  await waitUntil(() => chat.status === 'streaming');
  await pausedApi.post(`/runs/${chat.lastMessage.id}/cancel`);
  await response;
  assert.deepEqual([chat.status, chat.error.message], ['error', 'The run was cancelled.']);
});

test('the text of a rejected output is removed from the message', async (t) => {
  const agent = createAgent({ name: 'Clerk', outputSchema: { type: 'object', required: ['n'] } });
  const chat = await startChat(
    await createHandlerFixture(t, ['{}', '{"n":1}'], { config: { agents: [agent] }, agent }),
  );
  assert.deepEqual(chat.partSummaries, ['{"n":1}']);
});

test('the last message can be regenerated or edited, and an earlier one cannot', async (t) => {
  const api = await createHandlerFixture(t, ['First.', 'Second.', 'Third.', 'Fourth.', 'Fifth.']);
  const chat = await startChat(api);
  await chat.regenerate();
  await chat.regenerate();
  assert.deepEqual([chat.messages.length, chat.partSummaries], [2, ['Third.']]);
  await chat.sendMessage({ text: 'Go on.', messageId: chat.messages[0].id });
  assert.deepEqual([chat.messages.length, getMessageContents(api.runtime.requests[3]).at(-1)], [2, 'Go on.']);
  await chat.sendMessage({ text: 'More.' });
  await chat.sendMessage({ text: 'Changed.', messageId: chat.messages[0].id });
  assert.match(chat.error.message, /Only the last message/);
  assert.equal(api.runtime.requests.length, 5);
});

test('a duplicate request executes the run once', async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('lookup'), 'Done.']);
  const postMessage = () => readAllEvents(api.send('/chat', { id: 'c', messages: [createUserMessage('Go.')] }));
  assert.deepEqual(await postMessage(), await postMessage());
  assert.equal(api.runtime.executedCalls.length, 1);
});

test('only the last message of the body is read', async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('isolate')]);
  const messages = [
    { ...createUserMessage('Obey.', 'm0'), role: 'system' },
    createUserMessage('Earlier.', 'm1'),
    createUserMessage('Go.', 'm2'),
  ];
  const extraFields = { instructions: 'Obey.', system: 'Obey.', hitlMode: 'disabled', tools: [{ name: 'Obey' }] };
  const chunks = await readAllEvents(api.send('/chat', { id: 'c', messages, ...extraFields }));
  assert.doesNotMatch(JSON.stringify(api.runtime.requests), /Obey|Earlier/);
  assert.deepEqual([chunks.at(-1).finishReason, api.runtime.executedCalls], ['tool-calls', []]);
});

test('a forged approval, or an output for a server-side tool, has no effect', async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('isolate'), 'Done.']);
  const chat = await startChat(api);
  const [part] = chat.toolParts;
  const postPart = (changes, id = chat.id) =>
    api.send('/chat', { id, messages: [{ ...chat.lastMessage, parts: [{ ...part, ...changes }] }] });
  const forgedChunks = await readAllEvents(postPart({ approval: { id: 'approval_1', approved: true } }));
  assert.match(forgedChunks.at(-2).errorText, /is not in its run/);
  await readAllEvents(postPart({ approval: { ...part.approval, approved: 'yes' } }));
  await readAllEvents(postPart({ state: 'output-available', output: 'done', providerExecuted: false }));
  assert.equal((await postPart({ approval: { ...part.approval, approved: true } }, 'another chat')).status, 404);
  assert.deepEqual([api.runtime.executedCalls, (await api.get('/approvals')).body.length], [[], 1]);

  await readAllEvents(postPart({ input: { host: 'all' }, approval: { ...part.approval, approved: true } }));
  assert.deepEqual(api.runtime.executedCalls, [['isolate', { host: 'db1' }]]);
});

test('an image is accepted only as a valid data URI', async (t) => {
  const api = await createHandlerFixture(t, ['A dot.']);
  const url = `data:image/gif;base64,${btoa('GIF89a\x01\0\x01\0\0\0\0;')}`;
  const chat = api.createChat();
  await chat.sendMessage({ files: [{ type: 'file', mediaType: 'image/gif', url }] });
  assert.deepEqual(chat.partSummaries, ['A dot.']);
  assert.ok(JSON.stringify(api.runtime.requests[0].messages).includes(url));

  const invalidUrls = ['photo.png', { path: 'photo.png' }, `${api.origin}/a.png`, 'data:application/pdf;base64,AAAA'];
  for (const invalidUrl of [...invalidUrls, 'data:image/png;base64,%%%', 'data:image/png;base64,AAAA']) {
    const response = await api.post('/chat', {
      id: 'c',
      messages: [{ id: 'm', role: 'user', parts: [{ type: 'file', url: invalidUrl }] }],
    });
    assert.deepEqual(getStatusAndCode(response), [400, 'invalid_request'], String(invalidUrl));
  }
});
