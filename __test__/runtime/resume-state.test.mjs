// Budget balances, costs and the fallback model are the same with and without suspensions.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { assertProperties, pickKeys } from '../support/objects.mjs';
import { createRuntimeFixture, getEventData, readStoredEvents, runAndApprove } from '../support/runtime.mjs';
import { createCallReply, createSpyTool, getToolMessages } from '../support/scripted.mjs';

const REQUEST = { input: 'Go.', agent: 'Top', runId: 'job-7' };
const [ACTION_TOOL] = createSpyTool('act');
const ACTION_CALL = ['act'];
const DELEGATION_CALL = ['delegate_to_inner', { task: 'Go.' }];
const PRICING = { input: 2, output: 8 };

/**
 * Creates a model that makes `calls[n]` when the conversation has n tool results, and otherwise responds.
 * Each request uses `promptTokens` plus 10 completion tokens.
 */
function createModel(calls, promptTokens = 100) {
  return scriptedModel(({ messages }) => {
    const call = calls[getToolMessages(messages).length];
    const usage = { prompt_tokens: promptTokens, completion_tokens: 10 };
    return call ? { ...createCallReply(call), usage } : { text: 'Done.', usage };
  });
}

const createUnavailableModel = () =>
  scriptedModel(() => ({ error: Object.assign(new Error('Unavailable.'), { status: 503 }) }));

/** Runs `agent` in `hitlMode`, and resumes each suspension in a new runtime. */
async function runAcrossRuntimes(t, agent, hitlMode) {
  const fixture = createRuntimeFixture(t);
  let runtime = await fixture.openRuntime([], { agents: [agent] });
  let result = await runtime.agent.run({ ...REQUEST, hitlMode });
  let suspensionCount = 0;
  while (result.status === 'requires_action') {
    suspensionCount++;
    await runtime.close();
    runtime = await fixture.openRuntime([], { agents: [agent] });
    await runtime.hitl.approve(result.pendingApprovals[0].approval_id);
    result = await runtime.agent.resume('job-7');
  }
  return { runtime, result, suspensionCount };
}

const BUDGET_SCENARIOS = {
  "a handoff target is not charged for an earlier agent's subagent": {
    expected: { reason: 'completed', totalTokens: 10_450 },
    createAgentGraph(createGraphAgent) {
      const inner = createGraphAgent('Inner', createModel([], 10_000));
      const target = createGraphAgent('Target', createModel([null, null, ACTION_CALL]), { budget: { tokens: 5000 } });
      const topModel = createModel([DELEGATION_CALL, ['handoff_to_target']]);
      return createGraphAgent('Top', topModel, { subagents: [inner], handoffs: [target] });
    },
  },
  'a handoff target is charged for its own subagent': {
    expected: { reason: 'budget_exceeded', totalTokens: 5330 },
    createAgentGraph(createGraphAgent) {
      const inner = createGraphAgent('Inner', createModel([], 5100));
      const targetConfig = { budget: { tokens: 5000 }, subagents: [inner] };
      const target = createGraphAgent('Target', createModel([null, DELEGATION_CALL, ACTION_CALL]), targetConfig);
      return createGraphAgent('Top', createModel([['handoff_to_target']]), { handoffs: [target] });
    },
  },
  'an agent that is handed the run again keeps its earlier balance': {
    expected: { reason: 'budget_exceeded', totalTokens: 6240 },
    createAgentGraph(createGraphAgent) {
      const targetModel = createModel([null, ['handoff_to_top'], null, ACTION_CALL], 3000);
      const target = createGraphAgent('Target', targetModel, { budget: { tokens: 5000 }, handoffs: ['Top'] });
      const topModel = createModel([['handoff_to_target'], null, ['handoff_to_target']]);
      return createGraphAgent('Top', topModel, { handoffs: [target] });
    },
  },
  "each delegation starts with the subagent's full budget": {
    expected: { reason: 'completed', totalTokens: 8370 },
    createAgentGraph(createGraphAgent) {
      const inner = createGraphAgent('Inner', createModel([ACTION_CALL], 2000), { budget: { tokens: 5000 } });
      return createGraphAgent('Top', createModel([DELEGATION_CALL, DELEGATION_CALL]), { subagents: [inner] });
    },
  },
  'a usd budget gives a subagent the same output limits': {
    expected: { reason: 'completed', totalTokens: 6240 },
    createAgentGraph(createGraphAgent) {
      const inner = createGraphAgent('Inner', createModel([ACTION_CALL], 3000));
      return createGraphAgent('Top', createModel([DELEGATION_CALL]), { subagents: [inner], budget: { usd: 0.02 } });
    },
  },
};

