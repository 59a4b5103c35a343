import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { allow, createAgent, createSubagentTool, deny, requireApproval, run } from 'coderun-agent';
import { replay } from 'coderun-agent/testing';
import { createRefundAgent } from '../fixtures/refund-agent.mjs';
import { waitForever } from '../support/async.mjs';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { getFixturePath } from '../support/files.mjs';
import {
  ALLOW_ALL,
  createClerkAgent,
  createGovernedSpy,
  createNamedCallReply,
  createRecordCollector,
  createStubTool,
  createUsage,
  removeSummary,
} from '../support/governed.mjs';
import { pickKeys } from '../support/objects.mjs';
import { recordRefund } from '../support/refund.mjs';
import { startModelServer } from '../support/server.mjs';

const readSavedRecord = () => JSON.parse(readFileSync(getFixturePath('refund-record-v1.json'), 'utf8'));
const createPolicyOptions = (decision) => ({ policies: { toolPolicy: () => decision } });
const AS_TOOL_RESULT = { resultMode: 'tool_result', publicReason: 'Not now.' };

/** Streams a run. Returns its result, and its record after a JSON round trip. */
async function recordRun(agent, { record: options, onStreamEvent, ...rest } = {}) {
  const { record, records } = createRecordCollector({ replayable: true, ...options });
  const stream = agent.stream('Go.', { record, onEvent: (event) => onStreamEvent?.(event, stream), ...rest });
  const result = await stream.result;
  return { result, record: JSON.parse(JSON.stringify(records[0])) };
}

function createLookAgent(config, script = [createNamedCallReply('look'), 'Done.']) {
  return createClerkAgent(script, {
    instructions: 'Be brief.',
    tools: [createStubTool('look')],
    policies: ALLOW_ALL,
    ...config,
  }).agent;
}

async function assertReplays({ record, result }, agent) {
  const replayed = await replay(record, agent);
  assert.deepEqual([replayed.divergence, replayed.ok], [undefined, true]);
  assert.deepEqual(pickKeys(replayed.result, 'status', 'content'), pickKeys(result, 'status', 'content'));
  assert.deepEqual(replayed.result.history, removeSummary(result.history));
}

test('a replay sends no model request, executes no tool and requests no approval', async (t) => {
  const { settings, requests } = await startModelServer(t, [
    createToolCallResponse(['look']),
    createTextResponse('Done.'),
  ]);
  const look = createGovernedSpy('look');
  const permissionHandler = t.mock.fn(() => true);
  const agent = createAgent({ ...settings, tools: [look.tool], needsApproval: true, permissionHandler });
  await assertReplays(await recordRun(agent), agent);
  assert.deepEqual([requests.length, look.executedCalls.length, permissionHandler.mock.callCount()], [2, 1, 1]);
});

test('a record saved as JSON replays in another process', async () => {
  const { record, history } = await recordRefund();
  const stdout = execFileSync(process.execPath, [getFixturePath('replay-refund.mjs')], {
    input: JSON.stringify(record),
  });
  assert.deepEqual(JSON.parse(stdout), { ok: true, history });
});

// Users keep records as regression tests, so the fixture is never regenerated.
test('a record of version 1 still replays', async () => {
  const record = readSavedRecord();
  const { divergence, result } = await replay(record, createRefundAgent());
  assert.deepEqual([record.version, divergence], [1, undefined]);
  assert.deepEqual([result.content, result.lastAgent.name], ['Refunded 12 €.', 'Billing']);
});

test('a record replays after a store has reordered its keys', async () => {
  const reverseKeys = (_, value) =>
    value?.constructor === Object ? Object.fromEntries(Object.entries(value).toReversed()) : value;
  const record = JSON.parse(JSON.stringify(readSavedRecord(), reverseKeys));
  const { divergence } = await replay(record, createRefundAgent());
  assert.equal(divergence, undefined);
});

/** Returns options for `recordRun` that cancel the run at an event whose `state`, or else `type`, is `trigger`. */
function createAbortOptions(trigger) {
  function onStreamEvent(event, stream) {
    if ((event.state ?? event.type) === trigger) stream.cancel();
  }
  return { onStreamEvent };
}

const DELEGATION_SCRIPT = [createNamedCallReply(['delegate_to_aide', { task: 'Look.' }]), 'Done.'];
const createAideAgent = (script, config) => createLookAgent({ name: 'Aide', ...config }, script);
const OUTPUT_SCHEMA = { type: 'object', required: ['n'] };
const OVERFLOW_REPLY = {
  error: Object.assign(new Error('The maximum context length is 100 tokens.'), { status: 400 }),
};

