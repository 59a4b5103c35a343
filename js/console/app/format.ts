// Formats numbers, durations, statuses and titles for display.
import type { Tone } from './dom.ts';
import type { RunStatus, RunSummary } from '../../types/generated/core.ts';
import type { HistoryItem } from '../../types/history.ts';

const SECOND_MS = 1000;
const MINUTE_MS = 60 * SECOND_MS;
const HOUR_MS = 60 * MINUTE_MS;
const DAY_MS = 24 * HOUR_MS;
const MAX_TITLE_LENGTH = 140;

const LABEL_BY_REASON: Partial<Record<RunStatus, string>> = {
  aborted: 'Cancelled',
  timeout: 'Timed out',
  max_iterations_reached: 'Turn limit reached',
  budget_exceeded: 'Budget exceeded',
  truncated: 'Truncated',
  guardrail_blocked: 'Blocked',
  policy_denied: 'Denied by policy',
  refused: 'Refused',
};

export function formatNumber(value: number): string {
  return value.toLocaleString('en');
}

export function formatCompactNumber(value: number): string {
  return value.toLocaleString('en', { notation: 'compact' });
}

/** Returns, for example, "1 line" or "2 lines". */
export function formatQuantity(count: number, noun: string): string {
  return `${formatNumber(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatDuration(durationMs: number): string {
  if (durationMs < SECOND_MS) return `${Math.round(durationMs)} ms`;
  if (durationMs < MINUTE_MS) return `${(durationMs / SECOND_MS).toFixed(1)} s`;
  return formatCoarseDuration(durationMs);
}

/** Formats `durationMs` in its two largest units, such as "4m 59s". The smallest unit is the second. */
export function formatCoarseDuration(durationMs: number): string {
  const days = Math.floor(durationMs / DAY_MS);
  const hours = Math.floor((durationMs % DAY_MS) / HOUR_MS);
  const minutes = Math.floor((durationMs % HOUR_MS) / MINUTE_MS);
  const seconds = Math.floor((durationMs % MINUTE_MS) / SECOND_MS);
  if (days > 0) return `${days}d ${hours}h`;
  if (hours > 0) return `${hours}h ${minutes}m`;
  return minutes > 0 ? `${minutes}m ${seconds}s` : `${seconds}s`;
}

export function formatAge(ageMs: number): string {
  if (ageMs < MINUTE_MS) return 'just now';
  const [largestUnit] = formatCoarseDuration(ageMs).split(' ');
  return `${largestUnit} ago`;
}

export function formatRunStatus(
  { status, reason }: { status: RunSummary['status']; reason?: RunStatus | null },
  needsApproval: boolean,
): [text: string, tone: Tone] {
  const reasonLabel = reason ? LABEL_BY_REASON[reason] : undefined;
  if (status === 'completed') return ['Completed', 'success'];
  if (status === 'failed') return [reasonLabel ?? 'Failed', 'error'];
  if (status === 'incomplete') return [reasonLabel ?? 'Incomplete', 'neutral'];
  if (needsApproval) return ['Needs approval', 'warning'];
  return status === 'running' ? ['Running', 'active'] : ['Suspended', 'warning'];
}

/** Returns the first user message as one line of at most `MAX_TITLE_LENGTH`, or `undefined` if it has no text. */
export function getConversationTitle(history: readonly HistoryItem[]): string | undefined {
  const content = history.find(({ role }) => role === 'user')?.content ?? '';
  const text = typeof content === 'string' ? content : content.find((part) => part.type === 'text')?.text;
  const title = text?.trim().replaceAll(/\s+/g, ' ');
  if (!title) return undefined;
  return title.length > MAX_TITLE_LENGTH ? `${title.slice(0, MAX_TITLE_LENGTH)}…` : title;
}
