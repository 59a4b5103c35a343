import assert from 'node:assert/strict';
import { test } from 'node:test';
import {
  CITY_SCHEMA,
  RESPONSES_SETTINGS,
  getStatusAndCode,
  listResponseForms,
  runConversation,
} from '../support/conversation.mjs';
import { cloneViaJson } from '../support/objects.mjs';
import * as responses from '../support/responses.mjs';
import { formatSse } from '../support/server.mjs';

const {
  USAGE,
  createToolCall,
  formatEvent,
  createMessage,
  createStreamedResponse,
  createTextResponse,
  createText,
  createThinking,
} = responses;
const getCompleteItems = (items) => items.map((item) => item.complete);
const omitId = ({ id: _id, ...rest }) => rest;
const createIncompleteFields = (reason) => ({ status: 'incomplete', incomplete_details: { reason } });

test('a request disables storage, includes encrypted reasoning, and has flat, non-strict tools', async (t) => {
  const { requests } = await runConversation(t, [createTextResponse('ok')], {
    ...RESPONSES_SETTINGS,
    apikey: 'test-key',
    instructions: 'Be brief.',
  });
  assert.deepEqual([requests[0].url, requests[0].headers.authorization], ['/responses', 'Bearer test-key']);
  assert.deepEqual(requests[0].body, {
    model: 'gpt-5',
    stream: true,
    store: false,
    include: ['reasoning.encrypted_content'],
    instructions: 'Be brief.',
    input: [{ type: 'message', role: 'user', content: [{ type: 'input_text', text: 'Hi' }] }],
    tools: [
      {
        type: 'function',
        name: 'weather',
        description: 'Looks up the weather.',
        parameters: CITY_SCHEMA,
        strict: false,
      },
    ],
  });
});

for (const [title, settings, field, expected] of [
  ['the output limit is at least 16', { maxTokens: 3 }, 'max_output_tokens', 16],
  ['reasoning requests a summary', { reasoning: 'low' }, 'reasoning', { effort: 'low', summary: 'auto' }],
  ['disabled reasoning requests no summary', { reasoning: false }, 'reasoning', { effort: 'none' }],
  [
    'a named toolChoice is flat',
    { toolChoice: { name: 'weather' } },
    'tool_choice',
    { type: 'function', name: 'weather' },
  ],
]) {
  test(title, async (t) => {
    const { bodies } = await runConversation(t, [createTextResponse('ok')], { ...RESPONSES_SETTINGS, ...settings });
    assert.deepEqual(bodies[0][field], expected);
  });
}

