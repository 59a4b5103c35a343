// Per-run bearer tokens: a session and a tool list for each token, renewal after a 401, and redaction.
import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { test } from 'node:test';
import { inspect } from 'node:util';
import { scriptedModel } from 'coderun-agent/testing';
import { createMessageHandler } from '../fixtures/mcp/mock-server.mjs';
import { waitUntil } from '../support/async.mjs';
import { createCapturingLogger, createRecordCollector } from '../support/governed.mjs';
import { connectServer, createErrorOutput, createSuccessOutput, sendJson, startHttpServer } from '../support/mcp.mjs';
import { createRuntimeFixture, openTestRuntime } from '../support/runtime.mjs';
import { createCallReply, createScriptedAgent, createSpyTool, getToolMessages } from '../support/scripted.mjs';

const MAX_IDLE_SESSIONS = 256;
const SECRET = 'not-a-real-credential';

const getBearerToken = ({ headers }) => headers.authorization?.replace(/^Bearer /, '');
const getOfferedTools = (request) => request.tools.map(({ name }) => name);
/** A `token` callback that returns the run's `context`, and `null` when connecting. */
const getContextToken = (runContext) => runContext?.context ?? null;

/**
 * Starts a server with separate state for each bearer token. A call's output is `<token>: <tool> ran`.
 * `toolsByToken` overrides the tool list `['act']`. `intercept(request, response)` returns a truthy value, or a promise
 * of one, if it handled the request. Test `t` fails if a session is used with a token other than the one that opened it.
 */
async function startMultiUserServer(t, { toolsByToken = {}, intercept } = {}) {
  const handlersByToken = new Map();
  const tokensBySessionId = new Map();
  const executedCalls = [];
  const server = await startHttpServer(t, async (request, response) => {
    if (await intercept?.(request, response)) return;
    if (request.httpMethod !== 'POST') return response.writeHead(request.httpMethod === 'GET' ? 405 : 200).end();
    const token = getBearerToken(request);
    if (request.method === 'initialize') {
      const sessionId = `session-${tokensBySessionId.size}`;
      tokensBySessionId.set(sessionId, token);
      response.setHeader('mcp-session-id', sessionId);
    }
    if (request.method === 'tools/call') executedCalls.push([token, request.params.name]);
    const handleMessage = handlersByToken.getOrInsertComputed(token, () =>
      createMessageHandler({ tools: toolsByToken[token], label: `${token}: ` }),
    );
    if ('id' in request) response.writeHead(200, { 'content-type': 'text/event-stream' });
    else response.writeHead(202);
    await handleMessage(request, (message) => response.write(`data: ${JSON.stringify(message)}\n\n`));
    response.end();
  });
  t.after(() => {
    for (const request of server.requests) {
      const sessionId = request.headers['mcp-session-id'];
      if (sessionId) assert.equal(getBearerToken(request), tokensBySessionId.get(sessionId));
    }
  });
  return {
    ...server,
    executedCalls,
    /** Returns the token of each request with the JSON-RPC `method`, in arrival order. */
    getTokens: (method) => server.getMessages(method).map(getBearerToken),
    /** Returns the token of each session that the client has deleted. */
    getClosedTokens: () => server.requests.filter(({ httpMethod }) => httpMethod === 'DELETE').map(getBearerToken),
  };
}

/** Starts a multi-user server, and connects a new agent to it. `token` defaults to `getContextToken`. */
async function connectMultiUserServer(t, settings, serverConfig, agentConfig) {
  const server = await startMultiUserServer(t, settings);
  const fixture = await connectServer(t, { ...server.config, token: getContextToken, ...serverConfig }, agentConfig);
  return { ...server, ...fixture };
}

test('`token` gets no argument when connecting, and the run context before each listing and call', async (t) => {
  const token = t.mock.fn(() => 'ada');
  const { runCalls } = await connectMultiUserServer(t, {}, { token }, { name: 'Clerk' });
  const context = { user: 'ada' };
  await runCalls([['act']], { context });
  const [connectArguments, ...runArguments] = token.mock.calls.map((call) => call.arguments);
  assert.deepEqual(connectArguments, []);
  assert.deepEqual(
    runArguments.map(([{ agentName, turn }]) => `${agentName} ${turn}`),
    ['Clerk 1', 'Clerk 1', 'Clerk 2'],
  );
  for (const [runContext] of runArguments) assert.equal(runContext.context, context);
});

