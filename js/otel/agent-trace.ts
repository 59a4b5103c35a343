// The open spans of a run's root agent, or of one subagent. They form a tree: ending a span also ends its descendants.
import { SpanKind, type Attributes, type Context, type Tracer } from '@opentelemetry/api';
import {
  getAgentAttributes,
  getEventAttributes,
  getRequestAttributes,
  getResponseAttributes,
  getToolAttributes,
  getTransferAttributes,
  type Line,
} from './attributes.ts';
import { OpenSpan, type SpanOutcome } from './open-span.ts';

/** The state that all runs of one logger share. */
export interface Tracing {
  tracer: Tracer;
  includeContent: boolean;
  /** The context of each executing tool call, by its idempotency key. */
  executing: Map<string, Context>;
}

interface OpenRequest {
  openSpan: OpenSpan;
  /** The error code of the last attempt, if that attempt failed. */
  lastErrorCode?: string | undefined;
}

interface OpenCall {
  openSpan: OpenSpan;
  idempotencyKey: string;
  subagentTrace?: AgentTrace | undefined;
}

export class AgentTrace {
  readonly #tracing: Tracing;
  /** The first agent's span. It stays open across handoffs, so that a run without a parent span is one trace. */
  readonly #rootSpan: OpenSpan;
  /** The span of the last handoff's target. */
  #handoffSpan: OpenSpan | undefined;
  #openRequest: OpenRequest | undefined;
  readonly #openCallsByKey = new Map<string, OpenCall>();

  constructor(tracing: Tracing, line: Line, parentContext: Context) {
    this.#tracing = tracing;
    this.#rootSpan = this.#startAgentSpan(line, parentContext);
  }

  /** Applies `line`. `callKeys` lists the delegating calls between this agent and the agent that logged `line`. */
  recordLine(line: Line, callKeys: string[]): void {
    if (line.type === 'usage') {
      this.#rootSpan.addUsage(line.usage);
      this.#handoffSpan?.addUsage(line.usage);
    }
    const [callKey, ...nestedCallKeys] = callKeys;
    if (callKey === undefined) return this.#applyOwnLine(line);
    const call = this.#openCallsByKey.get(callKey);
    if (!call) return;
    if (!call.subagentTrace) {
      call.openSpan.span.setAttributes(getTransferAttributes('return_to_caller', line.agentName));
      call.subagentTrace = new AgentTrace(this.#tracing, line, call.openSpan.context);
    }
    call.subagentTrace.recordLine(line, nestedCallKeys);
    if (line.type === 'run_ended' && nestedCallKeys.length === 0) call.subagentTrace = undefined;
  }

  #applyOwnLine(line: Line): void {
    switch (line.type) {
      case 'run_started':
      case 'turn_started':
        return;
      case 'request_started':
        return this.#startRequest(line);
      case 'request_failed':
        if (this.#openRequest) this.#openRequest.lastErrorCode = line.code;
        return this.#addSpanEvent(line, this.#openRequest?.openSpan);
      case 'usage':
        return this.#openRequest?.openSpan.addUsage(line.usage);
      case 'model_replied':
        return this.#endRequest({ atMs: line.atMs }, getResponseAttributes(line));
      case 'compaction':
        this.#endRequest({ atMs: line.atMs });
        return this.#addSpanEvent(line);
      case 'tool_started':
        return line.clientSide ? this.#addSpanEvent(line) : this.#startCall(line);
      case 'tool_finished':
        if (!this.#openCallsByKey.has(line.callKey)) return this.#addSpanEvent(line);
        return this.#endCall(line.callKey, this.#createOutcome(line, line.success ? undefined : 'tool_failed'));
      case 'handoff':
        return this.#applyHandoff(line);
      case 'run_paused':
        return this.#endAllSpans(
          this.#createOutcome(line, line.code === 'suspended' ? undefined : line.code),
          'paused',
        );
      case 'run_ended':
        return this.#endAllSpans(this.#createOutcome(line, line.code), line.status);
      default:
        return this.#addSpanEvent(line);
    }
  }

  get #activeAgentSpan(): OpenSpan {
    return this.#handoffSpan ?? this.#rootSpan;
  }

