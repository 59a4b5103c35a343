// With `parallelTools`, workspace calls keep their order relative to writes and commands.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { openTestRuntime } from '../support/runtime.mjs';
import {
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  getToolMessages,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { createWorkspaceFixture, readTree, writeTree } from '../support/workspace.mjs';

const READ_CALL = ['read_file', { path: 'a' }];
const createWriteCall = (content, path = 'a') => ['write_file', { path, content }];
const createEditCall = (oldText, newText) => ['edit_file', { path: 'a', oldText, newText }];
const createCommandCall = (command) => ['execute_command', { command }];

/** Runs `calls` as one reply with `parallelTools`. Asserts that all succeed, and returns their tool messages. */
async function runParallelCalls({ suite, root }, calls, config) {
  const agentConfig = { tools: [suite], workspace: root, parallelTools: true, ...config };
  const { result, requests } = await runScriptedAgent([createCallReply(...calls), 'Done.'], agentConfig);
  const errors = result.toolCalls.flatMap(({ output }) => output.error ?? []);
  assert.deepEqual(errors, []);
  return getToolMessages(requests[1].messages);
}

test('200 dependent edits apply in call order', async () => {
  const fixture = createWorkspaceFixture();
  const editCalls = Array.from({ length: 200 }, (_, index) => createEditCall(`${index}`, `${index + 1}`));
  await runParallelCalls(fixture, [createWriteCall('0'), ...editCalls]);
  assert.equal(fixture.readFile('a'), '200');
});

test('each read returns the content of the write that precedes it', async () => {
  const contents = Array.from({ length: 20 }, (_, index) => `version ${index}`);
  const calls = contents.flatMap((content) => [createWriteCall(content), READ_CALL]);
  const messages = await runParallelCalls(createWorkspaceFixture({ a: 'old' }), [READ_CALL, ...calls]);
  const readMessages = messages.filter((_, index) => index % 2 === 0);
  assert.deepEqual(readMessages, ['old', ...contents]);
});

test('searches, listings and deletions keep their order relative to writes', async () => {
  const fixture = createWorkspaceFixture();
  const messages = await runParallelCalls(fixture, [
    createWriteCall('text', 'src/a'),
    ['find_in_files', { query: 'text' }],
    ['delete_folder', { path: 'src' }],
    ['search_files', { pattern: '*' }],
    ['create_folder', { path: 'src' }],
    ['list_directory', {}],
  ]);
  assert.deepEqual(messages, [
    'Wrote 4 bytes to src/a.',
    'src/a:1: text',
    'Deleted src.',
    'No file matches.',
    'Created src.',
    'src/',
  ]);
  assert.deepEqual(readTree(fixture.root), { src: null });
});

test('a command runs after earlier calls, and completes before later calls', async () => {
  const calls = [
    createWriteCall('1'),
    createCommandCall('sleep 0.2; printf 2 >>a'),
    createCommandCall('printf 3 >>a'),
    READ_CALL,
  ];
  const messages = await runParallelCalls(createWorkspaceFixture(), calls);
  assert.equal(messages.at(-1), '123');
});

test('a read waits for an earlier write that awaits permissionHandler', async () => {
  const config = { needsApproval: ['write_file'], permissionHandler: () => sleep(100, true) };
  const messages = await runParallelCalls(
    createWorkspaceFixture({ a: 'old' }),
    [createWriteCall('new'), READ_CALL],
    config,
  );
  assert.equal(messages.at(-1), 'new');
});

test('a read waits for an earlier write that suspends the run for approval', async (t) => {
  const { suite, root } = createWorkspaceFixture({ a: 'old' });
  const config = { name: 'Editor', tools: [suite], workspace: root, needsApproval: ['write_file'] };
  const { agent, requests } = createScriptedAgent(
    [createCallReply(createWriteCall('new'), READ_CALL), 'Done.'],
    config,
  );
  const runtime = await openTestRuntime(t, [], { agents: [agent] });
  const { runId, pendingApprovals } = await runtime.agent.run({ input: 'Go.', agent: 'Editor', parallelTools: true });
  await runtime.hitl.approve(pendingApprovals[0].approval_id);
  await runtime.agent.resume(runId);
  assert.deepEqual(getToolMessages(requests[1].messages), ['Wrote 3 bytes to a.', 'new']);
});

test('a tool outside the workspace suite runs concurrently with a command', async () => {
  const fixture = createWorkspaceFixture({}, { commandTimeoutMs: 20_000 });
  const [releaseTool] = createSpyTool('release', { execute: () => writeTree(fixture.root, { released: '' }) });
  const calls = [createCommandCall('until [ -e released ]; do sleep 0.02; done; echo done'), ['release']];
  const messages = await runParallelCalls(fixture, calls, { tools: [fixture.suite, releaseTool] });
  assert.equal(messages[0], 'done\n');
});
