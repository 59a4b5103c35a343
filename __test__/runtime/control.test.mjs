// Joining, watching, steering, cancelling and recovering a durable run.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createRuntime } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { waitForever, waitUntil } from '../support/async.mjs';
import { assertProperties } from '../support/objects.mjs';
import {
  CLIENT_TOOL_OUTPUT,
  CLIENT_TOOL_REQUEST,
  ISOLATE_CALLS,
  ISOLATE_REPLY,
  ISOLATE_TOOL,
  LOOKUP_REQUEST,
  createRuntimeFixture,
  createStatelessScript,
  getContents,
  getEventData,
  openTestRuntime,
  runAndApprove,
  runUntilSuspended,
} from '../support/runtime.mjs';
import { createCallReply, getToolMessages } from '../support/scripted.mjs';

const getCursors = (events) => events.map(({ cursor }) => cursor);

test('repeating a runId never starts a second run', async (t) => {
  const fixture = createRuntimeFixture(t);
  const first = await fixture.openRuntime(['Once.']);
  const second = await fixture.openRuntime(['Once.']);
  const results = await Promise.all([first, second, first, second].map(({ agent }) => agent.run(LOOKUP_REQUEST)));
  for (const { content } of results) assert.equal(content, 'Once.');
  assert.equal(first.requests.length + second.requests.length, 1);
});

test('another runtime steers and watches a run, and closing a watch does not cancel it', async (t) => {
  const fixture = createRuntimeFixture(t);
  const toolOutput = Promise.withResolvers();
  const local = await fixture.openRuntime([createCallReply(['lookup']), 'Done.', 'Done.'], {
    executeDynamicTool: () => toolOutput.promise,
  });
  const remote = await fixture.openRuntime();
  const streamedEvents = Array.fromAsync(local.agent.stream(LOOKUP_REQUEST));
  await waitUntil(() => remote.agent.get('job-7'));
  for await (const { eventType } of remote.agent.watch('job-7')) {
    if (eventType === 'response.tool.call') break;
  }
  const watchedEvents = Array.fromAsync(remote.agent.watch('job-7'));
  assert.equal(await remote.agent.steer('job-7', 'Hurry.'), true);
  toolOutput.resolve('found');
  assert.deepEqual(getCursors(await watchedEvents), getCursors(await streamedEvents));
  assert.deepEqual(local.requests.at(-1).messages.at(-1), { role: 'user', content: 'Hurry.' });
  assert.equal(await remote.agent.steer('job-7', 'Late.'), false);
  assert.equal(await remote.agent.cancel('job-7'), false);
});

test('another runtime cancels an active run', async (t) => {
  const fixture = createRuntimeFixture(t);
  const local = await fixture.openRuntime([waitForever]);
  const remote = await fixture.openRuntime();
  const resultPromise = local.agent.run(LOOKUP_REQUEST);
  await waitUntil(() => local.requests.length > 0);
  assert.equal(await remote.agent.cancel('job-7'), true);
  assertProperties(await resultPromise, { status: 'incomplete', reason: 'aborted' });
});

test('a signal that is aborted immediately after run() cancels the run', { timeout: 15_000 }, async (t) => {
  const { agent } = await openTestRuntime(t, waitForever);
  for (let attempt = 0; attempt < 10; attempt++) {
    const controller = new AbortController();
    const resultPromise = agent.run({ input: 'Go.', signal: controller.signal });
    controller.abort();
    assertProperties(await resultPromise, { reason: 'aborted' });
  }
});

test('a created run starts on resume(), and recover() skips it', async (t) => {
  const { agent, recover, requests } = await openTestRuntime(t, ['Done.']);
  await agent.create(LOOKUP_REQUEST);
  assert.deepEqual(await recover(), []);
  assert.deepEqual(requests, []);
  assertProperties(await agent.resume('job-7'), { content: 'Done.' });
});

