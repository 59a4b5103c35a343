// The rules that strict providers apply to a request. Each `list*Violations` function returns one string per violation.
import * as chat from './chat.mjs';
import { CHAT_SETTINGS, PROTOCOLS } from './conversation.mjs';
import { createJsonReply } from './server.mjs';

const TYPE_NAMES = new Set(['string', 'integer', 'number', 'boolean', 'array', 'object', 'null']);
const NON_PORTABLE_PATTERN = /\(\?[=!<]|\\[1-9pP]/;
const ANTHROPIC_PROPERTY_NAME = /^[\w.-]{1,64}$/;

const isObject = (value) => typeof value === 'object' && value !== null && !Array.isArray(value);
const isString = (value) => typeof value === 'string';
const isCount = (value) => Number.isInteger(value) && value >= 0;
const isNonEmptyArray = (value) => Array.isArray(value) && value.length > 0;
const hasUniqueItems = (items) => new Set(items).size === items.length;
const rejectValue = () => false;

const KEYWORD_CHECKS = new Map(
  Object.entries({
    type: (value) => [value].flat().every((name) => TYPE_NAMES.has(name)) && hasUniqueItems([value].flat()),
    required: (value) => Array.isArray(value) && value.every(isString) && hasUniqueItems(value),
    pattern: (value) => isString(value) && !NON_PORTABLE_PATTERN.test(value),
    patternProperties: (value) => isObject(value) && !Object.keys(value).some((key) => NON_PORTABLE_PATTERN.test(key)),
    properties: isObject,
    enum: isNonEmptyArray,
    anyOf: isNonEmptyArray,
    oneOf: isNonEmptyArray,
    allOf: isNonEmptyArray,
    description: isString,
    format: isString,
    minimum: Number.isFinite,
    maximum: Number.isFinite,
    exclusiveMinimum: Number.isFinite,
    exclusiveMaximum: Number.isFinite,
    minLength: isCount,
    maxItems: isCount,
    minContains: isCount,
    dependentRequired: (value) => isObject(value) && Object.values(value).every(Array.isArray),
    nullable: rejectValue,
    additionalItems: rejectValue,
    dependencies: rejectValue,
    $schema: rejectValue,
    id: rejectValue,
  }),
);

function resolveReference(root, reference) {
  if (!reference.startsWith('#')) return undefined;
  const segments = decodeURIComponent(reference).split('/').slice(1);
  return segments.reduce((value, key) => value?.[key.replaceAll('~1', '/').replaceAll('~0', '~')], root);
}

/** Yields `[path, subschema]` for `schema` and each of its subschemas. */
function* iterateSubschemas(schema, path = '#') {
  yield [path, schema];
  if (!isObject(schema)) return;
  for (const keyword of [
    'properties',
    'patternProperties',
    '$defs',
    'definitions',
    'anyOf',
    'oneOf',
    'allOf',
    'prefixItems',
  ]) {
    for (const [key, child] of Object.entries(schema[keyword] ?? {})) {
      yield* iterateSubschemas(child, `${path}/${keyword}/${key}`);
    }
  }
  for (const keyword of ['items', 'additionalProperties', 'not']) {
    if (keyword in schema) yield* iterateSubschemas(schema[keyword], `${path}/${keyword}`);
  }
}

export function listSchemaViolations(protocolName, root) {
  const violations = [];
  if (root.type !== 'object' || !isObject(root.properties))
    violations.push('the root is not an object with properties');
  const forbiddenAtRoot = protocolName === 'Gemini' ? [] : ['anyOf', 'oneOf', 'allOf'];
  violations.push(...forbiddenAtRoot.filter((keyword) => keyword in root).map((keyword) => `the root has ${keyword}`));
  for (const [path, schema] of iterateSubschemas(root)) {
    if (typeof schema === 'boolean') continue;
    if (!isObject(schema)) {
      violations.push(`${path} is not a schema`);
      continue;
    }
    for (const [keyword, value] of Object.entries(schema)) {
      if (KEYWORD_CHECKS.get(keyword)?.(value) === false) violations.push(`${path}/${keyword} is invalid`);
    }
    if ([schema.type].flat().includes('array') && !isObject(schema.items)) violations.push(`${path} has no items`);
    if ('$ref' in schema && resolveReference(root, schema.$ref) === undefined) {
      violations.push(`${path} has the dangling reference ${schema.$ref}`);
    }
    const restrictedNames = protocolName === 'Anthropic' ? Object.keys(schema.properties ?? {}) : [];
    for (const name of restrictedNames) {
      if (!ANTHROPIC_PROPERTY_NAME.test(name)) violations.push(`${path} has the invalid property name ${name}`);
    }
  }
  return violations;
}

/** Returns the parameter schema of each tool in a request `body` of any protocol. */
export const getToolSchemas = ({ tools = [] }) =>
  (tools[0]?.functionDeclarations ?? tools).map(
    (tool) => tool.function?.parameters ?? tool.input_schema ?? tool.parameters ?? tool.parametersJsonSchema,
  );

/** Each of `turns` is `{ callIds, resultIds }`. All results must directly follow their calls. */
function listPairingViolations(turns) {
  const violations = [];
  const pendingIds = [];
  for (const [index, { callIds = [], resultIds = [], continuesTurn }] of [...turns, {}].entries()) {
    for (const id of resultIds) {
      if (pendingIds.shift() !== id) violations.push(`message ${index} has a result without a call`);
    }
    if (resultIds.length === 0 && !continuesTurn && pendingIds.splice(0).length > 0) {
      violations.push(`a call before message ${index} has no result`);
    }
    pendingIds.push(...callIds);
  }
  return violations;
}

const listChatViolations = ({ messages }) =>
  listPairingViolations(
    messages.map((message) => ({
      callIds: message.tool_calls?.map(({ id }) => id),
      resultIds: message.role === 'tool' ? [message.tool_call_id] : [],
    })),
  );

export function listMergedViolations(body) {
  const violations = listChatViolations(body);
  for (const [index, { role }] of body.messages.entries()) {
    if (role === 'system' && index > 0) violations.push(`message ${index} is a system message`);
    if (role === 'user' && body.messages[index - 1]?.role === 'user')
      violations.push(`message ${index} is a consecutive user message`);
  }
  return violations;
}

export function listAlternatingViolations(body) {
  const violations = listMergedViolations(body);
  let expectedRole = 'user';
  for (const [index, { role, tool_calls: calls }] of body.messages.entries()) {
    if (role === 'user' && body.messages[index - 1]?.role === 'tool')
      violations.push(`user message ${index} follows a tool result`);
    if (role === 'system' || role === 'tool' || calls) continue;
    if (role !== expectedRole) violations.push(`message ${index} does not have the role ${expectedRole}`);
    expectedRole = role === 'user' ? 'assistant' : 'user';
  }
  return violations;
}

function listAnthropicViolations({ messages }) {
  const getIds = (content, type, field) => content.filter((block) => block.type === type).map((block) => block[field]);
  const violations = listPairingViolations(
    messages.map(({ content }) => ({
      callIds: getIds(content, 'tool_use', 'id'),
      resultIds: getIds(content, 'tool_result', 'tool_use_id'),
    })),
  );
  for (const [index, { role, content }] of messages.entries()) {
    if (role !== 'user' && role !== 'assistant') violations.push(`message ${index} has the role ${role}`);
    if (content.length === 0 || content.some(({ text }) => text?.trim() === ''))
      violations.push(`message ${index} has empty content`);
  }
  return violations;
}

const listResponsesViolations = ({ input }) =>
  listPairingViolations(
    input.map(({ type, call_id: id }) => ({
      callIds: type === 'function_call' ? [id] : [],
      resultIds: type === 'function_call_output' ? [id] : [],
      continuesTurn: type === 'function_call',
    })),
  );

function listGeminiViolations({ contents }) {
  const getNames = (parts, field) => parts.flatMap((part) => part[field]?.name ?? []);
  const turns = contents.map(({ parts }) => ({
    callIds: getNames(parts, 'functionCall'),
    resultIds: getNames(parts, 'functionResponse'),
  }));
  const violations = listPairingViolations(turns);
  for (const [index, { role, parts }] of contents.entries()) {
    if (role !== 'user' && role !== 'model') violations.push(`message ${index} has the role ${role}`);
    if (parts.length === 0) violations.push(`message ${index} has no parts`);
    if (turns[index].callIds.length > 0 && contents[index - 1]?.role !== 'user') {
      violations.push(`the call in message ${index} does not follow a user turn`);
    }
  }
  return violations;
}

const HISTORY_CHECKS = {
  'Chat Completions': listMergedViolations,
  Anthropic: listAnthropicViolations,
  Responses: listResponsesViolations,
  Gemini: listGeminiViolations,
};

/** `PROTOCOLS`, and Chat Completions with the models that require alternating roles, each with its history check. */
export const STRICT_PROVIDERS = [
  ...PROTOCOLS.map((protocol) => ({ ...protocol, listHistoryViolations: HISTORY_CHECKS[protocol.name] })),
  ...['devstral-small', 'Gemma-3-27b'].map((model) => ({
    name: `Chat Completions with ${model}`,
    settings: { ...CHAT_SETTINGS, model },
    builders: chat,
    listHistoryViolations: listAlternatingViolations,
  })),
];

/** Creates a `startModelServer` reply that is a 400 if the request violates a rule of `provider`, or else `reply`. */
export const createStrictReply = (provider, reply) => (request) => {
  const violations = [
    ...provider.listHistoryViolations(request.body),
    ...getToolSchemas(request.body).flatMap((schema) => listSchemaViolations(provider.name, schema)),
  ];
  if (violations.length > 0) return createJsonReply(400, { error: { message: violations.join('; ') } });
  return typeof reply === 'function' ? reply(request) : reply;
};
