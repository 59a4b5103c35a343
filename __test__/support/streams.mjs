// Stream events for each protocol, for tests of fragmented, truncated and failing streams.
import { createJsonReply, formatSse, startModelServer } from './server.mjs';

const createChatChunk = (delta, finish_reason = null) => ({ choices: [{ index: 0, delta, finish_reason }] });
const createGeminiChunk = (parts, finishReason) => ({
  candidates: [{ content: { role: 'model', parts }, finishReason }],
});
const createAnthropicStopEvents = (stop_reason) => [
  { type: 'content_block_stop', index: 0 },
  { type: 'message_delta', delta: { stop_reason } },
  { type: 'message_stop' },
];
const createIncompleteEvents = (reason) => [
  { type: 'response.incomplete', response: { status: 'incomplete', incomplete_details: { reason } } },
];

/** `createCallEvents(args)` returns a complete call to the tool `act`. `args` is JSON text, which may be invalid. */
export const PROTOCOLS = [
  {
    provider: 'openai-compatible',
    startEvents: [createChatChunk({ role: 'assistant' })],
    createTextEvent: (content) => createChatChunk({ content }),
    createCallEvents: (args) => [
      createChatChunk({ tool_calls: [{ index: 0, id: 'call_1', function: { name: 'act', arguments: args } }] }),
    ],
    endEvents: [createChatChunk({}, 'stop'), '[DONE]'],
    filteredEvents: [createChatChunk({}, 'content_filter'), '[DONE]'],
    truncatedEvents: [createChatChunk({}, 'length'), '[DONE]'],
    overloadedEvent: { error: { message: 'Overloaded', type: 'server_error', code: null } },
    createJsonBody: (content) => ({ choices: [{ message: { role: 'assistant', content }, finish_reason: 'stop' }] }),
  },
  {
    provider: 'anthropic',
    startEvents: [
      { type: 'message_start', message: { role: 'assistant' } },
      { type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } },
    ],
    createTextEvent: (text) => ({ type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text } }),
    createCallEvents: (partial_json) => [
      { type: 'content_block_start', index: 1, content_block: { type: 'tool_use', id: 't1', name: 'act', input: {} } },
      { type: 'content_block_delta', index: 1, delta: { type: 'input_json_delta', partial_json } },
      { type: 'content_block_stop', index: 1 },
    ],
    endEvents: createAnthropicStopEvents('end_turn'),
    filteredEvents: createAnthropicStopEvents('refusal'),
    truncatedEvents: createAnthropicStopEvents('max_tokens'),
    overloadedEvent: { type: 'error', error: { type: 'overloaded_error', message: 'Overloaded' } },
    createJsonBody: (text) => ({ type: 'message', content: [{ type: 'text', text }], stop_reason: 'end_turn' }),
  },
  {
    provider: 'openai-responses',
    startEvents: [{ type: 'response.created', response: { status: 'in_progress' } }],
    createTextEvent: (delta) => ({ type: 'response.output_text.delta', output_index: 0, delta }),
    createCallEvents: (args) => [
      {
        type: 'response.output_item.done',
        output_index: 1,
        item: { type: 'function_call', call_id: 'call_1', name: 'act', arguments: args, status: 'completed' },
      },
    ],
    endEvents: [{ type: 'response.completed', response: { status: 'completed', output: [] } }],
    filteredEvents: createIncompleteEvents('content_filter'),
    truncatedEvents: createIncompleteEvents('max_output_tokens'),
    overloadedEvent: {
      type: 'response.failed',
      response: { status: 'failed', error: { code: 'server_error', message: 'Overloaded' } },
    },
    createJsonBody: (text) => ({
      status: 'completed',
      output: [{ type: 'message', role: 'assistant', content: [{ type: 'output_text', text }] }],
    }),
  },
  {
    provider: 'gemini',
    startEvents: [createGeminiChunk([])],
    createTextEvent: (text) => createGeminiChunk([{ text }]),
    createCallEvents: (args) => [
      JSON.stringify(createGeminiChunk([{ functionCall: { name: 'act', args: 0 } }])).replace('0', () => args),
    ],
    endEvents: [createGeminiChunk([], 'STOP')],
    filteredEvents: [createGeminiChunk([], 'SAFETY')],
    truncatedEvents: [createGeminiChunk([], 'MAX_TOKENS')],
    overloadedEvent: { error: { code: 503, message: 'Overloaded', status: 'UNAVAILABLE' } },
    createJsonBody: (text) => createGeminiChunk([{ text }], 'STOP'),
  },
];

/** Creates a reply from events and arrays of events. */
export const createEventStream = (...events) => ({ chunks: events.flat().map(formatSse) });

export const createTextStream = (protocol, ...chunks) =>
  createEventStream(protocol.startEvents, chunks.map(protocol.createTextEvent), protocol.endEvents);

/** Calls `startModelServer`, and sets the protocol's `provider` in its `settings`. */
export async function startProtocolServer(t, { provider }, replies) {
  const server = await startModelServer(t, replies);
  return { ...server, settings: { ...server.settings, provider } };
}

/** Creates an error reply with a retry delay of 0 ms. */
export const createErrorReply = (status, message = 'No.', headers = {}) =>
  createJsonReply(status, { error: { message } }, { 'retry-after-ms': '0', ...headers });
