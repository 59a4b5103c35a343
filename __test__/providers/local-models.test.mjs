// The malformed output of small models: calls written as text, stringified arguments and unopened think tags.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { allow } from 'coderun-agent';
import * as chat from '../support/chat.mjs';
import { CHAT_SETTINGS, getStatusAndCode, runConversation } from '../support/conversation.mjs';
import { createSpyTool } from '../support/scripted.mjs';

const CALL_JSON = '{"name":"weather","arguments":{"city":"Tartu"}}';
const OK_REPLY = chat.createTextResponse('ok');
const formatCodeBlock = (code) => `\`\`\`json\n${code}\n\`\`\``;

for (const [description, text] of Object.entries({
  'bare JSON': ` ${CALL_JSON}\n`,
  'a code block': formatCodeBlock(CALL_JSON),
  'two tagged calls': `<tool_call>${CALL_JSON}</tool_call>\n<tool_call>${CALL_JSON}</tool_call>`,
  'an unclosed tag': `<tool_call>\n${CALL_JSON}`,
  'a marked array': `[TOOL_CALLS] [${CALL_JSON}]`,
  'an ARGS marker': '[TOOL_CALLS]weather[ARGS]{"city":"Tartu"}',
  'a function tag': '<tool_call><function=weather><parameter=city>Tartu</parameter></function></tool_call>',
  'a tool_calls object': `{"tool_calls":[{"type":"function","function":${CALL_JSON}}]}`,
  'one JSON object per line': `${CALL_JSON}\n${CALL_JSON}`,
  'key and value tags': '<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Tartu</arg_value>\n</tool_call>',
})) {
  test(`a call written as ${description} is not executed, and is requested again`, async (t) => {
    const replies = [
      chat.createTextResponse(text),
      chat.createToolCallResponse(['weather', { city: 'Riga' }]),
      OK_REPLY,
    ];
    const { result, executedCalls, bodies } = await runConversation(t, replies, CHAT_SETTINGS);
    assert.deepEqual([result.content, executedCalls], ['ok', [{ city: 'Riga' }]]);
    assert.match(bodies[1].messages.at(-1).content, /`weather` written as text/);
  });
}

for (const [description, text] of Object.entries({
  'prose before a call': `The request would be ${CALL_JSON}`,
  'prose after a call': `${CALL_JSON} is what a request looks like.`,
  'prose between two code blocks': `${formatCodeBlock(CALL_JSON)}\nThat request returns:\n${formatCodeBlock('{"sky":"grey"}')}`,
  'prose after an ARGS marker': '[TOOL_CALLS]weather[ARGS]{} is the syntax that this model uses.',
  'a call to a tool that is not offered': '{"name":"tides","arguments":{}}',
  "a tool's declaration": '{"name":"weather","description":"Forecasts.","parameters":{}}',
  'an object with only a name': '{"name":"weather"}',
})) {
  test(`${description} is an answer`, async (t) => {
    const { result, executedCalls } = await runConversation(
      t,
      [chat.createTextResponse(text), OK_REPLY],
      CHAT_SETTINGS,
    );
    assert.deepEqual([result.content, executedCalls], [text, []]);
  });
}

test('a model that always writes its call as text fails after maxOutputRetries', async (t) => {
  const { result, executedCalls, requests } = await runConversation(t, [chat.createTextResponse(CALL_JSON)], {
    ...CHAT_SETTINGS,
    maxOutputRetries: 2,
  });
  assert.deepEqual(
    [result.success, result.cause.code, executedCalls, requests.length],
    [false, 'malformed_reply', [], 3],
  );
});

test('a call written as text is the answer if it matches outputSchema', async (t) => {
  const outputSchema = { type: 'object', required: ['name', 'arguments'] };
  const { result, executedCalls } = await runConversation(t, [chat.createTextResponse(CALL_JSON)], {
    ...CHAT_SETTINGS,
    outputSchema,
  });
  assert.deepEqual(
    [getStatusAndCode(result), result.structuredOutput, executedCalls],
    [['completed'], JSON.parse(CALL_JSON), []],
  );
});

const ROUTE_SCHEMA = {
  type: 'object',
  properties: {
    stops: { type: 'array', items: { type: 'integer' } },
    options: { type: 'object' },
    note: { type: 'string' },
    either: { type: ['string', 'array'] },
    nullableStops: { type: ['array', 'null'] },
    optionalStops: { anyOf: [{ type: 'array' }, { type: 'null' }] },
    vessel: { $ref: '#/$defs/Vessel' },
  },
  $defs: { Vessel: { type: 'object' } },
};