for (const { form, build, stream } of listResponseForms(responses)) {
  const settings = { ...RESPONSES_SETTINGS, stream, instructions: 'Be brief.' };
  const okResponse = build([createText('ok')]);

  test(`${form}: items are sent back complete and results pair by call_id, also from saved history`, async (t) => {
    const items = [
      createThinking('Hm', 'encrypted-one'),
      createMessage(['Looking.'], { phase: 'commentary' }),
      createThinking('', 'encrypted-two'),
      createToolCall('weather', { city: 'Oslo' }, 'call_a'),
    ];
    const expected = [...getCompleteItems(items), { type: 'function_call_output', call_id: 'call_a', output: 'sunny' }];
    const { result, executedCalls, bodies } = await runConversation(t, [build(items), okResponse], settings);
    assert.deepEqual([executedCalls, result.thinking, bodies[1].instructions], [[{ city: 'Oslo' }], 'Hm', 'Be brief.']);
    assert.deepEqual(bodies[1].input.slice(1), expected);
    const nextRun = await runConversation(t, [okResponse], settings, { history: cloneViaJson(result.history) });
    assert.deepEqual(nextRun.bodies[0].input.slice(1, -2), expected);
  });

  test(`${form}: reasoning without encrypted content is omitted, and so are the item ids`, async (t) => {
    const call = createToolCall('weather');
    const { bodies } = await runConversation(t, [build([createThinking('Hm'), call]), okResponse], settings);
    assert.deepEqual(bodies[1].input.slice(1, -1), [omitId(call.complete)]);
  });

  test(`${form}: the item after reasoning is sent back, even if it is an empty message`, async (t) => {
    const items = [createThinking('Hm', 'encrypted'), createText(''), createToolCall('weather')];
    const { bodies } = await runConversation(t, [build(items), okResponse], settings);
    assert.deepEqual(bodies[1].input.slice(1, -1), getCompleteItems(items));
  });

  test(`${form}: reasoning without a following item is not sent back`, async (t) => {
    const { result } = await runConversation(
      t,
      [build([createThinking('Hm', 'encrypted')], createIncompleteFields('max_output_tokens'))],
      settings,
    );
    assert.equal(result.status, 'truncated');
    const { bodies } = await runConversation(t, [okResponse], settings, { history: result.history });
    assert.deepEqual(
      bodies[0].input.map((item) => item.role),
      ['user', 'user'],
    );
  });

  test(`${form}: commentary is not the final output`, async (t) => {
    const commentary = createMessage(['Looking.'], { phase: 'commentary' });
    const { result } = await runConversation(
      t,
      [build([commentary]), build([commentary, createMessage(['ok'], { phase: 'final_answer' })])],
      settings,
    );
    assert.deepEqual([result.content, result.iterations], ['ok', 2]);
  });

  for (const [name, fields, expected] of [
    ['max_output_tokens', createIncompleteFields('max_output_tokens'), ['truncated', 'truncated']],
    ['max_messages', createIncompleteFields('max_messages'), ['truncated', 'truncated']],
    ['content_filter', createIncompleteFields('content_filter'), ['refused', 'refused']],
    ['steered', createIncompleteFields('steered'), ['error', 'incomplete_reply']],
    ['failed', { status: 'failed', error: { code: 'server_error', message: 'No' } }, ['error', 'server_error']],
  ]) {
    test(`${form}: ${name} fails the run, and runs no call`, async (t) => {
      const { result } = await runConversation(t, [build([createText('Partial')], fields)], settings);
      assert.deepEqual(getStatusAndCode(result), expected);
      const callResponse = build([createToolCall('weather')], fields);
      const { executedCalls } = await runConversation(t, [callResponse, okResponse], settings);
      assert.deepEqual(executedCalls, []);
    });
  }

  test(`${form}: a refusal ends the run, and its text is in the error`, async (t) => {
    const refusal = {
      ...createMessage([], { content: [{ type: 'refusal', refusal: 'I cannot.' }] }),
      deltas: [['response.refusal.delta', { delta: 'I cannot.' }]],
    };
    const { result } = await runConversation(t, [build([refusal])], settings);
    assert.deepEqual(
      [result.status, result.error],
      ['refused', 'The model refused, or a filter stopped it: I cannot.'],
    );
  });

  test(`${form}: arguments may be an object without deltas`, async (t) => {
    const { added, complete } = createToolCall('weather');
    const item = { added, deltas: [], complete: { ...complete, arguments: { city: 'Oslo' } } };
    const { executedCalls, bodies } = await runConversation(t, [build([item]), okResponse], settings);
    assert.deepEqual([executedCalls, bodies[1].input[1].arguments], [[{ city: 'Oslo' }], '{"city":"Oslo"}']);
  });

  test(`${form}: reasoning text is emitted, and sent back in its item`, async (t) => {
    const complete = { type: 'reasoning', id: 'rs_a', summary: [], content: [{ type: 'reasoning_text', text: 'Hm' }] };
    const item = {
      added: { ...complete, content: [] },
      deltas: [['response.reasoning_text.delta', { delta: 'Hm' }]],
      complete,
    };
    const { getChunks, bodies } = await runConversation(
      t,
      [build([item, createToolCall('weather')]), okResponse],
      settings,
    );
    assert.deepEqual([getChunks('thinking'), bodies[1].input[1]], [['Hm'], complete]);
  });

  test(`${form}: cached and reasoning tokens are part of the totals`, async (t) => {
    const usage = {
      ...USAGE,
      input_tokens_details: { cached_tokens: 6, cache_write_tokens: 2 },
      output_tokens_details: { reasoning_tokens: 3 },
    };
    const { result } = await runConversation(t, [build([createText('ok')], { usage })], settings);
    assert.deepEqual(result.usage, {
      prompt_tokens: 10,
      completion_tokens: 5,
      total_tokens: 15,
      cached_tokens: 6,
      cache_write_tokens: 2,
      reasoning_tokens: 3,
    });
  });
}

