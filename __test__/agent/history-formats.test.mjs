// Content in a history from another library is either read or rejected. It is never dropped silently.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ConfigError } from 'coderun-agent';
import { getRejection } from '../support/async.mjs';
import { PROTOCOLS, runConversation } from '../support/conversation.mjs';
import { cloneViaJson } from '../support/objects.mjs';
import { createScriptedAgent, runScriptedAgent } from '../support/scripted.mjs';

const REASONING = 'Private reasoning.';
const USER_MESSAGE = { role: 'user', content: 'Question.' };
const IMAGE_PART = { type: 'image_url', image_url: { url: 'data:image/png;base64,iVBORw0KGgo=' } };
const TOOL_CALL = { id: 'call_1', type: 'function', function: { name: 'weather', arguments: '{}' } };

const createTextPart = (text) => ({ type: 'text', text });
const ANSWER_PART = createTextPart('Answer.');

for (const [description, role, fields, expectedContent] of [
  ['`parts`', 'user', { id: 'm1', parts: [createTextPart('Hi.')] }, 'Hi.'],
  ['`parts`', 'system', { parts: [createTextPart('Be brief.')] }, 'Be brief.'],
  ['`parts` without types', 'user', { parts: [{ text: 'Hi.' }] }, 'Hi.'],
  ['`parts` and empty `content`', 'user', { content: '', parts: [createTextPart('Hi.')] }, 'Hi.'],
  ['`content` and empty `parts`', 'user', { content: 'Hi.', parts: [] }, 'Hi.'],
  ['an image in `parts`', 'user', { parts: [createTextPart('Hi.'), IMAGE_PART] }, [createTextPart('Hi.'), IMAGE_PART]],
  ['an input_text part', 'user', { content: [{ type: 'input_text', text: 'Hi.' }] }, 'Hi.'],
  ['an output_text part', 'assistant', { content: [{ type: 'output_text', text: 'Answer.' }] }, 'Answer.'],
  ['the same text in `content` and `parts`', 'assistant', { content: 'Answer.', parts: [ANSWER_PART] }, 'Answer.'],
  [
    'step-start parts',
    'assistant',
    { parts: [{ type: 'step-start' }, createTextPart('One.'), { type: 'step-start' }, createTextPart('Two.')] },
    'One.\nTwo.',
  ],
  ['`refusal`', 'assistant', { content: null, refusal: 'I cannot help.' }, 'I cannot help.'],
  ['a refusal part', 'assistant', { content: [{ type: 'refusal', refusal: 'I cannot help.' }] }, 'I cannot help.'],
  ['an empty `refusal`', 'assistant', { content: 'Answer.', refusal: '' }, 'Answer.'],
  [
    'null and empty optional fields',
    'assistant',
    { content: 'Answer.', refusal: null, audio: null, function_call: null, tool_calls: [], toolInvocations: [] },
    'Answer.',
  ],
  ['metadata fields', 'user', { content: 'Hi.', id: 'm1', createdAt: '2030-05-17', metadata: { page: 2 } }, 'Hi.'],
]) {
  test(`the ${role} message with ${description} is read`, async () => {
    const { requests } = await runScriptedAgent(['Done.'], {}, { history: [USER_MESSAGE, { role, ...fields }] });
    assert.deepEqual(requests[0].messages[1], { role, content: expectedContent });
  });
}

test('a tool message with `parts` is read', async () => {
  const history = [
    USER_MESSAGE,
    { role: 'assistant', tool_calls: [TOOL_CALL] },
    { role: 'tool', tool_call_id: 'call_1', parts: [createTextPart('Sunny.')] },
  ];
  const { requests } = await runScriptedAgent(['Done.'], {}, { history });
  assert.deepEqual(requests[0].messages[2], { role: 'tool', tool_call_id: 'call_1', content: 'Sunny.' });
});

test('input guardrails check the text in `parts`', async () => {
  const { agent, requests } = createScriptedAgent(['Unused.'], { inputGuardrails: [(text) => text !== 'A secret.'] });
  const result = await agent.run([{ role: 'user', parts: [createTextPart('A secret.')] }]);
  assert.deepEqual([result.status, requests.length], ['guardrail_blocked', 0]);
});

