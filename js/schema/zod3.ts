// Converts a Zod 3 schema by reading its definition. Zod 3 has no converter, and zod-to-json-schema is unmaintained.
import {
  addAnnotations,
  buildDate,
  buildIntersection,
  buildLiterals,
  buildNullable,
  isValidPattern,
  type JsonObject,
} from './keywords.ts';
import { readStableDefault, resolveLazySchema, type LazyPath } from './user-functions.ts';

interface Check {
  kind: string;
  value?: unknown;
  inclusive?: boolean;
  regex?: RegExp;
  version?: string;
}

type ChildField = 'innerType' | 'type' | 'schema' | 'in' | 'left' | 'right' | 'keyType' | 'valueType' | 'catchall';

/** The fields of all Zod 3 definitions. `typeName` determines which are present. */
interface Definition
  extends Record<ChildField, Zod3Schema>, Record<'minLength' | 'maxLength' | 'exactLength', { value: number } | null> {
  typeName: string;
  description?: string;
  checks: Check[];
  coerce?: boolean;
  value: unknown;
  values: JsonObject;
  items: Zod3Schema[];
  options: Zod3Schema[];
  rest: Zod3Schema | null;
  unknownKeys: string;
  shape(): Record<string, Zod3Schema>;
  getter: () => Zod3Schema;
  defaultValue: () => unknown;
}

interface Zod3Schema {
  _def: Definition;
}

type ConvertChild = (child: Zod3Schema) => JsonObject;

/** Marks the schema of an optional property. A symbol key survives spreading and is not serialized. */
const OPTIONAL = Symbol();

const FORMAT_BY_CHECK: Record<string, string> = {
  email: 'email',
  url: 'uri',
  uuid: 'uuid',
  ipv4: 'ipv4',
  ipv6: 'ipv6',
  datetime: 'date-time',
  date: 'date',
  duration: 'duration',
};

export function convertZod3(root: object): JsonObject {
  const $defs: Record<string, JsonObject> = {};
  const definitionNames = new Map<object, string>();
  const ancestors = new Set<object>();

  /** Returns the result of `buildSchema`, or a `$ref` to it if `key` is reached again while it runs. */
  function buildOrReference(key: object, buildSchema: () => JsonObject): JsonObject {
    if (ancestors.has(key) && !definitionNames.has(key)) definitionNames.set(key, `schema${definitionNames.size}`);
    if (!definitionNames.has(key)) {
      ancestors.add(key);
      const json = buildSchema();
      ancestors.delete(key);
      if (!definitionNames.has(key)) return json;
      $defs[definitionNames.get(key)!] = json;
    }
    const name = definitionNames.get(key)!;
    return markOptional({ $ref: `#/$defs/${name}` }, OPTIONAL in ($defs[name] ?? {}));
  }

  function convertLazy(getter: () => Zod3Schema, path: LazyPath): JsonObject {
    return buildOrReference(getter, () => {
      const resolved = resolveLazySchema(getter, path);
      return resolved ? convertSchema(resolved.target, resolved.path) : {};
    });
  }

  function convertSchema(schema: Zod3Schema, path: LazyPath): JsonObject {
    const definition = schema._def;
    return buildOrReference(schema, () => {
      const json =
        definition.typeName === 'ZodLazy'
          ? convertLazy(definition.getter, path)
          : convertDefinition(definition, (child) => convertSchema(child, path));
      return addAnnotations(json, { description: definition.description });
    });
  }

  const json = convertSchema(root as Zod3Schema, []);
  return definitionNames.size > 0 ? { ...json, $defs } : json;
}

function convertDefinition(definition: Definition, convertChild: ConvertChild): JsonObject {
  switch (definition.typeName) {
    case 'ZodString':
      return applyChecks({ type: 'string' }, definition.checks);
    case 'ZodNumber':
      return applyChecks({ type: 'number' }, definition.checks);
    case 'ZodBoolean':
      return { type: 'boolean' };
    case 'ZodNull':
      return { type: 'null' };
    case 'ZodDate':
      return buildDate(definition.coerce);
    case 'ZodLiteral':
      return buildLiterals([definition.value]);
    case 'ZodEnum':
    case 'ZodNativeEnum':
      return buildLiterals(getEnumValues(definition.values));
    case 'ZodObject':
      return convertObject(definition, convertChild);
    case 'ZodArray':
      return applyChecks({ type: 'array', items: convertChild(definition.type) }, [
        { kind: 'min', value: definition.minLength?.value },
        { kind: 'max', value: definition.maxLength?.value },
        { kind: 'length', value: definition.exactLength?.value },
      ]);
    case 'ZodTuple':
      return convertTuple(definition, convertChild);
    case 'ZodRecord':
      return buildRecord(convertChild(definition.keyType), convertChild(definition.valueType));
    case 'ZodUnion':
    case 'ZodDiscriminatedUnion':
      return buildUnion(definition.options.map(convertChild));
    case 'ZodIntersection':
      return buildIntersection([convertChild(definition.left), convertChild(definition.right)]);
    case 'ZodOptional':
    case 'ZodCatch':
      return markOptional(convertChild(definition.innerType));
    case 'ZodNullable': {
      const inner = convertChild(definition.innerType);
      return markOptional(buildNullable(inner), OPTIONAL in inner);
    }
    case 'ZodDefault':
      return markOptional(addDefault(convertChild(definition.innerType), readStableDefault(definition.defaultValue)));
    case 'ZodReadonly':
      return convertChild(definition.innerType);
    case 'ZodBranded':
      return convertChild(definition.type);
    case 'ZodEffects':
      return convertChild(definition.schema);
    case 'ZodPipeline':
      return convertChild(definition.in);
    default:
      return markOptional({}, /^Zod(Any|Unknown|Undefined|Void)$/.test(definition.typeName));
  }
}

