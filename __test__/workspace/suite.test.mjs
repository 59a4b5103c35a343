import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ConfigError, createAgent } from 'coderun-agent';
import coderunTools, { workspaceTools } from 'coderun-agent/tools';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { filterByType } from '../support/objects.mjs';
import { DENIAL_MESSAGE, createCallReply, getToolMessages, runScriptedAgent } from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';
import { rerunAsUnprivilegedUser } from '../support/users.mjs';
import { createDirectory, readTree, writeTree } from '../support/workspace.mjs';

rerunAsUnprivilegedUser(import.meta.url);

const EXPECTED_DEFINITIONS = {
  read_file: { isReadOnly: true, required: ['path'] },
  write_file: { isReadOnly: false, required: ['path', 'content'] },
  edit_file: { isReadOnly: false, required: ['path', 'oldText', 'newText'] },
  delete_file: { isReadOnly: false, required: ['path'] },
  create_folder: { isReadOnly: false, required: ['path'] },
  delete_folder: { isReadOnly: false, required: ['path'] },
  list_directory: { isReadOnly: true, required: [] },
  search_files: { isReadOnly: true, required: ['pattern'] },
  find_in_files: { isReadOnly: true, required: ['query'] },
  execute_command: { isReadOnly: false, required: ['command'] },
  update_plan: { isReadOnly: true, required: ['steps'] },
};

/** Creates a directory that contains `files`, and makes it the working directory until test `t` ends. Returns it. */
function enterNewDirectory(t, files) {
  const originalDirectory = process.cwd();
  const directory = writeTree(createDirectory(), files);
  process.chdir(directory);
  t.after(() => process.chdir(originalDirectory));
  return directory;
}

test('each tool declares its required arguments and whether it is read-only', () => {
  const definitions = {};
  for (const { name, isReadOnly, parameters } of coderunTools.getDefinitions()) {
    definitions[name] = { isReadOnly, required: parameters.required };
  }
  assert.deepEqual(definitions, EXPECTED_DEFINITIONS);
});

test('the definitions run in the working directory, together with a third-party suite', async (t) => {
  enterNewDirectory(t, { a: '' });
  const browserSuite = {
    getDefinitions: () => [{ type: 'function', function: { name: 'open_page', parameters: { type: 'object' } } }],
    executeTool: () => 'opened',
  };
  const { settings, requests } = await startModelServer(t, [
    createToolCallResponse(['list_directory', { path: '.' }], ['open_page']),
    createTextResponse('Done.'),
  ]);
  const agent = createAgent({ ...settings, tools: [...coderunTools.getDefinitions(), browserSuite] });
  const result = await agent.run('Go.');
  assert.equal(result.content, 'Done.');
  const toolNames = requests[0].body.tools.map((tool) => tool.function.name);
  assert.deepEqual(toolNames.toSorted(), [...Object.keys(EXPECTED_DEFINITIONS), 'open_page'].toSorted());
  assert.deepEqual(getToolMessages(requests[1].body.messages), ['a', 'opened']);
});

for (const [needsApproval, expectedApprovalRequests] of [
  [
    ['delete_file', 'delete_folder', 'execute_command'],
    ['delete_file', 'delete_folder', 'execute_command'],
  ],
  [true, ['read_file', 'delete_file', 'delete_folder', 'execute_command']],
]) {
  test(`needsApproval: ${needsApproval} gates the definitions, and only an approved call runs`, async (t) => {
    const directory = enterNewDirectory(t, { a: 'text', sub: null });
    const approvalRequests = [];
    const reply = createCallReply(
      ['read_file', { path: 'a' }],
      ['delete_file', { path: 'a' }],
      ['delete_folder', { path: 'sub' }],
      ['execute_command', { command: 'touch b' }],
    );
    const { requests } = await runScriptedAgent([reply, 'Done.'], {
      tools: coderunTools.getDefinitions(),
      needsApproval,
      async permissionHandler(name) {
        approvalRequests.push(name);
        return name.endsWith('_file');
      },
    });
    assert.deepEqual(approvalRequests, expectedApprovalRequests);
    assert.deepEqual(getToolMessages(requests[1].messages), ['text', 'Deleted a.', DENIAL_MESSAGE, DENIAL_MESSAGE]);
    assert.deepEqual(readTree(directory), { sub: null });
  });
}

test("the suite's workspace takes precedence over the run's, and the run's over the agent's", async () => {
  const suiteWorkspace = writeTree(createDirectory(), { a: 'suite' });
  const runWorkspace = writeTree(createDirectory(), { a: 'run' });
  const agentWorkspace = writeTree(createDirectory(), { a: 'agent' });
  async function readThroughAgent(suite, runOptions) {
    const script = [createCallReply(['read_file', { path: 'a' }]), 'Done.'];
    const { result } = await runScriptedAgent(script, { tools: [suite], workspace: agentWorkspace }, runOptions);
    return result.toolCalls[0].output.content;
  }
  const suiteWithWorkspace = workspaceTools({ workspace: suiteWorkspace });
  assert.equal(await readThroughAgent(suiteWithWorkspace, { workspace: runWorkspace }), 'suite');
  assert.equal(await readThroughAgent(coderunTools, { workspace: runWorkspace }), 'run');
  assert.equal(await readThroughAgent(coderunTools), 'agent');
});

test('executeTool works in the working directory, and returns a failure for an unknown tool name', async (t) => {
  enterNewDirectory(t, { a: '' });
  assert.deepEqual(await coderunTools.executeTool('list_directory'), { output: { success: true, content: 'a' } });
  assert.deepEqual(await coderunTools.executeTool('ls'), {
    output: { success: false, content: '', error: 'There is no tool named `ls`.' },
  });
});

test('update_plan emits a plan event for each valid plan', async () => {
  const createSteps = (status) => [{ step: 'Read', status }];
  const updateCalls = ['in_progress', 'nearly', 'completed'].map((status) => [
    'update_plan',
    { steps: createSteps(status) },
  ]);
  const { events, result } = await runScriptedAgent([createCallReply(...updateCalls), 'Done.'], {
    tools: [coderunTools],
  });
  assert.deepEqual(filterByType(events, 'plan'), [
    { type: 'plan', steps: createSteps('in_progress') },
    { type: 'plan', steps: createSteps('completed') },
  ]);
  assert.deepEqual(
    result.toolCalls.map(({ output }) => output.success),
    [true, false, true],
  );
  const { output } = await coderunTools.executeTool(...updateCalls[0]);
  assert.deepEqual(output, { success: true, content: 'The plan is updated.' });
});

for (const [options, messagePattern] of [
  [{ workspaces: '.' }, /workspaces/],
  [{ workspace: '/no/such/directory' }, /\/no\/such\/directory/],
  [{ commandTimeoutMs: 0 }, /commandTimeoutMs/],
  [{ sandbox: { allowNet: true } }, /sandbox|allowNet/],
]) {
  test(`workspaceTools(${JSON.stringify(options)}) throws a ConfigError that names the invalid option`, () => {
    assert.throws(
      () => workspaceTools(options),
      (error) => error instanceof ConfigError && messagePattern.test(error.message),
    );
  });
}
