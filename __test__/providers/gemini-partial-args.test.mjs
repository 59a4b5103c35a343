import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createJsonResponse, createStreamedResponse, createTextResponse } from '../support/gemini.mjs';
import { createSpySuite, getOutcome, runOnce } from '../support/outcomes.mjs';
import { startProtocolServer } from '../support/streams.mjs';

const OPENING_PART = { functionCall: { name: 'act', willContinue: true } };
const CLOSING_PART = { functionCall: {} };

const createStringArg = (jsonPath, stringValue, willContinue) => ({ jsonPath, stringValue, willContinue });
const createNumberArg = (jsonPath, numberValue) => ({ jsonPath, numberValue });
const createFragment = (...partialArgs) => ({ functionCall: { partialArgs, willContinue: true } });

/** Returns the parts of one complete call, with one fragment for each of `partialArgs`. */
const createCallParts = (...partialArgs) => [
  OPENING_PART,
  ...partialArgs.map((partialArg) => createFragment(partialArg)),
  CLOSING_PART,
];

/** Serves `replies` and then the text "ok". */
async function runWithReplies(t, replies, config) {
  const server = await startProtocolServer(t, { provider: 'gemini' }, [...replies, createTextResponse('ok')]);
  const { executedCalls, tools } = createSpySuite();
  const result = await runOnce({ ...server.settings, tools, ...config });
  return { result, executedCalls, requests: server.requests };
}

for (const [name, partialArgs, expected] of [
  ['no arguments', [], {}],
  [
    'a string in several fragments',
    [createStringArg('$.city', 'Trond', true), createStringArg('$.city', 'heim', true), createStringArg('$.city', '')],
    { city: 'Trondheim' },
  ],
  [
    'interleaved strings',
    [
      createStringArg('$.from', 'Os', true),
      createStringArg('$.to', 'Ro', true),
      createStringArg('$.from', 'lo'),
      createStringArg('$.to', 'me'),
    ],
    { from: 'Oslo', to: 'Rome' },
  ],
  [
    'falsy values',
    [
      createStringArg('$.text', ''),
      createNumberArg('$.count', 0),
      { jsonPath: '$.enabled', boolValue: false },
      { jsonPath: '$.owner', nullValue: 'NULL_VALUE' },
      { jsonPath: '$.parent', nullValue: null },
    ],
    { text: '', count: 0, enabled: false, owner: null, parent: null },
  ],
  [
    'nested objects',
    [createNumberArg('$.trip.start.latitude', -59.9), createStringArg('$.trip.name', 'North')],
    { trip: { start: { latitude: -59.9 }, name: 'North' } },
  ],
  [
    'an array of objects',
    [
      createStringArg('$.stops[0].city', 'Oslo'),
      createStringArg('$.stops[1].city', 'Rome'),
      createNumberArg('$.stops[0].nights', 2),
    ],
    { stops: [{ city: 'Oslo', nights: 2 }, { city: 'Rome' }] },
  ],
  [
    'nested arrays',
    [createNumberArg('$.grid[0][0]', 1), createNumberArg('$.grid[0][1]', 2), createNumberArg('$.grid[1][0]', 3)],
    { grid: [[1, 2], [3]] },
  ],
  [
    'quoted and non-ASCII keys',
    [createNumberArg("$['a.b']", 1), createNumberArg('$["c[0]"].d', 2), createNumberArg('$.größe', 3)],
    { 'a.b': 1, 'c[0]': { d: 2 }, größe: 3 },
  ],
  [
    'escapes in quoted keys',
    [createNumberArg(String.raw`$['it\'s']`, 1), createNumberArg(String.raw`$["C:\\temp"]`, 2)],
    { "it's": 1, 'C:\\temp': 2 },
  ],
  ['the key __proto__', [createNumberArg('$.__proto__.count', 1)], JSON.parse('{"__proto__":{"count":1}}')],
  [
    'JSON syntax inside a string',
    [createStringArg('$.code', '{"a":"\\', true), createStringArg('$.code', 'n"}\n')],
    { code: '{"a":"\\n"}\n' },
  ],
  [
    'a surrogate pair split between fragments',
    [createStringArg('$.icon', 'a\uD83C', true), createStringArg('$.icon', '\uDF0Db')],
    { icon: 'a🌍b' },
  ],
  [
    'unused value fields that are null',
    [{ jsonPath: '$.count', stringValue: null, numberValue: 3, boolValue: null }],
    { count: 3 },
  ],
]) {
  test(`partialArgs with ${name} are assembled, and sent back as args`, async (t) => {
    const reply = createStreamedResponse(createCallParts(...partialArgs));
    const { executedCalls, requests } = await runWithReplies(t, [reply]);
    assert.deepEqual(executedCalls, [expected]);
    assert.deepEqual(requests[1].body.contents[1].parts[0].functionCall, { name: 'act', args: expected });
  });
}

const OSLO_ARG = createStringArg('$.city', 'Oslo');
const ROME_ARG = createStringArg('$.city', 'Rome');

