// The provider-specific fields that hosted tools and gateways need in later requests.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as anthropic from '../support/anthropic.mjs';
import * as chat from '../support/chat.mjs';
import {
  ANTHROPIC_SETTINGS,
  CHAT_SETTINGS,
  GEMINI_SETTINGS,
  RESPONSES_SETTINGS,
  listResponseForms,
  runConversation,
} from '../support/conversation.mjs';
import * as gemini from '../support/gemini.mjs';
import { cloneViaJson } from '../support/objects.mjs';
import * as responses from '../support/responses.mjs';
import { createJsonReply } from '../support/server.mjs';

const CALLER = { type: 'code_execution_20250825', tool_id: 'srvtoolu_7' };
const PROGRAM_CALL = { type: 'tool_use', id: 'toolu_7', name: 'weather', input: { city: 'Tartu' }, caller: CALLER };
const CONTAINER = { id: 'container_7', expires_at: '2099-01-01T00:00:00Z' };
const ANTHROPIC_OK = anthropic.createTextResponse('ok');

function createAnthropicStream(message, blocks, delta) {
  const { chunks } = anthropic.createStreamedResponse(blocks);
  const start = anthropic.formatEvent('message_start', {
    message: { role: 'assistant', content: [], usage: anthropic.USAGE, ...message },
  });
  const deltaEvents = delta ? [anthropic.formatEvent('message_delta', { delta })] : [];
  return { chunks: [start, ...chunks.slice(1, -2), ...deltaEvents, chunks.at(-1)] };
}

const COMPLETE_MESSAGE = { content: [PROGRAM_CALL], container: CONTAINER, stop_reason: 'tool_use' };

for (const [source, reply] of [
  [
    'stream events',
    createAnthropicStream({}, [anthropic.createBlock(PROGRAM_CALL)], { stop_reason: 'tool_use', container: CONTAINER }),
  ],
  ['message_start', createAnthropicStream(COMPLETE_MESSAGE, [])],
  ['a JSON response', createJsonReply(200, { type: 'message', usage: anthropic.USAGE, ...COMPLETE_MESSAGE })],
]) {
  test(`Anthropic: caller and container from ${source} are sent back, and the container only once`, async (t) => {
    const { result, executedCalls, bodies } = await runConversation(t, [reply, ANTHROPIC_OK], ANTHROPIC_SETTINGS);
    assert.deepEqual(executedCalls, [{ city: 'Tartu' }]);
    assert.deepEqual([bodies[1].container, bodies[1].messages[1].content], [CONTAINER.id, [PROGRAM_CALL]]);
    const nextRun = await runConversation(t, [ANTHROPIC_OK], ANTHROPIC_SETTINGS, {
      history: cloneViaJson(result.history),
    });
    assert.deepEqual([nextRun.bodies[0].container, nextRun.bodies[0].messages[1].content], [undefined, [PROGRAM_CALL]]);
    const chatRun = await runConversation(t, [chat.createTextResponse('ok')], CHAT_SETTINGS, {
      history: result.history,
    });
    assert.doesNotMatch(chatRun.requests[0].text, /caller|container/);
  });
}

test('Anthropic: text in message_start precedes the streamed text', async (t) => {
  const reply = createAnthropicStream({ content: [{ type: 'text', text: 'Low ' }] }, [anthropic.createText('tide')], {
    stop_reason: 'end_turn',
  });
  const { result, getChunks } = await runConversation(t, [reply], ANTHROPIC_SETTINGS);
  assert.deepEqual([result.content, getChunks('stream').join('')], ['Low tide', 'Low tide']);
});

for (const { form, build, stream } of listResponseForms(anthropic)) {
  const settings = { ...ANTHROPIC_SETTINGS, stream };

  test(`Anthropic, ${form}: citations and compaction content are sent back from a saved history`, async (t) => {
    const citations = ['a', 'b'].map((key) => ({ type: 'web_search_result_location', encrypted_index: key }));
    const blocks = [
      {
        start: { type: 'compaction', content: null },
        deltas: ['Earlier ', 'turns'].map((content) => ({ type: 'compaction_delta', content })),
        complete: { type: 'compaction', content: 'Earlier turns' },
      },
      {
        start: { type: 'text', text: '', citations: [] },
        deltas: [
          ...citations.map((citation) => ({ type: 'citations_delta', citation })),
          { type: 'text_delta', text: 'Low tide' },
        ],
        complete: { type: 'text', text: 'Low tide', citations },
      },
    ];
    const { result } = await runConversation(t, [build(blocks)], settings);
    assert.equal(result.content, 'Low tide');
    const { bodies } = await runConversation(t, [ANTHROPIC_OK], settings, { history: cloneViaJson(result.history) });
    assert.deepEqual(
      bodies[0].messages[1].content,
      blocks.map(({ complete }) => complete),
    );
  });

  test(`Anthropic, ${form}: text before a hosted tool is sent back, but is not in the answer`, async (t) => {
    const blocks = [
      anthropic.createText('Searching now.'),
      anthropic.createBlock({ type: 'server_tool_use', id: 'srvtoolu_1', name: 'web_search', input: {} }),
      anthropic.createBlock({ type: 'web_search_tool_result', tool_use_id: 'srvtoolu_1', content: [] }),
      anthropic.createText('Low '),
      anthropic.createText('tide'),
    ];
    const { result } = await runConversation(t, [build(blocks)], settings);
    assert.equal(result.content, 'Low tide');
    const { bodies } = await runConversation(t, [ANTHROPIC_OK], settings, { history: cloneViaJson(result.history) });
    assert.deepEqual(
      bodies[0].messages[1].content,
      blocks.map(({ complete }) => complete),
    );
  });
}

