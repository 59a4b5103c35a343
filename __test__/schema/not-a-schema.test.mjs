// A value that is neither a Standard Schema nor JSON data must not pass as a JSON Schema that accepts every input.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { runInNewContext } from 'node:vm';
import { Type as LegacyType } from '@sinclair/typebox';
import { jsonSchema, zodSchema } from 'ai';
import { type } from 'arktype';
import { ConfigError, createAgent, createRuntime, tool } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { Type } from 'typebox';
import * as v from 'valibot';
import { z } from 'zod';

const AMOUNT_SCHEMA = { type: 'number', maximum: 100 };
const createObjectSchema = (usd) => ({ type: 'object', properties: { usd }, required: ['usd'] });
const REFUND_SCHEMA = createObjectSchema(AMOUNT_SCHEMA);
const execute = () => 'refunded';

class ObjectValidator {
  type = 'object';
}

const circularSchema = createObjectSchema(AMOUNT_SCHEMA);
circularSchema.properties.next = circularSchema;

/** Each case has the value, the path of its invalid part, and a pattern for the description and the fix. */
const INVALID_SCHEMAS = {
  'jsonSchema() of the AI SDK': [jsonSchema(REFUND_SCHEMA), '', /vercel\.ai\.schema.*Pass its `jsonSchema` property/],
  'zodSchema() of the AI SDK': [zodSchema(z.object({})), '', /Pass its `jsonSchema` property/],
  'a nested wrapper': [createObjectSchema(jsonSchema(AMOUNT_SCHEMA)), '.properties.usd', /a wrapper/],
  'a class instance': [new ObjectValidator(), '', /an instance of ObjectValidator\. Convert it/],
  'inherited keywords': [Object.create(REFUND_SCHEMA), '', /custom prototype/],
  'a module namespace': [await import('data:text/javascript,export default {}'), '', /an instance of Module/],
  'a promise': [Promise.resolve(REFUND_SCHEMA), '', /a promise\. Await it/],
  'a lazy schema': [() => REFUND_SCHEMA, '', /a function\. Call it/],
  'a method': [{ type: 'object', validate: () => true }, '.validate', /a function/],
  'a getter': [Object.defineProperty({}, 'type', { enumerable: true, get: assert.fail }), '.type', /a getter/],
  'a bare Zod shape': [{ usd: z.number() }, '.usd', /a nested zod schema.*z\.object\(\)/],
  'a nested Zod schema': [createObjectSchema({ items: z.number() }), '.properties.usd.items', /a nested zod schema/],
  'a nested Valibot schema': [{ anyOf: [REFUND_SCHEMA, v.object({})] }, '.anyOf[1]', /a nested valibot schema/],
  'a nested ArkType schema': [{ $defs: { 'a b': type('number') } }, '.$defs["a b"]', /a nested arktype schema/],
  'a RegExp': [createObjectSchema({ pattern: /a/ }), '.properties.usd.pattern', /an instance of RegExp/],
  'a Map': [{ type: 'object', properties: new Map() }, '.properties', /an instance of Map/],
  'a bigint': [createObjectSchema({ maximum: 1n }), '.properties.usd.maximum', /a bigint/],
  NaN: [createObjectSchema({ const: NaN }), '.properties.usd.const', /is NaN/],
  'an undefined item': [createObjectSchema({ enum: [1, undefined] }), '.properties.usd.enum[1]', /is undefined/],
  'a circular reference': [circularSchema, '.properties.next', /circular.*\$ref/],
};

const createScriptedAgent = (config) => createAgent({ provider: scriptedModel(['{}']), ...config });
const createAgentWithTools = (...tools) => createScriptedAgent({ tools, executeTool: execute });

async function runRequest(request) {
  const provider = scriptedModel(['{}']);
  const runtime = await createRuntime({ database: ':memory:', principal: { tenantId: 'acme' }, provider });
  try {
    await runtime.agent.run({ input: 'Refund.', ...request });
  } finally {
    await runtime.close();
  }
}

