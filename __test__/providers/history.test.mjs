import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import * as anthropic from '../support/anthropic.mjs';
import { waitForever } from '../support/async.mjs';
import * as chat from '../support/chat.mjs';
import {
  ANTHROPIC_SETTINGS,
  CHAT_SETTINGS,
  GEMINI_SETTINGS,
  PROTOCOLS,
  RESPONSES_SETTINGS,
  getStatusAndCode,
  runConversation,
} from '../support/conversation.mjs';
import * as gemini from '../support/gemini.mjs';
import { cloneViaJson } from '../support/objects.mjs';
import * as responses from '../support/responses.mjs';
import { createJsonReply } from '../support/server.mjs';

// The fixture is a stored version 1 history with one turn from each protocol. Add new fixtures; never regenerate it.
const loadSavedHistory = () =>
  JSON.parse(readFileSync(new URL('../fixtures/history-v1.json', import.meta.url), 'utf8'));

/** Returns the fixture's reasoning and signature values that occur in the body of `request`, sorted. */
function findReasoningMarkers(request) {
  const markers = request.text.match(/(chat|anthropic|responses|gemini)-(thought|signature|sealed)/g) ?? [];
  return markers.toSorted();
}

const REASONING_MARKERS_BY_PROTOCOL = {
  'Chat Completions': ['chat-sealed', 'chat-signature', 'chat-thought'],
  Anthropic: ['anthropic-sealed', 'anthropic-signature', 'anthropic-thought'],
  Responses: ['responses-sealed', 'responses-thought'],
  Gemini: ['gemini-sealed', 'gemini-signature', 'gemini-thought'],
};

/** Returns the messages, content blocks, tool calls, parts and input items in a request body of any protocol. */
function listRequestItems({ messages = [], input = [], contents = [] }) {
  const messageItems = messages.flatMap((message) => [message, message.content, message.tool_calls].flat());
  const parts = contents.flatMap((content) => content.parts);
  return [...messageItems, ...parts, ...input].filter(Boolean);
}

/** Returns `[{ id, name, args }]` if `item` is a tool call, and otherwise `[]`. */
function extractCalls(item) {
  if (item.function) return [{ id: item.id, name: item.function.name, args: JSON.parse(item.function.arguments) }];
  if (item.type === 'tool_use') return [{ id: item.id, name: item.name, args: item.input }];
  if (item.type === 'function_call') return [{ id: item.call_id, name: item.name, args: JSON.parse(item.arguments) }];
  return item.functionCall ? [item.functionCall] : [];
}

/** Returns `[callId]` if `item` is a tool result, and otherwise `[]`. */
function extractResultIds(item) {
  if (item.functionResponse) return [item.functionResponse.id];
  if (item.type === 'function_call_output') return [item.call_id];
  const callId = item.tool_call_id ?? item.tool_use_id;
  return callId === undefined ? [] : [callId];
}

/** Asserts that `body` has `expectedCallCount` tool calls, and one result for each in order. Returns the calls. */
function assertCallsHaveResults(body, expectedCallCount) {
  const items = listRequestItems(body);
  const calls = items.flatMap(extractCalls);
  assert.equal(calls.length, expectedCallCount);
  const callIds = calls.map((call) => call.id);
  assert.deepEqual(items.flatMap(extractResultIds), callIds);
  return calls;
}

const createCallMessage = (...callIds) => ({
  role: 'assistant',
  content: null,
  tool_calls: callIds.map((id) => ({ id, type: 'function', function: { name: 'weather', arguments: '{}' } })),
});
const createToolMessage = (id, content = 'sunny') => ({ role: 'tool', tool_call_id: id, content });
const USER_MESSAGE = { role: 'user', content: 'First' };

