// Validation of an approver's edited arguments, and the binding of an approval to the arguments that it listed.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { z } from 'zod';
import { assertProperties } from '../support/objects.mjs';
import {
  APPROVAL_REQUIRED_EVENT,
  createRuntimeFixture,
  createStatelessScript,
  runAndApprove,
  runUntilSuspended,
  waitForPendingApproval,
} from '../support/runtime.mjs';
import { createCallReply, createSpyTool, getToolMessages } from '../support/scripted.mjs';

const REQUEST = { input: 'Refund it.', agent: 'Shop', runId: 'job-7' };
const MODEL_ARGUMENTS = { usd: 80 };
const JSON_SCHEMA = {
  type: 'object',
  properties: { usd: { type: 'number', maximum: 100 } },
  required: ['usd'],
  additionalProperties: false,
};
const ZOD_SCHEMA = z.strictObject({ usd: z.number().max(100) });
const REFINEMENT_MESSAGE = 'usd must be a multiple of 10';
const isMultipleOfTen = ({ usd }) => usd % 10 === 0;
/** The refinement has no equivalent in the stored JSON Schema. */
const REFINED_SCHEMA = ZOD_SCHEMA.refine(isMultipleOfTen, REFINEMENT_MESSAGE);

/** Opens a runtime whose agent calls `refund` once, with `args`. `refundCalls` has the arguments of each execution. */
async function openShop(fixture, parameters, { args = MODEL_ARGUMENTS, inSubagent = false } = {}) {
  const [refund, refundCalls] = createSpyTool('refund', { parameters, needsApproval: true });
  const createProvider = (call) => scriptedModel(createStatelessScript(createCallReply(call)));
  const refundConfig = { provider: createProvider(['refund', args]), tools: [refund] };
  const delegationConfig = {
    provider: createProvider(['delegate_to_clerk', { task: 'Refund it.' }]),
    subagents: [createAgent({ name: 'Clerk', ...refundConfig })],
  };
  const shop = createAgent({ name: 'Shop', ...(inSubagent ? delegationConfig : refundConfig) });
  const runtime = await fixture.openRuntime([], { agents: [shop] });
  return { ...runtime, refundCalls };
}

/** Asserts that approving `approvalId` with `args` fails with `reasonPattern`, and changes no pending approval. */
async function assertEditRejected({ hitl }, approvalId, args, reasonPattern) {
  const approvalsBefore = await hitl.pending();
  const response = await hitl.approve(approvalId, { args });
  assertProperties(response, { ok: false, code: 'invalid_arguments' });
  assert.match(response.reason, reasonPattern);
  assert.deepEqual(await hitl.pending(), approvalsBefore);
}

/** Resumes the run, and asserts that it suspends with a new approval in place of `previousId`. Returns that approval. */
async function resumeUntilReopened(shop, previousId) {
  const { status, pendingApprovals } = await shop.agent.resume('job-7');
  assert.equal(status, 'requires_action');
  assert.equal(pendingApprovals.length, 1);
  assert.notEqual(pendingApprovals[0].approval_id, previousId);
  assert.deepEqual(await shop.hitl.pending(), pendingApprovals);
  assert.deepEqual(shop.refundCalls, []);
  return pendingApprovals[0];
}

for (const [schemaKind, parameters] of Object.entries({ 'JSON Schema': JSON_SCHEMA, 'Zod schema': ZOD_SCHEMA })) {
  for (const [location, hasAgent] of Object.entries({ with: true, without: false })) {
    test(`a runtime ${location} the agent rejects edits that violate a ${schemaKind}`, async (t) => {
      const fixture = createRuntimeFixture(t);
      const shop = await openShop(fixture, parameters);
      const approver = hasAgent ? shop : await fixture.openRuntime();
      const { id } = await runUntilSuspended(shop, REQUEST);
      for (const args of [{}, { usd: 'fifty' }, { usd: 101 }, { usd: null }, { usd: Number.NaN }]) {
        await assertEditRejected(approver, id, args, /usd/);
      }
      await assertEditRejected(approver, id, { usd: 50, currency: 'EUR' }, /currency/);

      assert.deepEqual(await approver.hitl.approve(id, { args: { usd: 50 } }), { ok: true, runId: 'job-7' });
      const { history } = await shop.agent.resume('job-7');
      assert.deepEqual(shop.refundCalls, [{ usd: 50 }]);
      assert.deepEqual(getToolMessages(history), ['(The user changed the arguments to {"usd":50}.)\nrefund ran']);
    });
  }
}

function assertMultipleOfTen(args) {
  if (!isMultipleOfTen(args)) throw new Error(REFINEMENT_MESSAGE);
  return true;
}

