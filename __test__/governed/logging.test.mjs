import assert from 'node:assert/strict';
import { test } from 'node:test';
import { allow, consoleLogger, createAgent, deny, requireApproval, run } from 'coderun-agent';
import { createTextResponse } from '../support/chat.mjs';
import {
  ALLOW_ALL,
  captureWarnings,
  createCapturingLogger,
  createClerkAgent,
  createGovernedSpy,
  createNamedCallReply,
  createRecordCollector,
  createStubTool,
  createUsage,
} from '../support/governed.mjs';
import { filterByType, pickKeys } from '../support/objects.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

const REDACTED = '[REDACTED]';
const SECRET = 'correct-horse-battery';

/** Runs `agent` once. Returns its `logEvents` and its `record`. */
async function runWithLogAndRecord(agent, options = {}) {
  const { logger, logEvents } = createCapturingLogger();
  const { record, records } = createRecordCollector();
  await agent.run('Go.', { logger, record, ...options });
  return { logEvents, record: records[0] };
}

const createSenderAgent = (args, config = {}) =>
  createClerkAgent([createNamedCallReply(['send', args]), 'Done.'], { tools: [createStubTool('send')], ...config });

test('the logger receives each step of a run, before the run resolves', async () => {
  const script = [
    { ...createNamedCallReply(['send', { to: 'ada' }]), usage: createUsage(10, 2) },
    { text: 'Done.', usage: createUsage(20, 1) },
  ];
  const { agent } = createClerkAgent(script, { tools: [createStubTool('send')] });
  const { logger, logEvents } = createCapturingLogger();
  const { record, records } = createRecordCollector();
  await run(agent, 'Go.', { logger, record, policies: ALLOW_ALL });
  const { runId, policyDecisions } = records[0];
  const call = { callId: 'send', tool: 'send', callKey: '1.0' };
  const request = { provider: 'custom', model: 'scripted', retries: 0, summary: false };
  const decisionFields = pickKeys(policyDecisions[0], 'decision', 'reason', 'resultMode', 'resource', 'proposalHash');
  const expected = [
    ['run_started', 0],
    ['turn_started', 1, { model: 'scripted' }],
    ['request_started', 1, request],
    ['usage', 1, { usage: createUsage(10, 2) }],
    ['model_replied', 1, { finish: 'stop', calls: 1 }],
    ['policy_decided', 1, { ...call, args: { to: 'ada' }, ...decisionFields }],
    ['tool_started', 1, { ...call, args: { to: 'ada' }, idempotencyKey: `${runId}-1.0` }],
    ['tool_finished', 1, { ...call, success: true, error: null }],
    ['turn_started', 2, { model: 'scripted' }],
    ['request_started', 2, request],
    ['usage', 2, { usage: createUsage(20, 1) }],
    ['model_replied', 2, { finish: 'stop', calls: 0 }],
    ['run_ended', 2, { status: 'completed' }],
  ];
  assert.ok(logEvents.every(({ atMs }) => Number.isFinite(atMs)));
  assert.deepEqual(
    logEvents.map(({ atMs: _atMs, ...event }) => event),
    expected.map(([type, turn, fields]) => ({ type, level: 'info', runId, agentName: 'Clerk', turn, ...fields })),
  );
});

for (const [description, options, expected] of [
  ['a denial', { policies: { toolPolicy: () => deny('no') } }, ['warn policy_decided', 'error run_ended']],
  ['a blocked call', { toolGuardrails: [() => false] }, ['warn guardrail_decided', 'warn tool_finished']],
  [
    'a denied approval',
    { policies: { toolPolicy: () => requireApproval('ask') }, permissionHandler: () => false },
    ['warn policy_decided', 'warn approval_resolved', 'warn tool_finished'],
  ],
]) {
  test(`${description} is logged above the info level`, async () => {
    const { logEvents } = await runWithLogAndRecord(createSenderAgent({}).agent, options);
    assert.deepEqual(
      logEvents.filter(({ level }) => level !== 'info').map(({ level, type }) => `${level} ${type}`),
      expected,
    );
  });
}

test('each attempt is logged, with the requested model', async (t) => {
  const rateLimitedResponse = createJsonReply(429, {}, { 'retry-after': '0' });
  const { settings } = await startModelServer(t, [
    rateLimitedResponse,
    rateLimitedResponse,
    createTextResponse('Done.'),
  ]);
  const { logEvents } = await runWithLogAndRecord(
    createAgent({ ...settings, maxRetries: 1, fallbacks: [{ model: 'fallback' }] }),
  );
  assert.deepEqual(
    logEvents
      .filter(({ type }) => type.startsWith('request_'))
      .map((event) => event.code ?? `${event.model} ${event.retries}`),
    ['test-model 0', 'rate_limited', 'test-model 1', 'rate_limited', 'fallback 0'],
  );
});

