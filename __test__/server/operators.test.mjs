// The role `operator`: interrupted calls, and the routes that can access other users' runs.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { waitForever, waitUntil } from '../support/async.mjs';
import { createRuntimeFixture } from '../support/runtime.mjs';
import { createCallReply, createSpyTool, getToolMessages } from '../support/scripted.mjs';
import { createHandlerFixture, createHostCallReply } from '../support/service.mjs';
import {
  AUTO_SEND_OPTIONS,
  RUN_REQUEST,
  getStatusAndCode,
  readAllEvents,
  respondToApproval,
  startChat,
  startSuspendedRun,
  waitForLastPart,
  waitForRunStatus,
} from './support.mjs';

const createOneCallModel = (...call) =>
  scriptedModel(({ messages }) => (messages.at(-1).role === 'tool' ? 'Done.' : createCallReply(call)));

/** Closes a service while `refund` executes, and returns a second service on which that call is interrupted. */
async function createInterruptedRun(t, { needsApproval = true, isDelegated = false } = {}) {
  const runtimeFixture = createRuntimeFixture(t);
  async function startService(execute) {
    const [refund, refunds] = createSpyTool('refund', { needsApproval, execute });
    const provider = createOneCallModel('refund', { order: 7 }, 'c1');
    let agent = createAgent({ name: 'Clerk', provider, tools: [refund] });
    if (isDelegated) {
      const leadModel = createOneCallModel('delegate_to_clerk', { task: 'Refund.' }, 'c1');
      agent = createAgent({ name: 'Lead', provider: leadModel, subagents: [agent] });
    }
    const options = { runtimeFixture, config: { agents: [agent] }, agent, hitlMode: 'disabled' };
    return { api: await createHandlerFixture(t, [], options), refunds, requests: provider.requests };
  }
  const firstService = await startService(waitForever);
  const firstChat = firstService.api.createChat(AUTO_SEND_OPTIONS);
  const response = firstChat.sendMessage({ text: 'Refund order 7.' });
  if (needsApproval) {
    await response;
    await respondToApproval(firstChat, true);
  }
  await waitUntil(() => firstService.refunds.length === 1);
  await firstService.api.runtime.close();
  await waitUntil(() => firstChat.status === 'error');

  const service = await startService(() => 'Refunded.');
  const runId = firstChat.lastMessage.id;
  await waitForRunStatus(service.api, 'requires_action', runId);
  const { body: run } = await service.api.get(`/runs/${runId}`);
  const callId = run.interruptedToolCalls[0].call_id;
  return {
    ...service,
    runId,
    callId,
    chat: service.api.createChat({ ...AUTO_SEND_OPTIONS, id: firstChat.id, messages: firstChat.messages }),
    settleCall: (client, fields) => client.post(`/runs/${runId}/outputs`, { outputs: [{ callId, ...fields }] }),
  };
}

for (const isDelegated of [false, true]) {
  const subject = isDelegated ? "a subagent's interrupted call" : 'an interrupted call';

  test(`only an operator of the tenant can settle ${subject}`, async (t) => {
    const { api, runId, refunds, requests, settleCall } = await createInterruptedRun(t, { isDelegated });
    for (const fields of [{ retry: true }, { output: 'Forged.' }, { output: { success: false, error: 'Forged.' } }]) {
      assert.deepEqual(getStatusAndCode(await settleCall(api, fields)), [403, 'forbidden']);
      for (const client of [api.otherUser, api.otherTenant, api.otherTenantOperator]) {
        assert.deepEqual(getStatusAndCode(await settleCall(client, fields)), [404, 'run_not_found']);
      }
    }
    assert.equal((await settleCall(api.operator, { output: 'Confirmed by the bank.' })).status, 200);
    await waitForRunStatus(api, 'completed', runId);
    assert.deepEqual(getToolMessages(requests.at(-1).messages), ['Confirmed by the bank.']);
    assert.deepEqual(refunds, []);
    assert.deepEqual(api.errors, []);
  });

  test(`an operator's retry of ${subject} opens a new approval in its user's chat`, async (t) => {
    const { api, chat, callId, refunds, settleCall } = await createInterruptedRun(t, { isDelegated });
    assert.equal((await settleCall(api.operator, { retry: true })).status, 200);
    const approval = await waitUntil(async () => (await api.get('/approvals')).body[0]);
    assert.equal(approval.call_id, callId);
    assert.match(approval.reopen_reason, /An operator asked to run this call again/);
    assert.deepEqual((await api.operator.get('/approvals')).body, []);
    const operatorResponse = await api.operator.post(`/approvals/${approval.approval_id}/approve`);
    assert.deepEqual(getStatusAndCode(operatorResponse), [404, 'approval_not_found']);
    assert.deepEqual(refunds, []);

    await chat.resumeStream();
    assert.deepEqual(chat.toolParts.at(-1).approval, {
      id: approval.approval_id,
      requestReason: approval.reopen_reason,
    });
    await respondToApproval(chat, true);
    await waitForLastPart(chat, 'Done.');
    assert.deepEqual(refunds, [{ order: 7 }]);
  });
}

