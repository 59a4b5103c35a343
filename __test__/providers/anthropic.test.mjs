import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as anthropic from '../support/anthropic.mjs';
import {
  ANTHROPIC_SETTINGS,
  CITY_SCHEMA,
  getStatusAndCode,
  listResponseForms,
  runConversation,
} from '../support/conversation.mjs';
import { cloneViaJson, pickPresentKeys } from '../support/objects.mjs';

const {
  createBlock,
  createToolCall,
  createToolCallResponse,
  formatEvent,
  createStreamedResponse,
  createTextResponse,
  createText,
  createThinking,
} = anthropic;
const CACHE_CONTROL = { type: 'ephemeral' };

test('a request has the API version, an output limit and cache_control', async (t) => {
  const { requests } = await runConversation(t, [createTextResponse('ok')], {
    ...ANTHROPIC_SETTINGS,
    apikey: 'test-key',
    instructions: 'Be brief.',
  });
  const [{ url, headers, body }] = requests;
  assert.equal(url, '/v1/messages');
  assert.deepEqual(pickPresentKeys(headers, 'x-api-key', 'anthropic-version', 'authorization'), {
    'x-api-key': 'test-key',
    'anthropic-version': '2023-06-01',
  });
  assert.deepEqual(body, {
    model: 'claude-sonnet-4-5',
    stream: true,
    max_tokens: 15000,
    cache_control: CACHE_CONTROL,
    system: [{ type: 'text', text: 'Be brief.', cache_control: CACHE_CONTROL }],
    messages: [{ role: 'user', content: [{ type: 'text', text: 'Hi' }] }],
    tools: [{ name: 'weather', description: 'Looks up the weather.', input_schema: CITY_SCHEMA }],
  });
});

test('cache breakpoints do not accumulate over turns', async (t) => {
  const replies = [createToolCallResponse(['weather']), createToolCallResponse(['weather']), createTextResponse('ok')];
  const { requests } = await runConversation(t, replies, { ...ANTHROPIC_SETTINGS, instructions: 'Be brief.' });
  assert.deepEqual(
    requests.map((request) => request.text.match(/cache_control/g).length),
    [2, 2, 2],
  );
});

const createThinkingBudget = (budget_tokens) => ({ type: 'enabled', budget_tokens });
const ADAPTIVE_THINKING = { type: 'adaptive', display: 'summarized' };

for (const [title, settings, expected] of [
  [
    'extraBody disables caching',
    { instructions: 'Be brief.', extraBody: { cache_control: null } },
    { cache_control: undefined, system: 'Be brief.' },
  ],
  [
    'a longer cache TTL is not preceded by a shorter one',
    { instructions: 'Be brief.', extraBody: { cache_control: { ttl: '1h' } } },
    { cache_control: { ...CACHE_CONTROL, ttl: '1h' }, system: 'Be brief.' },
  ],
  [
    'older models get a thinking budget, which is added to max_tokens',
    { reasoning: { budgetTokens: 2000 } },
    { thinking: createThinkingBudget(2000), max_tokens: 17000 },
  ],
  ['a thinking budget is at least 1024', { reasoning: { budgetTokens: 10 } }, { thinking: createThinkingBudget(1024) }],
  [
    'a thinking budget is below max_tokens',
    { reasoning: 'high', maxTokens: 4000 },
    { thinking: createThinkingBudget(2000), max_tokens: 4000 },
  ],
  [
    'no thinking budget is sent if maxTokens is too low for one',
    { reasoning: true, maxTokens: 1024 },
    { thinking: undefined },
  ],
  [
    'Opus 4.7 gets adaptive thinking',
    { model: 'claude-opus-4-7', reasoning: 'high' },
    { thinking: ADAPTIVE_THINKING, output_config: { effort: 'high' } },
  ],
  [
    'Opus 4.7 is never sent a thinking budget',
    { model: 'claude-opus-4-7', reasoning: { budgetTokens: 2000 } },
    { thinking: ADAPTIVE_THINKING },
  ],
  ['Opus 4.6 is sent a temperature', { model: 'claude-opus-4-6', temperature: 0.2 }, { temperature: 0.2 }],
  [
    'a date suffix is not parsed as a minor version',
    { model: 'claude-sonnet-4-20250514', temperature: 0.2 },
    { temperature: 0.2 },
  ],
  ['Opus 4.7 is sent no temperature', { model: 'claude-opus-4-7', temperature: 0.2 }, { temperature: undefined }],
  ['the toolChoice `required` is sent as `any`', { toolChoice: 'required' }, { tool_choice: { type: 'any' } }],
  [
    'a named toolChoice is sent as `tool`',
    { toolChoice: { name: 'weather' } },
    { tool_choice: { type: 'tool', name: 'weather' } },
  ],
  [
    'a forced toolChoice is omitted with a thinking budget',
    { toolChoice: 'required', reasoning: true },
    { tool_choice: undefined },
  ],
  ...['claude-fable-5', 'claude-sonnet-5-5', 'claude-opus-5-5'].map((model) => [
    `a forced toolChoice is omitted for ${model}`,
    { model, toolChoice: 'required' },
    { tool_choice: undefined },
  ]),
]) {
  test(title, async (t) => {
    const { bodies } = await runConversation(t, [createTextResponse('ok')], { ...ANTHROPIC_SETTINGS, ...settings });
    for (const [field, value] of Object.entries(expected)) assert.deepEqual(bodies[0][field], value, field);
  });
}

