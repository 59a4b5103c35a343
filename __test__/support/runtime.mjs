// Runtimes on a temporary SQLite file, or on the PostgreSQL database in CODERUN_TEST_DATABASE.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { mkdtempSync, readFileSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createRuntime } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { waitUntil } from './async.mjs';
import { createCallReply, getToolMessages } from './scripted.mjs';

export const LOOKUP_TOOL = { type: 'function', name: 'lookup', parameters: { type: 'object' }, isReadOnly: true };
export const ISOLATE_TOOL = {
  type: 'function',
  name: 'isolate',
  parameters: { type: 'object', properties: { host: { type: 'string' } } },
};
export const GATED_REQUEST = {
  input: 'Contain it.',
  hitlMode: 'external_write_only',
  tools: [LOOKUP_TOOL, ISOLATE_TOOL],
};
export const LOOKUP_REQUEST = { input: 'Go.', runId: 'job-7', tools: [LOOKUP_TOOL] };
export const CLIENT_TOOL_REQUEST = { input: 'Go.', runId: 'job-7', tools: [{ ...ISOLATE_TOOL, clientSide: true }] };
export const ISOLATE_REPLY = createCallReply(['isolate', { host: 'web-01' }, 'c1']);
/** The value of `executedCalls` after the call in `ISOLATE_REPLY` has executed. */
export const ISOLATE_CALLS = [['isolate', { host: 'web-01' }]];
export const CLIENT_TOOL_OUTPUT = { callId: 'c1', output: 'one' };
export const APPROVAL_REQUIRED_EVENT = 'response.tool.approval_required';
export const APPROVAL_RESOLVED_EVENT = 'response.tool.approval_resolved';

/** Creates a tenant. Each `openRuntime` opens another runtime on the same database, as a separate process would. */
export function createRuntimeFixture(t, { sqlite = false } = {}) {
  const directory = mkdtempSync(join(tmpdir(), 'coderun-runtime-'));
  const postgresUrl = sqlite ? undefined : process.env.CODERUN_TEST_DATABASE;
  const database = postgresUrl || join(directory, 'runs.db');
  const principal = { tenantId: randomUUID(), userId: 'ada' };
  const runtimes = [];
  t.after(async () => {
    await Promise.all(runtimes.map((runtime) => runtime.close()));
    rmSync(directory, { recursive: true, force: true });
  });

  async function openRuntime(script = [], config = {}) {
    const provider = scriptedModel(script);
    const executedCalls = [];
    function executeDynamicTool(_session, name, _method, args) {
      executedCalls.push([name, args]);
      return { result: `${name} ran`, success: true };
    }
    const root = await createRuntime({ database, principal, provider, executeDynamicTool, ...config });
    runtimes.push(root);
    return {
      // A view recovers only its own tenant's runs, which isolates tests that share a database.
      ...root.as(principal),
      root,
      operator: root.as({ ...principal, userId: 'olga', roles: ['operator'] }),
      otherUser: root.as({ ...principal, userId: 'bob' }),
      otherTenant: root.as({ ...principal, tenantId: randomUUID() }),
      executedCalls,
      requests: provider.requests,
    };
  }
  return { openRuntime, directory, database, principal };
}

/** Opens one runtime for a new tenant. */
export const openTestRuntime = (t, script, config) => createRuntimeFixture(t).openRuntime(script, config);

/** Runs `request` until it suspends for approval. Returns `runId` and the approval's `id`. */
export async function runUntilSuspended(runtime, request = GATED_REQUEST) {
  const { runId, status, pendingApprovals } = await runtime.agent.run(request);
  assert.equal(status, 'requires_action');
  return { runId, id: pendingApprovals[0].approval_id };
}

/** Resolves to the first pending approval of `runtime`. */
export function waitForPendingApproval(runtime) {
  async function getFirstApproval() {
    const approvals = await runtime.hitl.pending();
    return approvals[0];
  }
  return waitUntil(getFirstApproval, { description: 'an approval is pending', timeoutMs: 60_000 });
}

/** Waits until `runtime` has no pending approval. */
export function waitUntilApprovalsExpire(runtime) {
  async function hasNoApprovals() {
    const approvals = await runtime.hitl.pending();
    return approvals.length === 0;
  }
  return waitUntil(hasNoApprovals, { description: 'no approval is pending' });
}

/** Returns the names of the files in `directory` whose bytes include `text`. */
export const findFilesContaining = (directory, text) =>
  readdirSync(directory).filter((name) => readFileSync(join(directory, name)).includes(text));

/** Returns the `content` of each message or result. */
export const getContents = (items) => items.map(({ content }) => content);

export const getSessionIds = (items) => items.map(({ sessionId }) => sessionId);

export const getEventData = (events, type) =>
  events.filter(({ eventType }) => eventType === type).map(({ data }) => data);

/** Returns the stored events of `runId`, up to its end or its current suspension. */
export const readStoredEvents = (runtime, runId) => Array.fromAsync(runtime.agent.watch(runId));

/** Returns a script that gives `callReply` until the conversation has a tool result, and then `finalReply`. */
export function createStatelessScript(callReply, finalReply = 'Done.') {
  return ({ messages }) => (getToolMessages(messages).length > 0 ? finalReply : callReply);
}

/** Runs `request` until it suspends, and approves the call without resuming. Returns the `runId`. */
export async function runAndApprove(runtime, request) {
  const { runId, id } = await runUntilSuspended(runtime, request);
  assert.deepEqual(await runtime.hitl.approve(id), { ok: true, runId });
  return runId;
}

/** Calls `runtime.recover(options)`. Returns the sorted ids of the recovered runs. */
export async function recoverRunIds(runtime, options) {
  const results = await runtime.recover(options);
  return results.map(({ runId }) => runId).toSorted();
}
