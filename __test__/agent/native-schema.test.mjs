import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as anthropic from '../support/anthropic.mjs';
import * as chat from '../support/chat.mjs';
import {
  ANTHROPIC_SETTINGS,
  CHAT_SETTINGS,
  GEMINI_SETTINGS,
  RESPONSES_SETTINGS,
  runConversation,
} from '../support/conversation.mjs';
import * as gemini from '../support/gemini.mjs';
import * as responses from '../support/responses.mjs';
import { createJsonReply } from '../support/server.mjs';

const createObjectSchema = (properties, extraKeywords) => ({
  type: 'object',
  properties,
  required: Object.keys(properties),
  ...extraKeywords,
});
const createClosedSchema = (properties) => createObjectSchema(properties, { additionalProperties: false });
const FIELDS = { sky: { type: 'string' } };
const SCHEMA = createObjectSchema(FIELDS);
const ANSWER = '{"sky":"clear"}';

/** Returns the native output format in a request `body` of any protocol. */
const getOutputFormat = (body) =>
  body.response_format ?? body.text?.format ?? body.output_config?.format ?? body.generationConfig;

const STRICT_FORMAT = { name: 'answer', strict: true, schema: createClosedSchema(FIELDS) };
const CHAT_FORMAT = { type: 'json_schema', json_schema: STRICT_FORMAT };
const RESPONSES_FORMAT = { type: 'json_schema', ...STRICT_FORMAT };
const CLAUDE_FORMAT = { type: 'json_schema', schema: createClosedSchema(FIELDS) };
const GEMINI_FORMAT = { responseMimeType: 'application/json', responseJsonSchema: SCHEMA };

for (const [name, settings, builders, expectedFormat, supportsTools] of [
  ['Azure', { provider: 'azure', model: 'gpt-4o' }, chat, CHAT_FORMAT, true],
  ['a compatible server', CHAT_SETTINGS, chat, CHAT_FORMAT, false],
  ['Ollama', { provider: 'ollama', model: 'qwen3' }, chat, CHAT_FORMAT, false],
  ['DeepSeek', { provider: 'deepseek', model: 'deepseek-chat' }, chat, { type: 'json_object' }, false],
  ['OpenAI', RESPONSES_SETTINGS, responses, RESPONSES_FORMAT, true],
  ['a local Responses server', { provider: 'openai-responses', model: 'qwen3' }, responses, RESPONSES_FORMAT, false],
  ['Claude', ANTHROPIC_SETTINGS, anthropic, CLAUDE_FORMAT, true],
  ['an old Claude', { ...ANTHROPIC_SETTINGS, model: 'claude-3-5-haiku' }, anthropic, undefined, false],
  ['a local Messages server', { ...ANTHROPIC_SETTINGS, model: 'qwen3' }, anthropic, CLAUDE_FORMAT, false],
  ['Gemini 3', GEMINI_SETTINGS, gemini, GEMINI_FORMAT, true],
  ['Gemini 2.5', { ...GEMINI_SETTINGS, model: 'gemini-2.5-flash' }, gemini, GEMINI_FORMAT, false],
]) {
  test(`${name} without tools receives the schema ${expectedFormat ? 'as a native format' : 'only in the prompt'}`, async (t) => {
    const { result, requests } = await runConversation(t, [builders.createTextResponse(ANSWER)], {
      ...settings,
      tools: [],
      outputSchema: SCHEMA,
    });
    assert.deepEqual([result.structuredOutput, getOutputFormat(requests[0].body)], [{ sky: 'clear' }, expectedFormat]);
    assert.match(requests[0].text, /matches this JSON Schema/);
  });

  test(`${name} keeps its tools, ${supportsTools ? 'with' : 'without'} the native mode`, async (t) => {
    const { result, executedCalls, bodies } = await runConversation(
      t,
      [builders.createToolCallResponse(['weather']), builders.createTextResponse(ANSWER)],
      {
        ...settings,
        outputSchema: SCHEMA,
      },
    );
    assert.deepEqual([result.structuredOutput, executedCalls], [{ sky: 'clear' }, [{}]]);
    for (const body of bodies)
      assert.deepEqual([body.tools.length, getOutputFormat(body)], [1, supportsTools ? expectedFormat : undefined]);
  });
}

/** Returns, for each request body, which of "tools" and "schema" it contains. */
function getRequestModes(bodies) {
  return bodies.map((body) => {
    const features = [];
    if (body.tools) features.push('tools');
    if (getOutputFormat(body)) features.push('schema');
    return features.join(' ');
  });
}

test('after two answers that fail the schema, the last request enforces it and omits tools', async (t) => {
  const { result, bodies } = await runConversation(
    t,
    [chat.createTextResponse('Clear'), chat.createTextResponse('{}'), chat.createTextResponse(ANSWER)],
    {
      ...CHAT_SETTINGS,
      outputSchema: SCHEMA,
    },
  );
  assert.deepEqual(
    [result.structuredOutput, getRequestModes(bodies)],
    [{ sky: 'clear' }, ['tools', 'tools', 'schema']],
  );
});

test('answers that match the schema and fail a guardrail never disable tools', async (t) => {
  let checkCount = 0;
  function allowThirdOutput() {
    checkCount++;
    return checkCount > 2;
  }
  const { bodies } = await runConversation(t, [chat.createTextResponse(ANSWER)], {
    ...CHAT_SETTINGS,
    outputSchema: SCHEMA,
    outputGuardrails: [allowThirdOutput],
  });
  assert.deepEqual(getRequestModes(bodies), ['tools', 'tools', 'tools']);
});

