// Tests of runs that an earlier release left unfinished. They run on SQLite and on PostgreSQL.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { gunzipSync } from 'node:zlib';
import { createAgents } from '../../fixtures/database/agents.mjs';
import { createTempDirectory, getFixturePath } from '../../support/files.mjs';
import { assertProperties, pickKeys } from '../../support/objects.mjs';
import {
  APPROVAL_REQUIRED_EVENT,
  APPROVAL_RESOLVED_EVENT,
  createRuntimeFixture,
  getEventData,
  readStoredEvents,
  recoverRunIds,
} from '../../support/runtime.mjs';

const ACME = { tenantId: 'acme', userId: 'ada' };
const GLOBEX = { tenantId: 'globex', userId: 'gus' };

async function getPendingApproval({ hitl }, runId) {
  const approvals = await hitl.pending();
  return approvals.find((approval) => approval.run_id === runId);
}

async function approveRun(runtime, runId, options) {
  const { approval_id: approvalId } = await getPendingApproval(runtime, runId);
  assert.deepEqual(await runtime.hitl.approve(approvalId, options), { ok: true, runId });
}

/** `importDatabase(path)` takes a copy of a SQLite fixture, and resolves to the `database` that has its rows. */
export function defineUpgradeTests(importDatabase) {
  /** Loads the fixture `name`. `openRuntime` opens a root runtime on it, and `refunds` lists the executed refunds. */
  async function loadFixture(t, name) {
    const runtimeFixture = createRuntimeFixture(t);
    const path = join(createTempDirectory(t), 'runs.db');
    writeFileSync(path, gunzipSync(readFileSync(getFixturePath(`database/${name}.db.gz`))));
    const database = await importDatabase(path);
    const refunds = [];
    function executeRefund({ usd }, { runId }) {
      refunds.push({ runId, usd });
      return 'Refunded.';
    }
    async function openRuntime(config) {
      const agents = createAgents(executeRefund);
      const runtime = await runtimeFixture.openRuntime(() => 'Done.', { database, principal: ACME, agents, ...config });
      return { ...runtime.root, executedCalls: runtime.executedCalls };
    }
    return { openRuntime, refunds };
  }

  for (const version of [1, 2]) {
    describe(`unfinished runs of format version ${version}`, () => {
      async function openAgentsFixture(t) {
        const { openRuntime, refunds } = await loadFixture(t, `v${version}-agents`);
        return { runtime: await openRuntime(), refunds };
      }

      test('runtimes that open the database together continue its approval, client call and session', async (t) => {
        const { openRuntime } = await loadFixture(t, `v${version}`);
        const [runtime, other] = await Promise.all([openRuntime(), openRuntime(), openRuntime()]);
        await approveRun(other, 'approval');
        await other.agent.submit('client', [{ callId: 'call_locate', output: 'Oslo' }]);
        assert.deepEqual(await recoverRunIds(runtime), ['approval', 'client']);
        assert.deepEqual(runtime.executedCalls, [['isolate', { host: 'db-2' }]]);
        await runtime.agent.run({ input: 'Bye.', sessionId: 'chat' });
        assertProperties(await other.sessions.get('chat'), { answers: ['Hello, Ada.', 'You are Ada.', 'Done.'] });
        assert.deepEqual(await runtime.as({ ...ACME, userId: 'bob' }).sessions.list(), []);
      });

      test("a subagent's approved call is executed, and its events have the inbox's call id", async (t) => {
        const { runtime, refunds } = await openAgentsFixture(t);
        const approval = await getPendingApproval(runtime, 'subagent');
        await approveRun(runtime, 'subagent', { args: { usd: 50 } });
        assertProperties(await runtime.agent.resume('subagent'), { content: 'Manager is done.' });
        assert.deepEqual(refunds, [{ runId: 'subagent', usd: 50 }]);

        const events = await readStoredEvents(runtime, 'subagent');
        const getIdentity = (item) => pickKeys(item, 'approval_id', 'call_id');
        for (const eventType of [APPROVAL_RESOLVED_EVENT, APPROVAL_REQUIRED_EVENT]) {
          const identities = getEventData(events, eventType).map(getIdentity);
          assert.deepEqual({ [eventType]: identities }, { [eventType]: [getIdentity(approval)] });
        }
      });

      test('a handoff target resumes with its own balance', async (t) => {
        const { runtime, refunds } = await openAgentsFixture(t);
        await approveRun(runtime, 'handoff');
        const { content, usage } = await runtime.agent.resume('handoff');
        assert.equal(content, 'Billing is done.');
        assert.equal(usage.total_tokens, 10_450);
        assert.equal(usage.cost_usd.toFixed(6), '0.021200');
        assert.deepEqual(refunds, [{ runId: 'handoff', usd: 80 }]);
      });

      test("an interrupted call is not repeated, and an operator's retry needs a new approval", async (t) => {
        const { runtime, refunds } = await openAgentsFixture(t);
        const { interruptedToolCalls } = await runtime.agent.resume('interrupted');
        const operator = runtime.as({ tenantId: 'acme', userId: 'olga', roles: ['operator'] });
        await operator.agent.resume('interrupted', [{ callId: interruptedToolCalls[0].call_id, retry: true }]);
        assert.deepEqual(refunds, []);
        await approveRun(runtime, 'interrupted');
        await runtime.agent.resume('interrupted');
        assert.deepEqual(refunds, [{ runId: 'interrupted', usd: 80 }]);
      });
    });
  }

  test('an invalid edit of a version 1 approval, which has no stored schema, reopens it at resume', async (t) => {
    const { openRuntime, refunds } = await loadFixture(t, 'v1-agents');
    await approveRun(await openRuntime({ agents: [] }), 'handoff', { args: { usd: 'fifty' } });
    const runtime = await openRuntime();
    const { pendingApprovals } = await runtime.agent.resume('handoff');
    assert.deepEqual(pendingApprovals[0].tool_arguments, { usd: 80 });
    assert.match(pendingApprovals[0].reopen_reason, /usd/);
    assert.deepEqual(refunds, []);
  });

  test("a version 2 run stays in its runtime's namespace, whatever its tenant", async (t) => {
    const { openRuntime } = await loadFixture(t, 'v2-agents');
    assert.deepEqual(await recoverRunIds(await openRuntime({ principal: GLOBEX })), []);
    assert.deepEqual(await recoverRunIds(await openRuntime()), ['approved', 'globex-1', 'globex-2', 'interrupted']);
  });

  describe('version 1 runs, which have no namespace', () => {
    test("are recovered in their tenant's namespace, with one warning for those that are skipped", async (t) => {
      const { openRuntime, refunds } = await loadFixture(t, 'v1-agents');
      const acme = await openRuntime();
      const emitWarning = t.mock.method(process, 'emitWarning', () => {});
      assert.deepEqual(await recoverRunIds(acme), ['approved', 'interrupted']);
      assert.deepEqual(refunds, [{ runId: 'approved', usd: 80 }]);
      assert.deepEqual(await recoverRunIds(acme), []);
      assert.equal(emitWarning.mock.callCount(), 1);
      const [warning] = emitWarning.mock.calls[0].arguments;
      for (const pattern of [/ 2 run/, /`globex-1`/, /`globex-2`/, /`resume`/]) assert.match(warning, pattern);

      assert.deepEqual(await recoverRunIds(await openRuntime({ principal: GLOBEX })), ['globex-1', 'globex-2']);
      assert.equal(emitWarning.mock.callCount(), 1);
    });

    test('are skipped in an explicit namespace that is not their tenant, and onError is called once', async (t) => {
      const { openRuntime, refunds } = await loadFixture(t, 'v1-agents');
      const runtime = await openRuntime({ namespace: 'billing' });
      const errors = [];
      for (let attempt = 0; attempt < 3; attempt++) {
        assert.deepEqual(await runtime.recover({ onError: (error) => errors.push(error) }), []);
      }
      assert.equal(errors.length, 1);
      assert.match(errors[0].message, /`billing` skips 4 run/);
      assert.deepEqual(refunds, []);
    });

    test('are adopted by the namespace of the first resume', async (t) => {
      const { openRuntime } = await loadFixture(t, 'v1-agents');
      const platform = await openRuntime({ namespace: 'platform' });
      const globex = await openRuntime({ principal: GLOBEX });
      assertProperties(await platform.as(GLOBEX).agent.resume('globex-1'), { status: 'requires_action' });
      await assert.rejects(platform.as(GLOBEX).agent.resume('globex-undecided'), { code: 'nothing_answered' });
      await assert.rejects(globex.agent.resume('globex-1'), { code: 'nothing_answered' });
      await approveRun(globex, 'globex-1');
      await approveRun(globex, 'globex-undecided');

      const options = { onError() {} };
      assert.deepEqual(await recoverRunIds(globex, options), ['globex-2']);
      assert.deepEqual(await recoverRunIds(platform, options), ['globex-1', 'globex-undecided']);
    });

    test('are not adopted by reading, steering or approving them', async (t) => {
      const { openRuntime } = await loadFixture(t, 'v1-agents');
      const platform = await openRuntime({ namespace: 'platform' });
      const customer = platform.as(GLOBEX);
      await customer.agent.get('globex-undecided');
      await customer.agent.steer('globex-undecided', 'Hurry.');
      await approveRun(customer, 'globex-undecided');
      const recoveredIds = await recoverRunIds(await openRuntime({ principal: GLOBEX }), { onError() {} });
      assert.deepEqual(recoveredIds, ['globex-1', 'globex-2', 'globex-undecided']);
    });
  });
}
