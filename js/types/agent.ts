// An agent, its options, its events and its results. These types are mutually recursive, so they share a file.
import type { Checks } from './checks.ts';
import type { Awaitable, RunContext } from './context.ts';
import type {
  AgentOptions,
  Budget,
  CallInfo,
  ErrorCode,
  Phase,
  PlainEvent,
  RunStatus,
  Usage,
} from './generated/core.ts';
import type { HistoryItem, PromptImage } from './history.ts';
import type { Logger } from './log.ts';
import type { McpConfig, McpConnection } from './mcp.ts';
import type { ModelSettings } from './model.ts';
import type { RecordOptions } from './record.ts';
import type { InferSchema, Schema } from './schema.ts';
import type { ExecuteTool, Tool, ToolCallRecord, ToolDefinition, ToolSuite, ToolTraits } from './tool.ts';

export type ToolLike<Context = unknown> =
  Tool<never, Context> | AnyAgent | SubagentTool | ToolSuite<Context> | ToolDefinition;

/** The agent options that a run can override. */
export interface AgentSettings<Context = unknown, Output extends Schema | undefined = Schema | undefined>
  extends AgentOptions, ModelSettings, Checks<Context> {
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

export interface AgentConfig<
  Context = unknown,
  Output extends Schema | undefined = Schema | undefined,
> extends AgentSettings<Context, Output> {
  /** The agent's name in events, and in the names of its delegation and handoff tools. Default: `Agent`. */
  name?: string;
  /** The default `signal` of runs started on this agent. Unused in a subagent, a handoff target or a runtime. */
  signal?: AbortSignal;
  /** The default `onEvent` of runs started on this agent. Unused in a subagent, a handoff target or a runtime. */
  onEvent?(event: AgentEvent): unknown;
}

export interface RunOptions<
  Context = unknown,
  Output extends Schema | undefined = Schema | undefined,
> extends AgentSettings<Context, Output> {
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

export interface SubagentOptions extends ToolTraits {
  /** The tool's name. Default: `delegate_to_<snake_name>`. */
  name?: string;
}

/** An agent exposed as a tool, with custom tool options. */
export interface SubagentTool extends Readonly<SubagentOptions> {
  readonly agent: AnyAgent;
}

export type RunInput = string | readonly HistoryItem[];

/** The type inferred from `OutputSchema`, or `Fallback` if there is no schema. */
export type OutputOf<OutputSchema extends Schema | undefined, Fallback> = OutputSchema extends Schema
  ? InferSchema<OutputSchema, unknown>
  : Fallback;

/** An agent with any type of context and output. */
export type AnyAgent = Pick<AgentInterface, 'name' | 'getUsage' | 'getState'>;

/** The members of `Agent`. */
export interface AgentInterface<Context = unknown, Output = unknown> {
  /** The `name` option. */
  readonly name: string;
  /** Executes one run. A failed run resolves with `success: false`; only invalid configuration rejects. */
  run<const RunSchema extends Schema | undefined = undefined>(
    input: RunInput,
    options?: RunOptions<Context, RunSchema>,
  ): Promise<RunResult<OutputOf<RunSchema, Output>>>;
  /** Starts a run, and returns its events as a stream. */
  stream<const RunSchema extends Schema | undefined = undefined>(
    input: RunInput,
    options?: RunOptions<Context, RunSchema>,
  ): AgentStream<OutputOf<RunSchema, Output>>;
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
export interface AgentStream<Output = unknown> extends AsyncIterable<AgentEvent> {
  /** Resolves when the run has ended. Iteration applies backpressure to the run, so await this after the loop. */
  readonly result: Promise<RunResult<Output>>;
  /** Adds a user message before the next model request. Returns `false` if the run has ended. */
  steer(text: string): boolean;
  /** Ends the run with the status `aborted`. */
  cancel(): void;
}

export type AgentState = 'idle' | Phase;

/** If `state` is `waiting`, the event includes the fields of the call that awaits approval. */
export interface StateChangedEvent extends Partial<CallInfo> {
  type: 'state_changed';
  state: AgentState;
}

export type AgentEvent =
  | PlainEvent
  | StateChangedEvent
  /** `scope` identifies this instance of the subagent. A call's `id` is unique only within its scope. */
  | { type: 'subagent_event'; subagent: string; id: string; scope: string; event: AgentEvent }
  /** A subagent's `done` event has no `result`. */
  | { type: 'done'; status: RunStatus; result?: RunResult };

/** The members of `AgentError`. */
export interface RunError extends Error {
  readonly code: ErrorCode;
  readonly result?: FailedRun;
}

export interface RunFacts {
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

export interface CompletedRun<Output = unknown> extends RunFacts {
  success: true;
  status: 'completed';
  /** The final output, parsed by `outputSchema`. */
  structuredOutput: Output;
  error?: undefined;
  cause?: undefined;
}

export interface FailedRun extends RunFacts {
  success: false;
  status: Exclude<RunStatus, 'completed'>;
  structuredOutput?: undefined;
  /** The error message: the cause and how to fix it. */
  error: string;
  /** The typed error, with a stable `code`. */
  cause: RunError;
}

export type RunResult<Output = unknown> = CompletedRun<Output> | FailedRun;
