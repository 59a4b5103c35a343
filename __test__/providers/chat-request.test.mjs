import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createStreamedResponse, createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { CHAT_SETTINGS, CITY_SCHEMA, createChatCompletion, runConversation } from '../support/conversation.mjs';
import { cloneViaJson, pickPresentKeys } from '../support/objects.mjs';

const CALL = { id: 'abcDEF123', type: 'function', function: { name: 'weather', arguments: '{}' } };
const CALL_DELTA = { tool_calls: [{ index: 0, ...CALL }] };

test('a request has no fields beyond those configured', async (t) => {
  const { requests } = await runConversation(t, [createTextResponse('ok')], {
    ...CHAT_SETTINGS,
    apikey: 'test-key',
    instructions: 'Be brief.',
  });
  assert.deepEqual([requests[0].url, requests[0].headers.authorization], ['/chat/completions', 'Bearer test-key']);
  assert.deepEqual(requests[0].body, {
    model: 'test-model',
    stream: true,
    stream_options: { include_usage: true },
    messages: [
      { role: 'system', content: 'Be brief.' },
      { role: 'user', content: 'Hi' },
    ],
    tools: [
      {
        type: 'function',
        function: { name: 'weather', description: 'Looks up the weather.', parameters: CITY_SCHEMA },
      },
    ],
  });
});

const NAMED_TOOL_CHOICE = { type: 'function', function: { name: 'weather' } };

for (const [title, settings, expected] of [
  ['a non-streamed request has no stream_options', { stream: false }, { stream: false, stream_options: undefined }],
  [
    'Azure gets max_completion_tokens',
    { provider: 'azure', maxTokens: 99 },
    { max_completion_tokens: 99, max_tokens: undefined },
  ],
  [
    'Mistral gets max_tokens',
    { provider: 'mistral', maxTokens: 99 },
    { max_tokens: 99, max_completion_tokens: undefined },
  ],
  [
    'Ollama gets max_tokens',
    { provider: 'ollama', maxTokens: 99 },
    { max_tokens: 99, max_completion_tokens: undefined },
  ],
  ['a named toolChoice is sent', { toolChoice: { name: 'weather' } }, { tool_choice: NAMED_TOOL_CHOICE }],
  [
    'no toolChoice is sent without tools',
    { toolChoice: 'auto', tools: [] },
    { tool_choice: undefined, tools: undefined },
  ],
  [
    'a forced toolChoice is omitted for DeepSeek with reasoning',
    { provider: 'deepseek', reasoning: true, toolChoice: 'required' },
    { tool_choice: undefined },
  ],
  [
    'a forced toolChoice is sent to DeepSeek without reasoning',
    { provider: 'deepseek', toolChoice: 'required' },
    { tool_choice: 'required' },
  ],
  ['reasoning is sent as reasoning_effort', { reasoning: 'high' }, { reasoning_effort: 'high' }],
  [
    'OpenRouter gets a reasoning budget',
    { provider: 'openrouter', reasoning: { budgetTokens: 2000 } },
    { reasoning: { max_tokens: 2000 }, reasoning_effort: undefined },
  ],
]) {
  test(title, async (t) => {
    const { bodies } = await runConversation(t, [createTextResponse('ok')], { ...CHAT_SETTINGS, ...settings });
    for (const [field, value] of Object.entries(expected)) assert.deepEqual(bodies[0][field], value, field);
  });
}

test('a forced toolChoice applies only until the model has made a call', async (t) => {
  const { bodies } = await runConversation(t, [createToolCallResponse(['weather']), createTextResponse('ok')], {
    ...CHAT_SETTINGS,
    toolChoice: 'required',
  });
  assert.deepEqual(
    bodies.map((body) => body.tool_choice),
    ['required', undefined],
  );
});

const createTextDetail = (fields) => ({ type: 'reasoning.text', index: 0, ...fields });
const createEncryptedDetail = (data) => ({ type: 'reasoning.encrypted', index: 0, data });
const createThinkingPart = (text) => ({ type: 'thinking', thinking: [{ type: 'text', text }] });
const SIGNATURE_FIELDS = { extra_content: { google: { thought_signature: 'sig' } } };