for (const [description, status, createTestAgent, options] of [
  ['a denial', 'policy_denied', () => createLookAgent(createPolicyOptions(deny('no')))],
  ['a denial as a tool result', 'completed', () => createLookAgent(createPolicyOptions(deny('no', AS_TOOL_RESULT)))],
  [
    'an approval request and no handler',
    'requires_action',
    () => createLookAgent(createPolicyOptions(requireApproval('ask'))),
  ],
  ['a denied approval', 'completed', () => createLookAgent({ needsApproval: true, permissionHandler: () => false })],
  [
    'a tool that threw',
    'completed',
    () => createLookAgent({ tools: [createStubTool('look', () => assert.fail('Broken.'))] }),
  ],
  ['a long output', 'completed', () => createLookAgent({ maxToolOutputChars: 4 })],
  [
    'calls without ids',
    'completed',
    () => createLookAgent({}, [{ toolCalls: [{ name: 'look' }, { name: 'look' }] }, 'Done.']),
  ],
  ['malformed arguments', 'completed', () => createLookAgent({}, [createNamedCallReply(['look', '{"a']), 'Done.'])],
  [
    'an output that fails its schema',
    'completed',
    () => createLookAgent({ outputSchema: OUTPUT_SCHEMA }, ['{}', '{"n":1}']),
  ],
  ['a blocked input', 'guardrail_blocked', () => createLookAgent({ inputGuardrails: [() => false] })],
  ['an image', 'completed', createLookAgent, { images: ['data:image/png;base64,iVBORw0KGgo='] }],
  [
    'a provider error',
    'error',
    () => createLookAgent({}, [createNamedCallReply('look'), { error: new Error('Down.') }]),
  ],
  ['a turn limit', 'max_iterations_reached', () => createLookAgent({ maxIterations: 1 })],
  [
    'a compaction',
    'completed',
    () =>
      createLookAgent({}, [
        createNamedCallReply('look'),
        createNamedCallReply('look'),
        OVERFLOW_REPLY,
        'Looked.',
        'Done.',
      ]),
  ],
  [
    'an exhausted budget',
    'budget_exceeded',
    () =>
      createLookAgent({ budget: { tokens: 1000 } }, [{ ...createNamedCallReply('look'), usage: createUsage(600, 1) }]),
  ],
  [
    'an abort during a request',
    'aborted',
    () => createLookAgent({}, waitForever),
    createAbortOptions('iteration_start'),
  ],
  [
    'an abort during a tool',
    'aborted',
    () => createLookAgent({ tools: [createStubTool('look', waitForever)] }),
    createAbortOptions('executing'),
  ],
  [
    'an abort during an approval',
    'aborted',
    () => createLookAgent({ needsApproval: true, permissionHandler: waitForever }),
    createAbortOptions('permission_request'),
  ],
  [
    'a tool that timed out',
    'completed',
    () => createLookAgent({ tools: [createStubTool('look', waitForever, { timeoutMs: 1 })] }),
  ],
  [
    'a subagent that failed',
    'completed',
    () => createLookAgent({ subagents: [createAideAgent([])] }, DELEGATION_SCRIPT),
  ],
  [
    'a subagent that timed out',
    'completed',
    () => createLookAgent({ subagents: [createAideAgent(waitForever, { timeoutMs: 5 })] }, DELEGATION_SCRIPT),
  ],
  [
    'a delegation that timed out',
    'completed',
    () =>
      createLookAgent(
        { subagents: [createSubagentTool(createAideAgent(waitForever), { timeoutMs: 5 })] },
        DELEGATION_SCRIPT,
      ),
  ],
]) {
  test(`a run with ${description} replays`, async () => {
    const original = await recordRun(createTestAgent(), options);
    assert.equal(original.result.status, status);
    await assertReplays(original, createTestAgent());
  });
}

for (const messages of [['Left.'], ['Left.', 'Right.']]) {
  test(`a run with ${messages.length} steering messages in one turn replays`, async () => {
    const toolOutput = Promise.withResolvers();
    const agent = createLookAgent({ tools: [createStubTool('look', () => toolOutput.promise)] });
    function onStreamEvent({ type }, stream) {
      if (type !== 'tool_call') return;
      for (const text of messages) stream.steer(text);
      toolOutput.resolve('Seen.');
    }
    const original = await recordRun(agent, { onStreamEvent });
    assert.equal(original.result.history.length, 4 + messages.length);
    await assertReplays(original, agent);
  });
}

test('parallel subagents replay, regardless of their completion order', async () => {
  const slowReply = Promise.withResolvers();
  const subagents = [
    createAideAgent(async ({ messages }) => (messages[0].content === 'slow' ? slowReply.promise : 'Fast.')),
  ];
  const script = [
    createNamedCallReply(...['slow', 'fast'].map((task) => ['delegate_to_aide', { task }, task])),
    'Done.',
  ];
  const agent = createLookAgent({ subagents, parallelTools: true }, script);
  function onStreamEvent({ type }) {
    if (type === 'tool_result') slowReply.resolve('Slow.');
  }
  await assertReplays(await recordRun(agent, { onStreamEvent }), agent);
});

test('a record of run() replays with the error handling of run()', async () => {
  const agent = createLookAgent({ tools: [createStubTool('look', () => assert.fail('Broken.'))] });
  const { record, records } = createRecordCollector({ replayable: true });
  await assert.rejects(run(agent, 'Go.', { record }), /Broken/);
  const { ok, result } = await replay(records[0], agent);
  assert.deepEqual([ok, result.cause.code], [true, 'tool_failed']);
});

const toolWithRequiredArgument = createStubTool('look', undefined, { parameters: { type: 'object', required: ['q'] } });

