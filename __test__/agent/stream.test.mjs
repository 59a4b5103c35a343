import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { createTextResponse, formatDelta } from '../support/chat.mjs';
import {
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  getStreamChunks,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';

const TEXT_CHUNKS = Array.from({ length: 6000 }, (_, index) => `${index} `);

/**
 * Starts an unbounded response, reads one event, and waits until the provider yields no chunk during another run.
 * Setting `producer.shouldFinish` ends the response.
 */
async function startBackpressuredRun() {
  const producer = { chunkCount: 0, shouldFinish: false };
  function* generateParts() {
    while (!producer.shouldFinish) {
      const text = `${producer.chunkCount} `;
      producer.chunkCount++;
      yield { type: 'text', text };
    }
    yield { type: 'finish' };
  }
  const stream = createAgent({ provider: { model: 'unbounded', stream: generateParts } }).stream('Go.');
  const iterator = stream[Symbol.asyncIterator]();
  await iterator.next();
  let previousChunkCount;
  while (previousChunkCount !== producer.chunkCount) {
    previousChunkCount = producer.chunkCount;
    await runScriptedAgent([{ text: TEXT_CHUNKS.slice(0, 50) }]);
    if (producer.chunkCount > 100_000) {
      stream.cancel();
      assert.fail(`Expected backpressure, but the provider yielded ${producer.chunkCount} unread chunks.`);
    }
  }
  return { producer, stream, iterator };
}

test('a stream yields the same events that onEvent receives, and ends with the result', async () => {
  const { agent } = createScriptedAgent([createCallReply(['ping']), 'All is well.'], {
    tools: [createSpyTool('ping')[0]],
  });
  const listenerEvents = [];
  const stream = agent.stream('Go.', { onEvent: (event) => listenerEvents.push(event) });
  const events = await Array.fromAsync(stream);
  assert.deepEqual(events, listenerEvents);
  assert.deepEqual(getStreamChunks(events), ['All ', 'is ', 'well.']);
  assert.deepEqual(events.at(-1), { type: 'done', status: 'completed', result: await stream.result });
});

for (const exitMethod of ['break', 'cancel()']) {
  test(`text arrives while the response is open, and ${exitMethod} closes the connection`, async (t) => {
    const { settings, requests } = await startModelServer(t, [
      { chunks: [formatDelta({ content: 'So far' })], end: 'hang' },
    ]);
    const stream = createAgent(settings).stream('Go.');
    for await (const event of stream) {
      if (event.type !== 'stream') continue;
      if (exitMethod === 'break') break;
      stream.cancel();
    }
    assert.equal((await stream.result).status, 'aborted');
    await requests[0].closed;
  });
}

test('an error in the loop body cancels the run', async (t) => {
  const { settings } = await startModelServer(t, [{ end: 'hang' }]);
  const stream = createAgent(settings).stream('Go.');
  await assert.rejects(async () => {
    for await (const { type } of stream) throw new Error(type);
  }, /^Error: iteration_start$/);
  assert.equal((await stream.result).status, 'aborted');
});

test('a failed run ends its stream with error and done, and does not throw', async () => {
  const events = await Array.fromAsync(createScriptedAgent([{ finish: 'refused' }]).agent.stream('Go.'));
  const [error, done] = events.slice(-2);
  assert.deepEqual([error, done.status], [{ type: 'error', code: 'refused', error: 'The model refused.' }, 'refused']);
});

test('the result of a long run resolves without a consumer, and the events can be read afterwards', async (t) => {
  const { settings } = await startModelServer(t, [{ chunks: [createTextResponse(...TEXT_CHUNKS).chunks.join('')] }]);
  const stream = createAgent(settings).stream('Go.');
  assert.equal((await stream.result).content, TEXT_CHUNKS.join(''));
  assert.deepEqual(getStreamChunks(await Array.fromAsync(stream)), TEXT_CHUNKS);
});

test('backpressure from a slow consumer blocks no other run and drops no event', async () => {
  const { producer, stream, iterator } = await startBackpressuredRun();
  producer.shouldFinish = true;
  assert.deepEqual(
    getStreamChunks(await Array.fromAsync(iterator)),
    Array.from({ length: producer.chunkCount }, (_, index) => `${index} `),
  );
  assert.equal((await stream.result).status, 'completed');
});

test('a run that waits for its consumer can be cancelled', async () => {
  const { stream } = await startBackpressuredRun();
  stream.cancel();
  assert.equal((await stream.result).status, 'aborted');
});

test('a stream is read once, and cancelling it after its end has no effect', async () => {
  const stream = createScriptedAgent(['Hi.']).agent.stream('Go.');
  await Array.fromAsync(stream);
  stream.cancel();
  await assert.rejects(Array.fromAsync(stream), { name: 'ConfigError', message: 'A stream can be read only once.' });
  assert.equal((await stream.result).status, 'completed');
});

test('overlapping calls of next() receive the events in order', async () => {
  const events = createScriptedAgent(['Hi.']).agent.stream('Go.')[Symbol.asyncIterator]();
  const iteratorResults = await Promise.all(Array.from({ length: 7 }, () => events.next()));
  assert.deepEqual(
    iteratorResults.map(({ value }) => value?.type),
    ['iteration_start', 'state_changed', 'stream', 'state_changed', 'done', undefined, undefined],
  );
});
