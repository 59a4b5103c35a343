import assert from 'node:assert/strict';
import { test } from 'node:test';
import { waitForever } from '../support/async.mjs';
import { createTracingFixture } from '../support/otel.mjs';
import {
  GATED_REQUEST,
  ISOLATE_TOOL,
  LOOKUP_TOOL,
  createRuntimeFixture,
  openTestRuntime,
} from '../support/runtime.mjs';
import { createCallReply, createScriptedAgent, createSpyTool } from '../support/scripted.mjs';

const CHAT_SPAN = 'chat scripted';

test('a suspension ends the spans without an error, and a resume joins the trace of its own caller', async (t) => {
  const { logger, formatSpanTree, runInSpan, findSpans } = createTracingFixture(t);
  const [isolate] = createSpyTool('isolate', {
    needsApproval: true,
    execute: () => runInSpan('firewall', () => 'Done.'),
  });
  const subagent = createScriptedAgent([createCallReply(['isolate']), 'Isolated.'], {
    name: 'Helper',
    tools: [isolate],
  }).agent;
  const lead = createScriptedAgent([createCallReply(['delegate_to_helper', { task: 'Help.' }]), 'Done.'], {
    name: 'Lead',
    tools: [subagent],
  }).agent;
  const fixture = createRuntimeFixture(t);
  const firstRuntime = await fixture.openRuntime([], { logger, agents: [lead] });
  const secondRuntime = await fixture.openRuntime([], { logger, agents: [lead] });
  const { runId, sessionId, pendingApprovals } = await runInSpan('start', () =>
    firstRuntime.agent.run({ input: 'Go.', agent: 'Lead' }),
  );
  await secondRuntime.hitl.approve(pendingApprovals[0].approval_id);
  await runInSpan('resume', () => secondRuntime.agent.resume(runId));

  assert.deepEqual(formatSpanTree(), [
    'start',
    '  invoke_agent Lead',
    `    ${CHAT_SPAN}`,
    '    execute_tool delegate_to_helper',
    '      invoke_agent Helper',
    `        ${CHAT_SPAN}`,
    'resume',
    '  invoke_agent Lead',
    '    execute_tool delegate_to_helper',
    '      invoke_agent Helper',
    '        execute_tool isolate',
    '          firewall',
    `        ${CHAT_SPAN}`,
    `    ${CHAT_SPAN}`,
  ]);
  const attributeNames = ['coderun.run.id', 'gen_ai.conversation.id', 'coderun.tenant.id', 'coderun.run.status'];
  assert.deepEqual(
    findSpans('invoke_agent Lead').map(({ attributes }) => attributeNames.map((name) => attributes[name])),
    ['paused', 'completed'].map((status) => [runId, sessionId, fixture.principal.tenantId, status]),
  );
});

test("a stream that waits for approval is one span, and a dynamic tool's spans are under its call", async (t) => {
  const { logger, formatSpanTree, runInSpan } = createTracingFixture(t);
  const executeDynamicTool = () => runInSpan('firewall', () => 'Done.');
  const runtime = await openTestRuntime(t, [createCallReply(['isolate']), 'Done.'], { logger, executeDynamicTool });
  for await (const { eventType, data } of runtime.agent.stream(GATED_REQUEST)) {
    if (eventType === 'response.tool.approval_required') await runtime.hitl.approve(data.approval_id);
  }
  assert.deepEqual(formatSpanTree(), [
    'invoke_agent Agent',
    `  ${CHAT_SPAN}`,
    '  execute_tool isolate',
    '    firewall',
    `  ${CHAT_SPAN}`,
  ]);
});

test('client-side calls have no span, and reading a run creates none', async (t) => {
  const { logger, formatSpanTree, spans } = createTracingFixture(t);
  const runtime = await openTestRuntime(t, [createCallReply(['isolate', {}, 'c1']), 'Done.'], { logger });
  const { runId } = await runtime.agent.run({ input: 'Go.', tools: [{ ...ISOLATE_TOOL, clientSide: true }] });
  await runtime.agent.resume(runId, [{ callId: 'c1', output: 'Isolated.' }]);
  await Promise.all([
    runtime.agent.resume(runId),
    runtime.agent.timeline(runId),
    Array.fromAsync(runtime.agent.watch(runId)),
  ]);
  assert.deepEqual(formatSpanTree(), ['invoke_agent Agent', `  ${CHAT_SPAN}`, 'invoke_agent Agent', `  ${CHAT_SPAN}`]);
  assert.deepEqual(
    spans.flatMap(({ events }) => events.map(({ name }) => name)),
    ['coderun.tool_started', 'coderun.tool_finished'],
  );
});

