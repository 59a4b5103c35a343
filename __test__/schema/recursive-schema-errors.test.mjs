// Collecting the errors of every branch of a recursive schema is exponential, so at depth 50 it would never finish.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { createCallReply, createSpyTool, runScriptedAgent } from '../support/scripted.mjs';

const DEPTH = 50;
const MAX_MESSAGE_LENGTH = 4000;
const NODE_REFERENCE = { $ref: '#/$defs/node' };
const NUMBER_SCHEMA = { type: 'number' };
const BASE_NODE = { type: 'object', properties: { child: NODE_REFERENCE, value: NUMBER_SCHEMA } };

/** `child` precedes `kind`, so a validator descends into every branch before it can reject that branch. */
function createBranchSchema(kind, value = NUMBER_SCHEMA) {
  return { type: 'object', properties: { child: NODE_REFERENCE, kind: { const: kind }, value }, required: ['kind'] };
}

const BRANCHES = [createBranchSchema('add'), createBranchSchema('negate')];

function createTreeSchema(node) {
  return { type: 'object', properties: { tree: NODE_REFERENCE, label: { type: 'string' } }, $defs: { node } };
}

/** Creates arguments in which the node `depth` levels below `tree` has `leafValue`. */
function createTreeArguments(depth, leafValue) {
  let tree = { kind: 'negate', value: leafValue };
  for (let level = 0; level < depth; level++) tree = { child: tree, kind: 'negate' };
  return { tree };
}

/** Calls a tool with `args`, and returns the call's output. */
async function getToolOutput(parameters, args) {
  const [evaluateTool] = createSpyTool('evaluate', { parameters });
  const { result } = await runScriptedAgent([createCallReply(['evaluate', args]), 'Done.'], { tools: [evaluateTool] });
  assert.equal(result.content, 'Done.');
  return result.toolCalls[0].output;
}

const LEAF_ERROR = new RegExp(`/tree(/child){${DEPTH}}/value: "x" is not of type "number"`);

/** Each case has the schema of a node, and a pattern for the error. A failed union is reported at its own path. */
const NODE_SCHEMAS = {
  properties: [BASE_NODE, LEAF_ERROR],
  anyOf: [{ anyOf: BRANCHES }, /\/tree: .*'anyOf'/s],
  oneOf: [{ oneOf: BRANCHES }, /\/tree: .*'oneOf'/s],
  'anyOf inside allOf': [{ allOf: [{ anyOf: BRANCHES }, BASE_NODE] }, /\/tree: .*'anyOf'/s],
  'a nullable reference': [
    { type: 'object', properties: { child: { anyOf: [NODE_REFERENCE, { type: 'null' }] }, value: NUMBER_SCHEMA } },
    /\/tree\/child: .*'anyOf'/s,
  ],
  allOf: [{ allOf: [BASE_NODE, BRANCHES[1]] }, LEAF_ERROR],
  // oxlint-disable-next-line no-thenable -- `then` is a JSON Schema keyword.
  'if, then and else': [{ ...BASE_NODE, if: BRANCHES[0], then: BRANCHES[0], else: BRANCHES[1] }, LEAF_ERROR],
  'a $ref into a union': [
    { anyOf: [BRANCHES[0], createBranchSchema('negate', { $ref: '#/$defs/node/anyOf/0/properties/value' })] },
    /\/tree: .*'anyOf'/s,
  ],
};

for (const [description, [nodeSchema, expectedError]] of Object.entries(NODE_SCHEMAS)) {
  describe(`recursion through ${description}`, () => {
    const schema = createTreeSchema(nodeSchema);

    test(`accepts a valid value of depth ${DEPTH}`, async () => {
      const output = await getToolOutput(schema, createTreeArguments(DEPTH, 1));
      assert.deepEqual(output, { success: true, content: 'evaluate ran' });
    });

    test(`locates the error in arguments and in a structured answer of depth ${DEPTH}`, async () => {
      const args = createTreeArguments(DEPTH, 'x');
      const output = await getToolOutput(schema, args);
      const { result } = await runScriptedAgent([JSON.stringify(args)], { outputSchema: schema, maxOutputRetries: 0 });
      assert.deepEqual([output.success, result.status], [false, 'schema_validation_failed']);
      for (const message of [output.error, result.error]) {
        assert.ok(message.length < MAX_MESSAGE_LENGTH, `The message has ${message.length} characters.`);
        assert.match(message, expectedError);
      }
    });

    test('reports only the invalid property beside a valid tree', async () => {
      const output = await getToolOutput(schema, { ...createTreeArguments(2, 1), label: 7 });
      assert.match(output.error, /`evaluate`: \/label: 7 is not of type "string"\./);
    });
  });
}

test('all errors of a shallow value are reported', async () => {
  const output = await getToolOutput(createTreeSchema(BASE_NODE), { ...createTreeArguments(2, 'x'), label: 7 });
  assert.match(output.error, /\/tree\/child\/child\/value: "x" is not of type "number"/);
  assert.match(output.error, /\/label: 7 is not of type "string"/);
});

test('duplicates of an error under allOf do not displace another error', async () => {
  const schema = createTreeSchema({ allOf: [BASE_NODE, BRANCHES[1]] });
  const output = await getToolOutput(schema, { ...createTreeArguments(3, 'x'), label: 7 });
  assert.match(output.error, /\/label: 7 is not of type "string"/);
  assert.equal(output.error.match(/"x" is not of type "number"/g).length, 1);
});

test('a value that matches two branches of oneOf is reported as ambiguous', async () => {
  const schema = createTreeSchema({ oneOf: [BASE_NODE, BRANCHES[1]] });
  const output = await getToolOutput(schema, createTreeArguments(0, 1));
  assert.match(output.error, /\/tree: .* is valid under more than one/);
});

test('properties that a union evaluates are not reported under unevaluatedProperties', async () => {
  const schema = createTreeSchema({ anyOf: BRANCHES, unevaluatedProperties: false });
  const output = await getToolOutput(schema, { ...createTreeArguments(2, 1), label: 7 });
  assert.match(output.error, /`evaluate`: \/label: 7 is not of type "string"\./);
});

test(`a union that refers to the root with "#" reports an error at depth ${DEPTH}`, async () => {
  const branches = ['add', 'negate'].map((kind) => ({ properties: { child: { $ref: '#' }, kind: { const: kind } } }));
  const schema = { type: 'object', properties: { value: NUMBER_SCHEMA }, anyOf: branches };
  const output = await getToolOutput(schema, createTreeArguments(DEPTH, 'x').tree);
  assert.match(output.error, /is not valid under any .* 'anyOf'/);
});

test(`defaults behind $ref and allOf are filled in at depth ${DEPTH}`, async () => {
  const unitSchema = { properties: { child: NODE_REFERENCE, unit: { $ref: '#/$defs/unit' } } };
  const parameters = createTreeSchema({ allOf: [BASE_NODE, unitSchema] });
  parameters.$defs.unit = { type: 'string', default: 'm' };
  const [evaluateTool] = createSpyTool('evaluate', { parameters, execute: (args) => args });
  const replies = [createCallReply(['evaluate', createTreeArguments(DEPTH, 1)]), 'Done.'];
  const { result } = await runScriptedAgent(replies, { tools: [evaluateTool] });
  assert.equal(result.toolCalls[0].output.content.match(/"unit":"m"/g).length, DEPTH + 1);
});
