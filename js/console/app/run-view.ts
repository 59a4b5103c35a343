// The pane of the selected run: its status, metrics, timeline and output.
import { ApiError, encodePath, getJson, getServerTime, watchRun, type SerializedRun } from './api.ts';
import {
  createElement,
  createListRenderer,
  getElement,
  setAttributes,
  setStatus,
  setText,
  type ItemView,
  type Tone,
} from './dom.ts';
import { formatDuration, formatNumber, formatRunStatus, getConversationTitle } from './format.ts';
import { escapeInvisibleCharacters } from './invisible.ts';
import { createRunHref } from './panes.ts';
import { createRunControls, type RunControls } from './run-controls.ts';
import { RunOutput } from './run-output.ts';
import { Timeline } from './timeline.ts';
import type { PendingToolCall, RunSummary } from '../../types/generated/core.ts';
import type { LogEvent } from '../../types/log.ts';
import type { RuntimeEvent, Session } from '../../types/runtime.ts';

/** The authenticated user's id, or an empty string for a principal without one. */
const USER_ID = decodeURIComponent(getElement('user-id').getAttribute('content') ?? '');

type Metric = [name: string, value: string];

function hasEnded({ status }: SerializedRun): boolean {
  return status !== 'running' && status !== 'requires_action';
}

/** Returns true for the high-frequency events, which do not trigger a refresh of the timeline. */
function isStreamingEvent({ eventType }: RuntimeEvent): boolean {
  return /\.delta$|_output$|subagent_event$/.test(eventType);
}

export class RunView {
  readonly runId: string;
  readonly #onChange: () => void;
  readonly #controls: RunControls;
  readonly #timeline = new Timeline();
  readonly #output = new RunOutput();
  readonly #statusLabel = createElement('span.status');
  readonly #outcomeText = createElement('p.outcome');
  readonly #metricList = createElement('dl.metrics');
  readonly #renderMetricList = createListRenderer(this.#metricList, ([name]: Metric) => name, createMetricView);
  #run: SerializedRun | undefined;
  #logEvents: LogEvent[] = [];
  #cursor = 0;
  #watchController: AbortController | undefined;
  #hasAllEvents = false;
  #isClosed = false;

  /** `onChange` is called when the run may have changed on the server. */
  constructor(runId: string, onChange: () => void) {
    this.runId = runId;
    this.#onChange = onChange;
    this.#controls = createRunControls(runId, onChange);
    setText(getElement('run-title'), 'Timeline');
    getElement('run-view').replaceChildren(createElement('p.empty', 'Loading…'));
  }

