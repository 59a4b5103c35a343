// Runs an agent with one tool against a scripted endpoint, in each protocol.
import { createAgent } from 'coderun-agent';
import * as anthropic from './anthropic.mjs';
import * as chat from './chat.mjs';
import * as gemini from './gemini.mjs';
import { filterByType } from './objects.mjs';
import * as responses from './responses.mjs';
import { createSpyTool } from './scripted.mjs';
import { createJsonReply, startModelServer } from './server.mjs';

export const CHAT_SETTINGS = { provider: 'openai-compatible', model: 'test-model' };
export const ANTHROPIC_SETTINGS = { provider: 'anthropic', model: 'claude-sonnet-4-5' };
export const RESPONSES_SETTINGS = { provider: 'openai', model: 'gpt-5' };
export const GEMINI_SETTINGS = { provider: 'gemini', model: 'gemini-3-pro' };

/** Each protocol's settings, its response builders, and the request field that holds the messages. */
export const PROTOCOLS = [
  { name: 'Chat Completions', settings: CHAT_SETTINGS, builders: chat, messagesField: 'messages' },
  { name: 'Anthropic', settings: ANTHROPIC_SETTINGS, builders: anthropic, messagesField: 'messages' },
  { name: 'Responses', settings: RESPONSES_SETTINGS, builders: responses, messagesField: 'input' },
  { name: 'Gemini', settings: GEMINI_SETTINGS, builders: gemini, messagesField: 'contents' },
];

export const CITY_SCHEMA = { type: 'object', properties: { city: { type: 'string' } } };

/** Creates a non-streamed Chat Completions response. */
export const createChatCompletion = (message, { finish = 'stop', usage = chat.USAGE } = {}) =>
  createJsonReply(200, {
    choices: [{ index: 0, message: { role: 'assistant', ...message }, finish_reason: finish }],
    usage,
  });

/** Lists a protocol's streamed and non-streamed builders, each with the `stream` setting that requests it. */
export const listResponseForms = (builders) => [
  { form: 'streamed', build: builders.createStreamedResponse, stream: true },
  { form: 'non-streamed', build: builders.createJsonResponse, stream: false },
];

/** Runs the agent once. `executedCalls` has the arguments of each `weather` call, and `bodies` each request's body. */
export async function runConversation(
  t,
  replies,
  settings,
  { input = 'Hi', executeWeather = () => 'sunny', ...options } = {},
) {
  const { origin, requests } = await startModelServer(t, replies);
  const events = [];
  const [weatherTool, executedCalls] = createSpyTool('weather', {
    description: 'Looks up the weather.',
    parameters: CITY_SCHEMA,
    execute: (args) => executeWeather(args),
  });
  const agent = createAgent({ baseurl: origin, maxRetries: 0, tools: [weatherTool], ...settings });
  const result = await agent.run(input, { onEvent: (event) => events.push(event), ...options });
  const getChunks = (type) => filterByType(events, type).map((event) => event.chunk);
  return { result, executedCalls, getChunks, requests, bodies: requests.map((request) => request.body) };
}

/** Returns `[status]`, or `[status, code]` for a failed run. */
export const getStatusAndCode = (result) => (result.success ? [result.status] : [result.status, result.cause.code]);
