import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';

import { setDefaultProvider } from 'coderun-agent';

import { createTextResponse } from '../support/chat.mjs';
import { createAgentWithEnv, createSpySuite, getOutcome, runOnce, runWithEvents } from '../support/outcomes.mjs';
import { startModelServer } from '../support/server.mjs';
import { createErrorReply } from '../support/streams.mjs';
import { FINISH_PART, createError, createScriptedProvider, createTextPart } from './support.mjs';

const HELLO_PARTS = [createTextPart('Hello'), FINISH_PART];

for (const [name, stream] of [
  ['an array', () => HELLO_PARTS],
  ['an iterator', () => HELLO_PARTS.values()],
  ['a promise of an async iterable', async () => createScriptedProvider(HELLO_PARTS).stream()],
  ['a ReadableStream', () => ReadableStream.from(HELLO_PARTS)],
]) {
  test(`stream() may return ${name}`, async () => {
    assert.deepEqual(getOutcome(await runOnce({ provider: { stream }, model: 'custom-model' })), { content: 'Hello' });
  });
}

test('parts become events, content and usage', async () => {
  const usage = { prompt_tokens: 7, completion_tokens: 3, cached_tokens: 2 };
  const provider = createScriptedProvider([
    { type: 'thinking', text: 'Hm' },
    createTextPart('Hel'),
    createTextPart('lo'),
    { ...FINISH_PART, usage },
  ]);
  const { result, events } = await runWithEvents({ provider });
  assert.deepEqual(
    events.filter((event) => 'chunk' in event).map(({ type, chunk }) => [type, chunk]),
    [
      ['thinking', 'Hm'],
      ['stream', 'Hel'],
      ['stream', 'lo'],
    ],
  );
  assert.deepEqual([result.content, result.thinking, result.usage], ['Hello', 'Hm', { ...usage, total_tokens: 10 }]);
});

test('usage is estimated if the provider reports none', async () => {
  for (const usage of [undefined, {}]) {
    const result = await runOnce({
      provider: createScriptedProvider([createTextPart('Hello'), { ...FINISH_PART, usage }]),
    });
    assert.equal(result.usage.estimated, true);
  }
});

test('total_tokens is counted without prompt_tokens and completion_tokens', async () => {
  const { usage } = await runOnce({
    provider: createScriptedProvider([createTextPart('Hello'), { ...FINISH_PART, usage: { total_tokens: 900 } }]),
  });
  assert.equal(usage.total_tokens, 900);
});

test('the request has the settings and the messages, and no API key', async () => {
  const provider = createScriptedProvider(
    [{ type: 'tool_call', id: 'c1', name: 'act', arguments: { n: 1 } }, FINISH_PART],
    HELLO_PARTS,
  );
  const settings = { model: 'named', instructions: 'Be brief.', temperature: 0, maxTokens: 9, extraBody: { a: 1 } };
  await runOnce({ provider, ...settings, apikey: 'the-key', tools: createSpySuite().tools });
  const { signal, ...request } = provider.requests[1];
  const call = { id: 'c1', type: 'function', function: { name: 'act', arguments: '{"n":1}' } };
  assert.ok(signal instanceof AbortSignal);
  assert.deepEqual(request, {
    ...settings,
    tools: [{ name: 'act', description: '', parameters: { type: 'object' } }],
    messages: [
      { role: 'user', content: 'Hi' },
      { role: 'assistant', content: '', tool_calls: [call] },
      { role: 'tool', tool_call_id: 'c1', content: 'acted' },
    ],
  });
});

for (const [callArguments, expected] of [
  ['{"n":1}', { n: 1 }],
  [{ n: 1 }, { n: 1 }],
  ['', {}],
  [undefined, {}],
]) {
  test(`a call without an id, with the arguments ${JSON.stringify(callArguments)}, runs`, async () => {
    const provider = createScriptedProvider(
      [{ type: 'tool_call', name: 'act', arguments: callArguments }, FINISH_PART],
      HELLO_PARTS,
    );
    const { executedCalls, tools } = createSpySuite();
    const { history } = await runOnce({ provider, tools });
    assert.deepEqual(executedCalls, [expected]);
    assert.deepEqual(JSON.parse(history[1].tool_calls[0].function.arguments), expected);
  });
}