for (const [description, parameters, options] of [
  ['a Zod refinement', REFINED_SCHEMA],
  ['an async Zod refinement', ZOD_SCHEMA.refine(async (args) => isMultipleOfTen(args), REFINEMENT_MESSAGE)],
  ['a Zod refinement that throws', ZOD_SCHEMA.refine(assertMultipleOfTen)],
  ["a Zod refinement of a subagent's tool", REFINED_SCHEMA, { inSubagent: true }],
  [
    'a Zod refinement of a schema with a random default',
    ZOD_SCHEMA.extend({ requestId: z.string().default(randomUUID) }).refine(isMultipleOfTen, REFINEMENT_MESSAGE),
  ],
]) {
  test(`another runtime with the agent rejects an edit that fails ${description}`, async (t) => {
    const fixture = createRuntimeFixture(t);
    const { id } = await runUntilSuspended(await openShop(fixture, parameters, options), REQUEST);
    const approver = await openShop(fixture, parameters, options);
    await assertEditRejected(approver, id, { usd: 55 }, new RegExp(REFINEMENT_MESSAGE));
  });
}

for (const [owner, inSubagent] of Object.entries({ "the run's agent": false, 'a subagent': true })) {
  test(`an edit that fails only at resume reopens the approval of ${owner} with the model's arguments`, async (t) => {
    const fixture = createRuntimeFixture(t);
    const shop = await openShop(fixture, REFINED_SCHEMA, { inSubagent });
    const approver = await fixture.openRuntime();
    const { id } = await runUntilSuspended(shop, REQUEST);
    const [original] = await shop.hitl.pending();
    assert.equal(original.reopen_reason, undefined);
    assertProperties(await approver.hitl.approve(id, { args: { usd: 55 } }), { ok: true });

    const reopened = await resumeUntilReopened(shop, id);
    assertProperties(reopened, { call_id: original.call_id, tool_arguments: MODEL_ARGUMENTS });
    assert.match(reopened.reopen_reason, new RegExp(REFINEMENT_MESSAGE));
    assertProperties(await shop.hitl.approve(id), { ok: false, code: 'not_found' });

    await approver.hitl.approve(reopened.approval_id);
    const { status, history } = await shop.agent.resume('job-7');
    assert.equal(status, 'completed');
    assert.deepEqual(shop.refundCalls, [MODEL_ARGUMENTS]);
    assert.doesNotMatch(JSON.stringify(history), /changed the arguments/);
  });
}

test('a waiting stream emits a new approval event for each edit that fails at resume', async (t) => {
  const fixture = createRuntimeFixture(t);
  const shop = await openShop(fixture, REFINED_SCHEMA);
  const approver = await fixture.openRuntime();
  const edits = [{ usd: 55 }, { usd: 56 }, { usd: 50 }];
  const approvalIds = new Set();
  for await (const { eventType, data } of shop.agent.stream(REQUEST)) {
    if (eventType !== APPROVAL_REQUIRED_EVENT) continue;
    assert.deepEqual(data.tool_arguments, MODEL_ARGUMENTS);
    approvalIds.add(data.approval_id);
    assertProperties(await approver.hitl.approve(data.approval_id, { args: edits.shift() }), { ok: true });
  }
  assert.equal(approvalIds.size, 3);
  assert.deepEqual(shop.refundCalls, [{ usd: 50 }]);
});

test('a rejected edit leaves a stream waiting, and the approval can still be denied', async (t) => {
  const shop = await openShop(createRuntimeFixture(t), JSON_SCHEMA);
  const stream = shop.agent.stream(REQUEST);
  const { approval_id: approvalId } = await waitForPendingApproval(shop);
  await assertEditRejected(shop, approvalId, { usd: 101 }, /usd/);
  assertProperties(await shop.hitl.deny(approvalId), { ok: true });
  assertProperties(await stream.result, { status: 'completed' });
  assert.deepEqual(shop.refundCalls, []);
});

test('a Zod transform is applied once to edited arguments', async (t) => {
  const parameters = z.object({ usd: z.number().transform((usd) => usd * 100) });
  const shop = await openShop(createRuntimeFixture(t), parameters);
  const { id } = await runUntilSuspended(shop, REQUEST);
  await shop.hitl.approve(id, { args: { usd: 50 } });
  await shop.agent.resume('job-7');
  assert.deepEqual(shop.refundCalls, [{ usd: 5000 }]);
});

const RANDOM_ID = z.string().default(randomUUID);