// `deltas` is the streamed form of a tool turn. `message` is its non-streamed form, which must be sent back.
for (const [title, deltas, message, thinking = 'Let me see'] of [
  [
    'reasoning_content',
    [{ reasoning_content: 'Let me ' }, { reasoning_content: 'see' }, CALL_DELTA],
    { reasoning_content: 'Let me see' },
  ],
  ['reasoning', [{ reasoning: 'Let me ' }, { reasoning: 'see' }, CALL_DELTA], { reasoning: 'Let me see' }],
  [
    'a thinking part',
    [
      { content: [createThinkingPart('Let me ')] },
      { content: [createThinkingPart('see')] },
      { content: 'Well' },
      CALL_DELTA,
    ],
    { content: [createThinkingPart('Let me see'), { type: 'text', text: 'Well' }] },
  ],
  [
    'a think tag',
    [{ content: '<thi' }, { content: 'nk>Let me see</th' }, { content: 'ink>\n\nWell' }, CALL_DELTA],
    { content: '<think>Let me see</think>\n\nWell' },
  ],
  [
    'reasoning_details with a late signature and encrypted entries',
    [
      { reasoning: 'Let me ', reasoning_details: [createTextDetail({ text: 'Let me ' })] },
      { reasoning: 'see', reasoning_details: [createTextDetail({ text: 'see' })] },
      { reasoning_details: [createTextDetail({ signature: 'sig' })] },
      { reasoning_details: [createEncryptedDetail('one')] },
      { reasoning_details: [createEncryptedDetail('two')] },
      CALL_DELTA,
    ],
    {
      reasoning: 'Let me see',
      reasoning_details: [
        createTextDetail({ text: 'Let me see', signature: 'sig' }),
        createEncryptedDetail('one'),
        createEncryptedDetail('two'),
      ],
    },
  ],
  [
    'text that is only in reasoning_details',
    [
      { reasoning_details: [createTextDetail({ text: 'Let me ' })] },
      { reasoning_details: [createTextDetail({ text: 'see', index: 1 })] },
      CALL_DELTA,
    ],
    { reasoning_details: [createTextDetail({ text: 'Let me ' }), createTextDetail({ text: 'see', index: 1 })] },
  ],
  [
    "a signature in a call's own delta",
    [CALL_DELTA, { tool_calls: [{ index: 0, ...SIGNATURE_FIELDS }] }],
    { tool_calls: [{ ...CALL, ...SIGNATURE_FIELDS }] },
    '',
  ],
  ['a signature on the message', [CALL_DELTA, SIGNATURE_FIELDS], SIGNATURE_FIELDS, ''],
]) {
  const expected = { role: 'assistant', content: '', tool_calls: [CALL], ...message };
  for (const [form, firstResponse] of [
    ['streamed', createStreamedResponse(deltas)],
    ['non-streamed', createChatCompletion(expected)],
  ]) {
    test(`${form}: ${title} is sent back unchanged, also from saved history`, async (t) => {
      const { result, bodies, getChunks } = await runConversation(
        t,
        [firstResponse, createTextResponse('ok')],
        CHAT_SETTINGS,
      );
      assert.deepEqual([result.thinking, getChunks('thinking').join('')], [thinking, thinking]);
      assert.deepEqual(bodies[1].messages[1], expected);
      const nextRun = await runConversation(t, [createTextResponse('ok')], CHAT_SETTINGS, {
        history: cloneViaJson(result.history),
      });
      assert.deepEqual(nextRun.bodies[0].messages[1], expected);
    });
  }
}

test('reasoning that is duplicated in two fields is read once', async (t) => {
  const { result } = await runConversation(
    t,
    [createStreamedResponse([{ reasoning: 'Hm', reasoning_content: 'Hm' }, { content: 'ok' }])],
    CHAT_SETTINGS,
  );
  assert.deepEqual([result.thinking, result.content], ['Hm', 'ok']);
});

test('a think tag in the middle of the content is text', async (t) => {
  const { result } = await runConversation(t, [createTextResponse('Write ', '<think>', 'x</think>')], CHAT_SETTINGS);
  assert.deepEqual([result.thinking, result.content], ['', 'Write <think>x</think>']);
});

for (const [provider, expected] of [
  ['deepseek', { reasoning_content: '' }],
  ['openai-compatible', {}],
]) {
  test(`a tool turn without reasoning is sent to ${provider} with ${JSON.stringify(expected)}`, async (t) => {
    const { bodies } = await runConversation(t, [createToolCallResponse(['weather']), createTextResponse('ok')], {
      ...CHAT_SETTINGS,
      provider,
    });
    assert.deepEqual(pickPresentKeys(bodies[1].messages[1], 'reasoning_content'), expected);
  });
}

test('an empty assistant message is not sent', async (t) => {
  const history = [
    { role: 'user', content: 'One' },
    { role: 'assistant', content: null },
  ];
  const { bodies } = await runConversation(t, [createTextResponse('ok')], CHAT_SETTINGS, { history });
  assert.deepEqual(
    bodies[0].messages.map((message) => message.role),
    ['user'],
  );
});

test('Claude through OpenRouter gets cache breakpoints on the system text and the newest message only', async (t) => {
  const settings = { provider: 'openrouter', model: 'anthropic/claude-sonnet-4.5', instructions: 'Be brief.' };
  const { bodies } = await runConversation(
    t,
    [createToolCallResponse(['weather']), createTextResponse('ok')],
    settings,
  );
  const createCachedContent = (text) => [{ type: 'text', text, cache_control: { type: 'ephemeral' } }];
  assert.deepEqual(
    bodies.map((body) => body.messages.map((message) => message.content)),
    [
      [createCachedContent('Be brief.'), createCachedContent('Hi')],
      [createCachedContent('Be brief.'), 'Hi', '', createCachedContent('sunny')],
    ],
  );
});

test('other models through OpenRouter get no cache breakpoints', async (t) => {
  const { bodies } = await runConversation(t, [createTextResponse('ok')], {
    provider: 'openrouter',
    model: 'openai/gpt-5',
  });
  assert.deepEqual(bodies[0].messages, [{ role: 'user', content: 'Hi' }]);
});
