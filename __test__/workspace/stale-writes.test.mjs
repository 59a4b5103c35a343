// write_file and delete_file refuse a file that has changed since the model last read or wrote it.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { cloneViaJson } from '../support/objects.mjs';
import { createRuntimeFixture } from '../support/runtime.mjs';
import { createCallReply, createScriptedAgent, runScriptedAgent } from '../support/scripted.mjs';
import { SAMPLE_TEXT, TEXT_ENCODERS, createWorkspaceFixture, readTree, writeTree } from '../support/workspace.mjs';

const USER_CONTENT = 'old\nuser\n';
const READ_CALL = ['read_file', { path: 'a' }];
const DELETE_CALL = ['delete_file', { path: 'a' }];
const EDIT_CALL = ['edit_file', { path: 'a', oldText: 'old', newText: 'edited' }];
const createWriteCall = (content, path = 'a') => ['write_file', { path, content }];
const WRITE_CALL = createWriteCall('model\n');

const formatStaleError = (path = 'a') => `${path}: it has changed since you last read it. Read it again first`;
/** Returns the error of each tool call in `result`, or null for a call that succeeded. */
const getCallErrors = (result) => result.toolCalls.map(({ output }) => output.error ?? null);

/** Creates a workspace with the file `a`. */
function createFileFixture(files = { a: 'old\n' }) {
  const fixture = createWorkspaceFixture(files);
  const agentConfig = { tools: [fixture.suite], workspace: fixture.root };

  /** Runs an agent. Each of `steps` is a tool call for one turn, or a function to call before the next turn. */
  async function runSteps(steps, options) {
    const remainingSteps = [...steps];
    async function createNextReply() {
      while (typeof remainingSteps[0] === 'function') await remainingSteps.shift()();
      const call = remainingSteps.shift();
      return call ? createCallReply(call) : 'Done.';
    }
    const { result } = await runScriptedAgent(createNextReply, agentConfig, options);
    assert.equal(result.content, 'Done.');
    return result;
  }

  return { ...fixture, agentConfig, runSteps, saveUserChange: () => writeTree(fixture.root, { a: USER_CONTENT }) };
}

for (const firstCall of [READ_CALL, createWriteCall('first\n'), EDIT_CALL]) {
  for (const lastCall of [WRITE_CALL, DELETE_CALL]) {
    test(`${lastCall[0]} refuses, also on a retry, a file that the user changed after ${firstCall[0]}`, async () => {
      const { runSteps, saveUserChange, root } = createFileFixture();
      const result = await runSteps([firstCall, saveUserChange, lastCall, lastCall]);
      assert.deepEqual(getCallErrors(result), [null, formatStaleError(), formatStaleError()]);
      assert.deepEqual(readTree(root), { a: USER_CONTENT });
    });
  }
}

test('a refused write succeeds after the model reads the file again', async () => {
  const { runSteps, saveUserChange, readFile } = createFileFixture();
  const result = await runSteps([READ_CALL, saveUserChange, WRITE_CALL, READ_CALL, WRITE_CALL]);
  assert.deepEqual(getCallErrors(result), [null, formatStaleError(), null, null]);
  assert.equal(readFile('a'), 'model\n');
});

test('a read_file call that fails does not count as reading the changed file', async () => {
  const { runSteps, saveUserChange, readFile } = createFileFixture();
  const result = await runSteps([READ_CALL, saveUserChange, ['read_file', { path: 'a', offset: 9 }], WRITE_CALL]);
  assert.deepEqual(getCallErrors(result), [null, 'a: there is no line 9. The file has 2 lines.', formatStaleError()]);
  assert.equal(readFile('a'), USER_CONTENT);
});

test("edit_file preserves the user's change, and does not count as reading it", async () => {
  const { runSteps, saveUserChange, readFile } = createFileFixture();
  const result = await runSteps([READ_CALL, saveUserChange, EDIT_CALL, WRITE_CALL]);
  assert.deepEqual(getCallErrors(result), [null, null, formatStaleError()]);
  assert.equal(readFile('a'), 'edited\nuser\n');
});