test('after a server rejects the native mode, the remaining requests of the run omit it', async (t) => {
  const rejection = createJsonReply(400, { error: { message: "Invalid schema for response_format 'answer'" } });
  const { result, bodies } = await runConversation(
    t,
    [rejection, responses.createToolCallResponse(['weather']), responses.createTextResponse(ANSWER)],
    {
      ...RESPONSES_SETTINGS,
      outputSchema: SCHEMA,
    },
  );
  assert.deepEqual(
    [result.structuredOutput, getRequestModes(bodies)],
    [{ sky: 'clear' }, ['tools schema', 'tools', 'tools']],
  );
});

/** Runs an agent with `outputSchema`, and returns the native output format of its first request. */
async function captureOutputFormat(t, settings, builders, outputSchema) {
  const config = { ...settings, outputSchema, maxOutputRetries: 0 };
  const { bodies } = await runConversation(t, [builders.createTextResponse(ANSWER)], config);
  return getOutputFormat(bodies[0]);
}

for (const [feature, schema] of [
  ['an optional property', { ...SCHEMA, required: [] }],
  ['a nested optional property', createObjectSchema({ inner: { ...SCHEMA, required: [] } })],
  ['additionalProperties', createObjectSchema({ map: { type: 'object', additionalProperties: { type: 'string' } } })],
  ['patternProperties', createObjectSchema(FIELDS, { patternProperties: { '^x': { type: 'string' } } })],
  ['propertyNames', createObjectSchema(FIELDS, { propertyNames: { maxLength: 9 } })],
  ['uniqueItems', createObjectSchema({ list: { type: 'array', items: { type: 'string' }, uniqueItems: true } })],
  ['contains', createObjectSchema({ list: { type: 'array', contains: { type: 'string' } } })],
]) {
  test(`OpenAI receives a schema with ${feature} unchanged, with strict false`, async (t) => {
    assert.deepEqual(await captureOutputFormat(t, RESPONSES_SETTINGS, responses, schema), {
      type: 'json_schema',
      name: 'answer',
      strict: false,
      schema,
    });
  });
}

test('a strict schema is closed at every depth', async (t) => {
  const { schema } = await captureOutputFormat(
    t,
    RESPONSES_SETTINGS,
    responses,
    createObjectSchema({ list: { type: 'array', items: SCHEMA } }),
  );
  assert.deepEqual(schema, createClosedSchema({ list: { type: 'array', items: createClosedSchema(FIELDS) } }));
});

test('bounds are omitted for Claude, and are still validated locally', async (t) => {
  const listSchema = { type: 'array', items: { type: 'integer' } };
  const outputSchema = createObjectSchema({
    minimum: {
      ...listSchema,
      items: { type: 'integer', minimum: 1, maximum: 9 },
      minItems: 2,
      maxItems: 3,
      uniqueItems: true,
    },
  });
  const { result, bodies } = await runConversation(
    t,
    [anthropic.createTextResponse('{"minimum":[0]}'), anthropic.createTextResponse('{"minimum":[1,2]}')],
    { ...ANTHROPIC_SETTINGS, outputSchema },
  );
  assert.deepEqual(
    [result.structuredOutput, getOutputFormat(bodies[0]).schema],
    [{ minimum: [1, 2] }, createClosedSchema({ minimum: listSchema })],
  );
});

test("Claude's format and effort share output_config", async (t) => {
  const { bodies } = await runConversation(t, [anthropic.createTextResponse(ANSWER)], {
    ...ANTHROPIC_SETTINGS,
    model: 'claude-opus-4-7',
    reasoning: 'low',
    outputSchema: SCHEMA,
  });
  assert.deepEqual(bodies[0].output_config, { effort: 'low', format: CLAUDE_FORMAT });
});

for (const [title, settings, builders, schema] of [
  [
    'Claude is not sent a recursive schema',
    ANTHROPIC_SETTINGS,
    anthropic,
    createObjectSchema({ children: { type: 'array', items: { $ref: '#' } } }),
  ],
  [
    'OpenAI is not sent a schema whose root is not an object',
    RESPONSES_SETTINGS,
    responses,
    { type: 'array', items: SCHEMA },
  ],
]) {
  test(title, async (t) => assert.equal(await captureOutputFormat(t, settings, builders, schema), undefined));
}

test("Gemini's schema has an enum instead of const", async (t) => {
  const { responseJsonSchema } = await captureOutputFormat(
    t,
    GEMINI_SETTINGS,
    gemini,
    createObjectSchema({ sky: { const: 'clear' } }),
  );
  assert.deepEqual(responseJsonSchema, createObjectSchema({ sky: { enum: ['clear'] } }));
});

for (const [name, settings, builders, expected] of [
  ['Chat Completions', CHAT_SETTINGS, chat, CHAT_FORMAT],
  ['Responses', RESPONSES_SETTINGS, responses, RESPONSES_FORMAT],
  ['Anthropic', ANTHROPIC_SETTINGS, anthropic, CLAUDE_FORMAT],
  ['Gemini', GEMINI_SETTINGS, gemini, { ...GEMINI_FORMAT, responseJsonSchema: createClosedSchema(FIELDS) }],
]) {
  test(`responseFormat is converted to the format of ${name}`, async (t) => {
    const { bodies } = await runConversation(t, [builders.createTextResponse(ANSWER)], {
      ...settings,
      tools: [],
      responseFormat: CHAT_FORMAT,
    });
    assert.deepEqual(getOutputFormat(bodies[0]), expected);
  });
}
