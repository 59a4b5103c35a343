// Validates option types, so that an invalid option is reported immediately. The core validates their semantics.
import { ConfigError } from '../errors.ts';
import { isObject } from '../json.ts';
import { assertSchema } from '../schema/check.ts';
import { isStandardSchema } from '../schema/standard.ts';

/** A description of the expected value, and its predicate. `name` is used in the error messages of nested options. */
export type Rule = readonly [expected: string, accepts: (value: unknown, name: string) => boolean];
export type Rules = Readonly<Record<string, Rule>>;

export const stringRule: Rule = ['a string', (value) => typeof value === 'string'];
export const nonEmptyStringRule: Rule = [
  'a string that is not empty',
  (value) => typeof value === 'string' && value !== '',
];
export const booleanRule: Rule = ['true or false', (value) => typeof value === 'boolean'];
export const functionRule: Rule = ['a function', (value) => typeof value === 'function'];
export const objectRule: Rule = ['an object', isObject];
export const arrayRule: Rule = ['an array', Array.isArray];
export const anyValueRule: Rule = ['anything', () => true];
export const nonNegativeNumberRule: Rule = [
  'a number, 0 or more',
  (value) => Number.isFinite(value) && (value as number) >= 0,
];
export const schemaRule: Rule = [
  'a JSON Schema or a Standard Schema',
  (value, name) => {
    assertSchema(value, name);
    return isStandardSchema(value) || isObject(value);
  },
];
export const signalRule: Rule = [
  'an AbortSignal',
  (value) => isObject(value) && typeof value.addEventListener === 'function',
];
export const stringRecordRule: Rule = [
  'an object of strings',
  (value) =>
    isObject(value) &&
    !(Symbol.iterator in value) &&
    Object.values(value).every((item) => typeof item === 'string' || item === undefined),
];

export function integerInRange(min: number, max: number = 2 ** 32 - 1): Rule {
  return [
    `an integer from ${min} to ${max}`,
    (value) => Number.isInteger(value) && (value as number) >= min && (value as number) <= max,
  ];
}

export function oneOf(...choices: string[]): Rule {
  return [choices.map((choice) => `"${choice}"`).join(' or '), (value) => choices.includes(value as string)];
}

export function anyOf(...rules: Rule[]): Rule {
  return [
    rules.map(([expected]) => expected).join(', or '),
    (value, name) => rules.some(([, accepts]) => accepts(value, name)),
  ];
}

export function arrayOf([expected, accepts]: Rule): Rule {
  return [
    `an array, each item ${expected}`,
    (value, name) => Array.isArray(value) && Array.from(value).every((item) => accepts(item, name)),
  ];
}

export function objectOf(rules: Rules, ...required: string[]): Rule {
  return [
    'an object',
    (value, name) => isObject(value) && Boolean(checkOptions(value, rules, `\`${name}\``, required)),
  ];
}

/** Validates `options` against `rules`, and returns those that are set. `null` and `undefined` count as unset. */
export function checkOptions<T extends object>(options: T, rules: Rules, owner: string, required: string[] = []): T {
  if (!isObject(options))
    throw new ConfigError(`${owner}: the options must be an object; received ${describeValue(options)}.`);
  const definedOptions: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(options)) {
    const rule = Object.hasOwn(rules, name) ? rules[name] : undefined;
    if (!rule)
      throw new ConfigError(`\`${name}\` is not an option of ${owner}. ${suggestOption(name, Object.keys(rules))}`);
    if (value === undefined || value === null) continue;
    const [expected, accepts] = rule;
    if (!accepts(value, name)) {
      throw new ConfigError(`${owner}: \`${name}\` must be ${expected}; received ${describeValue(value)}.`);
    }
    definedOptions[name] = Array.isArray(value) ? [...value] : value;
  }
  const missingOption = required.find((name) => (options as Record<string, unknown>)[name] == null);
  if (missingOption)
    throw new ConfigError(`${owner} needs \`${missingOption}\`, which must be ${rules[missingOption]?.[0]}.`);
  return definedOptions as T;
}

/** Describes `value` for an error message. Omits the content of a string, which might be a secret. */
export function describeValue(value: unknown): string {
  if (value === null || ['undefined', 'number', 'boolean'].includes(typeof value)) return String(value);
  if (typeof value === 'object') return Array.isArray(value) ? 'an array' : 'an object';
  return value === '' ? 'an empty string' : `a ${typeof value}`;
}

/** The replacements for option names of the JavaScript `coderun-agent`. The most similar name can be a different option. */
const RENAMED_OPTIONS = new Map([
  ['askPermission', 'permissionHandler'],
  ['maxHistory', 'maxHistoryMessages'],
]);

function suggestOption(name: string, optionNames: string[]): string {
  const replacement = RENAMED_OPTIONS.get(name);
  if (replacement && optionNames.includes(replacement)) return `Did you mean \`${replacement}\`?`;
  const [bestMatch] = optionNames.toSorted((a, b) => computeSimilarity(name, b) - computeSimilarity(name, a));
  if (bestMatch && computeSimilarity(name, bestMatch) >= 0.5) return `Did you mean \`${bestMatch}\`?`;
  return `Its options are ${optionNames.join(', ')}.`;
}

/** Returns the Dice coefficient of the two names' bigrams, from 0 to 1. */
function computeSimilarity(firstName: string, secondName: string): number {
  const firstBigrams = getBigrams(firstName);
  const secondBigrams = getBigrams(secondName);
  return (2 * firstBigrams.intersection(secondBigrams).size) / (firstBigrams.size + secondBigrams.size);
}

function getBigrams(name: string): Set<string> {
  const letters = name.toLowerCase().replace(/[^a-z]/g, '');
  return new Set(Array.from(letters, (_, index) => letters.slice(index, index + 2)));
}
