// Encodes one run as one message of the AI SDK's UI message stream.
import { isDeepStrictEqual } from 'node:util';
import type { ClientToolPart } from './chat-request.ts';
import { isTerminalEvent } from './client-view.ts';
import type { RunEventReader } from './event-reader.ts';
import { parseJsonWithQuotedNumbers } from './numbers.ts';
import type { SseEncoder } from './sse.ts';
import type { AgentEvent } from '../types/agent.ts';
import type { PendingApproval, PendingToolCall, ToolOutput } from '../types/generated/core.ts';
import type { RuntimeEvent, RuntimeResult } from '../types/runtime.ts';

type EventData<Type> = Extract<RuntimeEvent, { eventType: Type }>['data'];
type TextKind = 'text' | 'reasoning';

interface ToolCall {
  scope?: string;
  id: string;
  tool: string;
  args: unknown;
}

const DONE_FRAME = 'data: [DONE]\n\n';

function encodeChunk(chunk: object): string {
  return `data: ${JSON.stringify(chunk)}\n\n`;
}

function encodeFinish(finishReason: string): string {
  return encodeChunk({ type: 'finish', finishReason }) + DONE_FRAME;
}

/** A transient part reaches the client's `onData`, and is not added to the message. */
function encodeQueued(reason: string): string {
  return encodeChunk({ type: 'data-queued', data: { reason }, transient: true });
}

/** Identifies a call within a run. `call_id` is ambiguous, since a provider's `id` can itself start with a scope. */
function getCallKey({ scope = '', id }: Pick<ToolCall, 'scope' | 'id'>): string {
  return JSON.stringify([scope, id]);
}

/** Returns the provider's call id. A `toolCallId` must be unique in its message, so a reused id has a suffix `~n`. */
export function stripCallIdSuffix(toolCallId: string): string {
  return toolCallId.replace(/~\d+$/, '');
}

/**
 * A client that sends decisions or outputs keeps its message, and needs only the later frames. The run's events are
 * still read from the start, and frames are suppressed until each call and approval in `clientParts` has been replayed.
 */
export class UiMessageEncoder implements SseEncoder {
  readonly headers: Record<string, string> = { 'x-vercel-ai-ui-message-stream': 'v1' };
  readonly #reader: RunEventReader;
  /** The `toolCallId`s and approval ids that the client has, and that have not been replayed yet. */
  readonly #unreplayedIds = new Set<string>();
  /** The `toolCallId`s of the calls that the client was already told to execute. */
  readonly #clientExecutedIds = new Set<string>();
  /** The `toolCallId` of each unfinished call, by `getCallKey`. */
  readonly #toolCallIdsByCallKey = new Map<string, string>();
  /** The `toolCallId` of each unresolved approval, by its approval id. */
  readonly #toolCallIdsByApprovalId = new Map<string, string>();
  /** The input of each unfinished call in the current step, by its `toolCallId`. */
  readonly #stepInputs = new Map<string, unknown>();
  readonly #assignedIds = new Set<string>();
  readonly #deniedIds = new Set<string>();
  #openTextPart: { kind: TextKind; id: string; deltaPrefix: string } | undefined;
  /** What was last written to the current step, or `undefined` before the first step. */
  #stepContent: 'empty' | 'text' | 'calls' | undefined;

  constructor(reader: RunEventReader, clientParts: ClientToolPart[]) {
    this.#reader = reader;
    for (const { toolCallId, approval, isClientExecuted } of clientParts) {
      this.#unreplayedIds.add(toolCallId);
      if (approval) this.#unreplayedIds.add(approval.id);
      if (isClientExecuted) this.#clientExecutedIds.add(toolCallId);
    }
  }