test('each token has one session and one listing, which later runs reuse and closeMcp() deletes', async (t) => {
  const { agent, callTool, getTokens, getClosedTokens } = await connectMultiUserServer(t);
  for (const user of ['ada', 'bob', 'ada', 'bob']) {
    assert.deepEqual(await callTool('act', {}, { context: user }), createSuccessOutput(`${user}: act ran`));
  }
  assert.deepEqual(getTokens('initialize'), ['ada', 'bob']);
  assert.deepEqual(getTokens('tools/list'), ['ada', 'bob']);
  await agent.closeMcp();
  assert.deepEqual(getClosedTokens().toSorted(), ['ada', 'bob']);
});

for (const source of ['the run context', 'AsyncLocalStorage']) {
  test(`concurrent runs send their own tokens, read from ${source}`, async (t) => {
    const users = ['ada', 'bob', 'eve', 'ada', 'bob', 'eve'];
    const allCallsArrived = Promise.withResolvers();
    let callCount = 0;
    async function intercept({ method }) {
      if (method !== 'tools/call') return;
      callCount++;
      if (callCount === users.length) allCallsArrived.resolve();
      await allCallsArrived.promise;
    }
    const storage = new AsyncLocalStorage();
    const token = source === 'AsyncLocalStorage' ? () => storage.getStore() ?? null : getContextToken;
    const { callTool, getTokens } = await connectMultiUserServer(t, { intercept }, { token });
    const outputs = await Promise.all(users.map((user) => storage.run(user, callTool, 'act', {}, { context: user })));
    assert.deepEqual(
      outputs,
      users.map((user) => createSuccessOutput(`${user}: act ran`)),
    );
    assert.deepEqual(getTokens('initialize').toSorted(), ['ada', 'bob', 'eve']);
  });
}

test("one token's pending handshake does not delay another token's run", async (t) => {
  const handshake = Promise.withResolvers();
  const intercept = (request) => getBearerToken(request) === 'slow' && handshake.promise;
  const { callTool, requests } = await connectMultiUserServer(t, { intercept });
  const slowOutput = callTool('act', {}, { context: 'slow' });
  await waitUntil(() => requests.length > 0, { description: 'the handshake has started' });
  assert.deepEqual(await callTool('act', {}, { context: 'ada' }), createSuccessOutput('ada: act ran'));
  handshake.resolve(false);
  assert.deepEqual(await slowOutput, createSuccessOutput('slow: act ran'));
});

test("a run is offered only its token's tools, and cannot call those of the connection's token", async (t) => {
  const toolsByToken = { admin: ['read', 'drop'], ada: ['read'] };
  const token = (runContext) => runContext?.context ?? 'admin';
  const { connection, runCalls, executedCalls } = await connectMultiUserServer(t, { toolsByToken }, { token });
  assert.deepEqual(connection.tools, ['read', 'drop']);
  const { result, requests } = await runCalls([['drop'], ['read']], { context: 'ada' });
  assert.deepEqual(requests.map(getOfferedTools), [['read'], ['read'], ['read']]);
  assert.match(result.toolCalls[0].output.error, /no tool named `drop`/);
  assert.deepEqual(executedCalls, [['ada', 'read']]);
});

test("tools with one name keep each token's description and schema", async (t) => {
  const createDefinition = (user) => ({
    name: 'act',
    description: `Acts for ${user}.`,
    inputSchema: { type: 'object', required: [user] },
  });
  const toolsByToken = { ada: [createDefinition('ada')], bob: [createDefinition('bob')] };
  const { runCalls } = await connectMultiUserServer(t, { toolsByToken });
  for (const user of ['ada', 'bob', 'ada']) {
    const { result, requests } = await runCalls([['act', { [user]: 1 }]], { context: user });
    const { name, description, inputSchema } = createDefinition(user);
    assert.deepEqual(requests[0].tools, [{ name, description, parameters: inputSchema }]);
    assert.deepEqual(result.toolCalls[0].output, createSuccessOutput(`${user}: act ran`));
  }
});

