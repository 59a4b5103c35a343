// The state shared by all views of one runtime: its native handle, callbacks and listeners.
import { Agent } from '../agent/agent.ts';
import { configureAddon, type RuntimeHandle } from '../native/addon.ts';
import { getErrorMessage, type NativeError } from '../native/errors.ts';
import { Task, registerCallback, type Call, type Callbacks } from '../native/task.ts';
import { createRunContext, type NativeCall } from '../native/context.ts';
import { getDefinition } from '../agent/definition.ts';
import { ConfigError } from '../errors.ts';
import { isObject } from '../json.ts';
import { isolateLogger } from '../listeners.ts';
import { normalizeOptionAliases } from '../agent/model.ts';
import { registerPlaybookCallbacks } from './playbooks.ts';
import { toRuntimeResult, type NativeOutcome, type NativeUpdate } from './results.ts';
import { toStructuredToolOutput } from './request.ts';
import { describeValue } from '../validation/rules.ts';
import type { Logger } from '../types/log.ts';
import type { LifecycleEvent, Principal, RuntimeConfig, RuntimeResult, ToolSession } from '../types/runtime.ts';

export interface CallOptions {
  context?: unknown;
  onUpdate?(update: NativeUpdate): void;
  onNotice?(notice: RecoveryNotice): void;
}

export type RecoveryNotice =
  { skipped: NativeError } | { contextRequired: { tenantId: string; userId: string | null; runId: string } };

/** The identity on whose behalf an operation runs. */
export interface Caller {
  principal: Principal;
  /** Set only for an untrusted client: whether it receives error details. */
  clientExposesErrors?: boolean | undefined;
}

export class Connection {
  readonly listeners: Set<(event: LifecycleEvent) => unknown> = new Set();
  readonly opened: Promise<unknown>;
  readonly agentNames: readonly string[];
  readonly #callbacks: Callbacks = new Map();
  /** One map for each item of `agents`, since two items may hand off to different agents with the same name. */
  readonly #handoffTargets = new Map<string | null, Map<string, Agent>>();
  readonly #defaultAgent = new Agent();
  readonly #logger: Logger | undefined;
  #handle!: RuntimeHandle;

  constructor(config: RuntimeConfig) {
    const {
      database,
      principal,
      agents = [],
      executeDynamicTool,
      runbookProvider,
      approvalTimeoutMs,
      outageTimeoutMs,
      logger,
      namespace,
      ...modelOptions
    } = config;
    const settings = normalizeOptionAliases(modelOptions);
    const handles = [this.#defaultAgent, ...agents].map((agent) => {
      const compiled = getDefinition(agent)?.compileForRuntime(settings);
      if (!compiled) {
        throw new ConfigError(
          `createRuntime(): each item of \`agents\` must be an agent from createAgent(); received ${describeValue(agent)}.`,
        );
      }
      for (const [id, callback] of compiled.callbacks) this.#callbacks.set(id, callback);
      if (agent !== this.#defaultAgent) this.#handoffTargets.set(agent.name, compiled.agentsByName);
      return compiled.handle;
    });
    this.agentNames = Object.freeze(agents.map(({ name }) => name));
    const spec = JSON.stringify({
      database,
      principal,
      approvalTimeoutMs,
      outageTimeoutMs,
      namespace,
      executeDynamicTool: executeDynamicTool && registerCallback(this.#callbacks, adaptDynamicTool(executeDynamicTool)),
      playbooks: runbookProvider && registerPlaybookCallbacks(runbookProvider, this.#callbacks),
    });
    this.#logger = logger && isolateLogger(logger);
    const openTask = new Task({ callbacks: this.#callbacks }, (port, id) => {
      this.#handle = port.openRuntime(id, spec, handles);
    });
    this.opened = openTask.getValue();
  }

  /** The task references this connection, so the runtime is not garbage-collected during an operation. */
  startOperation<T>(
    caller: Caller,
    operation: string | object,
    { context, onUpdate, onNotice }: CallOptions = {},
  ): Task<T> {
    const onEvent = (event: NativeUpdate | LifecycleEvent | { notice: RecoveryNotice }) => {
      if ('type' in event) for (const listener of this.listeners) listener(event);
      else if ('notice' in event) onNotice?.(event.notice);
      else onUpdate?.(event);
    };
    const logger = this.#logger;
    return new Task<T>({ callbacks: this.#callbacks, context, onEvent, logger }, (port, id) =>
      configureAddon(() =>
        port.callRuntime(
          id,
          this.#handle,
          JSON.stringify({ ...caller, hasContext: context !== undefined, logging: Boolean(logger), operation }),
        ),
      ),
    );
  }

  convertOutcome(outcome: NativeOutcome, task: Task<never> | Task): RuntimeResult {
    return toRuntimeResult(
      outcome,
      task as Task,
      this.#handoffTargets.get(outcome.agent) ?? new Map(),
      this.#defaultAgent,
    );
  }
}

function adaptDynamicTool(execute: NonNullable<RuntimeConfig['executeDynamicTool']>) {
  return async ({ run, tool, id, args, idempotencyKey }: NativeCall, call: Call) => {
    const session = Object.assign(createRunContext(run, call), run.identity, {
      callId: id,
      idempotencyKey,
    }) as ToolSession;
    const returnValue: unknown = await execute(session, tool, 'call', args);
    if (!isResultEnvelope(returnValue)) return toStructuredToolOutput(returnValue);
    const { result, success, error } = returnValue;
    const output = toStructuredToolOutput(error ? (result ?? '') : result);
    return {
      ...output,
      success: output.success && success !== false,
      ...(error ? { error: getErrorMessage(error) } : {}),
    };
  };
}

/** Tests for `{ result, success?, error? }`. An object with any other field is treated as the tool's data. */
function isResultEnvelope(returnValue: unknown): returnValue is Record<string, unknown> {
  return (
    isObject(returnValue) &&
    'result' in returnValue &&
    Object.keys(returnValue).every((field) => ['result', 'success', 'error'].includes(field))
  );
}
