// Builds the run context and the tool arguments that callbacks receive.
import type { Call } from './task.ts';
import { isObject } from '../json.ts';
import type { RunContext, ToolArguments } from '../types/context.ts';

export type NativeRun = Pick<RunContext, 'runId' | 'agentName' | 'turn' | 'workspaceFolder' | 'identity' | 'scope'> & {
  hasContext?: true;
};

export interface NativeCall {
  run: NativeRun;
  tool: string;
  id: string;
  args: ToolArguments;
  idempotencyKey: string;
}

export function createRunContext(
  { runId, agentName, turn, workspaceFolder, identity, scope, hasContext }: NativeRun,
  call: Call,
): RunContext {
  const context: RunContext = {
    // One task can recover many durable runs. The core sets `hasContext` on those that receive the task's context.
    context: identity && !hasContext ? undefined : call.task.context,
    runId,
    agentName,
    turn,
    workspaceFolder,
    get signal() {
      return call.signal;
    },
  };
  if (identity) context.identity = identity;
  if (scope) context.scope = scope;
  return context;
}

/** Returns the arguments that the tool receives: the output of its Standard Schema, if it has one. */
export function getToolArguments({ args, idempotencyKey }: NativeCall, { task }: Call): ToolArguments {
  return task.parsedValues.has(idempotencyKey) ? (task.parsedValues.get(idempotencyKey) as ToolArguments) : args;
}

/** Returns the tool's arguments for a check. Parsed arguments are copied, so the check cannot modify the call. */
export function getArgumentsForCheck(input: NativeCall, call: Call): ToolArguments {
  const args = getToolArguments(input, call);
  return args === input.args ? args : (clonePlainData(args, new Map()) as ToolArguments);
}

/** Deep-copies arrays and plain objects. Class instances from a transform cannot be cloned reliably, so are shared. */
function clonePlainData(value: unknown, clones: Map<unknown, unknown>): unknown {
  if (!Array.isArray(value) && !(isObject(value) && Object.getPrototypeOf(value) === Object.prototype)) return value;
  if (clones.has(value)) return clones.get(value);
  const clone = (Array.isArray(value) ? [...value] : { ...value }) as Record<string, unknown>;
  clones.set(value, clone);
  for (const key of Object.keys(clone)) clone[key] = clonePlainData(clone[key], clones);
  return clone;
}
