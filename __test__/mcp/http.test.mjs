// The HTTP transport: headers, credentials and connection failures.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import { getRejection } from '../support/async.mjs';
import {
  connectServer,
  createErrorOutput,
  createMcpAgent,
  createSuccessOutput,
  sendJson,
  startHttpMockServer,
  startHttpServer,
} from '../support/mcp.mjs';
import { createThrower } from '../support/scripted.mjs';

const SECRET = 'not-a-real-credential';
const INTERRUPTED_CALL_PATTERN = /^The MCP server `test` broke off the call, which may or may not have taken effect: /;
const createRpcError = (id, message) => ({ jsonrpc: '2.0', id, error: { code: -32000, message } });
const startEventStream = (response) => response.writeHead(200, { 'content-type': 'text/event-stream' });
const isFaulty = ({ params }) => params?.arguments?.faulty;
const getConnectError = (t, config) => getRejection(createMcpAgent(t).agent.connectMcp({ name: 'test', ...config }));

test('headers are sent with every request, and closing ends the session', async (t) => {
  const { config, requests, getMessages } = await startHttpMockServer(t);
  const { agent, callTool, listOfferedTools } = createMcpAgent(t);
  await agent.connectMcp({
    name: 'remote-github',
    transport: 'streamable-http',
    url: config.url,
    headers: { Authorization: 'Bearer YOUR_TOKEN' },
  });
  assert.deepEqual(await callTool('act'), createSuccessOutput('act ran'));
  await agent.closeMcp();
  assert.deepEqual([...new Set(requests.map(({ headers }) => headers.authorization))], ['Bearer YOUR_TOKEN']);
  assert.equal(getMessages('tools/call')[0].headers['mcp-protocol-version'], '2025-11-25');
  assert.deepEqual(
    requests.filter(({ httpMethod }) => httpMethod === 'DELETE').map(({ headers }) => headers['mcp-session-id']),
    ['id-1'],
  );
  assert.deepEqual(await listOfferedTools(), []);
});

for (const [description, sendRejection] of [
  ['a challenge', (response) => response.writeHead(401, { 'www-authenticate': 'Bearer error="invalid_token"' }).end()],
  ['no body', (response) => response.writeHead(401).end()],
  ['a JSON-RPC error', (response, id) => sendJson(response, 401, createRpcError(id, 'Expired'))],
]) {
  test(`after a 401 with ${description}, concurrent calls share one new token and session`, async (t) => {
    let currentToken = 'token-1';
    const expiredCalls = [];
    // Holds both calls before it rejects them, so that neither can start with the new token.
    function intercept({ headers, id, params }, response) {
      if (!params?.arguments?.expired || headers.authorization !== 'Bearer token-1') return false;
      expiredCalls.push({ response, id });
      if (expiredCalls.length === 2) {
        currentToken = 'token-2';
        for (const call of expiredCalls) sendRejection(call.response, call.id);
      }
      return true;
    }
    const { config, getMessages } = await startHttpMockServer(t, { intercept });
    const token = t.mock.fn(async () => currentToken);
    const { callTool } = await connectServer(t, { url: new URL(config.url), token });
    assert.deepEqual(await callTool('act'), createSuccessOutput('act ran'));
    // One for connecting, one for each of the two turns, and one for the call.
    assert.equal(token.mock.callCount(), 4);

    const outputs = await Promise.all([callTool('act', { expired: true }), callTool('act', { expired: true })]);
    assert.deepEqual(outputs, [createSuccessOutput('act ran'), createSuccessOutput('act ran')]);
    // Each run adds two turns, one call and one renewal.
    assert.equal(token.mock.callCount(), 4 + 2 * 4);
    const getAuthorizations = (method) => getMessages(method).map(({ headers }) => headers.authorization);
    assert.deepEqual(getAuthorizations('initialize'), ['Bearer token-1', 'Bearer token-2']);
    assert.deepEqual(getAuthorizations('tools/call'), [
      ...Array(3).fill('Bearer token-1'),
      ...Array(2).fill('Bearer token-2'),
    ]);
  });
}

for (const [fault, token, expected] of [
  ['throws', createThrower(new Error('Vault is sealed')), /`token` failed: .*Vault is sealed/],
  ['returns undefined', () => {}, /`token` failed: .*not a string/],
  ['returns only rejected tokens', () => SECRET, /401|`token`/],
]) {
  test(`a token function that ${fault} causes a descriptive mcp_failed error`, async (t) => {
    const { config } = await startHttpServer(t, (_, response) =>
      response.writeHead(401, { 'www-authenticate': 'Bearer' }).end(),
    );
    const error = await getConnectError(t, { ...config, token });
    assert.equal(error.code, 'mcp_failed');
    assert.match(error.message, expected);
  });
}