  #startAgentSpan(line: Line, parentContext: Context): OpenSpan {
    const options = { kind: SpanKind.INTERNAL, attributes: getAgentAttributes(line), startTime: line.atMs };
    return new OpenSpan(this.#tracing.tracer, `invoke_agent ${line.agentName}`, options, parentContext);
  }

  #startChildSpan(name: string, kind: SpanKind, attributes: Attributes, startTime: number): OpenSpan {
    return new OpenSpan(this.#tracing.tracer, name, { kind, attributes, startTime }, this.#activeAgentSpan.context);
  }

  #addSpanEvent(line: Line, target: OpenSpan = this.#activeAgentSpan): void {
    target.span.addEvent(`coderun.${line.type}`, getEventAttributes(line, this.#tracing.includeContent), line.atMs);
  }

  /** An error message can quote a prompt or a tool's output, so it is recorded only with `includeContent`. */
  #createOutcome({ atMs, error }: Line, errorType: string | undefined): SpanOutcome {
    const errorMessage = this.#tracing.includeContent && error ? error : undefined;
    return { atMs, errorType, errorMessage };
  }

  /** The semantic conventions require one span for a request and all of its retries. */
  #startRequest(line: Line): void {
    if (this.#openRequest && line.retries > 0) {
      this.#openRequest.lastErrorCode = undefined;
      return;
    }
    this.#endRequest({ atMs: line.atMs });
    const openSpan = this.#startChildSpan(`chat ${line.model}`, SpanKind.CLIENT, getRequestAttributes(line), line.atMs);
    this.#openRequest = { openSpan };
  }

  #endRequest(outcome: SpanOutcome, attributes?: Attributes): void {
    if (!this.#openRequest) return;
    const { openSpan, lastErrorCode } = this.#openRequest;
    openSpan.endSpan({ ...outcome, errorType: outcome.errorType ?? lastErrorCode }, attributes);
    this.#openRequest = undefined;
  }

  #startCall(line: Line): void {
    const { callKey, idempotencyKey } = line;
    // If an approval is resolved while its subagent suspends, `tool_started` repeats with no `run_paused` in between.
    if (this.#openCallsByKey.has(callKey)) return;
    const attributes = getToolAttributes(line, this.#tracing.includeContent);
    const openSpan = this.#startChildSpan(`execute_tool ${line.tool}`, SpanKind.INTERNAL, attributes, line.atMs);
    this.#openCallsByKey.set(callKey, { openSpan, idempotencyKey });
    this.#tracing.executing.set(idempotencyKey, openSpan.context);
  }

  #endCall(callKey: string, outcome: SpanOutcome, runStatus?: string, attributes?: Attributes): void {
    const call = this.#openCallsByKey.get(callKey);
    if (!call) return;
    this.#openCallsByKey.delete(callKey);
    this.#tracing.executing.delete(call.idempotencyKey);
    if (call.subagentTrace) call.subagentTrace.#endAllSpans(outcome, runStatus);
    call.openSpan.endSpan(outcome, attributes);
  }

  #applyHandoff(line: Line): void {
    const outcome = { atMs: line.atMs };
    this.#endCall(line.callKey, outcome, undefined, getTransferAttributes('pass_control', line.to));
    this.#handoffSpan?.endSpan(outcome);
    this.#handoffSpan = this.#startAgentSpan({ ...line, agentName: line.to }, this.#rootSpan.context);
  }

  #endAllSpans(outcome: SpanOutcome, runStatus: string | undefined): void {
    this.#endRequest(outcome);
    for (const callKey of this.#openCallsByKey.keys()) this.#endCall(callKey, outcome, runStatus);
    const attributes = { 'coderun.run.status': runStatus };
    this.#handoffSpan?.endSpan(outcome, attributes);
    this.#rootSpan.endSpan(outcome, attributes);
  }
}
