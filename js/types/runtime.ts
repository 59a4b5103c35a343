import type { AgentEvent, AnyAgent, RunError, RunFacts } from './agent.ts';
import type { Awaitable, ToolArguments } from './context.ts';
import type {
  ApprovalOutcome,
  HitlMode,
  PendingApproval,
  PendingToolCall,
  PlanStep,
  RunStatus,
  RunSummary,
  SessionSummary,
  ToolOutput,
} from './generated/core.ts';
import type { HistoryItem, PromptImage } from './history.ts';
import type { LogEvent, Logger } from './log.ts';
import type { ModelSettings } from './model.ts';
import type { JsonSchema } from './schema.ts';
import type { ToolContext, ToolDefinition } from './tool.ts';

/** The identity of a caller. */
export interface Principal {
  /** The caller's tenant. A tenant can access only its own runs and sessions. */
  tenantId: string;
  /** The caller's user id. Only the user who started a run can decide its approvals. */
  userId?: string;
  /**
   * With `user`, other users' runs and sessions are treated as not found. Default: `user` for a principal that has a
   * `userId` and is not an operator, otherwise `tenant`.
   */
  visibility?: 'tenant' | 'user';
  /** The role `operator` can read the tenant's runs, including errors and costs, and resolve interrupted calls. */
  roles?: readonly string[];
}

/** The context of a dynamic tool call, with the run's tenant, user and session. */
export interface ToolSession extends ToolContext, Pick<Principal, 'tenantId' | 'userId'> {
  sessionId: string;
}

/** The options of `RunbookProvider.search`. */
export interface PlaybookQuery {
  /** The search terms. If omitted, all playbooks match. */
  query?: string;
}

export interface RunbookProvider {
  /** Lists the tenant's playbooks. The model receives the result as JSON. */
  search(tenantId: string, options: PlaybookQuery): unknown;
  /** Returns the playbook, or `null` or `undefined` if `id` is unknown. The model receives the result as JSON. */
  get(tenantId: string, id: string): unknown;
}

