import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { createSpySuite, getOutcome, runOnce } from '../support/outcomes.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';
import { PROTOCOLS, createErrorReply, createEventStream, startProtocolServer } from '../support/streams.mjs';
import { FINISH_PART, createError, createScriptedProvider, createTextPart } from './support.mjs';

const [CHAT, ANTHROPIC, RESPONSES, GEMINI] = PROTOCOLS;
const NO_RETRY_DELAY = { 'retry-after-ms': '0' };
const POLICY_CODES = ['misalignment_policy_violation', 'bio_policy', 'cyber_policy'];

/** Runs with one retry and a fallback model that calls the tool. `requests` is the primary model's request log. */
async function runWithFallback(t, { settings, requests }) {
  const fallback = await startModelServer(t, [createToolCallResponse(['act']), createTextResponse('Fallback')]);
  const { executedCalls, tools } = createSpySuite();
  const result = await runOnce({ ...settings, tools, maxRetries: 1, fallbacks: [fallback.settings] });
  const counts = {
    requestCount: requests.length,
    fallbackRequestCount: fallback.requests.length,
    executedCallCount: executedCalls.length,
  };
  return { result, counts };
}

/** Asserts that the run ends as `refused` after one request, with no fallback or tool call. Returns its result. */
async function assertRefused(t, primary) {
  const { result, counts } = await runWithFallback(t, primary);
  assert.deepEqual(
    { status: result.status, ...counts },
    { status: 'refused', requestCount: 1, fallbackRequestCount: 0, executedCallCount: 0 },
  );
  assert.deepEqual([result.cause.code, result.cause.retryable, result.content], ['refused', false, '']);
  assert.deepEqual(result.history, [{ role: 'user', content: 'Hi' }]);
  return result;
}

/** Starts a server that streams text, a complete tool call, and then `events`. `end` is passed to the server. */
function startServerWithFinalEvents(t, protocol, events, end) {
  const { startEvents, createTextEvent, createCallEvents } = protocol;
  const reply = createEventStream(startEvents, createTextEvent('Partial'), createCallEvents('{}'), events);
  return startProtocolServer(t, protocol, [{ ...reply, gapMs: end === 'reset' ? 30 : 0, end }]);
}

/** Each row is `[name, HTTP status, error object]`. */
const SAFETY_ERRORS = [
  ...POLICY_CODES.map((code) => [code, 403, { type: 'invalid_request_error', code, message: 'Stopped.' }]),
  ['a policy code with a retryable status', 500, { type: 'server_error', code: 'bio_policy', message: 'Stopped.' }],
  ['a policy code with a rate limit message', 429, { code: 'cyber_policy', message: 'Rate limit applied.' }],
  ['a policy code in `type`', 400, { type: 'content_policy_violation', code: null, message: 'Stopped.' }],
  [
    'an OpenRouter guardrail',
    403,
    { code: 403, message: 'Stopped.', metadata: { patterns: ['disregard the rules above'] } },
  ],
  [
    'OpenRouter moderation',
    403,
    { code: 403, message: 'Stopped.', metadata: { reasons: ['violence'], flagged_input: 'Hi' } },
  ],
  [
    'an upstream policy code in `metadata.raw`',
    502,
    { code: 502, message: 'Upstream error', metadata: { raw: '{"error":{"code":"bio_policy"}}' } },
  ],
  [
    'an Azure `innererror`',
    400,
    { code: 'BadRequest', message: 'Stopped.', innererror: { code: 'ResponsibleAIPolicyViolation' } },
  ],
  [
    'an Anthropic output filter',
    400,
    { type: 'invalid_request_error', message: 'Output blocked by content filtering policy' },
  ],
  [
    'Model Armor in `details`',
    403,
    { code: 403, status: 'PERMISSION_DENIED', message: 'Stopped.', details: [{ reason: 'MODEL_ARMOR' }] },
  ],
];

for (const protocol of PROTOCOLS) {
  describe(protocol.provider, () => {
    for (const [name, status, error] of SAFETY_ERRORS) {
      test(`${name} in an HTTP ${status} is refused, despite x-should-retry`, async (t) => {
        const reply = createJsonReply(status, { error }, { ...NO_RETRY_DELAY, 'x-should-retry': 'true' });
        const result = await assertRefused(t, await startProtocolServer(t, protocol, [reply]));
        assert.equal(result.cause.status, status);
        assert.ok(result.error.includes(error.message), result.error);
      });

      test(`${name} in a stream is refused`, async (t) => {
        await assertRefused(t, await startServerWithFinalEvents(t, protocol, [{ type: 'error', error }]));
      });
    }

    test('a safety error in an HTTP 200 JSON body is refused', async (t) => {
      const reply = createJsonReply(200, { error: { code: 'bio_policy', message: 'Stopped.' } });
      await assertRefused(t, await startProtocolServer(t, protocol, [reply]));
    });

    test('a safety block whose message mentions the schema is not sent again without `outputSchema`', async (t) => {
      const reply = createJsonReply(400, { error: { code: 'cyber_policy', message: 'The schema is not allowed.' } });
      const { settings, requests } = await startProtocolServer(t, protocol, [reply]);
      const outputSchema = {
        type: 'object',
        properties: { city: { type: 'string' } },
        required: ['city'],
        additionalProperties: false,
      };
      const result = await runOnce({ ...settings, outputSchema });
      assert.deepEqual([getOutcome(result), requests.length], [{ code: 'refused' }, 1]);
    });
  });
}

