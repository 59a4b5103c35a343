// Approvals in the AI SDK's chat client: colliding call ids, validated arguments and reopened approvals.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent, tool } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { z } from 'zod';
import { waitUntil } from '../support/async.mjs';
import { createRuntimeFixture } from '../support/runtime.mjs';
import { createCallReply, createSpyTool } from '../support/scripted.mjs';
import { PICK_TOOL, createHandlerFixture } from '../support/service.mjs';
import {
  AUTO_SEND_OPTIONS,
  getPartsAwaitingApproval,
  respondToApproval,
  startChat,
  waitForLastPart,
} from './support.mjs';

/** Creates a model that first makes the calls that `createCalls(prompt)` returns, and then answers "Done.". */
function createCallingModel(createCalls) {
  return scriptedModel(({ messages }) => {
    const { role, content } = messages.at(-1);
    return role === 'tool' ? 'Done.' : createCallReply(...createCalls(content));
  });
}

/** Creates a subagent that calls `pay` with the amount in its task, always with `callId`. */
function createPayer(callId) {
  const [pay, payments] = createSpyTool('pay', { needsApproval: true, execute: ({ usd }) => `Paid ${usd}.` });
  const provider = createCallingModel((task) => [['pay', { usd: Number(/\d+/.exec(task)) }, callId]]);
  return { payer: createAgent({ name: 'Payer', provider, tools: [pay] }), pay, payments };
}

function serveAgent(t, agent, options) {
  return createHandlerFixture(t, [], { config: { agents: [agent] }, agent, hitlMode: 'disabled', ...options });
}

const createDelegation = (name, usd, callId) => [`delegate_to_${name}`, { task: `Pay ${usd}.` }, callId];

function createParallelAgent(name, calls, config) {
  return createAgent({ name, provider: createCallingModel(() => calls), parallelTools: true, ...config });
}

/** Each function creates an agent that pays 5 and 5000 through `payer`, with both calls pending at once. */
const AGENT_FACTORIES = {
  'parallel subagents': (payer) =>
    createParallelAgent('Lead', [createDelegation('payer', 5, 'call_0'), createDelegation('payer', 5000, 'call_1')], {
      subagents: [payer],
    }),
  'nested parallel subagents': (payer) => {
    const provider = createCallingModel((task) => [['delegate_to_payer', { task }, 'call_0']]);
    const manager = createAgent({ name: 'Manager', provider, subagents: [payer] });
    const calls = [createDelegation('manager', 5, 'call_0'), createDelegation('manager', 5000, 'call_1')];
    return createParallelAgent('Lead', calls, { subagents: [manager] });
  },
  'subagents at different depths': (payer) => {
    const manager = createParallelAgent('Manager', [createDelegation('payer', 5000, 'call_0')], { subagents: [payer] });
    const calls = [createDelegation('payer', 5, 'call_0'), createDelegation('manager', 5000, 'call_1')];
    return createParallelAgent('Lead', calls, { subagents: [payer, manager] });
  },
};

function respondToPayment(chat, usd, approved) {
  const part = getPartsAwaitingApproval(chat).find(({ input }) => input.usd === usd);
  return chat.addToolApprovalResponse({ id: part.approval.id, approved });
}

/** Returns each `pay` part's output, or its state if it has none, by the amount in its input. */
function getPaymentResults(chat) {
  const parts = chat.toolParts.filter(({ type }) => type === 'tool-pay');
  const entries = parts.map(({ input, output, state }) => [input.usd, output ?? state]);
  return entries.sort(([first], [second]) => first - second);
}