test('a list change applies only to the token whose session announced it', async (t) => {
  const { runCalls } = await connectMultiUserServer(t);
  await runCalls([], { context: 'bob' });
  const adaRun = await runCalls([['act', { tools: ['act', 'added'] }]], { context: 'ada' });
  const bobRun = await runCalls([], { context: 'bob' });
  assert.deepEqual(adaRun.requests.map(getOfferedTools), [['act'], ['act', 'added']]);
  assert.deepEqual(bobRun.requests.map(getOfferedTools), [['act']]);
});

test("a subagent's `token` gets the context of the parent run", async (t) => {
  const provider = scriptedModel([createCallReply(['act']), 'Done.']);
  const { agent: subagent, executedCalls } = await connectMultiUserServer(t, {}, {}, { name: 'Aide', provider });
  const script = [createCallReply(['delegate_to_aide', { task: 'Act.' }]), 'Done.'];
  await createScriptedAgent(script, { subagents: [subagent] }).agent.run('Go.', { context: 'ada' });
  assert.deepEqual(executedCalls, [['ada', 'act']]);
});

test('a null token sends no request, when connecting or in a run', async (t) => {
  const [localTool] = createSpyTool('local');
  const { connection, runCalls, requests } = await connectMultiUserServer(t, {}, {}, { tools: [localTool] });
  assert.deepEqual(connection, { name: 'test', protocolVersion: '', tools: [] });
  const anonymousRun = await runCalls([['act']]);
  assert.deepEqual(anonymousRun.requests.map(getOfferedTools), [['local'], ['local']]);
  assert.match(anonymousRun.result.toolCalls[0].output.error, /no tool named `act`/);
  assert.deepEqual(requests, []);
});

test("a run with a null token does not use the connection's token", async (t) => {
  const token = (runContext) => (runContext ? null : 'admin');
  const { runCalls, executedCalls } = await connectMultiUserServer(t, {}, { token });
  const { result, requests } = await runCalls([['act']]);
  assert.equal(result.status, 'completed');
  assert.deepEqual(requests.map(getOfferedTools), [[], []]);
  assert.deepEqual(executedCalls, []);
});

test('a token that becomes null between the listing and the call fails that call', async (t) => {
  const remainingTokens = ['ada'];
  const token = (runContext) => (runContext && remainingTokens.shift()) ?? null;
  const { runCalls, executedCalls } = await connectMultiUserServer(t, {}, { token });
  const { result, requests } = await runCalls([['act']]);
  assert.deepEqual(result.toolCalls[0].output, createErrorOutput('The MCP server `test` has no token for this run.'));
  assert.deepEqual(requests.map(getOfferedTools), [['act'], []]);
  assert.deepEqual(executedCalls, []);
});

test('`exclude` and `needsApproval` apply to the listings of runs after a null token when connecting', async (t) => {
  const { runCalls, executedCalls } = await connectMultiUserServer(
    t,
    { toolsByToken: { ada: ['read', 'drop'] } },
    { exclude: ['drop'], needsApproval: true },
    { permissionHandler: () => false },
  );
  const { requests } = await runCalls([['read'], ['drop']], { context: 'ada' });
  assert.deepEqual(getOfferedTools(requests[0]), ['read']);
  assert.deepEqual(executedCalls, []);
});

for (const [failure, getRunToken, expectedMessage] of [
  ['rejects', () => Promise.reject(new Error('Vault is sealed')), /`token` failed: .*Vault is sealed/],
  ['returns undefined', () => undefined, /`token` failed: .*string or null/],
  ['returns an object', () => ({ access_token: SECRET }), /`token` failed: .*string or null/],
  ['returns a token that is rejected with 401', () => SECRET, /401 Unauthorized/],
  ['returns a token with a line break', () => `${SECRET}\n`, /^The MCP server `test` /],
]) {
  test(`if \`token\` ${failure}, only that run fails with mcp_failed`, async (t) => {
    const intercept = (request, response) => getBearerToken(request) !== 'ada' && response.writeHead(401).end();
    const token = (runContext) => (runContext?.context === 'invalid' ? getRunToken() : getContextToken(runContext));
    const { runCalls, callTool } = await connectMultiUserServer(t, { intercept }, { token });
    const { result, requests } = await runCalls([], { context: 'invalid' });
    assert.equal(result.cause.code, 'mcp_failed');
    assert.match(result.error, expectedMessage);
    assert.equal(inspect(result, { depth: null }).includes(SECRET), false);
    assert.equal(requests.length, 0);
    assert.deepEqual(await callTool('act', {}, { context: 'ada' }), createSuccessOutput('ada: act ran'));
  });
}

