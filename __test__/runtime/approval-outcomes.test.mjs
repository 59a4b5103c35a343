// The error codes of `hitl.approve` and `hitl.deny`, and the `outcome` and `answeredBy` of a resolved approval.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertProperties, filterByType, pickKeys } from '../support/objects.mjs';
import {
  APPROVAL_RESOLVED_EVENT,
  GATED_REQUEST,
  ISOLATE_REPLY,
  getEventData,
  openTestRuntime,
  readStoredEvents,
  runUntilSuspended,
  waitForPendingApproval,
  waitUntilApprovalsExpire,
} from '../support/runtime.mjs';

/** Asserts that `approve`, with and without an invalid edit, and `deny` each fail with `code`. */
async function assertDecisionsFail({ hitl }, approvalId, code) {
  const responses = [
    await hitl.approve(approvalId),
    await hitl.approve(approvalId, { args: { host: 7 } }),
    await hitl.deny(approvalId),
  ];
  for (const response of responses) {
    assertProperties(response, { ok: false, code });
    assert.match(response.reason, /\w/);
  }
}

test('an unknown, decided or cancelled approval is not_found', async (t) => {
  const runtime = await openTestRuntime(t, () => ISOLATE_REPLY);
  const approved = await runUntilSuspended(runtime);
  const denied = await runUntilSuspended(runtime);
  const cancelled = await runUntilSuspended(runtime);
  await runtime.hitl.approve(approved.id);
  await runtime.hitl.deny(denied.id);
  await runtime.agent.cancel(cancelled.runId);
  for (const approvalId of ['unknown', '', 'a\0b', approved.id, denied.id, cancelled.id]) {
    await assertDecisionsFail(runtime, approvalId, 'not_found');
  }
});

test('a principal who cannot see the run gets the same response as for an unknown id', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY]);
  const { id } = await runUntilSuspended(runtime);
  for (const caller of [runtime.otherUser, runtime.otherTenant]) {
    await assertDecisionsFail(caller, id, 'not_found');
    assert.deepEqual(await caller.hitl.approve(id), await caller.hitl.approve('unknown'));
  }
  assertProperties(await runtime.hitl.approve(id), { ok: true });
});

test("a principal who can see another user's run is forbidden to decide its approval", async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY]);
  const { id } = await runUntilSuspended(runtime);
  const { tenantId } = runtime.principal;
  const tenantViewer = runtime.as({ tenantId, userId: 'bob', visibility: 'tenant' });
  for (const caller of [runtime.operator, tenantViewer, runtime.as({ tenantId })]) {
    assert.deepEqual(await caller.hitl.pending(), []);
    await assertDecisionsFail(caller, id, 'forbidden');
  }
  assertProperties(await runtime.hitl.approve(id), { ok: true });
});

test('an approval past its deadline is expired for its user, and not_found for another', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY], { approvalTimeoutMs: 1000 });
  const { id } = await runUntilSuspended(runtime);
  await waitUntilApprovalsExpire(runtime);
  await assertDecisionsFail(runtime, id, 'expired');
  await assertDecisionsFail(runtime.otherUser, id, 'not_found');
});

test('a decision on a closed runtime resolves to store_failed', async (t) => {
  const runtime = await openTestRuntime(t, [ISOLATE_REPLY]);
  const { id } = await runUntilSuspended(runtime);
  await runtime.close();
  await assertDecisionsFail(runtime, id, 'store_failed');
});

const RESOLUTIONS = [
  { outcome: 'approved', answeredBy: 'ada', resolveApproval: ({ hitl }, { approval_id: id }) => hitl.approve(id) },
  { outcome: 'denied', answeredBy: 'ada', resolveApproval: ({ hitl }, { approval_id: id }) => hitl.deny(id, 'No.') },
  { outcome: 'expired', approvalTimeoutMs: 1500, resolveApproval: waitUntilApprovalsExpire },
  { outcome: 'cancelled', resolveApproval: ({ agent }, { run_id: runId }) => agent.cancel(runId) },
];

for (const { outcome, answeredBy, approvalTimeoutMs, resolveApproval } of RESOLUTIONS) {
  for (const method of ['run', 'stream']) {
    test(`after ${method}(), events and logs each report the outcome ${outcome} once`, async (t) => {
      const logEvents = [];
      const logger = { log: (event) => logEvents.push(event) };
      const runtime = await openTestRuntime(t, [ISOLATE_REPLY, 'Done.'], { approvalTimeoutMs, logger });
      const lifecycleEvents = [];
      runtime.on('permission_response', (event) => lifecycleEvents.push(event));

      const stream = method === 'stream' ? runtime.agent.stream(GATED_REQUEST) : undefined;
      if (!stream) await runUntilSuspended(runtime);
      const approval = await waitForPendingApproval(runtime);
      await resolveApproval(runtime, approval);
      await (stream?.result ?? runtime.operator.agent.resume(approval.run_id));

      const storedEvents = getEventData(await readStoredEvents(runtime, approval.run_id), APPROVAL_RESOLVED_EVENT);
      const eventsBySource = {
        watch: storedEvents,
        on: lifecycleEvents,
        logger: filterByType(logEvents, 'approval_resolved'),
        timeline: filterByType(await runtime.agent.timeline(approval.run_id), 'approval_resolved'),
      };
      const expected = [{ approved: outcome === 'approved', outcome, answeredBy }];
      for (const [source, events] of Object.entries(eventsBySource)) {
        const actual = events.map((event) => pickKeys(event, 'approved', 'outcome', 'answeredBy'));
        assert.deepEqual({ [source]: actual }, { [source]: expected });
      }
      assertProperties(storedEvents[0], pickKeys(approval, 'approval_id', 'call_id'));
    });
  }
}