for (const [description, parameters, args] of [
  ['a top-level field', z.object({ requestId: RANDOM_ID }), {}],
  ['a nested object', z.object({ options: z.object({ requestId: RANDOM_ID }).prefault({}) }), {}],
  ['array items', z.object({ items: z.array(z.object({ requestId: RANDOM_ID })) }), { items: [{}, {}] }],
  [
    'an object with a transform',
    z.object({ usd: z.number().transform((usd) => usd * 100), requestId: RANDOM_ID }),
    MODEL_ARGUMENTS,
  ],
]) {
  test(`a random default in ${description} keeps its approved value in another runtime`, async (t) => {
    const fixture = createRuntimeFixture(t);
    const first = await openShop(fixture, parameters, { args });
    const { pendingApprovals } = await first.agent.run(REQUEST);
    const [{ approval_id: approvalId, tool_arguments: approvedArguments }] = pendingApprovals;
    assert.match(JSON.stringify(approvedArguments), /"requestId":"[\da-f-]{36}"/);
    await first.hitl.approve(approvalId);

    const second = await openShop(fixture, parameters, { args });
    assertProperties(await second.agent.resume('job-7'), { status: 'completed' });
    assert.deepEqual(second.refundCalls, [approvedArguments]);
  });
}

for (const [change, parameters, expectedArguments] of [
  ['adds a default', ZOD_SCHEMA.extend({ currency: z.string().default('EUR') }), { usd: 80, currency: 'EUR' }],
  ['adds a transform', z.object({ usd: z.number().transform((usd) => usd * 100) }), { usd: 8000 }],
  ['strips a field', z.object({}), {}],
]) {
  test(`an approval is reopened if a deploy ${change}`, async (t) => {
    const fixture = createRuntimeFixture(t);
    const oldRelease = await openShop(fixture, ZOD_SCHEMA);
    const { id } = await runUntilSuspended(oldRelease, REQUEST);
    await oldRelease.hitl.approve(id);

    const newRelease = await openShop(fixture, parameters);
    const reopened = await resumeUntilReopened(newRelease, id);
    assert.deepEqual(reopened.tool_arguments, expectedArguments);
    assert.match(reopened.reopen_reason, /schema/);
    await newRelease.hitl.approve(reopened.approval_id);
    await newRelease.agent.resume('job-7');
    assert.deepEqual(newRelease.refundCalls, [expectedArguments]);
  });
}

test('an approved call keeps its listed value if a deploy changes the default', async (t) => {
  const fixture = createRuntimeFixture(t);
  const createSchema = (currency) => ZOD_SCHEMA.extend({ currency: z.string().default(currency) });
  await runAndApprove(await openShop(fixture, createSchema('USD')), REQUEST);
  const newRelease = await openShop(fixture, createSchema('EUR'));
  await newRelease.agent.resume('job-7');
  assert.deepEqual(newRelease.refundCalls, [{ usd: 80, currency: 'USD' }]);
});

test('an edit with an integer beyond the safe range is rejected', async (t) => {
  const fixture = createRuntimeFixture(t);
  const shop = await openShop(fixture, { type: 'object' });
  const { id } = await runUntilSuspended(shop, REQUEST);
  const unsafeEdits = [
    { orderId: 2 ** 53 },
    { orderId: -(2 ** 53) },
    { orders: [{ id: 2 ** 60 }] },
    { orderId: JSON.rawJSON('1234567890123456789') },
  ];
  for (const approver of [shop, await fixture.openRuntime()]) {
    for (const args of unsafeEdits) await assertEditRejected(approver, id, args, /cannot be represented exactly/);
  }
  await assertEditRejected(shop, id, { orderId: 1234567890123456789n }, /BigInt/i);

  const exactArguments = { orderId: '1234567890123456789', lineId: Number.MAX_SAFE_INTEGER, usd: 0.1 + 0.2 };
  assertProperties(await shop.hitl.approve(id, { args: exactArguments }), { ok: true });
  await shop.agent.resume('job-7');
  assert.deepEqual(shop.refundCalls, [exactArguments]);
});

test("a model's call with an integer beyond the safe range opens no approval", async (t) => {
  const args = '{"orderId":1234567890123456789}';
  const shop = await openShop(createRuntimeFixture(t), { type: 'object' }, { args });
  const { status, history } = await shop.agent.run(REQUEST);
  assert.equal(status, 'completed');
  assert.match(getToolMessages(history)[0], /1234567890123456789 cannot be represented exactly/);
  assert.deepEqual(shop.refundCalls, []);
  const { toolCalls } = await shop.agent.get('job-7');
  assert.deepEqual(toolCalls[0].args, { orderId: '1234567890123456789' });
});
