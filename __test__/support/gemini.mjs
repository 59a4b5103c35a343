// Gemini responses for `startModelServer`.
import { createJsonReply } from './server.mjs';

export const USAGE = { promptTokenCount: 10, candidatesTokenCount: 5, totalTokenCount: 15 };

export const formatEvent = (data) => `data: ${JSON.stringify(data)}\r\n\r\n`;

export const createResponseBody = (parts, finishReason, usageMetadata) => ({
  candidates: [{ content: { role: 'model', parts }, finishReason }],
  usageMetadata,
});

export const createText = (text) => ({ text });

export const createToolCall = (name, args = {}, id) => ({ functionCall: { name, args, ...(id && { id }) } });

/** Creates a response with one event for each of `parts`, and a final event with the finish reason. */
export function createStreamedResponse(parts, { finish = 'STOP', usage = USAGE } = {}) {
  const bodies = parts.map((part) => createResponseBody([part]));
  bodies.push(createResponseBody([createText('')], finish, usage));
  return { chunks: bodies.map(formatEvent) };
}

/** Creates the non-streamed equivalent of `createStreamedResponse`. */
export const createJsonResponse = (parts, { finish = 'STOP', usage = USAGE } = {}) =>
  createJsonReply(200, createResponseBody(parts, finish, usage));

/** Creates a streamed response with one text event for each of `chunks`. */
export const createTextResponse = (...chunks) => createStreamedResponse(chunks.map(createText));

/** Creates a streamed response with one tool call for each `[name, args]`. */
export const createToolCallResponse = (...calls) =>
  createStreamedResponse(calls.map(([name, args]) => createToolCall(name, args)));
