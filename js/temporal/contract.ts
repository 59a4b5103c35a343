// The payloads exchanged by the workflow, its activities and its callers. Temporal's history stores nothing else.
import type { Principal, RunStatus, RuntimeStatus } from '../entries/index.ts';

/** Identifies a stored run and the user who created it. */
export interface RunAddress extends Pick<Principal, 'tenantId' | 'userId'> {
  runId: string;
}

/** The final status of a run. `runtime.agent.get(runId)` returns the full result. */
export interface RunEnding {
  runId: string;
  status: Exclude<RuntimeStatus, 'requires_action'>;
  /** The detailed status. */
  reason?: RunStatus;
}

/** A run that has not ended. The workflow waits up to `waitMs` for a signal before it polls again. */
export interface PendingRun {
  status: 'requires_action' | 'running';
  waitMs: number;
}

/** The activities that the `agentRun` workflow requires. */
export interface AgentActivities {
  /** Executes the run until it ends or suspends. */
  advanceAgentRun(run: RunAddress): Promise<RunEnding | PendingRun>;
  /** Ends the run with the status `aborted`. */
  cancelAgentRun(run: RunAddress): Promise<void>;
}

export const WAKE_SIGNAL = 'wake';
/** The time without a heartbeat after which Temporal retries the activity on another worker. */
export const HEARTBEAT_TIMEOUT_MS = 10_000;
