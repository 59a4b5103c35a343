// Generated from crates/core by `npm run generate`. Do not edit.

/** An agent's options that are plain data, in their JSON form. */
export type AgentOptions = {
/** A behaviour profile, such as the content of an AGENTS.md. It is prepended to `instructions`. */
agentsMd?: string,
/** Describes to other agents when to delegate or hand off to this one. */
handoffDescription?: string,
/** Executes the calls of one response concurrently. They are still checked in order. By default `false`. */
parallelTools?: boolean,
/** The maximum number of model responses in a run. By default 50. */
maxIterations?: number,
/** The maximum duration of a run. */
timeoutMs?: number,
/** How many characters of a tool's output the model receives, half from each end. By default 50,000; 0 is unlimited. */
maxToolOutputChars?: number,
/** The maximum number of messages in a request. Complete turns are dropped, oldest first; the prompt is kept. */
maxHistoryMessages?: number,
/** The size of the model's context window. Older turns are summarised when a request approaches it. */
maxContextTokens?: number,
/** The maximum number of retries after the output fails the schema or a guardrail. By default 3. */
maxOutputRetries?: number,
/** Streams text before the output guardrails have validated it. */
streamUnchecked?: boolean,
/** Additional argument names whose values are redacted in logs and records. */
redact?: readonly string[], };

/** The resolution of an approval request in a durable run. */
export type ApprovalOutcome = "approved" | "denied" | "expired" | "cancelled";

/** The token and cost limits of a run, including its subagents. */
export type Budget = {
/** The maximum sum of input and output tokens over all requests. */
tokens?: number,
/** The maximum cost in US dollars. Every model that the run can reach needs [`Pricing`]. */
usd?: number, };

/** The tool call data in an event. */
export type CallInfo = {
/** The tool's name. */
tool: string,
/** The call id in the conversation history. */
id: string,
/** The scope of the subagent that made the call, in an event that is emitted outside that scope. */
scope?: string,
/** The arguments. */
args: Record<string, unknown>,
/** The id used to resolve the approval request, in a durable run. */
approvalId?: string, };

/** The result of a tool call. */
export type CallResult = {
/** The tool's output, or the reason that the tool was not executed. */
output: ToolOutput,
/** In a durable run, whether this is subagent output that its ancestors' output guardrails have not validated. */
unchecked?: boolean, };

/** The kind of an [`Error`]. The snake_case names are stable. */
export type ErrorCode = "invalid_config" | "authentication" | "quota_exhausted" | "model_not_found" | "endpoint_not_found" | "bad_request" | "context_overflow" | "rate_limited" | "server_error" | "connection_failed" | "stream_stalled" | "incomplete_reply" | "malformed_reply" | "reply_too_large" | "refused" | "truncated" | "timeout" | "aborted" | "max_iterations_reached" | "repeated_call" | "guardrail_blocked" | "schema_validation_failed" | "policy_denied" | "approval_required" | "budget_exceeded" | "tool_failed" | "mcp_failed" | "callback_failed" | "replay_diverged" | "runtime_closed" | "store_failed" | "lease_lost" | "conflict" | "run_not_found" | "invalid_outputs" | "nothing_answered" | "context_required" | "forbidden" | "internal";

/** An event emitted by a run. */
export type PlainEvent = { "type": "iteration_start",
/** The 1-based turn number. */
iteration: number, } | { "type": "thinking",
/** The text added since the previous event of this type. */
chunk: string, } | { "type": "stream",
/** The text added since the previous event of this type. */
chunk: string, } | { "type": "partial_output",
/** The partial JSON value, with unterminated strings and brackets closed. */
output: unknown, } | { "type": "tool_call" } & CallInfo | { "type": "tool_output",
/** The tool's name. */
tool: string,
/** The call id in the conversation history. */
id: string,
/** The text added since the previous event of this type. */
chunk: string, } | { "type": "tool_result",
/** The tool's name. */
tool: string,
/** The call id in the conversation history. */
id: string,
/** The result of the call. */
result: CallResult, } | { "type": "permission_request" } & CallInfo | { "type": "permission_response",
/** The tool's name. */
tool: string,
/** The call id in the conversation history. */
id: string,
/** Whether the call was approved. */
approved: boolean,
/** The request's id, in a durable run. */
approvalId?: string,
/** How the request was resolved, in a durable run. */
outcome?: ApprovalOutcome,
/** The id of the user who made the decision, in a durable run. */
answeredBy?: string, } | { "type": "guardrail_blocked",
/** The guardrail's stage. */
stage: Stage,
/** The reason that the guardrail returned. */
error: string,
/** The tool's name, if `stage` is `tool`. */
tool?: string, } | { "type": "handoff",
/** The name of the source agent. */
from: string,
/** The name of the target agent. */
to: string, } | { "type": "plan",
/** All steps of the plan. */
steps: Array<PlanStep>, } | { "type": "compaction",
/** The number of messages that this compaction added to the summary. */
summarisedMessages: number,
/** The summary that replaces those messages in model requests. */
summary: string, } | { "type": "images_removed",
/** The number of images that were replaced. */
imageCount: number,
/** The error code. */
code: ErrorCode,
/** The error message. */
error: string, } | { "type": "queued",
/** What it waits for. */
reason: QueueReason, } | { "type": "retry",
/** The 1-based retry number. */
attempt: number,
/** The delay before the retry, in milliseconds. */
delayMs: number,
/** The error code. */
code: ErrorCode,
/** The error message. */
error: string, } | { "type": "fallback",
/** The name of the model that failed. */
from: string,
/** The name of the fallback model. */
to: string,
/** The error code. */
code: ErrorCode,
/** The error message. */
error: string, } | { "type": "error",
/** The error code. */
code: ErrorCode,
/** The error message. */
error: string, };

