// Policies, tools and observers for the tests of governed runs.
import { allow } from 'coderun-agent';
import { createScriptedAgent, createSpyTool } from './scripted.mjs';

export const ALLOW_ALL = { toolPolicy: () => allow('any tool'), handoffPolicy: () => allow('any handoff') };

export const createUsage = (promptTokens, completionTokens) => ({
  prompt_tokens: promptTokens,
  completion_tokens: completionTokens,
  total_tokens: promptTokens + completionTokens,
});

/** Calls `createScriptedAgent` with the default name `Clerk`. */
export const createClerkAgent = (script, config) => createScriptedAgent(script, { name: 'Clerk', ...config });

/** Creates a scripted reply with one tool call for each name or `[name, args, id]`. `id` defaults to the name. */
export const createNamedCallReply = (...calls) => ({
  toolCalls: calls.map((call) => {
    const [name, args = {}, id = name] = [call].flat();
    return { name, args, id };
  }),
});

/** Calls `createSpyTool` with a schema that accepts any object. */
export function createGovernedSpy(name, execute = () => `${name} done`, traits = {}) {
  const [tool, executedCalls] = createSpyTool(name, { parameters: { type: 'object' }, execute, ...traits });
  return { tool, executedCalls };
}

export const createStubTool = (name, execute, traits) => createGovernedSpy(name, execute, traits).tool;

/** Formats each message as one line: `user: Hi`, `assistant calls a, b` or `tool a: done`. */
export const summarizeMessages = (messages) =>
  messages.map(({ role, content, tool_calls: calls, tool_call_id: id }) => {
    if (calls) return `${role} calls ${calls.map((call) => call.id).join(', ')}`;
    return id ? `${role} ${id}: ${content}` : `${role}: ${content}`;
  });

/** Returns a `record` option whose sink appends to `records`. */
export function createRecordCollector(options = {}) {
  const records = [];
  return { records, record: { sink: (record) => records.push(record), ...options } };
}

/** Returns a `logger` option that appends to `logEvents`. */
export function createCapturingLogger() {
  const logEvents = [];
  return { logEvents, logger: { log: (event) => logEvents.push(event) } };
}

/** Mocks `process.emitWarning` during test `t`. Returns a function that lists the warnings. */
export function captureWarnings(t) {
  const { mock } = t.mock.method(process, 'emitWarning', () => {});
  return () => mock.calls.map((call) => call.arguments[0]);
}

/** Returns `history` without the compaction summary, which is stored in one message's `provider_data`. */
export const removeSummary = (history) =>
  history.map(({ provider_data: providerData = {}, ...message }) => {
    const { summary: _summary, ...otherData } = providerData;
    return Object.keys(otherData).length > 1 ? { ...message, provider_data: otherData } : message;
  });
