import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { createSpySuite, getOutcome, runOnce } from '../support/outcomes.mjs';
import { formatSse, startModelServer } from '../support/server.mjs';
import { PROTOCOLS, createEventStream, createTextStream, startProtocolServer } from '../support/streams.mjs';

const ONE_MIB_TEXT = 'x'.repeat(2 ** 20);
const createNestedJson = (depth) => `${'{"a":'.repeat(depth)}1${'}'.repeat(depth)}`;
const [CHAT_PROTOCOL] = PROTOCOLS;

for (const [name, chunks] of [
  ['one line', ['data: "', ...Array(33).fill(ONE_MIB_TEXT)]],
  ['an event of many lines', Array(33).fill(`data: ${ONE_MIB_TEXT}\n`)],
  ['a JSON document', ['{"a":"', ...Array(34).fill(ONE_MIB_TEXT)]],
  ['the text of many events', Array(33).fill(formatSse(CHAT_PROTOCOL.createTextEvent(ONE_MIB_TEXT)))],
]) {
  test(`over 32 MiB in ${name} is reply_too_large, and closes the connection without a retry`, async (t) => {
    const { settings, requests } = await startModelServer(t, [{ chunks, end: 'hang' }]);
    const result = await runOnce({ ...settings, maxRetries: 1 });
    assert.deepEqual([getOutcome(result), requests.length], [{ code: 'reply_too_large' }, 1]);
    assert.match(result.error, /32 MiB/);
    await requests[0].closed;
  });
}

test('an unterminated error body is truncated', async (t) => {
  const { settings } = await startModelServer(t, [{ status: 400, chunks: [ONE_MIB_TEXT], end: 'hang' }]);
  const result = await runOnce(settings);
  assert.deepEqual([getOutcome(result), result.error.length < 1000], [{ code: 'bad_request' }, true]);
});

test('an error whose body never ends is still classified by its status', async (t) => {
  const { settings } = await startModelServer(t, [{ status: 401, chunks: ['{"error":"No."}'], end: 'hang' }]);
  assert.deepEqual(getOutcome(await runOnce({ ...settings, idleTimeoutMs: 2000 })), { code: 'authentication' });
});

test('a response of over 4,096 parts is reply_too_large, and none of its calls runs', async (t) => {
  const { settings } = await startModelServer(t, [
    { chunks: [createToolCallResponse(...Array(4097).fill(['act'])).chunks.join('')] },
  ]);
  const { executedCalls, tools } = createSpySuite();
  const result = await runOnce({ ...settings, tools });
  assert.deepEqual([getOutcome(result), executedCalls], [{ code: 'reply_too_large' }, []]);
});

for (const protocol of PROTOCOLS) {
  const { provider, startEvents, createCallEvents, endEvents } = protocol;
  const startServerWithCall = (t, args) =>
    startProtocolServer(t, protocol, [
      createEventStream(startEvents, createCallEvents(args), endEvents),
      createTextStream(protocol, 'Done'),
    ]);

  test(`${provider}: an event of 2 MiB is parsed`, async (t) => {
    const { settings } = await startProtocolServer(t, protocol, [
      createTextStream(protocol, ONE_MIB_TEXT + ONE_MIB_TEXT),
    ]);
    const result = await runOnce(settings);
    assert.equal(result.content.length, 2 * ONE_MIB_TEXT.length);
  });

  test(`${provider}: arguments nested 100 deep reach the tool`, async (t) => {
    const { settings } = await startServerWithCall(t, createNestedJson(100));
    const { executedCalls, tools } = createSpySuite();
    const result = await runOnce({ ...settings, tools });
    assert.deepEqual([getOutcome(result), executedCalls], [{ content: 'Done' }, [JSON.parse(createNestedJson(100))]]);
  });

  test(`${provider}: arguments nested 50,000 deep never reach the tool`, async (t) => {
    const { settings } = await startServerWithCall(t, createNestedJson(50_000));
    const { executedCalls, tools } = createSpySuite();
    const expected = provider === 'gemini' ? { code: 'malformed_reply' } : { content: 'Done' };
    const result = await runOnce({ ...settings, tools });
    assert.deepEqual([getOutcome(result), executedCalls], [expected, []]);
  });

  test(`${provider}: an error nested 50,000 deep fails with a provider error code`, async (t) => {
    const body = `{"error":${createNestedJson(50_000)}}`;
    const { settings } = await startProtocolServer(t, protocol, [
      createEventStream(startEvents, body, endEvents),
      { status: 400, chunks: [body] },
    ]);
    assert.deepEqual(getOutcome(await runOnce(settings)), { code: 'malformed_reply' });
    assert.deepEqual(getOutcome(await runOnce(settings)), { code: 'bad_request' });
  });
}

test('structured output nested 50,000 deep fails schema validation', async (t) => {
  const { settings } = await startModelServer(t, [createTextResponse(createNestedJson(50_000))]);
  const result = await runOnce(
    { ...settings, outputSchema: { type: 'object' }, maxOutputRetries: 0 },
    { onEvent() {} },
  );
  assert.deepEqual(getOutcome(result), { code: 'schema_validation_failed' });
});