for (const [title, parts, expectedCalls] of [
  [
    'one part may contain the name and all partialArgs',
    [{ functionCall: { name: 'act', partialArgs: [OSLO_ARG, createNumberArg('$.days', 2)] } }],
    [{ city: 'Oslo', days: 2 }],
  ],
  [
    'the closing part may contain partialArgs',
    [OPENING_PART, { functionCall: { partialArgs: [OSLO_ARG], willContinue: false } }],
    [{ city: 'Oslo' }],
  ],
  [
    'partialArgs extend the args of the opening part',
    [{ functionCall: { name: 'act', args: { days: 2 }, willContinue: true } }, createFragment(OSLO_ARG), CLOSING_PART],
    [{ days: 2, city: 'Oslo' }],
  ],
  [
    'streamed and non-streamed calls in one response keep their order and their own arguments',
    [...createCallParts(OSLO_ARG), { functionCall: { name: 'act', args: { days: 2 } } }, ...createCallParts(ROME_ARG)],
    [{ city: 'Oslo' }, { days: 2 }, { city: 'Rome' }],
  ],
  [
    'a text part between fragments does not end the call',
    [OPENING_PART, { text: 'Checking.' }, createFragment(OSLO_ARG), CLOSING_PART],
    [{ city: 'Oslo' }],
  ],
]) {
  for (const [form, build] of [
    ['streamed', createStreamedResponse],
    ['non-streamed', createJsonResponse],
  ]) {
    test(`${form}: ${title}`, async (t) => {
      const { result, executedCalls } = await runWithReplies(t, [build(parts)]);
      assert.deepEqual([executedCalls, result.toolCalls.length], [expectedCalls, expectedCalls.length]);
    });
  }
}

test("a streamed call's id and thought signature are sent back on one part", async (t) => {
  const parts = [
    { functionCall: { name: 'act', id: 'call-a', willContinue: true }, thoughtSignature: 'signature' },
    createFragment(OSLO_ARG),
    CLOSING_PART,
  ];
  const { requests } = await runWithReplies(t, [createStreamedResponse(parts)]);
  assert.deepEqual(requests[1].body.contents[1].parts, [
    { functionCall: { name: 'act', id: 'call-a', args: { city: 'Oslo' } }, thoughtSignature: 'signature' },
  ]);
});

const UNCLOSED_PARTS = [OPENING_PART, createFragment(createStringArg('$.city', 'Os', true))];

for (const [name, reply] of [
  ['closes inside a call', { chunks: createStreamedResponse(UNCLOSED_PARTS).chunks.slice(0, -1) }],
  ['reports STOP after the opening part', createStreamedResponse([OPENING_PART])],
  ['reports STOP inside a call', createStreamedResponse(UNCLOSED_PARTS)],
  ['reports STOP inside its second call', createStreamedResponse([...createCallParts(ROME_ARG), ...UNCLOSED_PARTS])],
  ['opens a call inside another', createStreamedResponse([...UNCLOSED_PARTS, ...createCallParts(ROME_ARG)])],
  [
    'reports STOP while a string has willContinue',
    createStreamedResponse([OPENING_PART, { functionCall: { partialArgs: [createStringArg('$.city', 'Os', true)] } }]),
  ],
]) {
  test(`a stream that ${name} is incomplete_reply, and no call runs`, async (t) => {
    const { result, executedCalls } = await runWithReplies(t, [reply]);
    assert.deepEqual([getOutcome(result), executedCalls], [{ code: 'incomplete_reply' }, []]);
  });
}

test('MAX_TOKENS inside a call gives the model an error result, and no call runs', async (t) => {
  const reply = createStreamedResponse(UNCLOSED_PARTS, { finish: 'MAX_TOKENS' });
  const { result, executedCalls, requests } = await runWithReplies(t, [reply]);
  assert.deepEqual([getOutcome(result), executedCalls], [{ content: 'ok' }, []]);
  assert.match(requests[1].body.contents[2].parts[0].functionResponse.response.error, /output limit/);
});

test('a retry does not reuse the fragments of the failed attempt', async (t) => {
  const replies = [createStreamedResponse(UNCLOSED_PARTS), createStreamedResponse(createCallParts(ROME_ARG))];
  const { executedCalls } = await runWithReplies(t, replies, { maxRetries: 1 });
  assert.deepEqual(executedCalls, [{ city: 'Rome' }]);
});

test('a numberValue beyond 2^53 - 1 gives the model an error result, and no call runs', async (t) => {
  const partialArg = createNumberArg('$.id', JSON.rawJSON('9007199254740993'));
  const { result, executedCalls } = await runWithReplies(t, [createStreamedResponse(createCallParts(partialArg))]);
  assert.deepEqual([executedCalls, result.toolCalls[0].output.success], [[], false]);
});

for (const [name, ...paths] of [
  ['no value', undefined],
  ['no root', 'city'],
  ['an unclosed bracket', '$.stops[0'],
  ['an unclosed quote', "$['city"],
  ['a negative index', '$.stops[-1]'],
  ['a wildcard index', '$.stops[*]'],
  ['an index beyond the end of the array', '$.stops[4000000000]'],
  ['a key under a string', '$.city', '$.city.name'],
  ['an index under an object', '$.trip.name', '$.trip[0]'],
  ['a key under an array', '$.stops[0]', '$.stops.name'],
  ['50,000 segments', `$${'.a'.repeat(50_000)}`],
  ['an empty segment', '$..city'],
]) {
  test(`a jsonPath with ${name} is malformed_reply, and no call runs`, async (t) => {
    const partialArgs = paths.map((path) => createStringArg(path, 'Oslo'));
    const reply = createStreamedResponse(createCallParts(...partialArgs));
    const { result, executedCalls } = await runWithReplies(t, [reply]);
    assert.deepEqual([getOutcome(result), executedCalls], [{ code: 'malformed_reply' }, []]);
    assert.match(result.error, /jsonPath/);
  });
}
