import assert from 'node:assert/strict';
import { once } from 'node:events';
import net from 'node:net';
import { test } from 'node:test';

import { AgentError, ProviderError, run } from 'coderun-agent';

import { createAgentWithEnv, getOutcome, runOnce, runWithEvents } from '../support/outcomes.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';
import { PROTOCOLS, createErrorReply, createEventStream, startProtocolServer } from '../support/streams.mjs';

const createErrorBody = (message, fields) => ({ error: { message, ...fields } });
const createAnthropicErrorBody = (type, message) => ({ type: 'error', error: { type, message } });
const createGoogleErrorBody = (code, status, message, details) => createErrorBody(message, { code, status, details });

const CASES_BY_ERROR_CODE = {
  authentication: [
    ['OpenAI', 401, createErrorBody('Incorrect API key provided', { code: 'invalid_api_key' })],
    ['Anthropic', 401, createAnthropicErrorBody('authentication_error', 'invalid x-api-key')],
    ['a 403', 403, createErrorBody('Forbidden')],
    [
      'Gemini',
      400,
      createGoogleErrorBody(400, 'INVALID_ARGUMENT', 'API key expired.', [{ reason: 'API_KEY_INVALID' }]),
    ],
    [
      'Gemini, in an array',
      400,
      [createGoogleErrorBody(400, 'INVALID_ARGUMENT', 'API key not valid. Please pass a valid API key.')],
    ],
    ['xAI', 400, { code: 'Client specified an invalid argument', error: 'Incorrect API key provided: xa***yz.' }],
  ],
  quota_exhausted: [
    ['OpenAI', 429, createErrorBody('You exceeded your current quota', { type: 'insufficient_quota', code: null })],
    [
      'Anthropic',
      400,
      createAnthropicErrorBody('invalid_request_error', 'Your credit balance is too low to access the API.'),
    ],
    ['a 402', 402, createErrorBody('Pay up', { code: 402 })],
  ],
  rate_limited: [
    ['a bare 429', 429, {}],
    [
      'Gemini',
      429,
      createGoogleErrorBody(429, 'RESOURCE_EXHAUSTED', 'You exceeded your current quota, please check your billing.'),
    ],
    ['a 429 with a context overflow message', 429, createErrorBody('Please reduce the length of the messages.')],
  ],
  model_not_found: [
    ['OpenAI', 404, createErrorBody('It does not exist', { type: 'invalid_request_error', code: 'model_not_found' })],
    ['Anthropic', 404, createAnthropicErrorBody('not_found_error', 'model: test-model')],
    ['Gemini', 404, createGoogleErrorBody(404, 'NOT_FOUND', 'models/test-model is not found for API version v1beta')],
    [
      'Azure',
      404,
      createErrorBody('The API deployment for this resource does not exist.', { code: 'DeploymentNotFound' }),
    ],
    ['OpenRouter', 400, createErrorBody('test-model is not a valid model ID', { code: 400 })],
    ['Mistral', 400, { object: 'error', message: 'Invalid model: test-model', type: 'invalid_model', code: '1500' }],
  ],
  endpoint_not_found: [
    ['FastAPI', 404, { detail: 'Not Found' }],
    ['a router that quotes the path', 404, { message: 'Route POST:/v1beta/models/m:generateContent not found' }],
    ['a 405', 405, {}],
  ],
  context_overflow: [
    ['OpenAI, by code', 400, createErrorBody('Too much', { code: 'context_length_exceeded' })],
    ['OpenAI, by message', 400, createErrorBody('Your input exceeds the context window of this model.')],
    ['OpenRouter', 400, createErrorBody("This endpoint's Maximum Context Length is 8192 tokens.", { code: 400 })],
    [
      'Mistral',
      400,
      { message: 'Prompt contains 40000 tokens, too large for model with 32768 maximum context length' },
    ],
    [
      'Anthropic, in tokens',
      400,
      createAnthropicErrorBody('invalid_request_error', 'prompt is too long: 210000 tokens > 200000 maximum'),
    ],
    ['Anthropic, in bytes', 413, createAnthropicErrorBody('request_too_large', 'Request exceeds the maximum size')],
    [
      'Gemini',
      400,
      createGoogleErrorBody(400, 'INVALID_ARGUMENT', 'The input token count (9) exceeds the maximum allowed (8).'),
    ],
    ['xAI', 400, { error: "This model's maximum prompt length is 131072 but the request contains 200000 tokens." }],
    ['Groq', 400, createErrorBody('Please reduce the length of the messages or completion.')],
    [
      'llama.cpp',
      400,
      createErrorBody('Too big', { code: 400, type: 'exceed_context_size_error', n_ctx: 8, n_prompt_tokens: 9 }),
    ],
    ['LM Studio', 400, { error: 'The number of tokens to keep is greater than the context length' }],
    ['Ollama', 500, createErrorBody('prompt too long; exceeded max context length by 4 tokens')],
  ],
  bad_request: [
    ['a plain 400', 400, createErrorBody('Unknown parameter', { type: 'invalid_request_error' })],
    [
      'a 500 with invalid_request_error',
      500,
      createErrorBody('Bad role', { code: 500, type: 'invalid_request_error' }),
    ],
    ['Mistral', 422, { object: 'error', message: { detail: [{ msg: 'Extra inputs are not permitted' }] } }],
  ],
  server_error: [
    ['Anthropic', 529, createAnthropicErrorBody('overloaded_error', 'Overloaded')],
    ['a body of null', 500, null],
  ],
  refused: [['Azure', 400, createErrorBody('The response was filtered', { code: 'content_filter' })]],
};

