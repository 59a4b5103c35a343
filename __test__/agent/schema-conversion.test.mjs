import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { type } from 'arktype';
import { tool } from 'coderun-agent';
import * as v from 'valibot';
import { z as z4 } from 'zod';
import * as mini from 'zod/mini';
import { z as z3 } from 'zod3';
import { z as earlyZ4 } from 'zod3/v4';

const convertSchema = (parameters) =>
  tool({ name: 'probe', description: 'A probe', parameters, execute: () => '' }).parameters;

const STRING_SCHEMA = { type: 'string' };
const NUMBER_SCHEMA = { type: 'number' };
const createObjectSchema = (properties, required = Object.keys(properties)) => ({
  type: 'object',
  properties,
  ...(required.length > 0 && { required }),
});

/** Each case is a field's schema, its JSON Schema, and whether the field is optional. */
function testFields(createObject, cases) {
  for (const [name, [schema, expected, isOptional]] of Object.entries(cases)) {
    test(name, () => {
      assert.deepEqual(
        convertSchema(createObject({ field: schema })),
        createObjectSchema({ field: expected }, isOptional ? [] : ['field']),
      );
    });
  }
}

function assertRecursiveSchema(json) {
  assert.equal(json.type, 'object');
  const { $ref } = json.properties.children.items;
  const target = $ref === '#' ? json : json.$defs[$ref.replace('#/$defs/', '')];
  assert.deepEqual(target.properties.children.items, { $ref });
}

const Level = { 0: 'Low', 1: 'High', Low: 0, High: 1 };

for (const [library, z] of Object.entries({ 'Zod 3': z3, 'Zod 4 without its own exporter': earlyZ4 })) {
  describe(library, () => {
    const objectSchema = z.object({ a: z.string() });
    const createTaggedSchema = (tag) => z.object({ tag: z.literal(tag) });
    const createTaggedJsonSchema = (tag) => createObjectSchema({ tag: { ...STRING_SCHEMA, const: tag } });
    testFields(z.object, {
      'string bounds': [z.string().min(3).min(1).max(9), { ...STRING_SCHEMA, minLength: 3, maxLength: 9 }],
      format: [z.string().url(), { ...STRING_SCHEMA, format: 'uri' }],
      patterns: [
        z.string().regex(/a+/).regex(/b/),
        z === z3
          ? { ...STRING_SCHEMA, pattern: 'a+', allOf: [{ pattern: 'b' }] }
          : { ...STRING_SCHEMA, allOf: [{ pattern: 'a+' }, { pattern: 'b' }] },
      ],
      'a pattern with flags is omitted': [z.string().regex(/a/i), STRING_SCHEMA],
      'number bounds': [
        z.number().int().gt(0).max(8).multipleOf(2),
        { type: 'integer', exclusiveMinimum: 0, maximum: 8, multipleOf: 2 },
      ],
      description: [z.string().describe('Why').optional(), { ...STRING_SCHEMA, description: 'Why' }, true],
      default: [z.number().default(5), { ...NUMBER_SCHEMA, default: 5 }, true],
      'a non-deterministic default': [z.number().default(Math.random), NUMBER_SCHEMA, true],
      'a default that is not JSON': [z.bigint().default(1n), {}, true],
      nullable: [z.string().nullable(), { anyOf: [STRING_SCHEMA, { type: 'null' }] }],
      'optional inside nullable': [
        z.string().optional().nullable(),
        { anyOf: [STRING_SCHEMA, { type: 'null' }] },
        true,
      ],
      enum: [z.enum(['a', 'b']), { ...STRING_SCHEMA, enum: ['a', 'b'] }],
      'numeric enum': [z.nativeEnum(Level), { ...NUMBER_SCHEMA, enum: [0, 1] }],
      strict: [objectSchema.strict(), { ...createObjectSchema({ a: STRING_SCHEMA }), additionalProperties: false }],
      catchall: [
        objectSchema.catchall(z.number()),
        { ...createObjectSchema({ a: STRING_SCHEMA }), additionalProperties: NUMBER_SCHEMA },
      ],
      'discriminated union': [
        z.discriminatedUnion('tag', [createTaggedSchema('x'), createTaggedSchema('y')]),
        { anyOf: [createTaggedJsonSchema('x'), createTaggedJsonSchema('y')] },
      ],
      intersection: [
        objectSchema.and(z.object({ b: z.number().optional() })),
        createObjectSchema({ a: STRING_SCHEMA, b: NUMBER_SCHEMA }, ['a']),
      ],
      'overlapping intersection': [
        objectSchema.and(objectSchema),
        z === z3
          ? { allOf: [createObjectSchema({ a: STRING_SCHEMA }), createObjectSchema({ a: STRING_SCHEMA })] }
          : createObjectSchema({ a: STRING_SCHEMA }),
      ],
      array: [z.array(z.string()).length(2), { type: 'array', items: STRING_SCHEMA, minItems: 2, maxItems: 2 }],
      tuple: [z.tuple([z.string()]), { type: 'array', prefixItems: [STRING_SCHEMA], minItems: 1, maxItems: 1 }],
      record: [z.record(z.string(), z.number()), { type: 'object', additionalProperties: NUMBER_SCHEMA }],
      'the input of a pipe': [z.string().transform(Number).pipe(z.number().min(1)), STRING_SCHEMA],
      preprocess: [z.preprocess(Number, z.number()), NUMBER_SCHEMA],
      'async refinement': [z.string().refine(async () => true), STRING_SCHEMA],
      'coerced date': [z.coerce.date(), { ...STRING_SCHEMA, format: 'date-time' }],
      map: [z.map(z.string(), z.string()), {}],
    });

    test('recursion', () => {
      const lazyRootSchema = z.lazy(() => z.object({ children: z.array(lazyRootSchema) }));
      const lazyItemSchema = z.object({ children: z.array(z.lazy(() => lazyItemSchema)) });
      assertRecursiveSchema(convertSchema(lazyRootSchema));
      assertRecursiveSchema(convertSchema(lazyItemSchema));
    });

    test('recursion through a factory terminates', () => {
      const createNodeSchema = () =>
        z.object({ left: z.lazy(() => createNodeSchema()), right: z.lazy(() => createNodeSchema()) });
      assert.ok(JSON.stringify(convertSchema(createNodeSchema())).length < 20_000);
    });

    test('a union of objects is an object at the root', () => {
      assert.equal(convertSchema(z.union([createTaggedSchema('x'), createTaggedSchema('y')])).type, 'object');
    });
  });
}

