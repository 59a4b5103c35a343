import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DONE_EVENT, USAGE, createStreamedResponse, createTextResponse, formatDelta } from '../support/chat.mjs';
import { CHAT_SETTINGS, createChatCompletion, getStatusAndCode, runConversation } from '../support/conversation.mjs';
import { createJsonReply, formatSse } from '../support/server.mjs';

const OSLO_JSON = '{"city":"Oslo"}';
const ROME_JSON = '{"city":"Rome"}';
const ONE_CALL = [{ city: 'Oslo' }];
const TWO_CALLS = [{ city: 'Oslo' }, { city: 'Rome' }];

const createCallFragment = (index, id, name, args) => ({ index, id, function: { name, arguments: args } });
const createDeltas = (...fragments) => fragments.map((fragment) => ({ tool_calls: [fragment] }));

for (const [title, deltas, expected] of [
  [
    'fragments are appended',
    createDeltas(
      createCallFragment(0, 'a', 'weather', ''),
      createCallFragment(0, undefined, undefined, '{"city":'),
      createCallFragment(0, undefined, undefined, '"Oslo"}'),
    ),
    ONE_CALL,
  ],
  [
    'an index may start at 1',
    createDeltas(
      createCallFragment(1, 'a', 'weather', '{"city":'),
      createCallFragment(1, undefined, undefined, '"Oslo"}'),
    ),
    ONE_CALL,
  ],
  [
    'calls may interleave',
    createDeltas(
      createCallFragment(0, 'a', 'weather', '{"city":'),
      createCallFragment(1, 'b', 'weather', '{"city":'),
      createCallFragment(0, undefined, undefined, '"Oslo"}'),
      createCallFragment(1, undefined, undefined, '"Rome"}'),
    ),
    TWO_CALLS,
  ],
  [
    'without an index, the id identifies the call',
    createDeltas(
      createCallFragment(undefined, 'a', 'weather', '{"city":'),
      createCallFragment(undefined, 'b', 'weather', ROME_JSON),
      createCallFragment(undefined, 'a', undefined, '"Oslo"}'),
    ),
    TWO_CALLS,
  ],
  [
    'without index or id, a fragment is appended to the last call',
    createDeltas(
      createCallFragment(undefined, 'a', 'weather', OSLO_JSON),
      createCallFragment(undefined, 'b', 'weather', '{"city":'),
      createCallFragment(undefined, undefined, undefined, '"Rome"}'),
    ),
    TWO_CALLS,
  ],
  [
    'every call may have index 0',
    createDeltas(createCallFragment(0, 'a', 'weather', OSLO_JSON), createCallFragment(0, 'b', 'weather', ROME_JSON)),
    TWO_CALLS,
  ],
  [
    'two indexes may share an id',
    createDeltas(createCallFragment(0, 'a', 'weather', OSLO_JSON), createCallFragment(1, 'a', 'weather', ROME_JSON)),
    TWO_CALLS,
  ],
  [
    'a continuation may have an empty id and name',
    createDeltas(createCallFragment(0, 'a', 'weather', '{"city":'), createCallFragment(0, '', '', '"Oslo"}')),
    ONE_CALL,
  ],
  [
    'a continuation may have a null id and name',
    createDeltas(createCallFragment(0, 'a', 'weather', '{"city":'), createCallFragment(0, null, null, '"Oslo"}')),
    ONE_CALL,
  ],
  [
    'a continuation may repeat the name',
    createDeltas(createCallFragment(0, 'a', 'weather', '{"city":'), createCallFragment(0, 'a', 'weather', '"Oslo"}')),
    ONE_CALL,
  ],
  [
    'a continuation may have a new id',
    createDeltas(createCallFragment(0, 'a', 'weather', '{"city":'), createCallFragment(0, 'b', undefined, '"Oslo"}')),
    ONE_CALL,
  ],
  [
    'a name after complete arguments starts a call',
    createDeltas(
      createCallFragment(undefined, '', 'weather', OSLO_JSON),
      createCallFragment(undefined, '', 'weather', ROME_JSON),
    ),
    TWO_CALLS,
  ],
  [
    'a name after incomplete arguments continues the call',
    createDeltas(
      createCallFragment(undefined, '', 'weather', '{"city":'),
      createCallFragment(undefined, '', 'weather', '"Oslo"}'),
    ),
    ONE_CALL,
  ],
  [
    'a legacy function_call is a call',
    [{ function_call: { name: 'weather', arguments: '{"city":' } }, { function_call: { arguments: '"Oslo"}' } }],
    ONE_CALL,
  ],
]) {
  test(`call assembly: ${title}`, async (t) => {
    const { result, executedCalls, bodies } = await runConversation(
      t,
      [createStreamedResponse(deltas, { finish: 'tool_calls' }), createTextResponse('ok')],
      CHAT_SETTINGS,
    );
    assert.deepEqual(executedCalls, expected);
    assert.equal(result.content, 'ok');
    const [, { tool_calls }, ...toolMessages] = bodies[1].messages;
    const callIds = tool_calls.map((call) => call.id);
    assert.deepEqual(
      toolMessages.map((message) => message.tool_call_id),
      callIds,
    );
    assert.equal(new Set(callIds).size, expected.length);
  });
}

