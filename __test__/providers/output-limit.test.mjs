// Some servers close a truncated call's arguments and report a normal stop. Only the token count indicates this.
import assert from 'node:assert/strict';
import { test } from 'node:test';

import * as anthropic from '../support/anthropic.mjs';
import * as chat from '../support/chat.mjs';
import {
  ANTHROPIC_SETTINGS,
  CHAT_SETTINGS,
  GEMINI_SETTINGS,
  RESPONSES_SETTINGS,
  createChatCompletion,
  listResponseForms,
  runConversation,
} from '../support/conversation.mjs';
import * as gemini from '../support/gemini.mjs';
import { createSpySuite, getOutcome, runOnce } from '../support/outcomes.mjs';
import * as responses from '../support/responses.mjs';
import { createErrorReply } from '../support/streams.mjs';
import { FINISH_PART, createScriptedProvider, createTextPart } from './support.mjs';

const MAX_TOKENS = 48;
const OSLO = { city: 'Oslo' };

const createChatUsage = (completion_tokens) => ({ prompt_tokens: 10, completion_tokens });
const createInputOutputUsage = (output_tokens) => ({ input_tokens: 10, output_tokens });
const createGeminiUsage = (candidatesTokenCount) => ({ promptTokenCount: 10, candidatesTokenCount });

/** Chat Completions builders with the same signatures as those of the other protocols. */
const chatBuilders = {
  createTextResponse: chat.createTextResponse,
  createToolCall: (name, args = {}) => ({ function: { name, arguments: JSON.stringify(args) } }),
  createStreamedResponse: (tool_calls, options) => chat.createStreamedResponse([{ tool_calls }], options),
  createJsonResponse: (tool_calls, options) => createChatCompletion({ tool_calls }, options),
};

function createChatCallResponse(completionTokens) {
  const usage = createChatUsage(completionTokens);
  return chatBuilders.createStreamedResponse([chatBuilders.createToolCall('weather')], { usage });
}

for (const [protocolName, protocolSettings, builders, createUsage] of [
  ['Chat Completions', CHAT_SETTINGS, chatBuilders, createChatUsage],
  ['Anthropic', ANTHROPIC_SETTINGS, anthropic, createInputOutputUsage],
  ['Responses', RESPONSES_SETTINGS, responses, createInputOutputUsage],
  ['Gemini', GEMINI_SETTINGS, gemini, createGeminiUsage],
]) {
  const okResponse = builders.createTextResponse('ok');

  for (const { form, build, stream } of listResponseForms(builders)) {
    const settings = { ...protocolSettings, stream, maxTokens: MAX_TOKENS };
    const createCallResponse = (completionTokens, ...argumentsList) => {
      const calls = argumentsList.map((args) => builders.createToolCall('weather', args));
      return build(calls, { usage: createUsage(completionTokens) });
    };

    test(`${protocolName}, ${form}: no call runs at maxTokens, and the model can repeat the call`, async (t) => {
      const replies = [createCallResponse(MAX_TOKENS, { city: 'Rome' }, {}), createCallResponse(20, OSLO), okResponse];
      const { result, executedCalls, requests } = await runConversation(t, replies, settings);
      assert.deepEqual([executedCalls, result.content], [[OSLO], 'ok']);
      const successFlags = result.toolCalls.map(({ output }) => output.success);
      assert.deepEqual(successFlags, [false, false, true]);
      assert.equal(requests[1].text.match(/output limit/g).length, 2);
    });

    test(`${protocolName}, ${form}: a call runs at one token below maxTokens`, async (t) => {
      const replies = [createCallResponse(MAX_TOKENS - 1, OSLO), okResponse];
      const { executedCalls } = await runConversation(t, replies, settings);
      assert.deepEqual(executedCalls, [OSLO]);
    });
  }
}

