// Converts a Zod 4 schema with Zod's converter: the schema's own, or a bundled copy for zod/mini and early releases.
import type { $ZodType, $ZodTypeDef } from 'zod/v4/core';
import { loadConverter } from './converters/load.ts';
import { addAnnotations, buildDate, isValidPattern, mapValues, normalizeSchema, type JsonObject } from './keywords.ts';
import { readStableDefault, resolveLazySchema, type LazyPath } from './user-functions.ts';

/** A schema as Zod documents it for library authors. `def.type` determines which of the optional fields it has. */
interface Zod4Schema {
  _zod: {
    def: {
      type: string;
      coerce?: boolean;
      pattern?: RegExp;
      checks?: Zod4Schema[];
      innerType?: Zod4Schema;
      in?: Zod4Schema;
      shape?: Record<string, Zod4Schema>;
      getter?: () => Zod4Schema;
      defaultValue?: unknown;
    };
  };
  meta?(): JsonObject | undefined;
}

interface OverrideContext {
  zodSchema: Zod4Schema;
  jsonSchema: JsonObject;
}

/** Formats whose name is enough for the model. Zod adds a `pattern` of up to 400 characters to each. */
const STANDARD_FORMAT = /^(email|uri|uuid|ipv4|ipv6|date-time|date|duration)$/;
/** Keywords that follow the annotations, in this order. */
const CONSTRAINT_KEYWORDS = [
  'format',
  'minLength',
  'maxLength',
  'pattern',
  'minItems',
  'maxItems',
  'minimum',
  'exclusiveMinimum',
  'maximum',
  'exclusiveMaximum',
  'multipleOf',
];

/** Replaces a default that must not be emitted, since some releases throw on `undefined`. */
const OMITTED_DEFAULT = '\0omitted';

/** The `libraryOptions` of a schema's own converter. */
export const ZOD4_OPTIONS: JsonObject = { unrepresentable: 'any', override: adjustKeywords };

function adjustKeywords({ zodSchema, jsonSchema }: OverrideContext): void {
  const { type, coerce } = zodSchema._zod.def;
  if (type === 'date') Object.assign(jsonSchema, buildDate(coerce));
  // Zod adds these limits to every integer. They cost tokens and carry no information.
  if (jsonSchema.minimum === Number.MIN_SAFE_INTEGER) delete jsonSchema.minimum;
  if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum;
}

/** Converts `schema` with the bundled converter. */
export function convertZod4(schema: object): JsonObject {
  const { root, annotations } = prepareSchema(schema as Zod4Schema);
  const keywordOrders = new Map<Zod4Schema | undefined, string[]>();
  const override = (context: OverrideContext) => {
    const { zodSchema, jsonSchema } = context;
    const { def } = zodSchema._zod;
    adjustKeywords(context);
    removeRedundantKeywords(context);
    keywordOrders.set(zodSchema, sortKeywords(jsonSchema, keywordOrders.get(def.innerType ?? def.in)));
  };
  const options = { ...ZOD4_OPTIONS, target: 'draft-2020-12', io: 'input', metadata: annotations, override };
  return normalizeSchema(loadConverter('zod').toJSONSchema(root as unknown as $ZodType, options as object));
}

/**
 * Copies `schema` with guarded lazy getters and defaults, since the converter calls them with no guard against an
 * exception or infinite recursion. `annotations` has the title and description of each copy.
 */
function prepareSchema(schema: Zod4Schema): { root: Zod4Schema; annotations: Map<Zod4Schema, JsonObject> } {
  const { $ZodUnknown, clone, globalRegistry } = loadConverter('zod');
  const copies = new Map<Zod4Schema, Zod4Schema>();
  const annotations = new Map<Zod4Schema, JsonObject>();

  function copySchema(original: Zod4Schema, path: LazyPath): Zod4Schema {
    if (copies.has(original)) return copies.get(original)!;
    const typed = original as unknown as $ZodType;
    const copy = clone(typed, copyDefinition(original, path) as $ZodTypeDef) as unknown as Zod4Schema;
    copies.set(original, copy);
    // Early releases have a registry for each copy of Zod, which only `meta()` reads.
    annotations.set(copy, addAnnotations({}, original.meta?.() ?? globalRegistry.get(typed)));
    return copy;
  }

  function copyDefinition({ _zod: { def } }: Zod4Schema, path: LazyPath): object {
    const copyValue = (value: unknown): unknown =>
      Array.isArray(value) ? value.map(copyValue) : isSchema(value) ? copySchema(value, path) : value;
    const copyField = (key: string): unknown => {
      if (key === 'defaultValue') {
        const value = readStableDefault(() => def.defaultValue);
        return value === undefined ? OMITTED_DEFAULT : value;
      }
      if (key === 'checks') return def.checks?.filter(isRepresentableCheck);
      if (key !== 'getter') return copyValue(def[key as keyof typeof def]);
      return () => {
        const resolved = resolveLazySchema(def.getter!, path);
        return resolved ? copySchema(resolved.target, resolved.path) : new $ZodUnknown({ type: 'unknown' });
      };
    };
    // A key with a leading underscore is a cache, such as the target of a lazy schema.
    const keys = Object.keys(def).filter((key) => key !== 'shape' && !key.startsWith('_'));
    const fields = Object.fromEntries(keys.map((key) => [key, copyField(key)]));
    if (!def.shape) return fields;
    // A shape may contain its own schema, so its properties are copied on access.
    const descriptors = mapValues(def.shape, (property) => ({ enumerable: true, get: () => copyValue(property) }));
    return { ...fields, shape: Object.defineProperties({}, descriptors as PropertyDescriptorMap) };
  }

  return { root: copySchema(schema, []), annotations };
}

function isSchema(value: unknown): value is Zod4Schema {
  return typeof value === 'object' && value !== null && '_zod' in value;
}

function isRepresentableCheck({ _zod: { def } }: Zod4Schema): boolean {
  return !def.pattern || isValidPattern(def.pattern);
}

function removeRedundantKeywords({ zodSchema, jsonSchema }: OverrideContext): void {
  const { type } = zodSchema._zod.def;
  if (type === 'string' && STANDARD_FORMAT.test(String(jsonSchema.format))) delete jsonSchema.pattern;
  if (jsonSchema.default === OMITTED_DEFAULT) delete jsonSchema.default;
  if (type === 'readonly') delete jsonSchema.readOnly;
}

/** Reorders the keys of `json` in place and returns them. A wrapper's keys follow `innerOrder`, those of its inner type. */
function sortKeywords(json: JsonObject, innerOrder: string[] = []): string[] {
  const keywords = Object.keys(json);
  const order = new Set([
    ...innerOrder,
    'type',
    ...keywords.filter((keyword) => !CONSTRAINT_KEYWORDS.includes(keyword)),
    ...CONSTRAINT_KEYWORDS,
  ]);
  const sortedKeywords = [...order].filter((keyword) => keyword in json);
  const values = { ...json };
  for (const keyword of keywords) delete json[keyword];
  for (const keyword of sortedKeywords) json[keyword] = values[keyword];
  return sortedKeywords;
}