for (const { name, settings, builders, messagesField } of PROTOCOLS) {
  const okResponse = builders.createTextResponse('ok');

  test(`${name}: a saved version 1 history loads unchanged, and reasoning is sent only to its origin`, async (t) => {
    const { result, requests } = await runConversation(t, [okResponse], settings, { history: loadSavedHistory() });
    assert.deepEqual(result.history.slice(0, -2), loadSavedHistory());
    assert.deepEqual(findReasoningMarkers(requests[0]), REASONING_MARKERS_BY_PROTOCOL[name]);
    assert.deepEqual(
      assertCallsHaveResults(requests[0].body, 4).map((call) => call.args),
      Array.from({ length: 4 }, () => ({ city: 'Oslo' })),
    );
    assert.doesNotMatch(requests[0].text, /provider_data/);
  });

  test(`${name}: another model, or another host, gets no reasoning`, async (t) => {
    const otherModelRun = await runConversation(
      t,
      [okResponse],
      { ...settings, model: `${settings.model}-mini` },
      { history: loadSavedHistory() },
    );
    const history = JSON.parse(JSON.stringify(loadSavedHistory()).replaceAll('127.0.0.1', 'example.com'));
    const otherHostRun = await runConversation(t, [okResponse], settings, { history });
    assert.deepEqual(
      [otherModelRun, otherHostRun].map(({ requests }) => findReasoningMarkers(requests[0])),
      [[], []],
    );
  });

  test(`${name}: an edited turn is sent as edited, without the signatures of the original`, async (t) => {
    const history = loadSavedHistory();
    for (const message of history) {
      if (message.tool_calls) message.tool_calls[0].function.arguments = '{"city":"Rome"}';
    }
    const { requests } = await runConversation(t, [okResponse], settings, { history });
    assert.deepEqual(findReasoningMarkers(requests[0]), []);
    assert.doesNotMatch(requests[0].text, /Oslo/);
  });

  test(`${name}: each request extends the previous one byte for byte, also across runs`, async (t) => {
    const settingsWithInstructions = { ...settings, instructions: 'Be brief.' };
    const firstRun = await runConversation(
      t,
      [builders.createToolCallResponse(['weather']), builders.createToolCallResponse(['weather']), okResponse],
      settingsWithInstructions,
    );
    const nextRun = await runConversation(t, [okResponse], settingsWithInstructions, {
      history: cloneViaJson(firstRun.result.history),
    });
    // Without its closing bracket, each serialized message list is a prefix of the next.
    const serializedLists = [...firstRun.bodies, ...nextRun.bodies].map((body) =>
      JSON.stringify(body[messagesField]).slice(0, -1),
    );
    for (let index = 1; index < serializedLists.length; index++) {
      const previousList = serializedLists[index - 1];
      assert.equal(serializedLists[index].slice(0, previousList.length), previousList);
    }
  });

  for (const [description, args] of [
    ['invalid JSON', '{"city":'],
    ['not an object', '[1]'],
  ]) {
    test(`${name}: arguments that are ${description} get an error result, and are sent back as {}`, async (t) => {
      const { result, executedCalls, bodies } = await runConversation(
        t,
        [builders.createToolCallResponse(['weather', args]), okResponse],
        settings,
      );
      assert.deepEqual([executedCalls, result.toolCalls[0].output.success], [[], false]);
      assert.deepEqual(assertCallsHaveResults(bodies[1], 1)[0].args, {});
    });
  }

  test(`${name}: after an abort, every call has one result`, async (t) => {
    const controller = new AbortController();
    function executeWeather() {
      controller.abort();
      return waitForever();
    }
    const { result } = await runConversation(t, [builders.createToolCallResponse(['weather'], ['weather'])], settings, {
      signal: controller.signal,
      executeWeather,
    });
    assert.deepEqual(
      [result.status, result.history.map((message) => message.role)],
      ['aborted', ['user', 'assistant', 'tool', 'tool']],
    );
    const { bodies } = await runConversation(t, [okResponse], settings, { history: cloneViaJson(result.history) });
    assertCallsHaveResults(bodies[0], 2);
  });

  test(`${name}: an interrupted turn is not added to the history`, async (t) => {
    const { chunks } = builders.createToolCallResponse(['weather']);
    const chunksBeforeEnd = builders === chat ? chunks.slice(0, 1) : chunks.slice(0, -1);
    const { result, executedCalls } = await runConversation(t, [{ chunks: chunksBeforeEnd }], settings);
    assert.deepEqual(
      [getStatusAndCode(result), executedCalls, result.history],
      [['error', 'incomplete_reply'], [], [{ role: 'user', content: 'Hi' }]],
    );
  });

  test(`${name}: an HTTP 200 without a model response fails, also after a tool call`, async (t) => {
    const { result } = await runConversation(
      t,
      [builders.createToolCallResponse(['weather']), createJsonReply(200, { ok: true })],
      settings,
    );
    assert.equal(result.status, 'error');
  });

  test(`${name}: an invalid tool name in the history is normalized`, async (t) => {
    const history = [USER_MESSAGE, createCallMessage('a'), createToolMessage('a')];
    history[1].tool_calls[0].function.name = `9.server:${'x'.repeat(80)}`;
    const { bodies } = await runConversation(t, [okResponse], settings, { history });
    assert.match(assertCallsHaveResults(bodies[0], 1)[0].name, /^[A-Za-z_][\w-]{0,63}$/);
  });
}

