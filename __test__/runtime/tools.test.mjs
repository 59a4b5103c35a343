// The tools that a request declares, which `executeDynamicTool` or the client executes.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertProperties } from '../support/objects.mjs';
import {
  CLIENT_TOOL_OUTPUT,
  CLIENT_TOOL_REQUEST,
  ISOLATE_REPLY,
  ISOLATE_TOOL,
  LOOKUP_REQUEST,
  LOOKUP_TOOL,
  createRuntimeFixture,
  createStatelessScript,
  getEventData,
  openTestRuntime,
} from '../support/runtime.mjs';
import { assertValidHistory, createCallReply, createThrower, getToolMessages } from '../support/scripted.mjs';

const LOOKUP_SCRIPT = [createCallReply(['lookup']), 'Done.'];

test("executeDynamicTool receives the run's identity and the call, and the model receives its result", async (t) => {
  const receivedCalls = [];
  function executeDynamicTool({ tenantId, userId }, ...callArguments) {
    receivedCalls.push([tenantId, userId, ...callArguments]);
    return { result: { patched: true }, success: true };
  }
  const script = [createCallReply(['lookup', { host: 'a' }]), 'Yes.'];
  const { agent, principal } = await openTestRuntime(t, script, { executeDynamicTool });
  const { history } = await agent.run(LOOKUP_REQUEST);
  assert.deepEqual(getToolMessages(history), ['{"patched":true}']);
  assert.deepEqual(receivedCalls, [[principal.tenantId, 'ada', 'lookup', 'call', { host: 'a' }]]);
});

test('executeDynamicTool can return success false without a result', async (t) => {
  const { agent } = await openTestRuntime(t, LOOKUP_SCRIPT, { executeDynamicTool: () => ({ success: false }) });
  const events = await Array.fromAsync(agent.stream(LOOKUP_REQUEST));
  const [{ result }] = getEventData(events, 'response.tool.result');
  assert.equal(result.output.success, false);
});

async function runAsStream(agent, request) {
  const events = await Array.fromAsync(agent.stream(request));
  return events.at(-1).data;
}

for (const [method, runRequest] of Object.entries({
  run: (agent, request) => agent.run(request),
  stream: runAsStream,
})) {
  test(`without executeDynamicTool ${method}() suspends, and another runtime accepts the output`, async (t) => {
    const fixture = createRuntimeFixture(t);
    const { agent } = await fixture.openRuntime([ISOLATE_REPLY], { executeDynamicTool: undefined });
    const { status, pendingToolCalls } = await runRequest(agent, { ...CLIENT_TOOL_REQUEST, tools: [ISOLATE_TOOL] });
    assert.equal(status, 'requires_action');
    assertProperties(pendingToolCalls[0], { call_id: 'c1', name: 'isolate', arguments: '{"host":"web-01"}' });
    const other = await fixture.openRuntime(['Done.']);
    const { history } = await other.agent.resume('job-7', [CLIENT_TOOL_OUTPUT]);
    assert.deepEqual(getToolMessages(history), ['one']);
    assert.deepEqual(other.executedCalls, []);
  });
}

test('unknown, missing and conflicting outputs do not change the run', async (t) => {
  const { agent } = await openTestRuntime(t, [createCallReply(['isolate', {}, 'c1'], ['isolate', {}, 'c2']), 'Done.']);
  const { pendingToolCalls } = await agent.run(CLIENT_TOOL_REQUEST);
  const validOutputs = [CLIENT_TOOL_OUTPUT, { callId: 'c2', output: 'two' }];
  for (const [outputs, message] of [
    [[...validOutputs, { callId: 'c3', output: '' }], 'The call `c3` is unknown to this run.'],
    [[CLIENT_TOOL_OUTPUT], 'An output is missing for `c2`.'],
    [[...validOutputs, { callId: 'c1', output: 'other' }], 'There are two conflicting outputs for `c1`.'],
  ]) {
    await assert.rejects(agent.resume('job-7', outputs), { code: 'invalid_outputs', message });
    assertProperties(await agent.get('job-7'), { pendingToolCalls });
  }
  for (let attempt = 0; attempt < 2; attempt++) {
    const { history } = await agent.resume('job-7', validOutputs);
    assert.deepEqual(getToolMessages(history), ['one', 'two']);
  }
});

