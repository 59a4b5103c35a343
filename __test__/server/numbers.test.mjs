// Numbers that a double cannot represent, in tool outputs and in edited arguments.
import assert from 'node:assert/strict';
import { DatabaseSync } from 'node:sqlite';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { toNodeListener } from 'coderun-agent/server';
import express from 'express';
import { z } from 'zod';
import { createRuntimeFixture } from '../support/runtime.mjs';
import { createCallReply, createSpyTool, getToolMessages } from '../support/scripted.mjs';
import { createHandlerFixture } from '../support/service.mjs';
import {
  RUN_REQUEST,
  getStatusAndCode,
  readAllEvents,
  startChat,
  startSuspendedRun,
  waitForRunStatus,
} from './support.mjs';

const BIG_INTEGER = '1234567890123456789';
const INEXACT_INTEGERS = [BIG_INTEGER, `-${BIG_INTEGER}`, '9007199254740993', '1000000000000000000001'];
const INEXACT_NUMBERS = [...INEXACT_INTEGERS, '1.234567890123456789e18', '0.1234567890123456789', '1e-400', '1e400'];

const createExpressMount = (parser) => (handler) => express().use('/api', parser, toNodeListener(handler));

async function startRunAwaitingOutput(t, options) {
  const api = await createHandlerFixture(t, [createCallReply(['pick', {}, 'c1']), 'Done.'], options);
  await readAllEvents(api.send('/runs', RUN_REQUEST));
  const postOutput = (json) => api.post('/runs/r1/outputs', `{"outputs":[{"callId":"c1","output":${json}}]}`);
  return { api, postOutput };
}

async function startRunAwaitingApproval(t, { args = { id: 1 }, parameters, ...options } = {}) {
  const [remove, executedCalls] = createSpyTool('remove', { parameters, needsApproval: true });
  const agent = createAgent({ tools: [remove] });
  const script = [createCallReply(['remove', args]), 'Done.'];
  const api = await createHandlerFixture(t, script, { config: { agents: [agent] }, agent, ...options });
  const approvalId = await startSuspendedRun(api);
  const approve = (body) => api.post(`/approvals/${approvalId}/approve`, body);
  return { api, approve, executedCalls };
}

for (const json of [BIG_INTEGER, `{"ids":[${INEXACT_NUMBERS.join(',')}],"text":"\\"${BIG_INTEGER}"}`]) {
  test(`the client's output ${json} reaches the model unchanged`, async (t) => {
    const { api, postOutput } = await startRunAwaitingOutput(t);
    assert.equal((await postOutput(json)).status, 200);
    await waitForRunStatus(api, 'completed');
    assert.deepEqual(getToolMessages(api.runtime.requests[1].messages), [json]);
    assert.equal((await api.get('/runs/r1')).body.toolCalls[0].output.content, json);
  });
}

test("a chat client receives each inexact number in a tool's output as a string", async (t) => {
  const result = `{"inexact":[${INEXACT_NUMBERS.join(', ')}],"exact":[9007199254740991,0.30000000000000004,1e21]}`;
  const api = await createHandlerFixture(t, [createCallReply(['lookup']), 'Done.'], {
    config: { executeDynamicTool: () => result },
  });
  const chat = await startChat(api);
  const expected = { inexact: INEXACT_NUMBERS, exact: [9007199254740991, 0.30000000000000004, 1e21] };
  assert.deepEqual(chat.toolParts[0].output, expected);
});

test("a model's call with a big integer opens no approval, and a chat client receives it as a string", async (t) => {
  const api = await createHandlerFixture(t, [createCallReply(['isolate', `{"id":${BIG_INTEGER}}`]), 'Done.']);
  const chat = await startChat(api);
  assert.deepEqual(chat.partSummaries, ['tool-isolate output-error', 'Done.']);
  assert.deepEqual(chat.toolParts[0].input, { id: BIG_INTEGER });
  assert.deepEqual(api.runtime.executedCalls, []);
});

