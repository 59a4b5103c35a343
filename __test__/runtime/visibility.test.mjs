// A principal's access to the runs and sessions of other users, by `visibility` and `roles`.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { waitForever, waitUntil } from '../support/async.mjs';
import {
  CLIENT_TOOL_OUTPUT,
  CLIENT_TOOL_REQUEST,
  ISOLATE_REPLY,
  getSessionIds,
  openTestRuntime,
  runAndApprove,
} from '../support/runtime.mjs';

const REQUEST = { ...CLIENT_TOOL_REQUEST, sessionId: 's' };
const createUserView = (runtime, userId) => runtime.as({ ...runtime.principal, userId, visibility: 'user' });

for (const [description, fields] of Object.entries({
  "a user with visibility 'tenant'": { userId: 'bob', visibility: 'tenant' },
  'an operator': { userId: 'bob', roles: ['support', 'operator'] },
  'a principal without a userId': {},
})) {
  test(`${description} can read, steer, cancel and delete any run of the tenant`, async (t) => {
    const runtime = await openTestRuntime(t, [ISOLATE_REPLY]);
    const { agent, sessions, on } = runtime.as({ tenantId: runtime.principal.tenantId, ...fields });
    const doneEventUserIds = [];
    on('done', ({ userId }) => doneEventUserIds.push(userId));
    const result = await runtime.agent.run(REQUEST);
    assert.deepEqual(doneEventUserIds, ['ada']);
    assert.deepEqual(await agent.get('job-7'), result);
    const summaries = await sessions.list();
    assert.deepEqual(
      summaries.map(({ userId }) => userId),
      ['ada'],
    );
    assert.equal(await agent.steer('job-7', 'Hurry.'), true);
    assert.equal(await agent.cancel('job-7'), true);
    assert.equal(await sessions.delete('s'), true);
  });
}

for (const [description, fields] of Object.entries({
  'another user, by default,': { userId: 'bob' },
  'a user with an empty list of roles': { userId: 'bob', roles: [] },
  'a user with roles other than operator': { userId: 'bob', roles: ['admin', 'Operator', 'operators'] },
  "an operator with visibility 'user'": { userId: 'bob', roles: ['operator'], visibility: 'user' },
  'a user whose id differs only in case': { userId: 'Ada' },
  'an operator of another tenant': { tenantId: 'other', userId: 'ada', roles: ['operator'], visibility: 'tenant' },
})) {
  test(`${description} has no access to a user's run or session`, async (t) => {
    const runtime = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
    const { agent, sessions, on, recover } = runtime.as({ tenantId: runtime.principal.tenantId, ...fields });
    const events = [];
    on('*', (event) => events.push(event));
    await runtime.agent.run(REQUEST);
    assert.deepEqual(await sessions.list(), []);
    for (const method of ['get', 'status', 'delete']) assert.equal(await sessions[method]('s'), null, method);
    for (const method of ['get', 'timeline']) assert.equal(await agent[method]('job-7'), null, method);
    const expectedError = { code: 'run_not_found' };
    await assert.rejects(agent.resume('job-7', [CLIENT_TOOL_OUTPUT]), expectedError);
    await assert.rejects(agent.submit('job-7', [CLIENT_TOOL_OUTPUT]), expectedError);
    await assert.rejects(agent.steer('job-7', 'Hurry.'), expectedError);
    await assert.rejects(agent.cancel('job-7'), expectedError);
    await assert.rejects(Array.fromAsync(agent.watch('job-7')), expectedError);

    await runtime.agent.submit('job-7', [CLIENT_TOOL_OUTPUT]);
    assert.deepEqual(await recover(), []);
    const result = await runtime.agent.resume('job-7');
    assert.equal(result.content, 'Done.');
    assert.deepEqual(events, []);
  });
}

test('by default a user has no access to a run that was started without a userId', async (t) => {
  const runtime = await openTestRuntime(t, ['Done.']);
  await runtime.as({ tenantId: runtime.principal.tenantId }).agent.run(REQUEST);
  assert.equal(await runtime.agent.get('job-7'), null);
  assert.deepEqual(await runtime.sessions.list(), []);
});

test("as() inherits neither an operator's roles nor its visibility", async (t) => {
  const runtime = await openTestRuntime(t, ['Done.']);
  await runtime.agent.run(REQUEST);
  const operator = runtime.as({ ...runtime.operator.principal, visibility: 'tenant' });
  assert.equal(await operator.as(runtime.otherUser.principal).agent.get('job-7'), null);
});

test("a session stays its user's after an operator adds a run to it", async (t) => {
  const runtime = await openTestRuntime(t, () => 'Done.');
  await runtime.agent.run(REQUEST);
  await runtime.operator.agent.run({ input: 'Summarize.', runId: 'summary', sessionId: 's' });
  const session = await runtime.sessions.get('s');
  assert.equal(session.userId, 'ada');
  assert.equal(await runtime.otherUser.sessions.get('s'), null);
  assert.equal(await runtime.otherUser.agent.get('summary'), null);
});

