// Serializes a schema for the core. A Standard Schema stays in JavaScript, and the core validates through a callback.
import { registerCallback, type Call, type Callbacks } from '../native/task.ts';
import { ConfigError } from '../errors.ts';
import { toJson } from '../json.ts';
import { isStandardSchema, toJsonSchema, validate } from './standard.ts';
import type { JsonSchema, Schema, StandardSchema } from '../types/schema.ts';

const jsonByStandardSchema = new WeakMap<StandardSchema, JsonSchema>();
/** A copy of a tool has only the JSON Schema, and must still validate with the Standard Schema. */
const standardSchemaByJson = new WeakMap<JsonSchema, StandardSchema>();

export function getJsonSchema(schema: Schema): JsonSchema {
  if (!isStandardSchema(schema)) return schema;
  let json = jsonByStandardSchema.get(schema);
  if (json) return json;
  try {
    json = toJsonSchema(schema);
  } catch (cause) {
    throw new ConfigError((cause as Error).message, { cause });
  }
  jsonByStandardSchema.set(schema, json);
  standardSchemaByJson.set(json, schema);
  return json;
}

export function serializeSchema(schema: Schema, callbacks: Callbacks): object {
  const json = getJsonSchema(schema);
  const standardSchema = standardSchemaByJson.get(json);
  if (!standardSchema) return { json };
  const validateValue = async ({ key, value }: { key: string; value: unknown }, { task }: Call) => {
    const outcome = await validate(standardSchema, value);
    if ('issues' in outcome) return { Err: outcome.issues };
    task.parsedValues.set(key, outcome.value);
    return { Ok: JSON.parse(toJson(outcome.value)) };
  };
  return { json, validate: registerCallback(callbacks, validateValue) };
}
