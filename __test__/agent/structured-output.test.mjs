import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { z } from 'zod';
import { createTextResponse } from '../support/chat.mjs';
import { filterByType } from '../support/objects.mjs';
import { SCHEMAS_BY_LIBRARY, SCHEMA_INPUT, SCHEMA_OUTPUT } from '../support/schemas.mjs';
import {
  assertValidHistory,
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';

const COUNT_SCHEMA = { type: 'object', properties: { count: { type: 'integer' } }, required: ['count'] };

test('a Zod outputSchema is sent to the model, and invalid answers are retried until one matches', async (t) => {
  const { settings, requests } = await startModelServer(t, [
    createTextResponse('It is the Orion.'),
    createTextResponse('{"ship":"Orion","crew":"twelve"}'),
    createTextResponse('{"ship":"Orion",', '"crew":12}'),
  ]);
  const outputSchema = z.object({ ship: z.string().describe('Name on the hull'), crew: z.number() });
  const result = await createAgent({ ...settings, outputSchema }).run('The Orion sails with twelve.');
  assert.deepEqual(result.structuredOutput, { ship: 'Orion', crew: 12 });
  assert.deepEqual([result.content, result.iterations], ['{"ship":"Orion","crew":12}', 3]);
  assert.match(requests[0].text, /Name on the hull/);
  assert.match(requests[1].body.messages.at(-1).content, /not valid JSON/);
  assert.match(requests[2].body.messages.at(-1).content, /crew: .*number/);
});

for (const [library, outputSchema] of SCHEMAS_BY_LIBRARY) {
  test(`${library}: structuredOutput has the defaults and transforms applied`, async () => {
    const { result, requests } = await runScriptedAgent(['{"city":7}', JSON.stringify(SCHEMA_INPUT)], { outputSchema });
    assert.deepEqual(result.structuredOutput, SCHEMA_OUTPUT);
    assert.match(requests[1].messages.at(-1).content, /city: /);
  });
}

for (const [kind, outputSchema, answer, expected] of [
  ['an object', COUNT_SCHEMA, '{"count":3}', { count: 3 }],
  ['a fenced object', COUNT_SCHEMA, 'Here:\n```json\n{"count":3}\n```', { count: 3 }],
  ['an array', z.array(z.number()), '[1,2]', [1, 2]],
  ['false', { type: 'boolean' }, 'false', false],
  ['null', z.string().nullable(), 'null', null],
  ['a string with a fence in it', z.string(), '"```js\\n1\\n```"', '```js\n1\n```'],
]) {
  test(`the answer may be ${kind}`, async () => {
    const { result } = await runScriptedAgent([answer], { outputSchema });
    assert.deepEqual([result.status, result.structuredOutput], ['completed', expected]);
  });
}

for (const [maxOutputRetries, expectedAttemptCount] of [
  [0, 1],
  [undefined, 4],
]) {
  test(`with maxOutputRetries ${maxOutputRetries}, the run fails at invalid answer ${expectedAttemptCount}`, async () => {
    const { result, requests } = await runScriptedAgent(() => '{"count":"many"}', {
      outputSchema: COUNT_SCHEMA,
      maxOutputRetries,
    });
    assert.deepEqual(
      [result.status, result.structuredOutput, result.content, requests.length],
      ['schema_validation_failed', undefined, '', expectedAttemptCount],
    );
    assert.equal(result.error, 'The answer does not match the output schema: /count: "many" is not of type "integer"');
    await assertValidHistory(result.history);
  });
}

test('tools can be used before a structured answer', async () => {
  const config = { tools: [createSpyTool('count')[0]], outputSchema: COUNT_SCHEMA };
  const { result } = await runScriptedAgent([createCallReply(['count']), '{"count":1}'], config);
  assert.deepEqual([result.toolCalls.length, result.structuredOutput], [1, { count: 1 }]);
});

test('a truncated answer is not structuredOutput, even if it parses', async () => {
  const { result } = await runScriptedAgent([{ text: '12', finish: 'length' }], { outputSchema: z.number() });
  assert.deepEqual([result.status, result.structuredOutput], ['truncated', undefined]);
});

test('partial_output contains each snapshot of the streamed answer', async () => {
  const { events } = await runScriptedAgent([{ text: ['{"ship":"Or', 'ion","crew":', '12}'] }], {
    outputSchema: { type: 'object' },
  });
  assert.deepEqual(
    filterByType(events, 'partial_output').map(({ output }) => output),
    [{ ship: 'Or' }, { ship: 'Orion' }, { ship: 'Orion', crew: 12 }],
  );
});

test("a run's outputSchema replaces the agent's for that run", async () => {
  const { agent } = createScriptedAgent(['"three"', '{"count":3}'], { outputSchema: COUNT_SCHEMA });
  assert.equal((await agent.run('Go.', { outputSchema: z.string() })).structuredOutput, 'three');
  assert.deepEqual((await agent.run('Go.')).structuredOutput, { count: 3 });
});

test("a subagent's structured answer does not become its parent's structuredOutput", async () => {
  const subagent = createScriptedAgent(['{"ship":"Orion"}'], {
    name: 'Aide',
    outputSchema: z.object({ ship: z.string() }),
  }).agent;
  const script = [createCallReply(['delegate_to_aide', { task: 'Look.' }]), '{"count":1}'];
  const { result } = await runScriptedAgent(script, { tools: [subagent], outputSchema: COUNT_SCHEMA });
  assert.deepEqual([result.toolCalls[0].output.content, result.structuredOutput], ['{"ship":"Orion"}', { count: 1 }]);
});