for (const [location, createConfig] of [
  ['an Authorization header', () => ({ headers: { Authorization: `Bearer ${SECRET}` } })],
  ['an API key header', () => ({ headers: { 'X-Api-Key': SECRET } })],
  ['a header of any name', () => ({ headers: { 'X-Db-Password': SECRET } })],
  ['a cookie', () => ({ headers: { Cookie: `sid=${SECRET}; theme=dark` } })],
  ['a token', () => ({ token: () => SECRET })],
  ["the URL's query", (url) => ({ url: `${url}?api_key=${SECRET}` })],
]) {
  test(`a secret in ${location} is redacted in every error`, async (t) => {
    const echoSecret = (response) => response.writeHead(403).end(`Refused ${SECRET}`);
    const rejectingServer = await startHttpServer(t, (_, response) => echoSecret(response));
    const error = await getConnectError(t, { ...rejectingServer.config, ...createConfig(rejectingServer.config.url) });
    assert.match(error.message, /403.*Refused \[REDACTED\]/);
    assert.equal(inspect(error).includes(SECRET), false);

    const { config } = await startHttpMockServer(t, {
      intercept: (request, response) => isFaulty(request) && echoSecret(response),
    });
    const { callTool } = await connectServer(t, { ...config, ...createConfig(config.url) });
    const reply = { error: { code: -32603, message: `Refused ${SECRET}` } };
    assert.deepEqual(await callTool('act', { reply }), createErrorOutput('Refused [REDACTED]'));
    const rejectedOutput = await callTool('act', { faulty: true });
    assert.match(rejectedOutput.error, /403.*Refused \[REDACTED\]/);
  });
}

test('a secret is not in the error of an isError result', async (t) => {
  const { config } = await startHttpMockServer(t);
  const { callTool } = await connectServer(t, { ...config, token: () => SECRET });
  const result = { isError: true, content: [{ type: 'text', text: `Refused ${SECRET}` }] };
  assert.deepEqual(await callTool('act', { reply: { result } }), createErrorOutput('Refused [REDACTED]'));
});

test('a redirect forwards no header to another origin', async (t) => {
  const otherOriginServer = await startHttpMockServer(t);
  const { config } = await startHttpServer(t, (_, response) =>
    response.writeHead(307, { location: otherOriginServer.config.url }).end(),
  );
  const error = await getConnectError(t, { ...config, headers: { 'X-Api-Key': SECRET } });
  assert.deepEqual([error.code, otherOriginServer.requests], ['mcp_failed', []]);
});

for (const [fault, respond, expected, timeoutMs] of [
  [
    'serves a web page',
    (_, response) => response.writeHead(200, { 'content-type': 'text/html' }).end('<p>'),
    /text\/html/,
  ],
  ['responds with 404', (_, response) => response.writeHead(404).end('Not here'), /404/],
  ['closes the connection', (_, response) => response.destroy(), /could not be connected: connection closed/],
  ['never responds', () => {}, /gave no valid answer within 200 ms\. Check `url`/, 200],
]) {
  test(`an endpoint that ${fault} causes a descriptive mcp_failed error`, async (t) => {
    const { config } = await startHttpServer(t, respond);
    const error = await getConnectError(t, { ...config, timeoutMs });
    assert.equal(error.code, 'mcp_failed');
    assert.match(error.message, /^The MCP server `test` /);
    assert.match(error.message, expected);
    assert.doesNotMatch(error.message, /rmcp|::/);
  });
}

for (const [fault, sendFault] of [
  ['a reset', (response) => response.socket.resetAndDestroy()],
  ['a stream that ends early', (response) => startEventStream(response).end(': bye\n\n')],
  [
    'a resumable stream that cannot be resumed',
    (response) => startEventStream(response).end('id: 1\nretry: 10\ndata:\n\n'),
  ],
  ['a 502', (response) => response.writeHead(502).end('Bad gateway')],
  ['a 500 that quotes a 401', (response) => response.writeHead(500).end('Saved, but the mailer gave HTTP 401')],
  ['a 500 that mentions a session', (response) => sendJson(response, 500, createRpcError(null, 'Session not saved'))],
]) {
  test(`a call that encounters ${fault} fails and is not repeated, and the next one works`, async (t) => {
    const intercept = (request, response) => isFaulty(request) && sendFault(response);
    const { config, getMessages } = await startHttpMockServer(t, { intercept });
    const { callTool } = await connectServer(t, { ...config, token: () => SECRET, timeoutMs: 10_000 });
    const { error } = await callTool('act', { faulty: true });
    assert.deepEqual(await callTool('act'), createSuccessOutput('act ran'));
    assert.deepEqual(
      getMessages('tools/call').map(({ params }) => params.arguments),
      [{ faulty: true }, {}],
    );
    assert.match(error, fault.includes('session') ? /Session not saved/ : INTERRUPTED_CALL_PATTERN);
  });
}

