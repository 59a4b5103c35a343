// The console's entry point. It polls the server and updates the three panes while the page is open.
import { ApiError, getErrorMessage } from './api.ts';
import { ApprovalList } from './approval-list.ts';
import { getElement, setStatus, setText } from './dom.ts';
import { getRunIdFromUrl, initializePanes } from './panes.ts';
import { RunList } from './run-list.ts';
import { RunView } from './run-view.ts';

const REFRESH_INTERVAL_MS = 1500;
/** Limits the rate of the refreshes that `requestRefresh` triggers. */
const MIN_REFRESH_INTERVAL_MS = 250;
/** How often countdowns and running durations are rendered. */
const CLOCK_INTERVAL_MS = 500;

let refreshRequested = Promise.withResolvers<void>();
let runView: RunView | undefined;
const approvalList = new ApprovalList(requestRefresh);
const runList = new RunList(
  {
    isSelected: (runId) => runId === runView?.runId,
    needsApproval: (runId) => approvalList.approvals.some((approval) => approval.run_id === runId),
  },
  requestRefresh,
);

function requestRefresh() {
  refreshRequested.resolve();
}

/** Selects, in order of priority: the URL's run, the current run, the first approval's run, the newest run. */
function selectRun() {
  const runId = getRunIdFromUrl() ?? runView?.runId ?? approvalList.approvals[0]?.run_id ?? runList.newestRunId;
  if (!runId || runId === runView?.runId) return;
  runView?.closeView();
  runView = new RunView(runId, requestRefresh);
  runList.renderList();
}

async function refreshPanes() {
  await approvalList.refreshApprovals();
  // A hidden tab needs only the approval count in its title.
  if (document.hidden) {
    runView?.stopWatching();
    return;
  }
  await runList.refreshSessions();
  selectRun();
  await runView?.refreshRun();
}

function showRefreshSuccess() {
  setText(getElement('refresh-error'), '');
  setStatus(getElement('connection'), 'Live', 'success');
}

function showRefreshError(error: unknown) {
  const status = error instanceof ApiError ? error.status : undefined;
  const retryHint = status === 401 ? '' : ' Retrying…';
  setText(getElement('refresh-error'), `${getErrorMessage(error)} The page may be out of date.${retryHint}`);
  setStatus(getElement('connection'), status === 0 ? 'Disconnected' : 'Not updating', 'error');
}

function sleep(durationMs: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}

/** Refreshes run sequentially, so that a stale response never overwrites a newer one. */
async function runRefreshLoop() {
  while (true) {
    refreshRequested = Promise.withResolvers();
    try {
      await refreshPanes();
      showRefreshSuccess();
    } catch (error) {
      showRefreshError(error);
    }
    const nextRefreshDue = Promise.race([refreshRequested.promise, sleep(REFRESH_INTERVAL_MS)]);
    await sleep(MIN_REFRESH_INTERVAL_MS);
    await nextRefreshDue;
  }
}

initializePanes();
addEventListener('hashchange', () => {
  selectRun();
  requestRefresh();
});
document.addEventListener('visibilitychange', requestRefresh);
setInterval(() => {
  if (document.hidden) return;
  approvalList.renderList();
  runView?.updateDurations();
}, CLOCK_INTERVAL_MS);
void runRefreshLoop();