test('an edit with an inexact number is refused, and the approval stays open', async (t) => {
  const { api, approve, executedCalls } = await startRunAwaitingApproval(t);
  for (const literal of INEXACT_NUMBERS) {
    for (const json of [`{"id":${literal}}`, `{"ids":[{"id":\n${literal}}]}`]) {
      const response = await approve(`{"args":${json}}`);
      assert.deepEqual(getStatusAndCode(response), [400, 'invalid_arguments'], json);
      assert.ok(response.body.error.message.includes(literal), response.body.error.message);
    }
  }
  const args = { id: BIG_INTEGER, largest: Number.MAX_SAFE_INTEGER, sum: 0.1 + 0.2, large: 1e21, zero: 0 };
  assert.equal((await approve({ args })).status, 200);
  await waitForRunStatus(api, 'completed');
  assert.deepEqual(executedCalls, [args]);
});

test("an edit that fails the tool's schema is refused, and the approval stays open", async (t) => {
  const { api, approve, executedCalls } = await startRunAwaitingApproval(t, { parameters: z.object({ id: z.int() }) });
  for (const args of [{}, { id: 'one' }, { id: 1.5 }]) {
    assert.deepEqual(getStatusAndCode(await approve({ args })), [400, 'invalid_arguments']);
  }
  assert.equal((await approve({})).status, 200);
  await waitForRunStatus(api, 'completed');
  assert.deepEqual(executedCalls, [{ id: 1 }]);
});

test('after express.json(), an output or an edit with an integer that it rounded is refused', async (t) => {
  const mount = createExpressMount(express.json());
  const { postOutput } = await startRunAwaitingOutput(t, { mount });
  const { approve } = await startRunAwaitingApproval(t, { mount });
  for (const literal of INEXACT_INTEGERS) {
    assert.deepEqual(getStatusAndCode(await postOutput(`{"id":${literal}}`)), [400, 'invalid_outputs']);
    assert.deepEqual(getStatusAndCode(await approve(`{"args":{"id":${literal}}}`)), [400, 'invalid_arguments']);
  }
  assert.equal((await postOutput(`{"id":"${BIG_INTEGER}"}`)).status, 200);
});

test('after express.raw(), an output keeps its big integer', async (t) => {
  const { api, postOutput } = await startRunAwaitingOutput(t, {
    mount: createExpressMount(express.raw({ type: '*/*' })),
  });
  await postOutput(BIG_INTEGER);
  await waitForRunStatus(api, 'completed');
  assert.deepEqual(getToolMessages(api.runtime.requests[1].messages), [BIG_INTEGER]);
});

test('a call with the exact number 1e18 can be approved after its Zod schema has parsed it', async (t) => {
  const parameters = z.object({ id: z.number() });
  const { api, approve, executedCalls } = await startRunAwaitingApproval(t, { args: '{"id":1e18}', parameters });
  assert.deepEqual(await approve({}), { status: 200, body: { runId: 'r1' } });
  await waitForRunStatus(api, 'completed');
  assert.deepEqual(executedCalls, [{ id: 1e18 }]);
});

/** Stores a big integer in the approval, as a Rust runtime or an earlier release on the same database would. */
async function startRunWithStoredBigInteger(t) {
  const runtimeFixture = createRuntimeFixture(t, { sqlite: true });
  const oldService = await startRunAwaitingApproval(t, { runtimeFixture });
  await oldService.api.runtime.close();
  {
    using database = new DatabaseSync(runtimeFixture.database);
    const statement = database.prepare('UPDATE coderun_approvals SET item = replace(item, ?, ?)');
    statement.run('{"id":1}', `{"id":${BIG_INTEGER}}`);
  }
  return createHandlerFixture(t, [], { runtimeFixture, advance: false });
}

test('a stored approval with a big integer cannot be approved', async (t) => {
  const api = await startRunWithStoredBigInteger(t);
  const [approval] = (await api.get('/approvals')).body;
  const response = await api.post(`/approvals/${approval.approval_id}/approve`);
  assert.deepEqual(getStatusAndCode(response), [400, 'invalid_arguments']);
});

test('a stored approval with a big integer is listed with that integer as a string', async (t) => {
  const api = await startRunWithStoredBigInteger(t);
  const [approval] = (await api.get('/approvals')).body;
  assert.deepEqual(approval.tool_arguments, { id: BIG_INTEGER });
});