/** Each entry point has the option that the error names, and a function that passes a schema to it. */
const ENTRY_POINTS = {
  'tool()': ['parameters', (parameters) => tool({ name: 'refund', parameters, execute })],
  'a flat definition': ['parameters', (inputSchema) => createAgentWithTools({ name: 'refund', inputSchema })],
  'a suite': [
    'parameters',
    (parameters) =>
      createAgentWithTools({
        getDefinitions: () => [{ function: { name: 'refund', parameters } }],
        executeTool: execute,
      }),
  ],
  'createAgent()': ['outputSchema', (outputSchema) => createScriptedAgent({ outputSchema })],
  'agent.run()': ['outputSchema', (outputSchema) => createScriptedAgent().run('Refund.', { outputSchema })],
  "a runtime request's tools": ['parameters', (parameters) => runRequest({ tools: [{ name: 'refund', parameters }] })],
  "a runtime request's outputSchema": ['outputSchema', (outputSchema) => runRequest({ outputSchema })],
};

for (const [entryPoint, [optionName, passSchema]] of Object.entries(ENTRY_POINTS)) {
  describe(entryPoint, () => {
    for (const [name, [schema, path, expectedMessage]] of Object.entries(INVALID_SCHEMAS)) {
      test(`rejects ${name}`, () =>
        assert.rejects(
          async () => passSchema(schema),
          (error) => {
            assert.ok(error instanceof ConfigError, error);
            assert.ok(error.message.includes(`\`${optionName}${path}\` is `), error.message);
            assert.match(error.message, expectedMessage);
            return true;
          },
        ));
    }
  });
}

const FIELD_MAP = { usd: AMOUNT_SCHEMA };

/** Plain JSON whose keys are not keywords. Each case has the value and the JSON pointer of the misplaced key. */
const MISPLACED_KEYS = {
  'a map of fields': [FIELD_MAP, '/usd'],
  'a map of type names': [{ usd: 'number' }, '/usd'],
  'fields beside `type`': [{ type: 'object', ...FIELD_MAP }, '/usd'],
  'fields beside annotations': [{ type: 'object', title: 'Refund', description: 'A refund', ...FIELD_MAP }, '/usd'],
  'a misspelled `properties`': [{ type: 'object', propertes: FIELD_MAP }, '/propertes'],
  'a response format wrapper': [{ schema: REFUND_SCHEMA, name: 'refund', strict: true }, '/schema'],
  'a serialized AI SDK wrapper': [{ jsonSchema: REFUND_SCHEMA }, '/jsonSchema'],
  'a map of fields under `properties`': [createObjectSchema({ net: AMOUNT_SCHEMA }), '/properties/usd/net'],
  'a map of fields under `items`': [
    createObjectSchema({ type: 'array', items: FIELD_MAP }),
    '/properties/usd/items/usd',
  ],
};

function assertMisplacedKeyError(error, pointer) {
  assert.ok(error instanceof ConfigError, error);
  assert.ok(error.message.includes(`\`${pointer}\` is not a keyword`), error.message);
  return true;
}

for (const [description, [schema, pointer]] of Object.entries(MISPLACED_KEYS)) {
  for (const [entryPoint, [, passSchema]] of Object.entries(ENTRY_POINTS)) {
    test(`${entryPoint} rejects ${description}`, async () => {
      await assert.rejects(
        async () => passSchema(schema),
        (error) => assertMisplacedKeyError(error, pointer),
      );
    });
  }
}

for (const [description, parameters, pointer] of [
  ['fields beside `required`', { type: 'object', ...FIELD_MAP, required: ['usd'] }, '/usd'],
  ['a map of fields of which one is named `items`', { items: { type: 'array' }, ...FIELD_MAP }, '/usd'],
  ['a map of fields under `anyOf`', { type: 'object', anyOf: [FIELD_MAP, REFUND_SCHEMA] }, '/anyOf/0/usd'],
  [
    'a map of fields under `$defs`',
    { ...createObjectSchema({ $ref: '#/$defs/price' }), $defs: { price: FIELD_MAP } },
    '/$defs/price/usd',
  ],
]) {
  test(`tool() rejects ${description}`, () => {
    assert.throws(
      () => tool({ name: 'refund', parameters, execute }),
      (error) => assertMisplacedKeyError(error, pointer),
    );
  });
}

