// Continuing, listing and deleting sessions, tenant isolation, and the confidentiality of the database.
import assert from 'node:assert/strict';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { workspaceTools } from 'coderun-agent/tools';
import { getRejection, waitForever, waitUntil } from '../support/async.mjs';
import { assertProperties } from '../support/objects.mjs';
import {
  CLIENT_TOOL_OUTPUT,
  CLIENT_TOOL_REQUEST,
  GATED_REQUEST,
  ISOLATE_REPLY,
  ISOLATE_TOOL,
  createRuntimeFixture,
  findFilesContaining,
  getContents,
  getSessionIds,
  openTestRuntime,
  waitForPendingApproval,
} from '../support/runtime.mjs';
import { assertValidHistory } from '../support/scripted.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

test('a session continues its conversation, and pagination skips no session', async (t) => {
  const { agent, sessions } = await openTestRuntime(t, () => 'Yes.');
  for (const sessionId of ['a', 'a', 'b', 'c']) await agent.run({ input: 'Well?', sessionId });
  const { history, runs, answers } = await sessions.get('a');
  assert.deepEqual(answers, ['Yes.', 'Yes.']);
  assert.deepEqual(getContents(history), ['Well?', 'Yes.', 'Well?', 'Yes.']);
  assert.equal(runs.length, 2);
  const firstPage = await sessions.list({ limit: 2 });
  const secondPage = await sessions.list({ after: firstPage[1].cursor });
  assert.deepEqual(getSessionIds(firstPage), ['c', 'b']);
  assert.deepEqual(getSessionIds(secondPage), ['a']);
});

test("another tenant's run and session ids are treated as unknown", async (t) => {
  const { agent, sessions, otherTenant } = await openTestRuntime(t, ['Done.']);
  await agent.run({ input: 'Go.', runId: 'r', sessionId: 's' });
  for (const method of ['get', 'status', 'delete']) assert.equal(await otherTenant.sessions[method]('s'), null);
  for (const method of ['get', 'timeline']) assert.equal(await otherTenant.agent[method]('r'), null);
  const expectedError = { code: 'run_not_found' };
  await assert.rejects(otherTenant.agent.resume('r'), expectedError);
  await assert.rejects(otherTenant.agent.cancel('r'), expectedError);
  await assert.rejects(otherTenant.agent.steer('r', 'Hi.'), expectedError);
  await assert.rejects(Array.fromAsync(otherTenant.agent.watch('r')), expectedError);
  assert.deepEqual(await otherTenant.sessions.list(), []);
  assert.equal(await sessions.status('s'), 'completed');
});

test('deleting a session removes its content from the database files', async (t) => {
  const fixture = createRuntimeFixture(t, { sqlite: true });
  const { agent, sessions } = await fixture.openRuntime(['Noted.']);
  await agent.run({ input: 'a private remark', runId: 'r', sessionId: 's' });
  assert.equal(await sessions.delete('s'), true);
  assert.equal(await sessions.get('s'), null);
  assert.equal(await agent.get('r'), null);
  assert.deepEqual(findFilesContaining(fixture.directory, 'a private remark'), []);
});

test('the database files have mode 0600, and the workspace tools cannot access them', async (t) => {
  const { openRuntime, directory } = createRuntimeFixture(t, { sqlite: true });
  const { agent } = await openRuntime(['Noted.']);
  await agent.run({ input: 'a private remark' });
  async function callTool(name, args) {
    const { output } = await workspaceTools().executeTool(name, args, { workspaceFolder: directory });
    return output;
  }
  for (const path of ['runs.db', 'runs.db-wal', 'runs.db-shm']) {
    assert.equal(statSync(join(directory, path)).mode & 0o777, 0o600);
    assertProperties(await callTool('read_file', { path }), { success: false });
    assertProperties(await callTool('write_file', { path, content: '' }), { success: false });
    assertProperties(await callTool('delete_file', { path }), { success: false });
  }
  const searchOutput = await callTool('find_in_files', { query: 'private' });
  assert.doesNotMatch(JSON.stringify(searchOutput), /remark/);
  const commandOutput = await callTool('execute_command', { command: 'grep -aoh "private remark" runs.db*' });
  assert.doesNotMatch(JSON.stringify(commandOutput), /private remark\\n/);
});

test('pagination returns each session once, including those created in the same millisecond', async (t) => {
  const { agent, sessions } = await openTestRuntime(t);
  const createdRuns = await Promise.all(Array.from({ length: 60 }, () => agent.create({ input: 'Go.' })));
  const listedSessions = [];
  let page = await sessions.list({ limit: 7 });
  while (page.length > 0) {
    listedSessions.push(...page);
    page = await sessions.list({ limit: 7, after: page.at(-1).cursor });
  }
  assert.deepEqual(getSessionIds(listedSessions).toSorted(), getSessionIds(createdRuns).toSorted());
  const defaultPage = await sessions.list();
  assert.equal(defaultPage.length, 50);
});

test('a session has one unfinished run at most, and the status of its last run', async (t) => {
  const { agent, sessions } = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.', 'Again.']);
  const nextRequest = { input: 'Next.', runId: 'next', sessionId: 's' };
  await agent.run({ ...CLIENT_TOOL_REQUEST, sessionId: 's' });
  await assert.rejects(agent.run(nextRequest), { code: 'conflict', message: /`job-7`/ });
  assert.equal(await sessions.status('s'), 'requires_action');
  assert.equal(await agent.get('next'), null);
  await agent.resume('job-7', [CLIENT_TOOL_OUTPUT]);
  await agent.run(nextRequest);
  const session = await sessions.get('s');
  assertProperties(session, { status: 'completed', userId: 'ada' });
  const runIds = session.runs.map(({ runId }) => runId);
  assert.deepEqual(runIds, ['job-7', 'next']);
});

