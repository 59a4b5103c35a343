import type { Awaitable, RunContext, ToolArguments } from './context.ts';

/** Any other return value, or an exception, blocks. */
export type GuardrailResult = boolean | { pass: boolean; error?: string };
export type TextGuardrail<Context = unknown> = (
  text: string,
  context: RunContext<Context>,
) => Awaitable<GuardrailResult>;
export type ToolGuardrail<Context = unknown> = (
  toolName: string,
  args: ToolArguments,
  context: RunContext<Context>,
) => Awaitable<GuardrailResult>;

export interface PermissionApi<Context = unknown> extends RunContext<Context> {
  approve(): void;
  deny(): void;
}

/** Only `true` approves. A handler that declares `api` may return `undefined`, and decide through `api` later. */
export type PermissionHandler<Context = unknown> = (
  toolName: string,
  args: ToolArguments,
  id: string,
  api: PermissionApi<Context>,
) => Awaitable<boolean | void>;

export interface PolicyOptions {
  /** `throw` ends the run. `tool_result` reports the denial to the model and continues. Default: `throw`. */
  resultMode?: 'throw' | 'tool_result';
  /** The only part of the decision that is sent to the model. */
  publicReason?: string;
  /** A version label, stored in logs and records. */
  policyVersion?: string;
  /** Application data, stored in logs and records. */
  metadata?: Record<string, unknown>;
}

export interface PolicyDecision extends PolicyOptions {
  decision: 'allow' | 'deny' | 'require_approval';
  /** Stored in logs and records. It is never sent to the model. */
  reason: string;
}

interface Proposal<Context> {
  /** A hash of the agent, the target and the arguments, independent of key order. */
  proposalHash: string;
  runContext: RunContext<Context>;
  turn: number;
}

export interface ToolProposal<Context = unknown> extends Proposal<Context> {
  agentName: string;
  toolName: string;
  /** Validated, with the schema's defaults and transforms applied. */
  parsedArguments: ToolArguments;
  /** The arguments as the JSON text that the model generated. */
  rawArguments: string;
}

export interface HandoffProposal<Context = unknown> extends Proposal<Context> {
  fromAgentName: string;
  toAgentName: string;
  handoffPayload: ToolArguments;
}

export type ToolPolicy<Context = unknown> = (proposal: ToolProposal<Context>) => Awaitable<PolicyDecision>;
export type HandoffPolicy<Context = unknown> = (proposal: HandoffProposal<Context>) => Awaitable<PolicyDecision>;

/** A missing policy denies, as does a policy that throws or does not return a decision. */
export interface Policies<Context = unknown> {
  /** Authorizes each tool call, including delegation. */
  toolPolicy?: ToolPolicy<Context>;
  /** Authorizes each handoff. */
  handoffPolicy?: HandoffPolicy<Context>;
}

export interface Checks<Context = unknown> {
  /** Validate the prompt and each steering message. A block ends the run. */
  inputGuardrails?: readonly TextGuardrail<Context>[];
  /** Validate each tool call, including those of subagents. A block is reported to the model. */
  toolGuardrails?: readonly ToolGuardrail<Context>[];
  /** Validate the final output. A block is reported to the model, which retries. */
  outputGuardrails?: readonly TextGuardrail<Context>[];
  /** The tools that require approval, including in subagents: `true` for all, or an array of tool names. */
  needsApproval?: boolean | readonly string[];
  /** Decides approval requests, one at a time. */
  permissionHandler?: PermissionHandler<Context>;
  /** Authorize each tool call and handoff, including those of subagents. */
  policies?: Policies<Context>;
}