for (const [description, outputSchema] of Object.entries({
  'an empty schema': {},
  'a schema with only `type`': { type: 'object' },
  'a schema with only annotations': { title: 'Any', description: 'Any value', default: { a: {} }, examples: [{}] },
  'a schema with only `$schema` and an extension': {
    $schema: 'https://json-schema.org/draft/2020-12/schema',
    'x-form': { order: 1 },
  },
})) {
  test(`${description} is valid, and accepts any object`, async () => {
    const result = await createScriptedAgent({ provider: scriptedModel(['{"usd":5000}']), outputSchema }).run('Go.');
    assert.deepEqual(result.structuredOutput, { usd: 5000 });
  });
}

test('excessive nesting is a ConfigError, not a stack overflow', () => {
  let parameters = REFUND_SCHEMA;
  for (let depth = 0; depth < 50_000; depth++) parameters = { not: parameters };
  assert.throws(() => tool({ name: 'refund', parameters, execute }), { name: 'ConfigError', message: /levels deep/ });
});

const createTypeBoxSchema = (builder) =>
  builder.Object({ usd: builder.Number({ maximum: 100 }), note: builder.Optional(builder.Readonly(builder.String())) });

const VALID_SCHEMAS = {
  'TypeBox 0.34': createTypeBoxSchema(LegacyType),
  'TypeBox 1': createTypeBoxSchema(Type),
  "the `jsonSchema` property of the AI SDK's wrapper": jsonSchema(REFUND_SCHEMA).jsonSchema,
  'a nested result of z.toJSONSchema()': createObjectSchema(z.toJSONSchema(z.number().max(100))),
  'an object from another realm': runInNewContext(`(${JSON.stringify(REFUND_SCHEMA)})`),
  'an object without a prototype': Object.assign(Object.create(null), REFUND_SCHEMA),
  'a schema with vendor keywords': {
    ...REFUND_SCHEMA,
    propertyOrdering: ['usd'],
    errorMessage: { required: 'Missing' },
  },
  'a schema with OpenAPI annotations': {
    ...REFUND_SCHEMA,
    properties: {
      usd: AMOUNT_SCHEMA,
      extra: { type: 'object', nullable: true, example: { a: {} }, xml: { name: 'e' } },
    },
  },
  'a schema with Zod metadata': z.toJSONSchema(
    z.object({
      usd: z.number().max(100),
      note: z
        .string()
        .meta({ widget: { rows: 3 } })
        .optional(),
    }),
  ),
  'a schema with properties named like keywords': {
    ...REFUND_SCHEMA,
    properties: {
      usd: AMOUNT_SCHEMA,
      type: { type: 'string' },
      properties: { type: 'object' },
      items: {},
      required: true,
    },
  },
  'a schema with objects in `const` and `enum`': {
    ...REFUND_SCHEMA,
    properties: { usd: AMOUNT_SCHEMA, first: { const: FIELD_MAP }, second: { enum: [FIELD_MAP] } },
  },
  'a schema with `$ref` at the root': {
    type: 'object',
    $ref: '#/definitions/refund',
    definitions: { refund: REFUND_SCHEMA },
  },
  'an undefined keyword': { ...REFUND_SCHEMA, description: undefined },
  'a subschema that is used twice': { ...REFUND_SCHEMA, properties: { usd: AMOUNT_SCHEMA, fee: AMOUNT_SCHEMA } },
  'properties named like JavaScript protocols': {
    ...REFUND_SCHEMA,
    properties: { usd: AMOUNT_SCHEMA, constructor: {}, jsonSchema: {} },
  },
};

for (const [name, parameters] of Object.entries(VALID_SCHEMAS)) {
  test(`${name} validates arguments`, async () => {
    const toolCalls = [5000, 50].map((usd) => ({ name: 'refund', args: { usd } }));
    const provider = scriptedModel([{ toolCalls }, 'Done.']);
    const agent = createAgent({ provider, tools: [tool({ name: 'refund', parameters, execute })] });
    const result = await agent.run('Refund.');
    assert.deepEqual(
      result.toolCalls.map(({ output }) => output.success),
      [false, true],
    );
  });
}
