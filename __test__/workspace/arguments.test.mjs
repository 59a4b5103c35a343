// Built-in tools reject unknown arguments, and paths that only a shell would expand.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { playbookFolder } from 'coderun-agent';
import { openTestRuntime } from '../support/runtime.mjs';
import { createCallReply, createScriptedAgent, runScriptedAgent } from '../support/scripted.mjs';
import {
  TOOL_CALLERS,
  createDirectory,
  createWorkspaceFixture,
  home,
  readTree,
  writeTree,
} from '../support/workspace.mjs';

/** For each tool, valid arguments and one unknown argument. */
const ARGUMENTS_BY_TOOL = {
  read_file: [{ path: 'a' }, { start_line: 2 }],
  write_file: [{ path: 'a', content: 'new' }, { append: true }],
  edit_file: [{ path: 'a', oldText: 'old', newText: 'new' }, { dryRun: true }],
  delete_file: [{ path: 'a' }, { trash: true }],
  create_folder: [{ path: 'new' }, { mode: '700' }],
  delete_folder: [{ path: 'dist' }, { recursive: false }],
  list_directory: [{}, { Path: 'dist' }],
  search_files: [{ pattern: '*' }, { exclude: 'dist' }],
  find_in_files: [{ query: 'OLD' }, { '-i': true }],
  execute_command: [{ command: 'rm -r dist' }, { workdir: 'package' }],
  update_plan: [{ steps: [{ step: 'Read', status: 'pending' }] }, { explanation: 'Start.' }],
};

function assertUnknownArgumentError(error, toolName, argumentName) {
  assert.match(error, new RegExp(`^Invalid arguments for \`${toolName}\`: .*'${argumentName}' was unexpected`));
}

for (const caller of Object.keys(TOOL_CALLERS)) {
  for (const [name, [validArgs, unknownArgs]] of Object.entries(ARGUMENTS_BY_TOOL)) {
    test(`${name} through ${caller} rejects ${JSON.stringify(unknownArgs)}, and changes nothing`, async () => {
      const { expectFailure, expectSuccess, root } = createWorkspaceFixture({ a: 'old', 'dist/b': '' }, { caller });
      const originalTree = readTree(root);
      const error = await expectFailure(name, { ...validArgs, ...unknownArgs });
      assertUnknownArgumentError(error, name, Object.keys(unknownArgs)[0]);
      assert.deepEqual(readTree(root), originalTree);
      await expectSuccess(name, validArgs);
    });
  }
}

test('update_plan rejects an unknown property of a step', async () => {
  const steps = [{ step: 'Read', status: 'pending', priority: 1 }];
  const error = await createWorkspaceFixture().expectFailure('update_plan', { steps });
  assertUnknownArgumentError(error, 'update_plan', 'priority');
});

test('a delegation with an unknown argument does not start the subagent', async () => {
  const { agent, requests } = createScriptedAgent(['Found.'], { name: 'Researcher' });
  const reply = createCallReply(['delegate_to_researcher', { task: 'Search.', files: ['a'] }]);
  const { result } = await runScriptedAgent([reply, 'Done.'], { subagents: [agent] });
  assertUnknownArgumentError(result.toolCalls[0].output.error, 'delegate_to_researcher', 'files');
  assert.deepEqual(requests, []);
});

test('the playbook tools reject unknown arguments', async (t) => {
  const runbookProvider = playbookFolder(writeTree(createDirectory(), { 'outage.md': '# Outage' }));
  const reply = createCallReply(['playbook_list', { tag: 'network' }], ['playbook_execute', { id: 'outage', step: 2 }]);
  const runtime = await openTestRuntime(t, [reply, 'Done.'], { runbookProvider });
  const { toolCalls } = await runtime.agent.run({ input: 'Go.' });
  assertUnknownArgumentError(toolCalls[0].output.error, 'playbook_list', 'tag');
  assertUnknownArgumentError(toolCalls[1].output.error, 'playbook_execute', 'step');
});

for (const path of ['~', '~/', '~/notes', '~ada/notes', '$HOME', '$HOME/notes', '${HOME}/notes']) {
  test(`every file tool refuses the path ${path}`, async () => {
    const { expectFailure, root } = createWorkspaceFixture();
    const [prefix] = path.split('/');
    const expectedError = `${path}: \`${prefix}\` names a home directory, which is outside the workspace`;
    for (const [name, [validArgs]] of Object.entries(ARGUMENTS_BY_TOOL)) {
      if (name === 'execute_command' || name === 'update_plan') continue;
      assert.equal(await expectFailure(name, { ...validArgs, path }), expectedError);
    }
    assert.deepEqual(readTree(root), {});
    assert.deepEqual(readTree(home), {});
  });
}

for (const path of ['~$report.docx', 'notes~', 'src/~/notes', './~/notes', '$HOMEPAGE/notes', '$id.tsx']) {
  test(`the path ${path} is literal`, async () => {
    const { expectSuccess, readFile } = createWorkspaceFixture();
    await expectSuccess('write_file', { path, content: 'text' });
    assert.equal(readFile(path), 'text');
  });
}

test('an existing directory named ~ can be read and deleted', async () => {
  const { expectSuccess, root } = createWorkspaceFixture({ '~/notes': 'text' });
  assert.equal(await expectSuccess('read_file', { path: '~/notes' }), 'text');
  await expectSuccess('delete_folder', { path: '~' });
  assert.deepEqual(readTree(root), {});
});
