// `createRuntime`: the preset for services. Each method maps to one operation of the core's runtime.
import { configureAddon } from '../native/addon.ts';
import { getErrorMessage, toError, type NativeError } from '../native/errors.ts';
import type { Task } from '../native/task.ts';
import { AgentError, ConfigError } from '../errors.ts';
import { startBufferedSource, type EventReader } from '../run/event-buffer.ts';
import { isObject } from '../json.ts';
import { EVENT_TYPES } from '../types/generated/constants.ts';
import { isolateErrors, emitCallbackWarning } from '../listeners.ts';
import {
  anyValueRule,
  functionRule,
  checkOptions,
  describeValue,
  arrayRule,
  arrayOf,
  nonEmptyStringRule,
  objectRule,
  oneOf,
  objectOf,
  stringRule,
  integerInRange,
  type Rule,
  type Rules,
} from '../validation/rules.ts';
import { MODEL_RULES, objectWithMethod } from '../validation/agent-options.ts';
import { AS_CLIENT, CHECK_TOOLS, REOPEN_RUN, type RuntimeWithClientView } from './client.ts';
import { Connection, type Caller, type CallOptions, type RecoveryNotice } from './connection.ts';
import { toRuntimeEvent, type NativeOutcome, type NativeUpdate } from './results.ts';
import {
  RETRY_LIMIT_RULES,
  STORED_REQUEST_RULES,
  checkRequest,
  checkToolDeclarations,
  serializeRequest,
  serializeSettlements,
} from './request.ts';
import type {
  AnswerResult,
  LifecycleEvent,
  Principal,
  Runtime,
  RuntimeConfig,
  RuntimeEvent,
  RuntimeRequest,
  RuntimeResult,
  RuntimeStream,
} from '../types/runtime.ts';

const PRINCIPAL_RULES: Rules = {
  tenantId: nonEmptyStringRule,
  userId: nonEmptyStringRule,
  visibility: oneOf('tenant', 'user'),
  roles: arrayOf(nonEmptyStringRule),
};
const RECOVERY_RULES: Rules = { context: anyValueRule, onError: functionRule, onContextRequired: functionRule };
const runbookProviderRule: Rule = [
  'an object with `search` and `get` methods',
  (value) => isObject(value) && typeof value.search === 'function' && typeof value.get === 'function',
];
const CONFIG_RULES: Rules = {
  ...MODEL_RULES,
  database: stringRule,
  principal: objectOf(PRINCIPAL_RULES, 'tenantId'),
  namespace: nonEmptyStringRule,
  agents: arrayRule,
  executeDynamicTool: functionRule,
  runbookProvider: runbookProviderRule,
  approvalTimeoutMs: integerInRange(1, Number.MAX_SAFE_INTEGER),
  outageTimeoutMs: integerInRange(0),
  logger: objectWithMethod('log'),
};
const TEXT_EVENT_TYPES = ['stream', 'thinking', 'partial_output', 'tool_output'];
const LISTENER_RULES: Rules = {
  type: oneOf('*', ...EVENT_TYPES.filter((type) => !TEXT_EVENT_TYPES.includes(type))),
  listener: functionRule,
};

/** Opens a runtime, which persists its runs, approvals and sessions in a database. */
export async function createRuntime(config: RuntimeConfig): Promise<Runtime> {
  const validatedOptions = checkOptions(config, CONFIG_RULES, 'createRuntime()', ['database', 'principal']);
  const connection = new Connection(validatedOptions);
  await connection.opened;
  return createRuntimeView(connection, validatedOptions.principal, true);
}

function requireString(option: string, value: string): string {
  if (typeof value !== 'string')
    throw new ConfigError(`\`${option}\` must be a string; received ${describeValue(value)}.`);
  return value;
}

function toFailedDecisionResult(error: unknown): AnswerResult {
  return {
    ok: false,
    code: error instanceof ConfigError ? 'invalid_arguments' : 'store_failed',
    reason: getErrorMessage(error),
  };
}