for (const name of ['2fa', 'server.find', 'x'.repeat(65)]) {
  test(`the tool name ${name.slice(0, 12)}, which some provider rejects, is a ConfigError`, async (t) => {
    const settings = { ...GEMINI_SETTINGS, tools: [{ name }], executeTool: () => 'done' };
    await assert.rejects(runConversation(t, [gemini.createTextResponse('ok')], settings), {
      name: 'ConfigError',
      message: /tool name/,
    });
  });
}

const LONG_ID_PREFIX = `call_${'x'.repeat(70)}`;

for (const [target, settings, builders, pattern] of [
  ['Chat Completions', CHAT_SETTINGS, chat, /^.{1,40}$/],
  ['Mistral', { provider: 'mistral', model: 'any' }, chat, /^[A-Za-z0-9]{9}$/],
  ...['mistral-small', 'Devstral-Small', 'codestral', 'Mixtral-8x7B'].map((model) => [
    `${model} on another host`,
    { ...CHAT_SETTINGS, model },
    chat,
    /^[A-Za-z0-9]{9}$/,
  ]),
  ['Anthropic', ANTHROPIC_SETTINGS, anthropic, /^[\w-]{1,64}$/],
  ['Responses', RESPONSES_SETTINGS, responses, /^.{1,64}$/],
]) {
  test(`invalid call ids are normalized for ${target}, stay distinct, and match their results`, async (t) => {
    const originalIds = [`${LONG_ID_PREFIX}1`, `${LONG_ID_PREFIX}2`, 'functions.weather:0', 'call_abcd', ''];
    const history = [
      USER_MESSAGE,
      createCallMessage(...originalIds),
      ...originalIds.map((id) => createToolMessage(id)),
    ];
    const { bodies } = await runConversation(t, [builders.createTextResponse('ok')], settings, { history });
    const callIds = assertCallsHaveResults(bodies[0], 5).map((call) => call.id);
    for (const id of callIds) assert.match(id, pattern);
    assert.equal(new Set(callIds).size, 5);
  });
}

for (const id of ['', 'call_0']) {
  test(`calls that all have the id "${id}" get unique ids, also across runs`, async (t) => {
    const callResponse = chat.createStreamedResponse([
      { tool_calls: [{ index: 0, id, function: { name: 'weather', arguments: '{}' } }] },
    ]);
    const { result } = await runConversation(
      t,
      [callResponse, callResponse, chat.createTextResponse('ok')],
      CHAT_SETTINGS,
    );
    const { bodies } = await runConversation(t, [callResponse, chat.createTextResponse('ok')], CHAT_SETTINGS, {
      history: result.history,
    });
    const callIds = assertCallsHaveResults(bodies[1], 3).map((call) => call.id);
    assert.equal(new Set(callIds).size, 3);
  });
}