for (const [description, { expected, createAgentGraph }] of Object.entries(BUDGET_SCENARIOS)) {
  test(`with and without suspensions, ${description}`, async (t) => {
    async function runScenario(hitlMode) {
      const models = [];
      function createGraphAgent(name, provider, config) {
        models.push(provider);
        return createAgent({ name, provider, tools: [ACTION_TOOL], pricing: PRICING, ...config });
      }
      const { result, suspensionCount } = await runAcrossRuntimes(t, createAgentGraph(createGraphAgent), hitlMode);
      // A request's `maxTokens` is the remaining balance, so equal limits imply equal balances.
      const outputLimits = models.map(({ requests }) => requests.map(({ maxTokens }) => maxTokens));
      return { suspensionCount, summary: { ...pickKeys(result, 'reason', 'content', 'usage'), outputLimits } };
    }
    const uninterrupted = await runScenario('disabled');
    const resumed = await runScenario('approval_only');
    assert.equal(uninterrupted.suspensionCount, 0);
    assert.ok(resumed.suspensionCount >= 2, `suspensionCount is ${resumed.suspensionCount}; expected at least 2.`);
    assert.deepEqual(resumed.summary, uninterrupted.summary);
    assert.deepEqual({ reason: resumed.summary.reason, totalTokens: resumed.summary.usage.total_tokens }, expected);
  });
}

test('cost_usd stays absent after a resume if an earlier model had no price', async (t) => {
  const inner = createAgent({ name: 'Inner', provider: createModel([]) });
  const provider = createModel([DELEGATION_CALL, ACTION_CALL]);
  const top = createAgent({ name: 'Top', provider, pricing: PRICING, subagents: [inner], tools: [ACTION_TOOL] });
  const { runtime, result } = await runAcrossRuntimes(t, top, 'external_only');
  for (const { usage } of [result, await runtime.agent.get('job-7')]) {
    assertProperties(usage, { total_tokens: 440, cost_usd: undefined });
  }
});

/** Creates an agent that tries the providers in `providersByModel` in order, without retries. */
function createFallbackAgent(name, providersByModel, config) {
  const [primary, ...fallbacks] = Object.entries(providersByModel).map(([model, provider]) => ({ model, provider }));
  return createAgent({ name, ...primary, fallbacks, maxRetries: 0, tools: [ACTION_TOOL], ...config });
}

test('a run stays with its fallback model across resumes', async (t) => {
  const primary = createUnavailableModel();
  const secondary = createUnavailableModel();
  const tertiary = createModel([ACTION_CALL, ACTION_CALL]);
  const top = createFallbackAgent('Top', { primary, secondary, tertiary });
  const { runtime, result, suspensionCount } = await runAcrossRuntimes(t, top, 'external_only');
  assert.equal(result.status, 'completed');
  assert.equal(suspensionCount, 2);
  const requestCounts = [primary, secondary, tertiary].map(({ requests }) => requests.length);
  assert.deepEqual(requestCounts, [1, 1, 3]);
  assert.equal(getEventData(await readStoredEvents(runtime, 'job-7'), 'response.fallback').length, 2);
});

test('a subagent stays with its fallback model across resumes, and its parent with its primary', async (t) => {
  const primary = createUnavailableModel();
  const inner = createFallbackAgent('Inner', { primary, secondary: createModel([ACTION_CALL, ACTION_CALL]) });
  const parentFallback = createModel([]);
  const parentModels = { primary: createModel([DELEGATION_CALL]), secondary: parentFallback };
  const top = createFallbackAgent('Top', parentModels, { subagents: [inner] });
  const { result } = await runAcrossRuntimes(t, top, 'external_only');
  assert.equal(result.status, 'completed');
  assert.equal(primary.requests.length, 1);
  assert.deepEqual(parentFallback.requests, []);
});

test("a handoff target resumes with its primary model, although the first agent's has failed", async (t) => {
  const targetFallback = createModel([]);
  const target = createFallbackAgent('Target', {
    primary: createModel([null, ACTION_CALL]),
    secondary: targetFallback,
  });
  const topModels = { primary: createUnavailableModel(), secondary: createModel([['handoff_to_target']]) };
  const top = createFallbackAgent('Top', topModels, { handoffs: [target] });
  const { result } = await runAcrossRuntimes(t, top, 'approval_only');
  assert.equal(result.status, 'completed');
  assert.deepEqual(targetFallback.requests, []);
});

for (const [change, modelNames, expectedModel] of [
  ['reorders the fallbacks', ['primary', 'added', 'secondary'], 'secondary'],
  ['removes its fallback', ['primary', 'added'], 'primary'],
]) {
  test(`a run resumes with the model "${expectedModel}" if a deploy ${change}`, async (t) => {
    const fixture = createRuntimeFixture(t);
    const oldAgent = createFallbackAgent('Top', {
      primary: createUnavailableModel(),
      secondary: createModel([ACTION_CALL]),
    });
    await runAndApprove(await fixture.openRuntime([], { agents: [oldAgent] }), {
      ...REQUEST,
      hitlMode: 'external_only',
    });
    const newModels = Object.fromEntries(modelNames.map((name) => [name, scriptedModel([name])]));
    const { agent } = await fixture.openRuntime([], { agents: [createFallbackAgent('Top', newModels)] });
    assertProperties(await agent.resume('job-7'), { content: expectedModel });
  });
}
