// Agents on a scripted model, with shared tools and assertions.
import assert from 'node:assert/strict';
import { createAgent, tool } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { cloneViaJson, filterByType } from './objects.mjs';

export const DENIAL_MESSAGE = 'Permission denied by user. Do NOT retry calling this tool.';

/** Returns an agent whose model follows `script`, and the `requests` that the model receives. */
export function createScriptedAgent(script, config) {
  const model = scriptedModel(script);
  return { agent: createAgent({ provider: model, ...config }), requests: model.requests };
}

/** Runs a new scripted agent once. Returns the agent, its model requests, its events and the result. */
export async function runScriptedAgent(script, config, options) {
  const { agent, requests } = createScriptedAgent(script, config);
  const events = [];
  const result = await agent.run('Go.', { onEvent: (event) => events.push(event), ...options });
  return { agent, requests, events, result };
}

/** Creates a scripted reply with one tool call for each `[name, args, id]`. */
export const createCallReply = (...calls) => ({
  toolCalls: calls.map(([name, args = {}, id]) => ({ name, args, id })),
});

/** Returns `[tool, executedCalls]`. The tool appends each call's arguments to `executedCalls`. */
export function createSpyTool(name, { execute = () => `${name} ran`, ...config } = {}) {
  const executedCalls = [];
  function recordAndExecute(args, context) {
    executedCalls.push(args);
    return execute(args, context);
  }
  return [tool({ name, ...config, execute: recordAndExecute }), executedCalls];
}

/** Returns a function that throws `error`. */
export const createThrower = (error) => () => {
  throw error;
};

export const getStreamChunks = (events) => filterByType(events, 'stream').map(({ chunk }) => chunk);

/** Returns the content of each tool message. */
export const getToolMessages = (messages) =>
  messages.filter(({ role }) => role === 'tool').map(({ content }) => content);

/** Asserts that `history` is plain JSON, has exactly one result after each call, and can start another run. */
export async function assertValidHistory(history) {
  assert.deepEqual(cloneViaJson(history), history);
  const pendingCallIds = [];
  for (const message of history) {
    if (message.role === 'tool') assert.equal(message.tool_call_id, pendingCallIds.shift());
    else assert.deepEqual(pendingCallIds, []);
    for (const { id } of message.tool_calls ?? []) pendingCallIds.push(id);
  }
  assert.deepEqual(pendingCallIds, []);
  const { result, requests } = await runScriptedAgent(['Resumed.'], {}, { history });
  assert.equal(result.content, 'Resumed.');
  assert.deepEqual(requests[0].messages, [...history, { role: 'user', content: 'Go.' }]);
}
