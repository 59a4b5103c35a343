// Converts a Standard Schema to JSON Schema, and validates values with it.
import { flattenRoot, type JsonObject } from './keywords.ts';
import { convertValibot } from './valibot.ts';
import { convertZod3 } from './zod3.ts';
import { convertZod4, ZOD4_OPTIONS } from './zod4.ts';
import type { JsonSchema, StandardIssue, StandardSchema } from '../types/schema.ts';

/** The `~standard` property, with the optional Standard JSON Schema interface. */
interface StandardProperties {
  vendor: string;
  jsonSchema?: { input(options: { target: string; libraryOptions: unknown }): JsonObject };
}

/** Bounds the length of the validation message that the model receives. */
const MAX_ISSUES = 10;

const ISO_DATE = /^\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d))?$/;

/** Options that make each library omit what JSON Schema cannot express, where it would throw by default. */
const LIBRARY_OPTIONS: Record<string, unknown> = {
  zod: ZOD4_OPTIONS,
  arktype: { fallback: (context: { base?: JsonObject }) => context.base },
  valibot: { errorMode: 'ignore' },
};

export function isStandardSchema(value: unknown): value is StandardSchema {
  // `value` need not be an object: ArkType's schemas are functions.
  return typeof (value as Partial<StandardSchema> | null | undefined)?.['~standard']?.validate === 'function';
}

/**
 * Describes the input of `schema` in draft 2020-12. The result only guides the model, and `validate` enforces the
 * schema, so constraints that JSON Schema cannot express are omitted.
 */
export function toJsonSchema(schema: StandardSchema): JsonSchema {
  const { vendor } = schema['~standard'];
  const errorPrefix = `This ${vendor} schema cannot be converted to JSON Schema`;
  try {
    const converted = convertSchema(schema);
    if (converted) {
      const { $schema: _dialect, ...json } = converted;
      return flattenRoot(json);
    }
  } catch (cause) {
    const reason = cause instanceof Error ? cause.message : cause;
    throw new TypeError(`${errorPrefix} (${reason}). Simplify it, or pass a JSON Schema object instead.`, { cause });
  }
  throw new TypeError(
    `${errorPrefix}. Use a version of ${vendor} that implements Standard JSON Schema ("~standard".jsonSchema), or pass a JSON Schema object instead.`,
  );
}

/** Returns plain JSON data, or `undefined` if there is no converter for the library of `schema`. */
function convertSchema(schema: StandardSchema): JsonObject | undefined {
  const { vendor, jsonSchema }: StandardProperties = schema['~standard'];
  const isZod4 = vendor === 'zod' && '_zod' in schema;
  if (jsonSchema) {
    try {
      const json = jsonSchema.input({ target: 'draft-2020-12', libraryOptions: LIBRARY_OPTIONS[vendor] });
      return isZod4 ? json : copyAsJson(json);
    } catch (error) {
      // Zod 4 throws on a recursive factory, and in some releases on a bigint default. `convertZod4` guards both.
      if (!isZod4) throw error;
    }
  }
  if (isZod4) return convertZod4(schema);
  if (vendor === 'zod' && '_def' in schema) return copyAsJson(convertZod3(schema));
  if (vendor === 'valibot' && 'kind' in schema) return copyAsJson(convertValibot(schema));
  return undefined;
}

function copyAsJson(json: JsonObject): JsonObject {
  return JSON.parse(JSON.stringify(json));
}

/** Applies `schema`, with its defaults and transforms. `issues` is a one-line message for the model. */
export async function validate(
  schema: StandardSchema,
  value: unknown,
): Promise<{ value: unknown } | { issues: string }> {
  let result = await schema['~standard'].validate(value);
  const valueWithDates = result.issues && reviveDates(value, Array.from(result.issues));
  if (valueWithDates) result = await schema['~standard'].validate(valueWithDates);
  if (!result.issues) return { value: result.value };
  const messages = Array.from(result.issues).slice(0, MAX_ISSUES).map(formatIssue);
  if (result.issues.length > MAX_ISSUES) messages.push(`and ${result.issues.length - MAX_ISSUES} more`);
  return { issues: messages.join('; ').replace(/\s+/g, ' ') || 'Invalid value' };
}

/** JSON has no dates. Returns a copy of `value` with a `Date` for each ISO string where `issues` expect one, if any. */
function reviveDates(value: unknown, issues: StandardIssue[]): unknown {
  const dateIssues = issues.filter((issue) => 'expected' in issue && /^(a )?date$/i.test(String(issue.expected)));
  if (dateIssues.length === 0) return undefined;
  const root = { value: structuredClone(value) };
  let hasRevived = false;
  for (const { path = [] } of dateIssues) {
    const keys = ['value', ...Array.from(path, (segment) => (typeof segment === 'object' ? segment.key : segment))];
    const lastKey = keys.pop() as PropertyKey;
    const parent = keys.reduce<Record<PropertyKey, unknown>>((object, key) => Object(object[key]), root);
    const date = parseIsoDate(parent[lastKey]);
    if (!date) continue;
    parent[lastKey] = date;
    hasRevived = true;
  }
  return hasRevived ? root.value : undefined;
}

/** Accepts a date, or a time with an offset. Without one, the time zone would be a guess. */
function parseIsoDate(text: unknown): Date | undefined {
  if (typeof text !== 'string' || !ISO_DATE.test(text)) return undefined;
  const date = new Date(text);
  const day = text.slice(0, 10);
  // `Date` moves a day such as February 30 into the next month.
  return Number.isNaN(date.getTime()) || new Date(day).toJSON().slice(0, 10) !== day ? undefined : date;
}

function formatIssue({ path, message }: StandardIssue): string {
  let pathText = '';
  for (const segment of path ?? []) {
    const key = typeof segment === 'object' ? segment.key : segment;
    pathText += typeof key === 'number' ? `[${key}]` : `${pathText && '.'}${String(key)}`;
  }
  return pathText ? `${pathText}: ${message}` : message;
}
