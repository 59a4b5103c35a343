// Property tests: strict mocks accept the requests for seeded random schemas and histories.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { createPng } from '../support/images.mjs';
import { connectMockServer } from '../support/mcp.mjs';
import { startModelServer } from '../support/server.mjs';
import { STRICT_PROVIDERS, createStrictReply } from '../support/strict-providers.mjs';

const SCHEMA_COUNT = 150;
const HISTORY_COUNT = 40;
const IMAGE_PART = {
  type: 'image_url',
  image_url: { url: `data:image/png;base64,${createPng('buoy').toString('base64')}` },
};
const PROPERTY_NAMES = ['port', 'type', 'items', 'required', 'nullable', '@kind', 'two words', 'höhe', 'a/b', ''];
const KEYWORD_VALUES = {
  type: ['string', 'array', 'object', 'Dict', 'decimal', null, ['int', 'integer'], ['list', 'null'], []],
  nullable: [true, false, 'yes'],
  required: [true, null, ['port', 'port', 4]],
  enum: [[], ['a', 1], null, 'a'],
  const: [null, 'a'],
  pattern: ['^a+$', '(?<!b)a', '(a)\\1', '\\P{N}', 5],
  minimum: [1, '1', null],
  exclusiveMinimum: [true, false, 2],
  minLength: [-1, 1.5, 2],
  description: ['A value.', null, ['text']],
  $ref: ['#', '#/definitions/Shared', '#/$defs/Missing', 'other.json#/a', 9],
  dependencies: [{ port: ['type'] }],
};

/** Creates a linear congruential generator. */
function createRandom(seed) {
  let state = Math.imul(seed, 0x9e3779b1);
  function getInteger(limit) {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * limit);
  }
  return {
    pickItem: (items) => items[getInteger(items.length)],
    createArray: (maxLength, createItem) => Array.from({ length: getInteger(maxLength + 1) }, createItem),
  };
}

function generateSchema(random, depth) {
  const { pickItem, createArray } = random;
  const generateChild = () =>
    pickItem([0, 1, 2, 3]) === 0 ? pickItem([true, null, 'str', 3]) : generateSchema(random, depth - 1);
  const generateProperties = () =>
    Object.fromEntries(createArray(3, () => [pickItem(PROPERTY_NAMES), generateChild()]));
  const keywords = createArray(4, () => pickItem(Object.keys(KEYWORD_VALUES)));
  const entries = keywords.map((keyword) => [keyword, pickItem(KEYWORD_VALUES[keyword])]);
  const entryGenerators = [
    () => ['properties', generateProperties()],
    () => [pickItem(['items', 'additionalItems', 'additionalProperties']), generateChild()],
    () => [pickItem(['anyOf', 'oneOf', 'allOf', 'items', 'prefixItems']), createArray(2, generateChild)],
  ];
  if (depth > 0) entries.push(...createArray(3, () => pickItem(entryGenerators)()));
  return Object.fromEntries(entries);
}

/** Each message has a unique marker such as `<3>`. */
function generateHistory({ pickItem, createArray }) {
  let markerCount = 0;
  const createMarker = () => `<${++markerCount}>`;
  function generateToolTurn() {
    const ids = pickItem([['a'], ['a', 'b']]).map((suffix) => `call_${markerCount}${suffix}`);
    const calls = ids.map((id) => ({ id, type: 'function', function: { name: 'survey', arguments: '{}' } }));
    return [
      { role: 'assistant', content: pickItem([() => '', createMarker])(), tool_calls: calls },
      ...ids.map((id) => ({ role: 'tool', tool_call_id: id, content: createMarker() })),
    ];
  }
  const turnGenerators = [
    () => ({ role: 'user', content: createMarker() }),
    () => ({ role: 'user', content: [{ type: 'text', text: createMarker() }, IMAGE_PART] }),
    () => ({ role: 'system', content: createMarker() }),
    () => ({ role: 'assistant', content: createMarker() }),
    () => ({ role: 'assistant', content: '' }),
    generateToolTurn,
  ];
  return createArray(7, () => pickItem(turnGenerators)()).flat();
}

const listMarkers = (text) => (text.match(/<\d+>/g) ?? []).toSorted();

async function startStrictServer(t, provider) {
  const { origin, requests } = await startModelServer(t, [
    createStrictReply(provider, provider.builders.createTextResponse('ok')),
  ]);
  return { requests, config: { ...provider.settings, baseurl: origin, maxRetries: 0 } };
}

for (const provider of STRICT_PROVIDERS) {
  test(`${provider.name}: random MCP schemas are accepted`, async (t) => {
    const tools = Array.from({ length: SCHEMA_COUNT }, (_, seed) => {
      const random = createRandom(seed);
      return {
        name: `seed_${seed}`,
        inputSchema: { ...generateSchema(random, 3), definitions: { Shared: generateSchema(random, 1) } },
      };
    });
    const { config, requests } = await startStrictServer(t, provider);
    const { agent } = await connectMockServer(t, { tools }, {}, config);
    const result = await agent.run('Hi');
    assert.equal(result.error, undefined);
    assert.equal(new Set(requests[0].text.match(/seed_\d+/g)).size, SCHEMA_COUNT);
  });

  test(`${provider.name}: random histories are accepted, and no message is lost or repeated`, async (t) => {
    const { config, requests } = await startStrictServer(t, provider);
    const agent = createAgent(config);
    for (let seed = 0; seed < HISTORY_COUNT; seed++) {
      const history = generateHistory(createRandom(seed));
      const json = JSON.stringify(history);
      const result = await agent.run('Hi', { history });
      assert.equal(result.error, undefined, `seed ${seed}: ${result.error} ${json}`);
      assert.deepEqual(listMarkers(requests.at(-1).text), listMarkers(json), `seed ${seed}: ${json}`);
    }
  });
}
