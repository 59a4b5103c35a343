export type Awaitable<T> = T | PromiseLike<T>;

/** Describes the run and the turn in which a callback is invoked. */
export interface RunContext<Context = unknown> {
  /** The run's `context` option, passed by reference. */
  context: Context;
  /** Aborted when the run no longer waits for this callback. */
  signal: AbortSignal;
  /** The run's id, as in logs and records. */
  runId: string;
  /** The name of the agent that invokes the callback, which may be a subagent. */
  agentName: string;
  /** The number of the agent's current model request, starting at 1. */
  turn: number;
  /** The agent's `workspace`, as an absolute path. */
  workspaceFolder: string;
  /** In a subagent, identifies that instance of it. A call's id is unique only within its scope. */
  scope?: string;
  /** In a runtime, the run's owner and session. Unlike `context`, it persists across restarts. */
  identity?: { tenantId: string; userId?: string; sessionId: string };
}

export type ToolArguments = Record<string, unknown>;
