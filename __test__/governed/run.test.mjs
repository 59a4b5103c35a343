import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as api from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { getRejection, waitForever } from '../support/async.mjs';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import {
  ALLOW_ALL,
  createClerkAgent,
  createGovernedSpy,
  createNamedCallReply,
  createStubTool,
  createUsage,
  summarizeMessages,
} from '../support/governed.mjs';
import { filterByType } from '../support/objects.mjs';
import { startModelServer } from '../support/server.mjs';

const { createAgent, run, setDefaultProvider, toRunOutputEvents } = api;
const policies = ALLOW_ALL;

test('text becomes one user message, and the result has the output, history, last agent and usage', async () => {
  const { agent, requests } = createClerkAgent([{ text: 'Hello there.', usage: createUsage(7, 3) }]);
  const result = await run(agent, 'Hi.');
  assert.deepEqual(requests[0].messages, [{ role: 'user', content: 'Hi.' }]);
  assert.equal(result.finalOutput, 'Hello there.');
  assert.deepEqual(result.history, [
    { role: 'user', content: 'Hi.' },
    { role: 'assistant', content: 'Hello there.' },
  ]);
  assert.equal(result.lastAgent, agent);
  assert.deepEqual(result.usage, createUsage(7, 3));
});

test("one run's history is the next one's input, and is not mutated", async () => {
  const { agent, requests } = createClerkAgent([createNamedCallReply('look'), 'One.', 'Two.'], {
    tools: [createStubTool('look')],
  });
  const first = await run(agent, 'First?', { policies });
  const input = [...first.history, { role: 'user', content: 'Second?' }];
  const inputCopy = structuredClone(input);
  const second = await run(agent, input);
  assert.deepEqual(requests[2].messages, inputCopy);
  assert.deepEqual(second.history, [...inputCopy, { role: 'assistant', content: 'Two.' }]);
  assert.deepEqual(input, inputCopy);
});

test('the default provider applies to an agent that was created before it was set', async (t) => {
  const { settings, requests } = await startModelServer(t, [
    createToolCallResponse(['look']),
    createTextResponse('Found.'),
  ]);
  const agent = createAgent({ model: 'own-model', tools: [createStubTool('look')] });
  t.after(() => setDefaultProvider(null));
  setDefaultProvider({ provider: settings.provider, baseurl: settings.baseurl });
  const { finalOutput } = await run(agent, 'Go.', { policies });
  assert.equal(finalOutput, 'Found.');
  assert.deepEqual(
    requests.map(({ body }) => body.model),
    ['own-model', 'own-model'],
  );
});

for (const stream of [false, true]) {
  const runToCompletion = async (agent) => {
    const started = await run(agent, 'Go.', { stream });
    if (stream) await Array.fromAsync(started.toStream());
  };

  test(`without a default provider a run fails with an error that names setDefaultProvider (stream: ${stream})`, async () => {
    await assert.rejects(runToCompletion(createAgent({ model: 'm' })), {
      name: 'ConfigError',
      message: /setDefaultProvider/,
    });
  });

  test(`without a model a run fails before any request (stream: ${stream})`, async (t) => {
    const provider = scriptedModel(['Unused.']);
    t.after(() => setDefaultProvider(null));
    setDefaultProvider({ stream: provider.stream });
    await assert.rejects(async () => runToCompletion(createAgent()), { name: 'ConfigError', message: /`model`/ });
    assert.equal(provider.requests.length, 0);
  });
}

for (const [description, startRun, message] of [
  ['a plain object as the agent', () => run({ name: 'Clerk' }, 'Go.'), /createAgent/],
  ['a number as input', (agent) => run(agent, 5), /string or an array/],
  ['an empty history as input', (agent) => run(agent, []), /no input/],
  ['a misspelt option', (agent) => run(agent, 'Go.', { maxTurn: 2 }), /maxTurns/],
  ['maxIterations', (agent) => run(agent, 'Go.', { maxIterations: 2 }), /maxIterations/],
  ['zero turns', (agent) => run(agent, 'Go.', { maxTurns: 0 }), /maxTurns/],
  ['a record without a sink', (agent) => run(agent, 'Go.', { record: {} }), /sink/],
  ['a logger without log()', (agent) => run(agent, 'Go.', { logger: {} }), /logger/],
]) {
  test(`${description} is a ConfigError`, async () => {
    const { agent, requests } = createClerkAgent(['Unused.']);
    await assert.rejects(startRun(agent), { name: 'ConfigError', code: 'invalid_config', message });
    assert.equal(requests.length, 0);
  });
}