test("the user can deny an operator's retry", async (t) => {
  const { api, runId, refunds, settleCall } = await createInterruptedRun(t);
  await settleCall(api.operator, { retry: true });
  const approval = await waitUntil(async () => (await api.get('/approvals')).body[0]);
  await api.post(`/approvals/${approval.approval_id}/deny`);
  await waitForRunStatus(api, 'completed', runId);
  assert.deepEqual(refunds, []);
});

test("an operator's retry of a call that needed no approval executes it once", async (t) => {
  const { api, runId, refunds, settleCall } = await createInterruptedRun(t, { needsApproval: false });
  assert.deepEqual(getStatusAndCode(await settleCall(api, { retry: true })), [403, 'forbidden']);
  assert.equal((await settleCall(api.operator, { retry: true })).status, 200);
  await waitForRunStatus(api, 'completed', runId);
  assert.deepEqual(getStatusAndCode(await settleCall(api.operator, { retry: true })), [400, 'invalid_outputs']);
  assert.deepEqual(refunds, [{ order: 7 }]);
});

test('a tool output in a chat message does not settle an interrupted call', async (t) => {
  const { api, chat, runId, refunds } = await createInterruptedRun(t);
  await chat.addToolOutput({ toolCallId: chat.toolParts[0].toolCallId, output: 'Forged.' });
  await chat.sendMessage();
  assert.match(chat.error.message, /`refund`, which may have taken effect/);
  const { body: run } = await api.get(`/runs/${runId}`);
  assert.equal(run.interruptedToolCalls.length, 1);
  assert.deepEqual(refunds, []);
});

test("an operator can read and cancel another user's run, within its tenant only", async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('isolate')]);
  await startSuspendedRun(api, { ...RUN_REQUEST, sessionId: 's1' });
  for (const path of ['/runs/r1', '/runs/r1/events', '/runs/r1/timeline', '/sessions/s1']) {
    const response = await api.operator.send(path);
    assert.equal(response.status, 200, path);
    assert.match(await response.text(), /"r1"/, path);
    assert.equal((await api.otherTenantOperator.send(path)).status, 404, path);
  }
  const { body: sessions } = await api.operator.get('/sessions');
  assert.deepEqual(
    sessions.map(({ sessionId, userId }) => [sessionId, userId]),
    [['s1', 'ada']],
  );
  assert.deepEqual((await api.otherTenantOperator.get('/sessions')).body, []);
  assert.equal((await api.otherTenantOperator.post('/runs/r1/cancel')).status, 404);
  assert.equal((await api.operator.post('/runs/r1/cancel')).status, 200);
  assert.equal((await api.get('/runs/r1')).body.reason, 'aborted');
});

test("an operator cannot steer, join, continue or approve another user's run", async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('isolate')]);
  const chat = await startChat(api, { id: 's1' });
  const runId = chat.lastMessage.id;
  const [part] = chat.toolParts;
  const approvedMessage = { ...chat.lastMessage, parts: [{ ...part, approval: { ...part.approval, approved: true } }] };
  for (const [path, body, expected] of [
    [`/runs/${runId}/steer`, { text: 'Stop.' }, [404, 'run_not_found']],
    ['/runs', { input: 'Go.', runId }, [409, 'conflict']],
    ['/runs', { input: 'Go.', sessionId: 's1' }, [409, 'conflict']],
    ['/chat', { id: 's1', messages: [chat.messages[0]] }, [409, 'conflict']],
    ['/chat', { id: 's1', messages: [approvedMessage] }, [404, 'run_not_found']],
    [`/approvals/${part.approval.id}/approve`, {}, [404, 'approval_not_found']],
    [`/approvals/${part.approval.id}/deny`, {}, [404, 'approval_not_found']],
  ]) {
    assert.deepEqual(getStatusAndCode(await api.operator.post(path, body)), expected, path);
  }
  assert.equal((await api.operator.send('/chat/s1/stream')).status, 204);
  assert.equal((await api.get('/approvals')).body.length, 1);
  assert.equal(api.runtime.requests.length, 1);
});

test('an operator starts, steers and approves its own runs', async (t) => {
  const api = await createHandlerFixture(t, [createHostCallReply('isolate'), 'Done.']);
  const approvalId = await startSuspendedRun(api.operator);
  assert.equal((await api.operator.post('/runs/r1/steer', { text: 'Be brief.' })).status, 200);
  assert.equal((await api.operator.post(`/approvals/${approvalId}/approve`)).status, 200);
  await waitForRunStatus(api.operator, 'completed');
  assert.equal((await api.get('/runs/r1')).status, 404);
});

for (const fields of [{ visibility: 'tenant' }, { roles: ['admin', 'Operator'] }]) {
  test(`a principal with ${JSON.stringify(fields)} sees only its own runs over HTTP`, async (t) => {
    const runtimeFixture = createRuntimeFixture(t);
    const { tenantId } = runtimeFixture.principal;
    const authenticate = ({ headers }) => ({ tenantId, userId: headers.get('x-user'), ...fields });
    const api = await createHandlerFixture(t, ['Hello.'], { runtimeFixture, authenticate });
    await readAllEvents(api.send('/runs', RUN_REQUEST));
    assert.equal((await api.get('/runs/r1')).status, 200);
    assert.equal((await api.otherUser.get('/runs/r1')).status, 404);
    assert.deepEqual((await api.otherUser.get('/sessions')).body, []);
  });
}