describe('Zod 4', () => {
  testFields(z4.object, {
    default: [z4.string().default('a').describe('Why'), { ...STRING_SCHEMA, default: 'a', description: 'Why' }, true],
    'no implied integer limits': [z4.int().min(1), { type: 'integer', minimum: 1 }],
    'the input of a transform': [z4.string().transform(Number), STRING_SCHEMA],
    'coerced date': [z4.coerce.date(), { ...STRING_SCHEMA, format: 'date-time' }],
    'a default that is not JSON': [z4.bigint().default(1n), {}, true],
  });

  test('recursion', () => {
    const tree = z4.object({ children: z4.array(z4.lazy(() => tree)) });
    assertRecursiveSchema(convertSchema(tree));
  });
});

describe('zod/mini', () => {
  testFields(mini.object, {
    checks: [
      mini.string().check(mini.minLength(2), mini.describe('Why')),
      { ...STRING_SCHEMA, minLength: 2, description: 'Why' },
    ],
    format: [mini.email(), { ...STRING_SCHEMA, format: 'email' }],
    integer: [mini.int().check(mini.lt(5)), { type: 'integer', exclusiveMaximum: 5 }],
    default: [mini.prefault(mini.number(), 1), { ...NUMBER_SCHEMA, default: 1 }, true],
  });

  test('recursion through a getter', () => {
    const tree = mini.object({
      get children() {
        return mini.array(tree);
      },
    });
    assertRecursiveSchema(convertSchema(tree));
  });
});

