// Mounting the handler, and its streams on slow and idle connections.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { toNodeListener } from 'coderun-agent/server';
import express from 'express';
import { waitUntil } from '../support/async.mjs';
import { startLoopbackServer } from '../support/http.mjs';
import { createRuntimeFixture } from '../support/runtime.mjs';
import {
  createClient,
  createHandlerFixture,
  createPausedModel,
  joinTextDeltas,
  readEvents,
  readUntilEvent,
} from '../support/service.mjs';
import { RUN_REQUEST, readAllEvents } from './support.mjs';

const HEADERS = { 'content-type': 'application/json', 'x-user': 'ada' };

/** Calls the handler without a socket. The method is POST if there is a `body`. */
function callHandler({ handler, origin }, path, body) {
  const init = body ? { method: 'POST', body: JSON.stringify(body) } : {};
  return handler(new Request(origin + path, { headers: HEADERS, ...init }));
}

test('the base path is detected by default, and matched exactly with basePath', async (t) => {
  const getStatuses = (api, ...paths) => Promise.all(paths.map(async (path) => (await callHandler(api, path)).status));
  const defaultApi = await createHandlerFixture(t, ['Hello.']);
  await readAllEvents(defaultApi.send('/runs', { ...RUN_REQUEST, runId: 'chat' }));
  assert.deepEqual(await getStatuses(defaultApi, '/sessions', '/v1/agent/sessions', '/api/runs/chat'), [200, 200, 200]);
  assert.deepEqual(await getStatuses(defaultApi, '/', '/api/runs/', '/runs/chat/x', '/console'), [404, 404, 404, 404]);
  const basePathApi = await createHandlerFixture(t, [], { basePath: '/chat/v1', console: true });
  assert.deepEqual(await getStatuses(basePathApi, '/chat/v1/sessions', '/chat/v1/console'), [200, 200]);
  assert.deepEqual(await getStatuses(basePathApi, '/sessions', '/chat/v11/sessions'), [404, 404]);
});

for (const [name, parsers] of Object.entries({
  'without a body parser': [],
  'after express.json()': [express.json()],
  'after express.raw()': [express.raw({ type: '*/*' })],
  'after a parser of other types': [express.urlencoded()],
})) {
  test(`Express: ${name}`, async (t) => {
    const mount = (handler) => express().use('/api', ...parsers, toNodeListener(handler));
    const api = await createHandlerFixture(t, ['Hello there.'], { mount, maxBodyBytes: 1000 });
    const chat = api.createChat();
    await chat.sendMessage({ text: 'Hi.' });
    assert.deepEqual(chat.partSummaries, ['Hello there.']);
    assert.equal((await api.post(`/runs/${chat.lastMessage.id}/cancel`, '')).status, 409);
    assert.equal((await api.post('/runs', { input: 'x'.repeat(1000) })).status, 413);
  });
}

test('the server keeps serving after a malformed or aborted request', async (t) => {
  const api = await createHandlerFixture(t, []);
  const sendRawRequest = (head) =>
    connect(new URL(api.origin).port, '127.0.0.1').end(`${head}\r\nconnection: close\r\n\r\n`);
  assert.match(await text(sendRawRequest('GET /sessions HTTP/1.1\r\nhost: [')), /^HTTP\/1.1 400/);
  assert.match(await text(sendRawRequest('TRACE /sessions HTTP/1.1\r\nhost: localhost')), /^HTTP\/1.1 400/);
  const postHead = 'POST /runs HTTP/1.1\r\nhost: localhost\r\nx-user: ada\r\ncontent-type: application/json';
  await once(sendRawRequest(`${postHead}\r\ncontent-length: 50`).resume(), 'close');
  assert.deepEqual([await api.get('/sessions'), api.errors], [{ status: 200, body: [] }, []]);
});