for (const [completionTokens, expectedCalls] of [
  [MAX_TOKENS, []],
  [MAX_TOKENS - 1, [{}]],
]) {
  test(`custom provider: ${expectedCalls.length} calls run at ${completionTokens} of ${MAX_TOKENS} tokens`, async () => {
    const finishPart = { ...FINISH_PART, reason: 'tool_calls', usage: createChatUsage(completionTokens) };
    const provider = createScriptedProvider(
      [{ type: 'tool_call', name: 'act', arguments: '{}' }, finishPart],
      [createTextPart('ok'), FINISH_PART],
    );
    const { executedCalls, tools } = createSpySuite();
    const result = await runOnce({ provider, tools, maxTokens: MAX_TOKENS });
    assert.deepEqual([executedCalls, getOutcome(result)], [expectedCalls, { content: 'ok' }]);
  });
}

test('Gemini thought tokens count toward the output limit', async (t) => {
  const usage = { ...createGeminiUsage(8), thoughtsTokenCount: MAX_TOKENS - 8 };
  const replies = [
    gemini.createStreamedResponse([gemini.createToolCall('weather')], { usage }),
    gemini.createTextResponse('ok'),
  ];
  const { executedCalls } = await runConversation(t, replies, { ...GEMINI_SETTINGS, maxTokens: MAX_TOKENS });
  assert.deepEqual(executedCalls, []);
});

test('a call runs if the server ignored maxTokens and exceeded it', async (t) => {
  const replies = [createChatCallResponse(MAX_TOKENS * 2), chat.createTextResponse('ok')];
  const { executedCalls } = await runConversation(t, replies, { ...CHAT_SETTINGS, maxTokens: MAX_TOKENS });
  assert.deepEqual(executedCalls, [{}]);
});

test('a text response with the finish reason stop is complete at maxTokens', async (t) => {
  const reply = chat.createStreamedResponse([{ content: 'ok' }], { usage: createChatUsage(MAX_TOKENS) });
  const { result } = await runConversation(t, [reply], { ...CHAT_SETTINGS, maxTokens: MAX_TOKENS });
  assert.deepEqual(getOutcome(result), { content: 'ok' });
});

test("no call runs at a fallback's own maxTokens", async (t) => {
  const replies = [createErrorReply(503), createChatCallResponse(32), chat.createTextResponse('ok')];
  const settings = { ...CHAT_SETTINGS, maxTokens: MAX_TOKENS, fallbacks: [{ model: 'fallback', maxTokens: 32 }] };
  const { result, executedCalls } = await runConversation(t, replies, settings);
  assert.deepEqual([executedCalls, result.content], [[], 'ok']);
});

test('no call runs at an output limit that `budget` lowered', async (t) => {
  const replyAtLimit = ({ body }) => createChatCallResponse(body.max_tokens);
  const settings = { ...CHAT_SETTINGS, maxTokens: 4000, budget: { tokens: 500 } };
  const { result, executedCalls, requests } = await runConversation(t, [replyAtLimit], settings);
  assert.deepEqual([executedCalls, result.status, requests.length], [[], 'budget_exceeded', 1]);
});

for (const [name, settings, builders, limitField, createUsage] of [
  ["Anthropic's default", ANTHROPIC_SETTINGS, anthropic, 'max_tokens', createInputOutputUsage],
  [
    'the Responses minimum',
    { ...RESPONSES_SETTINGS, maxTokens: 8 },
    responses,
    'max_output_tokens',
    createInputOutputUsage,
  ],
  ['from extraBody', { ...CHAT_SETTINGS, extraBody: { max_tokens: 32 } }, chatBuilders, 'max_tokens', createChatUsage],
]) {
  test(`no call runs at the output limit in the request body, if that is ${name}`, async (t) => {
    const replyAtLimit = ({ body }) =>
      builders.createStreamedResponse([builders.createToolCall('weather')], { usage: createUsage(body[limitField]) });
    const replies = [replyAtLimit, builders.createTextResponse('ok')];
    const { result, executedCalls } = await runConversation(t, replies, settings);
    assert.deepEqual([executedCalls, result.content], [[], 'ok']);
  });
}