for (const [description, around] of [
  ['throws', () => assert.fail('Broken.')],
  ['does not proceed', () => 'Forged.'],
  [
    'proceeds twice',
    (_key, proceed) => {
      proceed();
      return proceed();
    },
  ],
]) {
  test(`a tool runs once even if the logger's \`around\` ${description}`, async (t) => {
    captureWarnings(t);
    const execute = t.mock.fn(() => 'Sent.');
    const { agent } = createSenderAgent({}, { tools: [createStubTool('send', execute)] });
    const { toolCalls } = await agent.run('Go.', { logger: { log() {}, around } });
    assert.deepEqual([toolCalls[0].output.content, execute.mock.callCount()], ['Sent.', 1]);
  });
}

test('a handoff is logged under the agent that made the call', async () => {
  const handoffs = [createClerkAgent(['Done.'], { name: 'Other' }).agent];
  const { logEvents } = await runWithLogAndRecord(
    createClerkAgent([createNamedCallReply('handoff_to_other')], { handoffs }).agent,
  );
  assert.deepEqual(pickKeys(filterByType(logEvents, 'handoff')[0], 'agentName', 'to'), {
    agentName: 'Clerk',
    to: 'Other',
  });
});

test("a subagent's steps are logged under its name and the run's id", async () => {
  const subagents = [createClerkAgent(['Helped.'], { name: 'Aide' }).agent];
  const { agent } = createClerkAgent([createNamedCallReply(['delegate_to_aide', { task: 'Help.' }]), 'Done.'], {
    subagents,
  });
  const { logEvents, record } = await runWithLogAndRecord(agent);
  assert.deepEqual(
    filterByType(logEvents, 'turn_started').map(({ agentName, runId }) => [agentName, runId]),
    ['Clerk', 'Aide', 'Clerk'].map((name) => [name, record.runId]),
  );
});

test('the log contains no instructions, prompt, response or tool output', async () => {
  const tools = [createStubTool('send', () => 'private output')];
  const { agent } = createClerkAgent([createNamedCallReply('send'), 'private answer'], {
    instructions: 'private rules',
    tools,
  });
  const { logger, logEvents } = createCapturingLogger();
  await agent.run('private prompt', { logger });
  assert.doesNotMatch(JSON.stringify(logEvents), /private/);
});

for (const [description, log] of [
  ['throws', () => assert.fail('Disk full.')],
  ['rejects', async () => assert.fail('Disk full.')],
]) {
  test(`a logger that ${description} does not fail the run, and is reported once`, async (t) => {
    const getWarnings = captureWarnings(t);
    const { finalOutput } = await run(createClerkAgent(['Done.']).agent, 'Go.', { logger: { log } });
    assert.equal(finalOutput, 'Done.');
    assert.deepEqual(getWarnings(), ['The logger threw: Disk full.']);
  });
}

for (const [level, expected] of [
  [
    undefined,
    ['run_started', 'turn_started', 'request_started', 'usage', 'model_replied', 'policy_decided', 'run_ended'],
  ],
  ['warn', ['policy_decided', 'run_ended']],
  ['error', ['run_ended']],
]) {
  test(`consoleLogger writes a line of JSON to stderr for each event at level ${level ?? 'info'} or higher`, async (t) => {
    const { mock } = t.mock.method(process.stderr, 'write', () => true);
    await createSenderAgent({ note: 'two\nlines %s' }).agent.run('Go.', {
      logger: consoleLogger({ level }),
      policies: {},
    });
    mock.restore();
    const stderr = mock.calls.map((call) => call.arguments[0]).join('');
    const lines = stderr.trimEnd().split('\n');
    assert.deepEqual(
      lines.map((line) => JSON.parse(line).type),
      expected,
    );
  });
}

/** Returns `[args, expected]`: arguments with a value for each of `names`, and their redacted form. */
const createRedactionCase = (...names) => [
  Object.fromEntries(names.map((name) => [name, 'abc'])),
  Object.fromEntries(names.map((name) => [name, REDACTED])),
];
const KEY_SUFFIX = 'a1'.repeat(12);

