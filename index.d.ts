// Generated from js/ by `npm run build`. Do not edit.
type Awaitable<T> = T | PromiseLike<T>;
/** Describes the run and the turn in which a callback is invoked. */
interface RunContext<Context = unknown> {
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
  identity?: {
    tenantId: string;
    userId?: string;
    sessionId: string;
  };
}
type ToolArguments = Record<string, unknown>;
/** Any other return value, or an exception, blocks. */
type GuardrailResult = boolean | {
  pass: boolean;
  error?: string;
};
type TextGuardrail<Context = unknown> = (text: string, context: RunContext<Context>) => Awaitable<GuardrailResult>;
type ToolGuardrail<Context = unknown> = (toolName: string, args: ToolArguments, context: RunContext<Context>) => Awaitable<GuardrailResult>;
interface PermissionApi<Context = unknown> extends RunContext<Context> {
  approve(): void;
  deny(): void;
}
/** Only `true` approves. A handler that declares `api` may return `undefined`, and decide through `api` later. */
type PermissionHandler<Context = unknown> = (toolName: string, args: ToolArguments, id: string, api: PermissionApi<Context>) => Awaitable<boolean | void>;
interface PolicyOptions {
  /** `throw` ends the run. `tool_result` reports the denial to the model and continues. Default: `throw`. */
  resultMode?: "throw" | "tool_result";
  /** The only part of the decision that is sent to the model. */
  publicReason?: string;
  /** A version label, stored in logs and records. */
  policyVersion?: string;
  /** Application data, stored in logs and records. */
  metadata?: Record<string, unknown>;
}
interface PolicyDecision extends PolicyOptions {
  decision: "allow" | "deny" | "require_approval";
  /** Stored in logs and records. It is never sent to the model. */
  reason: string;
}
interface Proposal<Context> {
  /** A hash of the agent, the target and the arguments, independent of key order. */
  proposalHash: string;
  runContext: RunContext<Context>;
  turn: number;
}
interface ToolProposal<Context = unknown> extends Proposal<Context> {
  agentName: string;
  toolName: string;
  /** Validated, with the schema's defaults and transforms applied. */
  parsedArguments: ToolArguments;
  /** The arguments as the JSON text that the model generated. */
  rawArguments: string;
}
interface HandoffProposal<Context = unknown> extends Proposal<Context> {
  fromAgentName: string;
  toAgentName: string;
  handoffPayload: ToolArguments;
}
type ToolPolicy<Context = unknown> = (proposal: ToolProposal<Context>) => Awaitable<PolicyDecision>;
type HandoffPolicy<Context = unknown> = (proposal: HandoffProposal<Context>) => Awaitable<PolicyDecision>;
/** A missing policy denies, as does a policy that throws or does not return a decision. */
interface Policies<Context = unknown> {
  /** Authorizes each tool call, including delegation. */
  toolPolicy?: ToolPolicy<Context>;
  /** Authorizes each handoff. */
  handoffPolicy?: HandoffPolicy<Context>;
}
interface Checks<Context = unknown> {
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
/** An agent's options that are plain data, in their JSON form. */
type AgentOptions = {
  /** A behaviour profile, such as the content of an AGENTS.md. It is prepended to `instructions`. */
  agentsMd?: string;
  /** Describes to other agents when to delegate or hand off to this one. */
  handoffDescription?: string;
  /** Executes the calls of one response concurrently. They are still checked in order. By default `false`. */
  parallelTools?: boolean;
  /** The maximum number of model responses in a run. By default 50. */
  maxIterations?: number;
  /** The maximum duration of a run. */
  timeoutMs?: number;
  /** How many characters of a tool's output the model receives, half from each end. By default 50,000; 0 is unlimited. */
  maxToolOutputChars?: number;
  /** The maximum number of messages in a request. Complete turns are dropped, oldest first; the prompt is kept. */
  maxHistoryMessages?: number;
  /** The size of the model's context window. Older turns are summarised when a request approaches it. */
  maxContextTokens?: number;
  /** The maximum number of retries after the output fails the schema or a guardrail. By default 3. */
  maxOutputRetries?: number;
  /** Streams text before the output guardrails have validated it. */
  streamUnchecked?: boolean;
  /** Additional argument names whose values are redacted in logs and records. */
  redact?: readonly string[];
};
/** The resolution of an approval request in a durable run. */
type ApprovalOutcome = "approved" | "denied" | "expired" | "cancelled";
/** The token and cost limits of a run, including its subagents. */
type Budget = {
  /** The maximum sum of input and output tokens over all requests. */
  tokens?: number;
  /** The maximum cost in US dollars. Every model that the run can reach needs [`Pricing`]. */
  usd?: number;
};
/** The tool call data in an event. */
type CallInfo = {
  /** The tool's name. */
  tool: string;
  /** The call id in the conversation history. */
  id: string;
  /** The scope of the subagent that made the call, in an event that is emitted outside that scope. */
  scope?: string;
  /** The arguments. */
  args: Record<string, unknown>;
  /** The id used to resolve the approval request, in a durable run. */
  approvalId?: string;
};
/** The result of a tool call. */
type CallResult = {
  /** The tool's output, or the reason that the tool was not executed. */
  output: ToolOutput;
  /** In a durable run, whether this is subagent output that its ancestors' output guardrails have not validated. */
  unchecked?: boolean;
};
/** The kind of an [`Error`]. The snake_case names are stable. */
type ErrorCode = "invalid_config" | "authentication" | "quota_exhausted" | "model_not_found" | "endpoint_not_found" | "bad_request" | "context_overflow" | "rate_limited" | "server_error" | "connection_failed" | "stream_stalled" | "incomplete_reply" | "malformed_reply" | "reply_too_large" | "refused" | "truncated" | "timeout" | "aborted" | "max_iterations_reached" | "repeated_call" | "guardrail_blocked" | "schema_validation_failed" | "policy_denied" | "approval_required" | "budget_exceeded" | "tool_failed" | "mcp_failed" | "callback_failed" | "replay_diverged" | "runtime_closed" | "store_failed" | "lease_lost" | "conflict" | "run_not_found" | "invalid_outputs" | "nothing_answered" | "context_required" | "forbidden" | "internal";
/** An event emitted by a run. */
type PlainEvent = {
  "type": "iteration_start";
  /** The 1-based turn number. */
  iteration: number;
} | {
  "type": "thinking";
  /** The text added since the previous event of this type. */
  chunk: string;
} | {
  "type": "stream";
  /** The text added since the previous event of this type. */
  chunk: string;
} | {
  "type": "partial_output";
  /** The partial JSON value, with unterminated strings and brackets closed. */
  output: unknown;
} | {
  "type": "tool_call";
} & CallInfo | {
  "type": "tool_output";
  /** The tool's name. */
  tool: string;
  /** The call id in the conversation history. */
  id: string;
  /** The text added since the previous event of this type. */
  chunk: string;
} | {
  "type": "tool_result";
  /** The tool's name. */
  tool: string;
  /** The call id in the conversation history. */
  id: string;
  /** The result of the call. */
  result: CallResult;
} | {
  "type": "permission_request";
} & CallInfo | {
  "type": "permission_response";
  /** The tool's name. */
  tool: string;
  /** The call id in the conversation history. */
  id: string;
  /** Whether the call was approved. */
  approved: boolean;
  /** The request's id, in a durable run. */
  approvalId?: string;
  /** How the request was resolved, in a durable run. */
  outcome?: ApprovalOutcome;
  /** The id of the user who made the decision, in a durable run. */
  answeredBy?: string;
} | {
  "type": "guardrail_blocked";
  /** The guardrail's stage. */
  stage: Stage;
  /** The reason that the guardrail returned. */
  error: string;
  /** The tool's name, if `stage` is `tool`. */
  tool?: string;
} | {
  "type": "handoff";
  /** The name of the source agent. */
  from: string;
  /** The name of the target agent. */
  to: string;
} | {
  "type": "plan";
  /** All steps of the plan. */
  steps: Array<PlanStep>;
} | {
  "type": "compaction";
  /** The number of messages that this compaction added to the summary. */
  summarisedMessages: number;
  /** The summary that replaces those messages in model requests. */
  summary: string;
} | {
  "type": "images_removed";
  /** The number of images that were replaced. */
  imageCount: number;
  /** The error code. */
  code: ErrorCode;
  /** The error message. */
  error: string;
} | {
  "type": "queued";
  /** What it waits for. */
  reason: QueueReason;
} | {
  "type": "retry";
  /** The 1-based retry number. */
  attempt: number;
  /** The delay before the retry, in milliseconds. */
  delayMs: number;
  /** The error code. */
  code: ErrorCode;
  /** The error message. */
  error: string;
} | {
  "type": "fallback";
  /** The name of the model that failed. */
  from: string;
  /** The name of the fallback model. */
  to: string;
  /** The error code. */
  code: ErrorCode;
  /** The error message. */
  error: string;
} | {
  "type": "error";
  /** The error code. */
  code: ErrorCode;
  /** The error message. */
  error: string;
};
/** The tool calls that require human approval, in addition to those that the agent's own checks select. */
type HitlMode = "disabled" | "external_write_only" | "external_only" | "approval_only";
/** What a [`LogEvent`] reports. */
type LogKind = "run_started" | "turn_started" | "queued" | "request_started" | "request_failed" | "usage" | "model_replied" | "guardrail_decided" | "policy_decided" | "approval_requested" | "approval_resolved" | "tool_started" | "tool_interrupted" | "tool_finished" | "handoff" | "output_rejected" | "images_removed" | "compaction" | "run_paused" | "run_retried" | "run_ended";
/** The severity of a [`LogEvent`]. */
type LogLevel = "info" | "warn" | "error";
/** A tool call that awaits a decision from the run's user. */
type PendingApproval = {
  /** The id to pass to `approve` or `deny`. */
  approval_id: string;
  /** The run's id. */
  run_id: string;
  /** The id of the run's session. */
  session_id: string;
  /** The name of the agent or subagent that requested the call. */
  agent_name: string;
  /** The tool call's id in the message history, after its scope if a subagent made the call. */
  call_id: string;
  /** The name of the requested tool. */
  tool_name: string;
  /** The arguments that an approval is bound to. */
  tool_arguments: Record<string, unknown>;
  /** The expiry time in milliseconds since the Unix epoch. An expired request counts as denied. */
  expires_at_ms: number;
  /** The reason that a previously approved call requires approval again. */
  reopen_reason?: string;
};
/** A tool call that only the run's caller can resolve. */
type PendingToolCall = {
  /** The id to use in a [`ToolCallResolution`](super::ToolCallResolution). */
  call_id: string;
  /** The tool's name. */
  name: string;
  /** The arguments as JSON text. */
  arguments: string;
  /** The idempotency key passed to the tool. Use it to check whether the side effect occurred. */
  idempotency_key: string;
};
/** An agent's execution phase. */
type Phase = "thinking" | "executing" | "waiting" | "completed" | "failed";
/** One step of an agent's plan. */
type PlanStep = {
  /** The description of the step. */
  step: string;
  /** `pending`, `in_progress` or `completed`. */
  status: "pending" | "in_progress" | "completed";
};
/** Why a model request waits. */
type QueueReason = "rate_limit" | "outage";
/** The state and timestamps of one run in a session. */
type RunSummary = {
  /** The run's id. */
  runId: string;
  /** The run's state. */
  status: RunState;
  /** The detailed status. Absent while the run is executing. */
  reason: RunStatus | null;
  /** The creation time, in milliseconds since the Unix epoch. */
  createdAtMs: number;
  /** The time of the last write, in milliseconds since the Unix epoch. */
  updatedAtMs: number;
};
/** One item of a session list. */
type SessionSummary = {
  /** The id used to read, continue or delete the session. */
  sessionId: string;
  /** The id of the user who started the session. */
  userId: string | null;
  /** The creation time, in milliseconds since the Unix epoch. */
  createdAtMs: number;
  /** The state of the session's last run. */
  status: RunState;
  /** The session's last run. */
  lastRun: RunSummary;
  /** The pagination cursor. Pass it as `after` to list older sessions. */
  cursor: string;
};
/** The kind of value that a guardrail validates. */
type Stage = "input" | "tool" | "output";
/** The state of a run, at a coarser level than [`Status`]. */
type RunState = "running" | "completed" | "requires_action" | "incomplete" | "failed";
/** The final status of a run. Only `Completed` is a success. */
type RunStatus = "completed" | "error" | "timeout" | "aborted" | "max_iterations_reached" | "guardrail_blocked" | "schema_validation_failed" | "truncated" | "refused" | "policy_denied" | "budget_exceeded" | "requires_action";
/** The output of a tool call. */
type ToolOutput = {
  /** Whether the call succeeded. */
  success: boolean;
  /** Text for the model. */
  content: string;
  /** The error message, which is also sent to the model. */
  error?: string;
  /** Images for the model. */
  images?: Array<string>;
};
/** Token counts. `prompt_tokens` includes cached tokens, and `completion_tokens` includes reasoning tokens. */
type Usage = {
  /** Input tokens, including cached tokens. */
  prompt_tokens: number;
  /** Output tokens, including reasoning tokens. */
  completion_tokens: number;
  /** The sum of input and output tokens. */
  total_tokens: number;
  /** Input tokens read from the provider's cache. */
  cached_tokens?: number;
  /** Input tokens written to the provider's cache. */
  cache_write_tokens?: number;
  /** Output tokens used for reasoning. */
  reasoning_tokens?: number;
  /** The cost in US dollars. Present if every model that was used has [`Pricing`]. */
  cost_usd?: number;
  /** Whether any count is an estimate, because a provider reported no usage or a request was interrupted. */
  estimated?: boolean;
};
type ContentPart = {
  type: "text";
  text: string;
} | {
  type: "image_url";
  image_url: {
    url: string;
  };
};
/** A message in the Chat Completions shape. It is plain JSON, and valid input for any provider. */
interface HistoryItem {
  role: "system" | "user" | "assistant" | "tool";
  content?: string | ContentPart[] | null;
  tool_calls?: {
    id: string;
    type: "function";
    function: {
      name: string;
      arguments: string;
    };
  }[];
  tool_call_id?: string;
  /** Provider data for later requests, such as reasoning and signatures. Store it unmodified. */
  provider_data?: unknown;
}
/** An image's bytes, a data URI, or a URL that the provider fetches. */
type Image = Uint8Array | ArrayBuffer | string | {
  url: string;
};
/** An image, or a file path as `{ path }` or as a string that is not a URL. Only a run's `images` accepts a path. */
type PromptImage = Image | {
  path: string;
};
/** One log event of a run. Secrets are redacted, and only an `error` may contain model or tool output. */
interface LogEvent {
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
interface Logger {
  /** Called with each event, in order. An exception does not fail the run. */
  log(event: LogEvent): unknown;
  /** Wraps each callback of a tool call, to set its async context. Must return the result of `proceed`. */
  around?<T>(idempotencyKey: string, proceed: () => T): T;
}
/** A JSON Schema, as a plain object. */
type JsonSchema = {
  readonly [keyword: string]: unknown;
};
interface StandardIssue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | {
    readonly key: PropertyKey;
  })[] | undefined;
}
type StandardResult<Output> = {
  readonly value: Output;
  readonly issues?: undefined;
} | {
  readonly issues: readonly StandardIssue[];
};
/** A schema from Zod, Valibot, ArkType or any other library that implements Standard Schema v1. */
interface StandardSchema<Output = unknown> {
  readonly "~standard": {
    readonly version: 1;
    readonly vendor: string;
    readonly validate: (value: unknown) => StandardResult<Output> | Promise<StandardResult<Output>>;
    readonly types?: {
      readonly input: unknown;
      readonly output: Output;
    } | undefined;
  };
}
type Schema = JsonSchema | StandardSchema;
/** The type of a value that is valid against `S`, or `Fallback` where it cannot be inferred from `S`. */
type InferSchema<S, Fallback = unknown> = S extends StandardSchema ? NonNullable<S["~standard"]["types"]>["output"] : S extends {
  const: infer Value;
} ? Value : S extends {
  enum: readonly (infer Value)[];
} ? Value : S extends {
  type: infer Name;
} ? InferNamed<S, Name extends readonly (infer TypeName)[] ? TypeName : Name, Fallback> : S extends {
  anyOf: readonly (infer Option)[];
} | {
  oneOf: readonly (infer Option)[];
} ? InferSchema<Option, Fallback> : Fallback;
type Primitives = {
  string: string;
  number: number;
  integer: number;
  boolean: boolean;
  null: null;
};
type InferNamed<S, Name, Fallback> = Name extends keyof Primitives ? Primitives[Name] : Name extends "array" ? (S extends {
  items: infer Item;
  prefixItems?: never;
} ? InferSchema<Item> : unknown)[] : Name extends "object" ? S extends {
  properties: infer Properties;
} ? InferObject<Properties, RequiredKeys<S>> : unknown extends Fallback ? Record<string, unknown> : Fallback : Fallback;
type RequiredKeys<S> = S extends {
  required: readonly (infer Key)[];
} ? (string extends Key ? never : Key) : never;
type InferObject<P, Keys> = Flatten<{ [K in keyof P as K extends Keys ? K : never]: InferSchema<P[K]>; } & { [K in keyof P as K extends Keys ? never : K]?: InferSchema<P[K]>; }>;
type Flatten<T> = { -readonly [K in keyof T]: T[K]; } & {};
/** An MCP server's request for user input: a form to complete, or a URL to open. */
interface ElicitRequest {
  /** The server's `name`. */
  server: string;
  message: string;
  mode?: "form" | "url";
  requestedSchema?: JsonSchema;
  url?: string;
}
type ElicitResult = {
  action: "accept";
  content?: Record<string, string | number | boolean | string[]>;
} | {
  action: "decline" | "cancel";
};
interface McpCommonConfig {
  /** The server's name in errors, and the prefix for its tools whose names conflict with existing tools. */
  name: string;
  /** The tools to expose, by their names on the server. Default: all. */
  include?: readonly string[];
  /** The tools to omit. Default: none. */
  exclude?: readonly string[];
  /** Trusts the server's read-only and idempotent tool annotations. Default: `false`. */
  trusted?: boolean;
  /** Requires approval for every call to the server's tools. Default: `false`. */
  needsApproval?: boolean;
  /** The startup timeout, and the idle timeout during a call, in milliseconds. Default: 60,000. */
  timeoutMs?: number;
  /** Handles elicitation requests. Fields omitted from an accepted form get their defaults; an exception declines. */
  onElicit?(request: ElicitRequest, options: {
    /** Aborted when the response is no longer needed. */
    signal: AbortSignal;
  }): Awaitable<ElicitResult>;
}
interface McpStdioConfig extends McpCommonConfig {
  /** Optional, since `command` implies it. */
  transport?: "stdio";
  /** The executable. It is started without a shell. */
  command: string;
  /** The command-line arguments. Default: none. */
  args?: readonly string[];
  /** Additional environment variables. The server otherwise inherits only basic ones, such as `PATH` and `HOME`. */
  env?: Readonly<Record<string, string | undefined>>;
  /** The server's working directory. Default: the current directory. */
  cwd?: string;
}
interface McpHttpConfig extends McpCommonConfig {
  /** Optional, since `url` implies it. */
  transport?: "streamable-http";
  /** The server's MCP endpoint. */
  url: string | URL;
  /** HTTP headers sent with every request. */
  headers?: Readonly<Record<string, string>>;
  /**
   * Returns the bearer token for a run. Called before each tool listing and call, again after a 401, and without
   * `context` when connecting. Each token has its own session and tool list. `null` gives the run none of the tools.
   */
  token?(context?: RunContext): Awaitable<string | null>;
}
type McpConfig = McpStdioConfig | McpHttpConfig;
interface McpConnection {
  name: string;
  /** The negotiated MCP protocol version. */
  protocolVersion: string;
  /** The names under which the server's tools are currently exposed to the model. */
  tools: string[];
}
/** A protocol, or a vendor preset that selects a protocol and a base URL. */
type ProviderName = "openai-compatible" | "openai-responses" | "anthropic" | "gemini" | "openai" | "azure" | "ollama" | "openrouter" | "groq" | "deepseek" | "mistral" | "xai";
type ReasoningEffort = "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max";
/** Whether the model may, must not or must call a tool, or which one it must call. */
type ToolChoice = "auto" | "none" | "required" | {
  name: string;
} | {
  type: "function";
  function: {
    name: string;
  };
};
interface ModelSettings {
  /** A protocol, a vendor preset, or a custom provider. Default: the provider from `setDefaultProvider`. */
  provider?: ProviderName | Provider;
  /** The provider's model id. */
  model?: string;
  /** The API base URL, in the same form as in the vendor's SDK. */
  baseurl?: string;
  /** Alias of `baseurl`. */
  baseUrl?: string;
  /** Alias of `baseurl`. */
  baseURL?: string;
  /** The API key. Default: the vendor's environment variable, which is sent only to that vendor's host. */
  apikey?: string;
  /** Alias of `apikey`. */
  apiKey?: string;
  /** Additional request headers. They override the built-in headers. */
  headers?: Record<string, string>;
  /** The sampling temperature. Omitted for Claude models that reject it. */
  temperature?: number;
  /** The maximum number of output tokens per response. */
  maxTokens?: number;
  /** Controls tool use. A forced choice applies until the model has made a tool call. */
  toolChoice?: ToolChoice;
  /** The response format, as in Chat Completions. The output is not validated, so prefer `outputSchema`. */
  responseFormat?: {
    type: "text" | "json_object";
  } | {
    type: "json_schema";
    json_schema: {
      name: string;
      schema: JsonSchema;
      strict?: boolean;
    };
  };
  /** The reasoning effort. `true` means `medium`, and `false` means `none`. */
  reasoning?: boolean | ReasoningEffort | {
    effort?: ReasoningEffort;
    budgetTokens?: number;
  };
  /** Merged into each request's body. `null` removes a field. */
  extraBody?: Record<string, unknown>;
  /** Whether to request a streaming response. Default: `true`. */
  stream?: boolean;
  /** The `stream_options` of Chat Completions. `false` omits the field. Default: requests usage. */
  streamOptions?: Record<string, unknown> | false;
  /** The maximum number of retries after a transient failure. Default: 3. */
  maxRetries?: number;
  /** The maximum time without data from the provider, in milliseconds. Default: 300,000. */
  idleTimeoutMs?: number;
  /** The maximum time until a response's first token, in milliseconds. The request is then retried. Default: none. */
  firstTokenTimeoutMs?: number;
  /** Limits for this host, key and model in this process. Default: only those learned from the provider's responses. */
  rateLimit?: {
    /** Requests are spaced evenly, with bursts of at most one second's share. */
    requestsPerMinute?: number;
    /** Input and output tokens. A request is counted by its estimate until it reports its usage. */
    tokensPerMinute?: number;
    /** The maximum number of requests in flight. */
    maxConcurrentRequests?: number;
  };
  /** Prices in US dollars per million tokens. Required for `usage.cost_usd` and `budget.usd`. */
  pricing?: {
    /** The price of prompt tokens. */
    input: number;
    /** The price of prompt tokens read from the provider's cache. Default: `input`. */
    cached?: number;
    /** The price of prompt tokens written to the provider's cache. Default: 1.25 times `input`. */
    cacheWrite?: number;
    /** The price of completion tokens, including reasoning. */
    output: number;
  };
  /** Models to use if this one fails. Each inherits unset options, but never the API key for a different host. */
  fallbacks?: readonly Omit<ModelSettings, "fallbacks">[];
}
/** A custom model provider. Retries, fallbacks, limits and budgets apply as for built-in providers. */
interface Provider {
  /** Yields the response parts, ending with `finish`. A thrown error with a `status` is classified as an HTTP error. */
  stream(request: ProviderRequest): AsyncIterable<ProviderPart> | Iterable<ProviderPart> | Promise<AsyncIterable<ProviderPart>>;
  /** The default model id, for agents that do not set `model`. */
  readonly model?: string;
}
interface ProviderRequest extends Pick<ModelSettings, "temperature" | "toolChoice" | "responseFormat" | "reasoning" | "extraBody"> {
  model: string;
  /** The system prompt. */
  instructions: string;
  messages: HistoryItem[];
  tools: {
    name: string;
    description: string;
    parameters: JsonSchema;
  }[];
  outputSchema?: JsonSchema;
  /** The output token limit, capped at the remaining budget. */
  maxTokens?: number;
  /** Aborted when the response is no longer needed. */
  signal: AbortSignal;
}
type ProviderPart = {
  type: "text";
  text: string;
} | {
  type: "thinking";
  text: string;
} | {
  type: "tool_call";
  id?: string;
  name: string;
  arguments?: string | Record<string, unknown>;
} | {
  type: "finish";
  reason?: "stop" | "tool_calls" | "length" | "refused";
  usage?: Partial<Usage>;
};
interface RecordOptions<Context = unknown> {
  /** Receives one record per run, including failed runs. The run's result resolves after it completes. */
  sink(record: RunRecord): unknown;
  /** Stores the text of each turn's system prompt in addition to its hash. Default: `false`. */
  includePromptText?: boolean;
  /** Adds `replay`, which contains unredacted arguments and results. Default: `false`. */
  replayable?: boolean;
  /** Returns the part of `context` to store. By default no context is stored. */
  contextRedactor?(context: Context): unknown;
  /** Copied into the record. */
  metadata?: Record<string, unknown>;
}
interface TurnLocation {
  agentName: string;
  turn: number;
}
/** A run's audit record, as plain JSON with secrets redacted. */
interface RunRecord {
  version: number;
  runId: string;
  status: RunStatus;
  /** The name of the initial agent. */
  agentName: string;
  question: string;
  response: string;
  /** The history, without reasoning or image data. */
  items: HistoryItem[];
  /** The number of `items` that were the run's input. */
  inputItemCount: number;
  usage: Usage;
  error?: {
    code: ErrorCode;
    message: string;
  };
  promptSnapshots: (TurnLocation & {
    promptHash: string;
    promptText?: string;
  })[];
  requestFingerprints: (TurnLocation & {
    model: string;
    promptHash: string;
    toolsHash: string;
    messagesHash: string;
    messageCount: number;
  })[];
  policyDecisions: (TurnLocation & PolicyDecision & {
    callId: string;
    proposalHash: string;
    resource: {
      kind: "tool" | "handoff";
      name: string;
    };
  })[];
  guardrailDecisions: (TurnLocation & {
    stage: "input" | "tool" | "output";
    name: string;
    pass: boolean;
    reason?: string;
    callId?: string;
  })[];
  /** The return value of `contextRedactor`. */
  context?: unknown;
  metadata?: Record<string, unknown>;
  /** The recording that `replay()` requires. Treat it as a secret. */
  replay?: unknown;
}
interface ToolContext<Context = unknown> extends RunContext<Context> {
  /** The call's id, as in events and in the history. */
  callId: string;
  /** Unique to this call, and unchanged if the call is executed again. */
  idempotencyKey: string;
}
/** The options common to all kinds of tool. */
interface ToolTraits {
  /** The tool's description for the model. */
  description?: string;
  /** Whether each call requires approval. */
  needsApproval?: boolean;
  /** Declares that the tool has no side effects. */
  isReadOnly?: boolean;
  /** Declares that repeated executions with one `idempotencyKey` have the effect of a single execution. */
  idempotent?: boolean;
  /** The call timeout, in milliseconds. On expiry, the call's signal is aborted and the model receives an error. */
  timeoutMs?: number;
}
interface ToolConfig<Parameters extends Schema = JsonSchema, Context = unknown> extends ToolTraits {
  /** Up to 64 letters, digits, `_` and `-`, starting with a letter or `_`. */
  name: string;
  /** A JSON Schema or a Standard Schema of an object. Validation errors are returned to the model. */
  parameters?: Parameters;
  /** Returns text, JSON, `{ success, content, error, images }`, or an image. */
  execute(args: InferSchema<Parameters, ToolArguments>, context: ToolContext<Context>): unknown;
}
interface Tool<Args = ToolArguments, Context = unknown> extends Readonly<ToolTraits> {
  /** The name by which the model calls the tool. */
  readonly name: string;
  /** The JSON Schema that is sent to the model. */
  readonly parameters: JsonSchema;
  /** Executes the tool. A direct call bypasses guardrails, policies and approval. */
  execute(args: Args, context: ToolContext<Context>): unknown;
}
interface FunctionDefinition extends ToolTraits {
  /** The name by which the model calls the tool. It is also passed to `executeTool`. */
  name: string;
  /** A JSON Schema or a Standard Schema of an object. */
  parameters?: Schema;
}
/** An OpenAI-style definition, nested or flat. `executeTool` runs it. */
type ToolDefinition = ({
  type?: "function";
} & FunctionDefinition) | ({
  type?: "function";
  function: FunctionDefinition;
} & ToolTraits);
/** Executes a tool by name. Returns any tool result, optionally wrapped as `{ output }`. */
type ExecuteTool<Context = unknown> = (name: string, args: ToolArguments, options: ToolContext<Context>) => unknown;
interface ToolSuite<Context = unknown> {
  /** Returns the tool definitions to expose to the model. */
  getDefinitions(): readonly ToolDefinition[];
  /** Executes the tool `name`, after the call has passed guardrails, policies and approval. */
  executeTool(name: string, args: ToolArguments, options: ToolContext<Context>): unknown;
}
interface ToolCallRecord {
  id: string;
  name: string;
  args: ToolArguments;
  output: ToolOutput;
}
type ToolLike<Context = unknown> = Tool<never, Context> | AnyAgent | SubagentTool | ToolSuite<Context> | ToolDefinition;
/** The agent options that a run can override. */
interface AgentSettings<Context = unknown, Output extends Schema | undefined = Schema | undefined> extends AgentOptions, ModelSettings, Checks<Context> {
  /** The system prompt, or a function that returns it before each model request. */
  instructions?: string | ((context: RunContext<Context>) => Awaitable<string>);
  /** Tools, suites, standalone tool definitions, and agents to delegate to. */
  tools?: readonly ToolLike<Context>[];
  /** Additional agents to delegate to, each exposed as the tool `delegate_to_<snake_name>`. */
  subagents?: readonly (AnyAgent | SubagentTool)[];
  /** Handoff targets, each exposed as the tool `handoff_to_<snake_name>`. To hand back to an agent, pass its name. */
  handoffs?: readonly (AnyAgent | string)[];
  /** Executes the definitions in `tools` that have no `execute`. */
  executeTool?: ExecuteTool<Context>;
  /** The working directory of tools. Default: the parent agent's `workspace`, or the current directory. */
  workspace?: string;
  /** A JSON Schema or a Standard Schema that the final output must match. */
  outputSchema?: Output;
  /** The token and cost limits of a run, including its subagents. `usd` requires `pricing`. Default: no limit. */
  budget?: Budget;
}
interface AgentConfig<Context = unknown, Output extends Schema | undefined = Schema | undefined> extends AgentSettings<Context, Output> {
  /** The agent's name in events, and in the names of its delegation and handoff tools. Default: `Agent`. */
  name?: string;
  /** The default `signal` of runs started on this agent. Unused in a subagent, a handoff target or a runtime. */
  signal?: AbortSignal;
  /** The default `onEvent` of runs started on this agent. Unused in a subagent, a handoff target or a runtime. */
  onEvent?(event: AgentEvent): unknown;
}
interface RunOptions<Context = unknown, Output extends Schema | undefined = Schema | undefined> extends AgentSettings<Context, Output> {
  /** The previous messages. The agent stores no history between runs. */
  history?: readonly HistoryItem[];
  /** Images attached to the prompt. */
  images?: readonly PromptImage[];
  /** Aborting it ends the run immediately. Replaces the agent's `signal`. */
  signal?: AbortSignal;
  /** Called with each event, in order. Replaces the agent's `onEvent`. */
  onEvent?(event: AgentEvent): unknown;
  /** An application value passed to tools, checks and `instructions`. It is never sent to the model. */
  context?: Context;
  /** Receives the run's structured log events. */
  logger?: Logger;
  /** Delivers an audit record when the run ends. */
  record?: RecordOptions<Context>;
}
interface SubagentOptions extends ToolTraits {
  /** The tool's name. Default: `delegate_to_<snake_name>`. */
  name?: string;
}
/** An agent exposed as a tool, with custom tool options. */
interface SubagentTool extends Readonly<SubagentOptions> {
  readonly agent: AnyAgent;
}
type RunInput = string | readonly HistoryItem[];
/** The type inferred from `OutputSchema`, or `Fallback` if there is no schema. */
type OutputOf<OutputSchema extends Schema | undefined, Fallback> = OutputSchema extends Schema ? InferSchema<OutputSchema, unknown> : Fallback;
/** An agent with any type of context and output. */
type AnyAgent = Pick<AgentInterface, "name" | "getUsage" | "getState">;
/** The members of `Agent`. */
interface AgentInterface<Context = unknown, Output = unknown> {
  /** The `name` option. */
  readonly name: string;
  /** Executes one run. A failed run resolves with `success: false`; only invalid configuration rejects. */
  run<const RunSchema extends Schema | undefined = undefined>(input: RunInput, options?: RunOptions<Context, RunSchema>): Promise<RunResult<OutputOf<RunSchema, Output>>>;
  /** Starts a run, and returns its events as a stream. */
  stream<const RunSchema extends Schema | undefined = undefined>(input: RunInput, options?: RunOptions<Context, RunSchema>): AgentStream<OutputOf<RunSchema, Output>>;
  /** The total usage of this agent's runs, including their subagents. */
  getUsage(): Usage;
  /** Sets the usage total to zero and the state to `idle`. */
  resetContext(): void;
  /** Returns the most recent state of any of this agent's runs. */
  getState(): AgentState;
  /** Calls `listener` on each change of state. Returns a function that removes the listener. */
  onStateChange(listener: (state: AgentState, event: StateChangedEvent) => unknown): () => void;
  /** Connects an MCP server and adds its tools to this agent. The server neither keeps Node alive nor outlives it. */
  connectMcp(config: McpConfig): Promise<McpConnection>;
  /** Closes the MCP server called `name`, or all of them, and waits until their processes have exited. */
  closeMcp(name?: string): Promise<void>;
  /** Closes the MCP servers. */
  [Symbol.asyncDispose](): Promise<void>;
}
/** An active run. Its events can be iterated once; exiting the loop early cancels the run. */
interface AgentStream<Output = unknown> extends AsyncIterable<AgentEvent> {
  /** Resolves when the run has ended. Iteration applies backpressure to the run, so await this after the loop. */
  readonly result: Promise<RunResult<Output>>;
  /** Adds a user message before the next model request. Returns `false` if the run has ended. */
  steer(text: string): boolean;
  /** Ends the run with the status `aborted`. */
  cancel(): void;
}
type AgentState = "idle" | Phase;
/** If `state` is `waiting`, the event includes the fields of the call that awaits approval. */
interface StateChangedEvent extends Partial<CallInfo> {
  type: "state_changed";
  state: AgentState;
}
type AgentEvent = PlainEvent | StateChangedEvent | /** `scope` identifies this instance of the subagent. A call's `id` is unique only within its scope. */ {
  type: "subagent_event";
  subagent: string;
  id: string;
  scope: string;
  event: AgentEvent;
} | /** A subagent's `done` event has no `result`. */ {
  type: "done";
  status: RunStatus;
  result?: RunResult;
};
/** The members of `AgentError`. */
interface RunError extends Error {
  readonly code: ErrorCode;
  readonly result?: FailedRun;
}
interface RunFacts {
  /** The final output text. Empty after a failure, except that a truncated response keeps its partial text. */
  content: string;
  /** The reasoning of all turns. */
  thinking: string;
  toolCalls: ToolCallRecord[];
  /** The total usage of the run, including subagents. */
  usage: Usage;
  /** The input history and the messages that this run added. It is valid input regardless of `status`. */
  history: HistoryItem[];
  /** The number of model responses. */
  iterations: number;
  /** The agent that was active when the run ended. */
  lastAgent: AgentInterface;
}
interface CompletedRun<Output = unknown> extends RunFacts {
  success: true;
  status: "completed";
  /** The final output, parsed by `outputSchema`. */
  structuredOutput: Output;
  error?: undefined;
  cause?: undefined;
}
interface FailedRun extends RunFacts {
  success: false;
  status: Exclude<RunStatus, "completed">;
  structuredOutput?: undefined;
  /** The error message: the cause and how to fix it. */
  error: string;
  /** The typed error, with a stable `code`. */
  cause: RunError;
}
type RunResult<Output = unknown> = CompletedRun<Output> | FailedRun;
/** Creates an agent. Throws a `ConfigError` synchronously if `config` is invalid. */
export declare function createAgent<Context = unknown, const Output extends Schema | undefined = undefined>(config?: AgentConfig<Context, Output>): Agent<Context, OutputOf<Output, unknown>>;
/** A model with its tools and checks. Runs may be concurrent, and share only the usage total. */
export type Agent<Context = unknown, Output = unknown> = AgentInterface<Context, Output>;
interface AgentConstructor {
  /** Equivalent to `createAgent`, but does not infer the type parameters. */
  new <Context = unknown, Output = unknown>(config?: AgentConfig<Context>): Agent<Context, Output>;
  readonly prototype: Agent;
}
export declare const Agent: AgentConstructor;
/**
 * Extends the sandbox, which by default denies network access, writes outside the workspace and reads of the home
 * directory.
 */
