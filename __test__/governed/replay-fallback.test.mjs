// Replay of runs in which a fallback model took over.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { replay } from 'coderun-agent/testing';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { createRecordCollector, createStubTool } from '../support/governed.mjs';
import { cloneViaJson, filterByType, pickKeys } from '../support/objects.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

const UNAVAILABLE = createJsonReply(503, {});
const STALLED = { chunks: [': keep-alive\n\n'], end: 'hang' };
const LOOK = createToolCallResponse(['look']);
const DONE = createTextResponse('Done.');
const DELEGATE = createToolCallResponse(['delegate_to_aide', { task: 'Help.' }]);
const HANDOFF = createToolCallResponse(['handoff_to_other']);

/** Records a run against `responses`. `createVariant(overrides)` creates the same agent with other options. */
async function recordRun(t, responses, config) {
  const { settings, requests } = await startModelServer(t, responses);
  const sharedConfig = {
    ...settings,
    tools: [createStubTool('look')],
    maxRetries: 0,
    fallbacks: [{ model: 'second' }, { model: 'third' }],
    ...config,
  };
  const subagents = [createAgent({ ...sharedConfig, name: 'Aide' })];
  const handoffs = [createAgent({ ...sharedConfig, name: 'Other' })];
  const createVariant = (overrides) => createAgent({ ...sharedConfig, subagents, handoffs, ...overrides });
  const { record, records } = createRecordCollector({ replayable: true });
  const events = [];
  const result = await createVariant().run('Go.', { record, onEvent: (event) => events.push(event) });
  return { record: cloneViaJson(records[0]), result, events, requests, createVariant };
}

const getComparedFields = (result) => pickKeys(result, 'status', 'content', 'history');

for (const [description, responses, expectedModels, expectedStatus, config] of [
  ['in the first turn', [UNAVAILABLE, LOOK, DONE], ['test-model', 'second', 'second'], 'completed'],
  ['in the last turn', [LOOK, UNAVAILABLE, DONE], ['test-model', 'test-model', 'second'], 'completed'],
  ['twice in one turn', [UNAVAILABLE, UNAVAILABLE, DONE], ['test-model', 'second', 'third'], 'completed'],
  ['in two turns', [UNAVAILABLE, LOOK, UNAVAILABLE, DONE], ['test-model', 'second', 'second', 'third'], 'completed'],
  ['after a stalled request', [STALLED, DONE], ['test-model', 'second'], 'completed', { idleTimeoutMs: 500 }],
  ['under a budget', [UNAVAILABLE, DONE], ['test-model', 'second'], 'completed', { budget: { tokens: 2000 } }],
  [
    'in a subagent',
    [DELEGATE, UNAVAILABLE, DONE, DONE],
    ['test-model', 'test-model', 'second', 'test-model'],
    'completed',
  ],
  ['before a handoff', [UNAVAILABLE, HANDOFF, DONE], ['test-model', 'second', 'test-model'], 'completed'],
  ['until every model has failed', [UNAVAILABLE], ['test-model', 'second', 'third'], 'error'],
]) {
  test(`a run that falls back ${description} replays without a request`, async (t) => {
    const { record, result, requests, createVariant } = await recordRun(t, responses, config);
    assert.equal(result.status, expectedStatus);
    const replayed = await replay(record, createVariant());
    assert.equal(replayed.divergence, undefined);
    assert.deepEqual(getComparedFields(replayed.result), getComparedFields(result));
    assert.deepEqual(
      requests.map(({ body }) => body.model),
      expectedModels,
    );
  });
}

for (const [change, fallbacks] of [
  ['removed', []],
  ['replaced', [{ model: 'other' }]],
  ['reordered', [{ model: 'third' }, { model: 'second' }]],
]) {
  test(`a run with a fallback replays after \`fallbacks\` is ${change}`, async (t) => {
    const { record, result, events, createVariant } = await recordRun(t, [UNAVAILABLE, LOOK, DONE]);
    assert.equal(filterByType(events, 'fallback').length, 1);
    const replayed = await replay(record, createVariant({ fallbacks }));
    assert.equal(replayed.divergence, undefined);
    assert.deepEqual(getComparedFields(replayed.result), getComparedFields(result));
  });
}

test('a replay reports a divergence in a turn after the fallback', async (t) => {
  const { record, createVariant } = await recordRun(t, [UNAVAILABLE, LOOK, DONE], { instructions: 'Be brief.' });
  const instructions = ({ turn }) => (turn === 1 ? 'Be brief.' : 'Be verbose.');
  const { divergence } = await replay(record, createVariant({ instructions }));
  assert.deepEqual(pickKeys(divergence, 'kind', 'turn'), { kind: 'prompt', turn: 2 });
});