function createRuntimeView(
  connection: Connection,
  principalOptions: Principal,
  isRoot: boolean,
  clientExposesErrors?: boolean,
): RuntimeWithClientView {
  const principal = Object.freeze(checkOptions(principalOptions, PRINCIPAL_RULES, 'a principal', ['tenantId']));
  const caller: Caller = { principal, clientExposesErrors };
  const runOperation = async <T>(buildOperation: () => string | object) =>
    connection.startOperation<T>(caller, buildOperation()).getValue();
  const submitDecision = (buildOperation: () => object) =>
    runOperation<AnswerResult>(buildOperation).catch(toFailedDecisionResult);
  const close = () => runOperation(() => 'close').then(() => {});
  return {
    principal,
    agentNames: connection.agentNames,
    as: (otherPrincipal) => createRuntimeView(connection, otherPrincipal, false),
    [AS_CLIENT]: (otherPrincipal, exposeErrors) => createRuntimeView(connection, otherPrincipal, false, exposeErrors),
    [REOPEN_RUN]: (runId, limits) =>
      runOperation(() => ({ reopen: [runId, checkOptions(limits, RETRY_LIMIT_RULES, 'A retry')] })),
    [CHECK_TOOLS]: checkToolDeclarations,
    agent: createAgentApi(connection, caller, runOperation),
    hitl: {
      pending: () => runOperation(() => 'pending'),
      approve: (approvalId, options = {}) =>
        submitDecision(() => ({
          approve: [
            requireString('approvalId', approvalId),
            checkOptions(options, { args: objectRule }, 'approve()').args,
          ],
        })),
      deny: (approvalId, reason) =>
        submitDecision(() => ({
          deny: [
            requireString('approvalId', approvalId),
            reason === undefined ? reason : requireString('reason', reason),
          ],
        })),
    },
    sessions: {
      get: (sessionId) => runOperation(() => ({ session: requireString('sessionId', sessionId) })),
      status: (sessionId) => runOperation(() => ({ sessionStatus: requireString('sessionId', sessionId) })),
      delete: (sessionId) => runOperation(() => ({ deleteSession: requireString('sessionId', sessionId) })),
      list: (options = {}) =>
        runOperation(() => {
          const { limit = 50, after } = checkOptions(
            options,
            { limit: integerInRange(1, 1000), after: stringRule },
            'sessions.list()',
          );
          return { sessions: [limit, after] };
        }),
    },
    on(type, listener) {
      checkOptions({ type, listener }, LISTENER_RULES, 'on()', ['type', 'listener']);
      const visibility: unknown = JSON.parse(
        configureAddon((native) => native.getVisibility(JSON.stringify(principal))),
      );
      const matchesFilter = (event: LifecycleEvent) =>
        event.tenantId === principal.tenantId &&
        (visibility !== 'user' || event.userId === principal.userId) &&
        (type === '*' || event.type === type);
      const isolatedListener = isolateErrors(
        'A runtime listener',
        (event: LifecycleEvent) => matchesFilter(event) && listener(event),
      );
      connection.listeners.add(isolatedListener);
      return () => void connection.listeners.delete(isolatedListener);
    },
    async recover(options = {}) {
      const { context, onError, onContextRequired } = checkOptions(options, RECOVERY_RULES, 'recover()');
      const reportError = (activity: string, error: NativeError) => {
        if (onError) void isolateErrors('onError', onError)(toError(error, task));
        else emitCallbackWarning(activity, toError(error, task));
      };
      const onNotice = (notice: RecoveryNotice) => {
        if ('skipped' in notice) return reportError('Recovery', notice.skipped);
        const run = { ...notice.contextRequired, userId: notice.contextRequired.userId ?? undefined };
        if (onContextRequired) void isolateErrors('onContextRequired', onContextRequired)(run);
      };
      const task: Task<[string, { Ok: NativeOutcome } | { Err: NativeError }][]> = connection.startOperation(
        caller,
        { recover: isRoot },
        { context, onNotice },
      );
      return (await task.getValue()).flatMap(([runId, outcome]) => {
        if ('Ok' in outcome) return connection.convertOutcome(outcome.Ok, task as Task);
        // A run that fails to recover must not discard the results of the other runs.
        if (outcome.Err.code !== 'runtime_closed') reportError(`Recovering the run ${runId}`, outcome.Err);
        return [];
      });
    },
    close,
    [Symbol.asyncDispose]: close,
  };
}

function createRuntimeStream(
  runId: string,
  result: Promise<RuntimeResult>,
  events: EventReader<RuntimeEvent>,
): RuntimeStream {
  return {
    runId,
    get result() {
      events.allowUnreadEvents();
      return result;
    },
    [Symbol.asyncIterator]: () => events[Symbol.asyncIterator](),
  };
}

