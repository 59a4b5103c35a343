// A model that keeps repeating a call that the gate refuses.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { MaxTurnsError, deny } from 'coderun-agent';
import { replay } from 'coderun-agent/testing';
import { createRecordCollector } from '../support/governed.mjs';
import { cloneViaJson } from '../support/objects.mjs';
import { getOutcome } from '../support/outcomes.mjs';
import { LOOKUP_REQUEST, openTestRuntime } from '../support/runtime.mjs';
import {
  assertValidHistory,
  createCallReply,
  createSpyTool,
  createThrower,
  runScriptedAgent,
} from '../support/scripted.mjs';

const DONE_OUTCOME = { content: 'Done.' };
const REPEATED_OUTCOME = { code: 'repeated_call' };
const ERASE_CALL = ['erase', { id: 7 }];
const ERASE_REPLY = createCallReply(ERASE_CALL);
const LOOKUP_REPLY = createCallReply(['lookup']);
/** No tool is named `erase`, so the gate refuses it. */
const LOOKUP_CONFIG = { tools: [createSpyTool('lookup')[0]] };

const repeatReply = (reply, count) => Array(count).fill(reply);

for (const [name, traits, config] of [
  ['invalid arguments', { parameters: { type: 'object', required: ['name'] } }],
  ['a policy', {}, { policies: { toolPolicy: () => deny('never', { resultMode: 'tool_result' }) } }],
  ['a denied approval', { needsApproval: true }, { permissionHandler: () => false }],
  ['an unknown tool', { name: 'other' }],
]) {
  test(`a call that is refused for ${name} ends the run after four turns`, async () => {
    const [erase, eraseCalls] = createSpyTool('erase', traits);
    const { result, requests } = await runScriptedAgent(() => ERASE_REPLY, { tools: [erase], ...config });
    assert.deepEqual([getOutcome(result), result.status], [REPEATED_OUTCOME, 'max_iterations_reached']);
    assert.deepEqual([requests.length, result.iterations, eraseCalls], [4, 4, []]);
    assert.ok(result.cause instanceof MaxTurnsError);
    assert.match(result.error, /`erase`/);
    await assertValidHistory(result.history);
  });
}

for (const [name, replies, expectedOutcome] of [
  ['three refusals', repeatReply(ERASE_REPLY, 3), DONE_OUTCOME],
  ['four refusals in one turn', [createCallReply(...Array(4).fill(ERASE_CALL))], DONE_OUTCOME],
  ['refusals with different arguments', [1, 2, 3, 4, 5].map((id) => createCallReply(['erase', { id }])), DONE_OUTCOME],
  ['a repeated call that executes', repeatReply(LOOKUP_REPLY, 6), DONE_OUTCOME],
  [
    'refusals around a turn that executes another call',
    [...repeatReply(ERASE_REPLY, 3), LOOKUP_REPLY, ...repeatReply(ERASE_REPLY, 3)],
    DONE_OUTCOME,
  ],
  [
    'four refusals, each with a call that executes',
    repeatReply(createCallReply(ERASE_CALL, ['lookup']), 4),
    REPEATED_OUTCOME,
  ],
  ['two alternating refusals', repeatReply([ERASE_REPLY, createCallReply(['wipe'])], 4).flat(), REPEATED_OUTCOME],
  [
    'four refusals whose arguments differ only in key order',
    repeatReply(
      ['{"a":1,"b":2}', '{"b":2, "a":1}'].map((args) => createCallReply(['erase', args])),
      2,
    ).flat(),
    REPEATED_OUTCOME,
  ],
]) {
  test(`the run ${expectedOutcome === DONE_OUTCOME ? 'continues' : 'ends'} after ${name}`, async () => {
    const { result } = await runScriptedAgent([...replies, 'Done.'], LOOKUP_CONFIG);
    assert.deepEqual(getOutcome(result), expectedOutcome);
  });
}

test('a call that executes and fails is not a refusal', async () => {
  const [erase, eraseCalls] = createSpyTool('erase', { execute: createThrower(new Error('Busy')) });
  const { result } = await runScriptedAgent([...repeatReply(ERASE_REPLY, 6), 'Done.'], { tools: [erase] });
  assert.deepEqual([getOutcome(result), eraseCalls.length], [DONE_OUTCOME, 6]);
});

test('a steering message restarts the count', async (t) => {
  async function steerAndRepeat() {
    await agent.steer(LOOKUP_REQUEST.runId, 'Try again.');
    return ERASE_REPLY;
  }
  const { agent } = await openTestRuntime(t, [
    ERASE_REPLY,
    ERASE_REPLY,
    steerAndRepeat,
    ...repeatReply(ERASE_REPLY, 3),
    'Done.',
  ]);
  assert.deepEqual(getOutcome(await agent.run(LOOKUP_REQUEST)), DONE_OUTCOME);
});

test('a durable run ends as incomplete, and agent.retry restarts the count', async (t) => {
  const { agent } = await openTestRuntime(t, [...repeatReply(ERASE_REPLY, 7), 'Done.']);
  const result = await agent.run(LOOKUP_REQUEST);
  assert.deepEqual([result.status, getOutcome(result)], ['incomplete', REPEATED_OUTCOME]);
  assert.deepEqual(getOutcome(await agent.retry(result.runId)), DONE_OUTCOME);
});

test('a record of such a run replays', async () => {
  const { record, records } = createRecordCollector({ replayable: true });
  const { agent, requests } = await runScriptedAgent(() => ERASE_REPLY, LOOKUP_CONFIG, { record });
  const { divergence, result } = await replay(cloneViaJson(records[0]), agent);
  assert.deepEqual([divergence, getOutcome(result), requests.length], [undefined, REPEATED_OUTCOME, 4]);
});