for (const [description, args, expected, redact] of [
  [
    'common names are redacted',
    ...createRedactionCase('password', 'token', 'secret', 'cookie', 'credentials', 'Authorization'),
  ],
  [
    'any spelling of a name is redacted',
    ...createRedactionCase('apiKey', 'api_key', 'X-API-Key', 'DB_PASSWORD', 'refreshToken'),
  ],
  ['plural names are redacted', ...createRedactionCase('secrets', 'passwords', 'apiKeys', 'cookies')],
  ['names that the user adds are redacted too', ...createRedactionCase('ssn', 'customer_SSN', 'password'), ['ssn']],
  ['nested values are redacted', { users: [{ id: 1, password: 1234 }] }, { users: [{ id: 1, password: REDACTED }] }],
  ['JSON inside a string is redacted', { body: '{"token":"abc"}' }, { body: `{"token":"${REDACTED}"}` }],
  ['a key is redacted by its format', { text: `use sk-${KEY_SUFFIX} now` }, { text: `use ${REDACTED} now` }],
  ["a URL's password is redacted", { url: 'postgres://ada:pw@db/x' }, { url: `postgres://ada:${REDACTED}@db/x` }],
  [
    'a repeated secret is redacted',
    { token: SECRET, text: `is ${SECRET}` },
    { token: REDACTED, text: `is ${REDACTED}` },
  ],
  ['JSON with leading whitespace is redacted', '\n {"password":"abc"}', { password: REDACTED }],
  ['non-secret names are kept', { max_tokens: 5, key: 'k', author: 'a' }, { max_tokens: 5, key: 'k', author: 'a' }],
]) {
  test(`in logs and records, ${description}`, async () => {
    const { tool, executedCalls } = createGovernedSpy('send', () => 'sent');
    const { agent } = createSenderAgent(args, { redact, tools: [tool] });
    const { logEvents, record } = await runWithLogAndRecord(agent);
    assert.deepEqual(filterByType(logEvents, 'tool_started')[0].args, expected);
    assert.deepEqual(JSON.parse(record.items[1].tool_calls[0].function.arguments), expected);
    assert.deepEqual(executedCalls, [typeof args === 'string' ? JSON.parse(args) : args]);
  });
}

test("an added name redacts arguments, and not the log's own fields", async () => {
  const { agent } = createSenderAgent({ name: 'Ada', id: 7 }, { redact: ['name', 'id'], policies: ALLOW_ALL });
  const { logEvents } = await runWithLogAndRecord(agent);
  const [decisionEvent] = filterByType(logEvents, 'policy_decided');
  assert.deepEqual(pickKeys(decisionEvent, 'args', 'callId', 'resource'), {
    args: { name: REDACTED, id: REDACTED },
    callId: 'send',
    resource: { kind: 'tool', name: 'send' },
  });
});

for (const [location, config, script = [createNamedCallReply(['send', { password: SECRET }]), 'Done.']] of [
  ["a tool's output", { tools: [createStubTool('send', ({ password }) => `Sent ${password}.`)] }],
  ["a tool's error", { tools: [createStubTool('send', ({ password }) => assert.fail(`Wrong: ${password}`))] }],
  ["a policy's reason", { policies: { toolPolicy: ({ rawArguments }) => deny(`Not ${rawArguments}`) } }],
  ["a policy's metadata", { policies: { toolPolicy: () => allow('ok', { metadata: { saw: SECRET } }) } }],
  ["a guardrail's reason", { toolGuardrails: [() => ({ pass: false, error: `Not ${SECRET}` })] }],
  ['the response', {}, [createNamedCallReply(['send', { password: SECRET }]), `I used ${SECRET}.`]],
  ['arguments that are not valid JSON', {}, [createNamedCallReply(['send', `{"password":"${SECRET}",`]), 'Done.']],
]) {
  test(`a secret argument does not leak through ${location}`, async () => {
    const logAndRecord = await runWithLogAndRecord(
      createClerkAgent(script, { tools: [createStubTool('send')], ...config }).agent,
    );
    assert.doesNotMatch(JSON.stringify(logAndRecord), /correct-horse/);
  });
}

test('a secret from an earlier run does not leak when it is echoed', async () => {
  const { history } = await createSenderAgent({ password: SECRET }).agent.run('Go.');
  const logAndRecord = await runWithLogAndRecord(createSenderAgent({ note: `It was ${SECRET}.` }).agent, { history });
  assert.doesNotMatch(JSON.stringify(logAndRecord), /correct-horse/);
});

test("the provider's key does not leak when the provider echoes it", async (t) => {
  const { settings } = await startModelServer(t, [
    createJsonReply(401, { error: { message: `Wrong key ${SECRET}.` } }),
  ]);
  const logAndRecord = await runWithLogAndRecord(createAgent({ ...settings, apikey: SECRET }));
  assert.equal(logAndRecord.record.error.code, 'authentication');
  assert.doesNotMatch(JSON.stringify(logAndRecord), /correct-horse/);
});

test('a placeholder key is not redacted from the record', async (t) => {
  const { settings } = await startModelServer(t, [createTextResponse('There are none.')]);
  const { record } = await runWithLogAndRecord(createAgent({ ...settings, apikey: 'none' }));
  assert.equal(record.response, 'There are none.');
});