  encodeStart(): string {
    return encodeChunk({ type: 'start', messageId: this.#reader.runId });
  }

  encodeEvent(event: RuntimeEvent): string {
    const isReplayComplete = this.#unreplayedIds.size === 0;
    if (isTerminalEvent(event)) {
      if (isReplayComplete) return this.#encodeRunResult(event.data);
      return this.encodeError({ message: 'The message has a tool call or an approval that is not in its run.' });
    }
    // Suppressed events are encoded too, since encoding updates the state.
    const frames = this.#encodeProgressEvent(event);
    return isReplayComplete ? frames : '';
  }

  /** The client throws `errorText` as its error. After an `abort` chunk it would treat the message as complete. */
  encodeError({ message }: { message: string }): string {
    return this.#finishStep() + encodeChunk({ type: 'error', errorText: message }) + encodeFinish('error');
  }

  #encodeProgressEvent(event: RuntimeEvent): string {
    switch (event.eventType) {
      case 'response.output_text.delta':
        return this.#encodeDelta('text', event.data.delta, event.cursor);
      case 'response.reasoning.delta':
        return this.#encodeDelta('reasoning', event.data.delta, event.cursor);
      case 'response.iteration_start':
        return this.#startStep();
      case 'response.retry':
      case 'response.fallback':
        return this.#discardStepText();
      case 'response.queued':
        return encodeQueued(event.data.reason);
      case 'response.tool.call':
        return this.#encodeToolCall(event.data);
      case 'response.tool.approval_required':
        return this.#encodeApprovalRequest(event.data);
      case 'response.tool.approval_resolved':
        return this.#encodeApprovalResponse(event.data);
      case 'response.tool.result':
        return this.#encodeToolResult(getCallKey(event.data), event.data.result.output);
      case 'response.subagent_event':
        return this.#encodeSubagentEvent(event.data);
      default:
        return '';
    }
  }

  #encodeDelta(kind: TextKind, delta: string, cursor: number): string {
    let startFrames = '';
    if (this.#openTextPart?.kind !== kind) {
      const id = String(cursor);
      startFrames = this.#endTextPart() + encodeChunk({ type: `${kind}-start`, id });
      this.#openTextPart = { kind, id, deltaPrefix: `data: {"type":"${kind}-delta","id":"${id}","delta":` };
      this.#stepContent = 'text';
    }
    return `${startFrames}${this.#openTextPart.deltaPrefix}${JSON.stringify(delta)}}\n\n`;
  }

  #endTextPart(): string {
    if (!this.#openTextPart) return '';
    const { kind, id } = this.#openTextPart;
    this.#openTextPart = undefined;
    return encodeChunk({ type: `${kind}-end`, id });
  }

  #discardStepText(): string {
    if (this.#stepContent !== 'text') return '';
    this.#openTextPart = undefined;
    this.#stepContent = 'empty';
    return encodeChunk({ type: 'reset-step' });
  }

  #startStep(): string {
    if (this.#stepContent === 'empty') return '';
    const finishFrames = this.#finishStep();
    this.#stepContent = 'empty';
    this.#stepInputs.clear();
    return finishFrames + encodeChunk({ type: 'start-step' });
  }