interface SandboxOptions {
  /** Additional readable paths. Default: none. */
  allowRead?: readonly string[];
  /** Additional readable and writable paths. Default: none. */
  allowWrite?: readonly string[];
  /** Allows access to the host's network. Default: `false`. */
  allowNetwork?: boolean;
}
interface CommandOptions {
  /** The command's working directory. Default: the current directory. */
  workspace?: string;
  /** The time after which the command is killed, in milliseconds. Default: no limit. */
  timeoutMs?: number;
  /** Aborting it kills the command, which ends in the state `cancelled`. */
  signal?: AbortSignal;
  /** The command's complete environment. Default: `process.env`. */
  env?: Readonly<Record<string, string | undefined>>;
  /** Runs the command in a sandbox. If sandboxing is unavailable, the command does not run. Default: `false`. */
  sandbox?: boolean | SandboxOptions;
}
/** The job's `result.json`, with its logs. */
interface CommandResult {
  version: number;
  job_id: string;
  /** The directory that contains `result.json` and the logs. */
  job_dir: string;
  workspace: string;
  argv: string[];
  timeout_secs: number | null;
  state: "succeeded" | "failed" | "timed_out" | "cancelled" | "error";
  exit_code: number | null;
  signal: number | null;
  cancellation_signal: number | null;
  started_at_ms: number | null;
  finished_at_ms: number | null;
  elapsed_ms: number | null;
  /** Why the command could not be started, captured, cleaned up or recorded. */
  error: string | null;
  /** The first 1 MiB of standard output. */
  stdout: string;
  /** The first 1 MiB of standard error. */
  stderr: string;
  stdout_truncated: boolean;
  stderr_truncated: boolean;
}
/** Runs a program as a job, without a shell. No child process outlives the job. Rejects only for invalid options. */
export declare function runCommand(argv: readonly (string | Uint8Array)[], options?: CommandOptions): Promise<CommandResult>;
/** The base class of this package's errors. Branch on `code`, which is stable. */
export declare class AgentError extends Error implements RunError {
  override name: string;
  readonly code: ErrorCode;
  /** The failed run's result, with its history and usage. */
  readonly result?: FailedRun;
  constructor(code: ErrorCode, message: string, options?: ErrorOptions);
}
/** An option is invalid. Always thrown, and never returned as a failed run. */
export declare class ConfigError extends AgentError {
  override name: string;
  /** `option` is the name of the invalid option. Set only for options whose value may come from an end user. */
  readonly details?: {
    option?: string;
  };
  constructor(message: string, options?: ErrorOptions);
}
/** The model request failed, or its response was invalid. */
export declare class ProviderError extends AgentError {
  override name: string;
  /** The HTTP status code, if a response was received. */
  readonly status?: number;
  /** Whether the same request may succeed later. */
  readonly retryable: boolean;
  /** The retry delay that the provider requested, in milliseconds. */
  readonly retryAfterMs?: number;
}
/** A policy did not allow a tool call or a handoff. */
export declare class PolicyError extends AgentError {
  override name: string;
  readonly resource: {
    kind: "tool" | "handoff";
    name: string;
  };
  readonly callId: string;
  readonly proposalHash: string;
  /** The decision that the policy returned. */
  readonly policy: PolicyDecision;
  /** The call's arguments. Not enumerable, so that logging the error does not expose secrets. */
  readonly arguments: Record<string, unknown>;
}
export declare class PolicyDeniedError extends PolicyError {
  override name: string;
}
/** A policy requires approval, and no `permissionHandler` is configured. */
export declare class ApprovalRequiredError extends PolicyError {
  override name: string;
}
export declare class GuardrailError extends AgentError {
  override name: string;
}
export declare class MaxTurnsError extends AgentError {
  override name: string;
}
export declare class BudgetExceededError extends AgentError {
  override name: string;
}
interface GovernedOptions<Context = unknown> extends Omit<RunOptions<Context, undefined>, "maxIterations" | "stream"> {
  /** The maximum number of model responses. Default: the agent's `maxIterations`, or 10. */
  maxTurns?: number;
  /** If `true`, resolves immediately to a `StreamedResult`. Default: `false`. */
  stream?: boolean;
}
interface GovernedResult<Output = unknown> {
  finalOutput: string;
  /** The final output, parsed by the agent's `outputSchema`. */
  structuredOutput: Output;
  history: HistoryItem[];
  lastAgent: AgentInterface;
  usage: Usage;
  toolCalls: ToolCallRecord[];
}
interface StreamedResult<Output = unknown> {
  /** Returns the run's events. They can be iterated once, and iteration throws at the end if the run failed. */
  toStream(): AsyncIterable<AgentEvent>;
  /** Empty until the run has ended. */
  readonly history: HistoryItem[];
  /** The currently active agent. */
  readonly lastAgent: AgentInterface;
  /** Settles as `run()` without `stream` does. */
  readonly result: Promise<GovernedResult<Output>>;
  /** Adds a user message before the next model request. Returns `false` if the run has ended. */
  steer(text: string): boolean;
  /** Ends the run with the status `aborted`. */
  cancel(): void;
}
type RunOutputEvent<Output = unknown> = {
  type: "text_delta";
  delta: string;
} | /** The current response failed or was rejected. Remove its text, which is generated again. */ {
  type: "text_discarded";
} | ({
  type: "completed";
} & GovernedResult<Output>);
/** Runs an agent under policies. Calls are denied unless a policy allows them, and a failed run rejects. */
export declare function run<Context, Output>(agent: AgentInterface<Context, Output>, input: RunInput, options: GovernedOptions<Context> & {
  /** Resolves immediately to a `StreamedResult`. */
  stream: true;
}): Promise<StreamedResult<Output>>;
export declare function run<Context, Output>(agent: AgentInterface<Context, Output>, input: RunInput, options?: GovernedOptions<Context> & {
  /** Resolves when the run has ended. */
  stream?: false;
}): Promise<GovernedResult<Output>>;
/** Converts a streamed run to UI events: text deltas, then one `completed` event with the result. */
export declare function toRunOutputEvents<Output>(streamed: StreamedResult<Output>): AsyncGenerator<RunOutputEvent<Output>, void>;
/** Creates a logger that writes each event to stderr as one line of JSON. */
export declare function consoleLogger(options?: {
  /** The minimum level to write. Default: `info`. */
  level?: LogEvent["level"];
}): Logger;
/** Sets the model settings of all agents without a `provider`, including existing agents. `null` clears them. */
export declare function setDefaultProvider(settings: ModelSettings | Provider | null): void;
/** Allows the call. It still waits for approval if it requires any. */
export declare function allow(reason?: string, options?: PolicyOptions): PolicyDecision;
/** Denies the call. By default this ends the run. */
export declare function deny(reason?: string, options?: PolicyOptions): PolicyDecision;
/** Sends the call to `permissionHandler`. Without a handler, the call is denied according to `resultMode`. */
export declare function requireApproval(reason?: string, options?: PolicyOptions): PolicyDecision;
/** Combines policies by tool name. The key `"*"` matches all other tools; without it they are denied. */
export declare function composeToolPolicies<Context = unknown>(policies: Readonly<Record<string, ToolPolicy<Context>>>): ToolPolicy<Context>;
/** The identity of a caller. */
interface Principal {
  /** The caller's tenant. A tenant can access only its own runs and sessions. */
  tenantId: string;
  /** The caller's user id. Only the user who started a run can decide its approvals. */
  userId?: string;
  /**
   * With `user`, other users' runs and sessions are treated as not found. Default: `user` for a principal that has a
   * `userId` and is not an operator, otherwise `tenant`.
   */
  visibility?: "tenant" | "user";
  /** The role `operator` can read the tenant's runs, including errors and costs, and resolve interrupted calls. */
  roles?: readonly string[];
}
/** The context of a dynamic tool call, with the run's tenant, user and session. */
interface ToolSession extends ToolContext, Pick<Principal, "tenantId" | "userId"> {
  sessionId: string;
}
/** The options of `RunbookProvider.search`. */
interface PlaybookQuery {
  /** The search terms. If omitted, all playbooks match. */
  query?: string;
}
interface RunbookProvider {
  /** Lists the tenant's playbooks. The model receives the result as JSON. */
  search(tenantId: string, options: PlaybookQuery): unknown;
  /** Returns the playbook, or `null` or `undefined` if `id` is unknown. The model receives the result as JSON. */
  get(tenantId: string, id: string): unknown;
}
interface RuntimeConfig extends ModelSettings {
  /** `":memory:"`, the path of a SQLite file, or a `postgres://` URL. */
  database: string;
  /** The identity under which the returned runtime operates. */
  principal: Principal;
  /** Stored with each run. Recovery resumes only runs in this namespace. Default: `principal.tenantId`. */
  namespace?: string;
  /** Stored runs refer to these agents by name, so names must be unique. Those without a provider use the runtime's. */
  agents?: readonly AnyAgent[];
  /** Executes the tools that a request declares. `method` is always `"call"`. */
  executeDynamicTool?(session: ToolSession, toolId: string, method: string, params: ToolArguments): Awaitable<{
    result?: unknown;
    success?: boolean;
  } | string>;
  /** The data source of `playbook_list` and `playbook_execute`. */
  runbookProvider?: RunbookProvider;
  /** The time after which a pending approval is rejected, in milliseconds. Default: 300,000. */
  approvalTimeoutMs?: number;
  /** How long a run waits for an unavailable provider that has responded before, in milliseconds. Default: 300,000. */
  outageTimeoutMs?: number;
  /** Receives the structured log events of every run that this process executes. */
  logger?: Logger;
}
/** All fields except `context` and `signal` are stored, and still apply after a resume. */
interface RuntimeRequest {
  /** The prompt, or history items that end with it. Only a session's first run may include a history. */
  input: string | readonly HistoryItem[];
  /** Images attached to the prompt. */
  images?: readonly PromptImage[];
  /** The name of an agent in `agents`. Default: an agent with only the runtime's model settings. */
  agent?: string;
  /** Overrides the agent's `instructions`. */
  instructions?: string;
  /** A behaviour profile, inserted in the system prompt after the core rules and before `instructions`. */
  agentsMd?: string;
  /** Extra tool declarations, executed by `executeDynamicTool`. Without it, or with `clientSide`, the run suspends. */
  tools?: readonly (ToolDefinition & {
    clientSide?: boolean;
  })[];
  /** Which calls require user approval, in addition to those that the agent's checks require. Default: `disabled`. */
  hitlMode?: HitlMode;
  /** The maximum number of model responses. Default: the agent's `maxIterations`, or 50. */
  maxIterations?: number;
  /** The maximum execution time between two suspensions, in milliseconds. */
  timeoutMs?: number;
  /** Executes the tool calls of one response concurrently. Default: the agent's `parallelTools`. */
  parallelTools?: boolean;
  /** The token and cost limits of the run, cumulative across restarts. */
  budget?: {
    tokens?: number;
    usd?: number;
  };
  /** A JSON Schema that the final output must match. Set a Standard Schema on an agent instead. */
  outputSchema?: JsonSchema;
  /** Unique within the tenant. Reusing an id joins the existing run, and never starts a second one. */
  runId?: string;
  /** The session to continue. Its last run must have ended. */
  sessionId?: string;
  /** An application value for tools and checks in this process. A run started with a context requires one to resume. */
  context?: unknown;
  /** Aborting it cancels the run. */
  signal?: AbortSignal;
}
type RuntimeStatus = "completed" | "requires_action" | "incomplete" | "failed";
interface RuntimeResult<Status = RuntimeStatus> extends RunFacts {
  success: boolean;
  status: Status;
  /** The detailed status. Unset while the run is active. */
  reason?: RunStatus;
  runId: string;
  sessionId: string;
  structuredOutput?: unknown;
  error?: string;
  cause?: RunError;
  /** Tool calls that the caller must execute, and whose outputs it passes to `resume`. */
  pendingToolCalls: PendingToolCall[];
  pendingApprovals: PendingApproval[];
  /** Tool calls that a crash interrupted, which may or may not have taken effect. Resolve them with `resume`. */
  interruptedToolCalls: PendingToolCall[];
}
/** `output` is any value that a tool may return. Only an interrupted call can be retried. */
type ToolSettlement = {
  callId: string;
  output: unknown;
} | {
  callId: string;
  retry: true;
};
type RenamedEventType = "stream" | "thinking" | "tool_call" | "tool_result" | "permission_request" | "permission_response" | "plan" | "done";
type PassthroughEvent<Event = Exclude<AgentEvent, {
  type: RenamedEventType;
}>> = Event extends {
  type: infer Type extends string;
} ? {
  eventType: `response.${Type}`;
  data: Event;
} : never;
/** `call_id` is unique within the run: for a subagent's call, it is prefixed with `scope`. */
type ToolCallFields = {
  tool: string;
  id: string;
  tool_name: string;
  call_id: string;
  subagent?: string;
  scope?: string;
};
type RuntimeEvent = {
  /** Increases with each event of the run. Pass it as `after` to `watch` to receive exactly the later events. */
  cursor: number;
  atMs: number;
  runId: string;
} & ({
  eventType: "response.output_text.delta" | "response.reasoning.delta";
  data: {
    delta: string;
    chunk: string;
  };
} | {
  eventType: "response.tool.call";
  data: ToolCallFields & {
    args: ToolArguments;
    tool_arguments: ToolArguments;
  };
} | {
  eventType: "response.tool.result";
  data: ToolCallFields & {
    result: {
      output: ToolOutput;
      unchecked?: true;
    };
  };
} | {
  eventType: "response.tool.approval_required";
  data: ToolCallFields & {
    approval_id: string;
    args: ToolArguments;
    tool_arguments: ToolArguments;
  };
} | {
  eventType: "response.tool.approval_resolved";
  data: ToolCallFields & {
    approval_id: string;
    approved: boolean;
    outcome?: ApprovalOutcome;
    answeredBy?: string;
  };
} | {
  eventType: "response.plan.updated";
  data: {
    steps: PlanStep[];
  };
} | {
  eventType: `response.${RuntimeStatus}`;
  data: RuntimeResult;
} | PassthroughEvent);
/** A run's events. Exiting the loop does not cancel the run, which then suspends when it requires approval. */
interface RuntimeStream extends AsyncIterable<RuntimeEvent> {
  readonly runId: string;
  /** Resolves when the run has ended or suspended. */
  readonly result: Promise<RuntimeResult>;
}
type LifecycleType = Exclude<AgentEvent["type"], "stream" | "thinking" | "partial_output" | "tool_output">;
/** An agent event with secrets redacted, and without model text or tool output. */
interface LifecycleEvent {
  type: LifecycleType;
  tenantId: string;
  userId?: string;
  sessionId: string;
  runId: string;
  [field: string]: unknown;
}
interface Session extends SessionSummary {
  /** Oldest first. */
  runs: RunSummary[];
  history: HistoryItem[];
  /** The final output of each run that has one, oldest first. `history` also contains rejected outputs. */
  answers: string[];
}
type AnswerRefusalCode = "not_found" | "expired" | "forbidden" | "invalid_arguments" | "store_failed";
type AnswerResult = {
  ok: true;
  runId: string;
  code?: undefined;
  reason?: undefined;
} | {
  ok: false;
  code: AnswerRefusalCode;
  reason: string;
};
interface RecoveryOptions {
  /** The context for the caller's own runs that were started with a `context`. */
  context?: unknown;
  /** Called with the error for each skipped run. Default: emits a process warning. */
  onError?(error: RunError): unknown;
  /** Called for each run that requires a `context` to resume. */
  onContextRequired?(run: {
    tenantId: string;
    userId?: string | undefined;
    runId: string;
  }): unknown;
}
interface Runtime {
  readonly principal: Readonly<Principal>;
  /** The names of `agents`. */
  readonly agentNames: readonly string[];
  /** Returns a view of this runtime for another principal. */
  as(principal: Principal): Runtime;
  readonly agent: {
    /** Executes a run until it ends or suspends. A tool that requires approval never runs without it. */
    run(request: RuntimeRequest): Promise<RuntimeResult>;
    /** Like `run`, but while the stream is being read, the run waits for approvals instead of suspending. */
    stream(request: RuntimeRequest): RuntimeStream;
    /** Stores a run without starting it, for a scheduler to `resume`. Until then, `recover` skips it. */
    create(request: Omit<RuntimeRequest, "context" | "signal">): Promise<RuntimeResult<RuntimeStatus | "running">>;
    /** Resumes a suspended run, joins an active run, or returns the result of an ended run. */
    resume(runId: string, outputs?: readonly ToolSettlement[], options?: Pick<RuntimeRequest, "context">): Promise<RuntimeResult>;
    /**
     * Continues a session's last run, which ended as `failed` or `incomplete`, from its last completed step. The limits
     * replace the run's own, and include its earlier turns and usage.
     */
    retry(runId: string, options?: Pick<RuntimeRequest, "maxIterations" | "budget" | "context">): Promise<RuntimeResult>;
    /** Records outputs as `resume` does, without continuing the run. */
    submit(runId: string, outputs: readonly ToolSettlement[]): Promise<void>;
    /** Returns the run's current result, or `null` if the run is not found. */
    get(runId: string): Promise<RuntimeResult<RuntimeStatus | "running"> | null>;
    /** Yields the events after a cursor, then new ones until the run ends or suspends. Exiting has no side effect. */
    watch(runId: string, options?: {
      /** The `cursor` of the last event received. Default: 0, which yields all events. */
      after?: number;
    }): AsyncIterable<RuntimeEvent>;
    /** Returns the run's redacted log events with their commit times, or `null` if the run is not found. */
    timeline(runId: string): Promise<LogEvent[] | null>;
    /** Adds a user message before the next model request. Resolves to `false` if the run has ended. */
    steer(runId: string, text: string): Promise<boolean>;
    /** Ends the run with the status `aborted`, in any process. Resolves to `false` if it had already ended. */
    cancel(runId: string): Promise<boolean>;
  };
  readonly hitl: {
    /** Returns the pending approvals that this user can decide. */
    pending(): Promise<PendingApproval[]>;
    /** Approves one execution of the call. Never rejects. */
    approve(approvalId: string, options?: {
      /** Replacement arguments. If they fail the tool's schema, the approval stays pending. */
      args?: ToolArguments;
    }): Promise<AnswerResult>;
    /** Denies the call, and sends `reason` to the model. Never rejects. */
    deny(approvalId: string, reason?: string): Promise<AnswerResult>;
  };
  readonly sessions: {
    get(sessionId: string): Promise<Session | null>;
    /** Lists sessions, newest first. */
    list(options?: {
      /** The page size, at most 1,000. Default: 50. */
      limit?: number;
      /** The `cursor` of the last session on the previous page. */
      after?: string;
    }): Promise<SessionSummary[]>;
    status(sessionId: string): Promise<RuntimeStatus | "running" | null>;
    /** Deletes the session and all of its runs, and stops any that are active. */
    delete(sessionId: string): Promise<true | null>;
  };
  /** Subscribes to events of this tenant's runs in this process. Returns a function that unsubscribes. */
  on(type: LifecycleType | "*", listener: (event: LifecycleEvent) => unknown): () => void;
  /**
   * Resumes runs whose process terminated, and suspended runs whose input has arrived, and resolves to their results.
   * The runtime from `createRuntime` recovers the namespace; a view from `as`, only the runs visible to its principal.
   */
  recover(options?: RecoveryOptions): Promise<RuntimeResult[]>;
  /** Leaves every run in a resumable state, and closes the database. */
  close(): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;
}
interface Playbook {
  id: string;
  title: string;
  description: string;
}
interface PlaybookDirectory extends RunbookProvider {
  search(tenantId: string, options?: PlaybookQuery): Promise<Playbook[]>;
  get(tenantId: string, id: string): Promise<(Playbook & {
    content: string;
  }) | null>;
}
/** Serves each Markdown file in `path`, and each directory with a `SKILL.md`, as a playbook for all tenants. */
export declare function playbookFolder(path: string): PlaybookDirectory;
/** Opens a runtime, which persists its runs, approvals and sessions in a database. */
export declare function createRuntime(config: RuntimeConfig): Promise<Runtime>;
/** Wraps an agent as a tool with custom options, such as `name` or `needsApproval`. */
export declare function createSubagentTool(agent: AnyAgent, options?: SubagentOptions): SubagentTool;
/** Defines a tool. The type of `args` is inferred from `parameters`. */
export declare function tool<const Parameters extends Schema = JsonSchema, Context = unknown>(config: ToolConfig<Parameters, Context>): Tool<InferSchema<Parameters, ToolArguments>, Context>;
export type { AgentConfig, AgentEvent, AgentSettings, AgentState, AgentStream, AnswerRefusalCode, AnswerResult, AnyAgent, ApprovalOutcome, Awaitable, Checks, CommandOptions, CommandResult, CompletedRun, ContentPart, ElicitRequest, ElicitResult, ErrorCode, ExecuteTool, FailedRun, GovernedOptions, GovernedResult, GuardrailResult, HandoffPolicy, HandoffProposal, HistoryItem, HitlMode, Image, InferSchema, JsonSchema, LifecycleEvent, LifecycleType, LogEvent, Logger, McpConfig, McpConnection, McpHttpConfig, McpStdioConfig, ModelSettings, PendingApproval, PendingToolCall, PermissionApi, PermissionHandler, PlanStep, PlaybookQuery, Policies, PolicyDecision, PolicyOptions, Principal, PromptImage, Provider, ProviderName, ProviderPart, ProviderRequest, QueueReason, ReasoningEffort, RecordOptions, RecoveryOptions, RunContext, RunFacts, RunInput, RunOptions, RunOutputEvent, RunRecord, RunResult, RunStatus, RunSummary, RunbookProvider, Runtime, RuntimeConfig, RuntimeEvent, RuntimeRequest, RuntimeResult, RuntimeStatus, RuntimeStream, SandboxOptions, Schema, Session, SessionSummary, StandardSchema, StateChangedEvent, StreamedResult, SubagentOptions, SubagentTool, TextGuardrail, Tool, ToolArguments, ToolCallRecord, ToolChoice, ToolConfig, ToolContext, ToolDefinition, ToolGuardrail, ToolLike, ToolOutput, ToolPolicy, ToolProposal, ToolSession, ToolSettlement, ToolSuite, ToolTraits, Usage };