describe('Valibot', () => {
  const entries = { a: v.string() };
  testFields(v.object, {
    'nested pipes': [
      v.pipe(v.pipe(v.string(), v.nonEmpty()), v.trim(), v.email()),
      { ...STRING_SCHEMA, minLength: 1, format: 'email' },
    ],
    prefix: [v.pipe(v.string(), v.startsWith('a.')), { ...STRING_SCHEMA, pattern: '^a\\.' }],
    'number bounds': [
      v.pipe(v.number(), v.integer(), v.gtValue(0), v.maxValue(9)),
      { type: 'integer', exclusiveMinimum: 0, maximum: 9 },
    ],
    'checks after a transform are omitted': [
      v.pipe(v.string(), v.transform(JSON.parse), v.minLength(3), v.description('Why')),
      { ...STRING_SCHEMA, description: 'Why' },
    ],
    default: [v.optional(v.number(), 5), { ...NUMBER_SCHEMA, default: 5 }, true],
    'a computed default is not called': [v.optional(v.number(), assert.fail), NUMBER_SCHEMA, true],
    nullish: [v.nullish(v.string()), { anyOf: [STRING_SCHEMA, { type: 'null' }] }, true],
    'non-nullish': [v.nonNullish(v.nullish(v.string())), STRING_SCHEMA],
    fallback: [v.fallback(v.string(), ''), STRING_SCHEMA, true],
    picklist: [v.picklist(['a', 1]), { enum: ['a', 1] }],
    enum: [v.enum(Level), { ...NUMBER_SCHEMA, enum: [0, 1] }],
    strict: [v.strictObject(entries), { ...createObjectSchema({ a: STRING_SCHEMA }), additionalProperties: false }],
    rest: [
      v.objectWithRest(entries, v.number()),
      { ...createObjectSchema({ a: STRING_SCHEMA }), additionalProperties: NUMBER_SCHEMA },
    ],
    variant: [
      v.variant('tag', [v.object({ tag: v.literal(1) })]),
      { anyOf: [createObjectSchema({ tag: { ...NUMBER_SCHEMA, const: 1 } })] },
    ],
    intersect: [
      v.intersect([v.object(entries), v.object({ b: v.number() })]),
      createObjectSchema({ a: STRING_SCHEMA, b: NUMBER_SCHEMA }),
    ],
    array: [
      v.pipe(v.array(v.string()), v.maxLength(2), v.includes('a')),
      { type: 'array', items: STRING_SCHEMA, maxItems: 2 },
    ],
    tuple: [
      v.tupleWithRest([v.string()], v.number()),
      { type: 'array', prefixItems: [STRING_SCHEMA], items: NUMBER_SCHEMA, minItems: 1 },
    ],
    record: [
      v.record(v.picklist(['a', 'b']), v.number()),
      { type: 'object', propertyNames: { ...STRING_SCHEMA, enum: ['a', 'b'] }, additionalProperties: NUMBER_SCHEMA },
    ],
    'lazy on the input': [v.lazy((input) => (input.a ? v.string() : v.number())), {}],
  });

  test('async schemas', () => {
    const name = v.pipeAsync(
      v.string(),
      v.checkAsync(async () => true),
    );
    const schema = v.objectAsync({ name: v.optionalAsync(name), later: v.lazyAsync(async () => name) });
    assert.deepEqual(convertSchema(schema), createObjectSchema({ name: STRING_SCHEMA, later: {} }, ['later']));
  });

  test('recursion', () => {
    const tree = v.object({ children: v.array(v.lazy(() => tree)) });
    assertRecursiveSchema(convertSchema(tree));
  });
});

describe('ArkType', () => {
  testFields(type, {
    default: ['number = 5', { ...NUMBER_SCHEMA, default: 5 }, true],
    narrow: [type('string').narrow((text) => text !== 'no'), STRING_SCHEMA],
    'the input of a morph': [type('string').pipe(Number), STRING_SCHEMA],
    date: ['Date', {}],
    'a default that is not JSON': [['bigint', '=', 1n], {}, true],
  });

  test('recursion', () => assertRecursiveSchema(convertSchema(type.module({ tree: { children: 'tree[]' } }).tree)));
});

describe('other libraries', () => {
  const createStandardSchema = (extra) => ({
    '~standard': { version: 1, vendor: 'acme', validate: (value) => ({ value }), ...extra },
  });

  test('Standard JSON Schema is used, without $schema', () => {
    const convertInput = ({ target }) => ({ $schema: target, ...createObjectSchema({ a: STRING_SCHEMA }) });
    assert.deepEqual(
      convertSchema(createStandardSchema({ jsonSchema: { input: convertInput } })),
      createObjectSchema({ a: STRING_SCHEMA }),
    );
  });

  test('without Standard JSON Schema, the error names the vendor and the fix', () => {
    assert.throws(() => convertSchema(createStandardSchema()), /acme.*pass a JSON Schema object/);
  });
});