test('runs of two tenants with the same runId have separate spans', async (t) => {
  const { logger, formatSpanTree, runInSpan } = createTracingFixture(t);
  const modelReply = Promise.withResolvers();
  let requestCount = 0;
  function respondAfterBothRequests() {
    requestCount++;
    if (requestCount === 2) modelReply.resolve('Hi.');
    return modelReply.promise;
  }
  const runtime = await openTestRuntime(t, respondAfterBothRequests, { logger });
  const request = { input: 'Go.', runId: 'same' };
  await Promise.all([
    runInSpan('first tenant', () => runtime.agent.run(request)),
    runInSpan('second tenant', () => runtime.otherTenant.agent.run(request)),
  ]);
  const childSpans = ['  invoke_agent Agent', `    ${CHAT_SPAN}`];
  assert.deepEqual(formatSpanTree(), ['first tenant', ...childSpans, 'second tenant', ...childSpans]);
});

test('closing the runtime ends the spans of an active run', async (t) => {
  const { logger, formatSpanTree } = createTracingFixture(t);
  const requestStarted = Promise.withResolvers();
  function stallRequest() {
    requestStarted.resolve();
    return waitForever();
  }
  const runtime = await openTestRuntime(t, stallRequest, { logger });
  const rejectionAssertion = assert.rejects(runtime.agent.run({ input: 'Go.' }), { code: 'runtime_closed' });
  await requestStarted.promise;
  await Promise.all([runtime.close(), rejectionAssertion]);
  assert.deepEqual(formatSpanTree(), ['invoke_agent Agent ! runtime_closed', `  ${CHAT_SPAN} ! runtime_closed`]);
});

for (const [name, stopRun] of [
  ['cancelling a run', (runtime, { runId }) => runtime.agent.cancel(runId)],
  ['deleting its session', (runtime, { sessionId }) => runtime.sessions.delete(sessionId)],
]) {
  test(`${name} ends the span of a tool that is running`, async (t) => {
    const { logger, findSpans } = createTracingFixture(t);
    const toolStarted = Promise.withResolvers();
    function executeDynamicTool(session) {
      toolStarted.resolve(session);
      return waitForever();
    }
    const runtime = await openTestRuntime(t, [createCallReply(['lookup'])], { logger, executeDynamicTool });
    const pendingResult = runtime.agent.run({ input: 'Go.', tools: [LOOKUP_TOOL] });
    await Promise.allSettled([pendingResult, toolStarted.promise.then((session) => stopRun(runtime, session))]);
    assert.ok(findSpans('execute_tool lookup')[0].attributes['error.type']);
  });
}

test("recover() creates a span for each run under the caller's span", async (t) => {
  const { logger, spans, findSpans, runInSpan } = createTracingFixture(t);
  const createReply = ({ messages }) => (messages.length === 1 ? createCallReply(['isolate']) : 'Done.');
  const fixture = createRuntimeFixture(t);
  const untracedRuntime = await fixture.openRuntime(createReply);
  const suspendedRuns = [
    await untracedRuntime.agent.run(GATED_REQUEST),
    await untracedRuntime.agent.run(GATED_REQUEST),
  ];
  for (const { pendingApprovals } of suspendedRuns) {
    await untracedRuntime.hitl.approve(pendingApprovals[0].approval_id);
  }
  const runtime = await fixture.openRuntime(createReply, { logger });
  await runInSpan('recover', () => runtime.recover());
  const getParentSpanIds = (name) => findSpans(name).map((span) => span.parentSpanContext.spanId);
  const getSpanIds = (selectedSpans) => selectedSpans.map((span) => span.spanContext().spanId);
  assert.deepEqual(getParentSpanIds('invoke_agent Agent'), getSpanIds([spans[0], spans[0]]));
  assert.deepEqual(
    getParentSpanIds('execute_tool isolate').toSorted(),
    getSpanIds(findSpans('invoke_agent Agent')).toSorted(),
  );
});
