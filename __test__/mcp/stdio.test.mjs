// The stdio transport: the server process's environment, failures and lifetime.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import { getRejection, waitUntil } from '../support/async.mjs';
import { createTempDirectory, getFixturePath } from '../support/files.mjs';
import { connectServer, createMcpAgent, createStdioMockServer, createSuccessOutput } from '../support/mcp.mjs';
import { createRunnerFixture, isAlive } from '../support/runner.mjs';

const SECRET = 'not-a-real-credential-0123456789-abcdefghijklmnopqrstuvwxyz';
const createShellConfig = (script) => ({ command: 'sh', args: ['-c', script] });
const getConnectError = (t, config) => getRejection(createMcpAgent(t).agent.connectMcp({ name: 'test', ...config }));
const getCallArguments = (calls) => calls.map(({ params }) => params.arguments);

test('a server receives `cwd`, a minimal environment and `env`', async (t) => {
  process.env.HOST_ONLY = SECRET;
  t.after(() => delete process.env.HOST_ONLY);
  const cwd = createTempDirectory(t);
  const { callTool } = await connectServer(t, {
    ...createStdioMockServer(t).config,
    cwd,
    env: { GIVEN: 'a b', UNSET: undefined },
  });
  const { content } = await callTool('act', { describeProcess: true });
  const { env, cwd: actualCwd } = JSON.parse(content);
  assert.deepEqual(
    [actualCwd, env.PATH, env.GIVEN, env.UNSET, env.HOST_ONLY],
    [cwd, process.env.PATH, 'a b', undefined, undefined],
  );
});

for (const [fault, config, expected] of [
  [
    'is not installed',
    { command: 'no-such-mcp-server' },
    /^The MCP server `test` could not start: .*no-such-mcp-server/,
  ],
  [
    'has a nonexistent `cwd`',
    { command: 'true', cwd: '/no/such/directory' },
    /could not start: .*\/no\/such\/directory/,
  ],
  [
    'exits immediately',
    createShellConfig('echo No licence >&2; exit 3'),
    / It exited with code 3\. The end of its stderr:\nNo licence$/,
  ],
  ['is killed', createShellConfig('kill -9 $$'), / It was ended by signal 9\.$/],
  [
    'writes 100000 lines to stderr and exits',
    createShellConfig('seq 100000 >&2; exit 1'),
    /^.{1,300}stderr:\n[\d\n]{1900,2000}\n100000$/,
  ],
  [
    'prints non-protocol output and hangs',
    { ...createShellConfig('echo Usage: serve; echo Waiting >&2; sleep 60'), timeoutMs: 1000 },
    /no valid answer within 1000 ms\. It must write nothing but MCP messages to stdout.*stderr:\nWaiting$/,
  ],
]) {
  test(`a server that ${fault} causes a descriptive mcp_failed error, and its name can be reused`, async (t) => {
    const { agent } = createMcpAgent(t);
    const error = await getRejection(agent.connectMcp({ name: 'test', ...config }));
    assert.equal(error.code, 'mcp_failed');
    assert.match(error.message, expected);
    const { tools } = await agent.connectMcp({ name: 'test', ...createStdioMockServer(t).config });
    assert.deepEqual(tools, ['act']);
  });
}

test('non-protocol output between the messages of a working server is ignored', async (t) => {
  const { callTool } = await connectServer(
    t,
    createStdioMockServer(t, { banner: 'Listening…\n\n{"level":"info"}\n' }).config,
  );
  assert.deepEqual(await callTool('act', { stdout: 'debug: {\n[1]\n' }), createSuccessOutput('act ran'));
});

for (const [description, script, env] of [
  ['prints it', 'echo "key $KEY" >&2', {}],
  ['prints it while another variable is its prefix', 'echo "key $KEY" >&2', { ACCOUNT: SECRET.slice(0, 10) }],
  ['prints it so often that truncation splits one occurrence', 'for _ in $(seq 99); do echo "key $KEY" >&2; done', {}],
]) {
  test(`no part of a secret in \`env\` is in the error of a server that ${description}`, async (t) => {
    const error = await getConnectError(t, { ...createShellConfig(script), env: { ...env, KEY: SECRET } });
    assert.equal(inspect(error).includes(SECRET.slice(-12)), false);
    assert.match(error.message, /key \[REDACTED\]$/);
  });
}

test('a server that exits during a call is restarted for the next, and the call is not repeated', async (t) => {
  const { config, getMessages, getPids } = createStdioMockServer(t);
  const { runCalls } = await connectServer(t, { ...config, env: { KEY: SECRET } });
  const crashArguments = { stderr: `Panic with ${SECRET}`, exit: 7 };
  const { result } = await runCalls([['act', crashArguments], ['act']]);
  const [firstOutput, secondOutput] = result.toolCalls.map(({ output }) => output);
  assert.match(firstOutput.error, /^The MCP server `test` broke off the call, which may or may not have taken effect/);
  assert.match(firstOutput.error, / It exited with code 7\. The end of its stderr:\nPanic with \[REDACTED\]$/);
  assert.deepEqual(
    [secondOutput, getCallArguments(getMessages('tools/call')), getPids().length],
    [createSuccessOutput('act ran'), [crashArguments, {}], 2],
  );
});

