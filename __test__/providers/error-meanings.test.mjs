// Errors are classified by their meaning, also in unknown wordings and inside a gateway's error.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as chat from '../support/chat.mjs';
import { CHAT_SETTINGS, runConversation } from '../support/conversation.mjs';
import { createJsonReply } from '../support/server.mjs';

async function runWithError(t, status, error) {
  const { result } = await runConversation(t, [createJsonReply(status, { error })], CHAT_SETTINGS);
  return result;
}

for (const message of [
  'Context window exceeded by 311 tokens',
  'The conversation is too long for this deployment',
  'Sequence length 9001 is larger than the supported 8192',
  'n_ctx overflow: 5000 > 4096',
  'Your messages contain 70211 tokens, which is more than this model supports',
  'Input is too long for the selected model',
  'input tokens + max_tokens must be <= 16384',
  'The request does not fit in the CONTEXT-LENGTH of the model',
  'The model has reached its context window limit',
  'Prompt has 41000 tokens, but the limit is 32768',
  'Text and image tokens together exceed the context length of 32768',
  'The maximum context size is 4096 tokens, but 6100 were sent',
]) {
  test(`"${message}" is a context overflow`, async (t) => {
    const result = await runWithError(t, 400, { message });
    assert.equal(result.cause.code, 'context_overflow');
  });
}

for (const [status, message, expectedCode] of [
  [400, 'max_tokens in the request exceeds the 4096 completion tokens of this model', 'bad_request'],
  [400, 'The image in the request is too large: 9000 tokens', 'bad_request'],
  [400, 'Tool name is too long', 'bad_request'],
  [400, 'context_length must be an integer', 'bad_request'],
  [400, 'The request has too many stop tokens: at most 4 are allowed', 'bad_request'],
  [400, 'Invalid input: max_tokens must be <= 8192', 'bad_request'],
  [400, 'This workspace has reached its spending limit', 'quota_exhausted'],
  [429, 'Input tokens exceed 30000 per minute', 'rate_limited'],
  [429, 'Too many tokens in concurrent requests', 'rate_limited'],
  [401, 'The request has too many bearer tokens', 'authentication'],
]) {
  test(`${status} "${message}" is ${expectedCode}`, async (t) => {
    const result = await runWithError(t, status, { message });
    assert.equal(result.cause.code, expectedCode);
  });
}

test('a timeout that mentions prompt tokens is not a context overflow', async (t) => {
  const result = await runWithError(t, 504, { message: 'Deadline exceeded while processing prompt tokens' });
  assert.notEqual(result.cause.code, 'context_overflow');
});

for (const [description, raw, expectedCode, expectedText] of [
  ['a nested message', '{"error":{"message":"Context size exceeded"}}', 'context_overflow', 'Context size exceeded'],
  ['a nested code', '{"error":{"code":"context_length_exceeded","message":"No"}}', 'context_overflow', ': No'],
  ['a top-level message', '{"message":"Unknown field seed"}', 'bad_request', ': Unknown field seed'],
  ['plain text', 'Input length exceeds 2048', 'context_overflow', 'Input length exceeds 2048'],
  ['an array', '[{"error":{"message":"Context size exceeded"}}]', 'context_overflow', 'Context size exceeded'],
  ['a safety code', '{"error":{"code":"content_filter","message":"Blocked"}}', 'refused', 'Blocked'],
  ['null', null, 'bad_request', 'Upstream failed'],
]) {
  test(`OpenRouter's metadata.raw with ${description} is ${expectedCode}`, async (t) => {
    const result = await runWithError(t, 400, { code: 400, message: 'Upstream failed', metadata: { raw } });
    assert.equal(result.cause.code, expectedCode);
    assert.ok(result.error.includes(expectedText), result.error);
  });
}

test('a finish reason can report a context overflow', async (t) => {
  const reply = chat.createStreamedResponse([], { finish: 'context_window_exceeded' });
  const { result } = await runConversation(t, [reply], CHAT_SETTINGS);
  assert.equal(result.cause.code, 'context_overflow');
});