test('complete calls may share a chunk with the finish reason', async (t) => {
  const tool_calls = [
    createCallFragment(undefined, 'a', 'weather', OSLO_JSON),
    createCallFragment(undefined, 'b', 'weather', ROME_JSON),
  ];
  const { executedCalls } = await runConversation(
    t,
    [{ chunks: [formatDelta({ tool_calls }, 'tool_calls'), DONE_EVENT] }, createTextResponse('ok')],
    CHAT_SETTINGS,
  );
  assert.deepEqual(executedCalls, TWO_CALLS);
});

for (const { form, build, stream } of [
  { form: 'streamed', build: (fields, options) => createStreamedResponse([fields], options), stream: true },
  { form: 'non-streamed', build: createChatCompletion, stream: false },
]) {
  const settings = { ...CHAT_SETTINGS, stream };
  const okResponse = build({ content: 'ok' });
  const createCallResponse = (args, options) =>
    build({ tool_calls: [createCallFragment(0, 'a', 'weather', args)] }, options);

  for (const [args, expected] of [
    ['{}', {}],
    [undefined, {}],
    ['null', {}],
    ['', {}],
    [{ city: 'Oslo' }, { city: 'Oslo' }],
  ]) {
    test(`${form}: the arguments ${JSON.stringify(args)} run after stop, and are sent back as JSON`, async (t) => {
      const { executedCalls, bodies } = await runConversation(t, [createCallResponse(args), okResponse], settings);
      assert.deepEqual(executedCalls, [expected]);
      assert.equal(bodies[1].messages[1].tool_calls[0].function.arguments, JSON.stringify(expected));
    });
  }

  for (const [finish, args] of [
    ['length', ''],
    ['length', OSLO_JSON],
    ['model_length', '{"city":"Os'],
  ]) {
    test(`${form}: a call with ${JSON.stringify(args)} and the finish reason ${finish} never runs`, async (t) => {
      const { result, executedCalls } = await runConversation(
        t,
        [createCallResponse(args, { finish }), okResponse],
        settings,
      );
      assert.deepEqual(executedCalls, []);
      assert.deepEqual(
        result.toolCalls.map((call) => call.output.success),
        [false],
      );
      assert.equal(result.content, 'ok');
    });
  }

  for (const [finish, expected] of [
    ['length', ['truncated', 'truncated']],
    ['model_length', ['truncated', 'truncated']],
    ['content_filter', ['refused', 'refused']],
    ['insufficient_system_resource', ['error', 'incomplete_reply']],
    ['error', ['error', 'incomplete_reply']],
  ]) {
    test(`${form}: a text response with the finish reason ${finish} fails`, async (t) => {
      const { result } = await runConversation(t, [build({ content: 'Partial' }, { finish })], settings);
      assert.deepEqual(getStatusAndCode(result), expected);
      assert.equal(result.content, expected[0] === 'truncated' ? 'Partial' : '');
      if (expected[0] !== 'truncated') assert.match(result.error, new RegExp(`: ${finish}`));
    });
  }

  test(`${form}: a filtered turn's call neither runs nor enters the history`, async (t) => {
    const { result, executedCalls } = await runConversation(
      t,
      [createCallResponse(OSLO_JSON, { finish: 'content_filter' })],
      settings,
    );
    assert.deepEqual(executedCalls, []);
    assert.deepEqual(result.history, [{ role: 'user', content: 'Hi' }]);
  });

  test(`${form}: a refusal ends the run, and its text is in the error`, async (t) => {
    const { result } = await runConversation(t, [build({ content: null, refusal: 'I cannot help.' })], settings);
    assert.deepEqual(getStatusAndCode(result), ['refused', 'refused']);
    assert.match(result.error, /I cannot help/);
  });

  test(`${form}: an empty response with the finish reason stop is malformed_reply`, async (t) => {
    const { result } = await runConversation(t, [build({ content: '' })], settings);
    assert.deepEqual(getStatusAndCode(result), ['error', 'malformed_reply']);
  });

  for (const [title, usage, expected] of [
    [
      'cache reads and writes',
      { prompt_tokens_details: { cached_tokens: 6, cache_write_tokens: 2 } },
      { cached_tokens: 6, cache_write_tokens: 2 },
    ],
    ["DeepSeek's cache hits", { prompt_cache_hit_tokens: 6 }, { cached_tokens: 6 }],
    ["Kimi's cached tokens", { cached_tokens: 6 }, { cached_tokens: 6 }],
    [
      'reasoning tokens within completion_tokens',
      { completion_tokens_details: { reasoning_tokens: 3 } },
      { reasoning_tokens: 3 },
    ],
    [
      'reasoning tokens that only total_tokens includes',
      { total_tokens: 40 },
      { completion_tokens: 30, total_tokens: 40 },
    ],
    [
      "Mistral's audio as input",
      { total_tokens: 40, prompt_audio_seconds: 2 },
      { prompt_tokens: 35, total_tokens: 40 },
    ],
  ]) {
    test(`${form}: usage counts ${title}`, async (t) => {
      const { result } = await runConversation(
        t,
        [build({ content: 'ok' }, { usage: { ...USAGE, ...usage } })],
        settings,
      );
      assert.deepEqual(result.usage, { ...USAGE, ...expected });
    });
  }

  test(`${form}: missing usage is an estimate, and not zero`, async (t) => {
    const { result } = await runConversation(t, [build({ content: 'ok' }, { usage: null })], settings);
    assert.equal(result.usage.estimated, true);
    assert.notEqual(result.usage.prompt_tokens, 0);
  });
}