export interface RuntimeConfig extends ModelSettings {
  /** `":memory:"`, the path of a SQLite file, or a `postgres://` URL. */
  database: string;
  /** The identity under which the returned runtime operates. */
  principal: Principal;
  /** Stored with each run. Recovery resumes only runs in this namespace. Default: `principal.tenantId`. */
  namespace?: string;
  /** Stored runs refer to these agents by name, so names must be unique. Those without a provider use the runtime's. */
  agents?: readonly AnyAgent[];
  /** Executes the tools that a request declares. `method` is always `"call"`. */
  executeDynamicTool?(
    session: ToolSession,
    toolId: string,
    method: string,
    params: ToolArguments,
  ): Awaitable<{ result?: unknown; success?: boolean } | string>;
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
export interface RuntimeRequest {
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
  tools?: readonly (ToolDefinition & { clientSide?: boolean })[];
  /** Which calls require user approval, in addition to those that the agent's checks require. Default: `disabled`. */
  hitlMode?: HitlMode;
  /** The maximum number of model responses. Default: the agent's `maxIterations`, or 50. */
  maxIterations?: number;
  /** The maximum execution time between two suspensions, in milliseconds. */
  timeoutMs?: number;
  /** Executes the tool calls of one response concurrently. Default: the agent's `parallelTools`. */
  parallelTools?: boolean;
  /** The token and cost limits of the run, cumulative across restarts. */
  budget?: { tokens?: number; usd?: number };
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

export type RuntimeStatus = 'completed' | 'requires_action' | 'incomplete' | 'failed';

export interface RuntimeResult<Status = RuntimeStatus> extends RunFacts {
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
export type ToolSettlement = { callId: string; output: unknown } | { callId: string; retry: true };

type RenamedEventType =
  'stream' | 'thinking' | 'tool_call' | 'tool_result' | 'permission_request' | 'permission_response' | 'plan' | 'done';
type PassthroughEvent<Event = Exclude<AgentEvent, { type: RenamedEventType }>> = Event extends {
  type: infer Type extends string;
}
  ? { eventType: `response.${Type}`; data: Event }
  : never;
/** `call_id` is unique within the run: for a subagent's call, it is prefixed with `scope`. */
type ToolCallFields = {
  tool: string;
  id: string;
  tool_name: string;
  call_id: string;
  subagent?: string;
  scope?: string;
};

export type RuntimeEvent = {
  /** Increases with each event of the run. Pass it as `after` to `watch` to receive exactly the later events. */
  cursor: number;
  atMs: number;
  runId: string;
} & (
  | { eventType: 'response.output_text.delta' | 'response.reasoning.delta'; data: { delta: string; chunk: string } }
  | { eventType: 'response.tool.call'; data: ToolCallFields & { args: ToolArguments; tool_arguments: ToolArguments } }
  | { eventType: 'response.tool.result'; data: ToolCallFields & { result: { output: ToolOutput; unchecked?: true } } }
  | {
      eventType: 'response.tool.approval_required';
      data: ToolCallFields & { approval_id: string; args: ToolArguments; tool_arguments: ToolArguments };
    }
  | {
      eventType: 'response.tool.approval_resolved';
      data: ToolCallFields & { approval_id: string; approved: boolean; outcome?: ApprovalOutcome; answeredBy?: string };
    }
  | { eventType: 'response.plan.updated'; data: { steps: PlanStep[] } }
  | { eventType: `response.${RuntimeStatus}`; data: RuntimeResult }
  | PassthroughEvent
);

/** A run's events. Exiting the loop does not cancel the run, which then suspends when it requires approval. */
export interface RuntimeStream extends AsyncIterable<RuntimeEvent> {
  readonly runId: string;
  /** Resolves when the run has ended or suspended. */
  readonly result: Promise<RuntimeResult>;
}

export type LifecycleType = Exclude<AgentEvent['type'], 'stream' | 'thinking' | 'partial_output' | 'tool_output'>;

/** An agent event with secrets redacted, and without model text or tool output. */
export interface LifecycleEvent {
  type: LifecycleType;
  tenantId: string;
  userId?: string;
  sessionId: string;
  runId: string;
  [field: string]: unknown;
}

export interface Session extends SessionSummary {
  /** Oldest first. */
  runs: RunSummary[];
  history: HistoryItem[];
  /** The final output of each run that has one, oldest first. `history` also contains rejected outputs. */
  answers: string[];
}

export type AnswerRefusalCode = 'not_found' | 'expired' | 'forbidden' | 'invalid_arguments' | 'store_failed';

export type AnswerResult =
  | { ok: true; runId: string; code?: undefined; reason?: undefined }
  | { ok: false; code: AnswerRefusalCode; reason: string };

export interface RecoveryOptions {
  /** The context for the caller's own runs that were started with a `context`. */
  context?: unknown;
  /** Called with the error for each skipped run. Default: emits a process warning. */
  onError?(error: RunError): unknown;
  /** Called for each run that requires a `context` to resume. */
  onContextRequired?(run: { tenantId: string; userId?: string | undefined; runId: string }): unknown;
}

export interface Runtime {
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
    create(request: Omit<RuntimeRequest, 'context' | 'signal'>): Promise<RuntimeResult<RuntimeStatus | 'running'>>;
    /** Resumes a suspended run, joins an active run, or returns the result of an ended run. */
    resume(
      runId: string,
      outputs?: readonly ToolSettlement[],
      options?: Pick<RuntimeRequest, 'context'>,
    ): Promise<RuntimeResult>;
    /**
     * Continues a session's last run, which ended as `failed` or `incomplete`, from its last completed step. The limits
     * replace the run's own, and include its earlier turns and usage.
     */
    retry(
      runId: string,
      options?: Pick<RuntimeRequest, 'maxIterations' | 'budget' | 'context'>,
    ): Promise<RuntimeResult>;
    /** Records outputs as `resume` does, without continuing the run. */
    submit(runId: string, outputs: readonly ToolSettlement[]): Promise<void>;
    /** Returns the run's current result, or `null` if the run is not found. */
    get(runId: string): Promise<RuntimeResult<RuntimeStatus | 'running'> | null>;
    /** Yields the events after a cursor, then new ones until the run ends or suspends. Exiting has no side effect. */
    watch(
      runId: string,
      options?: {
        /** The `cursor` of the last event received. Default: 0, which yields all events. */
        after?: number;
      },
    ): AsyncIterable<RuntimeEvent>;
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
    approve(
      approvalId: string,
      options?: {
        /** Replacement arguments. If they fail the tool's schema, the approval stays pending. */
        args?: ToolArguments;
      },
    ): Promise<AnswerResult>;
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
    status(sessionId: string): Promise<RuntimeStatus | 'running' | null>;
    /** Deletes the session and all of its runs, and stops any that are active. */
    delete(sessionId: string): Promise<true | null>;
  };
  /** Subscribes to events of this tenant's runs in this process. Returns a function that unsubscribes. */
  on(type: LifecycleType | '*', listener: (event: LifecycleEvent) => unknown): () => void;
  /**
   * Resumes runs whose process terminated, and suspended runs whose input has arrived, and resolves to their results.
   * The runtime from `createRuntime` recovers the namespace; a view from `as`, only the runs visible to its principal.
   */
  recover(options?: RecoveryOptions): Promise<RuntimeResult[]>;
  /** Leaves every run in a resumable state, and closes the database. */
  close(): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;
}