test('run() starts a run while a resume() of the same unknown id is in flight', async (t) => {
  const { agent } = await openTestRuntime(t, ['Done.']);
  const [, settledRun] = await Promise.allSettled([agent.resume('job-7'), agent.run(LOOKUP_REQUEST)]);
  assert.ifError(settledRun.reason);
  assert.equal(settledRun.value.content, 'Done.');
});

test('a created run can be steered or cancelled before it starts', async (t) => {
  const { agent, requests } = await openTestRuntime(t, ['Done.']);
  for (const runId of ['steered', 'cancelled']) await agent.create({ input: 'Go.', runId });
  assert.equal(await agent.steer('steered', 'Hurry.'), true);
  assert.equal(await agent.cancel('cancelled'), true);
  assertProperties(await agent.resume('cancelled'), { reason: 'aborted' });
  await agent.resume('steered');
  assert.equal(requests.length, 1);
  assert.deepEqual(getContents(requests[0].messages), ['Go.', 'Hurry.']);
});

test('steering does not make a suspended run resumable, and the message is sent after the resume', async (t) => {
  const { agent, requests } = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
  await agent.run(CLIENT_TOOL_REQUEST);
  await agent.steer('job-7', 'Hurry.');
  await assert.rejects(agent.resume('job-7'), { code: 'nothing_answered' });
  await agent.resume('job-7', [CLIENT_TOOL_OUTPUT]);
  assert.deepEqual(getContents(requests[1].messages).slice(-2), ['one', 'Hurry.']);
});

test('a steering message sent as a run ends is in the history exactly if steer() returned true', async (t) => {
  const fixture = createRuntimeFixture(t);
  const local = await fixture.openRuntime(() => 'Done.');
  const remote = await fixture.openRuntime();
  for (let readCount = 0; readCount < 20; readCount++) {
    const { runId } = await local.agent.create({ input: 'Go.' });
    const resultPromise = local.agent.resume(runId);
    // Each read delays the steering message by one database round trip.
    for (let index = 0; index < readCount; index++) await remote.agent.get(runId);
    const wasAccepted = await remote.agent.steer(runId, 'Hurry.');
    const { history } = await resultPromise;
    assert.equal(getContents(history).includes('Hurry.'), wasAccepted);
  }
});

test('closing a stream stops neither the run nor its tool, and cancelling stops both', async (t) => {
  const toolStarted = Promise.withResolvers();
  function executeDynamicTool({ signal }) {
    toolStarted.resolve(signal);
    return waitForever();
  }
  const { agent } = await openTestRuntime(t, [createCallReply(['lookup'])], { executeDynamicTool });
  const stream = agent.stream(LOOKUP_REQUEST);
  const toolSignal = await toolStarted.promise;
  await stream[Symbol.asyncIterator]().return();
  assertProperties(await agent.get('job-7'), { status: 'running' });
  assert.equal(toolSignal.aborted, false);
  await agent.cancel('job-7');
  assertProperties(await stream.result, { reason: 'aborted' });
  await waitUntil(() => toolSignal.aborted);
});

test('local and remote watchers that start during a long response receive each later delta once', async (t) => {
  const fixture = createRuntimeFixture(t);
  const chunks = Array.from({ length: 6000 }, (_, index) => `${index} `);
  const local = await fixture.openRuntime([{ text: chunks }]);
  const remote = await fixture.openRuntime();
  const events = [];
  const watchers = [];
  for await (const event of local.agent.stream(LOOKUP_REQUEST)) {
    events.push(event);
    if (events.length % 2500 !== 10) continue;
    for (const { agent } of [local, remote]) {
      const eventsPromise = Array.fromAsync(agent.watch('job-7', { after: event.cursor }));
      watchers.push({ startIndex: events.length, eventsPromise });
    }
  }
  const deltas = getEventData(events, 'response.output_text.delta').map(({ delta }) => delta);
  assert.deepEqual(deltas, chunks);
  assert.equal(watchers.length, 6);
  for (const { startIndex, eventsPromise } of watchers) assert.deepEqual(await eventsPromise, events.slice(startIndex));
});

