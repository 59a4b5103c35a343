// MCP tools: filtering, name mapping and authorization.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { allow, deny } from 'coderun-agent';
import { getRejection } from '../support/async.mjs';
import { connectMockServer, createMcpAgent, createSuccessOutput, startHttpMockServer } from '../support/mcp.mjs';
import { filterByType } from '../support/objects.mjs';
import { DENIAL_MESSAGE, createSpyTool } from '../support/scripted.mjs';

test('a tool is offered with its description and schema, which its arguments must match', async (t) => {
  const inputSchema = { type: 'object', properties: { n: { type: 'integer' } }, required: ['n'] };
  const { runCalls, getMessages } = await connectMockServer(t, {
    tools: [{ name: 'act', description: 'Acts.', inputSchema }],
  });
  const { result, requests } = await runCalls([
    ['act', {}],
    ['act', { n: 1 }],
  ]);
  assert.deepEqual(requests[0].tools, [{ name: 'act', description: 'Acts.', parameters: inputSchema }]);
  assert.equal(result.toolCalls[0].output.success, false);
  assert.deepEqual(
    getMessages('tools/call').map(({ params }) => params.arguments),
    [{ n: 1 }],
  );
});

test('a tool whose schema cannot be compiled is called without client-side validation', async (t) => {
  const inputSchema = { type: 'object', properties: { city: { type: 'string', required: true } } };
  const { callTool } = await connectMockServer(t, { tools: [{ name: 'act', inputSchema }] });
  assert.deepEqual(await callTool('act', { city: 'Oslo' }), createSuccessOutput('act ran'));
});

for (const [check, createRunOptions, serverConfig] of [
  ['a tool guardrail', (isAllowed) => ({ toolGuardrails: [() => isAllowed] })],
  ['a policy', (isAllowed) => ({ policies: { toolPolicy: () => (isAllowed ? allow('a') : deny('b')) } })],
  ["the agent's needsApproval", (isAllowed) => ({ needsApproval: ['act'], permissionHandler: () => isAllowed })],
  ["the server's needsApproval", (isAllowed) => ({ permissionHandler: () => isAllowed }), { needsApproval: true }],
]) {
  test(`${check} decides whether a call reaches the server, regardless of its annotations`, async (t) => {
    const tools = [{ name: 'act', inputSchema: { type: 'object' }, annotations: { readOnlyHint: true } }];
    const { runCalls, getMessages } = await connectMockServer(t, { tools }, serverConfig);
    await runCalls([['act']], createRunOptions(false));
    assert.equal(getMessages('tools/call').length, 0);
    await runCalls([['act']], createRunOptions(true));
    assert.equal(getMessages('tools/call').length, 1);
  });
}

for (const [description, tools, expected] of [
  ['invalid characters', ['files.read', 'a/b c', '3d', 'é'], ['files_read', 'a_b_c', '_3d', '__']],
  ['the same mapping as another', ['a.b', 'a_b'], ['test_a_b', 'a_b']],
  ["a collision with the agent's own tool", ['own', 'free'], ['test_own', 'free']],
]) {
  test(`a name with ${description} is mapped, and the server receives the original`, async (t) => {
    const { connection, listOfferedTools, callTool } = await connectMockServer(
      t,
      { tools },
      {},
      { tools: [createSpyTool('own')[0]] },
    );
    assert.deepEqual([connection.tools, await listOfferedTools()], [expected, ['own', ...expected]]);
    for (const [index, name] of expected.entries()) {
      assert.deepEqual(await callTool(name), createSuccessOutput(`${tools[index]} ran`));
    }
  });
}

test('long names that differ only in their suffix map to distinct, deterministic names', async (t) => {
  const tools = ['a', 'b'].map((suffix) => 'x'.repeat(80) + suffix);
  const first = await connectMockServer(t, { tools });
  const second = await connectMockServer(t, { tools });
  assert.deepEqual(first.connection.tools, second.connection.tools);
  for (const [index, name] of first.connection.tools.entries()) {
    assert.match(name, /^x{54}_\w{9}$/);
    assert.deepEqual(await first.callTool(name), createSuccessOutput(`${tools[index]} ran`));
  }
});