test("a tool's own error about a session does not repeat the call", async (t) => {
  const intercept = (request, response) =>
    isFaulty(request) && sendJson(response, 200, createRpcError(request.id, 'Bad Request: no browser session'));
  const { config, getMessages } = await startHttpMockServer(t, { intercept });
  const { callTool } = await connectServer(t, config);
  const output = await callTool('act', { faulty: true });
  assert.deepEqual(
    [getMessages('tools/call').length, output],
    [1, createErrorOutput('Bad Request: no browser session')],
  );
});

test('a call that fails does not interrupt another that is in flight', async (t) => {
  const intercept = (request, response) => isFaulty(request) && response.writeHead(429).end('Slow down');
  const { config } = await startHttpMockServer(t, { intercept });
  async function onElicit() {
    await callTool('act', { faulty: true });
    await callTool('act');
    return { action: 'cancel' };
  }
  const { callTool } = await connectServer(t, { ...config, onElicit });
  const elicitation = { message: 'Sure?', requestedSchema: { type: 'object', properties: {} } };
  assert.deepEqual(await callTool('act', { elicit: elicitation }), createSuccessOutput('{"action":"cancel"}'));
});

for (const [description, sendRejection] of [
  ['404', (response) => response.writeHead(404).end()],
  ['400', (response, id) => sendJson(response, 400, createRpcError(id, 'Bad Request: No valid session ID provided'))],
]) {
  test(`an expired session (${description}) is reinitialized, and the call runs once`, async (t) => {
    let expiredSessionId;
    const getSessionId = ({ headers }) => headers['mcp-session-id'] ?? 'none';
    const intercept = (request, response) =>
      getSessionId(request) === expiredSessionId && sendRejection(response, request.id);
    const { config, getMessages } = await startHttpMockServer(t, { intercept });
    const { callTool } = await connectServer(t, config);
    expiredSessionId = 'id-1';
    assert.deepEqual(await callTool('act'), createSuccessOutput('act ran'));
    assert.deepEqual(getMessages('tools/call').map(getSessionId), ['id-1', 'id-2']);
  });
}

test('a server that was unavailable is used again after it recovers', async (t) => {
  let isDown = false;
  const { config } = await startHttpMockServer(t, { intercept: (_, response) => isDown && response.destroy() });
  const { callTool, listOfferedTools } = await connectServer(t, config);
  isDown = true;
  const firstOutput = await callTool('act');
  const secondOutput = await callTool('act');
  assert.deepEqual([firstOutput.success, secondOutput.success], [false, false]);
  assert.deepEqual(await listOfferedTools(), ['act']);
  isDown = false;
  assert.deepEqual(await callTool('act'), createSuccessOutput('act ran'));
});

test('a 2026-07-28 server receives its parameter headers also after a reconnect', async (t) => {
  const inputSchema = { type: 'object', properties: { region: { type: 'string', 'x-mcp-header': 'Region' } } };
  const results = {
    'server/discover': { supportedVersions: ['2026-07-28'], capabilities: { tools: {} } },
    'tools/list': { tools: [{ name: 'act', inputSchema }] },
    'tools/call': { content: [] },
  };
  const { config, getMessages } = await startHttpServer(t, (request, response) => {
    if (isFaulty(request)) return response.destroy();
    const result = { resultType: 'complete', ttlMs: 0, cacheScope: 'private', ...results[request.method] };
    sendJson(response, 200, { jsonrpc: '2.0', id: request.id, result });
  });
  const { callTool } = await connectServer(t, config);
  await callTool('act', { region: 'north', faulty: true });
  await callTool('act', { region: 'south' });
  assert.deepEqual(
    getMessages('tools/call').map(({ headers }) => headers['mcp-param-region']),
    ['north', 'south'],
  );
});
