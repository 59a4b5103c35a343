// OpenAI Responses API responses for `startModelServer`.
// An item is `{ added, deltas, complete }`: `added` and `deltas` are its streamed form, and `complete` its final form.
import { createJsonReply, formatTypedSse } from './server.mjs';

export const USAGE = { input_tokens: 10, output_tokens: 5, total_tokens: 15 };

export const formatEvent = formatTypedSse;

let lastItemId = 0;

const createItem = (complete, initialFields, deltas) => ({
  added: { ...complete, ...initialFields },
  deltas,
  complete,
});

export const createMessage = (chunks, fields) =>
  createItem(
    {
      type: 'message',
      id: `msg_${++lastItemId}`,
      role: 'assistant',
      status: 'completed',
      content: [{ type: 'output_text', text: chunks.join(''), annotations: [] }],
      ...fields,
    },
    { status: 'in_progress', content: [] },
    chunks.map((delta) => ['response.output_text.delta', { content_index: 0, delta }]),
  );

export const createText = (...chunks) => createMessage(chunks);

export const createThinking = (summary, encryptedContent) =>
  createItem(
    {
      type: 'reasoning',
      id: `rs_${++lastItemId}`,
      summary: summary ? [{ type: 'summary_text', text: summary }] : [],
      ...(encryptedContent && { encrypted_content: encryptedContent }),
    },
    { summary: [], encrypted_content: encryptedContent?.slice(0, 2) },
    summary ? [['response.reasoning_summary_text.delta', { summary_index: 0, delta: summary }]] : [],
  );

export function createToolCall(name, args = {}, id = `call_${++lastItemId}`) {
  const delta = typeof args === 'string' ? args : JSON.stringify(args);
  return createItem(
    { type: 'function_call', id: `fc_${++lastItemId}`, call_id: id, name, arguments: delta, status: 'completed' },
    { status: 'in_progress', arguments: '' },
    [['response.function_call_arguments.delta', { delta }]],
  );
}

const createResponseBody = (items, fields) => ({
  object: 'response',
  status: 'completed',
  output: items.map((item) => item.complete),
  usage: USAGE,
  ...fields,
});

/** `fields` are merged into the terminal event's response. `fields.status` determines that event's type. */
export function createStreamedResponse(items, fields) {
  const chunks = [formatEvent('response.created', { response: { status: 'in_progress', output: [] } })];
  for (const [output_index, { added, deltas, complete }] of items.entries()) {
    chunks.push(formatEvent('response.output_item.added', { output_index, item: added }));
    for (const [type, delta] of deltas) chunks.push(formatEvent(type, { output_index, item_id: added.id, ...delta }));
    if (complete) chunks.push(formatEvent('response.output_item.done', { output_index, item: complete }));
  }
  chunks.push(
    formatEvent(`response.${fields?.status ?? 'completed'}`, { response: createResponseBody(items, fields) }),
  );
  return { chunks };
}

/** Creates the non-streamed equivalent of `createStreamedResponse`. */
export const createJsonResponse = (items, fields) => createJsonReply(200, createResponseBody(items, fields));

/** Creates a streamed response with one text delta for each of `chunks`. */
export const createTextResponse = (...chunks) => createStreamedResponse([createText(...chunks)]);

/** Creates a streamed response with one tool call for each `[name, args]`. */
export const createToolCallResponse = (...calls) =>
  createStreamedResponse(calls.map(([name, args]) => createToolCall(name, args)));