for (const [source, config, options, turnCount] of [
  ['the default', {}, {}, 10],
  ['maxTurns', {}, { maxTurns: 12 }, 12],
  ["the agent's maxIterations", { maxIterations: 3 }, {}, 3],
  ['maxTurns over maxIterations', { maxIterations: 3 }, { maxTurns: 5 }, 5],
]) {
  test(`${source} allows ${turnCount} turns`, async () => {
    const { agent, requests } = createClerkAgent(() => createNamedCallReply('look'), {
      tools: [createStubTool('look')],
      ...config,
    });
    await assert.rejects(run(agent, 'Go.', { policies, ...options }), api.MaxTurnsError);
    assert.equal(requests.length, turnCount);
  });
}

test('a final response in the last turn completes the run', async () => {
  const { agent } = createClerkAgent([createNamedCallReply('look'), 'Done.'], { tools: [createStubTool('look')] });
  const { finalOutput } = await run(agent, 'Go.', { policies, maxTurns: 2 });
  assert.equal(finalOutput, 'Done.');
});

const createPolicyOptions = (decision) => ({ policies: { toolPolicy: () => decision } });
const UNAUTHORIZED_ERROR = Object.assign(new Error('Bad key.'), { status: 401 });

for (const [type, code, status, step, options] of [
  [
    'MaxTurnsError',
    'max_iterations_reached',
    'max_iterations_reached',
    createNamedCallReply('look'),
    { policies, maxTurns: 1 },
  ],
  [
    'PolicyDeniedError',
    'policy_denied',
    'policy_denied',
    createNamedCallReply('look'),
    createPolicyOptions(api.deny('no')),
  ],
  [
    'ApprovalRequiredError',
    'approval_required',
    'requires_action',
    createNamedCallReply('look'),
    createPolicyOptions(api.requireApproval('ask')),
  ],
  ['GuardrailError', 'guardrail_blocked', 'guardrail_blocked', 'Unused.', { inputGuardrails: [() => false] }],
  ['BudgetExceededError', 'budget_exceeded', 'budget_exceeded', 'Unused.', { budget: { tokens: 1 } }],
  ['ProviderError', 'authentication', 'error', { error: UNAUTHORIZED_ERROR }, {}],
  ['AgentError', 'truncated', 'truncated', { text: 'Half', finish: 'length' }, {}],
  ['AgentError', 'aborted', 'aborted', 'Unused.', { signal: AbortSignal.abort() }],
  ['AgentError', 'timeout', 'timeout', waitForever, { timeoutMs: 1 }],
]) {
  test(`${code} rejects with ${type}, also from the stream after its last event`, async () => {
    const { agent } = createClerkAgent(typeof step === 'function' ? step : () => step, {
      tools: [createStubTool('look')],
    });
    const streamed = await run(agent, 'Go.', { ...options, stream: true });
    const eventTypes = [];
    async function consumeStream() {
      for await (const event of streamed.toStream()) eventTypes.push(event.type);
    }
    for (const error of [await getRejection(consumeStream()), await getRejection(run(agent, 'Go.', options))]) {
      assert.ok(error instanceof Reflect.get(api, type) && error instanceof api.AgentError);
      assert.deepEqual([error.code, error.result.status], [code, status]);
    }
    assert.deepEqual(eventTypes.slice(-2), ['error', 'done']);
  });
}

for (const [description, thrown] of [
  ['an error', new RangeError('Out of stock.')],
  ['a frozen error', Object.freeze(new Error('Frozen.'))],
  ['a string', 'out of stock'],
]) {
  test(`when a tool throws ${description}, the run rejects with the same value`, async () => {
    const { agent, requests } = createClerkAgent([createNamedCallReply('sell')], {
      tools: [createStubTool('sell', () => Promise.reject(thrown))],
    });
    assert.equal(await getRejection(run(agent, 'Go.', { policies })), thrown);
    assert.equal(requests.length, 1);
  });
}

test("an error in a subagent's tool rejects the parent run", async () => {
  const thrown = new Error('Out of stock.');
  const sell = createStubTool('sell', () => Promise.reject(thrown));
  const seller = createClerkAgent([createNamedCallReply('sell')], { name: 'Seller', tools: [sell] }).agent;
  const { agent } = createClerkAgent([createNamedCallReply(['delegate_to_seller', { task: 'Sell.' }])], {
    subagents: [seller],
  });
  assert.equal(await getRejection(run(agent, 'Go.', { policies })), thrown);
});

test('a tool that returns a failure does not end the run', async () => {
  const sell = createStubTool('sell', () => ({ success: false, content: '', error: 'Closed.' }));
  const { agent, requests } = createClerkAgent([createNamedCallReply('sell'), 'Sorry.'], { tools: [sell] });
  const { finalOutput } = await run(agent, 'Go.', { policies });
  assert.equal(finalOutput, 'Sorry.');
  assert.match(requests[1].messages.at(-1).content, /Closed\./);
});