/** The tool calls that require human approval, in addition to those that the agent's own checks select. */
export type HitlMode = "disabled" | "external_write_only" | "external_only" | "approval_only";

/** What a [`LogEvent`] reports. */
export type LogKind = "run_started" | "turn_started" | "queued" | "request_started" | "request_failed" | "usage" | "model_replied" | "guardrail_decided" | "policy_decided" | "approval_requested" | "approval_resolved" | "tool_started" | "tool_interrupted" | "tool_finished" | "handoff" | "output_rejected" | "images_removed" | "compaction" | "run_paused" | "run_retried" | "run_ended";

/** The severity of a [`LogEvent`]. */
export type LogLevel = "info" | "warn" | "error";

/** A tool call that awaits a decision from the run's user. */
export type PendingApproval = {
/** The id to pass to `approve` or `deny`. */
approval_id: string,
/** The run's id. */
run_id: string,
/** The id of the run's session. */
session_id: string,
/** The name of the agent or subagent that requested the call. */
agent_name: string,
/** The tool call's id in the message history, after its scope if a subagent made the call. */
call_id: string,
/** The name of the requested tool. */
tool_name: string,
/** The arguments that an approval is bound to. */
tool_arguments: Record<string, unknown>,
/** The expiry time in milliseconds since the Unix epoch. An expired request counts as denied. */
expires_at_ms: number,
/** The reason that a previously approved call requires approval again. */
reopen_reason?: string, };

/** A tool call that only the run's caller can resolve. */
export type PendingToolCall = {
/** The id to use in a [`ToolCallResolution`](super::ToolCallResolution). */
call_id: string,
/** The tool's name. */
name: string,
/** The arguments as JSON text. */
arguments: string,
/** The idempotency key passed to the tool. Use it to check whether the side effect occurred. */
idempotency_key: string, };

/** An agent's execution phase. */
export type Phase = "thinking" | "executing" | "waiting" | "completed" | "failed";

/** One step of an agent's plan. */
export type PlanStep = {
/** The description of the step. */
step: string,
/** `pending`, `in_progress` or `completed`. */
status: 'pending' | 'in_progress' | 'completed', };

/** Why a model request waits. */
export type QueueReason = "rate_limit" | "outage";

/** The state and timestamps of one run in a session. */
export type RunSummary = {
/** The run's id. */
runId: string,
/** The run's state. */
status: RunState,
/** The detailed status. Absent while the run is executing. */
reason: RunStatus | null,
/** The creation time, in milliseconds since the Unix epoch. */
createdAtMs: number,
/** The time of the last write, in milliseconds since the Unix epoch. */
updatedAtMs: number, };

/** One item of a session list. */
export type SessionSummary = {
/** The id used to read, continue or delete the session. */
sessionId: string,
/** The id of the user who started the session. */
userId: string | null,
/** The creation time, in milliseconds since the Unix epoch. */
createdAtMs: number,
/** The state of the session's last run. */
status: RunState,
/** The session's last run. */
lastRun: RunSummary,
/** The pagination cursor. Pass it as `after` to list older sessions. */
cursor: string, };

/** The kind of value that a guardrail validates. */
export type Stage = "input" | "tool" | "output";

/** The state of a run, at a coarser level than [`Status`]. */
export type RunState = "running" | "completed" | "requires_action" | "incomplete" | "failed";

/** The final status of a run. Only `Completed` is a success. */
export type RunStatus = "completed" | "error" | "timeout" | "aborted" | "max_iterations_reached" | "guardrail_blocked" | "schema_validation_failed" | "truncated" | "refused" | "policy_denied" | "budget_exceeded" | "requires_action";

/** The output of a tool call. */
export type ToolOutput = {
/** Whether the call succeeded. */
success: boolean,
/** Text for the model. */
content: string,
/** The error message, which is also sent to the model. */
error?: string,
/** Images for the model. */
images?: Array<string>, };

/** Token counts. `prompt_tokens` includes cached tokens, and `completion_tokens` includes reasoning tokens. */
export type Usage = {
/** Input tokens, including cached tokens. */
prompt_tokens: number,
/** Output tokens, including reasoning tokens. */
completion_tokens: number,
/** The sum of input and output tokens. */
total_tokens: number,
/** Input tokens read from the provider's cache. */
cached_tokens?: number,
/** Input tokens written to the provider's cache. */
cache_write_tokens?: number,
/** Output tokens used for reasoning. */
reasoning_tokens?: number,
/** The cost in US dollars. Present if every model that was used has [`Pricing`]. */
cost_usd?: number,
/** Whether any count is an estimate, because a provider reported no usage or a request was interrupted. */
estimated?: boolean, };
