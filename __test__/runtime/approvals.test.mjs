// The approval inbox: authorization, expiry and single use.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertProperties, pickKeys } from '../support/objects.mjs';
import {
  APPROVAL_REQUIRED_EVENT,
  APPROVAL_RESOLVED_EVENT,
  GATED_REQUEST,
  ISOLATE_CALLS,
  ISOLATE_REPLY,
  createRuntimeFixture,
  getEventData,
  openTestRuntime,
  readStoredEvents,
  runUntilSuspended,
  waitForPendingApproval,
  waitUntilApprovalsExpire,
} from '../support/runtime.mjs';
import { DENIAL_MESSAGE, getToolMessages } from '../support/scripted.mjs';

test('only the user who started a run can list and decide its approval', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
  const { runId, id } = await runUntilSuspended(runtime);
  const callerWithoutUser = runtime.as({ tenantId: runtime.principal.tenantId });
  for (const { hitl } of [runtime.otherUser, runtime.otherTenant, callerWithoutUser]) {
    assert.deepEqual(await hitl.pending(), []);
    assertProperties(await hitl.approve(id), { ok: false });
    assertProperties(await hitl.deny(id), { ok: false });
  }
  const [approval] = await runtime.hitl.pending();
  assertProperties(approval, { approval_id: id, run_id: runId, tool_arguments: { host: 'web-01' } });
  await assert.rejects(runtime.agent.resume(runId), { code: 'nothing_answered' });
  await assert.rejects(runtime.agent.resume(runId, [{ callId: 'c1', output: 'x' }]), { code: 'invalid_outputs' });
  assert.deepEqual(runtime.executedCalls, []);
});

test('an approval expires five minutes after it is requested', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY]);
  const startedAtMs = Date.now();
  await runUntilSuspended(runtime);
  const [approval] = await runtime.hitl.pending();
  const requestedAtMs = approval.expires_at_ms - 300_000;
  assert.ok(requestedAtMs >= startedAtMs);
  assert.ok(requestedAtMs <= Date.now());
});

test('a denied call is not executed, and its tool message has the reason', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY, 'Skipped.']);
  const { runId, id } = await runUntilSuspended(runtime);
  await runtime.hitl.deny(id, 'It is production.');
  const { history } = await runtime.agent.resume(runId);
  const [toolMessage] = getToolMessages(history);
  assert.ok(toolMessage.includes(DENIAL_MESSAGE));
  assert.ok(toolMessage.includes('It is production.'));
  assert.deepEqual(runtime.executedCalls, []);
});

test('a stream continues when its approval expires', async (t) => {
  const { agent, executedCalls } = await openTestRuntime(t, [ISOLATE_REPLY, 'Skipped.'], { approvalTimeoutMs: 50 });
  const events = await Array.fromAsync(agent.stream(GATED_REQUEST));
  const { status, history } = events.at(-1).data;
  assert.equal(status, 'completed');
  assert.deepEqual(executedCalls, []);
  assert.match(getToolMessages(history)[0], /in time|expired|timed out/i);
});

test('an approval expires after the runtime that requested it has closed', async (t) => {
  const fixture = createRuntimeFixture(t);
  const first = await fixture.openRuntime([ISOLATE_REPLY], { approvalTimeoutMs: 3000 });
  const { id } = await runUntilSuspended(first);
  await first.close();
  const second = await fixture.openRuntime(['Skipped.']);
  await waitUntilApprovalsExpire(second);
  assertProperties(await second.hitl.approve(id), { ok: false });
  const results = await second.recover();
  assert.equal(results.length, 1);
  assert.equal(results[0].content, 'Skipped.');
  assert.deepEqual(second.executedCalls, []);
});

test('an approval is used once when two runtimes approve and resume concurrently', async (t) => {
  const fixture = createRuntimeFixture(t);
  const first = await fixture.openRuntime([ISOLATE_REPLY, 'Done.']);
  const second = await fixture.openRuntime(['Done.']);
  const { runId, id } = await runUntilSuspended(first);
  const callers = [first, second, first, second, first, second];
  const responses = await Promise.all(callers.map(({ hitl }) => hitl.approve(id)));
  assert.equal(responses.filter(({ ok }) => ok).length, 1);
  const results = await Promise.all(callers.map(({ agent }) => agent.resume(runId)));
  for (const { content } of results) assert.equal(content, 'Done.');
  assert.deepEqual([...first.executedCalls, ...second.executedCalls], ISOLATE_CALLS);
});

test('an approval in another runtime resumes a waiting stream', async (t) => {
  const fixture = createRuntimeFixture(t);
  const local = await fixture.openRuntime([ISOLATE_REPLY, 'Done.']);
  const remote = await fixture.openRuntime();
  const eventsPromise = Array.fromAsync(local.agent.stream(GATED_REQUEST));
  const approval = await waitForPendingApproval(remote);
  await remote.hitl.approve(approval.approval_id);
  const events = await eventsPromise;
  assert.equal(events.at(-1).eventType, 'response.completed');
  assert.deepEqual(local.executedCalls, ISOLATE_CALLS);
  assert.deepEqual(remote.executedCalls, []);
});

test('cancelling a suspended run removes its approval', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY]);
  const { runId, id } = await runUntilSuspended(runtime);
  assert.equal(await runtime.agent.cancel(runId), true);
  assert.deepEqual(await runtime.hitl.pending(), []);
  assertProperties(await runtime.hitl.approve(id), { ok: false });
  assertProperties(await runtime.agent.resume(runId), { reason: 'aborted' });
  assert.deepEqual(runtime.executedCalls, []);
});