const createBranchSchema = (kind, field) => ({
  type: 'object',
  properties: { kind: { const: kind }, [field]: { type: 'string' } },
  required: ['kind', field],
});

async function getSentInputSchema(t, parameters) {
  const settings = { ...ANTHROPIC_SETTINGS, tools: [{ name: 'find', parameters }], executeTool: () => '' };
  const { bodies } = await runConversation(t, [createTextResponse('ok')], settings);
  return bodies[0].tools[0].input_schema;
}

test('a tool without parameters has an object schema', async (t) => {
  const schema = await getSentInputSchema(t, undefined);
  assert.deepEqual(pickPresentKeys(schema, 'type', 'properties'), { type: 'object', properties: {} });
});

for (const [keyword, parameters, expectedProperties, expectedRequired] of [
  [
    'anyOf',
    { anyOf: [createBranchSchema('a', 'city'), createBranchSchema('b', 'zip')] },
    ['kind', 'city', 'zip'],
    ['kind'],
  ],
  [
    'allOf',
    { allOf: [createBranchSchema('a', 'city'), createBranchSchema('a', 'zip')] },
    ['kind', 'city', 'zip'],
    ['kind', 'city', 'zip'],
  ],
  [
    'oneOf of references',
    {
      oneOf: [{ $ref: '#/$defs/a' }, { $ref: '#/$defs/b' }],
      $defs: { a: createBranchSchema('a', 'city'), b: createBranchSchema('b', 'zip') },
    },
    ['kind', 'city', 'zip'],
    ['kind'],
  ],
]) {
  test(`a root ${keyword} is merged into one object schema with the properties of all branches`, async (t) => {
    const schema = await getSentInputSchema(t, { type: 'object', ...parameters });
    assert.deepEqual(pickPresentKeys(schema, 'type', 'anyOf', 'oneOf', 'allOf'), { type: 'object' });
    assert.deepEqual([Object.keys(schema.properties), schema.required], [expectedProperties, expectedRequired]);
  });
}

