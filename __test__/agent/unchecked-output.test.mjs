// Output guardrails check neither reasoning nor truncated answers, so neither may be presented as checked output.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { createStreamedResponse } from '../support/chat.mjs';
import { createChatCompletion } from '../support/conversation.mjs';
import { filterByType } from '../support/objects.mjs';
import {
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  getStreamChunks,
  getToolMessages,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';

const GUARDED = { outputGuardrails: [(text) => !text.includes('secret')] };
const GUARDED_STREAMING = { ...GUARDED, streamUnchecked: true };
const REASONING = 'The secret is 7.';
const REASONING_REPLY = { thinking: REASONING, text: 'Done.' };
const TRUNCATED_REPLY = { text: ['The secret is'], finish: 'length' };
const DELEGATION_REPLY = createCallReply(['delegate_to_aide', { task: 'Help.' }]);
const HANDOFF_REPLY = createCallReply(['handoff_to_aide']);

const createAideAgent = (script, config) => createScriptedAgent(script, { name: 'Aide', ...config }).agent;
const unwrapEvent = (event) => (event.type === 'subagent_event' ? unwrapEvent(event.event) : event);

/** Returns the reasoning chunks of the agent and of its subagents at every depth. */
const getThinkingChunks = (events) => filterByType(events.map(unwrapEvent), 'thinking').map(({ chunk }) => chunk);

describe('reasoning', () => {
  for (const [description, config, expectedChunks] of [
    ['is streamed without output guardrails', {}, [REASONING]],
    ['is streamed with an empty list of output guardrails', { outputGuardrails: [] }, [REASONING]],
    ['is streamed with only input guardrails', { inputGuardrails: [() => true] }, [REASONING]],
    ['is not streamed with output guardrails', GUARDED, []],
    ['is streamed with output guardrails and streamUnchecked', GUARDED_STREAMING, [REASONING]],
  ]) {
    test(description, async () => {
      const agentRun = await runScriptedAgent([REASONING_REPLY], config);
      const overrideRun = await runScriptedAgent([REASONING_REPLY], {}, config);
      for (const { result, events } of [agentRun, overrideRun]) {
        assert.deepEqual(getThinkingChunks(events), expectedChunks);
        assert.deepEqual([result.content, result.thinking], ['Done.', REASONING]);
      }
    });
  }

  test('is not streamed before a tool call or a rejected answer', async () => {
    const script = [
      { thinking: REASONING, ...createCallReply(['ping']) },
      { thinking: REASONING, text: 'A secret.' },
      REASONING_REPLY,
    ];
    const { events } = await runScriptedAgent(script, { ...GUARDED, tools: [createSpyTool('ping')[0]] });
    assert.deepEqual([getThinkingChunks(events), getStreamChunks(events)], [[], ['Done.']]);
  });

  for (const [format, response, stream] of [
    ['streamed', createStreamedResponse([{ reasoning_content: REASONING }, { content: 'Done.' }]), true],
    ['non-streamed', createChatCompletion({ reasoning_content: REASONING, content: 'Done.' }), false],
  ]) {
    test(`in a ${format} HTTP response is not yielded by stream()`, async (t) => {
      const { settings } = await startModelServer(t, [response]);
      const events = await Array.fromAsync(createAgent({ ...settings, ...GUARDED, stream }).stream('Go.'));
      assert.deepEqual([getThinkingChunks(events), events.at(-1).result.thinking], [[], REASONING]);
    });
  }

  for (const [description, parentConfig, subagentConfig, expectedChunks] of [
    ['is streamed without output guardrails', {}, {}, [REASONING]],
    ["is not streamed with the parent's guardrails", GUARDED, {}, []],
    ['is not streamed with its own guardrails', {}, GUARDED, []],
    ["is not streamed with the parent's guardrails and its own streamUnchecked", GUARDED, GUARDED_STREAMING, []],
    ["is not streamed with its own guardrails and the parent's streamUnchecked", GUARDED_STREAMING, GUARDED, []],
    ["is streamed with the parent's guardrails and streamUnchecked", GUARDED_STREAMING, {}, [REASONING]],
  ]) {
    test(`of a subagent ${description}`, async () => {
      const subagents = [createAideAgent([REASONING_REPLY], subagentConfig)];
      const { result, events } = await runScriptedAgent([DELEGATION_REPLY, 'Done.'], { ...parentConfig, subagents });
      assert.deepEqual([getThinkingChunks(events), getToolMessages(result.history)], [expectedChunks, ['Done.']]);
    });
  }

  test("of a nested subagent is not streamed with the root agent's guardrails", async () => {
    const leafAgent = createAideAgent([REASONING_REPLY]);
    const middleAgent = createAideAgent([DELEGATION_REPLY, REASONING_REPLY], { subagents: [leafAgent] });
    const { result, events } = await runScriptedAgent([DELEGATION_REPLY, 'Done.'], {
      ...GUARDED,
      subagents: [middleAgent],
    });
    assert.deepEqual([getThinkingChunks(events), getToolMessages(result.history)], [[], ['Done.']]);
  });

  for (const [description, sourceConfig, targetConfig, expectedChunks] of [
    ["is not streamed with the first agent's guardrails", GUARDED, {}, []],
    ["is not streamed with the target's guardrails", {}, GUARDED, []],
    [
      "is not streamed with the first agent's guardrails and the target's streamUnchecked",
      GUARDED,
      GUARDED_STREAMING,
      [],
    ],
    ["is streamed with the first agent's streamUnchecked", GUARDED_STREAMING, {}, [REASONING]],
  ]) {
    test(`after a handoff ${description}`, async () => {
      const handoffs = [createAideAgent([REASONING_REPLY], targetConfig)];
      const { result, events } = await runScriptedAgent([HANDOFF_REPLY], { ...sourceConfig, handoffs });
      assert.deepEqual([getThinkingChunks(events), result.lastAgent.name], [expectedChunks, 'Aide']);
    });
  }
});

describe('a truncated answer', () => {
  for (const [description, config, expectedContent, expectedChunks] of [
    ['is `content` without output guardrails', {}, 'The secret is', ['The secret is']],
    ['is `content` with only streamUnchecked', { streamUnchecked: true }, 'The secret is', ['The secret is']],
    ['is not `content` with output guardrails', GUARDED, '', []],
    ['is not `content` with a guardrail that accepts all text', { outputGuardrails: [() => true] }, '', []],
    ['is not `content` with output guardrails and streamUnchecked', GUARDED_STREAMING, '', ['The secret is']],
  ]) {
    test(description, async () => {
      const { result, events } = await runScriptedAgent([TRUNCATED_REPLY], config);
      assert.deepEqual([result.status, result.content], ['truncated', expectedContent]);
      assert.deepEqual(getStreamChunks(events), expectedChunks);
      assert.equal(events.at(-1).result.content, expectedContent);
    });
  }

  for (const [description, sourceConfig, targetConfig] of [
    ["the first agent's guardrails", GUARDED, {}],
    ["the target's guardrails", {}, GUARDED],
    ["the first agent's guardrails and streamUnchecked", GUARDED_STREAMING, {}],
    ["the target's guardrails and the first agent's streamUnchecked", { streamUnchecked: true }, GUARDED],
  ]) {
    test(`after a handoff is not \`content\` with ${description}`, async () => {
      const handoffs = [createAideAgent([TRUNCATED_REPLY], targetConfig)];
      const { result } = await runScriptedAgent([HANDOFF_REPLY], { ...sourceConfig, handoffs });
      assert.deepEqual([result.status, result.content, result.lastAgent.name], ['truncated', '', 'Aide']);
    });
  }

  for (const [description, config] of [
    ['guardrails', GUARDED],
    ['guardrails and streamUnchecked', GUARDED_STREAMING],
  ]) {
    test(`of a subagent with ${description} does not reach the parent's model or result`, async () => {
      const subagents = [createAideAgent([TRUNCATED_REPLY], config)];
      const { result, requests } = await runScriptedAgent([DELEGATION_REPLY, 'Done.'], { subagents });
      assert.match(getToolMessages(requests[1].messages)[0], /^Error: .*Aide.*`maxTokens`/);
      assert.doesNotMatch(JSON.stringify([requests[1].messages, result]), /secret/);
    });
  }

  test("of a subagent is in no event with the parent's guardrails", async () => {
    const subagents = [createAideAgent([TRUNCATED_REPLY])];
    const { result, events } = await runScriptedAgent([DELEGATION_REPLY, 'Done.'], { ...GUARDED, subagents });
    assert.equal(result.toolCalls[0].output.success, false);
    assert.doesNotMatch(JSON.stringify(events), /secret/);
  });
});
