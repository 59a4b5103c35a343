// Tool schemas are converted for each protocol, and arguments are validated against the original.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ANTHROPIC_SETTINGS, PROTOCOLS, runConversation } from '../support/conversation.mjs';
import * as anthropic from '../support/anthropic.mjs';
import { connectMockServer } from '../support/mcp.mjs';
import { createCallReply, createSpyTool, runScriptedAgent } from '../support/scripted.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';
import { getToolSchemas, listSchemaViolations } from '../support/strict-providers.mjs';

const STRING = { type: 'string' };
const INTEGER = { type: 'integer' };
const DRAFT_4 = 'http://json-schema.org/draft-04/schema#';
const DRAFT_7 = 'http://json-schema.org/draft-07/schema#';
const createObjectSchema = (properties, keywords) => ({ type: 'object', properties, ...keywords });

/** Offers each of `inputSchemas` as an MCP tool, and returns the schemas in the model request. */
async function getSentSchemas(t, { settings, builders }, ...inputSchemas) {
  const { origin, requests } = await startModelServer(t, [builders.createTextResponse('ok')]);
  const tools = inputSchemas.map((inputSchema, index) => ({ name: `tool_${index}`, inputSchema }));
  const { agent } = await connectMockServer(t, { tools }, {}, { ...settings, baseurl: origin, maxRetries: 0 });
  const result = await agent.run('Hi');
  assert.equal(result.error, undefined);
  return getToolSchemas(requests[0].body);
}

// Each value is `[original, expected]` for one property.
const PROPERTY_CONVERSIONS = {
  tuple: [
    { type: 'array', items: [STRING, INTEGER] },
    { type: 'array', prefixItems: [STRING, INTEGER], items: {} },
  ],
  tupleWithRest: [
    { type: 'array', items: [STRING], additionalItems: INTEGER },
    { type: 'array', prefixItems: [STRING], items: INTEGER },
  ],
  arrayWithoutItems: [{ type: 'array' }, { type: 'array', items: {} }],
  exclusiveFlag: [
    { minimum: 3, exclusiveMinimum: true, maximum: 8, exclusiveMaximum: false },
    { exclusiveMinimum: 3, maximum: 8 },
  ],
  requiredFlag: [
    createObjectSchema({ sku: { ...STRING, required: true } }),
    createObjectSchema({ sku: STRING }, { required: ['sku'] }),
  ],
  nullableEnum: [
    { ...STRING, enum: ['air', 'sea'], nullable: true },
    { type: ['string', 'null'], enum: ['air', 'sea', null] },
  ],
  nullableUnion: [
    { oneOf: [STRING, INTEGER], nullable: true },
    { anyOf: [{ oneOf: [STRING, INTEGER] }, { type: 'null' }] },
  ],
  notNullable: [{ ...STRING, nullable: false }, STRING],
  foreignTypeNames: [{ type: ['Float', 'double', 'bool'] }, { type: ['number', 'boolean'] }],
  unknownTypeName: [{ type: 'uuid', title: 'Key' }, { title: 'Key' }],
  typeNameAsSchema: ['int', INTEGER],
  nullAsSchema: [null, {}],
  invalidKeywords: [{ ...STRING, description: null, minLength: '2', enum: [], format: 7, required: 'yes' }, STRING],
  danglingReference: [{ $ref: '#/components/schemas/Crate', title: 'Crate' }, { title: 'Crate' }],
  externalReference: [{ $ref: 'crate.json' }, {}],
  portablePattern: [
    { ...STRING, pattern: '^(?:[A-Z]{4})\\d+$' },
    { ...STRING, pattern: '^(?:[A-Z]{4})\\d+$' },
  ],
  lookahead: [
    { ...STRING, description: 'A berth.', pattern: '^(?!0)' },
    { ...STRING, description: 'A berth.\nMust match the regular expression ^(?!0)' },
  ],
  keywordsAsData: Array(2).fill(
    createObjectSchema({ nullable: STRING, id: STRING, pattern: STRING }, { default: { nullable: true, items: [1] } }),
  ),
};

const UNUSUAL_SCHEMAS = {
  'a root without a type': {},
  'backreferences and Unicode classes': createObjectSchema(
    { a: { pattern: '(.)\\1' }, b: { pattern: '\\p{Lu}' } },
    { patternProperties: { '(?<=x)y': STRING } },
  ),
  'a recursive draft 7 definition': createObjectSchema(
    { bay: { $ref: '#/definitions/Bay' } },
    { $schema: DRAFT_7, definitions: { Bay: createObjectSchema({ next: { $ref: '#/definitions/Bay' } }) } },
  ),
  'a root that is a reference': {
    $ref: '#/definitions/Bay',
    definitions: { Bay: createObjectSchema({ row: INTEGER }) },
  },
  'a reference into a branch of a root union': {
    anyOf: [createObjectSchema({ from: STRING }), createObjectSchema({ to: { $ref: '#/anyOf/0/properties/from' } })],
  },
  'a reference to a property with a special character': createObjectSchema({
    $top: INTEGER,
    skip: { $ref: '#/properties/$top' },
  }),
  'invalid values of 2020-12 keywords': createObjectSchema(
    { a: { type: 'array', minContains: '1' } },
    { dependentRequired: { a: 'b' } },
  ),
};