for (const [topology, createLead] of Object.entries(AGENT_FACTORIES)) {
  for (const [callId, approvedUsd, deniedUsd] of [
    ['call_0', 5, 5000],
    ['call_0', 5000, 5],
    [undefined, 5, 5000],
    ['call_0~1', 5000, 5],
    ['1.0/call_0', 5, 5000],
  ]) {
    test(`${topology} that share the call id ${callId}: approving ${approvedUsd} pays only that`, async (t) => {
      const { payer, payments } = createPayer(callId);
      const api = await serveAgent(t, createLead(payer));
      const chat = await startChat(api);
      const { body: approvals } = await api.get('/approvals');
      assert.deepEqual(
        new Map(getPartsAwaitingApproval(chat).map(({ approval, input }) => [approval.id, input])),
        new Map(approvals.map((approval) => [approval.approval_id, approval.tool_arguments])),
      );
      assert.equal(new Set(approvals.map((approval) => approval.call_id)).size, 2);

      await respondToPayment(chat, approvedUsd, true);
      await respondToPayment(chat, deniedUsd, false);
      await waitForLastPart(chat, 'Done.');
      assert.deepEqual(payments, [{ usd: approvedUsd }]);
      const expected = [5, 5000].map((usd) => [usd, usd === approvedUsd ? `Paid ${usd}.` : 'output-denied']);
      assert.deepEqual(getPaymentResults(chat), expected);
      assert.deepEqual(api.errors, []);
    });
  }
}

test('colliding calls keep their parts when one is answered over HTTP and the page is reloaded', async (t) => {
  const { payer, payments } = createPayer('call_0');
  const api = await serveAgent(t, AGENT_FACTORIES['parallel subagents'](payer));
  const firstChat = await startChat(api);
  const largePayment = getPartsAwaitingApproval(firstChat).find(({ input }) => input.usd === 5000);
  await api.post(`/approvals/${largePayment.approval.id}/deny`);

  const chat = api.createChat({ ...AUTO_SEND_OPTIONS, id: firstChat.id });
  await chat.resumeStream();
  assert.deepEqual(getPaymentResults(chat), [
    [5, 'approval-requested'],
    [5000, 'output-denied'],
  ]);
  await respondToPayment(chat, 5, true);
  await waitForLastPart(chat, 'Done.');
  assert.deepEqual(payments, [{ usd: 5 }]);
});

async function startChatWithOwnAndDelegatedPayment(t) {
  const { payer, pay, payments } = createPayer('call_1');
  const calls = [createDelegation('payer', 5000, 'call_0'), ['pay', { usd: 5 }, 'call_1']];
  const api = await serveAgent(t, createParallelAgent('Lead', calls, { subagents: [payer], tools: [pay] }));
  return { chat: await startChat(api), payments };
}

test("an agent's call and its subagent's call with the same id are answered separately", async (t) => {
  const { chat, payments } = await startChatWithOwnAndDelegatedPayment(t);
  await respondToPayment(chat, 5, true);
  await respondToPayment(chat, 5000, false);
  await waitForLastPart(chat, 'Done.');
  assert.deepEqual(payments, [{ usd: 5 }]);
  assert.deepEqual(getPaymentResults(chat), [
    [5, 'Paid 5.'],
    [5000, 'output-denied'],
  ]);
});

test('a response to an approval in an earlier step is applied by sendMessage()', async (t) => {
  const { chat, payments } = await startChatWithOwnAndDelegatedPayment(t);
  await respondToPayment(chat, 5000, false);
  await waitForLastPart(chat, 'tool-pay output-denied');
  await respondToPayment(chat, 5, true);
  await chat.sendMessage();
  await waitForLastPart(chat, 'Done.');
  assert.deepEqual(payments, [{ usd: 5 }]);
});

/** Serves an agent whose `pay` tool has the schema `parameters`. The model calls it with `{ usd: 5 }`. */
async function servePaymentAgent(t, parameters, { isDelegated = false, ...options } = {}) {
  const payments = [];
  function execute(args) {
    payments.push(args);
    return 'Paid.';
  }
  const tools = [tool({ name: 'pay', parameters, needsApproval: true, execute })];
  const payer = createAgent({ name: 'Payer', provider: createCallingModel(() => [['pay', { usd: 5 }]]), tools });
  const agent = isDelegated
    ? createParallelAgent('Lead', [createDelegation('payer', 5)], { subagents: [payer] })
    : payer;
  return { api: await serveAgent(t, agent, options), payments };
}

