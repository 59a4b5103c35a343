// The statuses, events, system prompt and limits of a durable run.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent, createRuntime } from 'coderun-agent';
import { waitForever } from '../support/async.mjs';
import { createTextResponse } from '../support/chat.mjs';
import { assertProperties, pickKeys } from '../support/objects.mjs';
import {
  CLIENT_TOOL_OUTPUT,
  CLIENT_TOOL_REQUEST,
  ISOLATE_REPLY,
  LOOKUP_REQUEST,
  createRuntimeFixture,
  getContents,
  getEventData,
  openTestRuntime,
} from '../support/runtime.mjs';
import { createCallReply } from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';

const BAD_REQUEST_ERROR = Object.assign(new Error('No.'), { status: 400 });

for (const [status, reason, reply] of [
  ['completed', 'completed', 'Done.'],
  ['incomplete', 'max_iterations_reached', createCallReply(['lookup'])],
  ['incomplete', 'truncated', { text: 'Do', finish: 'length' }],
  ['failed', 'error', { error: BAD_REQUEST_ERROR }],
]) {
  test(`a run with the reason ${reason} has the status ${status}, in run() and get()`, async (t) => {
    const { agent } = await openTestRuntime(t, () => reply);
    assertProperties(await agent.run({ ...LOOKUP_REQUEST, maxIterations: 1 }), { status, reason });
    assertProperties(await agent.get('job-7'), { status, reason });
  });
}

test('a stream has text, tool and plan events, and watch() replays it from every cursor', async (t) => {
  const planCall = ['update_plan', { steps: [{ step: 'Look', status: 'in_progress' }] }];
  const { agent } = await openTestRuntime(t, [createCallReply(planCall, ['lookup']), 'All clear.']);
  const events = await Array.fromAsync(agent.stream(LOOKUP_REQUEST));
  const eventTypes = events.map(({ eventType }) => eventType.slice('response.'.length));
  assert.deepEqual(
    eventTypes.filter((type) => /\.|completed/.test(type)),
    [
      'tool.call',
      'plan.updated',
      'tool.result',
      'tool.call',
      'tool.result',
      'output_text.delta',
      'output_text.delta',
      'completed',
    ],
  );
  const summarizeEvent = (event) => pickKeys(event, 'cursor', 'eventType');
  const cursors = [0, ...events.map(({ cursor }) => cursor)];
  for (const [index, cursor] of cursors.entries()) {
    const replayedEvents = await Array.fromAsync(agent.watch('job-7', { after: cursor }));
    assert.deepEqual(replayedEvents.map(summarizeEvent), events.slice(index).map(summarizeEvent));
  }
});

test('the system prompt is the core rules, agentsMd and instructions, before and after a restart', async (t) => {
  const fixture = createRuntimeFixture(t);
  const first = await fixture.openRuntime([ISOLATE_REPLY, 'Plain.']);
  await first.agent.run({ ...CLIENT_TOOL_REQUEST, agentsMd: 'Be terse.', instructions: 'Triage.' });
  await first.agent.run({ input: 'Go.', instructions: 'Triage.' });
  await first.close();
  const second = await fixture.openRuntime(['Done.']);
  await second.agent.resume('job-7', [CLIENT_TOOL_OUTPUT]);
  assert.match(first.requests[0].instructions, /^Core rules.*Be terse\..*Triage\.$/s);
  assert.equal(second.requests[0].instructions, first.requests[0].instructions);
  assert.equal(first.requests[1].instructions, first.requests[0].instructions.replace('Be terse.\n\n', ''));
});

test('a budget persists across a restart', async (t) => {
  const fixture = createRuntimeFixture(t);
  const usage = { prompt_tokens: 99_990, completion_tokens: 5 };
  const first = await fixture.openRuntime([{ ...ISOLATE_REPLY, usage }]);
  const firstResult = await first.agent.run({ ...CLIENT_TOOL_REQUEST, budget: { tokens: 100_000 } });
  assert.equal(firstResult.status, 'requires_action');
  await first.close();
  await assert.rejects(first.agent.get('job-7'), { code: 'runtime_closed' });
  const second = await fixture.openRuntime(['Over budget.']);
  assertProperties(await second.agent.resume('job-7', [CLIENT_TOOL_OUTPUT]), { reason: 'budget_exceeded' });
  assert.deepEqual(second.requests, []);
});

