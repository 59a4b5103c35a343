// Interoperability with the official MCP servers and the official SDK.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { createMcpHandler } from '@modelcontextprotocol/server';
import { createAgent } from 'coderun-agent';
import { createModernServer } from '../fixtures/mcp/modern.mjs';
import { waitUntil } from '../support/async.mjs';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { createTempDirectory, getFixturePath, readText, writeText } from '../support/files.mjs';
import {
  connectServer,
  createNodeConfig,
  createSuccessOutput,
  getOfficialServerPath,
  startEverythingServer,
  startHttpServer,
} from '../support/mcp.mjs';
import { filterByType } from '../support/objects.mjs';
import { DENIAL_MESSAGE } from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';

/** Waits until `listOfferedTools()` includes `toolName`. */
function waitUntilOffered(listOfferedTools, toolName) {
  async function isOffered() {
    const names = await listOfferedTools();
    return names.includes(toolName);
  }
  return waitUntil(isOffered, { description: `the tool ${toolName} is offered` });
}

/** Calls the tool `name`, and returns the chunks of its `tool_output` events. */
async function collectOutputChunks(callTool, name, args) {
  const events = [];
  await callTool(name, args, { onEvent: (event) => events.push(event) });
  return filterByType(events, 'tool_output').map(({ chunk }) => chunk);
}

test('the filesystem server, started by npx, lists a directory, writes with approval and denies an outside path', async (t) => {
  const root = createTempDirectory(t);
  writeText(join(root, 'a.txt'), 'A');
  const path = join(root, 'b.txt');
  const outsidePath = writeText(join(createTempDirectory(t), 'c.txt'), 'C');
  const model = await startModelServer(t, [
    createToolCallResponse(['list_directory', { path: root }], ['read_text_file', { path: outsidePath }]),
    createToolCallResponse(['write_file', { path, content: 'yes' }], ['write_file', { path, content: 'no' }]),
    createTextResponse('Done.'),
  ]);
  const permissionHandler = (_, { content }) => content === 'yes';
  const agent = createAgent({ ...model.settings, apikey: 'ollama', needsApproval: ['write_file'], permissionHandler });
  t.after(() => agent.closeMcp());
  const { protocolVersion, tools } = await agent.connectMcp({
    name: 'filesystem',
    transport: 'stdio',
    command: 'npx',
    args: ['-y', '@modelcontextprotocol/server-filesystem', root],
    // The repository root, where npx resolves the installed package.
    cwd: fileURLToPath(new URL('../..', import.meta.url)),
    env: { npm_config_offline: 'true', npm_config_update_notifier: 'false' },
  });
  assert.deepEqual([protocolVersion, tools.length], ['2025-11-25', 14]);

  const result = await agent.run('List the project files with the MCP filesystem tool.');
  await agent.closeMcp();
  assert.deepEqual(
    model.requests[0].body.tools.map((tool) => tool.function.name),
    tools,
  );
  assert.deepEqual(
    result.toolCalls.map(({ output }) => output.error ?? output.content),
    [
      '[FILE] a.txt',
      `Access denied - path outside allowed directories: ${outsidePath} not in ${root}`,
      `Successfully wrote to ${path}`,
      DENIAL_MESSAGE,
    ],
  );
  assert.deepEqual([result.content, readText(path)], ['Done.', 'yes']);
});

