// `usage.cost_usd`: cache prices, and runs that use a model without `pricing`.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import * as anthropic from '../support/anthropic.mjs';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import {
  createClerkAgent,
  createNamedCallReply,
  createRecordCollector,
  createStubTool,
  createUsage,
} from '../support/governed.mjs';
import { openTestRuntime } from '../support/runtime.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

const PRICING = { input: 4, cached: 1, output: 10 };
const USAGE = createUsage(100, 10);
/** The cost of `USAGE` at `PRICING`, in microdollars. */
const REQUEST_COST = 100 * 4 + 10 * 10;
const tools = [createStubTool('look')];

/** Returns `usage.cost_usd` in microdollars, or `undefined` if the property is absent. */
const getMicrodollars = (usage) => ('cost_usd' in usage ? Math.round(usage.cost_usd * 1e6) : undefined);

for (const [description, prices, cacheUsage, expectedPromptCost] of [
  ['defaults to 1.25 times `input`', {}, { cache_write_tokens: 1000 }, 1000 * 5],
  ['can be higher than the default', { cacheWrite: 8 }, { cache_write_tokens: 1000 }, 1000 * 8],
  ['can be lower than `input`', { cacheWrite: 2 }, { cache_write_tokens: 1000 }, 1000 * 2],
  ['can be zero', { cacheWrite: 0 }, { cache_write_tokens: 1000 }, 0],
  ['does not apply without cache writes', { cacheWrite: 8 }, {}, 1000 * 4],
  [
    'applies only to the written tokens',
    { cacheWrite: 8 },
    { cached_tokens: 500, cache_write_tokens: 300 },
    200 * 4 + 500 * 1 + 300 * 8,
  ],
  ['applies to at most `prompt_tokens`', { cacheWrite: 8 }, { cache_write_tokens: 5000 }, 1000 * 8],
]) {
  test(`pricing.cacheWrite ${description}`, async () => {
    const reply = { text: 'Done.', usage: { ...createUsage(1000, 10), ...cacheUsage } };
    const { agent } = createClerkAgent([reply], { pricing: { ...PRICING, ...prices } });
    const { usage } = await agent.run('Go.');
    assert.equal(getMicrodollars(usage), expectedPromptCost + 10 * 10);
  });
}

for (const cacheWrite of [-1, '5', Number.NaN, Infinity]) {
  test(`pricing.cacheWrite rejects the ${typeof cacheWrite} ${cacheWrite}`, () => {
    const config = { pricing: { ...PRICING, cacheWrite } };
    assert.throws(() => createClerkAgent([], config), { name: 'ConfigError', message: /cacheWrite/ });
  });
}

for (const [format, createResponse] of [
  ['streamed', anthropic.createStreamedResponse],
  ['JSON', anthropic.createJsonResponse],
]) {
  test(`cache_creation_input_tokens in a ${format} Anthropic response are charged at the cacheWrite price`, async (t) => {
    const usage = {
      input_tokens: 20,
      cache_creation_input_tokens: 3000,
      cache_read_input_tokens: 500,
      output_tokens: 10,
    };
    const { settings } = await startModelServer(t, [createResponse([anthropic.createText('Done.')], { usage })]);
    const agent = createAgent({ ...settings, provider: 'anthropic', apikey: 'test-key', pricing: PRICING });
    const result = await agent.run('Go.');
    assert.equal(result.usage.prompt_tokens, 3520);
    assert.equal(getMicrodollars(result.usage), 20 * 4 + 3000 * 5 + 500 * 1 + 10 * 10);
  });
}

const LONG_PROMPT = 'word '.repeat(600);

/** Returns the token estimate for a request that contains only `LONG_PROMPT`. */
async function estimatePromptTokens() {
  const { usage } = await createClerkAgent(['Done.']).agent.run(LONG_PROMPT);
  return usage.prompt_tokens;
}

