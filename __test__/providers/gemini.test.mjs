import assert from 'node:assert/strict';
import { test } from 'node:test';
import {
  CITY_SCHEMA,
  GEMINI_SETTINGS,
  getStatusAndCode,
  listResponseForms,
  runConversation,
} from '../support/conversation.mjs';
import * as gemini from '../support/gemini.mjs';
import { cloneViaJson } from '../support/objects.mjs';
import { createJsonReply } from '../support/server.mjs';

const { USAGE, createToolCall, formatEvent, createResponseBody, createTextResponse, createText } = gemini;
const addSignature = (part, thoughtSignature) => ({ ...part, thoughtSignature });
const createThought = (text) => ({ text, thought: true });

for (const [title, settings, field, expected] of [
  [
    'Gemini 3 gets a thinking level',
    { reasoning: 'low' },
    'generationConfig',
    { thinkingConfig: { thinkingLevel: 'low', includeThoughts: true } },
  ],
  [
    'Gemini 2.5 gets a thinking budget',
    { model: 'gemini-2.5-flash', reasoning: { budgetTokens: 500 } },
    'generationConfig',
    { thinkingConfig: { thinkingBudget: 500, includeThoughts: true } },
  ],
  [
    'maxTokens and temperature are sent in generationConfig',
    { maxTokens: 99, temperature: 0.2 },
    'generationConfig',
    { maxOutputTokens: 99, temperature: 0.2 },
  ],
  [
    'a named toolChoice allows one function',
    { toolChoice: { name: 'weather' } },
    'toolConfig',
    { functionCallingConfig: { mode: 'ANY', allowedFunctionNames: ['weather'] } },
  ],
  [
    'extraBody can set cachedContent',
    { extraBody: { cachedContent: 'cachedContents/a' } },
    'cachedContent',
    'cachedContents/a',
  ],
]) {
  test(title, async (t) => {
    const { bodies } = await runConversation(t, [createTextResponse('ok')], { ...GEMINI_SETTINGS, ...settings });
    assert.deepEqual(bodies[0][field], expected);
  });
}

test('`const` becomes an enum and `$ref` siblings are removed, but a property named const is kept', async (t) => {
  const createSchema = (kind, location) => ({
    type: 'object',
    properties: { kind, location, const: { type: 'string' } },
    $defs: { city: CITY_SCHEMA },
  });
  const parameters = createSchema({ const: 'a' }, { $ref: '#/$defs/city', description: 'Where' });
  const { bodies } = await runConversation(t, [createTextResponse('ok')], {
    ...GEMINI_SETTINGS,
    tools: [{ name: 'find', parameters }],
    executeTool: () => '',
  });
  assert.deepEqual(
    bodies[0].tools[0].functionDeclarations[0].parametersJsonSchema,
    createSchema({ enum: ['a'] }, { $ref: '#/$defs/city' }),
  );
});