test('of two different concurrent outputs for a call, one is rejected', async (t) => {
  const fixture = createRuntimeFixture(t);
  const script = createStatelessScript(ISOLATE_REPLY);
  const first = await fixture.openRuntime(script);
  const second = await fixture.openRuntime(script);
  // In some attempts, the run ends between one caller's read of the journal and its write to the inbox.
  for (let attempt = 0; attempt < 50; attempt++) {
    const runId = `run-${attempt}`;
    await first.agent.run({ ...CLIENT_TOOL_REQUEST, runId });
    const settledResumes = await Promise.allSettled([
      first.agent.resume(runId, [{ callId: 'c1', output: 'first' }]),
      second.agent.resume(runId, [{ callId: 'c1', output: 'second' }]),
    ]);
    const outcomes = settledResumes.map(({ value, reason }) => value?.status ?? reason.code);
    assert.deepEqual(outcomes.toSorted(), ['completed', 'invalid_outputs']);
  }
});

for (const [behavior, executeDynamicTool] of [
  ['returns success false', () => ({ result: 'No such asset.', success: false })],
  ['throws', createThrower(new Error('No such asset.'))],
]) {
  test(`the tool message has the error if executeDynamicTool ${behavior}`, async (t) => {
    const { agent } = await openTestRuntime(t, LOOKUP_SCRIPT, { executeDynamicTool });
    const { status, history } = await agent.run(LOOKUP_REQUEST);
    assert.equal(status, 'completed');
    assert.deepEqual(getToolMessages(history), ['Error: No such asset.']);
  });
}

test('executeDynamicTool is not called for an undeclared tool or invalid arguments', async (t) => {
  const script = [createCallReply(['lookup'], ['isolate', { host: 7 }]), 'Done.'];
  const { agent, executedCalls } = await openTestRuntime(t, script);
  const { history } = await agent.run({ input: 'Go.', tools: [ISOLATE_TOOL] });
  const [unknownToolMessage, invalidArgumentsMessage] = getToolMessages(history);
  assert.match(unknownToolMessage, /no tool named `lookup`/);
  assert.match(invalidArgumentsMessage, /Invalid arguments/);
  assert.deepEqual(executedCalls, []);
});

test('a tool receives the context of the current run() or resume(), and the userId of the run', async (t) => {
  const receivedSessions = [];
  function executeDynamicTool({ context, userId }) {
    receivedSessions.push({ context, userId });
  }
  const script = [createCallReply(['lookup']), ISOLATE_REPLY, createCallReply(['lookup']), 'Done.'];
  const runtime = await openTestRuntime(t, script, { executeDynamicTool });
  const tools = [LOOKUP_TOOL, ...CLIENT_TOOL_REQUEST.tools];
  await runtime.agent.run({ ...CLIENT_TOOL_REQUEST, tools, context: 'first' });
  await runtime.operator.agent.resume('job-7', [CLIENT_TOOL_OUTPUT], { context: 'second' });
  assert.deepEqual(receivedSessions, [
    { context: 'first', userId: 'ada' },
    { context: 'second', userId: 'ada' },
  ]);
});

test('a client supplies outputs, in any order, at each suspension until the run ends', async (t) => {
  const script = [
    createCallReply(['shell', { line: 'a' }], ['shell', { line: 'b' }]),
    createCallReply(['shell', { line: 'c' }]),
    'Done.',
  ];
  const { agent } = await openTestRuntime(t, script, { executeDynamicTool: undefined });
  const createOutput = (call) => ({ callId: call.call_id, output: { [call.name]: JSON.parse(call.arguments).line } });
  const pendingCallCounts = [];
  let result = await agent.run({ ...CLIENT_TOOL_REQUEST, tools: [{ type: 'function', function: { name: 'shell' } }] });
  while (result.status === 'requires_action') {
    pendingCallCounts.push(result.pendingToolCalls.length);
    await assertValidHistory(result.history);
    result = await agent.resume('job-7', result.pendingToolCalls.map(createOutput).toReversed());
  }
  assert.deepEqual(pendingCallCounts, [2, 1]);
  assert.deepEqual(getToolMessages(result.history), ['{"shell":"a"}', '{"shell":"b"}', '{"shell":"c"}']);
});

