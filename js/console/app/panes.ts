// Navigation: the pane that a narrow screen displays, and the run id in the URL fragment.
import { getElement } from './dom.ts';

const tabs = document.querySelectorAll<HTMLElement>('[data-target-pane]');

export function createRunHref(runId: string): string {
  return `#${new URLSearchParams({ run: runId })}`;
}

export function getRunIdFromUrl(): string | null {
  return new URLSearchParams(location.hash.slice(1)).get('run');
}

function showPane(paneId: string) {
  document.body.dataset.pane = paneId;
  for (const tab of tabs) tab.ariaCurrent = String(tab.dataset.targetPane === paneId);
}

function focusPane(paneId: string) {
  showPane(paneId);
  getElement(`${paneId}-title`).focus();
}

export function initializePanes(): void {
  showPane(getRunIdFromUrl() ? 'run' : 'approvals');
  for (const tab of tabs) tab.addEventListener('click', () => focusPane(tab.dataset.targetPane ?? ''));
  // This listens for clicks, since a link to the selected run does not fire `hashchange`.
  document.addEventListener('click', ({ target }) => {
    if (target instanceof Element && target.closest('a')) setTimeout(() => focusPane('run'));
  });
}
