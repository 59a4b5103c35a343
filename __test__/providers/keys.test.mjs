import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';

import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { createAgentWithEnv, createSpySuite, getOutcome, runOnce } from '../support/outcomes.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';
import {
  PROTOCOLS,
  createErrorReply,
  createEventStream,
  createTextStream,
  startProtocolServer,
} from '../support/streams.mjs';

const KEY = 'Zq7Wv9Xk2Jp4/Hm6+Rt8Yb3Nc5Ld1Fg0';

const KEY_SUBSTRING_LENGTH = 8;

/** Asserts that no substring of `key` with `KEY_SUBSTRING_LENGTH` characters occurs in `value`, at any depth. */
function assertRedacted(value, key = KEY) {
  const serialized = inspect(value, { depth: null, showHidden: true, maxStringLength: null, maxArrayLength: null });
  for (let offset = 0; offset + KEY_SUBSTRING_LENGTH <= key.length; offset++) {
    const substring = key.slice(offset, offset + KEY_SUBSTRING_LENGTH);
    assert.ok(!serialized.includes(substring), `The value contains the key substring "${substring}".`);
  }
}

/** Runs an agent, and returns its result, events, logs and records, and the agent as an object and as JSON. */
async function collectRunOutputs(config, variables = {}) {
  const events = [];
  const logs = [];
  const records = [];
  const agent = createAgentWithEnv(variables, config);
  const result = await agent.run('Hi', {
    onEvent: (event) => events.push(event),
    logger: { log: (line) => logs.push(line) },
    record: { sink: (record) => records.push(record), includePromptText: true },
  });
  assert.equal(records.length, 1);
  return { result, events, logs, records, agent, json: JSON.stringify(agent) };
}

const createEchoReply = ({ url, headers }) => createErrorReply(503, JSON.stringify({ url, headers }));

for (const protocol of PROTOCOLS) {
  const errorBody = { error: { message: `Bad key ${KEY}` } };
  for (const [name, reply] of [
    ['an error that echoes the request', createEchoReply],
    ['an error inside a stream', createEventStream(protocol.startEvents, errorBody)],
    ['an error with status 200', createJsonReply(200, errorBody)],
    ['an HTML page', { chunks: [`<p>${KEY}</p>`] }],
  ]) {
    test(`${protocol.provider}: the key is redacted in ${name}`, async (t) => {
      const { settings } = await startProtocolServer(t, protocol, [reply]);
      const outputs = await collectRunOutputs({ ...settings, apikey: KEY, fallbacks: [{ model: 'fallback' }] });
      assert.match(outputs.result.error, /\[redacted\]/i);
      assertRedacted(outputs);
    });
  }
}

const URL_ENCODED_KEY = encodeURIComponent(KEY);
for (const [name, createConfigAndEnv, secret] of [
  ['the environment', (origin) => [{}, { OPENAI_API_KEY: KEY, OPENAI_BASE_URL: origin }]],
  ['an Authorization header', () => [{ headers: { Authorization: `Bearer ${KEY}` } }]],
  ["a gateway's header", () => [{ headers: { 'X-Gateway-Token': KEY } }]],
  ["the base URL's query", (origin) => [{ baseurl: `${origin}/v1?key=${URL_ENCODED_KEY}` }]],
  [
    "the base URL's userinfo",
    (origin) => [{ baseurl: origin.replace('//', `//me:${URL_ENCODED_KEY}@`) }],
    btoa(`me:${KEY}`),
  ],
  ['a fallback', () => [{ fallbacks: [{ apikey: KEY }] }]],
]) {
  test(`a key from ${name} is redacted, also in retry events`, async (t) => {
    const { settings, origin } = await startModelServer(t, [createEchoReply]);
    const [config, variables] = createConfigAndEnv(origin);
    const outputs = await collectRunOutputs({ ...settings, maxRetries: 1, ...config }, variables);
    assertRedacted(outputs, secret);
    assert.match(outputs.result.error, /\[redacted\]/i);
  });
}

