// A number that would change when parsed as a double must not reach a tool, an approver or `structuredOutput`.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { z } from 'zod';
import { filterByType } from '../support/objects.mjs';
import {
  assertValidHistory,
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  getToolMessages,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { PROTOCOLS, createEventStream, createTextStream, startProtocolServer } from '../support/streams.mjs';

const LARGE_INTEGER = '1234567890123456789';
const OBJECT_SCHEMA = { type: 'object' };

function assertInexactError(message, literal) {
  assert.ok(message.includes(`the number ${literal} cannot be represented exactly`), message);
}

/** Runs one call with the argument text `json`. `checkedArgs` records what the guardrail and the approver receive. */
async function runToolCall(json, parameters = OBJECT_SCHEMA) {
  const [lookupTool, executedCalls] = createSpyTool('lookup', { parameters, needsApproval: true });
  const checkedArgs = [];
  function recordAndAllow(_name, args) {
    checkedArgs.push(args);
    return true;
  }
  const config = { tools: [lookupTool], toolGuardrails: [recordAndAllow], permissionHandler: recordAndAllow };
  const agentRun = await runScriptedAgent([createCallReply(['lookup', json]), 'Done.'], config);
  return { ...agentRun, executedCalls, checkedArgs };
}

for (const [description, literal] of [
  ['2^53', '9007199254740992'],
  ['2^53 + 1', '9007199254740993'],
  ['-(2^53 + 1)', '-9007199254740993'],
  ['a 19-digit integer', LARGE_INTEGER],
  ['an integer beyond 64 bits', '123456789012345678901234567890'],
  ['a large integer with a zero fraction', '9007199254740993.0'],
  ['a large integer with a zero exponent', '9007199254740993e0'],
  ['a large integer in scientific notation', '1.234567890123456789E+18'],
  ['a decimal with 18 significant digits', '0.123456789012345678'],
  ['a decimal that rounds to 1', '1.00000000000000000001'],
  ['a number that underflows to 0', '1e-400'],
  ['a negative number that underflows to 0', '-1e-400'],
]) {
  test(`a call with ${description} is rejected, and is reported with a string`, async () => {
    const { result, events, requests, executedCalls, checkedArgs } = await runToolCall(`{"id":${literal}}`);
    assert.deepEqual([executedCalls, checkedArgs], [[], []]);
    assertInexactError(getToolMessages(requests[1].messages)[0], literal);
    assert.deepEqual(result.toolCalls[0].args, { id: literal });
    assert.deepEqual(filterByType(events, 'tool_call')[0].args, { id: literal });
    assert.equal(result.history[1].tool_calls[0].function.arguments, `{"id":${literal}}`);
    await assertValidHistory(result.history);
  });

  test(`a structured answer with ${description} is rejected, and the model can send a string`, async () => {
    const script = [`{"id":${literal}}`, `{"id":"${literal}"}`];
    const { result, requests } = await runScriptedAgent(script, { outputSchema: OBJECT_SCHEMA });
    assert.deepEqual(result.structuredOutput, { id: literal });
    assertInexactError(requests[1].messages.at(-1).content, literal);
  });
}

for (const [description, json] of [
  ['the safe integer limits', '{"max":9007199254740991,"min":-9007199254740991}'],
  ['a timestamp in microseconds', '{"time":1893456000123456}'],
  ['doubles with 17 significant digits', '{"sum":0.30000000000000004,"small":1.2345678901234567e-7}'],
  ['large numbers with an exponent', '{"a":1e21,"b":6.02214076E+23,"c":-1e308}'],
  ['the smallest doubles', '{"subnormal":5e-324,"normal":2.2250738585072014e-308}'],
  ['trailing zeros', '{"price":1.500000000000000000000000}'],
  ['leading zeros in a fraction', '{"dose":0.000000000000000000000000125}'],
  ['zero in several notations', '{"a":0,"b":0.0,"c":0e-400}'],
  ['digits in a string', `{"id":"${LARGE_INTEGER}"}`],
  ['digits in a key', `{"${LARGE_INTEGER}":1}`],
  ['digits after an escaped quote', String.raw`{"text":"a\" ${LARGE_INTEGER} \"b"}`],
  ['digits after an escaped backslash and quote', String.raw`{"text":"a\\\" ${LARGE_INTEGER}"}`],
  ['digits in a string after one that ends in a backslash', String.raw`{"path":"C:\\","id":"${LARGE_INTEGER}"}`],
  ['digits after a Unicode escape of a quote', String.raw`{"text":"\u0022${LARGE_INTEGER}"}`],
  ['JSON text in a string', JSON.stringify({ body: `{"id":${LARGE_INTEGER}}` })],
]) {
  test(`a call and a structured answer with ${description} are unchanged`, async () => {
    const expected = JSON.parse(json);
    const { result, executedCalls, checkedArgs } = await runToolCall(json);
    assert.deepEqual([executedCalls, checkedArgs], [[expected], [expected, expected]]);
    assert.deepEqual(result.toolCalls[0].args, expected);
    const structuredRun = await runScriptedAgent([json], { outputSchema: OBJECT_SCHEMA });
    assert.deepEqual(structuredRun.result.structuredOutput, expected);
  });
}

for (const [position, formatJson] of [
  ['in a nested array', (value) => `{"rows":[{"ids":[1,${value}]}]}`],
  ['between whitespace', (value) => `{ "id" :\n\t${value}\n}`],
  ['after a string that ends in a backslash', (value) => String.raw`{"path":"C:\\","id":${value}}`],
  ['after a string with one escaped quote', (value) => String.raw`{"size":"5\"","id":${value}}`],
  ['after non-ASCII text', (value) => `{"name":"é😀","id":${value}}`],
  ['that occurs twice', (value) => `{"from":${value},"count":2,"to":${value}}`],
]) {
  test(`an inexact number ${position} is detected`, async () => {
    const { result, executedCalls } = await runToolCall(formatJson(LARGE_INTEGER));
    assert.deepEqual(executedCalls, []);
    assertInexactError(result.toolCalls[0].output.error, LARGE_INTEGER);
    assert.deepEqual(result.toolCalls[0].args, JSON.parse(formatJson(`"${LARGE_INTEGER}"`)));
  });
}

for (const [description, parameters] of [
  ['a JSON Schema string', { type: 'object', properties: { id: { type: 'string' } } }],
  ['a Zod number', z.object({ id: z.number() })],
  ['a coerced Zod bigint', z.object({ id: z.coerce.bigint() })],
]) {
  test(`an inexact number is rejected for ${description}`, async () => {
    const { result, executedCalls } = await runToolCall(`{"id":${LARGE_INTEGER}}`, parameters);
    assert.deepEqual(executedCalls, []);
    assertInexactError(result.toolCalls[0].output.error, LARGE_INTEGER);
  });
}

test('a number that overflows a double is rejected', async () => {
  const { result, executedCalls } = await runToolCall('{"id":1e400}');
  assert.deepEqual([executedCalls, result.toolCalls[0].output.success], [[], false]);
  const structuredRun = await runScriptedAgent(['1e400'], { outputSchema: { type: 'number' }, maxOutputRetries: 0 });
  assert.equal(structuredRun.result.status, 'schema_validation_failed');
});

test('the other calls of the same response are executed', async () => {
  const [lookupTool, executedCalls] = createSpyTool('lookup');
  const reply = createCallReply(['lookup', `{"id":${LARGE_INTEGER}}`], ['lookup', { id: 7 }]);
  await runScriptedAgent([reply, 'Done.'], { tools: [lookupTool] });
  assert.deepEqual(executedCalls, [{ id: 7 }]);
});

test("a subagent's call and structured answer are checked too", async () => {
  const json = `{"id":${LARGE_INTEGER}}`;
  const [lookupTool, executedCalls] = createSpyTool('lookup');
  const subagentScript = [createCallReply(['lookup', json]), json, '{"id":7}'];
  const subagentConfig = { name: 'Aide', tools: [lookupTool], outputSchema: OBJECT_SCHEMA };
  const subagents = [createScriptedAgent(subagentScript, subagentConfig).agent];
  const script = [createCallReply(['delegate_to_aide', { task: 'Help.' }]), 'Done.'];
  const { result, events } = await runScriptedAgent(script, { subagents });
  assert.deepEqual([executedCalls, getToolMessages(result.history)], [[], ['{"id":7}']]);
  const callEvent = events.find(({ event }) => event?.type === 'tool_call').event;
  assert.deepEqual(callEvent.args, { id: LARGE_INTEGER });
});

for (const protocol of PROTOCOLS) {
  for (const literal of [LARGE_INTEGER, '123456789012345678901234567890', '0.12345678901234567891']) {
    test(`${protocol.provider}: a call with ${literal} is rejected`, async (t) => {
      const callEvents = protocol.createCallEvents(`{"id":${literal}}`);
      const { settings } = await startProtocolServer(t, protocol, [
        createEventStream(protocol.startEvents, callEvents, protocol.endEvents),
        createTextStream(protocol, 'Done.'),
      ]);
      const [actTool, executedCalls] = createSpyTool('act');
      const result = await createAgent({ ...settings, tools: [actTool] }).run('Go.');
      assert.deepEqual([executedCalls, result.toolCalls[0].args], [[], { id: literal }]);
      assertInexactError(result.toolCalls[0].output.error, literal);
    });
  }
}

for (const [description, text] of [
  ['at the root', LARGE_INTEGER],
  ['in a code fence', `\`\`\`json\n{"id":${LARGE_INTEGER}}\n\`\`\``],
  ['in a code fence after an unpaired quote', `The 5" part:\n\`\`\`json\n{"id":${LARGE_INTEGER}}\n\`\`\``],
  ['split between chunks', ['{"id":1234567890', '123456789}']],
]) {
  test(`a structured answer with an inexact number ${description} fails validation`, async () => {
    const { result } = await runScriptedAgent([{ text }], { outputSchema: z.unknown(), maxOutputRetries: 0 });
    assert.deepEqual([result.status, result.structuredOutput], ['schema_validation_failed', undefined]);
    assertInexactError(result.error, LARGE_INTEGER);
  });
}

test('digits outside the code fence of a structured answer are ignored', async () => {
  const text = `Order ${LARGE_INTEGER}:\n\`\`\`json\n{"count":3}\n\`\`\``;
  const { result } = await runScriptedAgent([text], { outputSchema: OBJECT_SCHEMA });
  assert.deepEqual(result.structuredOutput, { count: 3 });
});

test('an answer without outputSchema may contain any number', async () => {
  const { result } = await runScriptedAgent([`{"id":${LARGE_INTEGER}}`]);
  assert.deepEqual([result.status, result.content], ['completed', `{"id":${LARGE_INTEGER}}`]);
});
