// The list of each session's last run, newest session first.
import { encodePath, getJson, getServerTime, type SerializedRun } from './api.ts';
import {
  createElement,
  createListRenderer,
  getElement,
  setAttributes,
  setStatus,
  setText,
  type ItemView,
} from './dom.ts';
import { formatAge, formatRunStatus, getConversationTitle } from './format.ts';
import { escapeInvisibleCharacters } from './invisible.ts';
import { createRunHref } from './panes.ts';
import type { SessionSummary } from '../../types/generated/core.ts';

const PAGE_SIZE = 30;
/** The maximum `limit` of `GET /sessions`. */
const MAX_REQUEST_LIMIT = 1000;

export interface RunPredicates {
  isSelected(runId: string): boolean;
  needsApproval(runId: string): boolean;
}

export class RunList {
  readonly #listElement = getElement('run-list');
  readonly #loadMoreButton = getElement('older-runs');
  readonly #renderRows: (sessions: readonly SessionSummary[]) => void;
  #sessions: SessionSummary[] = [];
  #rowLimit = PAGE_SIZE;

  constructor(predicates: RunPredicates, onLoadMore: () => void) {
    this.#renderRows = createListRenderer(
      this.#listElement,
      (session: SessionSummary) => session.sessionId,
      (session) => createSessionRow(session, predicates),
    );
    this.#loadMoreButton.addEventListener('click', () => {
      this.#rowLimit = this.#sessions.length + PAGE_SIZE;
      onLoadMore();
    });
  }

  get newestRunId(): string | undefined {
    return this.#sessions[0]?.lastRun.runId;
  }

  async refreshSessions(): Promise<void> {
    const rowLimit = this.#rowLimit;
    // The extra session indicates whether older sessions exist.
    const sessions = await fetchNewestSessions(rowLimit + 1);
    const firstNewIndex = this.#sessions.length;
    const wasButtonFocused = document.activeElement === this.#loadMoreButton;
    this.#sessions = sessions.slice(0, rowLimit);
    this.renderList();
    if (wasButtonFocused) this.#listElement.children[firstNewIndex]?.querySelector('a')?.focus();
    this.#loadMoreButton.hidden = sessions.length <= rowLimit;
    getElement('no-runs').hidden = sessions.length > 0;
  }

  renderList(): void {
    this.#renderRows(this.#sessions);
  }
}

async function fetchNewestSessions(maxCount: number): Promise<SessionSummary[]> {
  const sessions: SessionSummary[] = [];
  while (true) {
    const limit = Math.min(maxCount - sessions.length, MAX_REQUEST_LIMIT);
    const cursor = sessions.at(-1)?.cursor;
    const path = cursor ? encodePath`sessions?limit=${limit}&after=${cursor}` : encodePath`sessions?limit=${limit}`;
    const page = await getJson<SessionSummary[]>(path);
    sessions.push(...page);
    if (page.length < limit || sessions.length >= maxCount) return sessions;
  }
}

/** A title requires the run's entire history, so titles are fetched sequentially, and only for visible rows. */
let titleQueue = Promise.resolve();

async function loadTitle(runId: string, titleElement: HTMLElement): Promise<void> {
  try {
    const { history } = await getJson<SerializedRun>(encodePath`runs/${runId}`);
    setText(titleElement, escapeInvisibleCharacters(getConversationTitle(history) ?? runId));
  } catch {
    // The row keeps `runId` as its title. The next refresh reports an unreachable server.
  }
}

function createSessionRow(session: SessionSummary, predicates: RunPredicates): ItemView<SessionSummary> {
  const initialRunId = session.lastRun.runId;
  const title = createElement('span.truncate', initialRunId);
  const status = createElement('span.status');
  const age = createElement('span.muted.truncate');
  const link = createElement('a', title, createElement('span.row', status, age));

  const visibilityObserver = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    visibilityObserver.disconnect();
    titleQueue = titleQueue.then(() => loadTitle(initialRunId, title));
  });
  visibilityObserver.observe(link);

  function updateRow({ lastRun: run }: SessionSummary) {
    setAttributes(link, { href: createRunHref(run.runId), 'aria-current': String(predicates.isSelected(run.runId)) });
    setStatus(status, ...formatRunStatus(run, predicates.needsApproval(run.runId)));
    setText(age, formatAge(getServerTime() - run.createdAtMs));
  }
  return { element: createElement('li', link), updateItem: updateRow };
}
