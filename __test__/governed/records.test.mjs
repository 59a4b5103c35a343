import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { allow, deny, requireApproval, run } from 'coderun-agent';
import { waitForever } from '../support/async.mjs';
import {
  ALLOW_ALL,
  captureWarnings,
  createClerkAgent,
  createNamedCallReply,
  createRecordCollector,
  createStubTool,
  createUsage,
  summarizeMessages,
} from '../support/governed.mjs';
import { pickKeys } from '../support/objects.mjs';

const policies = ALLOW_ALL;
const computeSha256 = (text) => createHash('sha256').update(text).digest('hex');

/** Runs `agent` with `run()` and returns its only record, whether the run succeeds or fails. */
async function recordRun(agent, { input = 'Go.', record: options, ...rest } = {}) {
  const { record, records } = createRecordCollector(options);
  await run(agent, input, { policies, record, ...rest }).catch(() => {});
  assert.equal(records.length, 1);
  return records[0];
}

const createLookAgent = (config, script = [createNamedCallReply('look'), 'Done.']) =>
  createClerkAgent(script, { tools: [createStubTool('look')], ...config });

test('a record is plain JSON that describes the complete run', async () => {
  const script = [
    { ...createNamedCallReply('look'), usage: createUsage(10, 2) },
    { text: 'Done.', usage: createUsage(20, 1) },
  ];
  const { agent } = createLookAgent({ instructions: 'Be brief.' }, script);
  const { record, records } = createRecordCollector({ metadata: { ticket: 7 } });
  let proposal;
  function toolPolicy(receivedProposal) {
    proposal = receivedProposal;
    return allow('fine', { policyVersion: 'v3', metadata: { rule: 1 } });
  }
  const { history } = await run(agent, 'Go.', { policies: { toolPolicy }, record, context: { user: 'ada' } });
  const { requestFingerprints, ...rest } = records[0];
  const snapshots = [1, 2].map((turn) => ({ agentName: 'Clerk', turn, promptHash: computeSha256('Be brief.') }));
  assert.deepEqual(rest, {
    version: 1,
    runId: proposal.runContext.runId,
    status: 'completed',
    agentName: 'Clerk',
    question: 'Go.',
    response: 'Done.',
    items: history,
    inputItemCount: 1,
    usage: createUsage(30, 3),
    promptSnapshots: snapshots,
    policyDecisions: [
      {
        agentName: 'Clerk',
        turn: 1,
        callId: 'look',
        resource: { kind: 'tool', name: 'look' },
        proposalHash: proposal.proposalHash,
        decision: 'allow',
        reason: 'fine',
        resultMode: 'throw',
        policyVersion: 'v3',
        metadata: { rule: 1 },
      },
    ],
    guardrailDecisions: [],
    metadata: { ticket: 7 },
  });
  assert.deepEqual(
    requestFingerprints.map((fingerprint) =>
      pickKeys(fingerprint, 'agentName', 'turn', 'promptHash', 'model', 'messageCount'),
    ),
    snapshots.map((snapshot, index) => ({ ...snapshot, model: 'scripted', messageCount: 1 + 2 * index })),
  );
  assert.deepEqual(JSON.parse(JSON.stringify(records[0])), records[0]);
});

for (const [entryPoint, startRun] of [
  ['agent.run()', (agent, record) => agent.run('Go.', { record })],
  ['agent.stream()', (agent, record) => Array.fromAsync(agent.stream('Go.', { record }))],
  ['run()', (agent, record) => run(agent, 'Go.', { record })],
  [
    'toStream()',
    async (agent, record) => {
      const streamed = await run(agent, 'Go.', { record, stream: true });
      return Array.fromAsync(streamed.toStream());
    },
  ],
]) {
  test(`${entryPoint} waits for the sink`, async () => {
    const savedResponses = [];
    async function sink({ response }) {
      await setImmediate();
      savedResponses.push(response);
    }
    await startRun(createClerkAgent(['Done.']).agent, { sink });
    assert.deepEqual(savedResponses, ['Done.']);
  });
}

