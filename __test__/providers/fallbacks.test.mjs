import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createStreamedResponse, createTextResponse, createToolCallResponse, formatDelta } from '../support/chat.mjs';
import { createAgentWithEnv, createSpySuite, getOutcome, runOnce, runWithEvents } from '../support/outcomes.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';
import { PROTOCOLS, createErrorReply, createTextStream, startProtocolServer } from '../support/streams.mjs';

const FALLBACKS = [{ model: 'fallback' }];
const getRequestedModels = (requests) => requests.map(({ body }) => body.model);
const INTERRUPTED_RESPONSE = { chunks: [formatDelta({ content: 'Partial' })] };

for (const [code, failedReply, attemptCount] of [
  ['server_error', createErrorReply(503), 2],
  ['rate_limited', createErrorReply(429), 2],
  ['rate_limited', createJsonReply(429, {}, { 'retry-after': '3600' }), 1],
  ['incomplete_reply', INTERRUPTED_RESPONSE, 2],
  ['authentication', createErrorReply(401), 1],
  ['quota_exhausted', createErrorReply(402), 1],
  ['model_not_found', createErrorReply(404, 'No such model'), 1],
  ['endpoint_not_found', createErrorReply(404), 1],
  ['context_overflow', createErrorReply(400, 'prompt is too long'), 1],
]) {
  test(`${code} falls back to the next model after ${attemptCount} of 2 attempts`, async (t) => {
    const { settings, requests } = await startModelServer(t, [
      ({ body }) => (body.model === 'fallback' ? createTextResponse('Recovered') : failedReply),
    ]);
    const { result, getEvents } = await runWithEvents({ ...settings, maxRetries: 1, fallbacks: FALLBACKS });
    assert.deepEqual(getOutcome(result), { content: 'Recovered' });
    assert.deepEqual(getRequestedModels(requests), [...Array(attemptCount).fill('test-model'), 'fallback']);
    assert.deepEqual(
      getEvents('fallback').map((event) => [event.from, event.to, event.code]),
      [['test-model', 'fallback', code]],
    );
    assert.deepEqual(getEvents('error'), []);
  });
}

for (const [name, failedReply, code] of [
  ['a bad request', createErrorReply(400), 'bad_request'],
  ['a refusal', createStreamedResponse([], { finish: 'content_filter' }), 'refused'],
  ['a truncated response', createStreamedResponse([{ content: 'Partial' }], { finish: 'length' }), 'truncated'],
]) {
  test(`${name} does not fall back`, async (t) => {
    const { settings, requests } = await startModelServer(t, [failedReply, createTextResponse('Recovered')]);
    const { result } = await runWithEvents({ ...settings, fallbacks: FALLBACKS });
    assert.deepEqual([getOutcome(result), requests.length], [{ code }, 1]);
  });
}

test('text that was not emitted to a listener does not prevent a fallback', async (t) => {
  const { settings } = await startModelServer(t, [INTERRUPTED_RESPONSE, createTextResponse('Recovered')]);
  assert.deepEqual(getOutcome(await runOnce({ ...settings, fallbacks: FALLBACKS })), { content: 'Recovered' });
});

test("an earlier response's text does not prevent a fallback", async (t) => {
  const textAndCallResponse = { chunks: [...INTERRUPTED_RESPONSE.chunks, ...createToolCallResponse(['act']).chunks] };
  const { settings } = await startModelServer(t, [
    textAndCallResponse,
    createErrorReply(503),
    createTextResponse('Recovered'),
  ]);
  const { result } = await runWithEvents({ ...settings, tools: createSpySuite().tools, fallbacks: FALLBACKS });
  assert.deepEqual(getOutcome(result), { content: 'Recovered' });
});

test('models are tried in order, each with its own retries, and the last error is reported', async (t) => {
  const { settings, requests } = await startModelServer(t, [({ body }) => createErrorReply(503, body.model)]);
  const result = await runOnce({
    ...settings,
    maxRetries: 1,
    fallbacks: [{ model: 'b', maxRetries: 0 }, { model: 'c' }],
  });
  assert.deepEqual(getRequestedModels(requests), ['test-model', 'test-model', 'b', 'c', 'c']);
  assert.equal(result.error, 'The provider answered 503: c');
});