test('a change that preserves the size and the modification time is detected', async () => {
  const { runSteps, resolvePath, readFile } = createFileFixture();
  function writeWithFixedTime(content) {
    fs.writeFileSync(resolvePath('a'), content);
    fs.utimesSync(resolvePath('a'), 1000, 1000);
  }
  writeWithFixedTime('one');
  const result = await runSteps([READ_CALL, () => writeWithFixedTime('two'), WRITE_CALL]);
  assert.deepEqual(getCallErrors(result), [null, formatStaleError()]);
  assert.equal(readFile('a'), 'two');
});

test('a change by a command is detected', async () => {
  const { runSteps, readFile } = createFileFixture();
  const result = await runSteps([READ_CALL, ['execute_command', { command: 'echo generated >>a' }], WRITE_CALL]);
  assert.deepEqual(getCallErrors(result), [null, null, formatStaleError()]);
  assert.equal(readFile('a'), 'old\ngenerated\n');
});

test('a change is detected through every path to the file', async () => {
  const fixture = createFileFixture({ a: 'old\n', src: null, symlink: { link: 'a' } });
  const paths = ['./a', 'src/../a', 'symlink', fixture.resolvePath('a')];
  const writeCalls = paths.map((path) => createWriteCall('model\n', path));
  const result = await fixture.runSteps([READ_CALL, fixture.saveUserChange, ...writeCalls]);
  assert.deepEqual(getCallErrors(result), [null, ...paths.map((path) => formatStaleError(path))]);
  assert.equal(fixture.readFile('a'), USER_CONTENT);
});

for (const [description, createSteps] of Object.entries({
  'was never read': ({ saveUserChange }) => [saveUserChange],
  'the model has written twice': () => [READ_CALL, createWriteCall('one\n'), createWriteCall('two\n')],
  'the model has edited': () => [READ_CALL, EDIT_CALL],
  'the model has read in part': () => [createWriteCall('one\ntwo\n'), ['read_file', { path: 'a', limit: 1 }]],
  'the model has deleted': () => [READ_CALL, DELETE_CALL],
  'the user has deleted': ({ resolvePath }) => [READ_CALL, () => fs.rmSync(resolvePath('a'))],
  'has only a new mode and time': () => [READ_CALL, ['execute_command', { command: 'chmod +x a && touch a' }]],
  'the user has changed and restored': ({ root, saveUserChange }) => [
    READ_CALL,
    saveUserChange,
    () => writeTree(root, { a: 'old\n' }),
  ],
  'already has the new content': ({ root }) => [READ_CALL, () => writeTree(root, { a: 'model\n' })],
  'has the same name as a changed file': ({ root }) => [
    createWriteCall('one\n', 'src/a'),
    () => writeTree(root, { 'src/a': USER_CONTENT }),
  ],
})) {
  test(`write_file accepts a file that ${description}`, async () => {
    const fixture = createFileFixture();
    const result = await fixture.runSteps([...createSteps(fixture), WRITE_CALL]);
    assert.deepEqual(getCallErrors(result).filter(Boolean), []);
    assert.equal(fixture.readFile('a'), 'model\n');
  });
}

for (const [format, encodeText] of Object.entries(TEXT_ENCODERS)) {
  test(`consecutive changes by the model to a file saved as ${format} are accepted`, async () => {
    const { runSteps, root } = createFileFixture({ a: encodeText(SAMPLE_TEXT) });
    const result = await runSteps([READ_CALL, createWriteCall('old\né\n'), EDIT_CALL, WRITE_CALL, DELETE_CALL]);
    assert.deepEqual(getCallErrors(result), [null, null, null, null, null]);
    assert.deepEqual(readTree(root), {});
  });
}