test('results that are out of order, missing or under a reused id are paired within their turn', async (t) => {
  const history = [
    USER_MESSAGE,
    createCallMessage('a', 'b', 'c'),
    createToolMessage('b', 'second'),
    createToolMessage('a', 'first'),
    createCallMessage('a'),
    createToolMessage('a', 'fourth'),
  ];
  const { bodies } = await runConversation(t, [chat.createTextResponse('ok')], CHAT_SETTINGS, { history });
  assertCallsHaveResults(bodies[0], 4);
  assert.deepEqual(
    bodies[0].messages.filter((message) => message.role === 'tool').map((message) => message.content),
    ['first', 'second', 'No result was recorded for this call.', 'fourth'],
  );
});

for (const [model, expected] of [
  ['gemini-3-pro', 'skip_thought_signature_validator'],
  ['gemini-2.5-flash', undefined],
]) {
  test(`${model} gets ${expected ?? 'no signature'} on the first of another model's calls`, async (t) => {
    const history = [USER_MESSAGE, createCallMessage('a', 'b'), createToolMessage('a'), createToolMessage('b')];
    const { bodies } = await runConversation(
      t,
      [gemini.createTextResponse('ok')],
      { ...GEMINI_SETTINGS, model },
      { history },
    );
    assert.deepEqual(
      bodies[0].contents[1].parts.map((part) => part.thoughtSignature),
      [expected, undefined],
    );
  });
}

test("Responses gets another model's turns without item ids", async (t) => {
  const { bodies } = await runConversation(
    t,
    [responses.createTextResponse('ok')],
    { ...RESPONSES_SETTINGS, model: 'gpt-6' },
    { history: loadSavedHistory() },
  );
  assert.deepEqual(
    bodies[0].input.filter((item) => 'id' in item),
    [],
  );
});

test('a failed tool result keeps is_error in a saved history', async (t) => {
  const { bodies } = await runConversation(t, [anthropic.createTextResponse('ok')], ANTHROPIC_SETTINGS, {
    history: loadSavedHistory(),
  });
  const results = bodies[0].messages
    .flatMap((message) => message.content)
    .filter((block) => block.type === 'tool_result');
  assert.deepEqual(
    results.map((block) => block.is_error),
    [undefined, true, undefined, undefined],
  );
});

test("a history's system message is appended to the instructions if the protocol has no system role", async (t) => {
  const options = { instructions: 'Be brief.', history: [{ role: 'system', content: 'Be kind.' }] };
  const anthropicRun = await runConversation(t, [anthropic.createTextResponse('ok')], ANTHROPIC_SETTINGS, options);
  const geminiRun = await runConversation(t, [gemini.createTextResponse('ok')], GEMINI_SETTINGS, options);
  const [anthropicBody] = anthropicRun.bodies;
  const [geminiBody] = geminiRun.bodies;
  assert.deepEqual([anthropicBody.system[0].text, anthropicBody.messages.length], ['Be brief.\n\nBe kind.', 1]);
  assert.deepEqual(
    [geminiBody.systemInstruction.parts[0].text, geminiBody.contents.length],
    ['Be brief.\n\nBe kind.', 1],
  );
});

for (const [description, invalidMessage, errorPattern] of [
  ['a result without a call', createToolMessage('a'), /message 1: the tool result `a` matches no tool call/],
  ['an unknown role', { role: 'robot', content: 'Hi' }, /message 1: the role `robot`/],
  [
    'a newer version',
    { role: 'assistant', content: 'Hi', provider_data: { version: 2 } },
    /message 1: .*newer release/,
  ],
  [
    'a newer version with a new kind of block',
    { role: 'assistant', content: 'Hi', provider_data: { version: 2, blocks: [{ type: 'audio' }] } },
    /message 1: .*newer release/,
  ],
]) {
  test(`a history with ${description} is rejected, with the message index in the error`, async (t) => {
    await assert.rejects(
      runConversation(t, [chat.createTextResponse('ok')], CHAT_SETTINGS, { history: [USER_MESSAGE, invalidMessage] }),
      { name: 'ConfigError', message: errorPattern },
    );
  });
}
