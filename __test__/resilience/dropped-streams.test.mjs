// A retry or a fallback after text has streamed, in each entry point.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { run, toRunOutputEvents } from 'coderun-agent';
import { startChat } from '../server/support.mjs';
import { createStreamedResponse, createToolCallResponse, formatDelta } from '../support/chat.mjs';
import { ALLOW_ALL, createUsage } from '../support/governed.mjs';
import { assertProperties } from '../support/objects.mjs';
import { createAgentWithEnv, createSpySuite, getOutcome, runOnce, runWithEvents } from '../support/outcomes.mjs';
import { LOOKUP_REQUEST, getContents, openTestRuntime, readStoredEvents } from '../support/runtime.mjs';
import { assertValidHistory } from '../support/scripted.mjs';
import { formatSse } from '../support/server.mjs';
import { createHandlerFixture } from '../support/service.mjs';
import { DONE_RESPONSE, DROPPED_RESPONSE, OVERLOADED_RESPONSE, startEndpoint } from './support.mjs';

const prependChunks = (response, ...chunks) => ({ chunks: [...chunks, ...response.chunks] });

/** Returns each text chunk, and the type of each event that discards text. */
const summarizeText = (events) =>
  events.filter(({ type }) => ['stream', 'retry', 'fallback'].includes(type)).map(({ chunk, type }) => chunk ?? type);

for (const [eventType, recoveryConfig] of [
  ['retry', { maxRetries: 1 }],
  ['fallback', { maxRetries: 0, fallbacks: [{ model: 'fallback' }] }],
]) {
  /** Serves a call to `toolName`, then `failedResponse`, then the answer. */
  function startFlakyEndpoint(t, toolName, failedResponse = OVERLOADED_RESPONSE) {
    const callResponse = prependChunks(createToolCallResponse([toolName]), formatDelta({ content: 'Looking.' }));
    return startEndpoint(t, [callResponse, failedResponse, DONE_RESPONSE], recoveryConfig);
  }
  const expectedSummary = ['Looking.', 'Partial', eventType, 'Done.'];

  describe(`a ${eventType} after streamed text`, () => {
    test('in agent.run resends the same messages, repeats no tool, and omits the text from the history', async (t) => {
      const { settings, requests } = await startFlakyEndpoint(t, 'act');
      const { executedCalls, tools } = createSpySuite();
      const { result, events } = await runWithEvents({ ...settings, tools });
      assert.deepEqual(summarizeText(events), expectedSummary);
      assert.deepEqual([getOutcome(result), result.iterations, executedCalls], [{ content: 'Done.' }, 2, [{}]]);
      assert.deepEqual(requests[2].body.messages, requests[1].body.messages);
      assert.deepEqual(getContents(result.history), ['Hi', 'Looking.', 'acted', 'Done.']);
      await assertValidHistory(result.history);
    });

    test('in agent.stream is emitted between the two responses', async (t) => {
      const { settings } = await startFlakyEndpoint(t, 'act', DROPPED_RESPONSE);
      const { executedCalls, tools } = createSpySuite();
      const events = await Array.fromAsync(createAgentWithEnv({}, { ...settings, tools }).stream('Hi'));
      assert.deepEqual([summarizeText(events), executedCalls], [expectedSummary, [{}]]);
    });

    test('in a governed run makes toRunOutputEvents emit text_discarded', async (t) => {
      const { settings } = await startFlakyEndpoint(t, 'act');
      const { executedCalls, tools } = createSpySuite();
      const agent = createAgentWithEnv({}, { ...settings, tools });
      const streamed = await run(agent, 'Hi', { stream: true, policies: ALLOW_ALL });
      const events = await Array.fromAsync(toRunOutputEvents(streamed));
      assert.deepEqual(
        events.filter(({ type }) => type.startsWith('text_')).map(({ delta, type }) => delta ?? type),
        ['Looking.', 'Partial', 'text_discarded', 'Done.'],
      );
      assert.deepEqual([events.at(-1).type, executedCalls], ['completed', [{}]]);
    });

    test('in a runtime is stored after that text', async (t) => {
      const { settings } = await startFlakyEndpoint(t, 'lookup');
      const runtime = await openTestRuntime(t, [], settings);
      const { runId, sessionId, content } = await runtime.agent.run(LOOKUP_REQUEST);
      const events = await readStoredEvents(runtime, runId);
      assert.deepEqual(
        events
          .filter((event) => /^response\.(output_text\.delta|retry|fallback)$/.test(event.eventType))
          .map(({ data }) => data.delta ?? data.type),
        expectedSummary,
      );
      assert.deepEqual([content, runtime.executedCalls.length], ['Done.', 1]);
      assert.doesNotMatch(JSON.stringify((await runtime.sessions.get(sessionId)).history), /Partial/);
    });

    test("in useChat removes only that response's text and reasoning", async (t) => {
      const failedResponse = prependChunks(OVERLOADED_RESPONSE, formatDelta({ reasoning: 'Hm.' }));
      const { settings } = await startFlakyEndpoint(t, 'lookup', failedResponse);
      const api = await createHandlerFixture(t, [], { config: settings });
      const chat = await startChat(api);
      assert.deepEqual(chat.partSummaries, ['Looking.', 'tool-lookup output-available', 'Done.']);
      assert.equal(api.runtime.executedCalls.length, 1);
    });

    test('charges the usage that the failed attempt reported', async (t) => {
      const [textChunk, errorChunk] = OVERLOADED_RESPONSE.chunks;
      const usageChunk = formatSse({ choices: [], usage: createUsage(100, 7) });
      const { settings } = await startFlakyEndpoint(t, 'act', { chunks: [textChunk, usageChunk, errorChunk] });
      const { result } = await runWithEvents({ ...settings, tools: createSpySuite().tools });
      assertProperties(result.usage, createUsage(120, 17));
    });

    test('charges an estimate if the failed attempt reported no usage', async (t) => {
      const { settings } = await startFlakyEndpoint(t, 'act');
      const { result } = await runWithEvents({ ...settings, tools: createSpySuite().tools });
      assert.equal(result.usage.estimated, true);
      assert.ok(result.usage.prompt_tokens > 20 && result.usage.completion_tokens > 10, JSON.stringify(result.usage));
    });
  });
}

test('a stream that always fails ends the run after maxRetries', async (t) => {
  const { settings } = await startEndpoint(t, [OVERLOADED_RESPONSE]);
  const { result, events } = await runWithEvents({ ...settings, maxRetries: 2 });
  assert.deepEqual(getOutcome(result), { code: 'server_error' });
  assert.deepEqual(summarizeText(events), ['Partial', 'retry', 'Partial', 'retry', 'Partial']);
});

test('failed attempts exhaust the budget', async (t) => {
  const [textChunk, errorChunk] = OVERLOADED_RESPONSE.chunks;
  const failedResponse = {
    chunks: [textChunk, formatSse({ choices: [], usage: createUsage(4000, 1000) }), errorChunk],
  };
  const { settings, requests } = await startEndpoint(t, [failedResponse, failedResponse, createStreamedResponse([])]);
  const result = await runOnce({ ...settings, maxRetries: 5, budget: { tokens: 10_000 } });
  assert.deepEqual([getOutcome(result), requests.length], [{ code: 'budget_exceeded' }, 2]);
});
