// The worker's activities. Each may be retried or run concurrently: the run's journal and lease make that safe.
import { ApplicationFailure, Context } from '@temporalio/activity';
import { AgentError } from '../errors.ts';
import type {
  Awaitable,
  PendingToolCall,
  Runtime,
  RuntimeResult,
  RuntimeStatus,
  ToolSettlement,
} from '../entries/index.ts';
import { functionRule, checkOptions, integerInRange, type Rules } from '../validation/rules.ts';
import { runtimeRule } from '../validation/agent-options.ts';
import {
  HEARTBEAT_TIMEOUT_MS,
  type AgentActivities,
  type RunAddress,
  type RunEnding,
  type PendingRun,
} from './contract.ts';

export interface ActivityOptions {
  /** Creates the `context` that the run's tools and checks receive on this worker. */
  context?(run: RunAddress): unknown;
  /** Resolves a tool call that a crash interrupted. If it returns `undefined`, the run stays suspended. */
  settle?(call: PendingToolCall, run: RunAddress): Awaitable<{ output: unknown } | { retry: true } | undefined>;
  /** The polling interval for a suspended run that receives no signal, in milliseconds. Default: 60,000. */
  recheckMs?: number;
}

type RunState = RuntimeResult<RuntimeStatus | 'running'>;

const OPTION_RULES: Rules = { context: functionRule, settle: functionRule, recheckMs: integerInRange(1) };
/** Approvals expire by the database clock. This minimum prevents a busy loop if the worker's clock is ahead. */
const MIN_EXPIRY_WAIT_MS = 1_000;

/** Creates the `activities` of a Temporal worker. They execute the runs of every tenant in `runtime`'s database. */
export function createActivities(runtime: Runtime, options: ActivityOptions = {}): AgentActivities {
  checkOptions({ runtime }, { runtime: runtimeRule }, 'createActivities()', ['runtime']);
  const { recheckMs = 60_000, ...hooks } = checkOptions(options, OPTION_RULES, 'createActivities()');
  const getAgentApi = ({ tenantId, userId }: RunAddress) => runtime.as({ tenantId, userId }).agent;
  return {
    advanceAgentRun: (run) =>
      runWithHeartbeat(async () => {
        const runState = await executeRun(getAgentApi(run), run, hooks);
        return toActivityResult(runState, recheckMs);
      }),
    cancelAgentRun: (run) =>
      runWithHeartbeat(async () => {
        await getAgentApi(run).cancel(run.runId);
      }),
  };
}

/** Sends heartbeats while `operation` runs. Cancellation only stops the wait, since it may be a worker shutdown. */
async function runWithHeartbeat<T>(operation: () => Promise<T>): Promise<T> {
  const activity = Context.current();
  const heartbeatTimer = setInterval(() => activity.heartbeat(), HEARTBEAT_TIMEOUT_MS / 10);
  try {
    return await Promise.race([
      operation().catch((error) => throwSanitizedFailure(error, activity)),
      activity.cancelled,
    ]);
  } finally {
    clearInterval(heartbeatTimer);
  }
}

/** An error message may contain a prompt or a secret, so it is only logged. Temporal receives the error code. */
function throwSanitizedFailure(error: unknown, activity: Context): never {
  const type = error instanceof AgentError ? error.code : 'callback_failed';
  activity.log.warn('The agent run activity failed', { error });
  const message = `The agent run activity failed (${type}). See the worker's log for the cause.`;
  throw ApplicationFailure.create({ type, message, nonRetryable: type === 'run_not_found' });
}

async function executeRun(agent: Runtime['agent'], run: RunAddress, hooks: ActivityOptions): Promise<RunState> {
  const context = await hooks.context?.(run);
  let settlements: ToolSettlement[] = [];
  for (;;) {
    const runState = await agent.resume(run.runId, settlements, { context }).catch(async (error: AgentError) => {
      // `resume` also rejects if the run is still suspended, or has failed because of invalid configuration.
      if (error.code !== 'nothing_answered' && error.code !== 'invalid_config') throw error;
      const storedState = await agent.get(run.runId);
      if (storedState && (error.code === 'nothing_answered' || storedState.status === 'failed')) return storedState;
      throw error;
    });
    settlements = await resolveInterruptedCalls(runState, run, hooks);
    if (settlements.length === 0) return runState;
  }
}

/** Returns a settlement for every interrupted call, or none, because `resume` rejects a partial set. */
async function resolveInterruptedCalls(
  runState: RunState,
  run: RunAddress,
  hooks: ActivityOptions,
): Promise<ToolSettlement[]> {
  if (runState.status !== 'requires_action' || runState.pendingToolCalls.length > 0) return [];
  const settlements = [];
  for (const call of runState.interruptedToolCalls) {
    const resolution = await hooks.settle?.(call, run);
    if (!resolution) return [];
    settlements.push({ ...resolution, callId: call.call_id });
  }
  return settlements;
}

function toActivityResult(
  { runId, status, reason, pendingApprovals }: RunState,
  recheckMs: number,
): RunEnding | PendingRun {
  // Another process has resumed the run since it was read. The next activity joins that execution.
  if (status === 'running') return { status, waitMs: 1 };
  if (status !== 'requires_action') return { runId, status, reason };
  const expiryDelaysMs = pendingApprovals.map(({ expires_at_ms: expiresAtMs }) =>
    Math.max(expiresAtMs - Date.now(), MIN_EXPIRY_WAIT_MS),
  );
  return { status, waitMs: Math.min(recheckMs, ...expiryDelaysMs) };
}
