// Reduces a run's stored log to the tree of spans that the timeline renders. It does not access the DOM.
import type { Tone } from './dom.ts';
import type { Usage } from '../../types/generated/core.ts';
import type { LogEvent } from '../../types/log.ts';

export interface Span {
  /** The index of the log event that started the span. The log is append-only, so it is a stable key. */
  logIndex: number;
  kind: 'turn' | 'tool' | 'subagent' | 'approval' | 'decision';
  name: string;
  note: string;
  tone: Tone;
  startMs: number;
  /** `undefined` while the span is open. */
  endMs?: number;
  tokens?: { input: number; output: number };
  /** The log fields that the expanded row displays. */
  fields: Record<string, unknown>;
  children: Span[];
}

type SpanLabel = Pick<Span, 'name'> & Partial<Pick<Span, 'note' | 'tone'>>;

/** The reducer's state for the root agent, or for one instance of a subagent. */
interface ScopeState {
  spans: Span[];
  currentTurn?: Span;
  /** The latest approval span or tool span of each unfinished call, by `callKey`. */
  spansByCallKey: Map<unknown, Span>;
}

const POLICY_LABELS: Record<string, [text: string, tone: Tone]> = {
  allow: ['allowed', 'success'],
  deny: ['denied', 'error'],
  require_approval: ['requires approval', 'warning'],
};

/** Log fields that the row already displays, or that are constant for the run. */
const OMITTED_FIELDS = new Set([
  'type',
  'level',
  'atMs',
  'scope',
  'callKey',
  'runId',
  'sessionId',
  'tenantId',
  'userId',
]);

export function buildSpans(logEvents: readonly LogEvent[]): Span[] {
  const reducer = new SpanReducer();
  for (const [logIndex, event] of logEvents.entries()) reducer.applyEvent(event, logIndex);
  return reducer.getScopeState('').spans;
}

class SpanReducer {
  readonly #statesByScope = new Map<string, ScopeState>();
  /** Each tool span, by the scope that a subagent started by that call has. */
  readonly #toolSpansByChildScope = new Map<string, Span>();