for (const { form, build, stream } of listResponseForms(anthropic)) {
  const settings = { ...ANTHROPIC_SETTINGS, stream };
  const okResponse = build([createText('ok')]);

  test(`${form}: thinking is sent back unchanged, unmerged and in order, also from saved history`, async (t) => {
    const blocks = [
      createThinking('One', 'sig1'),
      createThinking('', 'sig2'),
      createBlock({ type: 'redacted_thinking', data: 'encrypted' }),
      createText('Well'),
      createThinking('Two', 'sig3'),
      createToolCall('weather', { city: 'Oslo' }),
    ];
    const expected = { role: 'assistant', content: blocks.map((block) => block.complete) };
    const { result, executedCalls, bodies } = await runConversation(t, [build(blocks), okResponse], settings);
    assert.deepEqual([executedCalls, result.thinking], [[{ city: 'Oslo' }], 'OneTwo']);
    assert.deepEqual(bodies[1].messages[1], expected);
    const nextRun = await runConversation(t, [okResponse], settings, { history: cloneViaJson(result.history) });
    assert.deepEqual(nextRun.bodies[0].messages[1], expected);
  });

  test(`${form}: unsigned thinking and blank text are not sent back`, async (t) => {
    const call = createToolCall('weather');
    const { bodies } = await runConversation(
      t,
      [build([createThinking('Hm'), createText('\n\n'), call]), okResponse],
      settings,
    );
    assert.deepEqual(bodies[1].messages[1].content, [call.complete]);
  });

  for (const [stopReason, expected] of [
    ['stop_sequence', ['completed']],
    ['max_tokens', ['truncated', 'truncated']],
    ['refusal', ['refused', 'refused']],
    ['model_context_window_exceeded', ['error', 'context_overflow']],
    ['schema_enforcement_failed', ['error', 'malformed_reply']],
    ['something_new', ['error', 'incomplete_reply']],
  ]) {
    test(`${form}: ${stopReason} ends the run as ${expected.at(-1)}`, async (t) => {
      const reply = build([createText('Partial')], { stop: stopReason });
      const { result } = await runConversation(t, [reply], settings);
      assert.deepEqual(getStatusAndCode(result), expected);
    });
  }

  for (const [stopReason, expected] of [
    ['end_turn', [{}]],
    ['max_tokens', []],
    ['refusal', []],
  ]) {
    test(`${form}: a call with the stop reason ${stopReason} runs ${expected.length} times`, async (t) => {
      const reply = build([createToolCall('weather')], { stop: stopReason });
      const { executedCalls } = await runConversation(t, [reply, okResponse], settings);
      assert.deepEqual(executedCalls, expected);
    });
  }

  test(`${form}: a paused turn is sent back complete, and the run continues`, async (t) => {
    const searchBlock = { type: 'server_tool_use', id: 'srvtoolu_1', name: 'web_search', input: { query: 'Oslo' } };
    const streamedSearchBlock = {
      start: { ...searchBlock, input: {} },
      deltas: [{ type: 'input_json_delta', partial_json: '{"query":"Oslo"}' }],
      complete: searchBlock,
    };
    const { result, bodies } = await runConversation(
      t,
      [build([createText('Searching.'), streamedSearchBlock], { stop: 'pause_turn' }), okResponse],
      settings,
    );
    assert.equal(result.content, 'ok');
    assert.deepEqual(bodies[1].messages.slice(1), [
      { role: 'assistant', content: [{ type: 'text', text: 'Searching.' }, searchBlock] },
    ]);
  });

  test(`${form}: empty content after a tool ends the run, and is not sent back`, async (t) => {
    const { result } = await runConversation(t, [build([createToolCall('weather')]), build([])], settings);
    assert.deepEqual([result.status, result.content], ['completed', '']);
    const { bodies } = await runConversation(t, [okResponse], settings, { history: result.history });
    assert.deepEqual(
      bodies[0].messages.map((message) => message.role),
      ['user', 'assistant', 'user', 'user'],
    );
  });

  test(`${form}: prompt_tokens includes cache reads and writes`, async (t) => {
    const usage = {
      input_tokens: 3,
      cache_read_input_tokens: 100,
      cache_creation_input_tokens: 20,
      output_tokens: 9,
      output_tokens_details: { thinking_tokens: 4 },
    };
    const { result } = await runConversation(t, [build([createText('ok')], { usage })], settings);
    assert.deepEqual(result.usage, {
      prompt_tokens: 123,
      completion_tokens: 9,
      total_tokens: 132,
      cached_tokens: 100,
      cache_write_tokens: 20,
      reasoning_tokens: 4,
    });
  });
}

const formatBlockStart = (index, content_block) => formatEvent('content_block_start', { index, content_block });
const formatBlockDelta = (index, delta) => formatEvent('content_block_delta', { index, delta });
const formatInputDelta = (index, partial_json) => formatBlockDelta(index, { type: 'input_json_delta', partial_json });
const formatBlockStop = (index) => formatEvent('content_block_stop', { index });
const formatMessageEnd = (usage) => [
  formatEvent('message_delta', { delta: { stop_reason: 'end_turn' }, usage }),
  formatEvent('message_stop'),
];
const createToolUseBlock = (id) => createToolCall('weather', {}, id).start;

test('blocks are keyed by index, and empty fragments mean no arguments', async (t) => {
  const chunks = [
    formatBlockStart(0, createToolUseBlock('a')),
    formatBlockStart(1, createToolUseBlock('b')),
    formatBlockStart(2, createToolUseBlock('c')),
    formatEvent('ping'),
    formatInputDelta(0, '{"city":'),
    formatInputDelta(1, ''),
    formatInputDelta(0, '"Oslo"}'),
    formatBlockStop(2),
    formatBlockStop(0),
    formatBlockStop(1),
    ...formatMessageEnd(),
  ];
  const { executedCalls } = await runConversation(t, [{ chunks }, createTextResponse('ok')], ANTHROPIC_SETTINGS);
  assert.deepEqual(executedCalls, [{ city: 'Oslo' }, {}, {}]);
});

test('a call without content_block_stop does not run', async (t) => {
  const { result, executedCalls } = await runConversation(
    t,
    [{ chunks: [formatBlockStart(0, createToolUseBlock('a')), ...formatMessageEnd()] }],
    ANTHROPIC_SETTINGS,
  );
  assert.deepEqual([executedCalls, getStatusAndCode(result)], [[], ['error', 'incomplete_reply']]);
});