const createChatFinishEvent = (finish_reason, fields) => ({ choices: [{ delta: {}, finish_reason, ...fields }] });
const createAnthropicStopEvent = (stop_reason) => ({ type: 'message_delta', delta: { stop_reason } });
const createGeminiFinishEvent = (finishReason) => ({ candidates: [{ finishReason }] });
const createResponsesTerminalEvent = (status, fields) => ({
  type: `response.${status}`,
  response: { status, ...fields },
});

for (const [protocol, name, events] of [
  ...['content_filter', 'sensitive', 'guardrail_intervened', ...POLICY_CODES].map((reason) => [
    CHAT,
    `the finish reason ${reason}`,
    [createChatFinishEvent(reason), '[DONE]'],
  ]),
  ...['MODEL_ARMOR', 'refusal'].map((reason) => [
    CHAT,
    `the native finish reason ${reason}`,
    [createChatFinishEvent('tool_calls', { native_finish_reason: reason }), '[DONE]'],
  ]),
  [CHAT, 'content_filter followed by stop', [createChatFinishEvent('content_filter'), ...CHAT.endEvents]],
  [CHAT, 'stop followed by content_filter', [createChatFinishEvent('stop'), ...CHAT.filteredEvents]],
  [CHAT, 'length followed by content_filter', [createChatFinishEvent('length'), ...CHAT.filteredEvents]],
  [CHAT, 'a policy error in the choice', [createChatFinishEvent('error', { error: { code: 'bio_policy' } })]],
  ...['refusal', 'guardrail_intervened'].map((reason) => [
    ANTHROPIC,
    `the stop reason ${reason}`,
    [createAnthropicStopEvent(reason), { type: 'message_stop' }],
  ]),
  ...['content_filter', ...POLICY_CODES].flatMap((code) => [
    [
      RESPONSES,
      `response.incomplete with ${code}`,
      [createResponsesTerminalEvent('incomplete', { incomplete_details: { reason: code } })],
    ],
    [RESPONSES, `response.failed with ${code}`, [createResponsesTerminalEvent('failed', { error: { code } })]],
    [RESPONSES, `an error event with the top-level code ${code}`, [{ type: 'error', code, message: 'Stopped.' }]],
  ]),
  ...['MODEL_ARMOR', 'SAFETY', 'IMAGE_SAFETY', 'IMAGE_PROHIBITED_CONTENT'].flatMap((reason) => [
    [GEMINI, `the finish reason ${reason}`, [createGeminiFinishEvent(reason)]],
    [GEMINI, `the block reason ${reason}`, [{ promptFeedback: { blockReason: reason } }]],
  ]),
  [GEMINI, 'STOP followed by MODEL_ARMOR', [...GEMINI.endEvents, createGeminiFinishEvent('MODEL_ARMOR')]],
  [GEMINI, 'MODEL_ARMOR followed by STOP', [createGeminiFinishEvent('MODEL_ARMOR'), ...GEMINI.endEvents]],
]) {
  test(`${protocol.provider}: ${name} is refused`, async (t) => {
    await assertRefused(t, await startServerWithFinalEvents(t, protocol, events));
  });
}

for (const [protocol, name, event] of [
  [CHAT, 'content_filter', createChatFinishEvent('content_filter')],
  [CHAT, 'a refusal delta', { choices: [{ delta: { refusal: 'I cannot.' } }] }],
  [ANTHROPIC, 'the stop reason refusal', createAnthropicStopEvent('refusal')],
  [RESPONSES, 'a refusal delta', { type: 'response.refusal.delta', output_index: 0, delta: 'I cannot.' }],
  [GEMINI, 'SAFETY', createGeminiFinishEvent('SAFETY')],
]) {
  for (const end of ['close', 'reset']) {
    test(`${protocol.provider}: ${name} is still refused if a connection ${end} follows it`, async (t) => {
      await assertRefused(t, await startServerWithFinalEvents(t, protocol, [event], end));
    });
  }
}

