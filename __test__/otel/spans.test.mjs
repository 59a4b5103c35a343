import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { ConfigError, allow, createAgent, createSubagentTool, deny, run, tool } from 'coderun-agent';
import { otelLogger } from 'coderun-agent/otel';
import { waitForever, waitUntil } from '../support/async.mjs';
import { createStreamedResponse, createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { createTracingFixture } from '../support/otel.mjs';
import {
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  createThrower,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

const CHAT_SPAN = 'chat scripted';
const [lookup] = createSpyTool('lookup');
const createErrorReply = (status, message = 'No.') => ({ error: Object.assign(new Error(message), { status }) });
const createDelegationReply = (name) => createCallReply([`delegate_to_${name}`, { task: 'Help.' }]);

test('a run joins the active trace, with the names, kinds and attributes of the conventions', async (t) => {
  const { logger, spans, formatSpanTree, runInSpan } = createTracingFixture(t);
  const usage = {
    prompt_tokens: 30,
    completion_tokens: 7,
    prompt_tokens_details: { cached_tokens: 20 },
    completion_tokens_details: { reasoning_tokens: 4 },
  };
  const { settings, origin } = await startModelServer(t, [
    createToolCallResponse(['lookup']),
    createStreamedResponse([{ content: 'Done.' }], { usage }),
  ]);
  const agent = createAgent({ ...settings, provider: 'mistral', name: 'Clerk', tools: [lookup] });
  const result = await runInSpan('request', () => agent.run('Go.', { logger }));

  assert.deepEqual(formatSpanTree(), [
    'request',
    '  invoke_agent Clerk',
    '    chat test-model',
    '    execute_tool lookup',
    '    chat test-model',
  ]);
  const [, agentSpan, firstChatSpan, toolSpan, lastChatSpan] = spans;
  assert.deepEqual(
    [agentSpan.kind, firstChatSpan.kind, toolSpan.kind],
    [SpanKind.INTERNAL, SpanKind.CLIENT, SpanKind.INTERNAL],
  );
  assert.ok(spans.every(({ status }) => status.code === SpanStatusCode.UNSET));
  const usageDetails = { 'gen_ai.usage.cache_read.input_tokens': 20, 'gen_ai.usage.reasoning.output_tokens': 4 };
  const { 'coderun.run.id': runId, ...agentAttributes } = agentSpan.attributes;
  assert.match(runId, /^run/);
  assert.deepEqual(agentAttributes, {
    'gen_ai.operation.name': 'invoke_agent',
    'gen_ai.agent.name': 'Clerk',
    'gen_ai.usage.input_tokens': 40,
    'gen_ai.usage.output_tokens': 12,
    ...usageDetails,
    'coderun.run.status': 'completed',
  });
  assert.deepEqual(firstChatSpan.attributes['gen_ai.response.finish_reasons'], ['tool_call']);
  assert.deepEqual(lastChatSpan.attributes, {
    'gen_ai.operation.name': 'chat',
    'gen_ai.agent.name': 'Clerk',
    'gen_ai.provider.name': 'mistral_ai',
    'gen_ai.request.model': 'test-model',
    'gen_ai.response.finish_reasons': ['stop'],
    'gen_ai.usage.input_tokens': 30,
    'gen_ai.usage.output_tokens': 7,
    ...usageDetails,
    'server.address': '127.0.0.1',
    'server.port': Number(new URL(origin).port),
    'coderun.turn': 2,
  });
  assert.deepEqual(toolSpan.attributes, {
    'gen_ai.operation.name': 'execute_tool',
    'gen_ai.agent.name': 'Clerk',
    'gen_ai.tool.name': 'lookup',
    'gen_ai.tool.type': 'function',
    'gen_ai.tool.call.id': result.toolCalls[0].id,
  });
});

test('spans use the timestamps of log events, and not their delivery times', async (t) => {
  const { logger, findSpans } = createTracingFixture(t);
  const events = [];
  await runScriptedAgent(['Hi.'], {}, { logger: { log: (event) => events.push(event) } });
  const startEvent = events.find(({ type }) => type === 'request_started');
  const endEvent = events.find(({ type }) => type === 'model_replied');
  assert.ok(startEvent.atMs <= endEvent.atMs);
  startEvent.atMs = 1e12;
  endEvent.atMs = 1e12 + 2000;
  for (const event of events) logger.log(event);
  assert.deepEqual(findSpans(CHAT_SPAN)[0].startTime, [1e9, 0]);
  assert.deepEqual(findSpans(CHAT_SPAN)[0].duration, [2, 0]);
});

test('stream() and run() are traced, by the global provider if `tracerProvider` is omitted', async (t) => {
  const { tracerProvider, formatSpanTree, runInSpan } = createTracingFixture(t);
  const logger = otelLogger();
  trace.setGlobalTracerProvider(tracerProvider);
  t.after(() => trace.disable());
  const { agent } = createScriptedAgent(() => 'Hi.');
  await runInSpan('stream', () => Array.fromAsync(agent.stream('Go.', { logger })));
  await runInSpan('run', () => run(agent, 'Go.', { logger }));
  const childSpans = ['  invoke_agent Agent', `    ${CHAT_SPAN}`];
  assert.deepEqual(formatSpanTree(), ['stream', ...childSpans, 'run', ...childSpans]);
});

test("parallel runs and tools have separate spans, and a tool's own spans are its children", async (t) => {
  const { logger, formatSpanTree, runInSpan } = createTracingFixture(t);
  const allToolsStarted = Promise.withResolvers();
  let startedCount = 0;
  const executeWork = async ({ label }, { context }) => {
    startedCount++;
    if (startedCount === 4) allToolsStarted.resolve();
    await allToolsStarted.promise;
    await runInSpan(`${context}${label}`, () => {});
    if (label === 1) throw new Error('Broken.');
  };
  const parallelCallsReply = createCallReply(['work', { label: 1 }, 'same'], ['work', { label: 2 }, 'same']);
  const { agent } = createScriptedAgent(({ messages }) => (messages.length === 1 ? parallelCallsReply : 'Done.'), {
    tools: [tool({ name: 'work', execute: executeWork })],
    parallelTools: true,
  });
  await Promise.all(['a', 'b'].map((context) => runInSpan(context, () => agent.run('Go.', { logger, context }))));
  const createExpectedTree = (name) => [
    name,
    '  invoke_agent Agent',
    `    ${CHAT_SPAN}`,
    '    execute_tool work ! tool_failed',
    `      ${name}1`,
    '    execute_tool work',
    `      ${name}2`,
    `    ${CHAT_SPAN}`,
  ];
  assert.deepEqual(formatSpanTree(), [...createExpectedTree('a'), ...createExpectedTree('b')]);
});

test("subagents nest under their calls, and count towards their ancestors' usage", async (t) => {
  const { logger, formatSpanTree, findSpans } = createTracingFixture(t);
  const inner = createScriptedAgent([createErrorReply(400)], { name: 'Inner' }).agent;
  const middle = createScriptedAgent([createDelegationReply('inner'), 'Middle.'], {
    name: 'Middle',
    tools: [inner],
  }).agent;
  const { result } = await runScriptedAgent(
    [createDelegationReply('middle'), 'Done.'],
    { tools: [middle] },
    { logger },
  );
  assert.deepEqual(formatSpanTree(), [
    'invoke_agent Agent',
    `  ${CHAT_SPAN}`,
    '  execute_tool delegate_to_middle',
    '    invoke_agent Middle',
    `      ${CHAT_SPAN}`,
    '      execute_tool delegate_to_inner ! tool_failed',
    '        invoke_agent Inner ! bad_request',
    `          ${CHAT_SPAN} ! bad_request`,
    `      ${CHAT_SPAN}`,
    `  ${CHAT_SPAN}`,
  ]);
  const { attributes } = findSpans('invoke_agent Agent')[0];
  assert.equal(attributes['gen_ai.usage.input_tokens'], result.usage.prompt_tokens);
  assert.equal(attributes['coderun.usage.estimated'], true);
  assert.equal(findSpans('execute_tool delegate_to_middle')[0].attributes['gen_ai.transfer.mode'], 'return_to_caller');
});

test('each handoff target has a span, in one trace', async (t) => {
  const { logger, formatSpanTree, findSpans } = createTracingFixture(t);
  const billing = createScriptedAgent([createCallReply(['handoff_to_agent'])], {
    name: 'Billing',
    handoffs: ['Agent'],
  }).agent;
  await runScriptedAgent([createCallReply(['handoff_to_billing']), 'Done.'], { handoffs: [billing] }, { logger });
  assert.deepEqual(formatSpanTree(), [
    'invoke_agent Agent',
    `  ${CHAT_SPAN}`,
    '  execute_tool handoff_to_billing',
    '  invoke_agent Billing',
    `    ${CHAT_SPAN}`,
    '    execute_tool handoff_to_agent',
    '  invoke_agent Agent',
    `    ${CHAT_SPAN}`,
  ]);
  const { attributes } = findSpans('execute_tool handoff_to_billing')[0];
  assert.equal(attributes['gen_ai.transfer.mode'], 'pass_control');
  assert.equal(attributes['gen_ai.transfer.target.name'], 'Billing');
});

test('retries share a span, and a fallback has its own', async (t) => {
  const { logger, formatSpanTree, spans } = createTracingFixture(t);
  const rateLimitedResponse = createJsonReply(429, { error: { message: 'Busy.' } }, { 'retry-after': '0' });
  const { settings } = await startModelServer(t, [
    rateLimitedResponse,
    rateLimitedResponse,
    rateLimitedResponse,
    createTextResponse('Hi.'),
  ]);
  await createAgent({ ...settings, maxRetries: 1, fallbacks: [{ model: 'fallback' }] }).run('Go.', { logger });
  assert.deepEqual(formatSpanTree(), ['invoke_agent Agent', '  chat test-model ! rate_limited', '  chat fallback']);
  assert.equal(spans[1].status.code, SpanStatusCode.ERROR);
  assert.deepEqual(
    spans[2].events.map(({ name, attributes }) => [name, attributes]),
    [['coderun.request_failed', { code: 'rate_limited' }]],
  );
});

test('each chunk of a summary has its own chat span', async (t) => {
  const { logger, formatSpanTree, spans } = createTracingFixture(t);
  const history = ['user', 'assistant', 'user', 'assistant'].map((role) => ({ role, content: 'word '.repeat(50) }));
  await runScriptedAgent(
    [createErrorReply(400, 'maximum context length exceeded'), 'Half.', 'All.', 'Done.'],
    {},
    { logger, history },
  );
  assert.deepEqual(formatSpanTree(), [
    'invoke_agent Agent',
    `  ${CHAT_SPAN} ! context_overflow`,
    ...Array(3).fill(`  ${CHAT_SPAN}`),
  ]);
  assert.deepEqual(
    spans.slice(1).map(({ attributes }) => attributes['coderun.summary']),
    [undefined, true, true, undefined],
  );
});

test('a truncated response fails the agent span, and not the chat span', async (t) => {
  const { logger, formatSpanTree, spans } = createTracingFixture(t);
  await runScriptedAgent([{ text: 'Half', finish: 'length' }], {}, { logger });
  assert.deepEqual(formatSpanTree(), ['invoke_agent Agent ! truncated', `  ${CHAT_SPAN}`]);
  assert.deepEqual(spans[1].attributes['gen_ai.response.finish_reasons'], ['length']);
});

test('an abort ends every span at any depth', async (t) => {
  const { logger, formatSpanTree } = createTracingFixture(t);
  const controller = new AbortController();
  function abortAndStall() {
    controller.abort();
    return waitForever();
  }
  const subagent = createScriptedAgent(abortAndStall, { name: 'Helper' }).agent;
  await runScriptedAgent(
    [createDelegationReply('helper')],
    { tools: [subagent] },
    { logger, signal: controller.signal },
  );
  await runScriptedAgent([], {}, { logger, signal: controller.signal });
  assert.deepEqual(formatSpanTree(), [
    'invoke_agent Agent ! aborted',
    `  ${CHAT_SPAN}`,
    '  execute_tool delegate_to_helper ! aborted',
    '    invoke_agent Helper ! aborted',
    `      ${CHAT_SPAN} ! aborted`,
    'invoke_agent Agent ! aborted',
  ]);
});

test("a subagent's spans end when its call times out", async (t) => {
  const { logger, findSpans } = createTracingFixture(t);
  const subagent = createSubagentTool(createScriptedAgent(waitForever, { name: 'Helper' }).agent, { timeoutMs: 20 });
  const { result } = await runScriptedAgent(
    [createDelegationReply('helper'), () => String(findSpans('invoke_agent Helper')[0].ended)],
    { tools: [subagent] },
    { logger },
  );
  assert.equal(result.content, 'true');
});

test('a call that a policy denies is an event, and has no span', async (t) => {
  const { logger, formatSpanTree, spans } = createTracingFixture(t);
  const { agent } = createScriptedAgent([createCallReply(['lookup', {}, 'c1']), 'Done.'], { tools: [lookup] });
  await run(agent, 'Go.', { logger, policies: { toolPolicy: () => deny('Why.', { resultMode: 'tool_result' }) } });
  assert.deepEqual(formatSpanTree(), ['invoke_agent Agent', `  ${CHAT_SPAN}`, `  ${CHAT_SPAN}`]);
  assert.deepEqual(
    spans[0].events.map(({ name, attributes }) => [name, attributes]),
    [
      ['coderun.policy_decided', { tool: 'lookup', callId: 'c1', decision: 'deny' }],
      ['coderun.tool_finished', { tool: 'lookup', callId: 'c1', success: false }],
    ],
  );
});

/** Traces a run in which each content value is `private-<kind>`. Returns the kinds that appear in its spans. */
async function findRecordedContent(t, options) {
  const { logger, spans } = createTracingFixture(t, options);
  const [failingTool] = createSpyTool('broken', { execute: createThrower(new Error('private-thrown')) });
  const [succeedingTool] = createSpyTool('fine', { execute: () => 'private-output' });
  const callReply = createCallReply(['broken', { note: 'private-argument', password: 'private-password' }], ['fine']);
  const { agent } = createScriptedAgent(
    [{ ...callReply, text: 'private-text' }, createErrorReply(400, 'private-echo')],
    {
      instructions: 'private-instructions',
      tools: [failingTool, succeedingTool],
      policies: { toolPolicy: () => allow('private-reason', { metadata: { note: 'private-metadata' } }) },
    },
  );
  await agent.run('private-prompt', { logger });
  const text = JSON.stringify(spans.map(({ name, attributes, events, status }) => [name, attributes, events, status]));
  assert.equal(spans.length, 5);
  return [...new Set(text.match(/(?<=private-)\w+/g))].toSorted();
}

test('no content is recorded by default', async (t) => {
  assert.deepEqual(await findRecordedContent(t), []);
});

test('includeContent adds arguments, reasons and errors, but no secret', async (t) => {
  assert.deepEqual(await findRecordedContent(t, { includeContent: true }), ['argument', 'echo', 'reason', 'thrown']);
});

test('a logger retains no span of a run that has ended', async (t) => {
  setFlagsFromString('--expose-gc');
  const { logger, spans } = createTracingFixture(t);
  // A separate function, so that no local variable of the test references a span.
  async function runAndAbort() {
    const controller = new AbortController();
    const [abortingTool] = createSpyTool('stuck', { execute: () => controller.abort() });
    await runScriptedAgent(
      [createCallReply(['lookup'], ['stuck'])],
      { tools: [lookup, abortingTool] },
      { logger, signal: controller.signal },
    );
    return spans.splice(0).map((span) => new WeakRef(span));
  }
  const spanReferences = await runAndAbort();
  assert.equal(spanReferences.length, 4);
  const collectGarbage = runInNewContext('gc');
  function areSpansCollected() {
    collectGarbage();
    return spanReferences.every((reference) => !reference.deref());
  }
  await waitUntil(areSpansCollected, { description: 'every span is garbage-collected' });
  // Keeps `logger` reachable until after the collection.
  await runScriptedAgent(['Still in use.'], {}, { logger });
});

test('with no provider registered, tools still run', async () => {
  const { result } = await runScriptedAgent(
    [createCallReply(['lookup']), 'Done.'],
    { tools: [lookup] },
    { logger: otelLogger() },
  );
  assert.equal(result.toolCalls[0].output.content, 'lookup ran');
});

test('an invalid option is a ConfigError that names it', () => {
  const matchConfigError = (message) => (error) => error instanceof ConfigError && message.test(error.message);
  assert.throws(() => otelLogger({ includeContents: true }), matchConfigError(/Did you mean `includeContent`/));
  assert.throws(
    () => otelLogger({ tracerProvider: trace.getTracer('app') }),
    matchConfigError(/must be a TracerProvider/),
  );
});