test('an idle stream receives keep-alive comments', async (t) => {
  t.mock.timers.enable({ apis: ['setInterval'] });
  const { config, finish } = createPausedModel();
  const response = await (await createHandlerFixture(t, [], { config })).send('/runs', RUN_REQUEST);
  t.mock.timers.tick(15_000);
  finish();
  assert.match(await response.text(), /^: keep-alive\n\n.*response\.completed/ms);
});

test("a stalled client's iterator is released without blocking the run, and the client later receives each event once", async (t) => {
  const deltas = Array.from({ length: 6000 }, (_, index) => `${index} `);
  let readCount = 0;
  let isReleased = false;
  function instrumentStream(stream) {
    const source = stream[Symbol.asyncIterator]();
    const iterator = {
      async next() {
        const result = await source.next();
        readCount += 1;
        return result;
      },
      async return() {
        const result = await source.return();
        isReleased = true;
        return result;
      },
    };
    return Object.assign(stream, { [Symbol.asyncIterator]: () => iterator });
  }
  const runtimeFixture = createRuntimeFixture(t);
  async function openRuntime(...settings) {
    const runtime = await runtimeFixture.openRuntime(...settings);
    const asClient = Symbol.for('coderun-agent.asClient');
    function createClientView(...args) {
      const view = runtime[asClient](...args);
      return { ...view, agent: { ...view.agent, stream: (request) => instrumentStream(view.agent.stream(request)) } };
    }
    return { ...runtime, [asClient]: createClientView };
  }
  const api = await createHandlerFixture(t, [{ text: deltas }], { runtimeFixture: { ...runtimeFixture, openRuntime } });
  const response = await callHandler(api, '/runs', RUN_REQUEST);
  await waitUntil(async () => isReleased && (await api.get('/runs/r1')).body.status === 'completed');
  assert.ok(readCount < deltas.length / 4, `${readCount} events were consumed for a client that read none.`);

  const events = await readAllEvents(response);
  assert.deepEqual([joinTextDeltas(events), events.at(-1).eventType], [deltas.join(''), 'response.completed']);
});

test('toNodeListener applies backpressure to a response body, and cancels it on disconnect', async (t) => {
  let nodeResponse;
  let isCancelled = false;
  let pullCountUnderBackpressure = 0;
  const chunk = new Uint8Array(1024 * 1024);
  const body = {
    pull(controller) {
      if (nodeResponse.writableNeedDrain) pullCountUnderBackpressure++;
      controller.enqueue(chunk);
    },
    cancel() {
      isCancelled = true;
    },
  };
  const listener = toNodeListener(async () => new Response(new ReadableStream(body, { highWaterMark: 0 })));
  const { origin } = await startLoopbackServer(t, (request, response) => {
    nodeResponse = response;
    listener(request, response);
  });
  const response = await createClient(origin).send('/');
  await waitUntil(() => nodeResponse.writableNeedDrain);
  await response.body.cancel();
  await waitUntil(() => isCancelled);
  assert.equal(pullCountUnderBackpressure, 0);
});

test('a text delta is sent before the response is complete', async (t) => {
  const { config, finish } = createPausedModel();
  const stream = readEvents(callHandler(await createHandlerFixture(t, [], { config }), '/runs', RUN_REQUEST));
  assert.equal((await readUntilEvent(stream, 'response.output_text.delta')).data.delta, 'One ');
  finish();
  await readUntilEvent(stream, 'response.completed');
});

test('concurrent streams each receive their own complete text in order', async (t) => {
  const getExpectedText = (input) => `${input} `.repeat(30);
  const api = await createHandlerFixture(t, ({ messages }) => getExpectedText(messages.at(-1).content));
  const inputs = Array.from({ length: 60 }, (_, index) => `client${index}`);
  const streams = await Promise.all(inputs.map((input) => readAllEvents(callHandler(api, '/runs', { input }))));
  assert.deepEqual(streams.map(joinTextDeltas), inputs.map(getExpectedText));
});
