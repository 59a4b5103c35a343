// Per-test MCP servers, and agents that call them.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { createMessageHandler } from '../fixtures/mcp/mock-server.mjs';
import { waitUntil } from './async.mjs';
import { createTempDirectory, getFixturePath, readText, writeText } from './files.mjs';
import { startLoopbackServer } from './http.mjs';
import { createCallReply } from './scripted.mjs';

export const getOfficialServerPath = (name) =>
  join(import.meta.dirname, `../../node_modules/@modelcontextprotocol/server-${name}/dist/index.js`);
export const createNodeConfig = (...args) => ({ command: process.execPath, args });
export const createSuccessOutput = (content) => ({ success: true, content });
export const createErrorOutput = (error) => ({ success: false, content: '', error });

/** Creates an agent whose MCP servers are closed when test `t` ends. */
export function createMcpAgent(t, config) {
  const agent = createAgent({ provider: scriptedModel([]), ...config });
  t.after(() => agent.closeMcp());

  /** Runs the agent once. The model makes each `[name, args]` of `calls` in a separate turn. */
  async function runCalls(calls, options) {
    const provider = scriptedModel([...calls.map((call) => createCallReply(call)), 'Done.']);
    const result = await agent.run('Go.', { provider, ...options });
    return { result, requests: provider.requests };
  }

  /** Runs one tool call and returns its output. */
  async function callTool(name, args, options) {
    const { result } = await runCalls([[name, args]], options);
    assert.equal(result.error, undefined);
    return result.toolCalls[0].output;
  }

  async function listOfferedTools() {
    const { requests } = await runCalls([]);
    return requests[0].tools.map(({ name }) => name);
  }
  return { agent, runCalls, callTool, listOfferedTools };
}

/** Calls `createMcpAgent`, and connects the agent to one server named `test`. */
export async function connectServer(t, serverConfig, agentConfig) {
  const fixture = createMcpAgent(t, agentConfig);
  const connection = await fixture.agent.connectMcp({ name: 'test', ...serverConfig });
  return { ...fixture, connection };
}

const filterByMethod = (messages, method) => messages.filter((message) => message.method === method);

/** Configures the mock server for stdio. `getPids()` lists every server process started so far, and their children. */
export function createStdioMockServer(t, settings) {
  const logPath = writeText(join(createTempDirectory(t), 'log'), '');
  function readLogEntries() {
    const completeLines = readText(logPath).split('\n').slice(0, -1);
    return completeLines.map((line) => JSON.parse(line));
  }
  return {
    config: createNodeConfig(getFixturePath('mcp/mock-server.mjs'), JSON.stringify({ logPath, ...settings })),
    getMessages: (method) => filterByMethod(readLogEntries(), method),
    getPids: () => readLogEntries().flatMap(({ pid }) => pid ?? []),
  };
}

/** Serves `respond` on loopback. Each of `requests` is `{ httpMethod, headers, body }` plus its JSON-RPC fields. */
export async function startHttpServer(t, respond) {
  const requests = [];
  const { server, origin } = await startLoopbackServer(t, async (incoming, response) => {
    const body = await text(incoming).catch(() => '');
    const message = body ? JSON.parse(body) : {};
    const request = { httpMethod: incoming.method, headers: incoming.headers, body, ...message };
    requests.push(request);
    await respond(request, response);
  });
  const config = { url: `${origin}/mcp` };
  return { config, requests, server, getMessages: (method) => filterByMethod(requests, method) };
}

export const sendJson = (response, status, body) =>
  response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));

/** Starts the mock server over HTTP. `intercept(request, response)` returns a truthy value if it handled the request. */
export async function startHttpMockServer(t, { intercept, ...settings } = {}) {
  const handleMessage = createMessageHandler(settings);
  let sessionCount = 0;
  return startHttpServer(t, async (request, response) => {
    if (intercept?.(request, response)) return;
    if (request.httpMethod !== 'POST') return response.writeHead(request.httpMethod === 'GET' ? 405 : 200).end();
    if (request.method === 'initialize') response.setHeader('mcp-session-id', `id-${++sessionCount}`);
    if (request.method && 'id' in request) response.writeHead(200, { 'content-type': 'text/event-stream' });
    else response.writeHead(202);
    await handleMessage(request, (message) => response.write(`data: ${JSON.stringify(message)}\n\n`));
    response.end();
  });
}

export const MOCK_SERVER_FACTORIES = Object.entries({ stdio: createStdioMockServer, HTTP: startHttpMockServer });

/** Starts the official `everything` server over HTTP. */
export async function startEverythingServer(t) {
  const args = ['--require', getFixturePath('mcp/loopback.cjs'), getOfficialServerPath('everything'), 'streamableHttp'];
  const child = spawn(process.execPath, args, { env: { PORT: '0' }, stdio: ['ignore', 'pipe', 'ignore'] });
  t.after(() => child.kill('SIGKILL'));
  let stdout = '';
  child.stdout.on('data', (chunk) => (stdout += chunk));
  const [, port] = await waitUntil(() => stdout.match(/^port (\d+)\n/m), { description: 'the server is listening' });
  return { url: `http://127.0.0.1:${port}/mcp` };
}

/** Starts the mock server over HTTP, and connects a new agent to it. */
export async function connectMockServer(t, settings, serverConfig, agentConfig) {
  const mockServer = await startHttpMockServer(t, settings);
  const fixture = await connectServer(t, { ...mockServer.config, ...serverConfig }, agentConfig);
  return { ...mockServer, ...fixture };
}
