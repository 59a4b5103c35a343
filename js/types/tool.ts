import type { RunContext, ToolArguments } from './context.ts';
import type { ToolOutput } from './generated/core.ts';
import type { InferSchema, JsonSchema, Schema } from './schema.ts';

export interface ToolContext<Context = unknown> extends RunContext<Context> {
  /** The call's id, as in events and in the history. */
  callId: string;
  /** Unique to this call, and unchanged if the call is executed again. */
  idempotencyKey: string;
}

/** The options common to all kinds of tool. */
export interface ToolTraits {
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

export interface ToolConfig<Parameters extends Schema = JsonSchema, Context = unknown> extends ToolTraits {
  /** Up to 64 letters, digits, `_` and `-`, starting with a letter or `_`. */
  name: string;
  /** A JSON Schema or a Standard Schema of an object. Validation errors are returned to the model. */
  parameters?: Parameters;
  /** Returns text, JSON, `{ success, content, error, images }`, or an image. */
  execute(args: InferSchema<Parameters, ToolArguments>, context: ToolContext<Context>): unknown;
}

export interface Tool<Args = ToolArguments, Context = unknown> extends Readonly<ToolTraits> {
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
export type ToolDefinition =
  ({ type?: 'function' } & FunctionDefinition) | ({ type?: 'function'; function: FunctionDefinition } & ToolTraits);

/** Executes a tool by name. Returns any tool result, optionally wrapped as `{ output }`. */
export type ExecuteTool<Context = unknown> = (
  name: string,
  args: ToolArguments,
  options: ToolContext<Context>,
) => unknown;

export interface ToolSuite<Context = unknown> {
  /** Returns the tool definitions to expose to the model. */
  getDefinitions(): readonly ToolDefinition[];
  /** Executes the tool `name`, after the call has passed guardrails, policies and approval. */
  executeTool(name: string, args: ToolArguments, options: ToolContext<Context>): unknown;
}

export interface ToolCallRecord {
  id: string;
  name: string;
  args: ToolArguments;
  output: ToolOutput;
}