for (const [cacheWrite, reservedPrice] of [
  [undefined, 5],
  [8, 8],
  [2, 4],
  [0, 4],
]) {
  const pricing = { ...PRICING, cacheWrite };

  test(`with input 4 and cacheWrite ${cacheWrite}, a usd budget reserves the prompt at ${reservedPrice}`, async () => {
    const promptCost = (await estimatePromptTokens()) * reservedPrice;
    const { agent, requests } = createClerkAgent(['Done.'], { pricing });
    const rejected = await agent.run(LONG_PROMPT, { budget: { usd: (promptCost - 1) / 1e6 } });
    assert.equal(rejected.status, 'budget_exceeded');
    assert.equal(requests.length, 0);

    // The remaining 1005 microdollars pay for 100 output tokens.
    const accepted = await agent.run(LONG_PROMPT, { budget: { usd: (promptCost + 1005) / 1e6 } });
    assert.equal(accepted.status, 'completed');
    assert.equal(requests[0].maxTokens, 100);
  });
}

for (const cacheWrite of [undefined, 8, 40]) {
  test(`with cacheWrite ${cacheWrite}, a run that writes every prompt to the cache stays within its usd budget`, async () => {
    const promptTokens = await estimatePromptTokens();
    const usage = { ...createUsage(promptTokens, 1), cache_write_tokens: promptTokens };
    const requestCost = promptTokens * (cacheWrite ?? 5) + 10;
    const { agent, requests } = createClerkAgent(() => ({ ...createNamedCallReply('look'), usage }), {
      tools,
      pricing: { ...PRICING, cacheWrite },
    });
    // At the `input` price, a fourth request would fit.
    const result = await agent.run(LONG_PROMPT, { budget: { usd: (3.99 * requestCost) / 1e6 } });
    assert.equal(result.status, 'budget_exceeded');
    assert.equal(requests.length, 3);
    assert.equal(getMicrodollars(result.usage), 3 * requestCost);
  });
}

const createAnsweringAgent = (name, pricing) =>
  createClerkAgent(() => ({ text: 'Done.', usage: USAGE }), { name, pricing }).agent;

/** Creates an agent that delegates to each of `subagentNames` in its first turn, and answers in its second. */
function createDelegatingAgent(subagentNames, config) {
  const calls = subagentNames.map((name, index) => [`delegate_to_${name}`, { task: 'Help.' }, `call_${index}`]);
  const script = [createNamedCallReply(...calls), { text: 'Done.' }].map((reply) => ({ ...reply, usage: USAGE }));
  const subagents = [
    createAnsweringAgent('priced', PRICING),
    createAnsweringAgent('unpriced'),
    createAnsweringAgent('free', { input: 0, output: 0 }),
  ];
  return createClerkAgent(script, { subagents, pricing: PRICING, ...config }).agent;
}

for (const parallelTools of [false, true]) {
  for (const [subagentNames, expectedCost] of [
    [['priced'], 3 * REQUEST_COST],
    [['free', 'priced'], 3 * REQUEST_COST],
    [['unpriced'], undefined],
    [['unpriced', 'priced'], undefined],
    [['priced', 'unpriced'], undefined],
    [['priced', 'unpriced', 'free'], undefined],
  ]) {
    const outcome = expectedCost === undefined ? 'absent' : 'the total';
    test(`cost_usd is ${outcome} after the subagents ${subagentNames.join(', ')} (parallelTools: ${parallelTools})`, async () => {
      const agent = createDelegatingAgent(subagentNames, { parallelTools });
      const { record, records } = createRecordCollector();
      const { usage } = await agent.run('Go.', { record });
      assert.equal(usage.total_tokens, (2 + subagentNames.length) * USAGE.total_tokens);
      assert.equal(getMicrodollars(usage), expectedCost);
      assert.deepEqual(records[0].usage, usage);
      assert.deepEqual(agent.getUsage(), usage);
    });
  }
}

test('cost_usd is absent if only the subagent has pricing', async () => {
  const { usage } = await createDelegatingAgent(['priced'], { pricing: undefined }).run('Go.');
  assert.deepEqual(usage, createUsage(300, 30));
});

test('cost_usd is absent if a nested subagent has no pricing', async () => {
  const subagents = [createDelegatingAgent(['unpriced'], { name: 'middle' })];
  const { usage } = await createDelegatingAgent(['middle'], { subagents }).run('Go.');
  assert.deepEqual(usage, createUsage(500, 50));
});

