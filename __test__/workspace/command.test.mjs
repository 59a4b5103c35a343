import assert from 'node:assert/strict';
import { once } from 'node:events';
import fs from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { waitUntil } from '../support/async.mjs';
import { filterByType } from '../support/objects.mjs';
import { isAlive } from '../support/runner.mjs';
import { createCallReply, createScriptedAgent, getToolMessages, runScriptedAgent } from '../support/scripted.mjs';
import { rerunAsUnprivilegedUser } from '../support/users.mjs';
import {
  TOOL_CALLERS,
  createDirectory,
  createWorkspaceFixture,
  home,
  readTree,
  setEnvironmentVariables,
  writeTree,
} from '../support/workspace.mjs';

rerunAsUnprivilegedUser(import.meta.url);

const createCommandReply = (command) => createCallReply(['execute_command', { command }, 'call']);
const QUOTED_NODE_PATH = JSON.stringify(process.execPath);

for (const caller of Object.keys(TOOL_CALLERS)) {
  test(`a command through ${caller} returns its output and exit status`, async () => {
    const { runShell, root } = createWorkspaceFixture({}, { caller });
    for (const [command, content, error] of [
      ['pwd', `${root}\n`],
      ['cat; echo no input', 'no input\n'],
      ["printf 'a\\377b'", 'a\uFFFDb'],
      ['echo oops >&2; exit 3', 'oops\n', 'The command exited with code 3.'],
      ['echo last; kill -9 $$', 'last\n', 'The command was ended by signal 9.'],
    ]) {
      const output = await runShell(command);
      assert.deepEqual([output.success, output.content, output.error], [!error, content, error]);
    }
  });

  test(`a command through ${caller} cannot change .git, and cannot read or change .env`, async () => {
    const files = { '.git/config': 'old', 'lib/.git/config': 'old', '.env': 'secret', 'app/.env.local': 'secret' };
    const { runShell, root } = createWorkspaceFixture({ ...files, '.env.example': 'sample' }, { caller });
    const originalTree = readTree(root);
    const output = await runShell('cat .env app/.env.local .env.example .git/config 2>&1');
    assert.equal(output.content, 'cat: .env: Permission denied\ncat: app/.env.local: Permission denied\nsampleold');
    const gitCommands = ['echo >.git/config', 'touch lib/.git/a', 'rm -r .git', 'mv .git a'];
    const envCommands = ['echo >.env', 'rm .env', 'mv .env a', 'ln .env a'];
    for (const command of [...gitCommands, ...envCommands]) {
      assert.equal((await runShell(command)).success, false, command);
    }
    assert.deepEqual(readTree(root), originalTree);
  });
}

test('output is streamed while the command runs, without splitting a character', async () => {
  const { suite, root } = createWorkspaceFixture();
  const command = "printf 'one\\303'; until [ -e released ]; do sleep 0.02; done; printf '\\251two'";
  const { agent } = createScriptedAgent([createCommandReply(command), 'Done.'], { tools: [suite], workspace: root });
  const stream = agent.stream('Go.');
  const events = [];
  for await (const event of stream) {
    events.push(event);
    if (event.type === 'tool_output') writeTree(root, { released: '' });
  }
  assert.deepEqual(
    filterByType(events, 'tool_output'),
    ['one', 'étwo'].map((chunk) => ({ type: 'tool_output', tool: 'execute_command', id: 'call', chunk })),
  );
  assert.equal((await stream.result).toolCalls[0].output.content, 'oneétwo');
});

test('the model receives the start and the end of a long output, and the exit code', async () => {
  const text = Array.from({ length: 50_000 }, (_, index) => `${index}\n`).join('');
  const { suite, root } = createWorkspaceFixture({ text });
  const { requests, events } = await runScriptedAgent([createCommandReply('cat text; exit 2'), 'Done.'], {
    tools: [suite],
    workspace: root,
  });
  const [toolMessage] = getToolMessages(requests[1].messages);
  const truncationMarker = `\n[... ${text.length - 48_000} bytes cut ...]\n`;
  assert.ok(toolMessage.includes(text.slice(0, 24_000) + truncationMarker + text.slice(-24_000)));
  assert.ok(toolMessage.includes('The command exited with code 2.'));
  const chunks = filterByType(events, 'tool_output').map(({ chunk }) => chunk);
  assert.equal(chunks.join(''), text);
});

