// Adapts guardrails, policies and the permission handler. Fails closed: only an explicit approval passes.
import { registerCallback, type Call, type Callbacks } from '../native/task.ts';
import { getArgumentsForCheck, createRunContext, type NativeCall, type NativeRun } from '../native/context.ts';
import { isObject, toJson } from '../json.ts';
import { emitCallbackWarning } from '../listeners.ts';
import { describeValue } from '../validation/rules.ts';
import type { Checks, PermissionHandler, Policies, TextGuardrail, ToolGuardrail } from '../types/checks.ts';

interface NativeProposal {
  call: NativeCall;
  rawArguments: string;
  proposalHash: string;
  toAgentName: string;
}

const callbackIdByHandler = new WeakMap<object, number>();

export function serializeChecks(checks: Checks, callbacks: Callbacks): object {
  const { needsApproval, permissionHandler, policies } = checks;
  const registerGuardrails = <Guardrail extends { name: string }>(
    guardrails: readonly Guardrail[] | undefined,
    adapt: (guardrail: Guardrail, name: string) => (input: never, call: Call) => unknown,
  ) =>
    guardrails?.map((guardrail, index) => {
      const name = guardrail.name || `#${index + 1}`;
      return [name, registerCallback(callbacks, adapt(guardrail, name))];
    });
  return {
    inputGuardrails: registerGuardrails(checks.inputGuardrails, adaptTextGuardrail),
    toolGuardrails: registerGuardrails(checks.toolGuardrails, adaptToolGuardrail),
    outputGuardrails: registerGuardrails(checks.outputGuardrails, adaptTextGuardrail),
    needsApproval,
    permissionHandler: permissionHandler && registerPermissionHandler(permissionHandler, callbacks),
    policies: policies && serializePolicies(policies, callbacks),
  };
}

function adaptTextGuardrail(guardrail: TextGuardrail, name: string) {
  return async ({ text, run }: { text: string; run: NativeRun }, call: Call) =>
    toGuardrailDecision(await guardrail(text, createRunContext(run, call)), name);
}

function adaptToolGuardrail(guardrail: ToolGuardrail, name: string) {
  return async (input: NativeCall, call: Call) =>
    toGuardrailDecision(
      await guardrail(input.tool, getArgumentsForCheck(input, call), createRunContext(input.run, call)),
      name,
    );
}

function toGuardrailDecision(result: unknown, name: string): 'pass' | { block: string } {
  const { pass, error } = isObject(result) ? result : { pass: result, error: undefined };
  if (pass === true) return 'pass';
  if (pass !== false)
    return { block: `The guardrail \`${name}\` returned ${describeValue(result)}, and not a boolean or \`{ pass }\`.` };
  return { block: typeof error === 'string' && error ? error : `The guardrail \`${name}\` blocked it.` };
}

/** Each handler keeps one callback id, so the core detects that agents share it and calls it only once. */
function registerPermissionHandler(handler: PermissionHandler, callbacks: Callbacks): number {
  const id = registerCallback(callbacks, adaptPermissionHandler(handler), callbackIdByHandler.get(handler));
  callbackIdByHandler.set(handler, id);
  return id;
}

function adaptPermissionHandler(handler: PermissionHandler) {
  return (input: NativeCall, call: Call) =>
    new Promise<boolean>((resolve, reject) => {
      const api = Object.assign(createRunContext(input.run, call), {
        approve: () => resolve(true),
        deny: () => resolve(false),
      });
      // A handler that declares the fourth parameter, `api`, may return undefined and decide through it later.
      const acceptsApi = handler.length >= 4;
      const result = Promise.resolve(handler(input.tool, getArgumentsForCheck(input, call), input.id, api));
      result.then((decision: unknown) => {
        const isDeferred = decision === undefined && acceptsApi;
        if (!isDeferred) resolve(decision === true);
      }, reject);
    }).catch((error: unknown) => {
      if (!call.signal.aborted) emitCallbackWarning('permissionHandler', error);
      return false;
    });
}

function serializePolicies({ toolPolicy, handoffPolicy }: Policies, callbacks: Callbacks): object {
  const getCommonFields = ({ call: { run }, proposalHash }: NativeProposal, call: Call) => ({
    proposalHash,
    runContext: createRunContext(run, call),
    turn: run.turn,
  });
  const evaluateToolPolicy = async (input: NativeProposal, call: Call) => {
    const { call: proposedCall, rawArguments } = input;
    const parsedArguments = getArgumentsForCheck(proposedCall, call);
    return serializePolicyDecision(
      await toolPolicy?.({
        agentName: proposedCall.run.agentName,
        toolName: proposedCall.tool,
        parsedArguments,
        rawArguments,
        ...getCommonFields(input, call),
      }),
    );
  };
  const evaluateHandoffPolicy = async (input: NativeProposal, call: Call) => {
    const { call: proposedCall, toAgentName } = input;
    return serializePolicyDecision(
      await handoffPolicy?.({
        fromAgentName: proposedCall.run.agentName,
        toAgentName,
        handoffPayload: proposedCall.args,
        ...getCommonFields(input, call),
      }),
    );
  };
  return {
    tool: toolPolicy && registerCallback(callbacks, evaluateToolPolicy),
    handoff: handoffPolicy && registerCallback(callbacks, evaluateHandoffPolicy),
  };
}

function serializePolicyDecision(result: unknown): object {
  if (!isObject(result))
    throw new TypeError(`it returned ${describeValue(result)}, and not allow(), deny() or requireApproval()`);
  return result.metadata === undefined ? result : { ...result, metadata: JSON.parse(toJson(result.metadata)) };
}