test('cost_usd is absent from a stored run whose subagent has no pricing', async (t) => {
  const runtime = await openTestRuntime(t, [], { agents: [createDelegatingAgent(['unpriced', 'priced'])] });
  const { runId, usage } = await runtime.agent.run({ input: 'Go.', agent: 'Clerk' });
  const storedRun = await runtime.agent.get(runId);
  assert.deepEqual(usage, createUsage(400, 40));
  assert.deepEqual(storedRun.usage, usage);
});

for (const [description, sourcePricing, targetPricing] of [
  ['source', undefined, PRICING],
  ['target', PRICING, undefined],
]) {
  test(`cost_usd is absent if the ${description} of a handoff has no pricing`, async () => {
    const { agent } = createClerkAgent([{ ...createNamedCallReply('handoff_to_other'), usage: USAGE }], {
      pricing: sourcePricing,
      handoffs: [createAnsweringAgent('Other', targetPricing)],
    });
    const { usage } = await agent.run('Go.');
    assert.deepEqual(usage, createUsage(200, 20));
  });
}

// The primary model is named either by the `model` option or by the custom provider's `model` property.
const MODEL_NAME_SOURCES = [
  ['`model`', { model: 'primary' }],
  ['`provider.model`', {}],
];

for (const [nameSource, modelConfig] of MODEL_NAME_SOURCES) {
  test(`getUsage() has no cost_usd after a run overrides ${nameSource} with a model without pricing`, async () => {
    const { agent } = createClerkAgent(() => ({ text: 'Done.', usage: USAGE }), { ...modelConfig, pricing: PRICING });
    await agent.run('Go.');
    assert.equal(getMicrodollars(agent.getUsage()), REQUEST_COST);
    await agent.run('Go.', { model: 'unpriced' });
    const { usage } = await agent.run('Go.');
    assert.equal(getMicrodollars(usage), REQUEST_COST);
    assert.deepEqual(agent.getUsage(), createUsage(300, 30));
  });
}

const FALLBACK_PRICING = { input: 1, output: 2 };
/** The costs of one Chat Completions response, which reports 10 prompt tokens and 5 completion tokens. */
const PRIMARY_COST = 10 * 4 + 5 * 10;
const FALLBACK_COST = 10 * 1 + 5 * 2;

for (const [description, primaryTurnCount, primaryPricing, fallbackPricing, expectedCost] of [
  ['both models have pricing', 1, PRICING, FALLBACK_PRICING, PRIMARY_COST + FALLBACK_COST],
  ['the fallback has no pricing', 1, PRICING, undefined, undefined],
  ['the primary model has no pricing', 1, undefined, FALLBACK_PRICING, undefined],
  ['only a fallback without pricing responds', 0, PRICING, undefined, undefined],
  ['only a fallback with pricing responds', 0, undefined, FALLBACK_PRICING, FALLBACK_COST],
]) {
  test(`cost_usd is ${expectedCost === undefined ? 'absent' : 'the total'} if ${description}`, async (t) => {
    const { settings } = await startModelServer(t, [
      ...Array.from({ length: primaryTurnCount }, () => createToolCallResponse(['look'])),
      createJsonReply(503, {}),
      createTextResponse('Done.'),
    ]);
    const fallbacks = [{ model: 'fallback', pricing: fallbackPricing }];
    const agent = createAgent({ ...settings, tools, maxRetries: 0, pricing: primaryPricing, fallbacks });
    const { content, usage } = await agent.run('Go.');
    assert.equal(content, 'Done.');
    assert.equal(usage.total_tokens, (primaryTurnCount + 1) * 15);
    assert.equal(getMicrodollars(usage), expectedCost);
  });
}

for (const [nameSource, modelConfig] of MODEL_NAME_SOURCES) {
  test(`an unused fallback for ${nameSource} needs its own pricing only with a usd budget`, async () => {
    const config = { ...modelConfig, pricing: PRICING, fallbacks: [{ model: 'fallback' }] };
    const { agent } = createClerkAgent(() => ({ text: 'Done.', usage: USAGE }), config);
    const { usage } = await agent.run('Go.');
    assert.equal(getMicrodollars(usage), REQUEST_COST);
    await assert.rejects(agent.run('Go.', { budget: { usd: 1 } }), { name: 'ConfigError', message: /`pricing`/ });
  });
}
