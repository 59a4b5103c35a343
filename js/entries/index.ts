export { Agent, createAgent } from '../agent/agent.ts';
export { runCommand } from '../tool/command.ts';
export * from '../errors.ts';
export { run, toRunOutputEvents } from '../run/governed.ts';
export { consoleLogger } from '../run/console-logger.ts';
export { setDefaultProvider } from '../agent/model.ts';
export { allow, composeToolPolicies, deny, requireApproval } from '../agent/policy.ts';
export { playbookFolder } from '../runtime/playbooks.ts';
export { createRuntime } from '../runtime/runtime.ts';
export { createSubagentTool } from '../agent/subagent.ts';
export { tool } from '../tool/tool.ts';

export type { CommandOptions, CommandResult } from '../tool/command.ts';
export type { GovernedOptions, GovernedResult, RunOutputEvent, StreamedResult } from '../run/governed.ts';
export type { SandboxOptions } from '../tool/sandbox.ts';
export type { InferSchema, JsonSchema, Schema, StandardSchema } from '../types/schema.ts';
export type * from '../types/checks.ts';
export type {
  AgentConfig,
  AgentEvent,
  AgentSettings,
  AgentState,
  AgentStream,
  AnyAgent,
  CompletedRun,
  FailedRun,
  RunFacts,
  RunInput,
  RunOptions,
  RunResult,
  StateChangedEvent,
  SubagentOptions,
  SubagentTool,
  ToolLike,
} from '../types/agent.ts';
export type * from '../types/context.ts';
export type {
  ApprovalOutcome,
  ErrorCode,
  HitlMode,
  PendingApproval,
  PendingToolCall,
  PlanStep,
  QueueReason,
  RunStatus,
  RunSummary,
  SessionSummary,
  ToolOutput,
  Usage,
} from '../types/generated/core.ts';
export type * from '../types/log.ts';
export type * from '../types/history.ts';
export type * from '../types/mcp.ts';
export type * from '../types/model.ts';
export type * from '../types/record.ts';
export type * from '../types/runtime.ts';
export type * from '../types/tool.ts';
