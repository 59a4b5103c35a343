// Requests have a role order that strict servers accept, and the stored history is unchanged.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { waitForever } from '../support/async.mjs';
import * as chat from '../support/chat.mjs';
import { CHAT_SETTINGS, runConversation } from '../support/conversation.mjs';
import { createStubTool } from '../support/governed.mjs';
import { containsImage, createPng } from '../support/images.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';
import { STRICT_PROVIDERS, createStrictReply } from '../support/strict-providers.mjs';

const CHART = createPng('chart');
const STORED_HISTORY = [
  { role: 'user', content: 'First question' },
  { role: 'system', content: 'Use metric units' },
  { role: 'user', content: 'Second question' },
];

async function createStrictAgent(t, provider, replies, execute, config) {
  const { origin, requests } = await startModelServer(
    t,
    replies.map((reply) => createStrictReply(provider, reply)),
  );
  const tools = [createStubTool('survey', execute)];
  const agent = createAgent({
    ...provider.settings,
    baseurl: origin,
    maxRetries: 0,
    instructions: 'Be exact',
    tools,
    ...config,
  });
  return { agent, requests };
}

for (const provider of STRICT_PROVIDERS) {
  const { name, builders } = provider;
  const textReply = builders.createTextResponse('ok');
  const createCallReply = () => builders.createToolCallResponse(['survey']);

  for (const [description, steeringMessages, images] of [
    ['steering', ['Go north', 'Then east'], []],
    ['a tool image', [], [CHART]],
    ['a tool image and steering', ['Go north'], [CHART]],
  ]) {
    test(`${name}: the requests after ${description} are accepted`, async (t) => {
      const { agent, requests } = await createStrictAgent(
        t,
        provider,
        [createCallReply, createCallReply, textReply],
        () => {
          for (const text of steeringMessages) stream.steer(text);
          return { content: 'surveyed', images };
        },
      );
      const stream = agent.stream('Map the bay');
      const result = await stream.result;
      assert.equal(result.error, undefined);
      for (const text of steeringMessages) assert.ok(requests[1].text.includes(text), text);
      assert.equal(containsImage(requests[1], CHART), images.length > 0);
      assert.doesNotMatch(JSON.stringify(result.history), /Understood|Continue/);
    });
  }

  test(`${name}: a history that was aborted during a tool call is accepted`, async (t) => {
    const controller = new AbortController();
    const { agent } = await createStrictAgent(t, provider, [createCallReply, textReply], () => {
      controller.abort();
      return waitForever();
    });
    const { success, history } = await agent.run('Map the bay', { signal: controller.signal });
    assert.deepEqual([success, history.at(-1).role], [false, 'tool']);
    const result = await agent.run('Map the cove', { history });
    assert.equal(result.error, undefined);
  });

  test(`${name}: a stored system message and unanswered prompts are each sent once`, async (t) => {
    const { agent, requests } = await createStrictAgent(t, provider, [createCallReply, textReply]);
    const result = await agent.run('Third question', { history: STORED_HISTORY });
    assert.equal(result.error, undefined);
    for (const text of ['Be exact', 'Third question', ...STORED_HISTORY.map(({ content }) => content)]) {
      for (const request of requests) assert.equal(request.text.split(text).length - 1, 1, text);
    }
    assert.deepEqual(result.history.slice(0, 3), STORED_HISTORY);
  });

  test(`${name}: the requests after a compaction are accepted, and the summariser receives the task`, async (t) => {
    let turnCount = 0;
    function createReply({ body }) {
      if (!body.tools) return builders.createTextResponse('Four sectors done');
      turnCount++;
      if (turnCount === 5) return createJsonReply(400, { error: { message: 'prompt is too long' } });
      return turnCount < 7 ? createCallReply() : textReply;
    }
    const { agent, requests } = await createStrictAgent(t, provider, [createReply], () => 'depth '.repeat(200));
    const result = await agent.run('Map the bay');
    assert.equal(result.error, undefined);
    const summaryRequests = requests.filter(({ body }) => !body.tools);
    assert.notEqual(summaryRequests.length, 0);
    for (const { text } of summaryRequests) assert.match(text, /Map the bay/);
    assert.match(requests.at(-1).text, /Four sectors done/);
    assert.match(requests.at(-1).text, /Map the bay/);
  });
}

test('a compatible server receives merged messages as strings, in their original order', async (t) => {
  const { bodies } = await runConversation(
    t,
    [chat.createTextResponse('ok')],
    { ...CHAT_SETTINGS, instructions: 'Be exact' },
    { history: STORED_HISTORY },
  );
  assert.deepEqual(bodies[0].messages, [
    { role: 'system', content: 'Be exact\n\nUse metric units' },
    { role: 'user', content: 'First question\n\nSecond question\n\nHi' },
  ]);
});
