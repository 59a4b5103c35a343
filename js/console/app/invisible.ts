// Renders invisible and bidirectional control characters as code points, so that an approver sees the exact text.
import { createElement, setAttributes } from './dom.ts';

const INVISIBLE_CHARACTER = /(?![ \t\n])[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;
/** Matches one invisible character and its consecutive repetitions. */
const INVISIBLE_SEQUENCE = new RegExp(`(${INVISIBLE_CHARACTER.source})\\1{0,99999}`, 'gu');
/** The limit of `<mark>` elements in one text. More would block the page's main thread. */
const MAX_MARK_COUNT = 500;

function formatHex(code: number): string {
  return code.toString(16).toUpperCase().padStart(4, '0');
}

/** Returns, for example, "U+200B ×3" for a `sequence` that repeats `character` three times. */
function formatSequence(sequence: string, character: string): string {
  const codePoint = `U+${formatHex(character.codePointAt(0) ?? 0)}`;
  const repeatCount = sequence.length / character.length;
  return repeatCount > 1 ? `${codePoint} ×${repeatCount}` : codePoint;
}

/** Replaces each sequence of invisible characters with plain text, such as `<U+202E>`. */
export function escapeInvisibleCharacters(text: string): string {
  return text.replaceAll(INVISIBLE_SEQUENCE, (sequence, character) => `<${formatSequence(sequence, character)}>`);
}

/** Returns `text` as nodes, with a `<mark>` element for each sequence of invisible characters. */
export function markInvisibleCharacters(text: string): DocumentFragment {
  const fragment = new DocumentFragment();
  let startIndex = 0;
  for (const match of text.matchAll(INVISIBLE_SEQUENCE)) {
    if (fragment.childElementCount === MAX_MARK_COUNT) break;
    const [sequence, character = ''] = match;
    const mark = createElement('mark.invisible', formatSequence(sequence, character));
    setAttributes(mark, { title: 'Invisible character' });
    fragment.append(text.slice(startIndex, match.index), mark);
    startIndex = match.index + sequence.length;
  }
  fragment.append(escapeInvisibleCharacters(text.slice(startIndex)));
  return fragment;
}

/** Returns true if a key or a string in `value` has an invisible character other than the CR of a CRLF. */
export function hasInvisibleCharacters(value: unknown): boolean {
  if (typeof value === 'string') return value.replaceAll('\r\n', '\n').search(INVISIBLE_CHARACTER) >= 0;
  if (typeof value !== 'object' || value === null) return false;
  return Object.entries(value).some(([key, item]) => hasInvisibleCharacters(key) || hasInvisibleCharacters(item));
}

function escapeCodeUnits(character: string): string {
  const codeUnits = character.split('');
  return codeUnits.map((codeUnit) => `\\u${formatHex(codeUnit.charCodeAt(0))}`).join('');
}

/** Serializes `value` as indented JSON, with each invisible character as a `\u` escape. */
export function toVisibleJson(value: unknown): string {
  return JSON.stringify(value, null, 2).replaceAll(INVISIBLE_CHARACTER, escapeCodeUnits);
}