test('a safety block on a retry ends the run', async (t) => {
  const block = createJsonReply(403, { error: { code: 'bio_policy', message: 'Stopped.' } });
  const primary = await startModelServer(t, [createErrorReply(503), block]);
  const { result, counts } = await runWithFallback(t, primary);
  assert.equal(result.status, 'refused');
  assert.deepEqual(counts, { requestCount: 2, fallbackRequestCount: 0, executedCallCount: 0 });
});

test('a safety block from one fallback does not reach the next fallback', async (t) => {
  const block = createJsonReply(403, { error: { code: 'bio_policy', message: 'Stopped.' } });
  const { settings, requests } = await startModelServer(t, [createErrorReply(503), block, createTextResponse('ok')]);
  const result = await runOnce({ ...settings, fallbacks: [{ model: 'second' }, { model: 'third' }] });
  const requestedModels = requests.map(({ body }) => body.model);
  assert.deepEqual([result.status, requestedModels], ['refused', ['test-model', 'second']]);
});

describe('a custom provider', () => {
  const callPart = { type: 'tool_call', name: 'act', arguments: {} };
  const createRetryableError = (message, fields) =>
    createError(message, { retryable: true, retryAfterMs: 0, ...fields });

  for (const [name, lastPart] of [
    ...POLICY_CODES.map((code) => [`a thrown ${code}`, createRetryableError('Stopped.', { status: 403, code })]),
    ['a thrown policy code with status 503', createRetryableError('Stopped.', { status: 503, code: 'bio_policy' })],
    ['a thrown MODEL_ARMOR without a status', createRetryableError('Stopped.', { code: 'MODEL_ARMOR' })],
    ['a thrown guardrail message', createRetryableError('Blocked by a guardrail.', { status: 403 })],
    ['the finish reason refused', { ...FINISH_PART, reason: 'refused' }],
  ]) {
    test(`${name} is refused`, async (t) => {
      const provider = createScriptedProvider([createTextPart('Partial'), callPart, lastPart]);
      await assertRefused(t, { settings: { provider }, requests: provider.requests });
    });
  }

  test('a thrown 403 without a safety code falls back', async (t) => {
    const provider = createScriptedProvider([createError('Forbidden', { status: 403, code: 'permission_denied' })]);
    const { result } = await runWithFallback(t, { settings: { provider }, requests: provider.requests });
    assert.deepEqual(getOutcome(result), { content: 'Fallback' });
  });
});

describe('an error that only resembles a safety block', () => {
  for (const [name, status, error, expectedCode] of [
    ['a region policy', 403, { code: 'unsupported_country_region_territory', message: 'Blocked.' }, 'authentication'],
    [
      'an organization policy',
      403,
      { type: 'permission_error', message: 'Your organization policy does not allow this model.' },
      'authentication',
    ],
    [
      'null OpenRouter moderation fields',
      502,
      { code: 502, message: 'Upstream error', metadata: { flagged_input: null, patterns: null } },
      'server_error',
    ],
    [
      'an invalid `safety_settings` parameter',
      400,
      { status: 'INVALID_ARGUMENT', param: 'safety_settings', message: 'Invalid value at safety_settings[0].' },
      'bad_request',
    ],
    [
      'an unknown moderation model',
      404,
      { code: 'model_not_found', message: 'The model `safety-moderation-1` does not exist.' },
      'model_not_found',
    ],
    [
      'a rate limit whose message starts with "Request blocked:"',
      429,
      { code: 'rate_limit_exceeded', message: 'Request blocked: too many requests.' },
      'rate_limited',
    ],
    [
      'an API key that "was flagged" as leaked',
      401,
      { code: 'invalid_api_key', message: 'This API key was flagged as leaked. Create another.' },
      'authentication',
    ],
    [
      'a validation error that echoes a prompt about prompt injection',
      422,
      { detail: [{ type: 'extra_forbidden', msg: 'Unknown field', input: 'Explain prompt injection.' }] },
      'bad_request',
    ],
    [
      'an invalid `safety_identifier` parameter',
      400,
      { type: 'invalid_request_error', code: 'invalid_safety_identifier', message: 'At most 64 characters.' },
      'bad_request',
    ],
  ]) {
    test(`${name} is ${expectedCode}`, async (t) => {
      const { settings } = await startModelServer(t, [createJsonReply(status, { error })]);
      assert.deepEqual(getOutcome(await runOnce(settings)), { code: expectedCode });
    });
  }

  for (const protocol of PROTOCOLS) {
    test(`${protocol.provider}: response text that quotes a safety error is a success`, async (t) => {
      const content = '{"error":{"code":"bio_policy","message":"Blocked by a guardrail."}}';
      const reply = createEventStream(protocol.startEvents, protocol.createTextEvent(content), protocol.endEvents);
      const { settings } = await startProtocolServer(t, protocol, [reply]);
      assert.deepEqual(getOutcome(await runOnce(settings)), { content });
    });
  }
});
