// Builders of JSON Schema keywords. Replay hashes a tool's serialized schema, so the order of keys is a stored format.

export type JsonObject = Record<string, unknown>;

/** Returns a copy of `json` with the `title` and `description` of `metadata`. */
export function addAnnotations(json: JsonObject, metadata: JsonObject | undefined): JsonObject {
  const annotated = { ...json };
  for (const key of ['title', 'description']) if (typeof metadata?.[key] === 'string') annotated[key] = metadata[key];
  return annotated;
}

/** Returns `const` or `enum` for the JSON primitives among `candidates`, with `type` if they share one. */
export function buildLiterals(candidates: readonly unknown[]): JsonObject {
  const values = candidates.filter((value) => value === null || /^(string|number|boolean)$/.test(typeof value));
  const [type, secondType] = new Set(values.map((value) => (value === null ? 'null' : typeof value)));
  if (!type) return {};
  return { ...(!secondType && { type }), ...(values.length > 1 ? { enum: values } : { const: values[0] }) };
}

/** Merges object schemas with distinct properties, since some providers reject `allOf`. */
export function buildIntersection(members: JsonObject[]): JsonObject {
  const entries = members.flatMap((member) => Object.entries(member.properties ?? {}));
  const properties = Object.fromEntries(entries);
  const areObjects = members.every((member) => member.properties && !member.additionalProperties);
  if (!areObjects || entries.length !== Object.keys(properties).length) return { allOf: members };
  const required = members.flatMap((member) => (member.required as string[] | undefined) ?? []);
  return { type: 'object', properties, ...(required.length > 0 && { required }) };
}

/** JSON has no date type, so only a schema that coerces its input can accept a date. */
export function buildDate(coercesInput: boolean | undefined): JsonObject {
  return coercesInput ? { type: 'string', format: 'date-time' } : {};
}

/** `pattern` has no flags, and dropping one of these would reject valid strings. */
export function isValidPattern(regex: RegExp): boolean {
  return !/[imsv]/.test(regex.flags);
}

/** Providers require `type: "object"` at the root of `parameters`, and do not resolve `$ref` or a union to find it. */
export function flattenRoot(json: JsonObject): JsonObject {
  const { $ref, ...siblings } = json;
  const name = typeof $ref === 'string' && /^#\/\$defs\/(.+)/.exec($ref)?.[1];
  const target = name && (json.$defs as Record<string, JsonObject> | undefined)?.[name];
  const root = target ? { ...target, ...siblings } : json;
  const members = (root.anyOf ?? root.oneOf ?? root.allOf) as JsonObject[] | undefined;
  return members?.length && members.every((member) => member.type === 'object') ? { type: 'object', ...root } : root;
}

/**
 * Rewrites the output of a bundled converter to the form of the builders above, which is the form that stored records
 * hash. Removes keywords that constrain nothing.
 */
export function normalizeSchema(schema: JsonObject): JsonObject {
  const json = mapSubschemas('type' in schema ? { type: schema.type, ...schema } : schema, normalizeSchema);
  const entries = Object.keys(json).flatMap((keyword) => Object.entries(normalizeKeyword(json, keyword)));
  return Object.fromEntries(entries);
}

/** Returns the keywords that replace `keyword` in `json`. */
function normalizeKeyword(json: JsonObject, keyword: string): JsonObject {
  const value = json[keyword];
  if (keyword === 'enum') return buildLiterals(value as unknown[]);
  if (keyword === 'const' && !json.type) return buildLiterals([value]);
  if (keyword === 'type' && Array.isArray(value)) return json.enum ? {} : { anyOf: value.map((type) => ({ type })) };
  if ((keyword === 'required' || keyword === 'anyOf') && (value as unknown[]).length === 0) return {};
  if (keyword === 'items' && value === false) return 'maxItems' in json ? {} : { maxItems: json.minItems };
  if (keyword === 'propertyNames' && JSON.stringify(value) === '{"type":"string"}') return {};
  if (keyword === 'allOf') return buildIntersection(value as JsonObject[]);
  if (keyword === 'oneOf') return { anyOf: value };
  if (keyword === 'anyOf') {
    const [inner, last, extra] = value as JsonObject[];
    if (inner && last?.type === 'null' && !extra) return buildNullable(inner);
  }
  return { [keyword]: value };
}

/** Moves the description of `inner` out of the union, where it describes the property. */
export function buildNullable({ description, ...inner }: JsonObject): JsonObject {
  return addAnnotations({ anyOf: [inner, { type: 'null' }] }, { description });
}

function mapSubschemas(schema: JsonObject, mapSchema: (subschema: JsonObject) => JsonObject): JsonObject {
  const mapValue = (value: unknown): unknown =>
    Array.isArray(value) ? value.map(mapValue) : typeof value === 'object' ? mapSchema(value as JsonObject) : value;
  return mapValues(schema, (value, keyword) => {
    if (/^(properties|\$defs)$/.test(keyword)) return mapValues(value as JsonObject, mapValue);
    return /^(items|prefixItems|additionalProperties|propertyNames|(all|any|one)Of)$/.test(keyword)
      ? mapValue(value)
      : value;
  });
}

export function mapValues<Value>(
  object: Record<string, Value>,
  mapValue: (value: Value, key: string) => unknown,
): JsonObject {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, mapValue(value, key)]));
}
