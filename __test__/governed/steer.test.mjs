import assert from 'node:assert/strict';
import { test } from 'node:test';
import { run } from 'coderun-agent';
import { waitForever } from '../support/async.mjs';
import {
  ALLOW_ALL,
  createClerkAgent,
  createNamedCallReply,
  createRecordCollector,
  createStubTool,
  summarizeMessages,
} from '../support/governed.mjs';
import { filterByType } from '../support/objects.mjs';

const HISTORY_AFTER_LOOK = ['user: Go.', 'assistant calls look', 'tool look: seen'];

/** Starts a run whose tool `look` steers it with each of `messages`. */
function startRunSteeredByTool(messages, script, options) {
  const look = createStubTool('look', () => {
    for (const text of messages) stream.steer(text);
    return 'seen';
  });
  const { agent, requests } = createClerkAgent(script, { tools: [look, createStubTool('later')] });
  const stream = agent.stream('Go.', options);
  return { stream, requests };
}

/** Starts a run that is steered while the model generates its first response. */
function startRunSteeredDuringResponse(options) {
  function steerAndRespond() {
    stream.steer('In French.');
    return 'Hello.';
  }
  const { agent, requests } = createClerkAgent([steerAndRespond, 'Bonjour.']);
  const stream = agent.stream('Go.', options);
  return { stream, requests };
}

test("messages are appended to the next request in order, after all of the turn's results", async () => {
  const { stream, requests } = startRunSteeredByTool(
    ['Left.', 'Right.'],
    [createNamedCallReply('look', 'later'), 'Done.'],
  );
  const { status, history } = await stream.result;
  assert.deepEqual(summarizeMessages(requests[1].messages), [
    'user: Go.',
    'assistant calls look, later',
    'tool look: seen',
    'tool later: later done',
    'user: Left.',
    'user: Right.',
  ]);
  assert.deepEqual([status, history.slice(0, -1)], ['completed', requests[1].messages]);
});

test('a message that arrives during the final response starts another turn of the same run', async () => {
  const { stream } = startRunSteeredDuringResponse();
  const events = await Array.fromAsync(stream);
  const { content, history, iterations } = await stream.result;
  assert.deepEqual(summarizeMessages(history), [
    'user: Go.',
    'assistant: Hello.',
    'user: In French.',
    'assistant: Bonjour.',
  ]);
  assert.deepEqual([content, iterations, filterByType(events, 'done').length], ['Bonjour.', 2, 1]);
});

test('steering does not raise the turn limit, and the history keeps the response and the message', async () => {
  const { status, history } = await startRunSteeredDuringResponse({ maxIterations: 1 }).stream.result;
  assert.equal(status, 'max_iterations_reached');
  assert.deepEqual(summarizeMessages(history), ['user: Go.', 'assistant: Hello.', 'user: In French.']);
});

test('a streamed run() can be steered', async () => {
  const look = createStubTool('look', () => {
    streamed.steer('Left.');
    return 'seen';
  });
  const { agent, requests } = createClerkAgent([createNamedCallReply('look'), 'Done.'], { tools: [look] });
  const streamed = await run(agent, 'Go.', { stream: true, policies: ALLOW_ALL });
  const { finalOutput } = await streamed.result;
  assert.equal(finalOutput, 'Done.');
  assert.deepEqual(summarizeMessages(requests[1].messages), [...HISTORY_AFTER_LOOK, 'user: Left.']);
});

test('a message gets a response if and only if steer() returned true, at any event of the run', async () => {
  async function assertSteeringAtEvent(eventIndex) {
    let eventCount = 0;
    let isAccepted = false;
    function onEvent() {
      if (eventCount === eventIndex) isAccepted = stream.steer('More.');
      eventCount++;
    }
    const stream = createClerkAgent(() => 'Done.').agent.stream('Go.', { onEvent });
    const { history } = await stream.result;
    const lines = summarizeMessages(history);
    assert.deepEqual([lines.includes('user: More.'), lines.at(-1)], [isAccepted, 'assistant: Done.']);
  }
  await Promise.all(Array.from({ length: 60 }, (_, index) => assertSteeringAtEvent(index % 6)));
});

test('steer() returns true while the run is active, and false once it is cancelled or has ended', async () => {
  const stream = createClerkAgent(waitForever).agent.stream('Go.');
  assert.equal(stream.steer('Early.'), true);
  stream.cancel();
  assert.equal(stream.steer('Late.'), false);
  const finished = createClerkAgent(['Done.']).agent.stream('Go.');
  await Promise.all([stream.result, finished.result]);
  assert.equal(finished.steer('Late.'), false);
});

test('steer() accepts only a non-empty string', async () => {
  const stream = createClerkAgent(['Done.']).agent.stream('Go.');
  for (const value of ['', undefined, { text: 'Hi.' }]) {
    assert.throws(() => stream.steer(value), { name: 'ConfigError' });
  }
  const { status } = await stream.result;
  assert.equal(status, 'completed');
});

test('input guardrails check a steering message, and a blocked one reaches neither model nor history', async () => {
  const inputGuardrails = [(text) => text !== 'Forbidden.'];
  const { stream, requests } = startRunSteeredByTool(['Forbidden.'], [createNamedCallReply('look')], {
    inputGuardrails,
  });
  const { status, history } = await stream.result;
  assert.deepEqual([status, summarizeMessages(history), requests.length], ['guardrail_blocked', HISTORY_AFTER_LOOK, 1]);
});

test('a message that arrives during a delegation is sent to the root agent', async () => {
  function steerAndCallTool() {
    stream.steer('Left.');
    return createNamedCallReply('look');
  }
  const script = [steerAndCallTool, 'Helped.'];
  const aide = createClerkAgent(script, { name: 'Aide', tools: [createStubTool('look')] });
  const lead = createClerkAgent([createNamedCallReply(['delegate_to_aide', { task: 'Help.' }]), 'Done.'], {
    subagents: [aide.agent],
  });
  const stream = lead.agent.stream('Go.');
  await stream.result;
  assert.equal(summarizeMessages(lead.requests[1].messages).at(-1), 'user: Left.');
  assert.doesNotMatch(JSON.stringify(aide.requests), /Left/);
});

test('a message that arrives in the turn of a handoff is sent to the target', async () => {
  const target = createClerkAgent(['Done.'], { name: 'Other' });
  const script = [createNamedCallReply('look', 'handoff_to_other')];
  const { stream } = startRunSteeredByTool(['Left.'], script, { handoffs: [target.agent] });
  await stream.result;
  assert.equal(summarizeMessages(target.requests[0].messages).at(-1), 'user: Left.');
});

test("a steering message is one of the record's items, and not part of its input", async () => {
  const { record, records } = createRecordCollector();
  await startRunSteeredByTool(['Left.'], [createNamedCallReply('look'), 'Done.'], { record }).stream.result;
  const { question, inputItemCount, items } = records[0];
  assert.deepEqual([question, inputItemCount, items[3]], ['Go.', 1, { role: 'user', content: 'Left.' }]);
});
