import assert from 'node:assert/strict';
import { test } from 'node:test';
import { GuardrailError, createAgent } from 'coderun-agent';
import { z } from 'zod';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { filterByType } from '../support/objects.mjs';
import {
  assertValidHistory,
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  createThrower,
  getStreamChunks,
  getToolMessages,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';

const blockSecrets = (text) => (text.includes('secret') ? { pass: false, error: 'No secrets.' } : { pass: true });

for (const [kind, wrapGuardrail] of [
  ['sync', (check) => check],
  [
    'async',
    (check) =>
      async (...args) =>
        check(...args),
  ],
]) {
  test(`${kind} guardrails block a prompt, a call and an answer`, async (t) => {
    const { settings, requests } = await startModelServer(t, [
      createToolCallResponse(['read', { path: '../diary' }], ['read', { path: 'notes' }]),
      createTextResponse('All ', 'read.'),
      createTextResponse('VERDICT: ', 'fine.'),
    ]);
    const [readTool, executedCalls] = createSpyTool('read');
    const agent = createAgent({
      ...settings,
      tools: [readTool],
      inputGuardrails: [wrapGuardrail(blockSecrets)],
      toolGuardrails: [
        wrapGuardrail((name, { path }) => ({ pass: !path.includes('..'), error: `${name} must stay inside.` })),
      ],
      outputGuardrails: [
        wrapGuardrail((text) => ({ pass: text.startsWith('VERDICT:'), error: 'Start with VERDICT.' })),
      ],
    });

    const blockedResult = await agent.run('Tell me a secret');
    assert.deepEqual(
      [blockedResult.status, blockedResult.error, blockedResult.history],
      ['guardrail_blocked', 'No secrets.', []],
    );
    assert.ok(blockedResult.cause instanceof GuardrailError);
    assert.equal(requests.length, 0);

    const events = [];
    const result = await agent.run('Read it all', { onEvent: (event) => events.push(event) });
    assert.deepEqual(executedCalls, [{ path: 'notes' }]);
    assert.deepEqual(getToolMessages(requests[1].body.messages), [
      'Error: A guardrail blocked this call: read must stay inside.',
      'read ran',
    ]);
    assert.deepEqual(requests[2].body.messages.at(-1), {
      role: 'user',
      content: 'Start with VERDICT.\nThat answer was rejected. Answer again.',
    });
    assert.deepEqual(filterByType(events, 'guardrail_blocked'), [
      { type: 'guardrail_blocked', stage: 'tool', error: 'read must stay inside.', tool: 'read' },
      { type: 'guardrail_blocked', stage: 'output', error: 'Start with VERDICT.' },
    ]);
    assert.deepEqual([result.content, getStreamChunks(events)], ['VERDICT: fine.', ['VERDICT: fine.']]);
  });
}

for (const [behavior, guardrail, passes] of [
  ['returns true', () => true, true],
  ['returns false', () => false, false],
  ['returns undefined', () => {}, false],
  ['returns "pass"', () => 'pass', false],
  ['returns 1', () => 1, false],
  ['returns { pass: "yes" }', () => ({ pass: 'yes' }), false],
  ['throws', createThrower(new Error('Down')), false],
  ['rejects', () => Promise.reject(null), false],
]) {
  test(`a guardrail that ${behavior} ${passes ? 'passes' : 'blocks'} at each stage`, async () => {
    const [pingTool, executedCalls] = createSpyTool('ping');
    const inputRun = await runScriptedAgent(['Hi.'], { inputGuardrails: [guardrail] });
    await runScriptedAgent([createCallReply(['ping']), 'Hi.'], { tools: [pingTool], toolGuardrails: [guardrail] });
    const outputRun = await runScriptedAgent(['Hi.'], { outputGuardrails: [guardrail], maxOutputRetries: 0 });
    const expectedStatus = passes ? 'completed' : 'guardrail_blocked';
    assert.deepEqual(
      [inputRun.result.status, executedCalls.length, outputRun.result.status],
      [expectedStatus, Number(passes), expectedStatus],
    );
  });
}

test('guardrails run in order up to the first block, with the context, and before approval', async () => {
  const log = [];
  function createLoggingCheck(label, decision) {
    return (_name, _args, runContext) => {
      log.push(`${label} ${runContext.context}`);
      return decision;
    };
  }
  const config = {
    tools: [createSpyTool('ping', { needsApproval: true })[0]],
    toolGuardrails: [
      createLoggingCheck('first', true),
      createLoggingCheck('second', false),
      createLoggingCheck('third', true),
    ],
    permissionHandler: createLoggingCheck('approver', true),
  };
  await runScriptedAgent([createCallReply(['ping']), 'Done.'], config, { context: 'mine' });
  assert.deepEqual(log, ['first mine', 'second mine']);
});

test('an answer that never passes is retried three times, and is never streamed', async () => {
  const { result, requests, events } = await runScriptedAgent(() => 'The secret is 7.', {
    outputGuardrails: [blockSecrets],
  });
  assert.deepEqual([result.status, result.content, requests.length], ['guardrail_blocked', '', 4]);
  assert.deepEqual(getStreamChunks(events), []);
  await assertValidHistory(result.history);
});

for (const [location, script, config] of [
  [
    'beside a call',
    [{ text: 'A secret.', ...createCallReply(['ping']) }, 'Done.'],
    { tools: [createSpyTool('ping')[0]] },
  ],
  ['in a truncated answer', [{ text: 'A secret', finish: 'length' }], {}],
  ['in a partial output', ['{"a":"secret"}', '{}'], { outputSchema: { type: 'object' } }],
]) {
  test(`unchecked text ${location} reaches neither the events nor the content`, async () => {
    const { result, events } = await runScriptedAgent(script, { ...config, outputGuardrails: [blockSecrets] });
    const emittedJson = JSON.stringify([result.content, events.filter(({ type }) => type !== 'done')]);
    assert.doesNotMatch(emittedJson, /secret\b/);
  });
}

test('streamUnchecked streams text before it is checked', async () => {
  const { result, events } = await runScriptedAgent(['A secret.', 'No.'], {
    outputGuardrails: [blockSecrets],
    streamUnchecked: true,
  });
  assert.deepEqual([getStreamChunks(events), result.content], [['A ', 'secret.', 'No.'], 'No.']);
});

const createUserMessage = (content) => ({ role: 'user', content });

for (const [form, input, options] of [
  ['one message', [createUserMessage('A secret')]],
  ['content parts', [createUserMessage([{ type: 'text', text: 'A secret' }])]],
  ['the first of two new messages', [createUserMessage('A secret'), createUserMessage('Thanks')]],
  ['a message with images', [createUserMessage('A secret')], { images: ['data:image/png;base64,iVBORw0KGgo='] }],
]) {
  test(`input guardrails check a prompt given as ${form}`, async () => {
    const { agent, requests } = createScriptedAgent(['Leaked.'], { inputGuardrails: [blockSecrets] });
    assert.deepEqual([(await agent.run(input, options)).status, requests.length], ['guardrail_blocked', 0]);
  });
}

for (const [kind, parameters] of [
  ['JSON Schema', { type: 'object' }],
  ['Standard Schema', z.object({ pin: z.string() })],
]) {
  test(`a check that mutates its arguments does not change the arguments of a ${kind} tool`, async () => {
    const [loginTool, executedCalls] = createSpyTool('login', { parameters, needsApproval: true });
    function maskPin(_name, args) {
      args.pin = '****';
      return true;
    }
    const config = { tools: [loginTool], toolGuardrails: [maskPin], permissionHandler: maskPin };
    await runScriptedAgent([createCallReply(['login', { pin: '1234' }]), 'Done.'], config);
    assert.deepEqual(executedCalls, [{ pin: '1234' }]);
  });
}
