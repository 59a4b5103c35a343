// The model name encodes the endpoint's script, such as "turns=3,tokens=100,gap=20". The first key must be `turns`.
import { generateReport, generateSourceFile } from './payloads.mjs';

const DEFAULTS = {
  turns: 0, // Tool-call turns before the final response (Chat Completions only).
  tokens: 0, // Deltas in the final response.
  gap: 0, // Interval between deltas in ms; 0 writes them all immediately.
  wait: 0, // Delay before the first byte in ms.
  pad: 0, // Padding characters, distributed evenly across the deltas.
  text: 'ascii', // Or "mixed" (escapes and non-ASCII), "json" (a report of `size` characters) or "clock" (timestamps).
  envelope: 'lean', // Or "full": includes every field that OpenAI sends in a Chat Completions chunk.
  calls: 1, // Tool calls per turn, to consecutively numbered tools.
  tool: 'tool', // Tool name prefix: <tool>_<first>, <tool>_<first + 1>, etc.
  first: 0, // Index of the first tool to call.
  args: 'query', // A key of ARGUMENT_FACTORIES.
  size: 0, // Length in characters of a "file" argument, or of the output with text=json.
  close: 0, // If 1, the connection is closed after each response.
  bytes: 0, // Minimum body size of the final request; a smaller body gets HTTP 400.
  quotes: 0, // Minimum occurrences of OUTPUT_MARKER in the final request; fewer get HTTP 400.
};

/** Substring of every "ascii" output. Its presence in a request proves that a subagent's output was forwarded. */
export const OUTPUT_MARKER = 'the agent reads a file';
/** Replaced with the monotonic time in nanoseconds when the endpoint writes a delta with `gap` > 0. */
export const TIMESTAMP_PLACEHOLDER = '@clock';
const DEFAULT_DELTA_LENGTH = 16;

const VOCABULARIES = {
  ascii: [' the', ' agent', ' reads', ' a', ' file', ',', ' then', ' answers', '.\n'],
  mixed: ['東京', 'の', ' "café"', ' 🙂', '\\n', '\t{', ' привет', '};\n', ' <b>'],
  clock: [TIMESTAMP_PLACEHOLDER],
};

const ARGUMENT_FACTORIES = {
  query: (turn) => ({ query: `item number ${turn}`, limit: 5 }),
  task: (turn) => ({ task: `Look into item number ${turn}.` }),
  file: (turn, size) => ({ path: `src/part-${turn}.js`, content: generateSourceFile(size) }),
  none: () => ({}),
};

export const createToolArguments = ({ args, size }, turn) => ARGUMENT_FACTORIES[args](turn, size);

/** Splits `text` into strings of at most `maxLength` code points. */
export function splitIntoDeltas(text, maxLength = DEFAULT_DELTA_LENGTH) {
  return text.match(new RegExp(`.{1,${maxLength}}`, 'gsu'));
}

export function parseScript(model) {
  const script = { ...DEFAULTS };
  for (const [key, value] of model.split(',').map((pair) => pair.split('='))) {
    if (!(key in DEFAULTS)) throw new Error(`Unknown key "${key}" in script "${model}".`);
    script[key] = typeof DEFAULTS[key] === 'number' ? Number(value) : value;
  }
  return script;
}

export function generateOutputTokens({ tokens: tokenCount, text: textType, pad: totalPadding, size }) {
  if (textType === 'json') return splitIntoDeltas(JSON.stringify(generateReport(size)));
  const vocabulary = VOCABULARIES[textType];
  const getPaddingOffset = (tokenIndex) => Math.floor((tokenIndex * totalPadding) / tokenCount);
  return Array.from({ length: tokenCount }, (_, tokenIndex) => {
    const paddingLength = getPaddingOffset(tokenIndex + 1) - getPaddingOffset(tokenIndex);
    return ''.padEnd(paddingLength, ' and so on') + vocabulary[tokenIndex % vocabulary.length];
  });
}