test('a turn is built from its done events when the terminal output is empty', async (t) => {
  const items = [createThinking('Hm', 'encrypted'), createToolCall('weather', { city: 'Oslo' })];
  const { bodies } = await runConversation(
    t,
    [createStreamedResponse(items, { output: [] }), createTextResponse('ok')],
    RESPONSES_SETTINGS,
  );
  assert.deepEqual(bodies[1].input.slice(1, -1), getCompleteItems(items));
});

test('encrypted reasoning may arrive only in the terminal event', async (t) => {
  const items = [createThinking('Hm'), createToolCall('weather')];
  const output = [{ ...items[0].complete, encrypted_content: 'encrypted' }, items[1].complete];
  const { result, bodies } = await runConversation(
    t,
    [createStreamedResponse(items, { output }), createTextResponse('ok')],
    RESPONSES_SETTINGS,
  );
  assert.deepEqual([result.thinking, bodies[1].input.slice(1, -1)], ['Hm', output]);
});

test('items are keyed by output_index, although ids change, `event:` lines are absent and [DONE] follows', async (t) => {
  let lastItemId = 0;
  function rewriteChunk(chunk) {
    const dataLines = chunk.replace(/^event:.*\n/, '');
    return dataLines.replace(/msg_\d+/g, () => `other_${++lastItemId}`);
  }
  const { result, getChunks } = await runConversation(
    t,
    [{ chunks: [...createTextResponse('o', 'k').chunks.map(rewriteChunk), formatSse('[DONE]')] }],
    RESPONSES_SETTINGS,
  );
  assert.deepEqual([result.content, getChunks('stream')], ['ok', ['o', 'k']]);
});

test('a call without a done event does not run', async (t) => {
  const { result, executedCalls } = await runConversation(
    t,
    [createStreamedResponse([{ ...createToolCall('weather'), complete: undefined }], { output: [] })],
    RESPONSES_SETTINGS,
  );
  assert.deepEqual([executedCalls, getStatusAndCode(result)], [[], ['error', 'incomplete_reply']]);
});

test("a hosted tool's item without a done event is not sent back", async (t) => {
  const searchItem = { added: { type: 'web_search_call', id: 'ws_a', status: 'in_progress' }, deltas: [] };
  const truncatedResponse = createStreamedResponse([createText('Partial'), searchItem], {
    ...createIncompleteFields('max_output_tokens'),
    output: [],
  });
  const { result } = await runConversation(t, [truncatedResponse], RESPONSES_SETTINGS);
  const { bodies } = await runConversation(t, [createTextResponse('ok')], RESPONSES_SETTINGS, {
    history: cloneViaJson(result.history),
  });
  assert.deepEqual(
    bodies[0].input.map((item) => item?.role),
    ['user', 'assistant', 'user'],
  );
});

test('[DONE] is not a terminal event', async (t) => {
  const { result } = await runConversation(
    t,
    [{ chunks: [...createTextResponse('Partial').chunks.slice(0, -1), formatSse('[DONE]')] }],
    RESPONSES_SETTINGS,
  );
  assert.deepEqual(getStatusAndCode(result), ['error', 'incomplete_reply']);
});

const QUOTA_ERROR = { code: 'insufficient_quota', message: 'Out of credit' };

for (const [shape, fields] of [
  ['top-level', QUOTA_ERROR],
  ['nested', { error: QUOTA_ERROR }],
]) {
  test(`an error event with ${shape} fields is classified by its code`, async (t) => {
    const { result } = await runConversation(t, [{ chunks: [formatEvent('error', fields)] }], RESPONSES_SETTINGS);
    assert.deepEqual(getStatusAndCode(result), ['error', 'quota_exhausted']);
    assert.match(result.error, /Out of credit/);
  });
}
