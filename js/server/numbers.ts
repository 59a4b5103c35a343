// Detects JSON numbers that `JSON.parse` would change, by the rule that the core applies to a model's tool calls.
// The console imports this module, so it uses no Node.js API.

/** Every decimal with this many significant digits survives conversion to a double and back. */
const EXACT_DIGIT_COUNT = 15;
/** No double needs more significant digits to be identified. */
const MAX_DIGIT_COUNT = 17;
const MAX_QUOTED_LENGTH = 60;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** `JSON.rawJSON` and the reviver's third parameter, which TypeScript does not declare. */
interface JsonWithSourceText {
  parse(text: string, reviver: (key: string, value: unknown, context: { source: string }) => unknown): unknown;
  rawJSON(text: string): unknown;
}

/** Returns true if `token`, a JSON string or number literal, is a number that a double cannot represent. */
function isInexactNumber(token: string): boolean {
  if (token.startsWith('"')) return false;
  const value = Number(token);
  if (!Number.isFinite(value)) return true;
  const [mantissa = '', exponent] = token.split(/e/i);
  const significantDigits = /[1-9](?:\d*[1-9])?/.exec(mantissa.replace('.', ''))?.[0] ?? '';
  if (Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    return exponent === undefined || significantDigits.length > EXACT_DIGIT_COUNT;
  }
  const hasUnderflowed = value === 0 && significantDigits !== '';
  return hasUnderflowed || significantDigits.length > MAX_DIGIT_COUNT;
}

/** Returns the first inexact number literal in `json`, which must be valid JSON. */
export function findInexactNumber(json: string): string | undefined {
  for (const [token] of json.matchAll(STRING_OR_NUMBER)) {
    if (isInexactNumber(token)) return token;
  }
  return undefined;
}

/** Returns the error message for an inexact number `literal`. */
export function describeInexactNumber(literal: string): string {
  const excerpt = literal.length > MAX_QUOTED_LENGTH ? `${literal.slice(0, MAX_QUOTED_LENGTH)}…` : literal;
  return `The number ${excerpt} cannot be represented exactly, so it must be a string or have fewer digits.`;
}

function parseJson(text: string, convertInexact: (literal: string) => unknown): unknown {
  // A reviver is several times slower, so it runs only if `text` has an inexact number.
  const parsed: unknown = JSON.parse(text);
  if (findInexactNumber(text) === undefined) return parsed;
  return (JSON as unknown as JsonWithSourceText).parse(text, (_key, value, { source }) =>
    typeof value === 'number' && isInexactNumber(source) ? convertInexact(source) : value,
  );
}

/** Parses `text`. Each inexact number becomes a raw JSON object, which `JSON.stringify` serializes unchanged. */
export function parseJsonWithRawNumbers(text: string): unknown {
  return parseJson(text, (JSON as unknown as JsonWithSourceText).rawJSON);
}

/** Parses `text`. Each inexact number becomes a string that holds its literal. */
export function parseJsonWithQuotedNumbers(text: string): unknown {
  return parseJson(text, (literal) => literal);
}
