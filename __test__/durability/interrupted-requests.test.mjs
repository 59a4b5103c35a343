// A model request that is in flight when its process is killed is charged by estimate.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { scriptedModel } from 'coderun-agent/testing';
import { PRICING, REPORTED_USAGE, REQUEST, openBillingRuntime } from '../fixtures/crash/billing.mjs';
import { createCrashFixture } from '../support/crash.mjs';
import { assertProperties } from '../support/objects.mjs';

/** A reservation is one token for each three bytes of a bound that starts at 4 KiB and doubles. */
const getReservedOutputTokens = (boundKib) => Math.floor((boundKib * 1024) / 3);

/** Opens a runtime on a new database, whose model responds with `reply`. `crash(job)` kills one worker on it. */
async function createBillingFixture(t, agentOptions, reply = { text: 'Done.', usage: REPORTED_USAGE }) {
  let runtime;
  t.after(() => runtime?.close());
  const { directory, spawnWorker } = createCrashFixture(t);
  const provider = scriptedModel(() => reply);
  runtime = await openBillingRuntime(directory, provider, agentOptions);

  async function waitForStoredText() {
    for await (const { eventType } of runtime.agent.watch(REQUEST.runId)) {
      if (eventType === 'response.output_text.delta') return;
    }
  }

  async function crash(job = {}) {
    const worker = spawnWorker({ ...agentOptions, ...job }, { script: 'billing-worker.mjs' });
    await worker.waitUntilPaused();
    // The increased reservation is committed no later than the text that caused it.
    if (job.responseBytes) await waitForStoredText();
    worker.child.kill('SIGKILL');
    await worker.exited;
  }
  return { runtime, requests: provider.requests, crash };
}

/** Returns the estimated size of the first prompt, from a run whose provider reports no usage. */
async function estimatePromptTokens(t, agentOptions = {}) {
  const { runtime } = await createBillingFixture(t, agentOptions, 'Done.');
  const { usage } = await runtime.agent.run(REQUEST);
  return usage.prompt_tokens - (agentOptions.inSubagent ? 2 * REPORTED_USAGE.prompt_tokens : 0);
}

function assertEstimatedUsage(usage, promptTokens, completionTokens) {
  assertProperties(usage, { prompt_tokens: promptTokens, completion_tokens: completionTokens, estimated: true });
  const expectedCost = (promptTokens * PRICING.input + completionTokens * PRICING.output) / 1e6;
  assert.ok(Math.abs(usage.cost_usd - expectedCost) < 1e-9, `cost_usd is ${usage.cost_usd}; expected ${expectedCost}.`);
}

// The tests are concurrent because each waits for a lease to expire.
describe('kill -9 during a model request', { concurrency: true }, () => {
  for (const { responseBytes, maxTokens, expectedOutputTokens } of [
    { responseBytes: 0, expectedOutputTokens: getReservedOutputTokens(4) },
    { responseBytes: 10_000, expectedOutputTokens: getReservedOutputTokens(16) },
    { responseBytes: 10_000, maxTokens: 3000, expectedOutputTokens: 3000 },
  ]) {
    const limit = maxTokens ? `, with maxTokens ${maxTokens},` : '';
    test(`after ${responseBytes} bytes${limit} charges the prompt and ${expectedOutputTokens} tokens`, async (t) => {
      const { runtime, crash } = await createBillingFixture(t, { maxTokens });
      await crash({ responseBytes });
      const { content, usage } = await runtime.agent.resume(REQUEST.runId);
      assert.equal(content, 'Done.');
      assertEstimatedUsage(usage, 100 + (await estimatePromptTokens(t)), 10 + expectedOutputTokens);
      assertProperties(await runtime.agent.resume(REQUEST.runId), { usage });
    });
  }

  test('is charged once for each crash', async (t) => {
    const { runtime, crash } = await createBillingFixture(t);
    await crash();
    await crash();
    const [{ usage }] = await runtime.recover();
    assertEstimatedUsage(usage, 100 + 2 * (await estimatePromptTokens(t)), 10 + 2 * getReservedOutputTokens(4));
  });

  test("of a subagent is charged to the run's usage", async (t) => {
    const agentOptions = { inSubagent: true };
    const { runtime, crash } = await createBillingFixture(t, agentOptions);
    await crash();
    const { usage } = await runtime.agent.resume(REQUEST.runId);
    assertEstimatedUsage(usage, 300 + (await estimatePromptTokens(t, agentOptions)), 30 + getReservedOutputTokens(4));
  });

  test('is charged if the run is cancelled instead of resumed', async (t) => {
    const { runtime, crash } = await createBillingFixture(t);
    await crash();
    assert.equal(await runtime.agent.cancel(REQUEST.runId), true);
    const { reason, usage } = await runtime.agent.resume(REQUEST.runId);
    assert.equal(reason, 'aborted');
    assertEstimatedUsage(usage, await estimatePromptTokens(t), getReservedOutputTokens(4));
  });

  test('can exhaust the budget, so that the request is not sent again', async (t) => {
    const budget = { tokens: (await estimatePromptTokens(t)) + 1000 };
    const { runtime, requests, crash } = await createBillingFixture(t);
    await crash({ budget });
    const { reason, usage } = await runtime.agent.resume(REQUEST.runId);
    assert.equal(reason, 'budget_exceeded');
    assert.equal(usage.total_tokens, budget.tokens);
    assert.deepEqual(requests, []);
  });

  test('differs from kill -9 during a tool call, which adds no charge', async (t) => {
    const { runtime, crash } = await createBillingFixture(t);
    await crash({ hangsInTool: true });
    const { usage } = await runtime.agent.resume(REQUEST.runId);
    assertProperties(usage, { prompt_tokens: 200, completion_tokens: 20, estimated: undefined });
  });
});
