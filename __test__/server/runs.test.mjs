// The routes for runs, sessions and approvals, over real HTTP.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent, tool } from 'coderun-agent';
import { waitUntil } from '../support/async.mjs';
import { GATED_REQUEST, createRuntimeFixture } from '../support/runtime.mjs';
import {
  createHandlerFixture,
  createHostCallReply,
  createPausedModel,
  joinTextDeltas,
  readEvents,
  readUntilEvent,
} from '../support/service.mjs';
import { RUN_REQUEST, getStatusAndCode, readAllEvents, startSuspendedRun, waitForRunStatus } from './support.mjs';

test('a run streams events with their cursors as ids, and then has a result and a timeline', async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('lookup'), 'It is\n\nfine.']);
  const response = await api.send('/runs', { ...RUN_REQUEST, sessionId: 'a/b c' });
  assert.equal(response.headers.get('content-type'), 'text/event-stream');
  const events = await readAllEvents(response);
  assert.equal(joinTextDeltas(events), 'It is\n\nfine.');
  assert.ok(events.every(({ id, cursor }) => id === String(cursor)));
  assert.equal(events.at(-1).eventType, 'response.completed');

  const { body: result } = await api.get('/runs/r1');
  assert.deepEqual(result, events.at(-1).data);
  assert.deepEqual(
    [result.success, result.lastAgent, result.toolCalls[0].output.content],
    [true, 'Agent', 'lookup ran'],
  );
  assert.equal((await api.get('/runs/r1/timeline')).body.at(-1).type, 'run_ended');
  const { body: session } = await api.get(`/sessions/${encodeURIComponent('a/b c')}`);
  assert.deepEqual([session.history[0].content, session.history.at(-1).content], ['Go.', 'It is\n\nfine.']);
});

test('a disconnect does not cancel the run, and Last-Event-ID returns exactly the later events', async (t) => {
  const { config, finish } = createPausedModel();
  const api = await createHandlerFixture(t, [], { config });
  const firstStream = readEvents(api.send('/runs', RUN_REQUEST));
  const { id } = await readUntilEvent(firstStream, 'response.output_text.delta');
  await firstStream.return();

  const secondResponse = await api.send('/runs/r1/events?after=0', undefined, { headers: { 'last-event-id': id } });
  finish();
  const remainingEvents = await readAllEvents(secondResponse);
  assert.deepEqual([joinTextDeltas(remainingEvents), remainingEvents.at(-1).data.content], ['two.', 'One two.']);
  assert.deepEqual(await readAllEvents(api.send(`/runs/r1/events?after=${id}`)), remainingEvents);
  assert.equal((await api.send(`/runs/r1/events?after=${remainingEvents.at(-1).id}`)).status, 204);
});

test('a repeated runId joins its run, and a session with an active run rejects another', async (t) => {
  const { config, finish, requests } = createPausedModel();
  const api = await createHandlerFixture(t, [], { config });
  const request = { ...RUN_REQUEST, sessionId: 's' };
  const responses = [await api.send('/runs', request), await api.send('/runs', request)];
  assert.deepEqual(getStatusAndCode(await api.post('/runs', { ...request, runId: 'r2' })), [409, 'conflict']);
  finish();
  for (const response of responses) assert.equal(joinTextDeltas(await readAllEvents(response)), 'One two.');
  assert.deepEqual([requests.length, api.errors], [1, []]);
});

