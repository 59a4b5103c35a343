import { configureAddon, type ToolHandle } from '../native/addon.ts';
import { registerCallback, type Call, type Callbacks } from '../native/task.ts';
import { getToolArguments, createRunContext, type NativeCall } from '../native/context.ts';
import {
  functionRule,
  checkOptions,
  booleanRule,
  oneOf,
  schemaRule,
  stringRule,
  integerInRange,
  type Rules,
} from '../validation/rules.ts';
import { serializeSchema, getJsonSchema } from '../schema/serialize.ts';
import { toToolOutput } from './output.ts';
import type { ToolArguments } from '../types/context.ts';
import type { InferSchema, JsonSchema, Schema } from '../types/schema.ts';
import type { Tool, ToolConfig, ToolContext } from '../types/tool.ts';

/** A tool's native handle, with the callbacks that it references. */
export interface CompiledTool {
  handle: ToolHandle;
  callbacks: Callbacks;
}

export const COMMON_TOOL_RULES: Rules = {
  name: stringRule,
  description: stringRule,
  needsApproval: booleanRule,
  isReadOnly: booleanRule,
  idempotent: booleanRule,
  timeoutMs: integerInRange(1),
};
const TOOL_RULES: Rules = {
  ...COMMON_TOOL_RULES,
  type: oneOf('function'),
  parameters: schemaRule,
  execute: functionRule,
};
const NO_PARAMETERS: JsonSchema = { type: 'object', properties: {} };

const compiledTools = new WeakMap<object, CompiledTool>();

/** The handles of built-in tools, keyed by their `execute` function, so that a copied tool still runs in the core. */
export const builtInHandles: WeakMap<object, ToolHandle> = new WeakMap();

/** Defines a tool. The type of `args` is inferred from `parameters`. */
export function tool<const Parameters extends Schema = JsonSchema, Context = unknown>(
  config: ToolConfig<Parameters, Context>,
): Tool<InferSchema<Parameters, ToolArguments>, Context> {
  const validatedConfig = checkOptions(config, TOOL_RULES, 'tool()', ['name', 'execute']);
  // `execute` may be a method, which needs its `this`.
  const frozenTool = Object.freeze({
    ...validatedConfig,
    parameters: getJsonSchema(validatedConfig.parameters ?? NO_PARAMETERS),
    execute: config.execute,
  });
  compiledTools.set(frozenTool, defineNativeTool(frozenTool as Tool<never>, config));
  return frozenTool;
}

/** Compiles a tool returned by `tool()`, or a config that `tool()` accepts. */
export function compileTool(config: object): CompiledTool {
  return (compiledTools.get(config) ?? compiledTools.get(tool(config as ToolConfig))) as CompiledTool;
}

function defineNativeTool(
  { type: _type, parameters, execute, ...commonOptions }: Tool<never> & { type?: 'function' },
  thisArg: object,
): CompiledTool {
  const callbacks: Callbacks = new Map();
  const builtInHandle = builtInHandles.get(execute);
  if (builtInHandle)
    return {
      handle: configureAddon((native) => native.defineTool(JSON.stringify(commonOptions), builtInHandle)),
      callbacks,
    };
  const executeCallback = async (input: NativeCall, call: Call) => {
    const args = getToolArguments(input, call);
    call.task.parsedValues.delete(input.idempotencyKey);
    const context = createRunContext(input.run, call) as ToolContext;
    context.callId = input.id;
    context.idempotencyKey = input.idempotencyKey;
    return toToolOutput(await execute.call(thisArg, args as never, context));
  };
  const spec = {
    ...commonOptions,
    parameters: serializeSchema(parameters, callbacks),
    execute: registerCallback(callbacks, executeCallback),
  };
  return { handle: configureAddon((native) => native.defineTool(JSON.stringify(spec))), callbacks };
}