test('a failed first listing fails the run, and the next run with that token lists again', async (t) => {
  let isAvailable = false;
  const intercept = ({ method }, response) => method === 'tools/list' && !isAvailable && response.writeHead(503).end();
  const { runCalls, callTool } = await connectMultiUserServer(t, { intercept });
  const { result } = await runCalls([], { context: 'ada' });
  assert.equal(result.cause.code, 'mcp_failed');
  isAvailable = true;
  assert.deepEqual(await callTool('act', {}, { context: 'ada' }), createSuccessOutput('ada: act ran'));
});

/**
 * Connects with a `token` callback that returns `old` until the server has rejected a request, and `renewedToken`
 * afterwards. The server responds with 401 to each request for which `shouldReject(request)` is true.
 */
function connectWithRenewal(t, shouldReject, renewedToken) {
  let currentToken = 'old';
  function intercept(request, response) {
    if (!shouldReject(request)) return false;
    currentToken = renewedToken;
    return response.writeHead(401).end();
  }
  return connectMultiUserServer(t, { intercept }, { token: (runContext) => (runContext ? currentToken : null) });
}

for (const method of ['initialize', 'tools/list', 'tools/call']) {
  test(`after a 401 for ${method}, the token is renewed and the call executes once`, async (t) => {
    const shouldReject = (request) => request.method === method && getBearerToken(request) === 'old';
    const { callTool, executedCalls } = await connectWithRenewal(t, shouldReject, 'new');
    assert.deepEqual(await callTool('act'), createSuccessOutput('new: act ran'));
    assert.deepEqual(executedCalls, [['new', 'act']]);
  });
}

for (const [description, renewedToken, expectedTokens] of [
  ['is not resent with an unchanged token', 'old', ['old']],
  ['is not resent with a null token', null, ['old']],
  ['is resent only once if the new token is rejected too', 'new', ['old', 'new']],
]) {
  test(`a call that is rejected with 401 ${description}`, async (t) => {
    const { callTool, getTokens } = await connectWithRenewal(t, ({ method }) => method === 'tools/call', renewedToken);
    const { error } = await callTool('act');
    assert.match(error, /401 Unauthorized/);
    assert.deepEqual(getTokens('tools/call'), expectedTokens);
  });
}

const UNAUTHORIZED_TEXT = 'HTTP 401 Unauthorized';

for (const [description, respond] of [
  ['HTTP 403', (response) => response.writeHead(403).end()],
  ['HTTP 500 whose body mentions a 401', (response) => response.writeHead(500).end(UNAUTHORIZED_TEXT)],
  [
    'a JSON-RPC error with code 401',
    (response, id) => sendJson(response, 200, { jsonrpc: '2.0', id, error: { code: 401, message: UNAUTHORIZED_TEXT } }),
  ],
  [
    'a 401 when its stream is resumed',
    (response) => response.writeHead(200, { 'content-type': 'text/event-stream' }).end('id: 1\nretry: 10\ndata:\n\n'),
  ],
]) {
  test(`a call that gets ${description} is not resent, although a new token is available`, async (t) => {
    let currentToken = 'old';
    function intercept({ method, id, headers }, response) {
      if (headers['last-event-id']) return response.writeHead(401, { 'www-authenticate': 'Bearer' }).end();
      if (method !== 'tools/call') return false;
      currentToken = 'new';
      return respond(response, id);
    }
    const serverConfig = { token: () => currentToken, timeoutMs: 10_000 };
    const { callTool, getTokens } = await connectMultiUserServer(t, { intercept }, serverConfig);
    const { success } = await callTool('act');
    assert.equal(success, false);
    assert.deepEqual(getTokens('tools/call'), ['old']);
  });
}