  async refreshRun(): Promise<void> {
    try {
      if (!this.#run || !hasEnded(this.#run)) await this.#loadRun();
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 404)) throw error;
      if (!this.#isClosed) this.#renderNotFound();
      return;
    }
    if (!this.#isClosed && !this.#watchController && !this.#hasAllEvents) void this.#watchEvents();
  }

  /** Closes the event stream until the next refresh, since browsers limit the connections to one host. */
  stopWatching(): void {
    this.#watchController?.abort();
  }

  closeView(): void {
    this.#isClosed = true;
    this.stopWatching();
  }

  /** Renders the durations of the run and of its open spans at the current time. */
  updateDurations(): void {
    if (this.#run && !hasEnded(this.#run)) this.#renderMetricsAndTimeline(this.#run);
  }

  #renderNotFound() {
    this.#run = undefined;
    const message = createElement('p.empty', createElement('strong', 'Run not found'), 'It may have been deleted.');
    getElement('run-view').replaceChildren(message);
  }

  #renderMetricsAndTimeline(run: SerializedRun) {
    const nowMs = getServerTime();
    const startMs = this.#logEvents[0]?.atMs ?? nowMs;
    const endMs = hasEnded(run) ? (this.#logEvents.at(-1)?.atMs ?? 0) : nowMs;
    const { prompt_tokens: inputTokens, completion_tokens: outputTokens, cost_usd: costUsd, estimated } = run.usage;
    const estimatePrefix = estimated ? '≈ ' : '';
    const metrics: Metric[] = [
      ['Duration', formatDuration(Math.max(0, endMs - startMs))],
      ['Turns', formatNumber(run.iterations)],
      ['Tool calls', formatNumber(this.#timeline.countSpans('tool'))],
      ['Tokens in', estimatePrefix + formatNumber(inputTokens)],
      ['Tokens out', estimatePrefix + formatNumber(outputTokens)],
    ];
    if (costUsd !== undefined) metrics.push(['Cost', `${estimatePrefix}$${costUsd.toFixed(costUsd < 1 ? 4 : 2)}`]);
    this.#renderMetricList(metrics);
    this.#timeline.renderSpans(nowMs);
  }

  async #loadRun() {
    // The run is fetched first, so that the log is complete if the run has ended.
    const run = await getJson<SerializedRun>(encodePath`runs/${this.runId}`);
    const logEvents = await getJson<LogEvent[]>(encodePath`runs/${this.runId}/timeline`);
    const session = this.#run ? undefined : await getJson<Session>(encodePath`sessions/${run.sessionId}`);
    if (this.#isClosed) return;
    this.#run = run;
    this.#logEvents = logEvents;
    if (session) this.#mountElements(session);
    setText(getElement('run-title'), escapeInvisibleCharacters(getConversationTitle(run.history) ?? this.runId));
    setStatus(this.#statusLabel, ...formatRunStatus(run, run.pendingApprovals.length > 0));

    // An operator can read and cancel another user's run, but cannot steer it or resolve its approvals.
    const isOwnRun = (logEvents[0]?.userId ?? '') === USER_ID;
    const [outcome, tone] = describeOutcome(run, isOwnRun);
    setStatus(this.#outcomeText, escapeInvisibleCharacters(outcome), tone);
    this.#outcomeText.hidden = !outcome;
    this.#controls.setVisibility({ canCancel: !hasEnded(run), canSteer: isOwnRun && !hasEnded(run) });
    this.#timeline.setLogEvents(logEvents);
    this.#renderMetricsAndTimeline(run);
  }

  #mountElements({ runs }: Session) {
    const idLabel = createElement('code.muted.truncate', escapeInvisibleCharacters(this.runId));
    const header = createElement('div.row.run-header', this.#statusLabel, idLabel, this.#controls.cancelButton);
    const content = createElement(
      'div.run',
      createElement('div', header, runs.length > 1 && renderSessionNavigation(runs, this.runId)),
      this.#outcomeText,
      this.#metricList,
      this.#timeline.element,
      this.#output.element,
      this.#controls.steerForm,
    );
    getElement('run-view').replaceChildren(content);
  }

  async #watchEvents() {
    const hadEnded = this.#run !== undefined && hasEnded(this.#run);
    this.#watchController = new AbortController();
    try {
      for await (const event of watchRun(this.runId, this.#cursor, this.#watchController.signal)) {
        this.#cursor = event.cursor;
        this.#output.appendEvent(event);
        if (!hadEnded && !isStreamingEvent(event)) this.#onChange();
      }
      this.#hasAllEvents = hadEnded;
    } catch {
      // The next refresh reconnects from `#cursor`, or reports that the server is unreachable.
    }
    this.#watchController = undefined;
  }
}

function renderRunLink(label: string, run: RunSummary | undefined): HTMLElement | undefined {
  if (!run) return undefined;
  return setAttributes(createElement('a', label), { href: createRunHref(run.runId) });
}

function renderSessionNavigation(runs: RunSummary[], currentRunId: string): HTMLElement {
  const index = runs.findIndex(({ runId }) => runId === currentRunId);
  return createElement(
    'p.row.muted',
    createElement('span', `Run ${index + 1} of ${runs.length} in its session`),
    renderRunLink('Previous', runs[index - 1]),
    renderRunLink('Next', runs[index + 1]),
  );
}

function createMetricView([name]: Metric): ItemView<Metric> {
  const valueElement = createElement('dd');
  return {
    element: createElement('div', createElement('dt.muted', name), valueElement),
    updateItem: ([, value]) => setText(valueElement, value),
  };
}

function formatCalls(calls: PendingToolCall[]): string {
  return calls.map((call) => `${call.name} (${call.call_id})`).join(', ');
}

/** Describes the run's error, or why it is suspended. The text is empty if an approval card gives the reason. */
function describeOutcome(run: SerializedRun, isOwnRun: boolean): [text: string, tone: Tone] {
  const { interruptedToolCalls, pendingToolCalls, pendingApprovals } = run;
  if (hasEnded(run)) return [run.error ?? '', run.status === 'failed' ? 'error' : 'neutral'];
  if (interruptedToolCalls.length > 0) {
    const calls = formatCalls(interruptedToolCalls);
    return [`A crash interrupted ${calls}, which may have taken effect. An operator must settle it.`, 'error'];
  }
  if (pendingToolCalls.length > 0) {
    return [`Waiting for the client to execute ${formatCalls(pendingToolCalls)}.`, 'warning'];
  }
  if (pendingApprovals.length > 0 && !isOwnRun) {
    const toolNames = pendingApprovals.map((approval) => approval.tool_name).join(', ');
    return [`Waiting for the run's user to approve ${toolNames}.`, 'warning'];
  }
  if (run.status === 'requires_action' && pendingApprovals.length === 0) {
    return ['No approval is pending. The run continues when its service resumes it.', 'warning'];
  }
  return ['', 'neutral'];
}