for (const [description, fields] of [
  ['a reasoning part in `parts`', { parts: [{ type: 'reasoning', text: REASONING }, ANSWER_PART] }],
  ['a reasoning part in `content`', { content: [{ type: 'reasoning', text: REASONING }, ANSWER_PART] }],
  ['a thinking part', { content: [{ type: 'thinking', thinking: REASONING, signature: 'c2ln' }, ANSWER_PART] }],
  ['an untyped thought part', { parts: [{ text: REASONING, thought: true }, { text: 'Answer.' }] }],
  ['`reasoning_content`', { content: 'Answer.', reasoning_content: REASONING }],
]) {
  test(`${description} is preserved as reasoning, and is not answer text`, async () => {
    const history = [USER_MESSAGE, { role: 'assistant', ...fields }];
    const { result, requests } = await runScriptedAgent(['Done.'], {}, { history });
    assert.equal(requests[0].messages[1].content, 'Answer.');
    assert.deepEqual(result.history[1].provider_data.blocks[0], { type: 'thinking', text: REASONING });
    assert.deepEqual([result.content, result.thinking], ['Done.', '']);

    const nextRun = await runScriptedAgent(['Done.'], {}, { history: cloneViaJson(result.history) });
    assert.deepEqual(nextRun.result.history[1], result.history[1]);
  });
}

for (const { name, settings, builders } of PROTOCOLS) {
  test(`${name} is sent the text of \`parts\`, and no imported reasoning`, async (t) => {
    const history = [
      { role: 'user', parts: [createTextPart('Question.')] },
      { role: 'assistant', parts: [{ type: 'step-start' }, { type: 'reasoning', text: REASONING }, ANSWER_PART] },
    ];
    const { requests } = await runConversation(t, [builders.createTextResponse('Done.')], settings, { history });
    assert.match(requests[0].text, /"Question\.".*"Answer\."/);
    assert.doesNotMatch(requests[0].text, /Private reasoning/);
  });
}

const createAssistantMessage = (fields) => ({ role: 'assistant', content: 'Answer.', ...fields });

for (const [description, message, expectedMessage] of [
  ['`function_call`', createAssistantMessage({ function_call: TOOL_CALL.function }), /`function_call`/],
  ['`toolCalls`', createAssistantMessage({ toolCalls: [TOOL_CALL] }), /`toolCalls`/],
  ['`toolInvocations`', createAssistantMessage({ toolInvocations: [{ toolName: 'weather' }] }), /`toolInvocations`/],
  ['`audio`', createAssistantMessage({ audio: { id: 'audio_1' } }), /`audio`/],
  ['`text`', { role: 'user', text: 'Hi.' }, /`text`/],
  ['`images`', { ...USER_MESSAGE, images: ['iVBORw0KGgo='] }, /`images`/],
  ['`experimental_attachments`', { ...USER_MESSAGE, experimental_attachments: [{}] }, /`experimental_attachments`/],
  ['text only in a misspelled field', { role: 'user', contnet: 'Hi.' }, /content/],
  ['a file part', { role: 'user', parts: [{ type: 'file', url: 'data:text/plain,a' }] }, /"file"/],
  ['an AI SDK tool part', { role: 'assistant', parts: [{ type: 'tool-weather', input: {} }] }, /"tool-weather"/],
  ['a tool_use part', { role: 'assistant', content: [{ type: 'tool_use', name: 'weather' }] }, /"tool_use"/],
  ['an unknown part that has `text`', { role: 'user', content: [{ type: 'note', text: 'Hi.' }] }, /"note"/],
  ['a Gemini functionCall part', { role: 'assistant', parts: [{ functionCall: { name: 'weather' } }] }, /part/],
  ['different text in `content` and `parts`', { ...USER_MESSAGE, parts: [ANSWER_PART] }, /`content`.*`parts`/],
  ['an image from the assistant', { role: 'assistant', content: [IMAGE_PART] }, /image/],
  ['an image from the system', { role: 'system', content: [IMAGE_PART] }, /image/],
  ['`tool_calls` from the user', { ...USER_MESSAGE, tool_calls: [TOOL_CALL] }, /`tool_calls`/],
  ['reasoning from the user', { role: 'user', parts: [{ type: 'reasoning', text: REASONING }] }, /reasoning/],
]) {
  test(`a message with ${description} is a ConfigError in \`history\` and in the input`, async () => {
    const { agent, requests } = createScriptedAgent(() => 'Unused.');
    const historyError = await getRejection(agent.run('Go.', { history: [USER_MESSAGE, message] }));
    const inputError = await getRejection(agent.run([message, USER_MESSAGE]));
    for (const error of [historyError, inputError]) {
      assert.ok(error instanceof ConfigError, error);
      assert.match(error.message, expectedMessage);
    }
    assert.equal(requests.length, 0);
  });
}
