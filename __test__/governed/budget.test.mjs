import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { createAgent } from 'coderun-agent';
import { waitForever } from '../support/async.mjs';
import { DONE_EVENT, createTextResponse, formatDelta } from '../support/chat.mjs';
import { createClerkAgent, createNamedCallReply, createStubTool, createUsage } from '../support/governed.mjs';
import { pickKeys } from '../support/objects.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

const pricing = { input: 2, cached: 1, output: 10 };
const tools = [createStubTool('look', () => 'word '.repeat(100))];
const getMicrodollars = ({ cost_usd: cost }) => Math.round(cost * 1e6);

/**
 * Returns a `script` that calls `look` in every turn, with up to `outputTokens` completion tokens and one prompt token
 * for four characters. `billedTokens` accumulates the usage that it reports.
 */
function createMeteredModel(outputTokens) {
  const billedTokens = { prompt: 0, completion: 0 };
  const createReply = async ({ instructions, messages, maxTokens = Infinity }) => {
    await setImmediate();
    const characterCount = messages.reduce((sum, { content }) => sum + content.length, instructions.length);
    const usage = createUsage(Math.ceil(characterCount / 4), Math.min(outputTokens, maxTokens));
    billedTokens.prompt += usage.prompt_tokens;
    billedTokens.completion += usage.completion_tokens;
    return { ...createNamedCallReply('look'), usage, finish: maxTokens < outputTokens ? 'length' : 'stop' };
  };
  return { billedTokens, script: createReply };
}

const createDelegationReply = (count) =>
  createNamedCallReply(
    ...Array.from({ length: count }, (_, index) => ['delegate_to_aide', { task: `Task ${index}.` }, `task_${index}`]),
  );

for (const limit of [300, 1000, 5000, 20_000]) {
  test(`a run stops before it has spent more than ${limit} tokens`, async () => {
    const { billedTokens, script } = createMeteredModel(200);
    const { status, usage } = await createClerkAgent(script, { tools }).agent.run('Go.', { budget: { tokens: limit } });
    assert.deepEqual([status, usage], ['budget_exceeded', createUsage(billedTokens.prompt, billedTokens.completion)]);
    assert.ok(
      usage.total_tokens <= limit && usage.total_tokens > limit / 2,
      `Unexpected total_tokens: ${usage.total_tokens}.`,
    );
  });

  test(`a run stops before it has spent more than ${limit * 10} microdollars`, async () => {
    const { billedTokens, script } = createMeteredModel(200);
    const { status, usage } = await createClerkAgent(script, { tools, pricing }).agent.run('Go.', {
      budget: { usd: limit / 1e5 },
    });
    assert.deepEqual(
      [status, getMicrodollars(usage)],
      ['budget_exceeded', billedTokens.prompt * 2 + billedTokens.completion * 10],
    );
    assert.ok(getMicrodollars(usage) <= limit * 10, `Unexpected cost_usd: ${usage.cost_usd}.`);
  });
}

for (const [description, config, input = 'Go.'] of [
  ['a budget of 0 tokens', { budget: { tokens: 0 } }],
  ['a budget of 0 usd', { budget: { usd: 0 }, pricing }],
  ['the smaller of two limits', { budget: { tokens: 1e6, usd: 1e-6 }, pricing }],
  ['a long prompt', {}, 'word '.repeat(1000)],
  ['a CJK prompt', {}, '語'.repeat(1000)],
  ['long instructions', { instructions: 'word '.repeat(1000) }],
  ['a long tool description', { tools: [createStubTool('look', undefined, { description: 'word '.repeat(1000) })] }],
]) {
  test(`${description} stops the run before any request`, async () => {
    const { agent, requests } = createClerkAgent(['Unused.'], { budget: { tokens: 1000 }, ...config });
    const { status, cause, usage } = await agent.run(input);
    assert.deepEqual([status, cause.name, usage.total_tokens], ['budget_exceeded', 'BudgetExceededError', 0]);
    assert.equal(requests.length, 0);
  });
}

test('the output limit is the remaining budget minus the last reported prompt and the new messages', async () => {
  const getSecondOutputLimit = async (usage) => {
    const { agent, requests } = createClerkAgent([{ ...createNamedCallReply('look'), usage }, 'Done.'], {
      tools,
      budget: { tokens: 5000 },
    });
    await agent.run('Go.');
    return requests[1].maxTokens;
  };
  const baselineLimit = await getSecondOutputLimit(createUsage(1000, 100));
  const estimate = 5000 - 1100 - 1000 - baselineLimit;
  assert.ok(estimate >= 500 / 4 && estimate <= 500, `500 characters were estimated as ${estimate} tokens.`);
  assert.equal(await getSecondOutputLimit(createUsage(1000, 150)), baselineLimit - 50);
  assert.equal(await getSecondOutputLimit(createUsage(1300, 100)), baselineLimit - 2 * 300);
});