test('cancel ends a run, and steer adds a message to its next request', async (t) => {
  const { config, finish, requests } = createPausedModel();
  const api = await createHandlerFixture(t, [], { config });
  const [cancelledStream, steeredStream] = ['r1', 'r2'].map((runId) =>
    readEvents(api.send('/runs', { ...RUN_REQUEST, runId })),
  );
  await Promise.all(
    [cancelledStream, steeredStream].map((stream) => readUntilEvent(stream, 'response.output_text.delta')),
  );
  assert.deepEqual(await api.post('/runs/r1/cancel', ''), { status: 200, body: { runId: 'r1' } });
  assert.equal((await readUntilEvent(cancelledStream, 'response.incomplete')).data.reason, 'aborted');
  assert.deepEqual(getStatusAndCode(await api.post('/runs/r1/cancel')), [409, 'run_ended']);
  assert.deepEqual(getStatusAndCode(await api.post('/runs/r1/steer', { text: 'Late.' })), [409, 'run_ended']);

  assert.equal((await api.post('/runs/r2/steer', { text: 'In French.' })).status, 200);
  finish();
  await readUntilEvent(steeredStream, 'response.completed');
  assert.equal(requests.at(-1).messages.at(-1).content, 'In French.');
});

test('an open stream waits for an approval, which can edit the arguments and is single-use', async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('isolate'), 'Done.']);
  const stream = readEvents(api.send('/runs', RUN_REQUEST));
  const { approval_id: id } = (await readUntilEvent(stream, 'response.tool.approval_required')).data;
  assert.deepEqual([(await api.get('/approvals')).body[0].approval_id, api.runtime.executedCalls], [id, []]);
  assert.deepEqual((await api.post(`/approvals/${id}/approve`, { args: { host: 'db2' } })).body, { runId: 'r1' });
  await readUntilEvent(stream, 'response.completed');
  assert.deepEqual(getStatusAndCode(await api.post(`/approvals/${id}/approve`)), [404, 'approval_not_found']);
  assert.deepEqual(api.runtime.executedCalls, [['isolate', { host: 'db2' }]]);
});

test('a denial resumes a suspended run, whose events can be watched immediately', async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('isolate'), 'Left alone.']);
  await api.post(`/approvals/${await startSuspendedRun(api)}/deny`, { reason: 'Not today.' });
  assert.equal((await readAllEvents(api.send('/runs/r1/events'))).at(-1).eventType, 'response.completed');
  assert.match(api.runtime.requests[1].messages.at(-1).content, /Not today/);
  assert.deepEqual(api.runtime.executedCalls, []);
});

test('outputs resolve client-side calls, and invalid outputs are rejected', async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('pick'), 'Blue it is.']);
  const { data } = await readUntilEvent(readEvents(api.send('/runs', RUN_REQUEST)), 'response.requires_action');
  const callId = data.pendingToolCalls[0].call_id;
  const postOutputs = (...outputs) => api.post('/runs/r1/outputs', { outputs });
  assert.deepEqual(getStatusAndCode(await postOutputs({ callId: 'other', output: 1 })), [400, 'invalid_outputs']);
  for (const invalidOutputs of [[], [{ callId }], [{ callId, output: { images: [{ path: 'photo.png' }] } }]])
    assert.deepEqual(getStatusAndCode(await postOutputs(...invalidOutputs)), [400, 'invalid_request']);
  assert.equal((await postOutputs({ callId, output: { colour: 'blue' } })).status, 200);
  await waitForRunStatus(api, 'completed');
  assert.equal(api.runtime.requests[1].messages.at(-1).content, '{"colour":"blue"}');
  assert.deepEqual(api.errors, []);
});

test('sessions are listed in pages', async (t) => {
  const api = await createHandlerFixture(t, () => 'Hello.');
  for (const sessionId of 'abc') await readAllEvents(api.send('/runs', { input: 'Hi.', sessionId }));
  const { body: firstPage } = await api.get('/sessions?limit=2');
  const { body: secondPage } = await api.get(`/sessions?after=${encodeURIComponent(firstPage[1].cursor)}`);
  assert.deepEqual(
    [firstPage, secondPage].map((page) => page.map(({ sessionId }) => sessionId)),
    [['c', 'b'], ['a']],
  );
});

