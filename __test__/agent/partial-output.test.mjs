import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createTextResponse } from '../support/chat.mjs';
import { runWithEvents } from '../support/outcomes.mjs';
import { startModelServer } from '../support/server.mjs';
import { PROTOCOLS, createTextStream, startProtocolServer } from '../support/streams.mjs';

const outputSchema = { type: 'object' };

async function collectSnapshots({ settings }, config) {
  const { result, getEvents } = await runWithEvents({ ...settings, outputSchema, ...config });
  return { result, outputs: getEvents('partial_output').map(({ output }) => output) };
}

for (const protocol of PROTOCOLS) {
  test(`${protocol.provider}: partial_output contains each snapshot of the streamed object`, async (t) => {
    const reply = createTextStream(protocol, '{"na', 'me":"Ad', 'a","tags":["x"', ',"y"]}');
    const { result, outputs } = await collectSnapshots(await startProtocolServer(t, protocol, [reply]));
    assert.deepEqual(outputs, [{}, { name: 'Ad' }, { name: 'Ada', tags: ['x'] }, { name: 'Ada', tags: ['x', 'y'] }]);
    assert.deepEqual(result.structuredOutput, outputs.at(-1));
  });
}

for (const [title, chunks, expected] of [
  ['a code fence is skipped', ['```', 'json\n{"a":"x', 'y"}\n```'], [{ a: 'x' }, { a: 'xy' }]],
  [
    'an incomplete escape is buffered',
    ['{"a":"x\\u00', 'e9\\ud83c', '\\udf0d"}'],
    [{ a: 'x' }, { a: 'xé' }, { a: 'xé🌍' }],
  ],
  ['an incomplete literal is buffered', ['{"a":tr', 'ue,"b":nu', 'll}'], [{}, { a: true }, { a: true, b: null }]],
  ['an unchanged object is not emitted again', ['{"a":"x"', ' , ', '"b"', ':"y"}'], [{ a: 'x' }, { a: 'x', b: 'y' }]],
  ['the largest safe integer is a number', ['{"a":9007199254740991,"b":true}'], [{ a: 9007199254740991, b: true }]],
  ['__proto__ is an ordinary key', ['{"__proto__":{"a":1}}'], [JSON.parse('{"__proto__":{"a":1}}')]],
]) {
  test(title, async (t) => {
    const server = await startModelServer(t, [createTextResponse(...chunks)]);
    const { outputs } = await collectSnapshots(server);
    assert.deepEqual(outputs, expected);
  });
}

for (const literal of ['12345678901234567890', '9007199254740993', '0.12345678901234567891']) {
  test(`partial_output has the inexact number ${literal} as a string`, async (t) => {
    const server = await startModelServer(t, [createTextResponse(`{"a":${literal},"b":true}`)]);
    const { result, outputs } = await collectSnapshots(server, { maxOutputRetries: 0 });
    assert.equal(result.status, 'schema_validation_failed');
    assert.deepEqual(outputs, [{ a: literal, b: true }]);
  });
}

test('the snapshots of a retried answer exclude the rejected answer', async (t) => {
  const server = await startModelServer(t, [createTextResponse('{"a":1}'), createTextResponse('{"b":"x', 'y"}')]);
  const { outputs } = await collectSnapshots(server, { outputSchema: { ...outputSchema, required: ['b'] } });
  assert.deepEqual(outputs, [{ a: 1 }, { b: 'x' }, { b: 'xy' }]);
});

for (const [title, config, expected] of [
  ['partial_output is not emitted without a schema', { outputSchema: undefined }, []],
  [
    'partial_output is not emitted for text that a guardrail blocks',
    { outputGuardrails: [() => false], maxOutputRetries: 0 },
    [],
  ],
  [
    'partial_output is emitted under guardrails with `streamUnchecked`',
    { outputGuardrails: [() => true], streamUnchecked: true },
    [{ a: 1 }],
  ],
]) {
  test(title, async (t) => {
    const server = await startModelServer(t, [createTextResponse('{"a":1}')]);
    const { outputs } = await collectSnapshots(server, config);
    assert.deepEqual(outputs, expected);
  });
}

test('the total size of all snapshots is under 10 times that of a long answer, and the last is complete', async (t) => {
  const completeOutput = { items: Array.from({ length: 4000 }, (_, id) => ({ id, name: `item ${id}` })) };
  const text = JSON.stringify(completeOutput);
  const { chunks } = createTextResponse(...text.match(/.{1,20}/g));
  const server = await startModelServer(t, [{ chunks: [chunks.join('')] }]);
  const { outputs } = await collectSnapshots(server);
  const totalLength = outputs.reduce((sum, output) => sum + JSON.stringify(output).length, 0);
  assert.ok(
    outputs.length > 20 && totalLength < 10 * text.length,
    `${outputs.length} snapshots, ${totalLength} characters`,
  );
  assert.deepEqual(outputs.at(-1), completeOutput);
});