test('commandTimeoutMs defaults to 120 s, and a command that exceeds it is killed', async () => {
  const definitions = createWorkspaceFixture().suite.getDefinitions();
  const { description } = definitions.find(({ name }) => name === 'execute_command');
  assert.match(description, /for at most 120 s\./);
  const { expectFailure } = createWorkspaceFixture({}, { commandTimeoutMs: 100 });
  assert.equal(
    await expectFailure('execute_command', { command: 'sleep 60' }),
    'The command timed out after 0.1 s, and was killed.',
  );
});

/** Writes three pids to `pids`: the shell, a child, and a child outside the shell's process group. */
const PROCESS_TREE_SCRIPT = 'sleep 60 & child=$!; setsid sleep 60 & echo $$ $child $! >pids.tmp; mv pids.tmp pids';
const BLOCKING_PROCESS_TREE_SCRIPT = `${PROCESS_TREE_SCRIPT}; wait`;

function waitForProcessTreeStart({ resolvePath }) {
  return waitUntil(() => fs.existsSync(resolvePath('pids')), { description: 'the command has started' });
}

async function waitForProcessTreeExit({ readFile }) {
  const pids = readFile('pids').trim().split(' ').map(Number);
  assert.equal(pids.length, 3);
  await waitUntil(() => !pids.some(isAlive), { description: `processes ${pids} have exited` });
}

for (const sandbox of [true, false]) {
  const sandboxLabel = sandbox ? 'in the sandbox' : 'without the sandbox';
  const options = { sandbox, commandNeedsApproval: false };

  test(`a command that exits leaves no process, ${sandboxLabel}`, async () => {
    const fixture = createWorkspaceFixture({}, options);
    await fixture.expectShellSuccess(PROCESS_TREE_SCRIPT);
    await waitForProcessTreeExit(fixture);
  });

  test(`cancelling the run leaves no process, ${sandboxLabel}`, async () => {
    const fixture = createWorkspaceFixture({}, options);
    const script = [createCommandReply(BLOCKING_PROCESS_TREE_SCRIPT)];
    const { agent } = createScriptedAgent(script, { tools: [fixture.suite], workspace: fixture.root });
    const stream = agent.stream('Go.');
    await waitForProcessTreeStart(fixture);
    stream.cancel();
    assert.equal((await stream.result).status, 'aborted');
    await waitForProcessTreeExit(fixture);
  });

  test(`aborting executeTool leaves no process, ${sandboxLabel}`, async () => {
    const fixture = createWorkspaceFixture({}, options);
    const controller = new AbortController();
    const callOptions = { workspaceFolder: fixture.root, signal: controller.signal };
    const call = fixture.suite.executeTool('execute_command', { command: BLOCKING_PROCESS_TREE_SCRIPT }, callOptions);
    await waitForProcessTreeStart(fixture);
    controller.abort();
    await assert.rejects(call, { name: 'AgentError', code: 'aborted' });
    await waitForProcessTreeExit(fixture);
  });

  test(`a command ${sandboxLabel} inherits no secret, and receives the variables in env`, async (t) => {
    setEnvironmentVariables(t, { OPENAI_API_KEY: 's3cret', DATABASE_URL: 's3cret', npm_config_token: 's3cret' });
    const { expectShellSuccess } = createWorkspaceFixture({}, { sandbox, env: { ADDED: 'yes' } });
    assert.doesNotMatch(await expectShellSuccess('env'), /s3cret/);
    assert.equal(await expectShellSuccess('echo "$ADDED $HOME $PATH"'), `yes ${home} ${process.env.PATH}\n`);
  });
}

test('a command cannot read the environment of its host from /proc', async () => {
  const { runShell } = createWorkspaceFixture();
  for (const pid of [process.pid, '$PPID']) assert.equal((await runShell(`cat /proc/${pid}/environ`)).success, false);
});

