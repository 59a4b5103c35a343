// Chat Completions responses for `startModelServer`.
import { formatSse } from './server.mjs';

export const DONE_EVENT = formatSse('[DONE]');
export const USAGE = { prompt_tokens: 10, completion_tokens: 5, total_tokens: 15 };

export const formatDelta = (fields, finishReason = null) =>
  formatSse({ choices: [{ index: 0, delta: fields, finish_reason: finishReason }] });

export function createStreamedResponse(deltas, { finish = 'stop', usage = USAGE } = {}) {
  const chunks = deltas.map((fields) => formatDelta(fields));
  chunks.push(formatDelta({}, finish));
  if (usage) chunks.push(formatSse({ choices: [], usage }));
  chunks.push(DONE_EVENT);
  return { chunks };
}

/** Creates a streamed response with one text delta for each of `chunks`. */
export const createTextResponse = (...chunks) => createStreamedResponse(chunks.map((content) => ({ content })));

let lastCallId = 0;

/** Creates a streamed response with one tool call for each `[name, args]`. */
export function createToolCallResponse(...calls) {
  const deltas = calls.map(([name, args = {}], index) => ({
    tool_calls: [
      {
        index,
        id: `call_${++lastCallId}`,
        type: 'function',
        function: { name, arguments: typeof args === 'string' ? args : JSON.stringify(args) },
      },
    ],
  }));
  return createStreamedResponse(deltas, { finish: 'tool_calls' });
}