const formatFinishReasons = (finish_reason, native_finish_reason) =>
  formatSse({ choices: [{ delta: {}, finish_reason, native_finish_reason }] });

for (const reason of ['length', 'max_output_tokens']) {
  test(`a call whose native finish reason is ${reason} never runs`, async (t) => {
    const chunks = [
      formatDelta({ tool_calls: [createCallFragment(0, 'a', 'weather', '')] }),
      formatFinishReasons('tool_calls', reason),
      DONE_EVENT,
    ];
    const { result, executedCalls } = await runConversation(t, [{ chunks }, createTextResponse('ok')], CHAT_SETTINGS);
    assert.deepEqual([executedCalls, result.content], [[], 'ok']);
  });
}

test('a call that reached maxTokens never runs, although the server reports no truncation', async (t) => {
  const truncatedResponse = createStreamedResponse(createDeltas(createCallFragment(0, 'a', 'weather', '')), {
    finish: 'tool_calls',
    usage: { prompt_tokens: 10, completion_tokens: 64, total_tokens: 74 },
  });
  const { result, executedCalls } = await runConversation(t, [truncatedResponse, createTextResponse('ok')], {
    ...CHAT_SETTINGS,
    maxTokens: 64,
  });
  assert.deepEqual([executedCalls, result.content], [[], 'ok']);
});