test('cancelling a suspended run emits approval_resolved', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY]);
  const { runId, id } = await runUntilSuspended(runtime);
  await runtime.agent.cancel(runId);
  const resolutions = getEventData(await readStoredEvents(runtime, runId), APPROVAL_RESOLVED_EVENT);
  assert.deepEqual(
    resolutions.map((resolution) => pickKeys(resolution, 'approval_id', 'approved')),
    [{ approval_id: id, approved: false }],
  );
});

test('an approved call is not executed if the run is cancelled before it is resumed', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY]);
  const { runId, id } = await runUntilSuspended(runtime);
  await runtime.hitl.approve(id);
  await runtime.agent.cancel(runId);
  assertProperties(await runtime.agent.resume(runId), { reason: 'aborted' });
  assert.deepEqual(runtime.executedCalls, []);
});

for (const [method, approved, expectedCalls] of [
  ['approve', true, ISOLATE_CALLS],
  ['deny', false, []],
]) {
  test(`a stream emits the approval request, waits, and continues after an unawaited ${method}()`, async (t) => {
    const runtime = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
    const events = [];
    for await (const event of runtime.agent.stream(GATED_REQUEST)) {
      events.push(event);
      if (event.eventType !== APPROVAL_REQUIRED_EVENT) continue;
      assertProperties(event.data, { tool_name: 'isolate', tool_arguments: { host: 'web-01' } });
      assert.deepEqual(runtime.executedCalls, []);
      runtime.hitl[method](event.data.approval_id);
    }
    const [request] = getEventData(events, APPROVAL_REQUIRED_EVENT);
    const [resolution] = getEventData(events, APPROVAL_RESOLVED_EVENT);
    assertProperties(resolution, { approval_id: request.approval_id, approved });
    assert.deepEqual(runtime.executedCalls, expectedCalls);
    assert.equal(events.at(-1).eventType, 'response.completed');
    assert.deepEqual(await runtime.hitl.pending(), []);
  });
}

test('of a concurrent approve() and deny(), the one that returns ok takes effect', async (t) => {
  const fixture = createRuntimeFixture(t);
  const local = await fixture.openRuntime([ISOLATE_REPLY, 'Done.']);
  const remote = await fixture.openRuntime();
  const { runId, id } = await runUntilSuspended(local);
  const [approveResponse, denyResponse] = await Promise.all([local.hitl.approve(id), remote.hitl.deny(id)]);
  await local.agent.resume(runId);
  assert.equal(denyResponse.ok, !approveResponse.ok);
  assert.deepEqual(local.executedCalls, approveResponse.ok ? ISOLATE_CALLS : []);
});

test('a malformed decision resolves with ok false, and the approval stays pending', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY]);
  const { id } = await runUntilSuspended(runtime);
  const { approve, deny, pending } = runtime.hitl;
  const responses = await Promise.all([
    approve(),
    approve('unknown'),
    approve(id, { args: [] }),
    approve(id, { arguments: {} }),
    deny(id, 5),
  ]);
  for (const { ok, reason } of responses) {
    assert.equal(ok, false);
    assert.equal(typeof reason, 'string');
  }
  const approvals = await pending();
  assert.equal(approvals.length, 1);
});

test("an expired approval is omitted from the result's pendingApprovals", async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY, 'Skipped.'], { approvalTimeoutMs: 300 });
  const { runId } = await runtime.agent.run(GATED_REQUEST);
  await waitUntilApprovalsExpire(runtime);
  assertProperties(await runtime.agent.get(runId), { pendingApprovals: [] });
});

test('closing a stream at an approval suspends the run, and approve() and resume() complete it', async (t) => {
  const { agent, hitl, executedCalls } = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.']);
  const stream = agent.stream(GATED_REQUEST);
  for await (const { eventType } of stream) {
    if (eventType === APPROVAL_REQUIRED_EVENT) break;
  }
  const { pendingApprovals } = await stream.result;
  await hitl.approve(pendingApprovals[0].approval_id);
  assertProperties(await agent.resume(stream.runId), { content: 'Done.' });
  assert.deepEqual(executedCalls, ISOLATE_CALLS);
});

test('a stream still waits for its approval after a second stream of the run is closed', async (t) => {
  const reply = Promise.withResolvers();
  const { agent, hitl } = await openTestRuntime(t, [() => reply.promise, 'Done.']);
  const request = { ...GATED_REQUEST, runId: 'job-7' };
  const firstStream = agent.stream(request);
  const secondStream = agent.stream(request);
  await secondStream[Symbol.asyncIterator]().return();
  await agent.get('job-7');
  reply.resolve(ISOLATE_REPLY);
  for await (const { eventType, data } of firstStream) {
    if (eventType === APPROVAL_REQUIRED_EVENT) await hitl.approve(data.approval_id);
  }
  assertProperties(await firstStream.result, { status: 'completed' });
});

test('closing the runtime suspends a waiting stream, and the next runtime accepts the approval', async (t) => {
  const fixture = createRuntimeFixture(t);
  const first = await fixture.openRuntime([ISOLATE_REPLY]);
  const eventsPromise = Array.fromAsync(first.agent.stream(GATED_REQUEST));
  const approval = await waitForPendingApproval(first);
  await first.close();
  const events = await eventsPromise;
  assert.equal(events.at(-1).eventType, 'response.requires_action');
  const { agent, hitl, executedCalls } = await fixture.openRuntime(['Done.']);
  await hitl.approve(approval.approval_id);
  assertProperties(await agent.resume(approval.run_id), { content: 'Done.' });
  assert.deepEqual(executedCalls, ISOLATE_CALLS);
});