const createPolicyOptions = (decision) => ({ policies: { toolPolicy: () => decision } });

for (const [status, code, options, script] of [
  ['policy_denied', 'policy_denied', createPolicyOptions(deny('no'))],
  ['requires_action', 'approval_required', createPolicyOptions(requireApproval('ask'))],
  ['max_iterations_reached', 'max_iterations_reached', { maxTurns: 1 }],
  ['guardrail_blocked', 'guardrail_blocked', { inputGuardrails: [() => false] }],
  ['budget_exceeded', 'budget_exceeded', { budget: { tokens: 1 } }],
  ['aborted', 'aborted', { signal: AbortSignal.abort() }],
  ['timeout', 'timeout', { timeoutMs: 1 }, waitForever],
  ['error', 'tool_failed', { tools: [createStubTool('look', () => assert.fail('Broken.'))] }],
  ['error', 'authentication', {}, [{ error: Object.assign(new Error('Bad key.'), { status: 401 }) }]],
]) {
  test(`a run that fails with ${code} has a record too`, async () => {
    const record = await recordRun(createLookAgent({}, script).agent, options);
    assert.deepEqual([record.status, record.error.code, record.question, record.response], [status, code, 'Go.', '']);
  });
}

test('with history as input, the question is its last message and inputItemCount its length', async () => {
  const input = ['user', 'assistant', 'user'].map((role, index) => ({ role, content: `Message ${index}.` }));
  const record = await recordRun(createClerkAgent(['Done.']).agent, { input });
  assert.deepEqual([record.question, record.items.slice(0, record.inputItemCount)], ['Message 2.', input]);
});

for (const options of [{}, { includePromptText: false }, { replayable: true }]) {
  test(`a record with ${JSON.stringify(options)} contains no prompt text`, async () => {
    const { agent } = createLookAgent({ instructions: 'private rules', agentsMd: 'private profile' });
    assert.doesNotMatch(JSON.stringify(await recordRun(agent, { record: options })), /private/);
  });
}

test("includePromptText keeps each turn's system prompt", async () => {
  const { agent } = createLookAgent({ instructions: ({ turn }) => `Turn ${turn}.` });
  const { promptSnapshots } = await recordRun(agent, { record: { includePromptText: true } });
  assert.deepEqual(
    promptSnapshots.map(({ promptText, promptHash }) => [promptText, promptHash]),
    ['Turn 1.', 'Turn 2.'].map((text) => [text, computeSha256(text)]),
  );
});

for (const [description, options, changedKeys] of [
  ['nothing', {}, []],
  ['the instructions', { instructions: 'Other.' }, ['promptHash']],
  ['a tool', { tools: [createStubTool('look', undefined, { description: 'Other.' })] }, ['toolsHash']],
  ['the input', { input: 'Other.' }, ['messagesHash']],
  ['the model', { model: 'other' }, ['model']],
]) {
  test(`changing ${description} changes ${changedKeys[0] ?? 'nothing'} in a fingerprint`, async () => {
    const baselineRecord = await recordRun(createLookAgent().agent);
    const changedRecord = await recordRun(createLookAgent().agent, options);
    const [baseline] = baselineRecord.requestFingerprints;
    const [actual] = changedRecord.requestFingerprints;
    assert.deepEqual(
      Object.keys(baseline).filter((key) => baseline[key] !== actual[key]),
      changedKeys,
    );
  });
}

test('a fingerprint counts the messages that were sent', async () => {
  const { agent, requests } = createLookAgent({ maxHistoryMessages: 3 }, [
    createNamedCallReply('look'),
    createNamedCallReply('look'),
    'Done.',
  ]);
  const { requestFingerprints } = await recordRun(agent);
  assert.deepEqual(
    requestFingerprints.map(({ messageCount }) => messageCount),
    requests.map(({ messages }) => messages.length),
  );
});