for (const [code, cases] of Object.entries(CASES_BY_ERROR_CODE)) {
  const retryable = code === 'rate_limited' || code === 'server_error';
  for (const [name, status, body] of cases) {
    test(`${name}: ${status} is ${code}, and is ${retryable ? '' : 'not '}retried`, async (t) => {
      const { settings, requests } = await startModelServer(t, [
        createJsonReply(status, body, { 'retry-after-ms': '0' }),
      ]);
      const { cause } = await runOnce({ ...settings, maxRetries: 1 });
      assert.deepEqual([cause.code, cause.status, cause.retryable], [code, status, retryable]);
      assert.equal(requests.length, retryable ? 2 : 1);
    });
  }
}

test('Groq: 413 is rate_limited, and is not retried, because the request alone exceeds the limit', async (t) => {
  const body = createErrorBody('Request too large on tokens per minute', {
    type: 'tokens',
    code: 'rate_limit_exceeded',
  });
  const { settings, requests } = await startModelServer(t, [createJsonReply(413, body, { 'retry-after-ms': '0' })]);
  const { cause } = await runOnce({ ...settings, maxRetries: 1 });
  assert.deepEqual([cause.code, cause.status, cause.retryable, requests.length], ['rate_limited', 413, false, 1]);
});

for (const protocol of PROTOCOLS) {
  for (const [code, body] of [
    ['rate_limited', createAnthropicErrorBody('rate_limit_error', 'Slow down')],
    ['rate_limited', createErrorBody('Upstream is busy', { code: 429 })],
    ['quota_exhausted', createErrorBody('No credit', { code: 'insufficient_quota' })],
    [
      'context_overflow',
      createErrorBody('Too much', { type: 'invalid_request_error', code: 'context_length_exceeded' }),
    ],
    ['bad_request', createAnthropicErrorBody('invalid_request_error', 'Bad image')],
    ['server_error', { error: 'It broke' }],
  ]) {
    test(`${protocol.provider}: ${JSON.stringify(body.error)} inside a stream is ${code}`, async (t) => {
      const { settings } = await startProtocolServer(t, protocol, [createEventStream(protocol.startEvents, body)]);
      const { cause } = await runOnce(settings);
      assert.deepEqual([cause.code, cause.status], [code, undefined]);
    });
  }
}

test("Anthropic's stop reason model_context_window_exceeded is context_overflow", async (t) => {
  const anthropic = PROTOCOLS[1];
  const stopEvent = { type: 'message_delta', delta: { stop_reason: 'model_context_window_exceeded' } };
  const reply = createEventStream(anthropic.startEvents, anthropic.createTextEvent('Partial'), stopEvent, {
    type: 'message_stop',
  });
  const { settings } = await startProtocolServer(t, anthropic, [reply]);
  assert.deepEqual(getOutcome(await runOnce(settings)), { code: 'context_overflow' });
});