test('an in-memory runtime runs a request against an HTTP provider', async (t) => {
  const { settings, requests } = await startModelServer(t, [createTextResponse('Two are ', 'real.')]);
  await using runtime = await createRuntime({ ...settings, database: ':memory:', principal: { tenantId: 'local' } });
  const result = await runtime.agent.run({ input: 'Sort the alerts.', instructions: 'Be a guard.', maxIterations: 25 });
  assertProperties(result, { success: true, status: 'completed', content: 'Two are real.' });
  assertProperties(result, { pendingToolCalls: [], pendingApprovals: [], interruptedToolCalls: [] });
  assert.match(requests[0].body.messages[0].content, /Be a guard\.$/);
  assert.deepEqual(await runtime.agent.get(result.runId), result);
});

test('a run that times out is incomplete, and a run that a guardrail blocks is failed', async (t) => {
  const agents = [createAgent({ name: 'Strict', inputGuardrails: [() => false] })];
  const { agent } = await openTestRuntime(t, waitForever, { agents });
  const timedOutResult = await agent.run({ input: 'Go.', timeoutMs: 20 });
  assertProperties(timedOutResult, { success: false, status: 'incomplete' });
  assert.equal(timedOutResult.cause.code, 'timeout');
  const blockedResult = await agent.run({ input: 'Go.', agent: 'Strict' });
  assertProperties(blockedResult, { success: false, status: 'failed' });
  assert.equal(blockedResult.cause.code, 'guardrail_blocked');
});

test('a stream emits reasoning and text deltas, and its last event has the result', async (t) => {
  const { agent } = await openTestRuntime(t, [{ thinking: 'Hm.', text: ['All ', 'clear.'] }]);
  const stream = agent.stream({ input: 'Go.' });
  const events = await Array.fromAsync(stream);
  const getDeltas = (eventType) => getEventData(events, eventType).map(({ delta }) => delta);
  assert.deepEqual(getDeltas('response.reasoning.delta'), ['Hm.']);
  assert.deepEqual(getDeltas('response.output_text.delta'), ['All ', 'clear.']);
  assertProperties(events.at(-1), { eventType: 'response.completed', data: await stream.result });
  for (const { runId } of events) assert.equal(runId, stream.runId);
});

test('the stream of a failed run ends with response.failed, and does not throw', async (t) => {
  const { agent } = await openTestRuntime(t, [{ text: 'Partial', error: BAD_REQUEST_ERROR }]);
  const events = await Array.fromAsync(agent.stream({ input: 'Go.' }));
  const { eventType, data } = events.at(-1);
  assert.equal(eventType, 'response.failed');
  assert.equal(data.content, '');
  assert.equal(data.cause.code, 'bad_request');
});

test('a structured output is validated, and get() returns it', async (t) => {
  const { agent } = await openTestRuntime(t, ['{"hosts":"two"}', '{"hosts":2}']);
  const outputSchema = { type: 'object', properties: { hosts: { type: 'number' } } };
  const expected = { structuredOutput: { hosts: 2 } };
  assertProperties(await agent.run({ ...LOOKUP_REQUEST, outputSchema }), expected);
  assertProperties(await agent.get('job-7'), expected);
});

test('maxIterations persists across a restart', async (t) => {
  const fixture = createRuntimeFixture(t);
  const first = await fixture.openRuntime([ISOLATE_REPLY]);
  await first.agent.run({ ...CLIENT_TOOL_REQUEST, maxIterations: 2 });
  const second = await fixture.openRuntime(() => createCallReply(['playbook_list']));
  assertProperties(await second.agent.resume('job-7', [CLIENT_TOOL_OUTPUT]), { reason: 'max_iterations_reached' });
  assert.equal(second.requests.length, 1);
});

test('text with NUL, SQL syntax and emoji is stored and read back unchanged', async (t) => {
  const text = "a\0b '; DROP TABLE coderun_runs; -- \\u0000 👩‍🔧";
  const longCallId = text + 'x'.repeat(9000);
  const { agent } = await openTestRuntime(t, [createCallReply(['isolate', { host: text }, longCallId]), text]);
  const { pendingToolCalls } = await agent.run({ ...CLIENT_TOOL_REQUEST, input: text, agentsMd: text });
  await agent.resume('job-7', [{ callId: pendingToolCalls[0].call_id, output: text }]);
  const { history } = await agent.get('job-7');
  assert.deepEqual(getContents(history), [text, '', text, text]);
});
