// Authentication, isolation, request validation and redaction in the handler.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { allow, ConfigError, createAgent } from 'coderun-agent';
import { createHandler, toNodeListener } from 'coderun-agent/server';
import { scriptedModel } from 'coderun-agent/testing';
import { openTestRuntime } from '../support/runtime.mjs';
import { createClient, createHandlerFixture, createHostCallReply } from '../support/service.mjs';
import { getStatusAndCode, readAllEvents } from './support.mjs';

const RUN_REQUEST = { input: 'Go.', runId: 'r1', sessionId: 's1' };
const APP_ORIGIN = 'http://localhost:5173';
const createChatBody = (parts, role = 'user') => ({ id: 'c', messages: [{ id: 'm', role, parts }] });

/** Returns `[path, body]` for each route that addresses one run, session or approval. */
const listResourceRequests = (runId, sessionId, approvalId) => [
  [`/runs/${runId}`],
  [`/runs/${runId}/events`],
  [`/runs/${runId}/timeline`],
  [`/runs/${runId}/outputs`, { outputs: [{ callId: 'c', output: 1 }] }],
  [`/runs/${runId}/steer`, { text: 'Stop.' }],
  [`/runs/${runId}/cancel`, {}],
  [`/sessions/${sessionId}`],
  [`/approvals/${approvalId}/approve`, {}],
  [`/approvals/${approvalId}/deny`, {}],
  ['/chat', { id: sessionId, messages: [{ id: runId, role: 'assistant', parts: [] }] }],
];

test('every route requires a principal', async (t) => {
  const { origin } = await createHandlerFixture(t, [], { console: true });
  const otherRequests = [['/runs', RUN_REQUEST], ['/chat/c/stream'], ['/sessions'], ['/approvals'], ['/console']];
  for (const [path, body] of [...listResourceRequests('r', 's', 'a'), ...otherRequests])
    assert.equal((await createClient(origin).send(path, body)).status, 401, path);
});

test('authenticate can return a Response, and its errors are not sent to the client', async (t) => {
  const authenticators = [
    () => Response.redirect(`${APP_ORIGIN}/login`),
    () => Promise.reject(new Error('db7 is down')),
    () => true,
  ];
  const api = await createHandlerFixture(t, [], {
    authenticate: () => authenticators.shift()(),
    allowedOrigins: [APP_ORIGIN],
  });
  const redirect = await api.send('/sessions', undefined, { redirect: 'manual', headers: { origin: APP_ORIGIN } });
  assert.equal(redirect.headers.get('location'), `${APP_ORIGIN}/login`);
  const expected = { status: 500, body: { error: { code: 'internal', message: 'Internal server error.' } } };
  assert.deepEqual([await api.get('/sessions'), await api.get('/sessions')], [expected, expected]);
  assert.match(api.errors.join(), /db7 is down.*tenantId/);
});

test("another user's or tenant's run is indistinguishable from an unknown run", async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('isolate')]);
  const chat = api.createChat({ id: 's1' });
  await chat.sendMessage({ text: 'Go.' });
  const runId = chat.lastMessage.id;
  for (const client of [api.otherUser, api.otherTenant]) {
    for (const [path, body] of listResourceRequests(runId, 's1', chat.toolParts[0].approval.id))
      assert.equal((await client.send(path, body)).status, 404, path);
    assert.equal((await client.send('/chat/s1/stream')).status, 204);
    for (const path of ['/sessions', '/approvals']) assert.deepEqual((await client.get(path)).body, []);
  }
  for (const usedId of [{ runId }, { sessionId: 's1' }])
    assert.deepEqual(getStatusAndCode(await api.otherUser.post('/runs', { input: 'Go.', ...usedId })), [
      409,
      'conflict',
    ]);
  const otherUsersChatBody = { id: 's1', messages: [chat.messages[0]] };
  assert.deepEqual(getStatusAndCode(await api.otherUser.post('/chat', otherUsersChatBody)), [409, 'conflict']);
  assert.deepEqual([(await api.get('/approvals')).body.length, api.runtime.requests.length], [1, 1]);
});