for (const [name, reply] of [
  ['a string code', createJsonReply(400, createErrorBody('Bad thing', { type: 'x', code: 'y' }))],
  ['a number code', createJsonReply(400, createErrorBody('Bad thing', { code: 1210 }))],
  ['a null code', createJsonReply(400, createErrorBody('Bad thing', { code: null }))],
  ['a string error', createJsonReply(400, { error: 'Bad thing' })],
  ['a top-level message', createJsonReply(400, { message: 'Bad thing' })],
  ['a top-level detail', createJsonReply(400, { detail: 'Bad thing' })],
  ['an array', createJsonReply(400, [createErrorBody('Bad thing')])],
  ['a message with the status text in `error`', createJsonReply(400, { error: 'Bad Request', message: 'Bad thing' })],
  ['plain text', { status: 400, chunks: ['Bad thing\n'] }],
]) {
  test(`the provider's message is quoted from ${name}`, async (t) => {
    const { settings } = await startModelServer(t, [reply]);
    const result = await runOnce(settings);
    assert.equal(result.error, 'The provider answered 400: Bad thing');
  });
}

for (const [name, reply, options, advice] of [
  ['an invalid key', createErrorReply(401), { apikey: 'wrong' }, 'Check `apikey`.'],
  ['a missing key', createErrorReply(401), {}, 'No key was sent: set `apikey`.'],
  ['no credit', createErrorReply(402), {}, "Check the account's plan and credit."],
  ['an unknown model', createErrorReply(404, 'No such model'), {}, 'Check `model`, which is `test-model`.'],
  [
    'a context overflow',
    createErrorReply(413),
    {},
    'shorten the input, or set `maxContextTokens` or `maxToolOutputChars`.',
  ],
  ['a stall', { end: 'hang' }, { idleTimeoutMs: 20 }, 'If the model is that slow, raise `idleTimeoutMs`.'],
]) {
  test(`the error for ${name} names the setting to change`, async (t) => {
    const { settings } = await startModelServer(t, [reply]);
    const result = await runOnce(settings, options);
    assert.equal(result.error.slice(-advice.length), advice);
  });
}

test('a key in `headers` is not reported as missing', async (t) => {
  const { settings } = await startModelServer(t, [createErrorReply(401)]);
  const result = await runOnce({ ...settings, headers: { Authorization: 'Bearer wrong' } });
  assert.doesNotMatch(result.error, /No key was sent/);
});

test('the error for a base URL without /v1 suggests /v1 and includes the request URL', async (t) => {
  const { settings, origin } = await startModelServer(t, [{ status: 404, chunks: ['404 page not found'] }]);
  const result = await runOnce({ ...settings, baseurl: origin });
  assert.equal(
    result.error,
    'The provider answered 404: 404 page not found. ' +
      `Check \`baseurl\`, which usually ends in /v1: the request went to ${origin}/chat/completions.`,
  );
});

test('the error for a refused connection suggests checking that the server is running', async (t) => {
  // A client socket reserves its local port without listening on it, so a connection to that port is refused.
  const { settings, origin } = await startModelServer(t, []);
  const clientSocket = net.connect({ host: '127.0.0.1', port: new URL(origin).port, localAddress: '127.0.0.1' });
  t.after(() => clientSocket.destroy());
  clientSocket.on('error', () => {});
  await once(clientSocket, 'connect');
  const baseurl = `http://127.0.0.1:${clientSocket.localPort}`;
  const { cause } = await runOnce({ ...settings, baseurl });
  assert.deepEqual([cause.code, cause.retryable], ['connection_failed', true]);
  assert.match(cause.message, new RegExp(`^The connection to ${baseurl} failed: .*Check that the server is running`));
});

test('a failure is one typed error, in the result and in the last events', async (t) => {
  const { settings } = await startModelServer(t, [createErrorReply(429, 'Slow down', { 'retry-after-ms': '1500' })]);
  const { result, events } = await runWithEvents(settings);
  const { cause } = result;
  assert.ok(cause instanceof ProviderError && cause instanceof AgentError);
  assert.deepEqual(
    [cause.name, cause.message, cause.retryAfterMs],
    ['ProviderError', 'The provider answered 429: Slow down', 1500],
  );
  assert.deepEqual(
    events.filter(({ type }) => type === 'error'),
    [{ type: 'error', code: 'rate_limited', error: result.error }],
  );
  assert.deepEqual([events.at(-1).type, events.at(-1).status], ['done', 'error']);
});

test('run() rejects with the ProviderError', async (t) => {
  const { settings } = await startModelServer(t, [createErrorReply(401)]);
  await assert.rejects(run(createAgentWithEnv({}, settings), 'Hi'), {
    name: 'ProviderError',
    code: 'authentication',
    status: 401,
  });
});