function createAgentApi(
  connection: Connection,
  caller: Caller,
  runOperation: <T>(buildOperation: () => object) => Promise<T>,
): Runtime['agent'] {
  async function waitForResult(task: Task<NativeOutcome>): Promise<RuntimeResult> {
    const result = connection.convertOutcome(await task.getValue(), task as Task);
    if (result.cause instanceof ConfigError) throw result.cause;
    return result;
  }

  function startRun(request: RuntimeRequest & { runId: string }, onUpdate?: CallOptions['onUpdate']) {
    const { context, signal } = request;
    if (signal?.aborted)
      throw new AgentError('aborted', 'The run was aborted before it started.', { cause: signal.reason });
    const task = connection.startOperation<NativeOutcome>(
      caller,
      { start: [serializeRequest(request), Boolean(onUpdate)] },
      { context, onUpdate },
    );
    const cancel = () => task.abortRun(signal?.reason);
    signal?.addEventListener('abort', cancel);
    return { task, ended: waitForResult(task).finally(() => signal?.removeEventListener('abort', cancel)) };
  }

  function streamEvents(
    runId: string,
    startTask: (onUpdate: CallOptions['onUpdate']) => { task: Task<NativeOutcome>; ended: Promise<unknown> },
  ) {
    return startBufferedSource((push: (event: RuntimeEvent) => void) => {
      const { task, ended } = startTask((update: NativeUpdate) =>
        push(toRuntimeEvent(update, runId, update.outcome && connection.convertOutcome(update.outcome, task as Task))),
      );
      return { ended, pause: (paused: boolean) => task.pause(paused), close: () => task.detach() };
    });
  }

  return {
    run: async (request) => startRun(checkRequest(request)).ended,
    create: async (request) =>
      waitForResult(
        connection.startOperation(caller, { create: serializeRequest(checkRequest(request, STORED_REQUEST_RULES)) }),
      ),
    stream(request) {
      const validatedOptions = checkRequest(request);
      const [{ ended }, events] = streamEvents(validatedOptions.runId, startRun.bind(undefined, validatedOptions));
      return createRuntimeStream(validatedOptions.runId, ended as Promise<RuntimeResult>, events);
    },
    async resume(runId, outputs = [], options = {}) {
      const { context } = checkOptions(options, { context: anyValueRule }, 'resume()');
      return waitForResult(
        connection.startOperation(
          caller,
          { resume: [requireString('runId', runId), serializeSettlements(outputs)] },
          { context },
        ),
      );
    },
    async retry(runId, options = {}) {
      const { context, ...limits } = checkOptions(options, { ...RETRY_LIMIT_RULES, context: anyValueRule }, 'retry()');
      const operation = { retry: [requireString('runId', runId), limits] };
      return waitForResult(connection.startOperation(caller, operation, { context }));
    },
    submit: (runId, outputs) =>
      runOperation(() => ({ submit: [requireString('runId', runId), serializeSettlements(outputs)] })).then(() => {}),
    async get(runId) {
      const task = connection.startOperation<NativeOutcome | null>(caller, { get: requireString('runId', runId) });
      const outcome = await task.getValue();
      return outcome && connection.convertOutcome(outcome, task as Task);
    },
    watch(runId, options = {}) {
      const { after = 0 } = checkOptions(options, { after: integerInRange(0, Number.MAX_SAFE_INTEGER) }, 'watch()');
      const operation = { watch: [requireString('runId', runId), after] };
      const startTask = (onUpdate: CallOptions['onUpdate']) => {
        const task = connection.startOperation<NativeOutcome>(caller, operation, { onUpdate });
        return { task, ended: task.getValue() };
      };
      return {
        [Symbol.asyncIterator]() {
          const [, events] = streamEvents(runId, startTask);
          return events[Symbol.asyncIterator]();
        },
      };
    },
    timeline: (runId) => runOperation(() => ({ timeline: requireString('runId', runId) })),
    steer: (runId, message) =>
      runOperation(() => ({ steer: [requireString('runId', runId), requireString('text', message)] })),
    cancel: (runId) => runOperation(() => ({ cancel: requireString('runId', runId) })),
  };
}