test("Copilot's reasoning_text is reasoning, and is sent back with reasoning_opaque", async (t) => {
  const call = { index: 0, id: 'call_1', type: 'function', function: { name: 'weather', arguments: '{}' } };
  const deltas = [
    { reasoning_text: 'Check ' },
    { reasoning_text: 'first.' },
    { reasoning_opaque: 'c2ln', tool_calls: [call] },
  ];
  const replies = [chat.createStreamedResponse(deltas, { finish: 'tool_calls' }), chat.createTextResponse('ok')];
  const { bodies, getChunks } = await runConversation(t, replies, CHAT_SETTINGS);
  const message = bodies[1].messages.at(-2);
  assert.deepEqual([message.reasoning_text, message.reasoning_opaque], ['Check first.', 'c2ln']);
  assert.deepEqual(getChunks('stream'), ['ok']);
});

const createResponsesItem = (complete) => ({ added: complete, deltas: [], complete });
const RESPONSES_OK = responses.createTextResponse('ok');

for (const { form, build, stream } of listResponseForms(responses)) {
  const settings = { ...RESPONSES_SETTINGS, stream };
  const searchItem = createResponsesItem({ type: 'web_search_call', id: 'ws_1', status: 'completed' });

  test(`Responses, ${form}: a program's in_progress call is executed, and its caller is sent back`, async (t) => {
    const caller = { type: 'program', caller_id: 'prog_1' };
    const call = { ...responses.createToolCall('weather', { city: 'Tartu' }).complete, status: 'in_progress', caller };
    const { executedCalls, bodies } = await runConversation(
      t,
      [build([createResponsesItem(call)]), RESPONSES_OK],
      settings,
    );
    assert.deepEqual(executedCalls, [{ city: 'Tartu' }]);
    assert.deepEqual(bodies[1].input.find(({ type }) => type === 'function_call').caller, caller);
  });

  test(`Responses, ${form}: an mcp_approval_request fails the run without a retry`, async (t) => {
    const item = createResponsesItem({ type: 'mcp_approval_request', id: 'mcpr_1', name: 'erase', arguments: '{}' });
    const { result, requests } = await runConversation(t, [build([responses.createText('One moment.'), item])], {
      ...settings,
      maxRetries: 2,
    });
    assert.deepEqual([result.cause.code, requests.length], ['bad_request', 1]);
    assert.match(result.error, /require_approval/);
  });

  test(`Responses, ${form}: text before a hosted tool is not in the answer`, async (t) => {
    const { result } = await runConversation(
      t,
      [build([responses.createText('Searching now.'), searchItem, responses.createText('Low tide')])],
      settings,
    );
    assert.equal(result.content, 'Low tide');
  });

  test(`Responses, ${form}: text before a hosted tool is the answer if no text follows`, async (t) => {
    const { result } = await runConversation(t, [build([responses.createText('Low tide'), searchItem])], settings);
    assert.equal(result.content, 'Low tide');
  });
}

test('Gemini: text before hosted code execution is not in the answer', async (t) => {
  const parts = [
    gemini.createText('Calculating now.'),
    { executableCode: { language: 'PYTHON', code: 'print(6)' } },
    { codeExecutionResult: { outcome: 'OUTCOME_OK', output: '6' } },
    gemini.createText('Six'),
  ];
  const { result } = await runConversation(t, [gemini.createStreamedResponse(parts)], GEMINI_SETTINGS);
  assert.equal(result.content, 'Six');
});

for (const [model, includesReasoning] of [
  ['gpt-4o-mini', false],
  ['gpt-4.1-2025-04-14', false],
  ['ft:gpt-4.1-nano:harbour::x1', false],
  ['chatgpt-4o-latest', false],
  ['gpt-5', true],
  ['o4-mini', true],
  ['gpt-oss-120b', true],
]) {
  test(`Responses: encrypted reasoning is ${includesReasoning ? '' : 'not '}requested from ${model}`, async (t) => {
    const { bodies } = await runConversation(t, [RESPONSES_OK], { ...RESPONSES_SETTINGS, model });
    assert.deepEqual(bodies[0].include, includesReasoning ? ['reasoning.encrypted_content'] : undefined);
  });
}

const GOOGLE_SEARCH = { extraBody: { tools: [{ googleSearch: {} }] } };

for (const [description, config, expected] of [
  ['hosted tools and functions', GOOGLE_SEARCH, true],
  ['both and a toolChoice', { ...GOOGLE_SEARCH, toolChoice: 'auto' }, true],
  ['only functions', {}, undefined],
  ['only hosted tools', { ...GOOGLE_SEARCH, tools: [] }, undefined],
  ['Gemini 2.5', { ...GOOGLE_SEARCH, model: 'gemini-2.5-flash' }, undefined],
]) {
  test(`Gemini: includeServerSideToolInvocations is ${expected} with ${description}`, async (t) => {
    const { bodies } = await runConversation(t, [gemini.createTextResponse('ok')], { ...GEMINI_SETTINGS, ...config });
    assert.equal(bodies[0].toolConfig?.includeServerSideToolInvocations, expected);
  });
}