for (const [transport, startServer] of [
  ['stdio', () => createNodeConfig(getOfficialServerPath('everything'), 'stdio')],
  ['streamable-http', startEverythingServer],
]) {
  test(`the everything server over ${transport}`, async (t) => {
    const elicitingServers = [];
    function onElicit({ server }) {
      elicitingServers.push(server);
      return { action: 'accept', content: { name: 'Ada' } };
    }
    const exclude = ['gzip-file-as-resource'];
    const { callTool, connection, listOfferedTools } = await connectServer(t, {
      transport,
      ...(await startServer(t)),
      exclude,
      onElicit,
    });

    await t.test('negotiates 2025-11-25, and returns text', async () => {
      assert.equal(connection.protocolVersion, '2025-11-25');
      assert.deepEqual(await callTool('echo', { message: 'héllo\n世界' }), createSuccessOutput('Echo: héllo\n世界'));
    });
    await t.test('returns an image', async () => {
      const { images } = await callTool('get-tiny-image');
      assert.deepEqual(
        images.map((image) => image.slice(0, 33)),
        ['data:image/png;base64,iVBORw0KGgo'],
      );
    });
    await t.test('returns structured content once', async () => {
      const output = await callTool('get-structured-content', { location: 'New York' });
      assert.deepEqual(output, createSuccessOutput('{"temperature":33,"conditions":"Cloudy","humidity":82}'));
    });
    await t.test('reports progress', async () => {
      const chunks = await collectOutputChunks(callTool, 'trigger-long-running-operation', {
        duration: 0.03,
        steps: 3,
      });
      assert.deepEqual(chunks, ['[1/3]\n', '[2/3]\n', '[3/3]\n']);
    });
    await t.test('sends an elicitation request', async () => {
      await waitUntilOffered(listOfferedTools, 'trigger-elicitation-request');
      const { content } = await callTool('trigger-elicitation-request');
      assert.match(content, /- Name: Ada\n/);
      assert.deepEqual(elicitingServers, ['test']);
    });
  });
}

async function startModernHttpServer(t) {
  const state = {};
  const handler = createMcpHandler(() => createModernServer(state, () => handler.notify.toolsChanged()));
  t.after(() => handler.close());
  return startHttpServer(t, async ({ httpMethod, headers, body }, response) => {
    const disconnection = new AbortController();
    response.on('close', () => disconnection.abort());
    const requestInit = { method: httpMethod, headers, body: body || undefined, signal: disconnection.signal };
    const handlerResponse = await handler.fetch(new Request(`http://${headers.host}/mcp`, requestInit));
    response.writeHead(handlerResponse.status, Object.fromEntries(handlerResponse.headers)).flushHeaders();
    for await (const chunk of handlerResponse.body ?? []) response.write(chunk);
    response.end();
  });
}

for (const [transport, startServer] of [
  ['stdio', () => ({ config: createNodeConfig(getFixturePath('mcp/modern.mjs')) })],
  ['HTTP', startModernHttpServer],
]) {
  test(`a 2026-07-28 server over ${transport}`, async (t) => {
    const onElicit = ({ message }) => ({ action: 'accept', content: { name: message } });
    const { config } = await startServer(t);
    const { callTool, runCalls, connection, listOfferedTools } = await connectServer(t, { ...config, onElicit });

    await t.test('negotiates 2026-07-28, and returns text', async () => {
      const tools = ['echo', 'count', 'wait', 'was_cancelled', 'ask', 'grow'];
      assert.deepEqual(connection, { name: 'test', protocolVersion: '2026-07-28', tools });
      assert.deepEqual(await callTool('echo', { text: 'Hi' }), createSuccessOutput('Hi'));
    });
    await t.test('reports progress', async () => {
      assert.deepEqual(await collectOutputChunks(callTool, 'count'), ['[1/2] counted\n', '[2/2] counted\n']);
    });
    await t.test('receives an elicitation result with default values', async () => {
      const { content } = await callTool('ask');
      assert.deepEqual(JSON.parse(content), { action: 'accept', content: { name: 'Who?', age: 30 } });
    });
    await t.test('is notified when a run is cancelled', async () => {
      const controller = new AbortController();
      function onEvent({ type }) {
        if (type === 'tool_output') controller.abort();
      }
      const { result } = await runCalls([['wait']], { signal: controller.signal, onEvent });
      assert.equal(result.status, 'aborted');
      async function isCancellationReceived() {
        const { content } = await callTool('was_cancelled');
        return content === 'true';
      }
      await waitUntil(isCancellationReceived, { description: 'the server has received the cancellation' });
    });
    await t.test('announces a new tool', async () => {
      await callTool('grow');
      await waitUntilOffered(listOfferedTools, 'grown');
      assert.deepEqual(await callTool('grown'), createSuccessOutput('new'));
    });
  });
}

test('list changes of a 2026-07-28 server are still received after its connections drop', async (t) => {
  const { config, server } = await startModernHttpServer(t);
  const { callTool, listOfferedTools } = await connectServer(t, config);
  server.closeAllConnections();
  async function tryAddTool() {
    const { success } = await callTool('grow');
    return success;
  }
  await waitUntil(tryAddTool, { description: 'a call succeeds' });
  await waitUntilOffered(listOfferedTools, 'grown');
});
