// An image that the provider rejects is replaced by a note, so that the conversation can continue.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { replay } from 'coderun-agent/testing';
import * as chat from '../support/chat.mjs';
import { CHAT_SETTINGS, PROTOCOLS } from '../support/conversation.mjs';
import { createRecordCollector, createStubTool } from '../support/governed.mjs';
import { containsImage, createPng } from '../support/images.mjs';
import { cloneViaJson, filterByType } from '../support/objects.mjs';
import { createRuntimeFixture } from '../support/runtime.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

const VALID_IMAGE = createPng('valid');
const INVALID_IMAGE = createPng('invalid');
const DECODE_ERROR = { message: 'The image could not be decoded.' };
const NOTE = /An image was removed/;

/** The server rejects each request that has `INVALID_IMAGE`. Otherwise it calls `capture` once, if `callsTool`. */
async function createFixture(
  t,
  { settings = CHAT_SETTINGS, builders = chat, error = DECODE_ERROR, callsTool = true } = {},
) {
  function createReply(request) {
    if (containsImage(request, INVALID_IMAGE)) return createJsonReply(400, { error });
    return callsTool && !request.text.includes('Frame 1')
      ? builders.createToolCallResponse(['capture'])
      : builders.createTextResponse('ok');
  }
  const { origin, requests } = await startModelServer(t, [createReply]);
  const tools = [createStubTool('capture', () => ({ content: 'Frame 1', images: [INVALID_IMAGE, INVALID_IMAGE] }))];
  const modelConfig = { ...settings, baseurl: origin, maxRetries: 0 };
  const agent = createAgent({ ...modelConfig, tools });
  async function runAgent(options) {
    const events = [];
    const result = await agent.run('Inspect it.', { onEvent: (event) => events.push(event), ...options });
    return { result, removals: filterByType(events, 'images_removed') };
  }
  return { agent, modelConfig, requests, runAgent };
}

for (const { name, settings, builders } of PROTOCOLS) {
  test(`${name}: a run continues without a tool's rejected images, and keeps an accepted image`, async (t) => {
    const { runAgent, requests } = await createFixture(t, { settings, builders });
    const { result, removals } = await runAgent({ images: [VALID_IMAGE] });
    assert.deepEqual([result.content, result.toolCalls.length, requests.length], ['ok', 1, 3]);
    assert.deepEqual(
      removals.map(({ imageCount, code }) => [imageCount, code]),
      [[2, 'bad_request']],
    );
    assert.match(removals[0].error, /could not be decoded/);
    assert.match(requests[2].text, NOTE);
    assert.ok(containsImage(requests[2], VALID_IMAGE));
    const nextRun = await runAgent({ history: cloneViaJson(result.history) });
    assert.deepEqual([nextRun.result.content, nextRun.removals, requests.length], ['ok', [], 4]);
  });

  test(`${name}: a prompt's rejected image fails that run, but not the next`, async (t) => {
    const { runAgent, requests } = await createFixture(t, { settings, builders, callsTool: false });
    const { result, removals } = await runAgent({ images: [INVALID_IMAGE] });
    assert.deepEqual([result.cause.code, removals.length, requests.length], ['bad_request', 1, 1]);
    const nextRun = await runAgent({ history: cloneViaJson(result.history) });
    assert.equal(nextRun.result.content, 'ok');
    assert.match(requests[1].text, NOTE);
  });
}

test('an image in an earlier turn that a new model rejects is removed', async (t) => {
  const url = `data:image/png;base64,${INVALID_IMAGE.toString('base64')}`;
  const history = [
    { role: 'user', content: [{ type: 'image_url', image_url: { url } }] },
    { role: 'assistant', content: 'A pier.' },
  ];
  const { runAgent } = await createFixture(t, { callsTool: false });
  const { result, removals } = await runAgent({ history });
  assert.deepEqual([result.content, removals.length], ['ok', 1]);
});

for (const error of [
  { message: 'This deployment has no vision support.' },
  { message: "Unknown variant 'image_url' in messages[3]" },
  { message: 'Upstream failed', metadata: { raw: JSON.stringify({ error: DECODE_ERROR }) } },
  { message: 'Multimodal function responses are not supported for this model.' },
  { message: 'Invalid parameters: the image is smaller than 10 pixels.' },
  { message: 'The uploaded data could not be decoded.', code: 'invalid_image' },
]) {
  test(`the error ${JSON.stringify(error)} removes the images`, async (t) => {
    const { runAgent } = await createFixture(t, { error });
    const { result, removals } = await runAgent();
    assert.deepEqual([result.error, removals.length], [undefined, 1]);
  });
}

for (const message of [
  "Invalid schema for function 'crop_image': unsupported keyword",
  'tools.0.name: image-search is reserved',
  "Tool 'crop_image' is declared twice",
  'temperature must be at most 1',
]) {
  test(`the error "${message}" removes no image`, async (t) => {
    const { runAgent, requests } = await createFixture(t, { error: { message } });
    const { result, removals } = await runAgent();
    assert.deepEqual([result.cause?.code, removals, requests.length], ['bad_request', [], 2]);
    assert.doesNotMatch(JSON.stringify(result.history), NOTE);
  });
}

test('a stored session does not send a rejected image again after a restart', async (t) => {
  const { modelConfig, requests } = await createFixture(t, { callsTool: false });
  const { openRuntime } = createRuntimeFixture(t);
  const firstRuntime = await openRuntime([], modelConfig);
  const failedRun = await firstRuntime.agent.run({ input: 'Inspect it.', images: [INVALID_IMAGE], sessionId: 'pier' });
  assert.equal(failedRun.status, 'failed');
  await firstRuntime.root.close();
  const secondRuntime = await openRuntime([], modelConfig);
  const nextRun = await secondRuntime.agent.run({ input: 'Try again.', sessionId: 'pier' });
  assert.deepEqual([nextRun.content, requests.length], ['ok', 2]);
  assert.match(requests[1].text, NOTE);
});

for (const [source, images] of [
  ['tool', []],
  ['prompt', [INVALID_IMAGE]],
]) {
  test(`a run with a rejected ${source} image replays to the same status`, async (t) => {
    const { agent, runAgent } = await createFixture(t);
    const { record, records } = createRecordCollector({ replayable: true });
    const { result } = await runAgent({ record, images });
    const replayed = await replay(cloneViaJson(records[0]), agent);
    assert.deepEqual([replayed.divergence, replayed.result.status], [undefined, result.status]);
  });
}