/** Runs one call whose arguments are the JSON text `json`. */
async function callRouteTool(t, json, config) {
  const [tool, executedCalls] = createSpyTool('route', { parameters: ROUTE_SCHEMA });
  const { bodies } = await runConversation(t, [chat.createToolCallResponse(['route', json]), OK_REPLY], {
    ...CHAT_SETTINGS,
    tools: [tool],
    ...config,
  });
  return { executedCalls, messages: bodies[1].messages };
}

for (const [description, args, expectedCalls] of [
  ['double-encoded arguments are decoded', '{"stops":[3]}', [{ stops: [3] }]],
  [
    'stringified properties are decoded',
    { options: '{"ø":1}', note: 'æ', stops: '[3, 4]' },
    [{ options: { ø: 1 }, note: 'æ', stops: [3, 4] }],
  ],
  ['a stringified property of double-encoded arguments is decoded', '{"stops":"[3]"}', [{ stops: [3] }]],
  ['a stringified array with leading whitespace is decoded', { stops: '\n[3]\n' }, [{ stops: [3] }]],
  ['a stringified array is decoded for a nullable type', { nullableStops: '[3]' }, [{ nullableStops: [3] }]],
  ['a stringified array is decoded for a union with null', { optionalStops: '[3]' }, [{ optionalStops: [3] }]],
  ['a stringified object is decoded for a reference', { vessel: '{}' }, [{ vessel: {} }]],
  [
    'JSON text is unchanged where a string is valid',
    { note: '{"a":1}', either: '[3]' },
    [{ note: '{"a":1}', either: '[3]' }],
  ],
  ['a decoded value is validated', { stops: '["three"]' }, []],
  ['a stringified value of another type is rejected', { stops: '{}' }, []],
  ['a stringified value with trailing text is rejected', { stops: '[3] and 4' }, []],
]) {
  test(description, async (t) => {
    const { executedCalls } = await callRouteTool(t, JSON.stringify(args));
    assert.deepEqual(executedCalls, expectedCalls);
  });
}

test('a policy receives the decoded arguments', async (t) => {
  const toolPolicy = t.mock.fn(() => allow('any route'));
  await callRouteTool(t, JSON.stringify({ stops: '[31,32]' }), { policies: { toolPolicy } });
  assert.match(JSON.stringify(toolPolicy.mock.calls[0].arguments[0]), /"stops":\[31,32\]/);
});

for (const args of ['{"stops":[9223372036854775783]}', { stops: '[9223372036854775783]' }]) {
  test(`the large integer in ${JSON.stringify(args)} is refused, and keeps its digits in the history`, async (t) => {
    const { executedCalls, messages } = await callRouteTool(t, JSON.stringify(args));
    assert.deepEqual(executedCalls, []);
    assert.match(messages.at(-2).tool_calls[0].function.arguments, /\[9223372036854775783\]/);
  });
}

test('text before a closing think tag is not in the answer, also if the tag spans two chunks', async (t) => {
  const reply = chat.createTextResponse('It may rain.\n</th', 'ink>\n\nTake a coat.');
  const { result } = await runConversation(t, [reply], CHAT_SETTINGS);
  assert.equal(result.content, 'Take a coat.');
});

test('outputSchema is applied to the text after a closing think tag', async (t) => {
  const reply = chat.createTextResponse('Perhaps {"sky":1}\n</think>\n{"sky":2}');
  const { result } = await runConversation(t, [reply], { ...CHAT_SETTINGS, outputSchema: { type: 'object' } });
  assert.deepEqual(result.structuredOutput, { sky: 2 });
});

test('a call written as text after a closing think tag is requested again', async (t) => {
  const { result } = await runConversation(
    t,
    [chat.createTextResponse(`Look it up.\n</think>\n${CALL_JSON}`), OK_REPLY],
    CHAT_SETTINGS,
  );
  assert.equal(result.content, 'ok');
});

for (const [description, content, fields] of [
  ['inside a sentence', 'The tag </think> ends reasoning.'],
  ['in a code block', 'Example:\n```\n</think>\n```'],
  ['after a quoted opening tag', 'Write:\n<think>\nidea\n</think>\nand then answer.'],
  ['after separate reasoning', 'The tag is:\n</think>\nas shown.', { reasoning_content: 'Quote it.' }],
]) {
  test(`a closing think tag ${description} stays in the answer`, async (t) => {
    const { result } = await runConversation(t, [chat.createStreamedResponse([{ content, ...fields }])], CHAT_SETTINGS);
    assert.equal(result.content, content);
  });
}
