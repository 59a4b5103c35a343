// The redacted views of a durable run: `on`, the logger and the timeline.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { assertProperties, filterByType } from '../support/objects.mjs';
import { LOOKUP_REQUEST, LOOKUP_TOOL, openTestRuntime, runUntilSuspended } from '../support/runtime.mjs';
import { createCallReply, createSpyTool, createThrower } from '../support/scripted.mjs';

test("on() emits only this tenant's events, redacted, until the listener is removed", async (t) => {
  const script = [createCallReply(['lookup', { host: 'a', password: 'hunter2' }]), 'Done.', 'Again.'];
  const runtime = await openTestRuntime(t, script);
  const events = [];
  const otherTenantEvents = [];
  const removeListener = runtime.on('*', (event) => events.push(event));
  runtime.otherTenant.on('*', (event) => otherTenantEvents.push(event));
  await runtime.agent.run({ input: 'Go.', tools: [LOOKUP_TOOL] });
  removeListener();
  await runtime.agent.run({ input: 'Go.' });
  assert.equal(filterByType(events, 'tool_call')[0].args.host, 'a');
  assert.doesNotMatch(JSON.stringify(events), /hunter2/);
  assert.equal(filterByType(events, 'done').length, 1);
  assert.deepEqual(otherTenantEvents, []);
});

test('no view of a run with an edited approval contains a secret, the prompt or an output', async (t) => {
  const events = [];
  const logEvents = [];
  const script = [createCallReply(['isolate', { host: 'a', login: { password: 'hunter2' } }]), 'The output.'];
  const runtime = await openTestRuntime(t, script, { logger: { log: (event) => logEvents.push(event) } });
  runtime.on('*', (event) => events.push(event));
  const { runId, id } = await runUntilSuspended(runtime);
  await runtime.hitl.approve(id, { args: { host: 'b', token: 'hunter3' } });
  const { sessionId } = await runtime.agent.resume(runId);
  for (const view of [events, logEvents, await runtime.agent.timeline(runId)]) {
    assert.match(JSON.stringify(view), /REDACTED/);
    assert.doesNotMatch(JSON.stringify(view), /hunter|Contain it|The output|isolate ran/);
  }
  for (const event of events) assertProperties(event, { runId, sessionId });
  const statuses = filterByType(events, 'done').map(({ status }) => status);
  assert.deepEqual(statuses, ['requires_action', 'completed']);
});

test("a subagent's arguments are redacted, including the fields in its `redact` option", async (t) => {
  const provider = scriptedModel([createCallReply(['wipe', { pin: '4711-x', disk: 'sda' }]), 'Wiped.']);
  const inner = createAgent({ name: 'Inner', provider, tools: [createSpyTool('wipe')[0]], redact: ['pin'] });
  const agents = [createAgent({ name: 'Top', subagents: [inner] })];
  const script = [createCallReply(['delegate_to_inner', { task: 'Go.' }]), 'Done.'];
  const { agent, on } = await openTestRuntime(t, script, { agents });
  const subagentEvents = [];
  on('subagent_event', ({ event }) => subagentEvents.push(event));
  await agent.run({ input: 'Go.', agent: 'Top' });
  assert.deepEqual(filterByType(subagentEvents, 'tool_call')[0].args, { pin: '[REDACTED]', disk: 'sda' });
  assert.doesNotMatch(JSON.stringify(subagentEvents), /4711-x|Wiped/);
});

test('on() emits iterations, and a compaction without its summary', async (t) => {
  const agents = [createAgent({ name: 'Short', maxContextTokens: 4000 })];
  const createReply = ({ tools }) => (tools?.length ? createCallReply(['lookup']) : 'Condensed history.');
  const executeDynamicTool = () => 'word '.repeat(500);
  const { agent, on } = await openTestRuntime(t, createReply, { agents, executeDynamicTool });
  const iterations = [];
  const compactions = [];
  on('iteration_start', ({ iteration }) => iterations.push(iteration));
  on('compaction', (event) => compactions.push(event));
  await agent.run({ ...LOOKUP_REQUEST, agent: 'Short', maxIterations: 6 });
  assert.deepEqual(iterations, [1, 2, 3, 4, 5, 6]);
  assert.ok(compactions[0].summarisedMessages > 0);
  assert.doesNotMatch(JSON.stringify(compactions), /Condensed/);
});

test('a listener that throws stops neither the run nor the other listeners', async (t) => {
  const emitWarning = t.mock.method(process, 'emitWarning', () => {});
  const { agent, on } = await openTestRuntime(t, ['Done.']);
  const statuses = [];
  on('done', createThrower(new Error('The listener failed.')));
  on('done', ({ status }) => statuses.push(status));
  assertProperties(await agent.run(LOOKUP_REQUEST), { status: 'completed' });
  assert.deepEqual(statuses, ['completed']);
  assert.equal(emitWarning.mock.callCount(), 1);
});