const CALL_PART = { type: 'tool_call', name: 'act', arguments: {} };
for (const [name, parts, code] of [
  ['has no finish part', [createTextPart('Partial'), CALL_PART], 'incomplete_reply'],
  ['is empty', [FINISH_PART], 'malformed_reply'],
  ['reaches the output limit', [createTextPart('Partial'), { ...FINISH_PART, reason: 'length' }], 'truncated'],
  ['is refused', [CALL_PART, { ...FINISH_PART, reason: 'refused' }], 'refused'],
  ['has an unknown finish reason', [CALL_PART, { ...FINISH_PART, reason: 'other' }], 'malformed_reply'],
  ['is filtered', [CALL_PART, { ...FINISH_PART, reason: 'content_filter' }], 'refused'],
  ['has an unknown part', [{ type: 'text_delta', text: 'a' }, FINISH_PART], 'malformed_reply'],
  ['has a bare string', ['Hello', FINISH_PART], 'malformed_reply'],
  ['has a null part', [null, FINISH_PART], 'malformed_reply'],
  ['is over 32 MiB', Array(33).fill(createTextPart('x'.repeat(2 ** 20))), 'reply_too_large'],
]) {
  test(`a response that ${name} ends as ${code}, and runs no tool`, async () => {
    const { executedCalls, tools } = createSpySuite();
    const result = await runOnce({ provider: createScriptedProvider(parts), tools });
    assert.deepEqual([getOutcome(result), executedCalls], [{ code }, []]);
  });
}

for (const [message, fields, code, attemptCount] of [
  ['Busy', { status: 503 }, 'server_error', 2],
  ['Slow down', { status: 429 }, 'rate_limited', 2],
  ['No credit', { status: 429, code: 'insufficient_quota' }, 'quota_exhausted', 1],
  ['No', { status: 401 }, 'authentication', 1],
  ['prompt is too long', { status: 400 }, 'context_overflow', 1],
  ['A bug', {}, 'server_error', 1],
  ['Flaky', { retryable: true }, 'server_error', 2],
  ['Final', { status: 503, retryable: false }, 'server_error', 1],
]) {
  test(`a thrown "${message}" with ${JSON.stringify(fields)} is ${code} after ${attemptCount} of 2 attempts`, async () => {
    const thrownError = createError(message, { ...fields, retryAfterMs: 0 });
    const provider = createScriptedProvider([thrownError]);
    const { cause } = await runOnce({ provider, maxRetries: 1 });
    assert.deepEqual([cause.code, cause.status, provider.requests.length], [code, fields.status, attemptCount]);
    assert.equal(cause.cause, thrownError);
  });
}

test('an error thrown after text was emitted is retried', async () => {
  const provider = createScriptedProvider(
    [createTextPart('Partial'), createError('Busy', { status: 503, retryAfterMs: 0 })],
    HELLO_PARTS,
  );
  const { result } = await runWithEvents({ provider, maxRetries: 1 });
  assert.deepEqual([getOutcome(result), provider.requests.length], [{ content: 'Hello' }, 2]);
});

test('a custom provider can fall back, and be a fallback', async (t) => {
  const { settings } = await startModelServer(t, [createTextResponse('Served'), createErrorReply(503)]);
  const failingProvider = createScriptedProvider([createError('Busy', { status: 503 })]);
  assert.deepEqual(getOutcome(await runOnce({ provider: failingProvider, fallbacks: [settings] })), {
    content: 'Served',
  });
  const provider = createScriptedProvider(HELLO_PARTS);
  assert.deepEqual(getOutcome(await runOnce({ ...settings, fallbacks: [{ provider }] })), { content: 'Hello' });
  assert.equal(provider.requests[0].model, 'custom-model');
});

for (const [name, code, options, cancelsRun] of [
  ['a stall', 'stream_stalled', { idleTimeoutMs: 500 }, false],
  ['a cancelled run', 'aborted', {}, true],
]) {
  test(`${name} aborts the signal and closes the generator`, async () => {
    const { promise: closed, resolve: resolveClosed } = Promise.withResolvers();
    async function* stream({ signal }) {
      try {
        yield createTextPart('Partial');
        if (!signal.aborted) await once(signal, 'abort');
        yield createTextPart('Late');
      } finally {
        resolveClosed();
      }
    }
    const runStream = createAgentWithEnv({}, { provider: { stream }, model: 'custom-model', ...options }).stream('Hi');
    for await (const { type } of runStream) {
      if (cancelsRun && type === 'stream') break;
    }
    assert.deepEqual(getOutcome(await runStream.result), { code });
    await closed;
  });
}

test('nothing is read after the finish part, and the generator is closed', async () => {
  const { promise: closed, resolve: resolveClosed } = Promise.withResolvers();
  function* stream() {
    try {
      yield* [...HELLO_PARTS, createTextPart('More')];
    } finally {
      resolveClosed();
    }
  }
  assert.deepEqual(getOutcome(await runOnce({ provider: { stream }, model: 'custom-model' })), { content: 'Hello' });
  await closed;
});

test('a custom provider can be the default provider', async (t) => {
  t.after(() => setDefaultProvider(null));
  setDefaultProvider(createScriptedProvider(HELLO_PARTS));
  assert.deepEqual(getOutcome(await runOnce({})), { content: 'Hello' });
});

for (const [name, provider, message] of [
  ['stream()', { model: 'custom-model' }, /stream/],
  ['a model', { stream: () => HELLO_PARTS }, /`model` is required/],
]) {
  test(`a provider without ${name} is a ConfigError`, () => {
    assert.throws(() => createAgentWithEnv({}, { provider }), { name: 'ConfigError', message });
  });
}