const TEXT_EVENT = formatDelta({ content: 'ok' });
const STOP_EVENT = formatDelta({}, 'stop');
const UPSTREAM_ERROR = { code: 502, message: 'Upstream failed' };

for (const [title, chunks, expected] of [
  ['a finish reason without [DONE] ends a stream', [TEXT_EVENT, STOP_EVENT], ['completed']],
  ['[DONE] without a finish reason ends a stream', [TEXT_EVENT, DONE_EVENT], ['completed']],
  ['a stream without a finish reason or [DONE] is incomplete', [TEXT_EVENT], ['error', 'incomplete_reply']],
  [
    'a first chunk may have no choices',
    [formatSse({ choices: [], prompt_filter_results: [] }), TEXT_EVENT, STOP_EVENT, DONE_EVENT],
    ['completed'],
  ],
  [
    'an error in a chunk with choices fails the response',
    [TEXT_EVENT, formatSse({ choices: [{ delta: {} }], error: UPSTREAM_ERROR }), DONE_EVENT],
    ['error', 'server_error'],
  ],
  [
    'an error after the finish reason fails the response',
    [TEXT_EVENT, STOP_EVENT, formatSse({ error: UPSTREAM_ERROR }), DONE_EVENT],
    ['error', 'server_error'],
  ],
  [
    'an `event: error` fails the response',
    [TEXT_EVENT, `event: error\n${formatSse({ error: UPSTREAM_ERROR })}`],
    ['error', 'server_error'],
  ],
  [
    'stop with the native finish reason MALFORMED_RESPONSE fails the response',
    [formatFinishReasons('stop', 'MALFORMED_RESPONSE'), DONE_EVENT],
    ['error', 'malformed_reply'],
  ],
]) {
  test(title, async (t) => {
    const { result } = await runConversation(t, [{ chunks }], CHAT_SETTINGS);
    assert.deepEqual(getStatusAndCode(result), expected);
  });
}

const TOOL_USE_FAILED_BODY = {
  error: {
    code: 'tool_use_failed',
    type: 'invalid_request_error',
    message: 'Failed to call a function.',
    failed_generation: '<function=',
  },
};

for (const [form, errorReply] of [
  ['an HTTP 400', createJsonReply(400, TOOL_USE_FAILED_BODY)],
  ['an event', { chunks: [`event: error\n${formatSse(TOOL_USE_FAILED_BODY)}`] }],
]) {
  test(`Groq's tool_use_failed as ${form} is retried`, async (t) => {
    const { result } = await runConversation(t, [errorReply, createTextResponse('ok')], {
      provider: 'groq',
      model: 'llama',
      maxRetries: 1,
    });
    assert.equal(result.content, 'ok');
  });
}

for (const [title, chunks] of [
  [
    'is cumulative',
    [
      formatSse({ choices: [], usage: { prompt_tokens: 10, completion_tokens: 1 } }),
      formatSse({ choices: [], usage: USAGE }),
    ],
  ],
  ['may be in x_groq', [formatSse({ choices: [], x_groq: { usage: USAGE } })]],
  [
    'that is reported twice counts once',
    [formatSse({ choices: [], x_groq: { usage: USAGE } }), formatSse({ choices: [], usage: USAGE })],
  ],
  ['may be in the choice', [formatSse({ choices: [{ delta: {}, usage: USAGE }] })]],
]) {
  test(`usage ${title}`, async (t) => {
    const { result } = await runConversation(
      t,
      [{ chunks: [TEXT_EVENT, STOP_EVENT, ...chunks, DONE_EVENT] }],
      CHAT_SETTINGS,
    );
    assert.deepEqual(result.usage, USAGE);
  });
}