test('an aborted signal does not cancel the run of another user with the same runId', async (t) => {
  const reply = Promise.withResolvers();
  const runtime = await openTestRuntime(t, [() => reply.promise]);
  const resultPromise = runtime.agent.run(REQUEST);
  await waitUntil(() => runtime.requests.length > 0);
  const controller = new AbortController();
  const conflictingRun = runtime.otherUser.agent.run({ input: 'Go.', runId: 'job-7', signal: controller.signal });
  controller.abort();
  await assert.rejects(conflictingRun, { code: 'conflict' });
  reply.resolve('Done.');
  const result = await resultPromise;
  assert.equal(result.status, 'completed');
});

test("with visibility 'user', another user's ids are treated as unknown", async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
  const ada = createUserView(runtime, 'ada');
  const { agent, sessions } = createUserView(runtime, 'bob');
  await ada.agent.run(REQUEST);
  for (const method of ['get', 'status', 'delete']) assert.equal(await sessions[method]('s'), null, method);
  for (const method of ['get', 'timeline']) assert.equal(await agent[method]('job-7'), null, method);
  const expectedError = { code: 'run_not_found' };
  await assert.rejects(agent.resume('job-7'), expectedError);
  await assert.rejects(agent.resume('job-7', [CLIENT_TOOL_OUTPUT]), expectedError);
  await assert.rejects(agent.submit('job-7', [CLIENT_TOOL_OUTPUT]), expectedError);
  await assert.rejects(agent.cancel('job-7'), expectedError);
  await assert.rejects(agent.steer('job-7', 'Hi.'), expectedError);
  await assert.rejects(Array.fromAsync(agent.watch('job-7')), expectedError);
  assert.deepEqual(await sessions.list(), []);
  assert.equal(await ada.sessions.status('s'), 'requires_action');
  const { history } = await ada.agent.resume('job-7', [CLIENT_TOOL_OUTPUT]);
  assert.equal(history.length, 4);
});

for (const [runState, reply] of [
  ['active', waitForever],
  ['ended', 'A private output.'],
]) {
  const title = `with visibility 'user', another user cannot join an ${runState} run or its session`;
  test(title, { timeout: 30_000 }, async (t) => {
    const runtime = await openTestRuntime(t, [reply]);
    const { agent } = createUserView(runtime, 'bob');
    const resultPromise = runtime.agent.run(REQUEST);
    if (runState === 'ended') await resultPromise;
    else await waitUntil(() => runtime.requests.length > 0);

    const streamedEvents = [];
    async function consumeStream(request) {
      for await (const event of agent.stream(request)) streamedEvents.push(event);
    }
    for (const startRun of [agent.run, agent.create, consumeStream]) {
      await assert.rejects(startRun({ input: 'Go.', runId: 'job-7' }), { code: 'conflict' });
      await assert.rejects(startRun({ input: 'Go.', sessionId: 's' }), { code: 'conflict' });
    }
    assert.deepEqual(streamedEvents, []);
    assert.equal(runtime.requests.length, 1);
    const session = await runtime.sessions.get('s');
    assert.equal(session.runs.length, 1);
    assert.equal(await runtime.agent.cancel('job-7'), runState === 'active');
  });
}

test("with visibility 'user', the page limit counts only the user's own sessions", async (t) => {
  const runtime = await openTestRuntime(t);
  for (const sessionId of ['a', 'b', 'c']) {
    await runtime.agent.create({ input: 'Go.', sessionId });
    await runtime.otherUser.agent.create({ input: 'Go.' });
  }
  const { sessions } = createUserView(runtime, 'ada');
  const firstPage = await sessions.list({ limit: 2 });
  const secondPage = await sessions.list({ after: firstPage[1].cursor });
  assert.deepEqual(getSessionIds(firstPage), ['c', 'b']);
  assert.deepEqual(getSessionIds(secondPage), ['a']);
});

test("with visibility 'user', on() and recover() exclude another user's runs", async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
  const ada = createUserView(runtime, 'ada');
  const bob = createUserView(runtime, 'bob');
  const notifiedUserIds = new Set();
  for (const { on, principal } of [ada, bob]) on('*', () => notifiedUserIds.add(principal.userId));
  await runAndApprove(ada);
  assert.deepEqual(await bob.recover(), []);
  const results = await ada.recover();
  assert.equal(results.length, 1);
  assert.deepEqual([...notifiedUserIds], ['ada']);
});

test("with visibility 'user', a principal without a userId has no access to a user's run", async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY]);
  await runtime.agent.run(REQUEST);
  const { agent, sessions } = createUserView(runtime, undefined);
  assert.equal(await agent.get('job-7'), null);
  assert.deepEqual(await sessions.list(), []);
});