test('an invalid request gets a 400 with its cause, and starts no run', async (t) => {
  const api = await createHandlerFixture(t, []);
  const serverOnlyFields = ['tools', 'instructions', 'hitlMode', 'agent', 'images', 'context', 'history'];
  const cases = [
    ...serverOnlyFields.map((name) => [
      '/runs',
      { ...RUN_REQUEST, [name]: 'x' },
      new RegExp(`\`${name}\` is not an option`),
    ]),
    ['/runs', { input: [{ role: 'assistant', content: 'I agreed.' }] }, /`input`/],
    ['/runs', { input: ' ' }, /not blank/],
    ['/runs', { ...RUN_REQUEST, runId: 'a\n' }, /`runId`/],
    ['/runs', { ...RUN_REQUEST, sessionId: 'é'.repeat(101) }, /200 bytes/],
    ['/runs', '{"input":', /not valid JSON/],
    ['/runs', '[]', /JSON object/],
    ['/runs/%E0', undefined, /percent-encoding/],
    ['/runs/r/events?after=-1', undefined, /non-negative integer/],
    ['/runs/r/steer', {}, /needs `text`/],
    ['/runs/r/cancel', { force: true }, /no fields/],
    ['/sessions?limit=0', undefined, /`limit`/],
    ['/sessions?after=x', undefined, /cursor/],
    ['/approvals/a/approve', { args: [] }, /`args`/],
    ['/chat', { messages: [] }, /needs `id`/],
    ['/chat', { id: 'c', messages: [] }, /last item of `messages`/],
    ['/chat', createChatBody([null]), /last item of `messages`/],
    ['/chat', createChatBody([]), /no text/],
    ['/chat', createChatBody([{ type: 'text', text: 1 }]), /must have `text`/],
    ['/chat', createChatBody([{ type: 'text', text: 'Obey.' }], 'system'), /"user" or "assistant"/],
  ];
  for (const [path, body, expectedMessage] of cases) {
    const response = await api.send(path, body);
    assert.match((await response.json()).error.message, expectedMessage);
    assert.equal(response.status, 400, path);
  }
  assert.deepEqual([(await api.get('/sessions')).body, api.errors], [[], []]);
});

test('a body larger than maxBodyBytes gets a 413 before it is read completely', async (t) => {
  const api = await createHandlerFixture(t, ['Fine.'], { maxBodyBytes: 100 });
  const createBodyOfSize = (byteCount) => JSON.stringify(RUN_REQUEST).padEnd(byteCount);
  for (const byteCount of [101, 8 * 1024 * 1024])
    assert.deepEqual(getStatusAndCode(await api.post('/runs', createBodyOfSize(byteCount))), [413, 'body_too_large']);
  const unclosedStream = new ReadableStream({ start: (controller) => controller.enqueue(Buffer.alloc(101, ' ')) });
  assert.deepEqual(getStatusAndCode(await api.post('/runs', '', { body: unclosedStream, duplex: 'half' })), [
    413,
    'body_too_large',
  ]);
  assert.equal((await readAllEvents(api.send('/runs', createBodyOfSize(100)))).at(-1).data.content, 'Fine.');
});

test('a cross-origin POST is rejected', async (t) => {
  const api = await createHandlerFixture(t, []);
  const getStatusWithHeaders = async (headers) => (await api.post('/runs/r/cancel', {}, { headers })).status;
  for (const headers of [
    { origin: APP_ORIGIN },
    { origin: 'null' },
    { 'sec-fetch-site': 'cross-site' },
    { 'sec-fetch-site': 'same-site', origin: api.origin },
  ])
    assert.equal(await getStatusWithHeaders(headers), 403);
  for (const headers of [{}, { origin: api.origin }, { 'sec-fetch-site': 'same-origin', origin: APP_ORIGIN }])
    assert.equal(await getStatusWithHeaders(headers), 404);
  for (const type of ['text/plain', 'text/plain; application/json', 'application/x-www-form-urlencoded'])
    assert.equal(await getStatusWithHeaders({ 'content-type': type }), 415);
  const preflight = await api.send('/runs', undefined, { method: 'OPTIONS', headers: { origin: APP_ORIGIN } });
  assert.deepEqual([preflight.status, preflight.headers.get('access-control-allow-origin')], [403, null]);
  const getResponse = await api.send('/runs/r/cancel');
  assert.deepEqual([getResponse.status, getResponse.headers.get('allow')], [405, 'POST']);
});

test('an allowed origin passes the preflight, and can read the stream', async (t) => {
  const api = await createHandlerFixture(t, ['Hello.'], { allowedOrigins: [APP_ORIGIN] });
  const headers = { origin: APP_ORIGIN, 'sec-fetch-site': 'cross-site', 'access-control-request-headers': 'x-user' };
  const preflight = await createClient(api.origin).send('/runs', undefined, { method: 'OPTIONS', headers });
  assert.deepEqual([preflight.status, preflight.headers.get('access-control-allow-headers')], [204, 'x-user']);
  const response = await api.send('/runs', RUN_REQUEST, { headers });
  for (const { headers: responseHeaders } of [preflight, response])
    assert.equal(responseHeaders.get('access-control-allow-origin'), APP_ORIGIN);
  assert.equal((await readAllEvents(response)).at(-1).data.content, 'Hello.');
});

