// `coderun-agent/temporal`: Temporal provides the queue, timers and failover. Runs stay in the runtime's database.
import type { Client, WorkflowHandle } from '@temporalio/client';
import { AgentError } from '../errors.ts';
import type { Runtime } from '../entries/index.ts';
import { isObject } from '../json.ts';
import { checkOptions, nonEmptyStringRule, type Rule } from '../validation/rules.ts';
import { runtimeRule } from '../validation/agent-options.ts';
import { WAKE_SIGNAL, type RunAddress, type RunEnding } from './contract.ts';

const clientRule: Rule = [
  'a Client from @temporalio/client',
  (value) => isObject(value) && isObject(value.workflow) && typeof value.workflow.signalWithStart === 'function',
];

export interface ScheduleOptions {
  /** A Temporal client connected to the workers' namespace. */
  client: Client;
  /** The task queue that the workers poll. */
  taskQueue: string;
}

type AgentRun = (run: RunAddress) => Promise<RunEnding>;

/**
 * Schedules a stored run on a worker, as the user who created it, by starting or signaling the run's workflow.
 * Call it after `agent.create`, and after each approval decision or tool output. Redundant calls are safe.
 */
export async function schedule(
  runtime: Runtime,
  runId: string,
  options: ScheduleOptions,
): Promise<WorkflowHandle<AgentRun>> {
  checkOptions({ runtime, runId }, { runtime: runtimeRule, runId: nonEmptyStringRule }, 'schedule()', [
    'runtime',
    'runId',
  ]);
  const rules = { client: clientRule, taskQueue: nonEmptyStringRule };
  const { client, taskQueue } = checkOptions(options, rules, 'schedule()', ['client', 'taskQueue']);
  // The handle can cancel the run, so the run must be visible to the caller.
  const [firstLogEvent] = (await runtime.agent.timeline(runId)) ?? [];
  if (!firstLogEvent) {
    throw new AgentError(
      'run_not_found',
      `schedule(): run \`${runId}\` was not found. Create it first with agent.create().`,
    );
  }
  const { tenantId } = runtime.principal;
  const { userId } = firstLogEvent;
  return client.workflow.signalWithStart<AgentRun>('agentRun', {
    // Run ids are unique only within a tenant.
    workflowId: `coderun/${encodeURIComponent(tenantId)}/${runId}`,
    taskQueue,
    args: [{ tenantId, userId, runId }],
    signal: WAKE_SIGNAL,
  });
}
