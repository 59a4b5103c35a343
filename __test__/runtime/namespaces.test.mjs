// Recovery continues only the runs of its runtime's namespace.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { test } from 'node:test';
import { assertProperties } from '../support/objects.mjs';
import {
  GATED_REQUEST,
  ISOLATE_CALLS,
  ISOLATE_REPLY,
  createRuntimeFixture,
  createStatelessScript,
  recoverRunIds,
  runAndApprove,
  runUntilSuspended,
} from '../support/runtime.mjs';

const SCRIPT = createStatelessScript(ISOLATE_REPLY);
const createRequest = (runId) => ({ ...GATED_REQUEST, runId });

test("by default a runtime does not recover, or warn of, the runs of another tenant's runtime", async (t) => {
  const fixture = createRuntimeFixture(t);
  const first = await fixture.openRuntime(SCRIPT);
  const second = await fixture.openRuntime(SCRIPT, { principal: { tenantId: randomUUID(), userId: 'ada' } });
  await runAndApprove(first.root, createRequest('first'));
  await runAndApprove(second.root, createRequest('second'));

  const errors = [];
  assert.deepEqual(await recoverRunIds(second.root, { onError: (error) => errors.push(error) }), ['second']);
  assert.deepEqual(errors, []);
  assert.deepEqual(await recoverRunIds(first.root), ['first']);
  assert.deepEqual(first.executedCalls, ISOLATE_CALLS);
  assert.deepEqual(second.executedCalls, ISOLATE_CALLS);
});

test('two services of one tenant each recover only their own namespace', async (t) => {
  const fixture = createRuntimeFixture(t);
  const billing = await fixture.openRuntime(SCRIPT, { namespace: randomUUID() });
  const support = await fixture.openRuntime(SCRIPT, { namespace: randomUUID() });
  await runAndApprove(billing, createRequest('invoice'));
  for (const caller of [support.root, support, support.operator]) assert.deepEqual(await caller.recover(), []);
  assert.deepEqual(support.requests, []);
  assert.deepEqual(await recoverRunIds(billing), ['invoice']);
});

test('a runtime recovers every tenant and user of a shared namespace, whatever its own principal', async (t) => {
  const fixture = createRuntimeFixture(t);
  const namespace = randomUUID();
  const frontend = await fixture.openRuntime(SCRIPT, { namespace });
  await runAndApprove(frontend, createRequest('own'));
  await runAndApprove(frontend.otherUser, createRequest('other-user'));
  await runAndApprove(frontend.otherTenant, createRequest('other-tenant'));
  const worker = await fixture.openRuntime(SCRIPT, { namespace, principal: { tenantId: 'ops', userId: 'worker' } });
  assert.deepEqual(await recoverRunIds(worker.root), ['other-tenant', 'other-user', 'own']);
});

test("a run that is started through as() has the runtime's namespace, and not its tenant's", async (t) => {
  const fixture = createRuntimeFixture(t);
  const platform = await fixture.openRuntime(SCRIPT);
  await runAndApprove(platform.otherTenant, createRequest('job-7'));
  const tenantRuntime = await fixture.openRuntime(SCRIPT, { principal: platform.otherTenant.principal });
  assert.deepEqual(await tenantRuntime.root.recover(), []);
  assert.deepEqual(await recoverRunIds(platform.root), ['job-7']);
});

test("an explicit visibility 'user' limits the root runtime's recovery to its own runs", async (t) => {
  const fixture = createRuntimeFixture(t);
  const runtime = await fixture.openRuntime(SCRIPT, { principal: { ...fixture.principal, visibility: 'user' } });
  await runAndApprove(runtime, createRequest('own'));
  await runAndApprove(runtime.otherUser, createRequest('other-user'));
  await runAndApprove(runtime.otherTenant, createRequest('other-tenant'));
  assert.deepEqual(await recoverRunIds(runtime.root), ['own']);
  assert.deepEqual(await recoverRunIds(runtime.operator), ['other-user']);
});

test('resume works across namespaces, and does not move the run to another one', async (t) => {
  const fixture = createRuntimeFixture(t);
  const owner = await fixture.openRuntime(SCRIPT);
  const other = await fixture.openRuntime([ISOLATE_REPLY], { namespace: randomUUID() });
  const { id } = await runUntilSuspended(owner, createRequest('job-7'));
  await other.hitl.approve(id);
  const { pendingApprovals } = await other.agent.resume('job-7');
  assert.deepEqual(other.executedCalls, ISOLATE_CALLS);

  await other.hitl.approve(pendingApprovals[0].approval_id);
  assert.deepEqual(await other.root.recover(), []);
  const [result] = await owner.root.recover();
  assertProperties(result, { runId: 'job-7', status: 'completed' });
});

test('a created run keeps the namespace of the runtime that created it', async (t) => {
  const fixture = createRuntimeFixture(t);
  const owner = await fixture.openRuntime(SCRIPT);
  const other = await fixture.openRuntime(SCRIPT, { namespace: randomUUID() });
  await owner.agent.create(createRequest('job-7'));
  const { pendingApprovals } = await other.agent.resume('job-7');
  await other.hitl.approve(pendingApprovals[0].approval_id);
  assert.deepEqual(await other.root.recover(), []);
  assert.deepEqual(await recoverRunIds(owner.root), ['job-7']);
});