function markOptional(json: JsonObject, isOptional = true): JsonObject {
  return isOptional ? { ...json, [OPTIONAL]: true } : json;
}

function addDefault(json: JsonObject, value: unknown): JsonObject {
  return value === undefined ? json : { ...json, default: value };
}

/** Returns the values of a TypeScript enum, without the reverse mappings of its numeric members. */
function getEnumValues(members: JsonObject): unknown[] {
  return Object.entries(members)
    .filter(([key, value]) => typeof value !== 'string' || members[value] !== Number(key))
    .map(([, value]) => value);
}

function convertObject(definition: Definition, convertChild: ConvertChild): JsonObject {
  const { catchall, unknownKeys } = definition;
  const unknownKeySchema = unknownKeys === 'strict' ? false : unknownKeys === 'passthrough' ? {} : undefined;
  const additionalProperties = catchall._def.typeName === 'ZodNever' ? unknownKeySchema : convertChild(catchall);
  const entries = Object.entries(definition.shape()).map(([key, child]) => [key, convertChild(child)] as const);
  const required = entries.filter(([, json]) => !(OPTIONAL in json)).map(([key]) => key);
  return {
    type: 'object',
    properties: Object.fromEntries(entries),
    required: required.length > 0 ? required : undefined,
    additionalProperties,
  };
}

function convertTuple({ items, rest }: Definition, convertChild: ConvertChild): JsonObject {
  return {
    type: 'array',
    prefixItems: items.length > 0 ? items.map(convertChild) : undefined,
    items: rest ? convertChild(rest) : undefined,
    // Zod 3 requires every item, even an optional one.
    minItems: items.length,
    maxItems: rest ? undefined : items.length,
  };
}

function buildRecord(key: JsonObject, value: JsonObject): JsonObject {
  const isKeyConstrained = key.type === 'string' && Object.keys(key).length > 1;
  return { type: 'object', propertyNames: isKeyConstrained ? key : undefined, additionalProperties: value };
}

function buildUnion(options: JsonObject[]): JsonObject {
  const isOptional = options.some((option) => OPTIONAL in option);
  return markOptional(options.length > 0 ? { anyOf: options } : {}, isOptional);
}

/** Adds the keywords of `checks` to `json`, and skips checks that JSON Schema cannot express. */
function applyChecks(json: JsonObject, checks: Check[]): JsonObject {
  for (const { kind, value, inclusive, regex, version = '' } of checks) {
    if (kind === 'min' || kind === 'length') addLimit(json, 'min', value, inclusive);
    if (kind === 'max' || kind === 'length') addLimit(json, 'max', value, inclusive);
    if (kind === 'int') json.type = 'integer';
    if (kind === 'multipleOf') json.multipleOf = value;
    if (kind === 'startsWith') addPattern(json, new RegExp(`^${escapePattern(value)}`));
    if (kind === 'endsWith') addPattern(json, new RegExp(`${escapePattern(value)}$`));
    if (kind === 'includes') addPattern(json, new RegExp(escapePattern(value)));
    if (regex) addPattern(json, regex);
    if (FORMAT_BY_CHECK[kind + version]) json.format = FORMAT_BY_CHECK[kind + version];
  }
  return json;
}

/** Limits a number, or the length of a string or array. Of two limits, the stricter one is kept. */
function addLimit(json: JsonObject, side: 'min' | 'max', limit: unknown, isInclusive = true): void {
  if (typeof limit !== 'number' || !Number.isFinite(limit)) return;
  const numberKeyword = isInclusive ? `${side}imum` : `exclusiveM${side.slice(1)}imum`;
  const keyword = json.type === 'string' ? `${side}Length` : json.type === 'array' ? `${side}Items` : numberKeyword;
  json[keyword] = Math[side === 'min' ? 'max' : 'min'](limit, (json[keyword] as number | undefined) ?? limit);
}

function addPattern(json: JsonObject, regex: RegExp): void {
  if (!isValidPattern(regex)) return;
  if (json.pattern) json.allOf = [...((json.allOf as JsonObject[] | undefined) ?? []), { pattern: regex.source }];
  else json.pattern = regex.source;
}

/** `RegExp.escape` also escapes a leading letter and punctuation as `\xNN`, which models read poorly. */
function escapePattern(text: unknown): string {
  return String(text).replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
}
