// Starts a run in the core and converts its result. Every entry point calls `launchRun`.
import { configureAddon } from '../native/addon.ts';
import { toError, type NativeError } from '../native/errors.ts';
import { Task } from '../native/task.ts';
import type { CompiledAgent, Definition } from '../agent/definition.ts';
import { ConfigError } from '../errors.ts';
import { resolvePromptImage } from '../tool/images.ts';
import { isolateLogger, isolateErrors } from '../listeners.ts';
import { normalizeOptionAliases } from '../agent/model.ts';
import { describeValue } from '../validation/rules.ts';
import type { AgentEvent, AgentInterface, RunFacts, RunInput, RunOptions, RunResult } from '../types/agent.ts';
import type { RunStatus } from '../types/generated/core.ts';
import type { RecordOptions, RunRecord } from '../types/record.ts';

export interface NativeResult extends Omit<RunFacts, 'lastAgent'> {
  status: RunStatus;
  structuredOutput?: unknown;
  lastAgent: string;
  error?: NativeError;
  record?: RunRecord;
  /** Set only by a replay. */
  divergence?: unknown;
}

/** The options in which an entry point differs from `agent.run`. */
export interface LaunchOptions {
  governed?: boolean;
  maxTurns?: number | undefined;
  /** An event listener called in addition to `onEvent`. */
  consume?: (event: AgentEvent) => void;
  /** The recording to replay, and a callback that receives the first divergence from it. */
  replay?: { recording: unknown; onDivergence(divergence: unknown): void };
}

export interface LaunchedRun {
  task: Task;
  compiled: CompiledAgent;
  /** Rejects only for invalid configuration or an internal error. */
  result: Promise<RunResult>;
}

/** `options` must have passed `checkOptions`. */
export function launchRun(
  definition: Definition,
  input: RunInput,
  options: RunOptions,
  launchOptions: LaunchOptions = {},
): LaunchedRun {
  if (typeof input !== 'string' && !Array.isArray(input)) {
    throw new ConfigError(`\`input\` must be a string or an array of history items; received ${describeValue(input)}.`);
  }
  const { history, images, signal, onEvent, context, logger, record, ...overrides } = {
    ...definition.runDefaults,
    ...options,
  };
  const compiled = definition.getCompiled(
    Object.keys(overrides).length > 0 ? normalizeOptionAliases(overrides) : undefined,
  );
  const listener = onEvent && isolateErrors('onEvent', onEvent);
  const { consume, replay } = launchOptions;
  const emitEvent = (event: AgentEvent) => {
    if (event.type === 'state_changed') definition.onStateChange(event);
    listener?.(event);
    consume?.(event);
  };
  const spec = {
    prompt: typeof input === 'string' ? input : undefined,
    governed: launchOptions.governed,
    maxTurns: launchOptions.maxTurns,
    listening: Boolean(listener ?? consume),
    logging: Boolean(logger),
    aborted: signal?.aborted,
    record: record && { includePromptText: record.includePromptText, replayable: record.replayable },
  };
  const imageUrls = images?.map(resolvePromptImage);
  const historyItems = typeof input === 'string' ? history : [...(history ?? []), ...input];

  const task = new Task<NativeResult>(
    { callbacks: compiled.callbacks, context, signal, onEvent: emitEvent, logger: logger && isolateLogger(logger) },
    (port, id) =>
      configureAddon(() => {
        if (replay) port.replay(id, compiled.handle, JSON.stringify(spec), JSON.stringify(replay.recording));
        else
          port.run(id, compiled.handle, JSON.stringify(spec), historyItems && JSON.stringify(historyItems), imageUrls);
      }),
  );
  const result = task.outcome.then(async (outcome) => {
    if ('error' in outcome) throw toError(outcome.error, task);
    // The core has only the JSON form of the output that a Standard Schema parsed.
    if ('structuredOutput' in outcome.value && task.parsedValues.has('output'))
      outcome.value.structuredOutput = task.parsedValues.get('output');
    const runResult = toRunResult(outcome.value, task as Task, compiled.agentsByName, definition.agent);
    replay?.onDivergence(outcome.value.divergence);
    if (record && outcome.value.record) await deliverRecord(outcome.value.record, record, context);
    if (runResult.cause instanceof ConfigError) throw runResult.cause;
    emitEvent({ type: 'done', status: runResult.status, result: runResult });
    return runResult;
  });
  return { task: task as Task, compiled, result };
}

export function toRunResult(
  native: NativeResult,
  task: Task,
  agentsByName: Map<string, AgentInterface>,
  agent: AgentInterface,
): RunResult {
  const { status, content, thinking, toolCalls, usage, history, iterations, error } = native;
  const lastAgent = agentsByName.get(native.lastAgent) ?? agent;
  const commonFields = { success: !error, status, content, thinking, toolCalls, usage, history, iterations, lastAgent };
  if (!error) return { ...commonFields, structuredOutput: native.structuredOutput } as RunResult;
  const result = { ...commonFields, error: error.message, cause: toError(error, task) };
  // Not enumerable, so that logging the error does not print the conversation.
  Object.defineProperty(result.cause, 'result', { value: result });
  return result as RunResult;
}

/** Passes `record` to the sink. If `contextRedactor` throws, the record is delivered without `context`. */
async function deliverRecord(record: RunRecord, options: RecordOptions, context: unknown): Promise<void> {
  if (options.metadata) record.metadata = options.metadata;
  if (options.contextRedactor) {
    const redactContext = isolateErrors('contextRedactor', async () => {
      record.context = await options.contextRedactor?.(context);
    });
    await redactContext(undefined);
  }
  const callSink = isolateErrors('The record sink', () => options.sink(record));
  await callSink(undefined);
}
