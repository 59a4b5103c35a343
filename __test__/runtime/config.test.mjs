// Invalid options are rejected before anything is stored, with a ConfigError that names the option.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { LOOKUP_TOOL, openTestRuntime } from '../support/runtime.mjs';
import { createSpyTool } from '../support/scripted.mjs';

const createExpectedError = (message) => ({ name: 'ConfigError', code: 'invalid_config', message });

for (const [description, config, message] of [
  ['no database', { database: undefined }, /`database`/],
  ['an unsupported database URL', { database: 'mysql://127.0.0.1/runs' }, /`database`.*postgres/],
  ['no tenant', { principal: { userId: 'ada' } }, /tenantId/],
  ['an empty namespace', { namespace: '' }, /`namespace`/],
  ['a namespace over 200 bytes', { namespace: 'x'.repeat(201) }, /`namespace`.*200/],
  ['a misspelled option', { aprovalTimeoutMs: 1 }, /Did you mean `approvalTimeoutMs`/],
  ['a runbookProvider without `get`', { runbookProvider: { search() {} } }, /`runbookProvider`/],
  ['a plain object in `agents`', { agents: [{ name: 'Ops' }] }, /createAgent/],
  ['two agents with the same name', { agents: [createAgent({ name: 'Ops' }), createAgent({ name: 'Ops' })] }, /`Ops`/],
]) {
  test(`createRuntime rejects ${description}`, (t) =>
    assert.rejects(openTestRuntime(t, [], config), createExpectedError(message)));
}

for (const [description, fields, message] of [
  ['no input', { input: undefined }, /`input`/],
  ['a misspelled option', { hitlmode: 'approval_only' }, /Did you mean `hitlMode`/],
  ['an unknown hitlMode', { hitlMode: 'writes' }, /`hitlMode`.*external_write_only/],
  ['an unknown agent', { agent: 'Ops' }, /`Ops`/],
  ['a runId over 200 bytes', { runId: 'x'.repeat(201) }, /`runId`.*200/],
  ['a control character in its sessionId', { sessionId: 'a\0' }, /`sessionId`/],
  ['a tool that has `execute`', { tools: [createSpyTool('wipe')[0]] }, /`wipe`.*executeDynamicTool/],
  ['two tools with the same name', { tools: [LOOKUP_TOOL, LOOKUP_TOOL] }, /`lookup`/],
  ['an invalid tool schema', { tools: [{ name: 'wipe', parameters: { type: 'thing' } }] }, /`wipe`/],
  [
    'a misspelled `needsApproval` of a declared tool',
    { tools: [{ name: 'wipe', needsAproval: true }] },
    /`needsAproval`/,
  ],
  ['a misspelled `clientSide` of a declared tool', { tools: [{ name: 'wipe', clientside: true }] }, /`clientside`/],
]) {
  test(`a run with ${description} is rejected`, async (t) => {
    const { agent, sessions } = await openTestRuntime(t);
    const request = { input: 'Go.', ...fields };
    const expectedError = createExpectedError(message);
    await assert.rejects(agent.run(request), expectedError);
    await assert.rejects(agent.create(request), expectedError);
    await assert.rejects(async () => Array.fromAsync(agent.stream(request)), expectedError);
    assert.deepEqual(await sessions.list(), []);
  });
}

for (const [description, callMethod, message] of [
  ['an empty tenant', ({ as }) => as({ tenantId: '' }), /`tenantId`/],
  [
    'a signal passed to create()',
    ({ agent }) => agent.create({ input: 'Go.', signal: new AbortController().signal }),
    /`signal`/,
  ],
  ['a string as `roles`', ({ as }) => as({ tenantId: 'acme', roles: 'operator' }), /`roles`/],
  ['a misspelled `roles`', ({ as }) => as({ tenantId: 'acme', role: ['operator'] }), /Did you mean `roles`/],
  ['an unknown visibility', ({ as }) => as({ tenantId: 'acme', visibility: 'all' }), /`visibility`/],
  ['a misspelled recover() option', ({ recover }) => recover({ onerror() {} }), /Did you mean `onError`/],
  ['a string as `onContextRequired`', ({ recover }) => recover({ onContextRequired: 'log' }), /`onContextRequired`/],
  ['an unknown event type', ({ on }) => on('finished', () => {}), /`type`.*done/],
  ['a non-string runId', ({ agent }) => agent.get(7), /`runId`/],
  ['a negative cursor', ({ agent }) => agent.watch('job-7', { after: -1 }), /`after`/],
  ['a page limit over 1000', ({ sessions }) => sessions.list({ limit: 1001 }), /`limit`/],
  ['a malformed page cursor', ({ sessions }) => sessions.list({ after: 'next' }), /`after`/],
]) {
  test(`${description} is rejected`, async (t) => {
    const runtime = await openTestRuntime(t);
    await assert.rejects(async () => callMethod(runtime), createExpectedError(message));
  });
}

test('deny() with a non-string reason resolves with an error that names `reason`', async (t) => {
  const { hitl } = await openTestRuntime(t);
  const response = await hitl.deny('approval', 5);
  assert.match(response.reason, /`reason`/);
});
