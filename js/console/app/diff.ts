// Line diff of a file edit.
import { diffArrays } from 'diff';

export interface DiffLine {
  change: 'unchanged' | 'removed' | 'added';
  text: string;
}

/** The diff runs on the page's main thread, and its worst case is quadratic in the line count. */
const DIFF_TIMEOUT_MS = 250;

/** Returns every line of both texts. After `DIFF_TIMEOUT_MS`, returns all old lines as removed and all new as added. */
export function diffLines(oldText: string, newText: string): DiffLine[] {
  const oldLines = splitLines(oldText);
  const newLines = splitLines(newText);
  // A trailing newline is rendered as an empty last line only if the other text ends without one.
  if (!oldLines.at(-1) && !newLines.at(-1)) {
    oldLines.pop();
    newLines.pop();
  }
  const changes = diffArrays(oldLines, newLines, { timeout: DIFF_TIMEOUT_MS });
  if (!changes) return [...labelLines('removed', oldLines), ...labelLines('added', newLines)];
  return changes.flatMap(({ added, removed, value }) => {
    if (added) return labelLines('added', value);
    return labelLines(removed ? 'removed' : 'unchanged', value);
  });
}

function splitLines(text: string): string[] {
  return text === '' ? [] : text.split('\n');
}

function labelLines(change: DiffLine['change'], lines: string[]): DiffLine[] {
  return lines.map((text) => ({ change, text }));
}