test("watch() continues from a suspension's cursor, and omits that event once the run has resumed", async (t) => {
  const { agent } = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
  const earlierEvents = await Array.fromAsync(agent.stream(CLIENT_TOOL_REQUEST));
  assert.deepEqual(await Array.fromAsync(agent.watch('job-7')), earlierEvents);
  await agent.resume('job-7', [CLIENT_TOOL_OUTPUT]);
  const laterEvents = await Array.fromAsync(agent.watch('job-7', { after: earlierEvents.at(-1).cursor }));
  assert.equal(laterEvents[0].eventType, 'response.tool.result');
  assert.equal(laterEvents.at(-1).eventType, 'response.completed');
  assert.deepEqual(await Array.fromAsync(agent.watch('job-7')), [...earlierEvents.slice(0, -1), ...laterEvents]);
});

test('recover() on a view continues only the approved runs of its tenant', async (t) => {
  const runtime = await openTestRuntime(t, createStatelessScript(ISOLATE_REPLY));
  const approvedRunId = await runAndApprove(runtime);
  const undecided = await runUntilSuspended(runtime);
  await runAndApprove(runtime.otherTenant);

  const results = await runtime.recover();
  assert.equal(results.length, 1);
  assertProperties(results[0], { runId: approvedRunId, status: 'completed' });
  const [pendingApproval] = await runtime.hitl.pending();
  assert.equal(pendingApproval.approval_id, undecided.id);
  assert.deepEqual(runtime.executedCalls, ISOLATE_CALLS);
  const otherTenantResults = await runtime.otherTenant.recover();
  assert.equal(otherTenantResults.length, 1);
});

test("the runtime from createRuntime recovers another tenant's run with that tenant's identity", async () => {
  const tenantIds = [];
  function executeDynamicTool({ tenantId }) {
    tenantIds.push(tenantId);
  }
  await using root = await createRuntime({
    database: ':memory:',
    principal: { tenantId: 'ops' },
    provider: scriptedModel([ISOLATE_REPLY, 'Done.']),
    executeDynamicTool,
  });
  await runAndApprove(root.as({ tenantId: 'acme', userId: 'ada' }));
  assert.deepEqual(getContents(await root.recover()), ['Done.']);
  assert.deepEqual(tenantIds, ['acme']);
});

test('close() waits for a tool, and the next runtime recovers the run without repeating the call', async (t) => {
  const fixture = createRuntimeFixture(t);
  const toolStarted = Promise.withResolvers();
  const toolOutput = Promise.withResolvers();
  function executeDynamicTool() {
    toolStarted.resolve();
    return toolOutput.promise;
  }
  const first = await fixture.openRuntime([ISOLATE_REPLY], { executeDynamicTool });
  const resultPromise = first.agent.run({ input: 'Go.', tools: [ISOLATE_TOOL] });
  const runRejected = assert.rejects(resultPromise, { code: 'runtime_closed' });
  await toolStarted.promise;
  const closed = first.close();
  await assert.rejects(first.sessions.list(), { code: 'runtime_closed' });
  toolOutput.resolve('isolated');
  await Promise.all([closed, runRejected]);

  const second = await fixture.openRuntime(['Done.']);
  const results = await second.recover();
  assert.equal(results.length, 1);
  assert.deepEqual(getToolMessages(results[0].history), ['isolated']);
  assert.deepEqual(second.executedCalls, []);
});

test('steer() rejects an empty message', async (t) => {
  const { agent } = await openTestRuntime(t, [ISOLATE_REPLY]);
  const { runId } = await agent.run(CLIENT_TOOL_REQUEST);
  await assert.rejects(agent.steer(runId, ''), { code: 'invalid_config' });
});
