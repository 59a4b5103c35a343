// Cancellation of a run whose steering message arrives as the model's final response ends.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { waitForever, waitUntil } from '../support/async.mjs';
import { LOOKUP_TOOL, createRuntimeFixture } from '../support/runtime.mjs';
import { createCallReply } from '../support/scripted.mjs';

const STEERED_RUN_COUNT = 20;
const TEST_TIMEOUT = { timeout: 120_000 };

/** Blocks the event loop for `durationMs`, which may be below the 1 ms resolution of timers. */
function blockEventLoop(durationMs) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, durationMs);
}

/**
 * Calls `verifyRun` for each of `STEERED_RUN_COUNT` runs that accepted a steering message as their first response
 * ended. By then the steering message has caused a tool call, which never returns.
 */
async function forEachSteeredRun(t, verifyRun) {
  let firstReply;
  let toolStarted;
  function createReply({ messages }) {
    return messages.at(-1).content === 'Go.' ? firstReply.promise : createCallReply(['lookup']);
  }
  function executeDynamicTool({ signal }) {
    toolStarted.resolve(signal);
    return waitForever();
  }
  const fixture = createRuntimeFixture(t);
  const local = await fixture.openRuntime(createReply, { executeDynamicTool });
  const remote = await fixture.openRuntime();

  let steeredRunCount = 0;
  for (let attempt = 0; steeredRunCount < STEERED_RUN_COUNT; attempt++) {
    firstReply = Promise.withResolvers();
    toolStarted = Promise.withResolvers();
    const runId = `run-${attempt}`;
    const controller = new AbortController();
    const previousRequestCount = local.requests.length;
    const resultPromise = local.agent.run({ input: 'Go.', runId, tools: [LOOKUP_TOOL], signal: controller.signal });
    await waitUntil(() => local.requests.length > previousRequestCount);

    // The sender and the delay vary, so that the message arrives at different points of the run's last commits.
    const sender = attempt % 3 === 0 ? remote : local;
    const steering = sender.agent.steer(runId, 'Look it up.');
    if (attempt % 2 === 0) await steering;
    blockEventLoop((attempt % 10) / 10);
    firstReply.resolve('First response.');

    if (await steering) {
      steeredRunCount++;
      await verifyRun({ local, remote, controller, runId, resultPromise, toolSignal: await toolStarted.promise });
    } else {
      const result = await resultPromise;
      assert.equal(result.content, 'First response.');
    }
  }
}

const CANCELLATION_METHODS = {
  'cancel() in the same runtime': async ({ local, runId }) => assert.equal(await local.agent.cancel(runId), true),
  'cancel() in another runtime': async ({ remote, runId }) => assert.equal(await remote.agent.cancel(runId), true),
  'its signal': ({ controller }) => controller.abort(),
};

for (const [description, cancelRun] of Object.entries(CANCELLATION_METHODS)) {
  test(`a run that is steered as its response ends is cancelled by ${description}`, TEST_TIMEOUT, async (t) => {
    await forEachSteeredRun(t, async (run) => {
      await cancelRun(run);
      const result = await run.resultPromise;
      assert.equal(result.reason, 'aborted');
      const storedResult = await run.remote.agent.get(run.runId);
      assert.equal(storedResult.reason, 'aborted');
      await waitUntil(() => run.toolSignal.aborted);
    });
  });
}

test('a run that is steered as its response ends accepts another steering message', TEST_TIMEOUT, async (t) => {
  await forEachSteeredRun(t, async ({ remote, controller, runId, resultPromise }) => {
    assert.equal(await remote.agent.steer(runId, 'Hurry.'), true);
    controller.abort();
    await resultPromise;
  });
});