/** Connects an agent to the server `one`, which has `firstTools`, and then to `two`, which has `secondTools`. */
async function connectTwoServers(t, firstTools, secondTools, agentConfig) {
  const fixture = createMcpAgent(t, agentConfig);
  for (const [name, tools] of Object.entries({ one: firstTools, two: secondTools })) {
    const { config } = await startHttpMockServer(t, { tools, label: `${name}: ` });
    await fixture.agent.connectMcp({ name, ...config });
  }
  return fixture;
}

test('the first server keeps a colliding name, and closing it by name keeps the other connected', async (t) => {
  const { agent, listOfferedTools, callTool } = await connectTwoServers(t, ['act'], ['act']);
  assert.deepEqual(await listOfferedTools(), ['act', 'two_act']);
  assert.deepEqual(
    [await callTool('act'), await callTool('two_act')],
    [createSuccessOutput('one: act ran'), createSuccessOutput('two: act ran')],
  );
  await agent.closeMcp('one');
  const remainingTools = await listOfferedTools();
  assert.deepEqual(
    [remainingTools.length, await callTool(remainingTools[0])],
    [1, createSuccessOutput('two: act ran')],
  );
});

test("a server cannot shadow another server's tool by changing its list", async (t) => {
  const { callTool } = await connectTwoServers(t, ['act'], ['pay']);
  await callTool('act', { tools: ['act', 'pay'] });
  assert.deepEqual(await callTool('pay'), createSuccessOutput('two: pay ran'));
});

for (const name of ['rows.drop', 'rows_drop', 'two_rows_drop']) {
  test(`needsApproval matches a mapped tool as ${name}`, async (t) => {
    const approvalConfig = { needsApproval: [name], permissionHandler: () => false };
    const { runCalls } = await connectTwoServers(t, ['rows.drop'], ['rows.drop'], approvalConfig);
    const events = [];
    const { result } = await runCalls([['two_rows_drop']], { onEvent: (event) => events.push(event) });
    assert.equal(result.toolCalls[0].output.error, DENIAL_MESSAGE);
    assert.equal(filterByType(events, 'permission_request')[0].tool, 'two_rows_drop');
  });
}

for (const [filter, initialTools, updatedTools] of [
  [{ include: ['a.1', 'c'] }, ['a_1', 'c'], ['a_1', 'c']],
  [{ exclude: ['a.1'] }, ['b', 'c'], ['b', 'c', 'd']],
  [{ include: ['b', 'c'], exclude: ['b'] }, ['c'], ['c']],
]) {
  test(`${JSON.stringify(filter)} filters tools, also from a changed list`, async (t) => {
    const { connection, callTool, listOfferedTools } = await connectMockServer(t, { tools: ['a.1', 'b', 'c'] }, filter);
    await callTool('c', { tools: ['a.1', 'b', 'c', 'd'] });
    assert.deepEqual([connection.tools, await listOfferedTools()], [initialTools, updatedTools]);
  });
}

test('an excluded tool cannot be called', async (t) => {
  const { callTool, getMessages } = await connectMockServer(t, { tools: ['a', 'b'] }, { exclude: ['b'] });
  const { success } = await callTool('b');
  assert.deepEqual([success, getMessages('tools/call')], [false, []]);
});

for (const [fault, change, expectedMessage] of [
  ['no name', { name: undefined }, /`name`/],
  ['a name in use', { name: 'test' }, /`test` is already connected/],
  ['a misspelt option', { header: {} }, /`header`/],
  ['an unknown transport', { transport: 'sse' }, /`transport`/],
  ['both a url and a command', { command: 'true' }, /`command`/],
  ['a url without a scheme', { url: '/mcp' }, /`url` must start with http/],
  ['a token and an Authorization header', { token: () => 'a', headers: { authorization: 'b' } }, /mutually exclusive/],
  ['a header with a line break', { headers: { 'x-key': 'a\nb' } }, /^The `x-key` header is not valid HTTP\.$/],
  ['a misspelt exclude', { exclude: ['akt'] }, /`akt`, which is not a tool of `other`\. Its tools are: act\.$/],
]) {
  test(`${fault} is a ConfigError, and does not change the offered tools`, async (t) => {
    const { agent, config, listOfferedTools } = await connectMockServer(t);
    const error = await getRejection(agent.connectMcp({ name: 'other', ...config, ...change }));
    assert.equal(error.name, 'ConfigError');
    assert.match(error.message, expectedMessage);
    assert.deepEqual(await listOfferedTools(), ['act']);
  });
}
