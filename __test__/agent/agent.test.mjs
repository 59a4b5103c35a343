import assert from 'node:assert/strict';
import { test } from 'node:test';
import { MaxTurnsError, createAgent, setDefaultProvider, tool } from 'coderun-agent';
import { USAGE, createStreamedResponse, createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import {
  assertValidHistory,
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

const createUserMessage = (content) => ({ role: 'user', content });
const createAssistantMessage = (content) => ({ role: 'assistant', content });

test('an agent sends its instructions, prompt and key, and resolves to the answer', async (t) => {
  const { settings, requests } = await startModelServer(t, [createTextResponse('Use ', 'toSorted.')]);
  const agent = createAgent({ ...settings, name: 'Tutor', instructions: 'Teach briefly.', apikey: 'local-key' });
  const { lastAgent, ...result } = await agent.run('How do I sort a copy?');
  assert.equal(lastAgent, agent);
  assert.deepEqual(result, {
    success: true,
    status: 'completed',
    content: 'Use toSorted.',
    structuredOutput: undefined,
    thinking: '',
    toolCalls: [],
    usage: USAGE,
    history: [createUserMessage('How do I sort a copy?'), createAssistantMessage('Use toSorted.')],
    iterations: 1,
  });
  const [{ url, headers, body }] = requests;
  assert.deepEqual(
    [url, headers.authorization, body.model],
    ['/v1/chat/completions', 'Bearer local-key', 'test-model'],
  );
  assert.deepEqual(body.messages, [
    { role: 'system', content: 'Teach briefly.' },
    createUserMessage('How do I sort a copy?'),
  ]);
});

test('an agent is stateless unless `history` is passed, and does not mutate `history`', async (t) => {
  const { settings, requests } = await startModelServer(t, [
    createTextResponse('One.'),
    createTextResponse('Two.'),
    createTextResponse('Three.'),
  ]);
  const agent = createAgent(settings);
  const { history } = await agent.run('First');
  await agent.run('Second');
  const thirdResult = await agent.run('Third', { history });
  assert.deepEqual(requests[1].body.messages, [createUserMessage('Second')]);
  assert.deepEqual(requests[2].body.messages, [
    createUserMessage('First'),
    createAssistantMessage('One.'),
    createUserMessage('Third'),
  ]);
  assert.deepEqual(thirdResult.history, [...history, createUserMessage('Third'), createAssistantMessage('Three.')]);
  assert.equal(history.length, 2);
});

test('getUsage sums all runs, and resetContext resets the usage and the state', async (t) => {
  const { settings } = await startModelServer(t, [createTextResponse('Yes.')]);
  const agent = createAgent(settings);
  await agent.run('One');
  const secondResult = await agent.run('Two', { temperature: 0 });
  assert.deepEqual(secondResult.usage, USAGE);
  assert.deepEqual(agent.getUsage(), { prompt_tokens: 20, completion_tokens: 10, total_tokens: 30 });
  assert.equal(agent.getState(), 'completed');
  agent.resetContext();
  assert.deepEqual(agent.getUsage(), { prompt_tokens: 0, completion_tokens: 0, total_tokens: 0 });
  assert.equal(agent.getState(), 'idle');
});

test('onEvent receives reasoning, calls, results and text in order, then one done event', async (t) => {
  const textResponse = createStreamedResponse([
    { reasoning_content: 'It is ' },
    { reasoning_content: 'high.' },
    { content: 'High tide.' },
  ]);
  const { settings } = await startModelServer(t, [createToolCallResponse(['tide', { port: 'Brest' }]), textResponse]);
  const tideTool = tool({ name: 'tide', execute: async ({ port }) => `${port}: 6 m` });
  const events = [];
  const agent = createAgent({ ...settings, tools: [tideTool], stream: true });
  const result = await agent.run('Tide?', { onEvent: (event) => events.push(event) });
  const [{ id }] = result.toolCalls;
  assert.deepEqual(events, [
    { type: 'iteration_start', iteration: 1 },
    { type: 'state_changed', state: 'thinking' },
    { type: 'tool_call', tool: 'tide', id, args: { port: 'Brest' } },
    { type: 'state_changed', state: 'executing' },
    { type: 'tool_result', tool: 'tide', id, result: { output: { success: true, content: 'Brest: 6 m' } } },
    { type: 'iteration_start', iteration: 2 },
    { type: 'state_changed', state: 'thinking' },
    { type: 'thinking', chunk: 'It is ' },
    { type: 'thinking', chunk: 'high.' },
    { type: 'stream', chunk: 'High tide.' },
    { type: 'state_changed', state: 'completed' },
    { type: 'done', status: 'completed', result },
  ]);
  assert.equal(result.thinking, 'It is high.');
});

test('a failed run resolves, with an error message and a typed cause', async (t) => {
  const { settings } = await startModelServer(t, [createJsonReply(401, { error: { message: 'Unknown key' } })]);
  const agent = createAgent(settings);
  const events = [];
  const result = await agent.run('Hello', { onEvent: ({ type }) => events.push(type) });
  assert.deepEqual([result.success, result.status, result.content], [false, 'error', '']);
  assert.deepEqual([result.cause.name, result.cause.code], ['ProviderError', 'authentication']);
  assert.equal(result.error, result.cause.message);
  assert.deepEqual(events.slice(-2), ['error', 'done']);
  assert.equal(agent.getState(), 'failed');
});

test('onStateChange reports each change until the listener unsubscribes', async () => {
  const [pingTool] = createSpyTool('ping');
  const { agent } = createScriptedAgent([createCallReply(['ping'], ['ping']), 'Done.', 'Again.'], {
    tools: [pingTool],
  });
  const states = [agent.getState()];
  const unsubscribe = agent.onStateChange((state) => states.push(state));
  await agent.run('Go.');
  unsubscribe();
  await agent.run('Go.');
  assert.deepEqual(states, ['idle', 'thinking', 'executing', 'thinking', 'completed']);
});

for (const [maxIterations, expectedTurnCount] of [
  [2, 2],
  [undefined, 50],
]) {
  test(`with maxIterations ${maxIterations}, a model that only calls tools is limited to ${expectedTurnCount} turns`, async () => {
    const [pingTool] = createSpyTool('ping');
    const { result, requests } = await runScriptedAgent(() => createCallReply(['ping']), {
      tools: [pingTool],
      maxIterations,
    });
    assert.deepEqual(
      [result.status, result.iterations, requests.length],
      ['max_iterations_reached', expectedTurnCount, expectedTurnCount],
    );
    assert.ok(result.cause instanceof MaxTurnsError);
    await assertValidHistory(result.history);
  });
}

test('an answer that reaches the output limit has status truncated and partial content', async () => {
  const { result } = await runScriptedAgent([{ text: 'Once upon', finish: 'length' }]);
  assert.deepEqual([result.success, result.status, result.content], [false, 'truncated', 'Once upon']);
});

test('instructions may be a function of the run context, and follow agentsMd', async () => {
  const [pingTool] = createSpyTool('ping');
  const instructions = async ({ context, turn, agentName }) => `${agentName} serves ${context.guest}, turn ${turn}.`;
  const config = { name: 'Host', agentsMd: 'Be kind.', instructions, tools: [pingTool] };
  const { requests } = await runScriptedAgent([createCallReply(['ping']), 'Done.'], config, {
    context: { guest: 'Mira' },
  });
  assert.deepEqual(
    requests.map((request) => request.instructions),
    ['Be kind.\n\nHost serves Mira, turn 1.', 'Be kind.\n\nHost serves Mira, turn 2.'],
  );
});

test('an override applies to one run only', async () => {
  const { agent, requests } = createScriptedAgent(() => 'Fine.', { instructions: 'Usual.', model: 'small' });
  await agent.run('Go.', { instructions: 'Special.', model: 'large' });
  await agent.run('Go.');
  assert.deepEqual(
    requests.map(({ instructions, model }) => `${model} ${instructions}`),
    ['large Special.', 'small Usual.'],
  );
});

test('concurrent runs on one agent share only the usage total', async () => {
  const names = Array.from({ length: 20 }, (_, index) => `guest ${index}`);
  const allStarted = Promise.withResolvers();
  const [contextTool, executedCalls] = createSpyTool('who', {
    async execute(_args, { context }) {
      if (executedCalls.length === names.length) allStarted.resolve();
      await allStarted.promise;
      return context;
    },
  });
  function createReply({ messages }) {
    if (messages.length === 1) return { ...createCallReply(['who']), usage: USAGE };
    return { text: `${messages[0].content} is ${messages[2].content}`, usage: USAGE };
  }
  const { agent } = createScriptedAgent(createReply, { tools: [contextTool] });
  const results = await Promise.all(names.map((name) => agent.run(name, { context: name })));
  assert.deepEqual(
    results.map(({ content, usage }) => [content, usage.total_tokens]),
    names.map((name) => [`${name} is ${name}`, 30]),
  );
  assert.equal(agent.getUsage().total_tokens, 600);
});

test('the default provider applies to agents and subagents without a provider, including existing ones', async (t) => {
  t.after(() => setDefaultProvider(null));
  const { settings, requests } = await startModelServer(t, [
    createToolCallResponse(['delegate_to_aide', { task: 'Help.' }]),
    createTextResponse('Done.'),
  ]);
  const agent = createAgent({ tools: [createAgent({ name: 'Aide', model: 'own-model' })] });
  setDefaultProvider(settings);
  assert.equal((await agent.run('Go.')).content, 'Done.');
  assert.equal((await runScriptedAgent(['Mine.'])).result.content, 'Mine.');
  assert.deepEqual(
    requests.map(({ body }) => body.model),
    ['test-model', 'own-model', 'test-model'],
  );
  setDefaultProvider(null);
  await assert.rejects(agent.run('Go.'), { name: 'ConfigError', message: /setDefaultProvider/ });
});