test('a command writes only in the workspace and in a temporary directory that is removed afterwards', async () => {
  const { runShell, expectShellSuccess, parent, root } = createWorkspaceFixture({ out: { link: '..' } });
  for (const path of ['../a', 'out/a', join(home, 'a')]) {
    assert.equal((await runShell(`touch '${path}'`)).success, false);
  }
  const tempDirectory = await expectShellSuccess('echo a >"$TMPDIR/a" && cp "$TMPDIR/a" a && printf %s "$TMPDIR"');
  assert.deepEqual(fs.readdirSync(parent), ['project']);
  assert.deepEqual(readTree(root), { a: 'a\n', out: { link: '..' } });
  await waitUntil(() => !fs.existsSync(tempDirectory), { description: 'the temporary directory is removed' });
});

test('in the home directory, a command can read only its workspace and the toolchains', async () => {
  const privatePaths = ['.ssh/id', '.npmrc', '.cargo/credentials.toml', 'notes'];
  for (const path of privatePaths) writeTree(home, { [path]: 'secret' });
  writeTree(home, { '.cargo/registry/a': 'crate' });
  const { runShell } = createWorkspaceFixture({ a: 'own ' }, { parentDirectory: home });
  const privateArguments = privatePaths.map((path) => `~/${path}`).join(' ');
  const output = await runShell(`cat a ~/.cargo/registry/a ${privateArguments} 2>/dev/null`);
  assert.equal(output.content, 'own crate');
  assert.equal((await runShell('touch ~/.cargo/registry/b')).success, false);
});

test('allowRead and allowWrite grant only read access and write access, respectively', async () => {
  const readableDirectory = writeTree(createDirectory(home), { a: 'text' });
  const writableDirectory = createDirectory();
  const { runShell } = createWorkspaceFixture(
    {},
    { sandbox: { allowRead: [readableDirectory], allowWrite: [writableDirectory] } },
  );
  assert.equal((await runShell(`cp '${readableDirectory}/a' '${writableDirectory}'`)).success, true);
  assert.equal((await runShell(`touch '${readableDirectory}/b'`)).success, false);
  assert.deepEqual(readTree(readableDirectory), { a: 'text' });
  assert.deepEqual(readTree(writableDirectory), { a: 'text' });
});

test("a command can connect to the host's network only with allowNetwork", async (t) => {
  const server = createServer((socket) => socket.end('reached'));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close());
  const clientSource = `require('net').connect(${server.address().port}, '127.0.0.1')
    .on('error', (error) => process.stdout.write(error.code)).pipe(process.stdout)`;
  function runClient(sandbox) {
    const { expectShellSuccess } = createWorkspaceFixture({ 'client.cjs': clientSource }, { sandbox });
    return expectShellSuccess(`${QUOTED_NODE_PATH} client.cjs`);
  }
  assert.equal(await runClient(true), 'ECONNREFUSED');
  assert.equal(await runClient({ allowNetwork: true }), 'reached');
});

for (const [options, needsApproval] of [
  [{}, false],
  [{ sandbox: false }, true],
  [{ commandNeedsApproval: true }, true],
  [{ sandbox: false, commandNeedsApproval: false }, false],
]) {
  test(`with ${JSON.stringify(options)} a command ${needsApproval ? 'needs' : 'runs without'} approval`, async () => {
    const { suite, root } = createWorkspaceFixture({}, options);
    const config = { tools: [suite], workspace: root, permissionHandler: () => false };
    const { events } = await runScriptedAgent([createCommandReply('touch a'), 'Done.'], config);
    assert.equal(filterByType(events, 'permission_request').length, needsApproval ? 1 : 0);
    assert.deepEqual(readTree(root), needsApproval ? {} : { a: '' });
  });
}

test('where mounts are forbidden, as inside the sandbox itself, a command needs approval by default', async () => {
  const probeSource = `import tools from '${import.meta.resolve('coderun-agent/tools')}';
    console.log(tools.getDefinitions().filter((tool) => tool.needsApproval).map((tool) => tool.name).join());`;
  const allowRead = [fileURLToPath(new URL('../..', import.meta.url))];
  const { expectSuccess } = createWorkspaceFixture({ 'probe.mjs': probeSource }, { sandbox: { allowRead } });
  assert.equal(
    await expectSuccess('execute_command', { command: `${QUOTED_NODE_PATH} probe.mjs` }),
    'execute_command\n',
  );
});