test("a call that follows a client call in a response is executed only after the client's output", async (t) => {
  const script = [createCallReply(['isolate', {}, 'c1'], ['lookup']), 'Done.'];
  const { agent, executedCalls } = await openTestRuntime(t, script);
  await agent.run({ ...CLIENT_TOOL_REQUEST, tools: [LOOKUP_TOOL, ...CLIENT_TOOL_REQUEST.tools] });
  assert.deepEqual(executedCalls, []);
  const { history } = await agent.resume('job-7', [CLIENT_TOOL_OUTPUT]);
  assert.deepEqual(getToolMessages(history), ['one', 'lookup ran']);
});

test('resume() names the call whose output is missing, and rejects malformed outputs', async (t) => {
  const { agent } = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
  await agent.run(CLIENT_TOOL_REQUEST);
  await assert.rejects(agent.resume('job-7'), { code: 'nothing_answered', message: /`c1`/ });
  await assert.rejects(agent.resume('job-7', [{ callId: 'c1', retry: true }]), { code: 'invalid_outputs' });
  const malformedOutputs = [
    CLIENT_TOOL_OUTPUT,
    [null],
    [{ callId: 'c1' }],
    [{ call_id: 'c1', output: '' }],
    [{ ...CLIENT_TOOL_OUTPUT, retry: true }],
  ];
  for (const outputs of malformedOutputs) {
    await assert.rejects(agent.resume('job-7', outputs), { code: 'invalid_config' });
  }
  const { history } = await agent.resume('job-7', [{ callId: 'c1', output: { success: false, error: 'Offline.' } }]);
  assert.deepEqual(getToolMessages(history), ['Error: Offline.']);
});

test('an output for a cancelled run is rejected because the run has ended', async (t) => {
  const { agent } = await openTestRuntime(t, [ISOLATE_REPLY]);
  await agent.run(CLIENT_TOOL_REQUEST);
  await agent.cancel('job-7');
  await assert.rejects(agent.resume('job-7', [CLIENT_TOOL_OUTPUT]), { code: 'invalid_outputs', message: /ended/ });
});

test('submit() validates and stores outputs without continuing the run, which another runtime resumes', async (t) => {
  const fixture = createRuntimeFixture(t);
  const frontend = await fixture.openRuntime([ISOLATE_REPLY]);
  const worker = await fixture.openRuntime(['Done.']);
  await frontend.agent.run(CLIENT_TOOL_REQUEST);
  for (let attempt = 0; attempt < 2; attempt++) await frontend.agent.submit('job-7', [CLIENT_TOOL_OUTPUT]);
  const conflictingOutput = { ...CLIENT_TOOL_OUTPUT, output: 'other' };
  await assert.rejects(frontend.agent.submit('job-7', [conflictingOutput]), { code: 'invalid_outputs' });
  await assert.rejects(frontend.otherTenant.agent.submit('job-7', [CLIENT_TOOL_OUTPUT]), { code: 'run_not_found' });
  assertProperties(await frontend.agent.get('job-7'), { pendingToolCalls: [] });
  assert.equal(frontend.requests.length, 1);
  const { history } = await worker.agent.resume('job-7');
  assert.deepEqual(getToolMessages(history), ['one']);
});

for (const [returnValue, expectedMessage] of [
  [{ result: null, success: false, error: 'Card declined.' }, 'Error: Card declined.'],
  [{ result: 5, unit: 'kg' }, '{"result":5,"unit":"kg"}'],
]) {
  test(`the tool message preserves executeDynamicTool's return value ${JSON.stringify(returnValue)}`, async (t) => {
    const { agent } = await openTestRuntime(t, LOOKUP_SCRIPT, { executeDynamicTool: () => returnValue });
    const { history } = await agent.run(LOOKUP_REQUEST);
    assert.deepEqual(getToolMessages(history), [expectedMessage]);
  });
}
