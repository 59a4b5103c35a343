// Converts the core's outcomes and updates to the runtime's public result and event types.
import type { Task } from '../native/task.ts';
import { toRunResult, type NativeResult } from '../run/launch.ts';
import type { AgentEvent, AgentInterface } from '../types/agent.ts';
import type { RuntimeEvent, RuntimeResult } from '../types/runtime.ts';

export interface NativeOutcome extends Pick<
  RuntimeResult,
  'runId' | 'sessionId' | 'pendingToolCalls' | 'pendingApprovals' | 'interruptedToolCalls'
> {
  /** The agent's name in the runtime's `agents`. */
  agent: string | null;
  /** The run state. */
  state: RuntimeResult['status'] | 'running';
  result: NativeResult;
}

export interface NativeUpdate {
  cursor: number;
  atMs: number;
  event: AgentEvent & { approvalId?: string };
  outcome?: NativeOutcome;
}

const WIRE_NAME_BY_EVENT_TYPE: Partial<Record<AgentEvent['type'], string>> = {
  stream: 'output_text.delta',
  thinking: 'reasoning.delta',
  tool_call: 'tool.call',
  tool_result: 'tool.result',
  permission_request: 'tool.approval_required',
  permission_response: 'tool.approval_resolved',
  plan: 'plan.updated',
};

export function toRuntimeResult(
  { agent: _name, state: runState, result, ...outcomeFields }: NativeOutcome,
  task: Task,
  agentsByName: Map<string, AgentInterface>,
  agent: AgentInterface,
): RuntimeResult {
  const runResult = toRunResult(result, task, agentsByName, agent);
  const reason = runState === 'running' ? undefined : result.status;
  return Object.assign(runResult as object, outcomeFields, {
    success: runState === 'completed',
    status: runState,
    reason,
  }) as RuntimeResult;
}

export function toRuntimeEvent(
  { cursor, atMs, event }: NativeUpdate,
  runId: string,
  result?: RuntimeResult,
): RuntimeEvent {
  const unwrappedEvent = unwrapApprovalEvent(event);
  const eventType = `response.${result?.status ?? WIRE_NAME_BY_EVENT_TYPE[unwrappedEvent.type] ?? unwrappedEvent.type}`;
  return { eventType, data: result ?? addWireFields(unwrappedEvent), cursor, atMs, runId } as RuntimeEvent;
}

/** Unwraps a subagent's approval event at any nesting depth, since the caller must respond to it. */
function unwrapApprovalEvent(event: NativeUpdate['event']): NativeUpdate['event'] {
  if (event.type !== 'subagent_event') return event;
  let wrapper = event;
  while (wrapper.event.type === 'subagent_event') wrapper = wrapper.event;
  const { subagent, scope, event: innerEvent } = wrapper;
  return innerEvent.type.startsWith('permission_') ? Object.assign(innerEvent, { subagent, scope }) : event;
}

function addWireFields(event: NativeUpdate['event']): object {
  if (event.type === 'stream' || event.type === 'thinking')
    return { type: event.type, chunk: event.chunk, delta: event.chunk };
  if (!WIRE_NAME_BY_EVENT_TYPE[event.type] || !('id' in event) || !('tool' in event)) return event;
  const { approvalId, ...data } = event;
  return {
    ...data,
    tool_name: event.tool,
    call_id: `${'scope' in event ? event.scope : ''}${event.id}`,
    ...('args' in event && { tool_arguments: event.args }),
    ...(approvalId && { approval_id: approvalId }),
  };
}