for (const [description, config, expected] of [
  ['no budget sets no output limit', {}, undefined],
  ['a large budget sets no output limit', { budget: { tokens: 1e7 } }, undefined],
  ['a budget does not change a lower maxTokens', { budget: { tokens: 5000 }, maxTokens: 100 }, 100],
]) {
  test(description, async () => {
    const { agent, requests } = createClerkAgent(['Done.'], config);
    await agent.run('Go.');
    assert.equal(requests[0].maxTokens, expected);
  });
}

test('the lowered output limit is sent in the HTTP request', async (t) => {
  const { settings, requests } = await startModelServer(t, [createTextResponse('Done.')]);
  const config = { maxTokens: 4000, budget: { tokens: 500 } };
  const scripted = createClerkAgent(['Done.'], config);
  await Promise.all([createAgent({ ...settings, ...config }).run('Go.'), scripted.agent.run('Go.')]);
  assert.ok(scripted.requests[0].maxTokens < 500);
  assert.equal(requests[0].body.max_tokens, scripted.requests[0].maxTokens);
});

for (const [limitSource, config, status] of [
  ['the budget', {}, 'budget_exceeded'],
  ['maxTokens', { maxTokens: 50 }, 'truncated'],
]) {
  test(`a response truncated by ${limitSource} ends as ${status}, and is charged`, async () => {
    const { agent } = createClerkAgent([{ text: 'Half', finish: 'length', usage: createUsage(5, 50) }], config);
    const result = await agent.run('Go.', { budget: { tokens: 500 } });
    assert.deepEqual([result.status, result.usage], [status, createUsage(5, 50)]);
  });
}

test('each run starts with the full budget', async () => {
  const { agent } = createClerkAgent(() => ({ text: 'Done.', usage: createUsage(10, 800) }), {
    budget: { tokens: 1000 },
  });
  for (let runIndex = 0; runIndex < 3; runIndex++) {
    const { status } = await agent.run('Go.');
    assert.equal(status, 'completed');
  }
});

test('cached tokens are charged at their own price', async () => {
  const { agent } = createClerkAgent([{ text: 'Done.', usage: { ...createUsage(1000, 10), cached_tokens: 600 } }], {
    pricing,
  });
  const { usage } = await agent.run('Go.');
  assert.equal(getMicrodollars(usage), 400 * 2 + 600 * 1 + 10 * 10);
});

for (const [description, createConfig] of [
  ['the agent', () => ({})],
  ['a subagent', () => ({ pricing, subagents: [createClerkAgent([], { name: 'Aide' }).agent] })],
  ['the target of a handoff', () => ({ pricing, handoffs: [createClerkAgent([], { name: 'Other' }).agent] })],
]) {
  test(`a usd budget is a ConfigError if ${description} has no pricing`, async () => {
    const createAndRunAgent = async () =>
      createClerkAgent(['Unused.'], { budget: { usd: 1 }, ...createConfig() }).agent.run('Go.');
    await assert.rejects(createAndRunAgent, { name: 'ConfigError', message: /`pricing`/ });
  });
}

for (const [description, usage] of [
  ['no usage', undefined],
  ['empty usage', {}],
  ['zeros', createUsage(0, 0)],
]) {
  test(`a provider that reports ${description} is charged an estimate, and the budget is enforced`, async () => {
    const { agent } = createClerkAgent(() => ({ ...createNamedCallReply('look'), usage }), {
      tools,
      budget: { tokens: 2000 },
    });
    const result = await agent.run('Go.');
    assert.deepEqual([result.status, result.usage.estimated], ['budget_exceeded', true]);
    assert.ok(result.usage.total_tokens > 1000 && result.usage.total_tokens <= 2000);
  });
}

/** Returns the usage that is estimated for the response `text` if the provider reports none. */
async function estimateUsage(text) {
  const { usage } = await createClerkAgent([text], { pricing }).agent.run('Go.');
  return usage;
}

test('an estimate is marked, priced, and at least a token for four characters', async () => {
  const usage = await estimateUsage('word '.repeat(100));
  assert.ok(usage.estimated && usage.prompt_tokens > 0 && usage.completion_tokens >= 500 / 4);
  assert.equal(getMicrodollars(usage), usage.prompt_tokens * 2 + usage.completion_tokens * 10);
});

for (const [description, response, status] of [
  ['ends without usage', { chunks: [formatDelta({ content: 'Some words' }, 'stop'), DONE_EVENT] }, 'completed'],
  ['closes early', { chunks: [formatDelta({ content: 'Some words' })] }, 'error'],
  ['is aborted', { chunks: [formatDelta({ content: 'Some words' })], end: 'hang' }, 'aborted'],
]) {
  test(`a stream that ${description} is charged an estimate of the received text`, async (t) => {
    const { settings } = await startModelServer(t, [response]);
    const agent = createAgent({ ...settings, pricing, maxRetries: 0 });
    const stream = agent.stream('Go.');
    for await (const { type } of stream) {
      if (type === 'stream' && status === 'aborted') stream.cancel();
    }
    const expected = await estimateUsage('Some words');
    assert.deepEqual(pickKeys(await stream.result, 'status', 'usage'), { status, usage: expected });
    assert.deepEqual(agent.getUsage(), expected);
  });
}