test('a server that has exited is restarted once for concurrent calls', async (t) => {
  const { config, getPids } = createStdioMockServer(t);
  const { callTool } = await connectServer(t, config);
  await callTool('act', { exit: 1 });
  assert.deepEqual(
    await Promise.all([callTool('act'), callTool('act'), callTool('act')]),
    Array(3).fill(createSuccessOutput('act ran')),
  );
  assert.deepEqual(getPids().map(isAlive), [false, true]);
});

test(
  'a call without a response times out, and only an unresponsive server is restarted',
  { concurrency: true },
  async (t) => {
    const testTimedOutCall = (args, expectedLiveness) =>
      t.test(JSON.stringify(args), async (t) => {
        const { config, getMessages, getPids } = createStdioMockServer(t);
        const { callTool } = await connectServer(t, { ...config, timeoutMs: 2500 });
        const { error } = await callTool('act', args);
        assert.match(error, /^The MCP server `test` was silent for 2500 ms, .*The end of its stderr:\nStuck$/);
        assert.deepEqual(await callTool('act'), createSuccessOutput('act ran'));
        assert.deepEqual(
          [getCallArguments(getMessages('tools/call')), getPids().map(isAlive)],
          [[args, {}], expectedLiveness],
        );
      });
    await Promise.all([
      testTimedOutCall({ stderr: 'Stuck', hang: true }, [true]),
      testTimedOutCall({ stderr: 'Stuck', freeze: true }, [false, true]),
    ]);
  },
);

for (const [name, closeServers] of [
  ['closeMcp()', (agent) => agent.closeMcp()],
  ['disposing of the agent', (agent) => agent[Symbol.asyncDispose]()],
  ['the first to resolve of two closeMcp() calls', (agent) => Promise.race([agent.closeMcp(), agent.closeMcp()])],
]) {
  test(`after ${name}, a server that ignores signals and its child have exited`, async (t) => {
    const { config, getPids } = createStdioMockServer(t, { ignoresSignals: true });
    const { agent, listOfferedTools } = await connectServer(t, config);
    assert.deepEqual(getPids().map(isAlive), [true, true]);
    await closeServers(agent);
    assert.deepEqual([getPids().map(isAlive), await listOfferedTools()], [[false, false], []]);
  });
}

test('closeMcp() fails an in-flight call, and does not restart the server', async (t) => {
  const { config, getMessages, getPids } = createStdioMockServer(t);
  const { agent, runCalls } = await connectServer(t, config);
  const pendingRun = runCalls([['act', { hang: true }], ['act']]);
  await waitUntil(() => getMessages('tools/call')[0], { description: 'the call has arrived' });
  await agent.closeMcp();
  const { result } = await pendingRun;
  assert.deepEqual(
    result.toolCalls.map(({ output }) => output.success),
    [false, false],
  );
  assert.deepEqual(getPids().map(isAlive), [false]);
});

test('closeMcp() terminates a server that is still connecting', async (t) => {
  const { config, getMessages, getPids } = createStdioMockServer(t, { onProbe: 'ignore', ignoresSignals: true });
  const { agent, listOfferedTools } = createMcpAgent(t);
  const connecting = getRejection(agent.connectMcp({ name: 'test', ...config }));
  await waitUntil(() => getMessages('server/discover')[0], { description: 'the server has received server/discover' });
  assert.deepEqual(await listOfferedTools(), []);
  await agent.closeMcp();
  await waitUntil(() => !getPids().some(isAlive), { description: 'the server has exited' });
  const error = await connecting;
  assert.equal(error.message, 'The MCP server `test` has been closed.');
});

test('closeMcp() immediately after connectMcp() closes that server', async (t) => {
  const { config } = createStdioMockServer(t);
  const { agent } = createMcpAgent(t);
  const [connecting] = await Promise.allSettled([agent.connectMcp({ name: 'test', ...config }), agent.closeMcp()]);
  assert.equal(connecting.reason?.message, 'The MCP server `test` has been closed.');
});

for (const [trigger, releaseMode, status] of [
  ['the event loop is empty', 'return', 0],
  ['Node calls process.exit()', 'exit', 0],
  ['Node receives SIGKILL', 'kill', 'SIGKILL'],
  ['their worker is terminated', 'terminate'],
  ['their agent is garbage-collected', 'collect'],
]) {
  test(`a server that ignores signals and its child exit when ${trigger}`, async (t) => {
    const { config, getPids } = createStdioMockServer(t, { ignoresSignals: true });
    const server = JSON.stringify({ name: 'test', ...config });
    const { child, output, closed } = createRunnerFixture(t).spawnProcess([
      process.execPath,
      '--expose-gc',
      getFixturePath('mcp/host.mjs'),
      releaseMode,
      server,
    ]);
    const hasEnded = () => child.exitCode !== null || child.signalCode !== null;
    await waitUntil(() => hasEnded() || (status === undefined && output.stdout), {
      description: 'the host has released the server',
    });
    await waitUntil(() => !getPids().some(isAlive), { description: 'the server and its child have exited' });
    assert.deepEqual([getPids().length, output.stderr], [2, '']);
    const hostExit = hasEnded() ? await closed : undefined;
    assert.equal(hostExit?.status, status);
  });
}