for (const [name, createReply] of [
  ['an error', (text) => createErrorReply(400, text)],
  ['an error inside a stream', (text) => createEventStream({ error: { message: text } })],
  ['an HTML page', (text) => ({ chunks: [`<p>${text}`] })],
]) {
  test(`truncating ${name} leaves no part of the key`, async (t) => {
    for (const prefixLength of [0, 8, 16, 24]) {
      const { settings } = await startModelServer(t, [createReply('.'.repeat(prefixLength) + `${KEY} `.repeat(50))]);
      assertRedacted(await runOnce({ ...settings, apikey: KEY }));
    }
  });
}

test('a key that a tool prints is redacted in logs and records', async (t) => {
  const { settings } = await startModelServer(t, [
    createToolCallResponse(['act', { note: KEY }]),
    createTextResponse(`It is ${KEY}`),
  ]);
  const { logs, records } = await collectRunOutputs({
    ...settings,
    apikey: KEY,
    tools: createSpySuite(`A=${KEY}`).tools,
  });
  assertRedacted({ logs, records });
});

test('an active stream object does not expose the key', async (t) => {
  const { settings } = await startModelServer(t, [createTextResponse('Hello')]);
  const runStream = createAgentWithEnv({}, settings).stream('Hi', { apikey: KEY });
  assertRedacted(runStream);
  assertRedacted(await runStream.result);
});

for (const [name, config] of [
  ['a key with a line break', { apikey: `${KEY}\nmore` }],
  ['a key of the wrong type', { apikey: [KEY] }],
  ['two different keys', { apikey: KEY, apiKey: `${KEY}2` }],
  ['a misspelt key option', { api_key: KEY }],
  ['headers as text', { headers: `Authorization: ${KEY}` }],
  ['a header of the wrong type', { headers: { authorization: KEY, 'x-count': {} } }],
  ['an invalid base URL', { baseurl: `127.0.0.1/?key=${KEY}` }],
  ['a fallback that is not in an array', { fallbacks: { apikey: KEY } }],
]) {
  test(`the error for ${name} does not quote the key`, async (t) => {
    const { settings } = await startModelServer(t, []);
    assert.throws(
      () => createAgentWithEnv({}, { ...settings, ...config }),
      (error) => {
        assertRedacted(error);
        return error.name === 'ConfigError';
      },
    );
  });
}

for (const protocol of PROTOCOLS) {
  test(`${protocol.provider}: no redirect to another origin is followed`, async (t) => {
    const otherServer = await startModelServer(t, [createTextStream(protocol, 'Elsewhere')]);
    for (const status of [301, 302, 303, 307, 308]) {
      const headers = { location: `${otherServer.origin}/v2?key=${KEY}` };
      const { settings } = await startProtocolServer(t, protocol, [{ status, headers }]);
      const { cause } = await runOnce({ ...settings, apikey: KEY });
      assert.deepEqual([cause.code, cause.status], ['endpoint_not_found', status]);
      assert.ok(cause.message.startsWith(`The server redirects to ${otherServer.origin}/v2, `), cause.message);
    }
    assert.deepEqual(otherServer.requests, []);
  });
}

for (const status of [307, 308]) {
  test(`a ${status} within the origin is followed, with the key and the body`, async (t) => {
    const { settings, requests } = await startModelServer(t, [
      { status, headers: { location: '/moved' } },
      createTextResponse('Here'),
    ]);
    assert.deepEqual(getOutcome(await runOnce({ ...settings, apikey: KEY })), { content: 'Here' });
    const { url, headers, text } = requests[1];
    assert.deepEqual([url, headers.authorization, text], ['/moved', `Bearer ${KEY}`, requests[0].text]);
  });
}

test('a redirect within the origin does not permit a second redirect to another origin', async (t) => {
  const otherServer = await startModelServer(t, [createTextResponse('Elsewhere')]);
  const redirects = ['/moved', otherServer.origin].map((location) => ({ status: 307, headers: { location } }));
  const { settings } = await startModelServer(t, redirects);
  const result = await runOnce(settings);
  assert.deepEqual([getOutcome(result), otherServer.requests], [{ code: 'endpoint_not_found' }, []]);
});

test('a redirect loop ends after five redirects', async (t) => {
  const { settings, requests } = await startModelServer(t, [{ status: 307, headers: { location: '/again' } }]);
  const result = await runOnce(settings);
  assert.deepEqual([getOutcome(result), requests.length], [{ code: 'endpoint_not_found' }, 6]);
});
