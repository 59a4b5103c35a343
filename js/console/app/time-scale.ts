// Maps timestamps to positions on the timeline. Idle intervals are compressed, or a long wait would fill the track.
import type { Span } from './spans.ts';

/** The maximum rendered length of an idle interval, as a fraction of the total active time. */
const MAX_IDLE_FRACTION = 0.25;

export interface TimeScale {
  /** Returns a position from 0 to 1. `atMs` must be the start or the end of a span. */
  getPosition(atMs: number): number;
  isCompressed: boolean;
}

interface Interval {
  startMs: number;
  durationMs: number;
  /** True if no turn or tool call is open during the interval. */
  isIdle: boolean;
}

/** Returns the end of `span`, or `nowMs` if it is open. */
export function getEndTime(span: Span, nowMs: number): number {
  return Math.max(span.startMs, span.endMs ?? nowMs);
}

/** Splits the run's duration at the start and the end of every span. */
function splitIntoIntervals(spans: Span[], nowMs: number): Interval[] {
  const boundaries: { atMs: number; activeCountDelta: number }[] = [];
  for (const span of spans) {
    const activeCountDelta = span.kind === 'turn' || span.kind === 'tool' ? 1 : 0;
    boundaries.push({ atMs: span.startMs, activeCountDelta });
    boundaries.push({ atMs: getEndTime(span, nowMs), activeCountDelta: -activeCountDelta });
  }
  boundaries.sort((first, second) => first.atMs - second.atMs);

  const intervals: Interval[] = [];
  let activeCount = 0;
  for (const [index, { atMs, activeCountDelta }] of boundaries.entries()) {
    activeCount += activeCountDelta;
    const endMs = boundaries[index + 1]?.atMs ?? atMs;
    intervals.push({ startMs: atMs, durationMs: endMs - atMs, isIdle: activeCount === 0 });
  }
  return intervals;
}

export function createTimeScale(spans: Span[], nowMs: number): TimeScale {
  const intervals = splitIntoIntervals(spans, nowMs);
  let activeMs = 0;
  for (const { durationMs, isIdle } of intervals) {
    if (!isIdle) activeMs += durationMs;
  }
  const maxIdleMs = Math.max(1, MAX_IDLE_FRACTION * activeMs);

  const offsetsByTime = new Map<number, number>();
  let totalLength = 0;
  for (const { startMs, durationMs, isIdle } of intervals) {
    offsetsByTime.set(startMs, totalLength);
    totalLength += isIdle ? Math.min(durationMs, maxIdleMs) : durationMs;
  }
  return {
    getPosition: (atMs) => (offsetsByTime.get(atMs) ?? 0) / (totalLength || 1),
    isCompressed: intervals.some(({ durationMs, isIdle }) => isIdle && durationMs > maxIdleMs),
  };
}
