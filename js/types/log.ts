import type { LogKind, LogLevel } from './generated/core.ts';

/** One log event of a run. Secrets are redacted, and only an `error` may contain model or tool output. */
export interface LogEvent {
  type: LogKind;
  level: LogLevel;
  /** Milliseconds since the Unix epoch. In a timeline, the commit time of the entry. */
  atMs: number;
  runId: string;
  /** `tenantId`, `userId` and `sessionId` are set only for durable runs. */
  tenantId?: string;
  userId?: string;
  sessionId?: string;
  agentName: string;
  turn: number;
  /** For a subagent: its parent's scope, the `callKey` of the `tool_started` event that started it, and a slash. */
  scope?: string;
  [field: string]: unknown;
}

export interface Logger {
  /** Called with each event, in order. An exception does not fail the run. */
  log(event: LogEvent): unknown;
  /** Wraps each callback of a tool call, to set its async context. Must return the result of `proceed`. */
  around?<T>(idempotencyKey: string, proceed: () => T): T;
}