  getScopeState(scope: string): ScopeState {
    let state = this.#statesByScope.get(scope);
    if (!state) {
      state = { spans: this.#toolSpansByChildScope.get(scope)?.children ?? [], spansByCallKey: new Map() };
      this.#statesByScope.set(scope, state);
    }
    return state;
  }

  applyEvent(event: LogEvent, logIndex: number): void {
    const scope = event.scope ?? '';
    const state = this.getScopeState(scope);
    const toolName = String(event.tool);
    const callSpan = state.spansByCallKey.get(event.callKey);
    const startSpan = (kind: Span['kind'], label: SpanLabel) =>
      appendSpan(state, createSpan(kind, label, event, logIndex));

    switch (event.type) {
      case 'run_started': {
        const parentSpan = this.#toolSpansByChildScope.get(scope);
        if (parentSpan) Object.assign(parentSpan, { kind: 'subagent', name: event.agentName, note: 'subagent' });
        break;
      }
      case 'turn_started':
        endSpan(state.currentTurn, event, 'no response', 'error');
        // Only operators receive `model`, unless the handler has `exposeErrors`.
        state.currentTurn = startSpan('turn', { name: `Turn ${event.turn}`, note: String(event.model ?? '') });
        break;
      case 'usage':
        if (state.currentTurn) addUsage(state.currentTurn, event.usage as Usage);
        break;
      case 'model_replied':
        if (event.finish === 'stop') endSpan(state.currentTurn, event);
        else endSpan(state.currentTurn, event, String(event.finish), 'error');
        break;
      case 'approval_requested':
        state.spansByCallKey.set(event.callKey, startSpan('approval', { name: 'Approval', note: toolName }));
        break;
      case 'approval_resolved': {
        const outcome = event.outcome ?? (event.approved ? 'approved' : 'denied');
        endSpan(callSpan, event, `${outcome} ${toolName}`, event.approved ? 'success' : 'error');
        break;
      }
      case 'tool_started': {
        // A delegating call logs `tool_started` again after a suspension or a crash, and keeps its span.
        if (callSpan?.kind === 'subagent' && callSpan.endMs === undefined) break;
        endSpan(callSpan, event, 'interrupted', 'error');
        const toolSpan = startSpan('tool', { name: toolName, note: event.clientSide ? 'client-side' : '' });
        state.spansByCallKey.set(event.callKey, toolSpan);
        this.#toolSpansByChildScope.set(`${scope}${event.callKey}/`, toolSpan);
        break;
      }
      case 'tool_interrupted':
        endSpan(callSpan, event, 'interrupted, outcome unknown', 'error');
        break;
      case 'tool_finished':
        state.spansByCallKey.delete(event.callKey);
        if (!callSpan || callSpan.kind === 'approval') {
          // The call has a result without having started.
          endSpan(callSpan, event, `unresolved ${toolName}`, 'error');
          if (event.success) startSpan('decision', { name: toolName, note: 'output supplied' });
          else startSpan('decision', { name: toolName, note: 'not executed', tone: 'error' });
        } else if (event.success) {
          endSpan(callSpan, event);
        } else {
          endSpan(callSpan, event, 'failed', 'error');
        }
        break;
      case 'run_ended':
        endOpenSpans(state.spans, event);
        break;
      default: {
        if (event.type === 'handoff') endSpan(callSpan, event);
        const label = getDecisionLabel(event);
        if (label) startSpan('decision', label);
      }
    }
  }
}

function getDisplayedFields(event: LogEvent): Span['fields'] {
  const entries = Object.entries(event).filter(([name, value]) => value != null && !OMITTED_FIELDS.has(name));
  const fields = Object.fromEntries(entries);
  // A provider's call id is unique only within its scope. This form equals the approval's `call_id`.
  if (event.callId !== undefined) fields.callId = `${event.scope ?? ''}${event.callId}`;
  return fields;
}

/** A span of the kind `decision` has no duration, so it is created with `endMs`. */
function createSpan(kind: Span['kind'], label: SpanLabel, event: LogEvent, logIndex: number): Span {
  const { name, note = '', tone = 'neutral' } = label;
  const endMs = kind === 'decision' ? event.atMs : undefined;
  const fields = getDisplayedFields(event);
  return { logIndex, kind, name, note, tone, startMs: event.atMs, endMs, fields, children: [] };
}

/** Appends a turn to its scope, and any other span to the current turn if there is one. Returns `span`. */
function appendSpan(state: ScopeState, span: Span): Span {
  if (span.kind === 'turn' || !state.currentTurn) state.spans.push(span);
  else state.currentTurn.children.push(span);
  return span;
}

/** Returns `undefined` if `event` has no row in the timeline. */
function getDecisionLabel(event: LogEvent): SpanLabel | undefined {
  switch (event.type) {
    case 'policy_decided': {
      const decision = String(event.decision);
      const [text, tone] = POLICY_LABELS[decision] ?? [decision, 'neutral'];
      return { name: 'Policy', note: `${text}: ${event.reason}`, tone };
    }
    case 'guardrail_decided':
      if (event.pass) return { name: 'Guardrail', note: `passed ${event.stage}`, tone: 'success' };
      return { name: 'Guardrail', note: `blocked: ${event.reason}`, tone: 'error' };
    case 'handoff':
      return { name: 'Handoff', note: `to ${event.to}` };
    case 'output_rejected':
      return { name: 'Output', note: 'rejected', tone: 'error' };
    case 'run_retried':
      return { name: 'Run', note: 'retried', tone: 'warning' };
    case 'images_removed':
      return { name: 'History', note: 'images removed', tone: 'warning' };
    case 'compaction':
      return { name: 'History', note: 'compacted' };
    default:
      return undefined;
  }
}

/** Ends `span` at `event`, unless it has ended already. A `note` replaces the span's note and tone. */
function endSpan(span: Span | undefined, event: LogEvent, note?: string, tone: Tone = 'neutral'): void {
  if (!span || span.endMs !== undefined) return;
  span.endMs = event.atMs;
  span.fields = { ...getDisplayedFields(event), ...span.fields };
  if (note) {
    span.note = note;
    span.tone = tone;
  }
}

function endOpenSpans(spans: Span[], event: LogEvent): void {
  for (const span of spans) {
    endSpan(span, event, 'stopped', 'error');
    endOpenSpans(span.children, event);
  }
}

function addUsage(turn: Span, usage: Usage): void {
  turn.tokens ??= { input: 0, output: 0 };
  turn.tokens.input += usage.prompt_tokens;
  turn.tokens.output += usage.completion_tokens;
  turn.fields.inputTokens = turn.tokens.input;
  turn.fields.outputTokens = turn.tokens.output;
}