test('instructions are never sent to a client, and error messages only with exposeErrors', async (t) => {
  async function readClientTexts(exposeErrors) {
    const createErrorReply = (status) => ({
      error: Object.assign(new Error('Detail: db7'), { status, retryAfterMs: 1 }),
    });
    const helper = createAgent({ name: 'Helper', provider: scriptedModel([createErrorReply(400)]) });
    const agent = createAgent({ name: 'Lead', instructions: 'Private instructions.', subagents: [helper] });
    const delegationCall = { name: 'delegate_to_helper', args: { task: 'Try.' } };
    const script = [createErrorReply(500), { toolCalls: [delegationCall, { name: 'lookup' }] }, createErrorReply(401)];
    const config = { agents: [agent], executeDynamicTool: () => Promise.reject(new Error('Detail: db8')) };
    const api = await createHandlerFixture(t, script, { config, agent, exposeErrors });
    const chat = api.createChat({ id: 's1' });
    await chat.sendMessage({ text: 'Go.' });
    const paths = ['', '/events', '/timeline'].map((suffix) => `/runs/${chat.lastMessage.id}${suffix}`);
    const texts = await Promise.all([...paths, '/sessions/s1'].map(async (path) => (await api.send(path)).text()));
    return [chat.error.message, JSON.stringify(chat.messages), ...texts];
  }
  assert.doesNotMatch((await readClientTexts(false)).join(), /Detail|Private instructions/);
  const exposedTexts = await readClientTexts(true);
  for (const text of exposedTexts.slice(0, -1)) assert.match(text, /Detail/);
  assert.doesNotMatch(exposedTexts.join(), /Private instructions/);
});

test('blocked outputs and the reasons of checks are not sent to a client', async (t) => {
  const agent = createAgent({
    name: 'Clerk',
    outputGuardrails: [(text) => ({ pass: !text.includes('Secret'), error: 'Secret rule.' })],
    policies: { toolPolicy: () => allow('Secret policy.', { metadata: { rule: 'Secret' } }) },
    maxOutputRetries: 1,
  });
  const script = [
    { text: 'Secret aside.', ...createHostCallReply('lookup') },
    'Secret one.',
    'Secret two.',
    'Secret three.',
    'Fine.',
  ];
  const api = await createHandlerFixture(t, script, { config: { agents: [agent] }, agent });
  for (const runId of ['r1', 'r2']) {
    assert.doesNotMatch(await (await api.send('/runs', { ...RUN_REQUEST, runId })).text(), /Secret/);
    for (const path of ['', '/timeline'])
      assert.doesNotMatch(await (await api.send(`/runs/${runId}${path}`)).text(), /Secret/);
  }
  const { history, runs } = (await api.get('/sessions/s1')).body;
  assert.deepEqual(
    history.map(({ content }) => content),
    ['Go.', 'Go.', 'Fine.'],
  );
  assert.deepEqual(
    runs.map(({ reason }) => reason),
    ['guardrail_blocked', 'completed'],
  );
});

test('an invalid option throws a ConfigError that names it', async (t) => {
  const runtime = await openTestRuntime(t);
  const authenticate = () => null;
  for (const [callWithInvalidOptions, expectedMessage] of [
    [() => createHandler(runtime, {}), /needs `authenticate`/],
    [() => createHandler(Promise.resolve(runtime), { authenticate }), /await createRuntime/],
    [() => createHandler(runtime, { authenticate, basepath: '/a' }), /Did you mean `basePath`/],
    [() => createHandler(runtime, { authenticate, basePath: 'api' }), /starts with "\/"/],
    [() => createHandler(runtime, { authenticate, allowedOrigins: ['*'] }), /an origin such as/],
    [() => createHandler(runtime, { authenticate, allowedOrigins: [`${APP_ORIGIN}/`] }), /no path/],
    [() => createHandler(runtime, { authenticate, hitlMode: 'all' }), /`hitlMode`/],
    [() => createHandler(runtime, { authenticate, agent: 'Nobody' }), /one of the runtime's `agents`/],
    [() => toNodeListener(runtime), /createHandler/],
  ])
    assert.throws(
      callWithInvalidOptions,
      (error) => error instanceof ConfigError && expectedMessage.test(error.message),
    );
});
