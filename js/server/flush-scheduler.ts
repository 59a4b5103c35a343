// Schedules the socket writes of all streams. A write costs as much CPU as the rest of a delta's processing, so above
// `MAX_WRITES_PER_MS` each stream batches its deltas. Below that rate, no write is delayed.
const MAX_WRITES_PER_MS = 10;
const MAX_DELAY_MS = 100;

let pendingFlushes: (() => void)[] = [];
let nextFlushAtMs = 0;

export function scheduleFlush(flush: () => void): void {
  pendingFlushes.push(flush);
  if (pendingFlushes.length > 1) return;
  const delayMs = nextFlushAtMs - performance.now();
  // `nextTick` runs after the microtask queue has drained, so events that arrived in one batch share one write.
  if (delayMs < 1) process.nextTick(runPendingFlushes);
  else setTimeout(runPendingFlushes, delayMs);
}

function runPendingFlushes(): void {
  const flushes = pendingFlushes;
  pendingFlushes = [];
  nextFlushAtMs = performance.now() + Math.min(flushes.length / MAX_WRITES_PER_MS, MAX_DELAY_MS);
  for (const flush of flushes) flush();
}