test('only the first run of a session accepts a history as its input', async (t) => {
  const { agent, requests } = await openTestRuntime(t, () => 'Yes.');
  const input = ['user', 'assistant', 'user'].map((role) => ({ role, content: `From the ${role}.` }));
  await agent.run({ input, sessionId: 's' });
  await assert.rejects(agent.run({ input, sessionId: 's' }), { code: 'conflict' });
  await agent.run({ input: 'Well?', sessionId: 's' });
  assert.deepEqual(requests[1].messages.slice(0, -2), input);
});

test('a session continues after a run that was cancelled with a pending call', async (t) => {
  const { agent, executedCalls } = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
  await agent.run({ ...GATED_REQUEST, runId: 'job-7', sessionId: 's' });
  await agent.cancel('job-7');
  const { history } = await agent.run({ input: 'Go.', tools: [ISOLATE_TOOL], sessionId: 's' });
  await assertValidHistory(history);
  assert.deepEqual(executedCalls, []);
});

test('two tenants can use the same ids', async (t) => {
  const runtime = await openTestRuntime(t, ({ messages }) => `${messages.length} ${messages[0].content}`);
  const startRun = ({ agent }, input) => agent.run({ input, runId: 'r', sessionId: 's' });
  const results = await Promise.all([startRun(runtime, 'first'), startRun(runtime.otherTenant, 'second')]);
  assert.deepEqual(getContents(results), ['1 first', '1 second']);
  await runtime.otherTenant.sessions.delete('s');
  assertProperties(await runtime.agent.get('r'), { content: '1 first' });
});

for (const [location, isLocal] of Object.entries({ 'the same runtime': true, 'another runtime': false })) {
  test(`deleting a session in ${location} stops a stream that waits for approval`, { timeout: 30_000 }, async (t) => {
    const fixture = createRuntimeFixture(t);
    const local = await fixture.openRuntime([ISOLATE_REPLY]);
    const { sessions, hitl } = isLocal ? local : await fixture.openRuntime();
    const stream = local.agent.stream({ ...GATED_REQUEST, sessionId: 's' });
    const streamRejected = assert.rejects(Array.fromAsync(stream), { code: 'run_not_found' });
    const approval = await waitForPendingApproval(local);
    await sessions.delete('s');
    await streamRejected;
    assertProperties(await hitl.approve(approval.approval_id), { ok: false });
    assert.deepEqual(await sessions.list(), []);
    assert.deepEqual(local.executedCalls, []);
  });

  test(`deleting a session in ${location} rejects its active run, whose id stays reserved`, async (t) => {
    const fixture = createRuntimeFixture(t);
    const local = await fixture.openRuntime([waitForever]);
    const { sessions, otherUser } = isLocal ? local : await fixture.openRuntime();
    const errorPromise = getRejection(local.agent.run({ input: 'Go.', runId: 'r', sessionId: 's' }));
    await waitUntil(() => local.requests.length > 0);
    await sessions.delete('s');
    assertProperties(await errorPromise, { code: 'run_not_found' });
    await assert.rejects(otherUser.agent.run({ input: 'Go.', runId: 'r' }), { code: 'conflict', message: /`runId`/ });
  });
}

test('a deleted run executes no tool', async (t) => {
  const fixture = createRuntimeFixture(t);
  const reply = Promise.withResolvers();
  const local = await fixture.openRuntime([() => reply.promise]);
  const remote = await fixture.openRuntime([ISOLATE_REPLY]);
  const request = { ...CLIENT_TOOL_REQUEST, tools: [ISOLATE_TOOL], sessionId: 's' };
  const runSettled = Promise.allSettled([local.agent.run(request)]);
  await waitUntil(() => local.requests.length > 0);
  await remote.sessions.delete('s');
  reply.resolve(ISOLATE_REPLY);
  await runSettled;
  assert.deepEqual(local.executedCalls, []);
});

test("the database never contains the API key, even if the provider's error does", async (t) => {
  const fixture = createRuntimeFixture(t, { sqlite: true });
  const apiKey = 'key-for-this-test-only';
  const { settings } = await startModelServer(t, [createJsonReply(401, { error: { message: `${apiKey} is wrong.` } })]);
  const { agent } = await fixture.openRuntime([], { ...settings, apiKey });
  const { cause } = await agent.run({ input: 'a private remark' });
  assert.equal(cause.code, 'authentication');
  assert.notDeepEqual(findFilesContaining(fixture.directory, 'a private remark'), []);
  assert.deepEqual(findFilesContaining(fixture.directory, apiKey), []);
});

test("a session's next run reuses the compaction summary of an earlier run", async (t) => {
  const agents = [createAgent({ name: 'Short', maxContextTokens: 4000 })];
  let summaryCount = 0;
  function createReply({ tools }) {
    if (tools?.length) return 'Noted.';
    summaryCount++;
    return `Condensed history ${summaryCount}.`;
  }
  const { agent, requests } = await openTestRuntime(t, createReply, { agents });
  const runInSession = (input) => agent.run({ input, agent: 'Short', sessionId: 's' });
  while (summaryCount === 0) await runInSession('word '.repeat(300));
  await runInSession('Well?');
  assert.equal(summaryCount, 1);
  assert.match(JSON.stringify(requests.at(-1).messages), /Condensed history 1/);
});
