// The list of the user's pending approvals.
import { getJson } from './api.ts';
import { createApprovalCard, type ApprovalCardCallbacks } from './approval-card.ts';
import { createListRenderer, getElement, setText, showNotice } from './dom.ts';
import { formatQuantity } from './format.ts';
import type { PendingApproval } from '../../types/generated/core.ts';

/** Removing a card moves the next one under the pointer, so approving is disabled for this long. */
const LAYOUT_SHIFT_LOCK_MS = 700;

const getApprovalId = (approval: PendingApproval) => approval.approval_id;

export class ApprovalList {
  readonly #container = getElement('cards');
  readonly #baseTitle = document.title;
  /** A list that was requested before a decision can arrive after it, so these ids are filtered out. */
  readonly #resolvedIds = new Set<string>();
  readonly #renderCards: (approvals: readonly PendingApproval[]) => void;
  #approvals: PendingApproval[] = [];
  #lockTimer: number | undefined;
  #hasLoaded = false;

  constructor(onResolved: () => void) {
    const callbacks: ApprovalCardCallbacks = {
      isApprovalLocked: () => this.#lockTimer !== undefined,
      onResolved: (approval) => {
        this.#resolvedIds.add(approval.approval_id);
        this.#setApprovals(this.#approvals);
        onResolved();
      },
    };
    const createCard = (approval: PendingApproval) => createApprovalCard(approval, callbacks);
    this.#renderCards = createListRenderer(this.#container, getApprovalId, createCard);
  }

  get approvals(): readonly PendingApproval[] {
    return this.#approvals;
  }

  async refreshApprovals(): Promise<void> {
    this.#setApprovals(await getJson<PendingApproval[]>('approvals'));
  }

  renderList(): void {
    this.#renderCards(this.#approvals);
  }

  #setApprovals(approvals: PendingApproval[]) {
    const pending = approvals.filter((approval) => !this.#resolvedIds.has(approval.approval_id));
    const pendingIds = new Set(pending.map(getApprovalId));
    const renderedIds = new Set(this.#approvals.map(getApprovalId));
    const retained = this.#approvals.filter((approval) => pendingIds.has(approval.approval_id));
    const added = pending.filter((approval) => !renderedIds.has(approval.approval_id));
    if (retained.length < renderedIds.size) this.#lockApprovals();
    if (added.length > 0 && this.#hasLoaded) showNotice(`${formatQuantity(added.length, 'new request')} for approval.`);
    // New cards are appended, so that existing cards do not move.
    this.#approvals = [...retained, ...added];
    this.#hasLoaded = true;
    this.#renderAndRestoreFocus();
    this.#renderCount(pending.length);
  }

  #renderCount(count: number) {
    const countText = count > 0 ? String(count) : '';
    setText(getElement('count'), countText);
    setText(getElement('tab-count'), countText);
    document.title = count > 0 ? `(${count}) ${this.#baseTitle}` : this.#baseTitle;
    getElement('no-approvals').hidden = count > 0;
  }

  #lockApprovals() {
    window.clearTimeout(this.#lockTimer);
    this.#lockTimer = window.setTimeout(() => {
      this.#lockTimer = undefined;
      this.renderList();
    }, LAYOUT_SHIFT_LOCK_MS);
  }

  /** If the focused card is removed, focuses the next card's heading, where a second Enter has no effect. */
  #renderAndRestoreFocus() {
    const cards = this.#container.children;
    const focusedIndex = [...cards].findIndex((card) => card.contains(document.activeElement));
    this.renderList();
    if (focusedIndex < 0 || this.#container.contains(document.activeElement)) return;
    const nextCard = cards[Math.min(focusedIndex, cards.length - 1)];
    const heading = nextCard?.querySelector('h3') ?? getElement('approvals-title');
    heading.focus();
  }
}