for (const protocol of PROTOCOLS) {
  const { name, settings, builders } = protocol;

  test(`${name}: old, OpenAPI and invalid keywords are converted to draft 2020-12`, async (t) => {
    const getProperties = (index) =>
      Object.fromEntries(Object.entries(PROPERTY_CONVERSIONS).map(([key, pair]) => [key, pair[index]]));
    const schemas = await getSentSchemas(t, protocol, createObjectSchema(getProperties(0), { $schema: DRAFT_4 }));
    assert.deepEqual(schemas, [createObjectSchema(getProperties(1))]);
  });

  for (const [description, inputSchema] of Object.entries(UNUSUAL_SCHEMAS)) {
    test(`${name}: a schema with ${description} is sent in a valid form`, async (t) => {
      const [schema] = await getSentSchemas(t, protocol, inputSchema);
      assert.deepEqual(listSchemaViolations(name, schema), []);
    });
  }

  test(`${name}: a nullable root with allOf keeps its properties`, async (t) => {
    const [schema] = await getSentSchemas(t, protocol, {
      nullable: true,
      allOf: [createObjectSchema({ tonnage: INTEGER })],
    });
    assert.match(JSON.stringify(schema), /"tonnage"/);
  });

  test(`${name}: MCP tools whose inputSchema is null, absent or not an object are offered`, async (t) => {
    const validSchema = createObjectSchema({ sku: STRING });
    const schemas = await getSentSchemas(t, protocol, null, undefined, 'none', validSchema);
    assert.deepEqual(schemas, [...Array(3).fill(createObjectSchema({})), validSchema]);
  });

  test(`${name}: constraints that are not sent are still validated`, async (t) => {
    const parameters = createObjectSchema(
      {
        berth: { ...STRING, pattern: '^(?!0)' },
        slot: { type: 'array', items: [INTEGER], additionalItems: false },
        'size[kg]': INTEGER,
      },
      { $schema: DRAFT_7 },
    );
    const [tool, executedCalls] = createSpyTool('dock', { parameters });
    const validArguments = { berth: '12', slot: [4], 'size[kg]': 9 };
    const calls = [{ berth: '012' }, { slot: [4, 5] }, { 'size[kg]': 'nine' }, validArguments].map((args) => [
      'dock',
      args,
    ]);
    await runConversation(t, [builders.createToolCallResponse(...calls), builders.createTextResponse('ok')], {
      ...settings,
      tools: [tool],
    });
    assert.deepEqual(executedCalls, [validArguments]);
  });
}

test('Anthropic receives property names that it rejects as patterns, with their names in the description', async (t) => {
  const longName = 'n'.repeat(65);
  const inputSchema = createObjectSchema({ 'x-ref.v1': STRING, 'ids[]': INTEGER, größe: STRING, [longName]: STRING });
  const [schema] = await getSentSchemas(t, { settings: ANTHROPIC_SETTINGS, builders: anthropic }, inputSchema);
  assert.deepEqual(schema.properties, { 'x-ref.v1': STRING });
  assert.deepEqual(schema.patternProperties, { '^ids\\[\\]$': INTEGER, '^größe$': STRING, [`^${longName}$`]: STRING });
  for (const name of ['ids[]', 'größe', longName]) assert.ok(schema.description.includes(`"${name}"`), name);
});

for (const [description, schema, validValue, invalidValue] of [
  ['a type', INTEGER, 4, 'four'],
  ['an enum', { ...STRING, enum: ['air'] }, 'air', 'rail'],
  ['a const', { const: 'air' }, 'air', 'rail'],
  ['a reference', { $ref: '#/$defs/Count' }, 4, 'four'],
  ['allOf', { allOf: [{ $ref: '#/$defs/Count' }] }, 4, 'four'],
]) {
  test(`nullable beside ${description} adds null, and no other value`, async () => {
    const parameters = createObjectSchema(
      { value: { ...schema, nullable: true }, other: schema },
      { required: ['value', 'other'], $defs: { Count: INTEGER } },
    );
    const [tool, executedCalls] = createSpyTool('ship', { parameters });
    const validCalls = [null, validValue].map((value) => ({ value, other: validValue }));
    const calls = [...validCalls, { value: invalidValue, other: validValue }, { value: null, other: null }];
    await runScriptedAgent([createCallReply(...calls.map((args) => ['ship', args])), 'Done.'], { tools: [tool] });
    assert.deepEqual(executedCalls, validCalls);
  });
}

for (const [protocolIndex, message, expectedName] of [
  [0, "Unsupported keyword at 'tools[1].function.parameters'", 'unload'],
  [1, 'tools.0.custom.input_schema: unsupported keyword', 'load'],
  [1, 'Cannot compile the tools. tools.1.custom.input_schema: unsupported keyword', 'unload'],
  [2, "Unsupported keyword at 'tools[1].parameters'", 'unload'],
  [3, 'request.tools[0].function_declarations[1].parameters: unsupported keyword', 'unload'],
  [0, "Unsupported keyword at 'tools[7].function.parameters'", undefined],
]) {
  const { name, settings } = PROTOCOLS[protocolIndex];
  test(`${name}: the error "${message}" names ${expectedName ?? 'no tool'}`, async (t) => {
    const tools = ['load', 'unload'].map((toolName) => createSpyTool(toolName)[0]);
    const { result } = await runConversation(t, [createJsonReply(400, { error: { message } })], { ...settings, tools });
    assert.equal(result.cause.code, 'bad_request');
    assert.equal(result.error.match(/That tool is `(\w+)`/)?.[1], expectedName);
  });
}
