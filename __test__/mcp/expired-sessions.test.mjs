// A call is repeated in a new MCP session only if the transport rejected it.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { connectMockServer, createSuccessOutput, sendJson } from '../support/mcp.mjs';

const createErrorBody = (id, message) => ({ jsonrpc: '2.0', id, error: { code: -32000, message } });

/** Calls a tool once. `sendRejection(response, id)` answers the calls in the first MCP session. */
async function callWithRejection(t, sendRejection) {
  const getSessionId = ({ headers }) => headers['mcp-session-id'];
  const intercept = (request, response) =>
    request.method === 'tools/call' && getSessionId(request) === 'id-1' && sendRejection(response, request.id);
  const { callTool, getMessages } = await connectMockServer(t, { intercept });
  const output = await callTool('act');
  return { output, sessionIds: getMessages('tools/call').map(getSessionId) };
}

for (const [description, sendRejection] of [
  ['a null id', (response) => sendJson(response, 400, createErrorBody(null, 'SESSION has expired'))],
  ['no id', (response) => sendJson(response, 400, createErrorBody(undefined, 'Unknown Mcp-Session-Id'))],
  ['an unusual wording', (response) => sendJson(response, 400, createErrorBody(null, 'Session timed out'))],
  ['plain text', (response) => response.writeHead(400).end('That session is gone')],
  ['other JSON', (response) => sendJson(response, 400, { detail: 'Stale session' })],
]) {
  test(`a 400 about the session with ${description} starts a new session`, async (t) => {
    assert.deepEqual(await callWithRejection(t, sendRejection), {
      output: createSuccessOutput('act ran'),
      sessionIds: ['id-1', 'id-2'],
    });
  });
}

for (const [description, sendRejection] of [
  [
    "a tool's error about a session",
    (response, id) => sendJson(response, 200, createErrorBody(id, 'Browser session expired')),
  ],
  [
    'a transport error about something else',
    (response) => sendJson(response, 400, createErrorBody(null, 'Parse error')),
  ],
  [
    'a 500 about a session',
    (response) => sendJson(response, 500, createErrorBody(null, 'Could not save the session after the call')),
  ],
]) {
  test(`${description} does not repeat the call`, async (t) => {
    const { output, sessionIds } = await callWithRejection(t, sendRejection);
    assert.deepEqual([output.success, sessionIds], [false, ['id-1']]);
  });
}
