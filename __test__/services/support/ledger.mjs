// Records tool effects independently of the journal, in one append-only file for each run. Duplicates are kept.
import { appendFileSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** The output of an interrupted call that had no effect. */
export const NO_EFFECT_OUTPUT = 'The call had no effect. Call the tool again.';

export function openLedger(directory) {
  const appendEntry = (runId, entry) => appendFileSync(join(directory, runId), `${JSON.stringify(entry)}\n`);

  function readEntries(runId) {
    const path = join(directory, runId);
    if (!existsSync(path)) return [];
    const completeLines = readFileSync(path, 'utf8').split('\n').slice(0, -1);
    return completeLines.map((line) => JSON.parse(line));
  }

  /** Excludes each call whose key had already been voided, as a payment service would. */
  function getEffects(runId) {
    const entries = readEntries(runId);
    const wasVoidedBefore = (key, index) => entries.slice(0, index).some(({ voided }) => voided === key);
    return entries.filter(({ tool, key }, index) => tool && !wasVoidedBefore(key, index));
  }

  return {
    getEffects,
    getToolNames: (runId) => getEffects(runId).map(({ tool }) => tool),
    record: (runId, tool, { idempotencyKey, context }) =>
      appendEntry(runId, { tool, key: idempotencyKey, context, pid: process.pid }),
    /** Resolves an interrupted call. Voids its key first, because the process that lost the lease may still be alive. */
    resolveCall({ idempotency_key: key }, { runId }) {
      appendEntry(runId, { voided: key });
      const tookEffect = getEffects(runId).some((effect) => effect.key === key);
      return { output: tookEffect ? 'The call took effect.' : NO_EFFECT_OUTPUT };
    },
    /** Returns the idempotency keys of all recorded calls, including voided ones. */
    getKeys: (runId) => readEntries(runId).flatMap(({ key }) => key ?? []),
    countResolutions: (runId) => readEntries(runId).filter(({ voided }) => voided).length,
    release: (runId) => writeFileSync(join(directory, `${runId}.released`), ''),
    isReleased: (runId) => existsSync(join(directory, `${runId}.released`)),
  };
}