test('a citation does not change the text, and message_delta overwrites only the counts that it reports', async (t) => {
  const chunks = [
    formatEvent('message_start', {
      message: { usage: { input_tokens: 0, cache_read_input_tokens: 7, output_tokens: 1 } },
    }),
    formatBlockStart(0, { type: 'text', text: '' }),
    formatBlockDelta(0, { type: 'citations_delta', citation: { cited_text: 'source' } }),
    formatBlockDelta(0, { type: 'text_delta', text: 'ok' }),
    formatBlockStop(0),
    ...formatMessageEnd({ input_tokens: 10, cache_read_input_tokens: null, output_tokens: 5 }),
  ];
  const { result } = await runConversation(t, [{ chunks }], ANTHROPIC_SETTINGS);
  assert.equal(result.content, 'ok');
  assert.deepEqual(result.usage, { prompt_tokens: 17, completion_tokens: 5, total_tokens: 22, cached_tokens: 7 });
});

for (const [type, code, retryable] of [
  ['overloaded_error', 'server_error', true],
  ['api_error', 'server_error', true],
  ['rate_limit_error', 'rate_limited', true],
  ['invalid_request_error', 'bad_request', false],
]) {
  test(`${type} inside a stream is ${code}`, async (t) => {
    const { result } = await runConversation(
      t,
      [{ chunks: [formatEvent('error', { error: { type, message: 'No' } })] }],
      ANTHROPIC_SETTINGS,
    );
    assert.deepEqual([result.cause.code, result.cause.retryable], [code, retryable]);
  });
}

test("all of a turn's tool results are in the next user message", async (t) => {
  const callResponse = createStreamedResponse([
    createToolCall('weather', {}, 'a'),
    createToolCall('weather', { city: 'Mu' }, 'b'),
  ]);
  const executeWeather = ({ city }) => (city ? { success: false, error: 'No such city' } : 'sunny');
  const { bodies } = await runConversation(t, [callResponse, createTextResponse('ok')], ANTHROPIC_SETTINGS, {
    executeWeather,
  });
  assert.deepEqual(bodies[1].messages.slice(2), [
    {
      role: 'user',
      content: [
        { type: 'tool_result', tool_use_id: 'a', content: 'sunny' },
        { type: 'tool_result', tool_use_id: 'b', content: 'Error: No such city', is_error: true },
      ],
    },
  ]);
});

const FABLE_SETTINGS = { ...ANTHROPIC_SETTINGS, model: 'claude-fable-5-1', instructions: 'Be brief.' };
const createSignedResponses = () => [
  createStreamedResponse([createThinking('One', 'sig1'), createToolCall('weather')]),
  createStreamedResponse([createThinking('Two', 'sig2'), createText('ok')]),
];
function getSignatures(body) {
  const blocks = body.messages.flatMap((message) => message.content);
  return blocks.flatMap((block) => block.signature ?? []);
}

for (const [changedInput, settings, editHistory, expected] of [
  ['nothing', {}, () => {}, ['sig1', 'sig2']],
  ['the system text', { instructions: 'Be long.' }, () => {}, []],
  ['the tools', { tools: [] }, () => {}, []],
  ['the first message', {}, (history) => (history[0].content = 'Hello'), []],
  ['a tool result', {}, (history) => (history[2].content = 'rainy'), ['sig1']],
]) {
  test(`after a change of ${changedInput}, ${expected.length} of 2 prompt-bound signatures are sent`, async (t) => {
    const { result, bodies } = await runConversation(t, createSignedResponses(), FABLE_SETTINGS);
    assert.deepEqual(getSignatures(bodies[1]), ['sig1']);
    const history = cloneViaJson(result.history);
    editHistory(history);
    const nextRun = await runConversation(
      t,
      [createTextResponse('ok')],
      { ...FABLE_SETTINGS, ...settings },
      { history },
    );
    assert.deepEqual(getSignatures(nextRun.bodies[0]), expected);
  });
}

test('instructions that change within a run strip bound signatures, and no others', async (t) => {
  const instructions = ({ turn }) => `Turn ${turn}.`;
  const boundRun = await runConversation(t, createSignedResponses(), { ...FABLE_SETTINGS, instructions });
  assert.deepEqual(getSignatures(boundRun.bodies[1]), []);
  const unboundRun = await runConversation(t, createSignedResponses(), { ...ANTHROPIC_SETTINGS, instructions });
  assert.deepEqual(getSignatures(unboundRun.bodies[1]), ['sig1']);
});
