// Renders a run's spans as rows, each with a bar for its duration and a bar for its tokens.
import { renderArguments, renderFields } from './arguments.ts';
import { createElement, createListRenderer, setAttributes, setStatus, setText, type ItemView } from './dom.ts';
import { formatCompactNumber, formatDuration, formatNumber } from './format.ts';
import { escapeInvisibleCharacters } from './invisible.ts';
import { buildSpans, type Span } from './spans.ts';
import { createTimeScale, getEndTime } from './time-scale.ts';
import type { ToolArguments } from '../../types/context.ts';
import type { LogEvent } from '../../types/log.ts';

const LEGEND_LABEL_BY_KIND = { turn: 'Model', tool: 'Tool', subagent: 'Subagent', approval: 'Wait' };

interface SpanWithDepth {
  span: Span;
  depth: number;
}

interface TimelineRow extends SpanWithDepth {
  durationMs: number;
  /** The bar's left edge, as a fraction of the track's width. */
  startPosition: number;
  /** The bar's right edge, as a fraction of the track's width. */
  endPosition: number;
  /** The largest token count of any row, which fills the token bar. */
  maxTokenCount: number;
}

export class Timeline {
  readonly element: HTMLElement;
  readonly #rowList = createElement('ol');
  readonly #timeColumnLabel = createElement('span');
  readonly #renderRows = createListRenderer(this.#rowList, (row: TimelineRow) => row.span.logIndex, createRowView);
  #flattenedSpans: SpanWithDepth[] = [];

  constructor() {
    const columnLabels = [createElement('span', 'Step'), this.#timeColumnLabel, createElement('span', 'Tokens')];
    const columns = setAttributes(createElement('div.columns.muted', ...columnLabels), { 'aria-hidden': 'true' });
    this.element = createElement(
      'div',
      createElement('div.row.heading', createElement('h3', 'Timeline'), renderLegend()),
      createElement('div.timeline', columns, this.#rowList),
    );
  }

  countSpans(kind: Span['kind']): number {
    return this.#flattenedSpans.filter(({ span }) => span.kind === kind).length;
  }

  setLogEvents(logEvents: readonly LogEvent[]): void {
    this.#flattenedSpans = flattenSpans(buildSpans(logEvents), 0);
  }

  /** Open spans are rendered as ending at `nowMs`. */
  renderSpans(nowMs: number): void {
    const spans = this.#flattenedSpans.map(({ span }) => span);
    const scale = createTimeScale(spans, nowMs);
    const maxTokenCount = spans.reduce((maximum, span) => Math.max(maximum, getTokenCount(span)), 1);
    this.element.hidden = spans.length === 0;
    setText(this.#timeColumnLabel, scale.isCompressed ? 'Time, with waits shortened' : 'Time');
    const rows = this.#flattenedSpans.map(({ span, depth }) => {
      const endMs = getEndTime(span, nowMs);
      return {
        span,
        depth,
        durationMs: endMs - span.startMs,
        startPosition: scale.getPosition(span.startMs),
        endPosition: scale.getPosition(endMs),
        maxTokenCount,
      };
    });
    this.#renderRows(rows);
  }
}

function renderLegend(): HTMLElement {
  const legend = setAttributes(createElement('div.row.legend.muted'), { 'aria-hidden': 'true' });
  for (const [kind, label] of Object.entries(LEGEND_LABEL_BY_KIND)) {
    legend.append(setAttributes(createElement('span', label), { 'data-kind': kind }));
  }
  return legend;
}

/** Lists `spans` and their descendants in pre-order. */
function flattenSpans(spans: Span[], depth: number): SpanWithDepth[] {
  return spans.flatMap((span) => [{ span, depth }, ...flattenSpans(span.children, depth + 1)]);
}

function getTokenCount({ tokens }: Span): number {
  return tokens ? tokens.input + tokens.output : 0;
}

function formatSpanDuration(span: Span, durationMs: number): string {
  if (span.kind === 'decision') return '';
  return span.endMs === undefined ? `${formatDuration(durationMs)}…` : formatDuration(durationMs);
}

function createRowView(): ItemView<TimelineRow> {
  const nameLabel = createElement('span.truncate');
  const noteLabel = createElement('span.truncate.muted');
  const durationLabel = createElement('span.duration.muted');
  const tokenLabel = createElement('span');
  const inputTokenBar = createElement('span');
  const outputTokenBar = createElement('span');
  const summary = createElement(
    'summary',
    createElement('span.row.step', nameLabel, noteLabel),
    createElement('span.track', createElement('span.bar')),
    durationLabel,
    createElement('span.row.tokens.muted', tokenLabel, createElement('span.meter', inputTokenBar, outputTokenBar)),
  );
  const details = createElement('details', summary);
  let fields: Span['fields'] = {};
  let renderedFieldsJson = '';

  /** Renders `fields` only if the row is expanded and they have changed. */
  function renderExpandedFields() {
    if (!details.open) return;
    const fieldsJson = JSON.stringify(fields);
    if (fieldsJson === renderedFieldsJson) return;
    renderedFieldsJson = fieldsJson;
    const { args, ...otherFields } = fields;
    const argumentList = args ? renderArguments(String(fields.tool), args as ToolArguments) : undefined;
    summary.nextElementSibling?.remove();
    details.append(
      createElement('div.fields', argumentList, createElement('div.arguments', renderFields(otherFields))),
    );
  }
  details.addEventListener('toggle', renderExpandedFields);

  function updateRow({ span, depth, durationMs, startPosition, endPosition, maxTokenCount }: TimelineRow) {
    const { tokens } = span;
    summary.dataset.kind = span.kind;
    summary.dataset.tone = span.tone;
    summary.title = tokens ? `${formatNumber(tokens.input)} tokens in, ${formatNumber(tokens.output)} out` : '';
    setText(nameLabel, escapeInvisibleCharacters(span.name));
    setStatus(noteLabel, escapeInvisibleCharacters(span.note), span.tone);
    setText(durationLabel, formatSpanDuration(span, durationMs));
    setText(tokenLabel, tokens ? formatCompactNumber(getTokenCount(span)) : '');
    setCssVariables(summary, { depth, offset: startPosition, size: endPosition - startPosition });
    setCssVariables(inputTokenBar, { size: (tokens?.input ?? 0) / maxTokenCount });
    setCssVariables(outputTokenBar, { size: (tokens?.output ?? 0) / maxTokenCount });
    fields = span.fields;
    renderExpandedFields();
  }
  return { element: createElement('li', details), updateItem: updateRow };
}

function setCssVariables(element: HTMLElement, values: Record<string, number>): void {
  for (const [name, value] of Object.entries(values)) element.style.setProperty(`--${name}`, String(value));
}