test('a part that awaits approval has the validated arguments, which are the ones that execute', async (t) => {
  const { api, payments } = await servePaymentAgent(t, z.object({ usd: z.number(), fee: z.number().default(90) }));
  const chat = await startChat(api);
  assert.deepEqual(
    chat.toolParts.map(({ input }) => input),
    [{ usd: 5, fee: 90 }],
  );
  await respondToApproval(chat, true);
  await waitForLastPart(chat, 'Done.');
  assert.deepEqual(payments, [{ usd: 5, fee: 90 }]);
});

for (const isDelegated of [false, true]) {
  for (const approved of [true, false]) {
    const subject = isDelegated ? "a subagent's approval" : 'an approval';
    test(`${subject} that a schema change reopens has the new arguments, and approved: ${approved} applies`, async (t) => {
      const options = { runtimeFixture: createRuntimeFixture(t), isDelegated };
      const oldService = await servePaymentAgent(t, z.object({ usd: z.number() }), options);
      const { id, messages, toolParts } = await startChat(oldService.api);
      await oldService.api.runtime.close();

      const newSchema = z.object({ usd: z.number(), fee: z.number().default(90) });
      const { api, payments } = await servePaymentAgent(t, newSchema, options);
      const chat = api.createChat({ ...AUTO_SEND_OPTIONS, id, messages });
      await respondToApproval(chat, true);
      await waitForLastPart(chat, 'tool-pay approval-requested');
      const [reopened] = await api.runtime.hitl.pending();
      const part = chat.toolParts.at(-1);
      assert.equal(chat.toolParts.length, toolParts.length);
      assert.notEqual(part.approval.id, toolParts.at(-1).approval.id);
      assert.match(reopened.reopen_reason, /schema/);
      assert.deepEqual(part.approval, { id: reopened.approval_id, requestReason: reopened.reopen_reason });
      assert.deepEqual(part.input, { usd: 5, fee: 90 });
      assert.deepEqual(payments, []);

      await respondToApproval(chat, approved);
      await waitForLastPart(chat, 'Done.');
      assert.deepEqual(payments, approved ? [{ usd: 5, fee: 90 }] : []);
      assert.equal(chat.toolParts.at(-1).state, approved ? 'output-available' : 'output-denied');
    });
  }
}

test('a response to a superseded approval executes nothing, and returns the reopened approval', async (t) => {
  const runtimeFixture = createRuntimeFixture(t);
  const limitedSchema = z.object({ usd: z.number().refine((usd) => usd < 100, 'must be under 100') });
  const { api, payments } = await servePaymentAgent(t, limitedSchema, { runtimeFixture });
  const chat = await startChat(api);
  // This runtime has only the JSON Schema, which lacks the refinement, so the edit fails only when the run resumes.
  const secondRuntime = await runtimeFixture.openRuntime();
  const answer = await secondRuntime.hitl.approve(chat.toolParts[0].approval.id, { args: { usd: 5000 } });
  assert.equal(answer.ok, true);
  await waitUntil(async () => (await secondRuntime.hitl.pending()).length > 0);

  await respondToApproval(chat, true);
  await waitForLastPart(chat, 'tool-pay approval-requested');
  assert.match(chat.toolParts[0].approval.requestReason, /must be under 100/);
  assert.deepEqual(chat.toolParts[0].input, { usd: 5 });
  assert.deepEqual(payments, []);
  await respondToApproval(chat, true);
  await waitForLastPart(chat, 'Done.');
  assert.deepEqual(payments, [{ usd: 5 }]);
});

test('an approved client-side call keeps its output when the run continues', async (t) => {
  const api = await createHandlerFixture(t, [createCallReply(['pick']), 'Done.'], {
    tools: [{ ...PICK_TOOL, needsApproval: true }],
  });
  const chat = await startChat(api);
  await respondToApproval(chat, true);
  await waitForLastPart(chat, 'tool-pick input-available');
  await chat.addToolOutput({ toolCallId: chat.toolParts[0].toolCallId, output: 'blue' });
  await waitForLastPart(chat, 'Done.');
  assert.deepEqual(chat.partSummaries, ['tool-pick output-available', 'Done.']);
});