test("instructions, policies and tools receive the caller's context object, and the model does not", async () => {
  const context = { actor: 'only-for-callbacks' };
  const receivedContexts = [];
  function getInstructions(runContext) {
    receivedContexts.push(runContext.context);
    return 'Be brief.';
  }
  function executeLook(_args, call) {
    receivedContexts.push(call.context);
    return 'ok';
  }
  function toolPolicy({ runContext }) {
    receivedContexts.push(runContext.context);
    return api.allow('ok');
  }
  const { agent, requests } = createClerkAgent([createNamedCallReply('look'), 'Done.'], {
    instructions: getInstructions,
    tools: [createStubTool('look', executeLook)],
  });
  await run(agent, 'Go.', { context, policies: { toolPolicy } });
  assert.deepEqual(
    receivedContexts.map((received) => received === context),
    [true, true, true, true],
  );
  assert.doesNotMatch(JSON.stringify(requests), /only-for-callbacks/);
});

test('a streamed run resolves before the model responds, and has its history once it has been read', async () => {
  const modelReply = Promise.withResolvers();
  const { agent } = createClerkAgent([() => modelReply.promise]);
  const streamed = await run(agent, 'Hi.', { stream: true });
  assert.deepEqual(streamed.history, []);
  modelReply.resolve('Hello there.');
  const events = await Array.fromAsync(streamed.toStream());
  assert.deepEqual(
    filterByType(events, 'stream').map(({ chunk }) => chunk),
    ['Hello ', 'there.'],
  );
  assert.deepEqual(filterByType(events, 'done'), [events.at(-1)]);
  assert.deepEqual(summarizeMessages(streamed.history), ['user: Hi.', 'assistant: Hello there.']);
  assert.equal(streamed.lastAgent, agent);
});

test('the stream can be read only once', async () => {
  const streamed = await run(createClerkAgent(['Hello.']).agent, 'Hi.', { stream: true });
  const stream = streamed.toStream();
  assert.throws(() => streamed.toStream(), /only once/);
  const events = await Array.fromAsync(stream);
  assert.equal(events.at(-1).type, 'done');
  await assert.rejects(Array.fromAsync(toRunOutputEvents(streamed)), /only once/);
});

test('a stream that is first read after the run has ended has every event', async () => {
  const liveEvents = [];
  const streamed = await run(createClerkAgent(['Hello.']).agent, 'Hi.', {
    stream: true,
    onEvent: (event) => liveEvents.push(event),
  });
  const { finalOutput } = await streamed.result;
  assert.equal(finalOutput, 'Hello.');
  assert.deepEqual(await Array.fromAsync(streamed.toStream()), liveEvents);
});

for (const [name, getEventStream] of [
  ['toStream()', (streamed) => streamed.toStream()],
  ['toRunOutputEvents()', toRunOutputEvents],
]) {
  test(`breaking out of ${name} cancels the run`, async () => {
    const { agent } = createClerkAgent([{ text: 'Wait.', ...createNamedCallReply('wait') }], {
      tools: [createStubTool('wait', waitForever)],
    });
    const streamed = await run(agent, 'Go.', { stream: true, policies });
    for await (const event of getEventStream(streamed)) {
      if (event.chunk ?? event.delta) break;
    }
    await assert.rejects(streamed.result, { code: 'aborted' });
    assert.equal(streamed.history[0].content, 'Go.');
  });
}

test('toRunOutputEvents yields text deltas, and then one result that pairs each call with its output', async () => {
  const toolOutput = Promise.withResolvers();
  const look = createGovernedSpy('look', () => toolOutput.promise);
  const { agent } = createClerkAgent([{ text: 'Looking.', ...createNamedCallReply(['look', { q: 1 }]) }, 'Found it.'], {
    tools: [look.tool],
  });
  const events = [];
  for await (const event of toRunOutputEvents(await run(agent, 'Go.', { stream: true, policies }))) {
    events.push(event);
    toolOutput.resolve('here');
  }
  const completed = events.pop();
  assert.deepEqual(
    events,
    ['Looking.', 'Found ', 'it.'].map((delta) => ({ type: 'text_delta', delta })),
  );
  assert.deepEqual([completed.type, completed.finalOutput, completed.history.length], ['completed', 'Found it.', 4]);
  assert.equal(completed.lastAgent, agent);
  assert.deepEqual(completed.toolCalls, [
    { id: 'look', name: 'look', args: { q: 1 }, output: { success: true, content: 'here' } },
  ]);
});

test('toRunOutputEvents throws for a failed run, and does not complete', async () => {
  const { agent } = createClerkAgent([{ text: 'Trying.', ...createNamedCallReply('look') }], {
    tools: [createStubTool('look')],
  });
  const eventTypes = [];
  await assert.rejects(async () => {
    for await (const event of toRunOutputEvents(await run(agent, 'Go.', { stream: true }))) eventTypes.push(event.type);
  }, api.PolicyDeniedError);
  assert.deepEqual(eventTypes, ['text_delta']);
});