test('a request that the provider rejects is not charged', async (t) => {
  const { settings } = await startModelServer(t, [
    createJsonReply(429, {}, { 'retry-after': '0' }),
    createTextResponse('Done.'),
  ]);
  const { usage } = await createAgent(settings).run('Go.', { budget: { tokens: 1000 } });
  assert.deepEqual(usage, createUsage(10, 5));
});

for (const [description, budget, maxTokens] of [
  ['tokens', { tokens: 6000 }, undefined],
  ['tokens, with an output limit', { tokens: 6000 }, 300],
  ['usd', { usd: 0.04 }, 300],
]) {
  test(`parallel subagents share one budget of ${description}`, async () => {
    const { billedTokens, script } = createMeteredModel(300);
    const subagents = [createClerkAgent(script, { name: 'Aide', tools, pricing, maxTokens }).agent];
    const parentScript = [{ ...createDelegationReply(6), usage: createUsage(500, 20) }, script];
    const { agent } = createClerkAgent(parentScript, { subagents, pricing, budget, parallelTools: true });
    const { status, usage } = await agent.run('Go.');
    assert.deepEqual(
      [status, usage.total_tokens],
      ['budget_exceeded', 520 + billedTokens.prompt + billedTokens.completion],
    );
    assert.ok(billedTokens.completion >= 6 * 300, 'Expected at least one response from each of the 6 subagents.');
    assert.ok(usage.total_tokens <= (budget.tokens ?? Infinity) && usage.cost_usd <= (budget.usd ?? Infinity));
  });
}

test('subagents whose reservations overlap wait for each other, and all finish', async () => {
  const subagents = [createClerkAgent(() => ({ text: 'Helped.', usage: createUsage(10, 10) }), { name: 'Aide' }).agent];
  const parentScript = [createDelegationReply(5), { text: 'Done.' }].map((reply) => ({
    ...reply,
    usage: createUsage(100, 10),
  }));
  const { agent } = createClerkAgent(parentScript, { subagents, parallelTools: true, budget: { tokens: 2000 } });
  const { status, usage } = await agent.run('Go.');
  assert.deepEqual([status, usage], ['completed', createUsage(250, 70)]);
});

test('an abort charges each subagent whose request was in flight', async () => {
  const controller = new AbortController();
  function abortOnThirdRequest() {
    if (aide.requests.length === 3) controller.abort();
    return waitForever();
  }
  const aide = createClerkAgent(abortOnThirdRequest, { name: 'Aide', maxTokens: 100 });
  const config = { subagents: [aide.agent], parallelTools: true, budget: { tokens: 5000 } };
  const { agent } = createClerkAgent([{ ...createDelegationReply(3), usage: createUsage(100, 10) }], config);
  const { status, usage } = await agent.run('Go.', { signal: controller.signal });
  const referenceRun = await createClerkAgent(['Helped.']).agent.run('Task 0.');
  const promptTokensPerSubagent = referenceRun.usage.prompt_tokens;
  assert.deepEqual(
    [status, usage],
    ['aborted', { ...createUsage(100 + 3 * promptTokensPerSubagent, 10), estimated: true }],
  );
});

test("a subagent's own smaller budget stops only the subagent", async () => {
  const subagents = [
    createClerkAgent(createMeteredModel(200).script, { name: 'Aide', tools, budget: { tokens: 500 } }).agent,
  ];
  const { agent } = createClerkAgent([createDelegationReply(1), 'Done.'], { subagents, budget: { tokens: 50_000 } });
  const { status, toolCalls } = await agent.run('Go.');
  assert.equal(status, 'completed');
  assert.match(toolCalls[0].output.error, /budget/);
});

for (const [description, sourceConfig, targetConfig] of [
  ["the first agent's", { budget: { tokens: 2000 } }, {}],
  ["the target's own", {}, { budget: { tokens: 2000 } }],
]) {
  test(`${description} budget is enforced after a handoff`, async () => {
    const { billedTokens, script } = createMeteredModel(200);
    const handoffs = [createClerkAgent(script, { name: 'Other', tools, ...targetConfig }).agent];
    const { agent } = createClerkAgent([createNamedCallReply('handoff_to_other')], { handoffs, ...sourceConfig });
    const { status } = await agent.run('Go.');
    assert.equal(status, 'budget_exceeded');
    assert.ok(billedTokens.prompt + billedTokens.completion <= 2000);
  });
}

test('the budget is enforced when a handoff target receives history that the first agent trimmed', async () => {
  const history = ['user', 'assistant'].map((role) => ({ role, content: 'word '.repeat(4000) }));
  const target = createClerkAgent(createMeteredModel(10).script, { name: 'Other', tools });
  const script = [{ ...createNamedCallReply('handoff_to_other'), usage: createUsage(50, 5) }];
  const { agent } = createClerkAgent(script, {
    handoffs: [target.agent],
    maxHistoryMessages: 1,
    budget: { tokens: 2000 },
  });
  const { usage } = await agent.run('Go.', { history });
  assert.ok(usage.total_tokens <= 2000, `Unexpected total_tokens: ${usage.total_tokens}.`);
});
