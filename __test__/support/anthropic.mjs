// Anthropic Messages responses for `startModelServer`.
// A block is `{ start, deltas, complete }`: `start` and `deltas` are its streamed form, and `complete` its final form.
import { createJsonReply, formatTypedSse } from './server.mjs';

export const USAGE = { input_tokens: 10, output_tokens: 5 };

export const formatEvent = formatTypedSse;

export const createText = (...chunks) => ({
  start: { type: 'text', text: '' },
  deltas: chunks.map((text) => ({ type: 'text_delta', text })),
  complete: { type: 'text', text: chunks.join('') },
});

export function createThinking(thinking, signature) {
  const deltas = [];
  if (thinking) deltas.push({ type: 'thinking_delta', thinking });
  if (signature) deltas.push({ type: 'signature_delta', signature });
  return {
    start: { type: 'thinking', thinking: '', signature: '' },
    deltas,
    complete: { type: 'thinking', thinking, signature: signature ?? '' },
  };
}

/** Creates a block that has no deltas. */
export const createBlock = (complete) => ({ start: complete, deltas: [], complete });

let lastCallId = 0;

export const createToolCall = (name, args = {}, id = `toolu_${++lastCallId}`) => ({
  start: { type: 'tool_use', id, name, input: {} },
  deltas: [{ type: 'input_json_delta', partial_json: typeof args === 'string' ? args : JSON.stringify(args) }],
  complete: { type: 'tool_use', id, name, input: args },
});

const inferStopReason = (blocks) => (blocks.some(({ start }) => start.type === 'tool_use') ? 'tool_use' : 'end_turn');

export const createStreamedResponse = (blocks, { stop = inferStopReason(blocks), usage = USAGE } = {}) => ({
  chunks: [
    formatEvent('message_start', {
      message: { role: 'assistant', content: [], usage: { ...usage, output_tokens: 1 } },
    }),
    ...blocks.flatMap(({ start, deltas }, index) => [
      formatEvent('content_block_start', { index, content_block: start }),
      ...deltas.map((delta) => formatEvent('content_block_delta', { index, delta })),
      formatEvent('content_block_stop', { index }),
    ]),
    formatEvent('message_delta', { delta: { stop_reason: stop }, usage: { output_tokens: usage.output_tokens } }),
    formatEvent('message_stop'),
  ],
});

/** Creates the non-streamed equivalent of `createStreamedResponse`. */
export const createJsonResponse = (blocks, { stop = inferStopReason(blocks), usage = USAGE } = {}) =>
  createJsonReply(200, {
    type: 'message',
    role: 'assistant',
    content: blocks.map((block) => block.complete),
    stop_reason: stop,
    usage,
  });

/** Creates a streamed response with one text delta for each of `chunks`. */
export const createTextResponse = (...chunks) => createStreamedResponse([createText(...chunks)]);

/** Creates a streamed response with one tool call for each `[name, args]`. */
export const createToolCallResponse = (...calls) =>
  createStreamedResponse(calls.map(([name, args]) => createToolCall(name, args)));