  #finishStep(): string {
    const textFrames = this.#endTextPart();
    return this.#stepContent ? textFrames + encodeChunk({ type: 'finish-step' }) : textFrames;
  }

  #encodeToolCall(call: ToolCall): string {
    const callKey = getCallKey(call);
    // After a restart, the runtime emits `tool.call` again for an unfinished call.
    if (this.#toolCallIdsByCallKey.has(callKey)) return '';
    const needsSuffix = this.#assignedIds.has(call.id) || stripCallIdSuffix(call.id) !== call.id;
    const toolCallId = needsSuffix ? `${call.id}~${this.#assignedIds.size}` : call.id;
    this.#assignedIds.add(toolCallId);
    this.#toolCallIdsByCallKey.set(callKey, toolCallId);
    this.#unreplayedIds.delete(toolCallId);
    return this.#encodeToolInput(toolCallId, call);
  }

  /** Sets `providerExecuted`, so that the client does not execute a call that has not passed its checks yet. */
  #encodeToolInput(toolCallId: string, { tool, args }: ToolCall): string {
    this.#stepContent = 'calls';
    this.#stepInputs.set(toolCallId, args);
    const chunk = { type: 'tool-input-available', toolCallId, toolName: tool, input: args, providerExecuted: true };
    return this.#endTextPart() + encodeChunk(chunk);
  }

  #encodeApprovalRequest(request: EventData<'response.tool.approval_required'>): string {
    // The client sends its decision in a new request, so the run must suspend and this stream must end.
    this.#reader.releaseIterator();
    const callKey = getCallKey(request);
    let frames = '';
    // The client sends automatically only if its last step has no running call, and the delegating call is running.
    if (request.subagent && !this.#isInCurrentStep(callKey) && this.#hasRunningCallInStep())
      frames += this.#startStep();
    frames += this.#encodeToolCall(request);
    const toolCallId = this.#toolCallIdsByCallKey.get(callKey) as string;
    // An approval is bound to the validated arguments, which can differ from those in `tool.call`.
    if (!isDeepStrictEqual(this.#stepInputs.get(toolCallId), request.args)) {
      frames += this.#encodeToolInput(toolCallId, request);
    }
    const approvalId = request.approval_id;
    this.#toolCallIdsByApprovalId.set(approvalId, toolCallId);
    this.#unreplayedIds.delete(approvalId);
    return frames + encodeChunk({ type: 'tool-approval-request', approvalId, toolCallId });
  }

  #isInCurrentStep(callKey: string): boolean {
    const toolCallId = this.#toolCallIdsByCallKey.get(callKey);
    return toolCallId !== undefined && this.#stepInputs.has(toolCallId);
  }

  /** Returns true if the current step has an unfinished call that does not await approval. */
  #hasRunningCallInStep(): boolean {
    const idsAwaitingApproval = new Set(this.#toolCallIdsByApprovalId.values());
    return !idsAwaitingApproval.isSupersetOf(this.#stepInputs);
  }

  #encodeApprovalResponse({ approval_id: approvalId, approved }: EventData<'response.tool.approval_resolved'>): string {
    const toolCallId = this.#toolCallIdsByApprovalId.get(approvalId);
    if (toolCallId === undefined) return '';
    this.#toolCallIdsByApprovalId.delete(approvalId);
    if (!approved) this.#deniedIds.add(toolCallId);
    // The chunk would reset the state of a part for which the client already has an output.
    if (this.#clientExecutedIds.has(toolCallId)) return '';
    return encodeChunk({ type: 'tool-approval-response', approvalId, approved });
  }

  #encodeToolResult(callKey: string, { success, content, error }: ToolOutput): string {
    const toolCallId = this.#toolCallIdsByCallKey.get(callKey);
    if (toolCallId === undefined) return '';
    this.#toolCallIdsByCallKey.delete(callKey);
    this.#stepInputs.delete(toolCallId);
    if (this.#clientExecutedIds.has(toolCallId)) return '';
    if (this.#deniedIds.has(toolCallId)) return encodeChunk({ type: 'tool-output-denied', toolCallId });
    if (success) return encodeChunk({ type: 'tool-output-available', toolCallId, output: parseToolContent(content) });
    return encodeChunk({ type: 'tool-output-error', toolCallId, errorText: content || error || 'The tool failed.' });
  }

  /** Encodes only waits and tool results. A subagent's call has a part only if it required approval. */
  #encodeSubagentEvent({ scope, event }: Extract<AgentEvent, { type: 'subagent_event' }>): string {
    if (event.type === 'subagent_event') return this.#encodeSubagentEvent(event);
    if (event.type === 'queued') return encodeQueued(event.reason);
    if (event.type !== 'tool_result') return '';
    return this.#encodeToolResult(getCallKey({ scope, id: event.id }), event.result.output);
  }

  #encodeRunResult(result: RuntimeResult): string {
    if (result.status === 'completed') return this.#finishStep() + encodeFinish('stop');
    if (result.status !== 'requires_action') return this.encodeError({ message: result.error ?? '' });
    const [interruptedCall] = result.interruptedToolCalls;
    if (interruptedCall) {
      const message = `The server stopped while executing \`${interruptedCall.name}\`, which may have taken effect.`;
      return this.encodeError({ message });
    }
    let frames = '';
    for (const approval of result.pendingApprovals) frames += this.#encodeReopenReason(approval);
    for (const call of result.pendingToolCalls) frames += this.#encodeClientCall(call);
    return frames + this.#finishStep() + encodeFinish('tool-calls');
  }

  /** Repeats the request of a reopened approval with its `reopen_reason`, which the event does not carry. */
  #encodeReopenReason({ approval_id: approvalId, reopen_reason: reason }: PendingApproval): string {
    const toolCallId = this.#toolCallIdsByApprovalId.get(approvalId);
    if (!reason || toolCallId === undefined) return '';
    return encodeChunk({ type: 'tool-approval-request', approvalId, toolCallId, reason });
  }

  /** Clears `providerExecuted`, which makes the client execute the call. */
  #encodeClientCall({ call_id: id, name: toolName, arguments: argumentsJson }: PendingToolCall): string {
    const toolCallId = this.#toolCallIdsByCallKey.get(getCallKey({ id })) ?? id;
    if (this.#clientExecutedIds.has(toolCallId)) return '';
    const input: unknown = JSON.parse(argumentsJson);
    return encodeChunk({ type: 'tool-input-available', toolCallId, toolName, input, providerExecuted: false });
  }
}

/** Parses `content` if it is a JSON object or array. Inexact numbers become strings, or the client would round them. */
function parseToolContent(content: string): unknown {
  if (!/^[[{]/.test(content)) return content;
  try {
    return parseJsonWithQuotedNumbers(content);
  } catch {
    return content;
  }
}