const createUserNames = (count) => Array.from({ length: count }, (_, index) => `user-${index}`);

test('above 256 tokens, the least recently used idle sessions are closed, and reopened on demand', async (t) => {
  const callGate = Promise.withResolvers();
  const intercept = (request) =>
    request.method === 'tools/call' && getBearerToken(request) === 'busy' && callGate.promise;
  const { runCalls, callTool, getTokens, getClosedTokens } = await connectMultiUserServer(t, { intercept });
  const busyOutput = callTool('act', {}, { context: 'busy' });
  await waitUntil(() => getTokens('tools/call').length === 1, { description: 'the call has arrived' });
  for (const user of createUserNames(MAX_IDLE_SESSIONS - 1)) await runCalls([], { context: user });
  assert.deepEqual(getClosedTokens(), []);

  for (const user of ['user-0', 'extra-1', 'extra-2']) await runCalls([], { context: user });
  await waitUntil(() => getClosedTokens().length >= 2, { description: 'two sessions are closed' });
  assert.deepEqual(getClosedTokens().toSorted(), ['user-1', 'user-2']);

  callGate.resolve(false);
  assert.deepEqual(await busyOutput, createSuccessOutput('busy: act ran'));
  assert.deepEqual(await callTool('act', {}, { context: 'user-1' }), createSuccessOutput('user-1: act ran'));
  assert.equal(getTokens('initialize').filter((token) => token === 'user-1').length, 2);
});

test('after more than 256 concurrent tokens, the number of idle sessions returns to 256', async (t) => {
  const users = createUserNames(MAX_IDLE_SESSIONS + 14);
  const callGate = Promise.withResolvers();
  const intercept = ({ method }) => method === 'tools/call' && callGate.promise;
  const { runCalls, callTool, getTokens, getClosedTokens } = await connectMultiUserServer(t, { intercept });
  const pendingOutputs = [];
  // Each call starts after the previous one has arrived, so that no session is idle when the next one is opened.
  for (const user of users) {
    pendingOutputs.push(callTool('act', {}, { context: user }));
    await waitUntil(() => getTokens('tools/call').includes(user), { description: `the call of ${user} has arrived` });
  }
  callGate.resolve(false);
  assert.deepEqual(
    await Promise.all(pendingOutputs),
    users.map((user) => createSuccessOutput(`${user}: act ran`)),
  );

  await runCalls([], { context: 'extra' });
  const countOpenSessions = () => getTokens('initialize').length - getClosedTokens().length;
  await waitUntil(() => countOpenSessions() <= MAX_IDLE_SESSIONS, {
    description: () => `at most ${MAX_IDLE_SESSIONS} sessions are open; ${countOpenSessions()} are`,
    timeoutMs: 5000,
  });
});

const sendForbidden = (response, _id, message) => response.writeHead(403).end(message);
const sendRpcError = (response, id, message) =>
  sendJson(response, 200, { jsonrpc: '2.0', id, error: { code: -32603, message } });
const sendErrorResult = (response, id, text) =>
  sendJson(response, 200, { jsonrpc: '2.0', id, result: { isError: true, content: [{ type: 'text', text }] } });

for (const [description, method, sendError] of [
  ['an HTTP error', 'initialize', sendForbidden],
  ['a JSON-RPC error', 'initialize', sendRpcError],
  ['an HTTP error', 'tools/list', sendForbidden],
  ['a JSON-RPC error', 'tools/list', sendRpcError],
  ['an HTTP error', 'tools/call', sendForbidden],
  ['a JSON-RPC error', 'tools/call', sendRpcError],
  ['an isError result', 'tools/call', sendErrorResult],
]) {
  test(`a run's token in ${description} for ${method} is redacted in the result, events, log and record`, async (t) => {
    const intercept = (request, response) =>
      request.method === method && sendError(response, request.id, `Rejected ${getBearerToken(request)}`);
    const token = (runContext) => (runContext ? SECRET : null);
    const { runCalls } = await connectMultiUserServer(t, { intercept }, { token });
    const { logger, logEvents } = createCapturingLogger();
    const { record, records } = createRecordCollector({ replayable: true });
    const events = [];
    const { result, requests } = await runCalls([['act']], { logger, record, onEvent: (event) => events.push(event) });
    assert.match(result.error ?? result.toolCalls[0].output.error, /Rejected \[REDACTED\]/);
    const observedText = inspect([result, requests, events, logEvents, records], { depth: null });
    assert.equal(observedText.includes(SECRET), false);
  });
}