for (const isChanged of [true, false]) {
  const outcome = isChanged ? 'a write to a changed file is refused' : 'a write to an unchanged file succeeds';
  const expectedError = isChanged ? formatStaleError() : null;
  const expectedContent = isChanged ? USER_CONTENT : 'model\n';

  test(`with a history restored from JSON, ${outcome}`, async () => {
    const { runSteps, saveUserChange, readFile } = createFileFixture();
    const firstResult = await runSteps([READ_CALL, EDIT_CALL]);
    const secondResult = await runSteps([], { history: cloneViaJson(firstResult.history) });
    if (isChanged) saveUserChange();
    const thirdResult = await runSteps([WRITE_CALL], { history: cloneViaJson(secondResult.history) });
    assert.deepEqual(getCallErrors(thirdResult), [expectedError]);
    assert.equal(readFile('a'), expectedContent);
  });

  test(`when another runtime resumes a suspended run, ${outcome}`, async (t) => {
    const { agentConfig, saveUserChange, readFile } = createFileFixture();
    const { openRuntime } = createRuntimeFixture(t);
    function openRuntimeWithScript(script) {
      const config = { ...agentConfig, name: 'Editor', needsApproval: ['write_file'] };
      return openRuntime([], { agents: [createScriptedAgent(script, config).agent] });
    }
    const firstRuntime = await openRuntimeWithScript([createCallReply(READ_CALL), createCallReply(WRITE_CALL)]);
    const { runId, pendingApprovals } = await firstRuntime.agent.run({ input: 'Go.', agent: 'Editor' });
    if (isChanged) saveUserChange();
    const secondRuntime = await openRuntimeWithScript(['Done.']);
    await secondRuntime.hitl.approve(pendingApprovals[0].approval_id);
    assert.deepEqual(getCallErrors(await secondRuntime.agent.resume(runId)), [null, expectedError]);
    assert.equal(readFile('a'), expectedContent);
  });

  test(`in a later run of a session, ${outcome}`, async (t) => {
    const { agentConfig, saveUserChange, readFile } = createFileFixture();
    const { openRuntime } = createRuntimeFixture(t);
    async function runInSession(script) {
      const agent = createAgent({ ...agentConfig, name: 'Editor', provider: scriptedModel(script) });
      const runtime = await openRuntime([], { agents: [agent] });
      return runtime.agent.run({ input: 'Go.', agent: 'Editor', sessionId: 'editing' });
    }
    await runInSession([createCallReply(READ_CALL), 'Done.']);
    await runInSession(['Done.']);
    if (isChanged) saveUserChange();
    assert.deepEqual(getCallErrors(await runInSession([createCallReply(WRITE_CALL), 'Done.'])), [expectedError]);
    assert.equal(readFile('a'), expectedContent);
  });
}

test("a run without a history does not inherit an earlier run's file versions", async () => {
  const { runSteps, saveUserChange } = createFileFixture();
  await runSteps([READ_CALL, saveUserChange]);
  assert.deepEqual(getCallErrors(await runSteps([WRITE_CALL])), [null]);
});

test('a file version in a history does not apply to another workspace', async () => {
  const { history } = await createFileFixture().runSteps([READ_CALL]);
  const result = await createFileFixture({ a: 'other\n' }).runSteps([WRITE_CALL], { history });
  assert.deepEqual(getCallErrors(result), [null]);
});

test("another run's read does not make a stale write valid", async () => {
  const { runSteps, saveUserChange, readFile } = createFileFixture();
  const result = await runSteps([READ_CALL, saveUserChange, () => runSteps([READ_CALL]), WRITE_CALL]);
  assert.deepEqual(getCallErrors(result), [null, formatStaleError()]);
  assert.equal(readFile('a'), USER_CONTENT);
});

test('of two concurrent runs that read the same version, exactly one writes', async () => {
  const { runSteps, readFile } = createFileFixture();
  const contents = ['first\n', 'second\n'];
  const readSignals = contents.map(() => Promise.withResolvers());
  const waitForBothReads = () => Promise.all(readSignals.map(({ promise }) => promise));
  const runs = contents.map((content, index) =>
    runSteps([READ_CALL, readSignals[index].resolve, waitForBothReads, createWriteCall(content)]),
  );
  const results = await Promise.all(runs);
  const writeErrors = results.map((result) => getCallErrors(result)[1]);
  assert.deepEqual(writeErrors.filter(Boolean), [formatStaleError()]);
  assert.equal(readFile('a'), contents[writeErrors.indexOf(null)]);
});