test('context comes from the request that starts or continues the run', async (t) => {
  const contexts = [];
  const createTool = (name, needsApproval) =>
    tool({ name, needsApproval, execute: (_, { context }) => contexts.push(context) });
  const agent = createAgent({ name: 'Clerk', tools: [createTool('first', false), createTool('second', true)] });
  const api = await createHandlerFixture(t, [createHostCallReply('first', 'second'), 'Done.'], {
    config: { agents: [agent] },
    agent,
    hitlMode: 'disabled',
    context: async (request, { userId }) => `${userId} ${request.url.split('/').at(-1)}`,
  });
  await api.post(`/approvals/${await startSuspendedRun(api)}/approve`);
  await waitForRunStatus(api, 'completed');
  assert.deepEqual(contexts, ['ada runs', 'ada approve']);
});

test('with advance: false an approval is only recorded, and another handler recovers the run', async (t) => {
  const runtimeFixture = createRuntimeFixture(t);
  const runtime = await runtimeFixture.openRuntime([createHostCallReply('isolate')]);
  const { pendingApprovals } = await runtime.agent.run({ ...GATED_REQUEST, runId: 'r1' });
  const passiveApi = await createHandlerFixture(t, [], { runtimeFixture, advance: false });
  for (const path of ['/runs', '/chat'])
    assert.deepEqual(getStatusAndCode(await passiveApi.post(path, RUN_REQUEST)), [404, 'not_found']);
  assert.equal((await passiveApi.post(`/approvals/${pendingApprovals[0].approval_id}/approve`)).status, 200);

  const workerApi = await createHandlerFixture(t, ['Done.'], { runtimeFixture });
  await waitForRunStatus(passiveApi, 'completed');
  assert.deepEqual(
    [
      passiveApi.runtime.executedCalls.length,
      passiveApi.runtime.requests.length,
      workerApi.runtime.executedCalls.length,
    ],
    [0, 0, 1],
  );
});

test('the event stream of an approved run stays open until another handler recovers it', async (t) => {
  const runtimeFixture = createRuntimeFixture(t);
  const runtime = await runtimeFixture.openRuntime([createHostCallReply('isolate')]);
  const { pendingApprovals } = await runtime.agent.run({ ...GATED_REQUEST, runId: 'r1' });
  const passiveApi = await createHandlerFixture(t, [], { runtimeFixture, advance: false });
  await passiveApi.post(`/approvals/${pendingApprovals[0].approval_id}/approve`);
  const eventsResponse = await passiveApi.send('/runs/r1/events');
  await createHandlerFixture(t, ['Done.'], { runtimeFixture });
  assert.equal((await readAllEvents(eventsResponse)).at(-1).eventType, 'response.completed');
});

test('a run whose approval expires is recovered without executing the call', async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('isolate'), 'Nobody answered.'], {
    config: { approvalTimeoutMs: 300 },
  });
  await api.runtime.agent.run({ ...GATED_REQUEST, runId: 'r1' });
  await waitForRunStatus(api, 'completed');
  assert.deepEqual([api.runtime.executedCalls, api.errors], [[], []]);
});

test('closing the runtime ends its streams with an error, rejects requests and stops recovery', async (t) => {
  t.mock.timers.enable({ apis: ['setInterval'] });
  const runtimeFixture = createRuntimeFixture(t);
  let sweepCount = 0;
  async function openRuntime(...args) {
    const runtime = await runtimeFixture.openRuntime(...args);
    return { ...runtime, recover: () => runtime.recover().finally(() => sweepCount++) };
  }
  const api = await createHandlerFixture(t, [], {
    config: createPausedModel().config,
    runtimeFixture: { ...runtimeFixture, openRuntime },
  });
  const stream = readEvents(api.send('/runs', RUN_REQUEST));
  await readUntilEvent(stream, 'response.output_text.delta');
  await api.runtime.close();
  assert.equal((await Array.fromAsync(stream)).at(-1).error.code, 'runtime_closed');
  assert.deepEqual(getStatusAndCode(await api.get('/sessions')), [503, 'runtime_closed']);
  t.mock.timers.tick(2000);
  await waitUntil(() => sweepCount === 2);
  t.mock.timers.tick(60_000);
  await api.get('/sessions');
  assert.deepEqual([sweepCount, api.errors], [2, []]);
});
