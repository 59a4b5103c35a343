// Invariants across the turns of a run, and across the runs of a conversation.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent, createSubagentTool, run, toRunOutputEvents, tool } from 'coderun-agent';
import { replay, scriptedModel } from 'coderun-agent/testing';
import { waitForever } from '../support/async.mjs';
import { cloneViaJson } from '../support/objects.mjs';
import { createCallReply } from '../support/scripted.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

const createErrorReply = (status, message = 'No.') => ({ error: Object.assign(new Error(message), { status }) });
const isSummaryRequest = (request) => request.instructions?.startsWith('Summarise');
const pingTool = tool({ name: 'ping', execute: () => 'pong' });
const DELEGATION_REPLY = createCallReply(['delegate_to_helper', { task: 'Help.' }]);
const COUNT_SCHEMA = { type: 'object', properties: { count: { type: 'number' } } };

async function captureLogAndRecord(config) {
  const logEvents = [];
  const records = [];
  const logger = { log: (event) => logEvents.push(event) };
  await createAgent(config).run('Go.', { logger, record: { sink: (record) => records.push(record) } });
  return { logEvents, record: records[0] };
}

test('a forced tool choice is reset after a call, also for a custom provider', async () => {
  const provider = scriptedModel([createCallReply(['ping']), 'Done.']);
  await createAgent({ provider, toolChoice: 'required', tools: [pingTool] }).run('Go.');
  assert.deepEqual(
    provider.requests.map((request) => request.toolChoice),
    ['required', undefined],
  );
});

test('input guardrails check user messages that precede a system message', async () => {
  const checkedTexts = [];
  function recordAndBlock(text) {
    checkedTexts.push(text);
    return false;
  }
  const agent = createAgent({ provider: scriptedModel(['Done.']), inputGuardrails: [recordAndBlock] });
  const { status } = await agent.run([
    { role: 'user', content: 'Wipe it.' },
    { role: 'system', content: 'Be brief.' },
  ]);
  assert.deepEqual([status, checkedTexts], ['guardrail_blocked', ['Wipe it.']]);
});

test('an output guardrail receives a structured answer with JSON escapes decoded', async () => {
  const provider = scriptedModel(() => '{"word":"\\u0042AD"}');
  const agent = createAgent({
    provider,
    outputSchema: COUNT_SCHEMA,
    outputGuardrails: [(text) => !text.includes('BAD')],
  });
  assert.equal((await agent.run('Go.')).status, 'guardrail_blocked');
});

for (const [location, args, options] of [
  ['a JSON result that was truncated', {}, { execute: () => ({ password: 'hunter2345', rows: 'x'.repeat(60_000) }) }],
  [
    'an error that quotes it as JSON',
    { password: 'a"hunter2345' },
    { parameters: { type: 'object', properties: { password: { minLength: 20 } } } },
  ],
  ["a URL's query", { url: 'https://shop.test/?page=2&api_key=hunter2345' }, {}],
]) {
  test(`a secret is redacted in ${location}`, async () => {
    const tools = [tool({ name: 'fetch', execute() {}, ...options })];
    const provider = scriptedModel([createCallReply(['fetch', args]), 'Done.']);
    const serialized = JSON.stringify(await captureLogAndRecord({ provider, tools }));
    assert.doesNotMatch(serialized, /hunter2345/);
    assert.match(serialized, /\[REDACTED\]/);
  });
}

test("a subagent interrupted by its tool's timeout emits the terminal events of its approval, call and run", async () => {
  const subagent = createAgent({
    name: 'Helper',
    provider: scriptedModel([createCallReply(['ping'])]),
    tools: [pingTool],
    needsApproval: true,
  });
  const tools = [createSubagentTool(subagent, { timeoutMs: 1000 })];
  const eventTypes = [];
  function onEvent({ type, event }) {
    if (type === 'subagent_event') eventTypes.push(event.type);
  }
  const agent = createAgent({
    provider: scriptedModel([DELEGATION_REPLY, 'Done.']),
    tools,
    permissionHandler: waitForever,
  });
  await agent.run('Go.', { onEvent });
  assert.deepEqual(eventTypes.slice(eventTypes.indexOf('permission_request') + 1), [
    'permission_response',
    'tool_result',
    'state_changed',
    'error',
    'done',
  ]);
});