test('guardrail decisions are recorded with their stage, name and reason', async () => {
  const checkInput = () => true;
  const checkToolCall = () => ({ pass: false, error: 'Unsafe.' });
  const { agent } = createLookAgent({
    inputGuardrails: [checkInput],
    toolGuardrails: [checkToolCall],
    outputGuardrails: [() => true],
  });
  const { guardrailDecisions } = await recordRun(agent);
  assert.deepEqual(guardrailDecisions, [
    { agentName: 'Clerk', turn: 0, stage: 'input', name: 'checkInput', pass: true },
    {
      agentName: 'Clerk',
      turn: 1,
      stage: 'tool',
      name: 'checkToolCall',
      pass: false,
      reason: 'Unsafe.',
      callId: 'look',
    },
    { agentName: 'Clerk', turn: 2, stage: 'output', name: '#1', pass: true },
  ]);
});

test("a subagent's decisions are in its parent's record, under its own name and turn", async () => {
  const subagents = [createLookAgent({ name: 'Aide' }).agent];
  const { agent } = createLookAgent({ subagents }, [
    createNamedCallReply('look'),
    createNamedCallReply(['delegate_to_aide', { task: 'Look.' }]),
    'Done.',
  ]);
  const { policyDecisions } = await recordRun(agent);
  assert.deepEqual(
    policyDecisions.map(({ agentName, turn, resource }) => `${agentName} ${turn} ${resource.name}`),
    ['Clerk 1 look', 'Clerk 2 delegate_to_aide', 'Aide 1 look'],
  );
});

test('only the `replay` field of a replayable record contains raw secrets', async () => {
  const { agent } = createLookAgent({}, [createNamedCallReply(['look', { token: 'correct-horse' }]), 'Done.']);
  const { replay, ...rest } = await recordRun(agent, { record: { replayable: true } });
  assert.match(JSON.stringify(replay), /correct-horse/);
  assert.doesNotMatch(JSON.stringify(rest), /correct-horse/);
});

test('a record omits reasoning and the content of images', async () => {
  const { agent } = createClerkAgent([{ thinking: 'private thoughts', text: 'A dot.' }]);
  const record = await recordRun(agent, { images: ['data:image/png;base64,iVBORw0KGgo='] });
  assert.doesNotMatch(JSON.stringify(record), /private|iVBOR/);
  assert.equal(summarizeMessages(record.items).at(-1), 'assistant: A dot.');
});

test('a record contains the context that contextRedactor returns', async () => {
  const record = { contextRedactor: ({ user }) => ({ user }) };
  const { context } = await recordRun(createLookAgent().agent, { context: { user: 'ada', key: 'k' }, record });
  assert.deepEqual(context, { user: 'ada' });
});

test('if contextRedactor throws, the record omits only `context`', async (t) => {
  const getWarnings = captureWarnings(t);
  const record = await recordRun(createLookAgent().agent, {
    context: {},
    record: { contextRedactor: () => assert.fail('No.') },
  });
  assert.deepEqual(
    [record.status, 'context' in record, getWarnings()],
    ['completed', false, ['contextRedactor threw: No.']],
  );
});

test('a sink that fails does not fail the run, and is reported', async (t) => {
  const getWarnings = captureWarnings(t);
  const result = await run(createClerkAgent(['Done.']).agent, 'Go.', {
    record: { sink: async () => assert.fail('Full.') },
  });
  assert.deepEqual([result.finalOutput, getWarnings()], ['Done.', ['The record sink threw: Full.']]);
});

test('concurrent runs have a record and an id each', async () => {
  const { agent } = createClerkAgent(({ messages }) => `Re: ${messages[0].content}`);
  const { record, records } = createRecordCollector();
  await Promise.all(['a', 'b', 'c'].map((input) => run(agent, input, { record })));
  assert.deepEqual(records.map(({ items }) => summarizeMessages(items).join()).toSorted(), [
    'user: a,assistant: Re: a',
    'user: b,assistant: Re: b',
    'user: c,assistant: Re: c',
  ]);
  assert.equal(new Set(records.map(({ runId }) => runId)).size, 3);
});
