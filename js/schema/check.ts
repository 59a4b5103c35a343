// Rejects a schema option that is neither a Standard Schema nor JSON data. Serializing such a value yields a JSON
// Schema with unknown keywords, which accepts every input.
import { ConfigError } from '../errors.ts';
import { isStandardSchema } from './standard.ts';

/** Bounds the recursion on a request body. The core's JSON parser has a lower limit. */
const MAX_DEPTH = 256;

const DEFAULT_FIX = 'Convert it to plain JSON data.';

interface Violation {
  /** The keys from the root of the schema to the value. */
  path: (string | number)[];
  description: string;
  fix: string;
}

/** Throws a `ConfigError` unless `value` is a Standard Schema or JSON data. The core checks the keywords. */
export function assertSchema(value: unknown, optionName: string): void {
  const violation = isStandardSchema(value) ? undefined : findViolation(value, []);
  if (!violation) return;
  const { path, description, fix } = violation;
  const location = optionName + path.map(formatPathSegment).join('');
  throw new ConfigError(
    `\`${optionName}\` must be a Standard Schema or a JSON Schema of plain data, but \`${location}\` is ${description}. ${fix}`,
  );
}

function findViolation(value: unknown, ancestors: unknown[]): Violation | undefined {
  if (value === null || typeof value === 'string' || typeof value === 'boolean' || Number.isFinite(value)) return;
  const violation = checkValue(value, ancestors);
  if (violation) return violation;
  const container = value as object;
  ancestors.push(container);
  for (const key of Array.isArray(container) ? container.keys() : Object.keys(container)) {
    const nested = checkProperty(container, key, ancestors);
    if (nested) return { ...nested, path: [key, ...nested.path] };
  }
  ancestors.pop();
  return undefined;
}

function checkProperty(container: object, key: string | number, ancestors: unknown[]): Violation | undefined {
  const descriptor = Object.getOwnPropertyDescriptor(container, key);
  if (descriptor?.get) return createViolation('a getter', 'Replace it with its value.');
  // Serialization omits an undefined property, but turns an undefined array item into null.
  if (descriptor?.value === undefined && typeof key === 'string') return undefined;
  return findViolation(descriptor?.value, ancestors);
}

/** Checks a value that is not a JSON primitive, without its properties. */
function checkValue(value: unknown, ancestors: unknown[]): Violation | undefined {
  // The result of z.toJSONSchema() is JSON data with a non-enumerable `~standard`.
  if (isStandardSchema(value) && (!isPlainObject(value) || Object.keys(value).includes('~standard'))) {
    return createViolation(
      `a nested ${value['~standard'].vendor} schema`,
      'Write the entire schema with that library, for example with z.object(), or convert this part to JSON Schema.',
    );
  }
  if (typeof value === 'function') {
    return createViolation(
      'a function',
      ancestors.length > 0 ? DEFAULT_FIX : 'Call it, and pass the schema that it returns.',
    );
  }
  if (typeof value !== 'object' || value === null) {
    return createViolation(typeof value === 'number' || value === undefined ? String(value) : `a ${typeof value}`);
  }
  if (ancestors.includes(value)) return createViolation('a circular reference', 'Use `$ref` for recursion.');
  if (ancestors.length > MAX_DEPTH) return createViolation(`nested more than ${MAX_DEPTH} levels deep`, 'Use `$ref`.');
  return Array.isArray(value) ? undefined : checkObject(value);
}

function checkObject(value: object): Violation | undefined {
  if (typeof (value as { then?: unknown }).then === 'function') return createViolation('a promise', 'Await it first.');
  const fix = 'jsonSchema' in value ? 'Pass its `jsonSchema` property instead.' : DEFAULT_FIX;
  if (!isPlainObject(value)) {
    const className = value.constructor?.name ?? (value as { [Symbol.toStringTag]?: string })[Symbol.toStringTag];
    const isNamed = className && className !== 'Object';
    return createViolation(isNamed ? `an instance of ${className}` : 'an object with a custom prototype', fix);
  }
  // TypeBox 0.x marks its JSON Schemas with symbols.
  const marker = Object.getOwnPropertySymbols(value).find(
    (symbol) =>
      Object.prototype.propertyIsEnumerable.call(value, symbol) && !symbol.description?.startsWith('TypeBox.'),
  );
  return marker && createViolation(`a wrapper marked with ${String(marker)}`, fix);
}

/** Accepts objects from another realm, such as a test runner's `vm` context, but not a module namespace. */
function isPlainObject(value: object): boolean {
  const prototype: unknown = Object.getPrototypeOf(value);
  return (prototype === null || Object.getPrototypeOf(prototype) === null) && !(Symbol.toStringTag in value);
}

function createViolation(description: string, fix: string = DEFAULT_FIX): Violation {
  return { path: [], description, fix };
}

function formatPathSegment(key: string | number): string {
  return typeof key === 'string' && /^[A-Za-z_$][\w$]*$/.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`;
}