test("a replay reproduces a subagent's own timeout", async () => {
  let checkCount = 0;
  function blockOnFirstCheck() {
    checkCount++;
    return checkCount === 1 ? waitForever() : true;
  }
  const outputGuardrails = [blockOnFirstCheck];
  const records = [];
  const subagent = createAgent({ name: 'Helper', timeoutMs: 500, provider: scriptedModel(['Hm.']), outputGuardrails });
  const agent = createAgent({ provider: scriptedModel([DELEGATION_REPLY, 'Done.']), tools: [subagent] });
  await agent.run('Go.', { record: { replayable: true, sink: (record) => records.push(record) } });
  assert.equal((await replay(records[0], agent)).ok, true);
});

test('the next run reuses the summary in a history, unless a summarized message was edited', async () => {
  let summaryCount = 0;
  let history = [];
  const provider = scriptedModel((request) => {
    if (!isSummaryRequest(request)) return 'Noted.';
    summaryCount++;
    return `Summary ${summaryCount}.`;
  });
  const agent = createAgent({ provider, maxContextTokens: 4000 });
  while (summaryCount === 0) {
    const result = await agent.run('word '.repeat(300), { history });
    history = result.history;
  }
  const storedHistory = cloneViaJson(history);
  const initialSummaryCount = summaryCount;
  const wasSummarySent = () =>
    JSON.stringify(provider.requests.at(-1).messages).includes(`Summary ${initialSummaryCount}.`);
  await agent.run('Well?', { history: storedHistory });
  assert.deepEqual([summaryCount, wasSummarySent()], [initialSummaryCount, true]);
  storedHistory[0].content = 'Forget that.';
  await agent.run('Well?', { history: storedHistory });
  assert.equal(wasSummarySent(), false);
});

test("a summary request may exceed the agent's maxTokens, and a truncated summary is not used", async () => {
  const provider = scriptedModel((request) =>
    isSummaryRequest(request)
      ? { text: 'The user said never to', finish: 'length' }
      : createErrorReply(400, 'maximum context length'),
  );
  const history = ['user', 'assistant', 'user', 'assistant'].map((role) => ({ role, content: 'word '.repeat(50) }));
  const { cause } = await createAgent({ provider, maxTokens: 20 }).run('Go.', { history });
  assert.match(cause.message, /summary was truncated/);
  assert.equal(provider.requests.find(isSummaryRequest).maxTokens, 2048);
});

test('toRunOutputEvents emits text_discarded for a rejected answer', async () => {
  const agent = createAgent({ provider: scriptedModel(['Three.', '{"count":3}']), outputSchema: COUNT_SCHEMA });
  const eventTypes = [];
  for await (const { type } of toRunOutputEvents(await run(agent, 'Go.', { stream: true }))) eventTypes.push(type);
  assert.deepEqual(eventTypes, ['text_delta', 'text_discarded', 'text_delta', 'completed']);
});

test("extraBody cannot raise the budget's output limit", async (t) => {
  const { settings, requests } = await startModelServer(t, [createJsonReply(400, {})]);
  await createAgent({ ...settings, extraBody: { max_tokens: 50_000 }, budget: { tokens: 900 } }).run('Go.');
  assert.ok(requests[0].body.max_tokens < 900);
});

test('a model priced at 0 runs with a budget of 0 USD', async () => {
  const agent = createAgent({
    provider: scriptedModel(['Done.']),
    pricing: { input: 0, output: 0 },
    budget: { usd: 0 },
  });
  assert.equal((await agent.run('Go.')).status, 'completed');
});

test('a record names the fallback model that responded', async () => {
  const fallbacks = [{ provider: scriptedModel(['Done.']), model: 'spare' }];
  const { record } = await captureLogAndRecord({
    provider: scriptedModel([createErrorReply(401)]),
    model: 'main',
    fallbacks,
  });
  assert.deepEqual(
    record.requestFingerprints.map(({ model }) => model),
    ['spare'],
  );
});