test('a renewed token is redacted in the error of the resent call', async (t) => {
  const shouldReject = (request) => request.method === 'tools/call' && getBearerToken(request) === 'old';
  const { callTool } = await connectWithRenewal(t, shouldReject, SECRET);
  const reply = { error: { code: -32603, message: `Rejected ${SECRET}` } };
  assert.deepEqual(await callTool('act', { reply }), createErrorOutput('Rejected [REDACTED]'));
});

const RUNTIME_REQUEST = { input: 'Go.', agent: 'Clerk' };
const getIdentityToken = (runContext) => runContext?.identity.userId ?? null;

/** Returns the config of an agent that calls `act` once, and answers with that call's output. */
function createEchoAgentConfig() {
  const respond = ({ messages }) => getToolMessages(messages)[0] ?? createCallReply(['act']);
  return { name: 'Clerk', provider: scriptedModel(respond) };
}

test("in a runtime, `token` gets the `identity` of each concurrent run's user", async (t) => {
  const token = t.mock.fn(getIdentityToken);
  const { agent } = await connectMultiUserServer(t, {}, { token }, createEchoAgentConfig());
  const { openRuntime, principal } = createRuntimeFixture(t);
  const runtime = await openRuntime([], { agents: [agent] });
  const [adaRun, bobRun] = await Promise.all([
    runtime.agent.run(RUNTIME_REQUEST),
    runtime.otherUser.agent.run(RUNTIME_REQUEST),
  ]);
  for (const [userId, { runId, sessionId, content }] of Object.entries({ ada: adaRun, bob: bobRun })) {
    assert.equal(content, `${userId}: act ran`);
    const runContexts = token.mock.calls.map((call) => call.arguments[0]).filter((context) => context?.runId === runId);
    assert.deepEqual(
      runContexts.map(({ identity }) => identity),
      Array(3).fill({ tenantId: principal.tenantId, userId, sessionId }),
    );
  }
});

for (const method of ['resume', 'recover']) {
  test(`after an operator's ${method}() in another runtime, an approved call uses the token of the run's user`, async (t) => {
    const { config, executedCalls } = await startMultiUserServer(t);
    const { openRuntime, principal } = createRuntimeFixture(t);
    async function connectAgent() {
      const serverConfig = { ...config, token: getIdentityToken, needsApproval: true };
      const { agent } = await connectServer(t, serverConfig, createEchoAgentConfig());
      return agent;
    }
    const firstRuntime = await openRuntime([], { agents: [await connectAgent()] });
    const { runId, pendingApprovals } = await firstRuntime.otherUser.agent.run(RUNTIME_REQUEST);
    await firstRuntime.otherUser.hitl.approve(pendingApprovals[0].approval_id);

    const secondRuntime = await openRuntime([], { agents: [await connectAgent()] });
    const operator = secondRuntime.as({ ...principal, userId: 'eve', roles: ['operator'] });
    await (method === 'resume' ? operator.agent.resume(runId) : operator.recover());
    const { content } = await operator.agent.get(runId);
    assert.equal(content, 'bob: act ran');
    assert.deepEqual(executedCalls, [['bob', 'act']]);
  });
}

test("in a runtime, a token that the server echoes is absent from the run's stored events and timeline", async (t) => {
  const intercept = ({ method, id }, response) =>
    method === 'tools/call' && sendForbidden(response, id, `Rejected ${SECRET}`);
  const { agent } = await connectMultiUserServer(t, { intercept }, { token: () => SECRET }, createEchoAgentConfig());
  const runtime = await openTestRuntime(t, [], { agents: [agent] });
  const { runId, content } = await runtime.agent.run(RUNTIME_REQUEST);
  assert.match(content, /Rejected \[REDACTED\]/);
  const storedData = await Promise.all([Array.fromAsync(runtime.agent.watch(runId)), runtime.agent.timeline(runId)]);
  assert.equal(JSON.stringify(storedData).includes(SECRET), false);
});