for (const { form, build, stream } of listResponseForms(gemini)) {
  const settings = { ...GEMINI_SETTINGS, stream };
  const okResponse = build([createText('ok')]);

  test(`${form}: a request names the model in its path, and has no fields beyond those configured`, async (t) => {
    const { requests } = await runConversation(t, [okResponse], {
      ...settings,
      apikey: 'test-key',
      instructions: 'Be brief.',
    });
    const [{ url, headers, body }] = requests;
    assert.equal(url, `/v1beta/models/gemini-3-pro:${stream ? 'streamGenerateContent?alt=sse' : 'generateContent'}`);
    assert.equal(headers['x-goog-api-key'], 'test-key');
    assert.deepEqual(body, {
      systemInstruction: { parts: [{ text: 'Be brief.' }] },
      contents: [{ role: 'user', parts: [{ text: 'Hi' }] }],
      tools: [
        {
          functionDeclarations: [
            { name: 'weather', description: 'Looks up the weather.', parametersJsonSchema: CITY_SCHEMA },
          ],
        },
      ],
    });
  });

  test(`${form}: each signature is sent back on its own part, also from saved history`, async (t) => {
    const parts = [
      addSignature(createThought('Hm'), 'sig1'),
      createText('Well, '),
      addSignature(createText('then.'), 'sig2'),
      addSignature(createToolCall('weather', { city: 'Oslo' }), 'sig3'),
      createToolCall('weather', { city: 'Rome' }),
      addSignature(createText(''), 'sig4'),
    ];
    const { result, bodies, getChunks } = await runConversation(t, [build(parts), okResponse], settings);
    assert.deepEqual([result.thinking, getChunks('stream')], ['Hm', ['Well, ', 'then.', 'ok']]);
    assert.deepEqual(bodies[1].contents[1], { role: 'model', parts });
    const nextRun = await runConversation(t, [okResponse], settings, { history: cloneViaJson(result.history) });
    assert.deepEqual(nextRun.bodies[0].contents.slice(0, 3), bodies[1].contents);
  });

  test(`${form}: tool results share one content, use the key output or error, and echo only received ids`, async (t) => {
    const parts = [
      addSignature(createToolCall('weather'), 'sig'),
      createToolCall('weather', { city: 'Mu' }, 'id-b'),
      createToolCall('weather'),
    ];
    const executeWeather = ({ city }) => (city ? { success: false, error: 'No such city' } : 'sunny');
    const { bodies } = await runConversation(t, [build(parts), okResponse], settings, { executeWeather });
    const successPart = { functionResponse: { name: 'weather', response: { output: 'sunny' } } };
    const errorPart = { functionResponse: { name: 'weather', id: 'id-b', response: { error: 'Error: No such city' } } };
    assert.deepEqual(bodies[1].contents.slice(1), [
      { role: 'model', parts },
      { role: 'user', parts: [successPart, errorPart, successPart] },
    ]);
  });

  for (const [finishReasons, expected, retryable] of [
    [
      ['MAX_TOKENS', 'CONTINUATION'],
      ['truncated', 'truncated'],
    ],
    [
      ['SAFETY', 'RECITATION', 'BLOCKLIST', 'PROHIBITED_CONTENT', 'SPII'],
      ['refused', 'refused'],
    ],
    [['MALFORMED_FUNCTION_CALL', 'MALFORMED_RESPONSE'], ['error', 'malformed_reply'], true],
    [['UNEXPECTED_TOOL_CALL', 'MISSING_THOUGHT_SIGNATURE'], ['error', 'incomplete_reply'], false],
  ]) {
    for (const finish of finishReasons) {
      test(`${form}: ${finish} ends a text response as ${expected[1]}, and runs no call`, async (t) => {
        const { result } = await runConversation(t, [build([createText('Partial')], { finish })], settings);
        assert.deepEqual(getStatusAndCode(result), expected);
        if (retryable !== undefined) assert.equal(result.cause.retryable, retryable);
        const callResponse = build([createToolCall('weather')], { finish });
        const { executedCalls } = await runConversation(t, [callResponse, okResponse], settings);
        assert.deepEqual(executedCalls, []);
      });
    }
  }

  for (const [title, body, expected] of [
    ['a blocked prompt is a refusal', { promptFeedback: { blockReason: 'OTHER' } }, ['refused', 'refused']],
    ['MAX_TOKENS without parts is truncated', createResponseBody(undefined, 'MAX_TOKENS'), ['truncated', 'truncated']],
    [
      'a response without a finish reason is incomplete',
      createResponseBody([createText('Partial')]),
      ['error', 'incomplete_reply'],
    ],
    [
      'an error body fails the response',
      { error: { code: 503, status: 'UNAVAILABLE', message: 'Busy' } },
      ['error', 'server_error'],
    ],
  ]) {
    test(`${form}: ${title}`, async (t) => {
      const { result } = await runConversation(
        t,
        [stream ? { chunks: [formatEvent(body)] } : createJsonReply(200, body)],
        settings,
      );
      assert.deepEqual(getStatusAndCode(result), expected);
    });
  }

  test(`${form}: thoughts count as output, and cached tokens as part of the prompt`, async (t) => {
    const usage = { ...USAGE, thoughtsTokenCount: 20, cachedContentTokenCount: 6, toolUsePromptTokenCount: 3 };
    const { result } = await runConversation(t, [build([createThought('Hm'), createText('ok')], { usage })], settings);
    assert.deepEqual(result.usage, {
      prompt_tokens: 13,
      completion_tokens: 25,
      total_tokens: 38,
      cached_tokens: 6,
      reasoning_tokens: 20,
    });
  });
}

test('the last usageMetadata with token counts is used', async (t) => {
  const chunks = [
    createResponseBody([createText('o')], undefined, { promptTokenCount: 99 }),
    createResponseBody([createText('k')], undefined, USAGE),
    createResponseBody([], 'STOP', { trafficType: 'ON_DEMAND' }),
  ].map(formatEvent);
  const { result } = await runConversation(t, [{ chunks }], GEMINI_SETTINGS);
  assert.deepEqual(result.usage, { prompt_tokens: 10, completion_tokens: 5, total_tokens: 15 });
});

const EARLY_STOP_EVENT = formatEvent(createResponseBody([createText('One, ')], 'STOP'));

for (const [title, chunks, expected] of [
  [
    'a STOP in mid-stream does not end the response',
    [EARLY_STOP_EVENT, formatEvent(createResponseBody([createText('two')], 'STOP'))],
    ['completed', 'One, two'],
  ],
  [
    'a STOP in mid-stream does not mask a subsequent MAX_TOKENS',
    [EARLY_STOP_EVENT, formatEvent(createResponseBody([createText('tw')], 'MAX_TOKENS'))],
    ['truncated', 'One, tw'],
  ],
  [
    'a STOP in mid-stream does not mask a subsequent interruption',
    [EARLY_STOP_EVENT, formatEvent(createResponseBody([createText('tw')]))],
    ['error', ''],
  ],
  [
    'an error may follow as JSON without SSE framing',
    [EARLY_STOP_EVENT, JSON.stringify({ error: { code: 500, message: 'No' } }, null, 2)],
    ['error', ''],
  ],
]) {
  test(title, async (t) => {
    const { result } = await runConversation(t, [{ chunks }], GEMINI_SETTINGS);
    assert.deepEqual([result.status, result.content], expected);
  });
}