test('a run keeps using its fallback, and the next run starts with the primary model', async (t) => {
  const { settings, requests } = await startModelServer(t, [
    createErrorReply(503),
    createToolCallResponse(['act']),
    createTextResponse('Done'),
  ]);
  const agent = createAgentWithEnv({}, { ...settings, tools: createSpySuite().tools, fallbacks: FALLBACKS });
  await agent.run('Hi');
  await agent.run('Hi');
  assert.deepEqual(getRequestedModels(requests), ['test-model', 'fallback', 'fallback', 'test-model']);
});

for (const protocol of PROTOCOLS) {
  test(`a fallback on ${protocol.provider} gets the tool's result, and the tool does not run again`, async (t) => {
    const primaryServer = await startModelServer(t, [createToolCallResponse(['act']), createErrorReply(503)]);
    const fallbackServer = await startProtocolServer(t, protocol, [createTextStream(protocol, 'Recovered')]);
    const { executedCalls, tools } = createSpySuite('the-result');
    const result = await runOnce({ ...primaryServer.settings, tools, fallbacks: [fallbackServer.settings] });
    assert.deepEqual([getOutcome(result), executedCalls], [{ content: 'Recovered' }, [{}]]);
    assert.deepEqual(fallbackServer.requests[0].text.match(/the-result/g), ['the-result']);
  });
}

const PRIMARY_SETTINGS = { apikey: 'primary-key', headers: { 'x-team': 'blue' }, temperature: 0.5 };
const getInheritedValues = ({ headers, body }) => [headers.authorization, headers['x-team'], body.temperature];

test('a fallback on the same host inherits the key, headers and settings', async (t) => {
  const { settings, requests } = await startModelServer(t, [createErrorReply(503), createTextResponse('Recovered')]);
  await runOnce({ ...settings, ...PRIMARY_SETTINGS, fallbacks: FALLBACKS });
  assert.deepEqual(getInheritedValues(requests[1]), ['Bearer primary-key', 'blue', 0.5]);
});

for (const optionName of ['baseurl', 'baseUrl', 'baseURL']) {
  test(`a fallback with another host as \`${optionName}\` inherits no key or header`, async (t) => {
    const primaryServer = await startModelServer(t, [createErrorReply(503)]);
    const fallbackServer = await startModelServer(t, [createTextResponse('Recovered')]);
    await runOnce({
      ...primaryServer.settings,
      ...PRIMARY_SETTINGS,
      fallbacks: [{ [optionName]: fallbackServer.settings.baseurl }],
    });
    assert.deepEqual(getInheritedValues(fallbackServer.requests[0]), [undefined, undefined, 0.5]);
  });
}

test("a fallback's key is not sent to the `baseurl` of a run on another host", async (t) => {
  const primaryServer = await startModelServer(t, [createErrorReply(503)]);
  const otherServer = await startModelServer(t, [createErrorReply(503)]);
  const config = { ...primaryServer.settings, fallbacks: [{ model: 'fallback', apikey: 'fallback-key' }] };
  await runOnce(config, { baseurl: otherServer.settings.baseurl });
  assert.deepEqual(
    otherServer.requests.flatMap(({ headers }) => headers.authorization ?? []),
    [],
  );
});

test("a fallback's response is charged at its own price", async (t) => {
  const { settings } = await startModelServer(t, [createErrorReply(503), createTextResponse('Recovered')]);
  const fallback = { model: 'fallback', pricing: { input: 1e6, output: 2e6 } };
  const { usage } = await runOnce({ ...settings, pricing: { input: 1, output: 1 }, fallbacks: [fallback] });
  assert.equal(usage.cost_usd, 20);
});

for (const [name, fallback, message] of [
  ['a misspelt option', { modle: 'fallback' }, /modle/],
  ['an unknown provider', { provider: 'nobody' }, /nobody/],
  ['nested fallbacks', { model: 'fallback', fallbacks: FALLBACKS }, /fallbacks/],
]) {
  test(`a fallback with ${name} is a ConfigError`, async (t) => {
    const { settings } = await startModelServer(t, []);
    assert.throws(() => createAgentWithEnv({}, { ...settings, fallbacks: [fallback] }), {
      name: 'ConfigError',
      message,
    });
  });
}