for (const [description, change, expected] of [
  ['other instructions', { instructions: 'Be long.' }, { kind: 'prompt', turn: 1 }],
  ['other instructions in turn 2', { instructions: ({ turn }) => (turn > 1 ? 'No.' : 'Be brief.') }, { turn: 2 }],
  ['a changed schema', { tools: [toolWithRequiredArgument] }, { kind: 'tool_schema', tool: 'look', turn: 1 }],
  ['a new tool', { tools: [createStubTool('look'), createStubTool('pay')] }, { kind: 'tool_schema', tool: 'pay' }],
  ['a missing tool', { tools: [] }, { kind: 'tool_schema', tool: 'look' }],
  [
    'a denial',
    createPolicyOptions(deny('no')),
    { kind: 'policy_decision', tool: 'look', recorded: 'allow', actual: 'deny' },
  ],
  [
    'a policy that now requires approval',
    createPolicyOptions(requireApproval('ask')),
    { kind: 'policy_decision', actual: 'require_approval' },
  ],
  ['a new needsApproval', { needsApproval: true }, { kind: 'approval', tool: 'look' }],
  ['a smaller output limit', { maxToolOutputChars: 4 }, { kind: 'messages', turn: 2 }],
  ['a guardrail that rejects the output', { outputGuardrails: [() => false] }, { kind: 'outcome', turn: 2 }],
  ['a lower turn limit', { maxIterations: 1 }, { kind: 'outcome', actual: 'max_iterations_reached' }],
  [
    'two changes',
    { instructions: 'Be long.', ...createPolicyOptions(deny('no')) },
    { kind: 'prompt', agentName: 'Clerk' },
  ],
]) {
  test(`with ${description}, a replay stops at the first difference`, async () => {
    const { record } = await recordRun(createLookAgent());
    const { ok, divergence, result } = await replay(record, createLookAgent(change));
    assert.equal(ok, false);
    assert.deepEqual(pickKeys(divergence, ...Object.keys(expected)), expected);
    assert.equal(result.success, false);
  });
}

test('a replay that diverges in its last step does not report success', async () => {
  const rejectingAgent = createLookAgent({ outputGuardrails: [() => false], maxOutputRetries: 0 });
  const { record } = await recordRun(rejectingAgent);
  const { ok, result } = await replay(record, createLookAgent());
  assert.deepEqual([ok, result.cause?.code], [false, 'replay_diverged']);
});

for (const [description, change] of [
  ['another model', { model: 'other', temperature: 1 }],
  ["another wording of a policy's reason", createPolicyOptions(allow('reworded'))],
  ['a guardrail that passes', { toolGuardrails: [() => true] }],
  ['another tool implementation', { tools: [createStubTool('look', () => 'other')] }],
]) {
  test(`${description} is not a divergence`, async () => {
    await assertReplays(await recordRun(createLookAgent()), createLookAgent(change));
  });
}

test('with includePromptText, a prompt divergence quotes the recorded and the actual text', async () => {
  const { record } = await recordRun(createLookAgent(), { record: { includePromptText: true } });
  const { divergence } = await replay(record, createLookAgent({ instructions: 'Be long.' }));
  assert.equal(divergence.message, 'In turn 1 of Clerk, the prompt differs: it was "Be brief.", and is "Be long.".');
});

test("a subagent's divergence names the subagent", async () => {
  const { record } = await recordRun(createLookAgent({ subagents: [createAideAgent()] }, DELEGATION_SCRIPT));
  const { divergence } = await replay(
    record,
    createLookAgent({ subagents: [createAideAgent([], { instructions: 'Other.' })] }),
  );
  assert.deepEqual(pickKeys(divergence, 'kind', 'agentName', 'turn'), { kind: 'prompt', agentName: 'Aide', turn: 1 });
});

test('the current policy receives the raw arguments and the context passed to replay()', async () => {
  const toolPolicy = ({ parsedArguments, runContext }) =>
    parsedArguments.token === runContext.context.token ? allow('known') : deny('unknown');
  const agent = createLookAgent({ policies: { toolPolicy } }, [
    createNamedCallReply(['look', { token: 'correct-horse' }]),
    'Done.',
  ]);
  const { record } = await recordRun(agent, { context: { token: 'correct-horse' } });
  const sameContextReplay = await replay(record, agent, { context: { token: 'correct-horse' } });
  assert.equal(sameContextReplay.ok, true);
  const otherContextReplay = await replay(record, agent, { context: { token: 'other' } });
  assert.equal(otherContextReplay.divergence.actual, 'deny');
});

for (const [description, corruptRecord, message] of [
  ['is not replayable', (record) => delete record.replay, /replayable: true/],
  ['is from a newer release', (record) => Object.assign(record.replay, { version: 999 }), /newer release/],
  ['is corrupt', (record) => Object.assign(record.replay, { journal: 'invalid' }), /record/],
]) {
  test(`a record that ${description} is rejected`, async () => {
    const record = readSavedRecord();
    corruptRecord(record);
    await assert.rejects(replay(record, createRefundAgent()), { name: 'ConfigError', message });
  });
}
