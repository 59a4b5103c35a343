// A per-test task queue, and queries on the histories of its workflows.
import assert from 'node:assert/strict';
import { schedule } from 'coderun-agent/temporal';
import { waitUntil } from '../../support/async.mjs';
import { waitForPendingApproval } from '../../support/runtime.mjs';
import { WAIT_TIMEOUT_MS, createServiceFixture } from './service.mjs';
import { PRIVATE_TEXT, createRequest } from './test-agent.mjs';

/** Longer than any test, so that by default only a signal or an approval's expiry resumes a workflow. */
const DEFAULT_RECHECK_MS = 3_600_000;

export async function createTaskQueueFixture(t, postgres, temporal) {
  const service = createServiceFixture(t, postgres.url);
  const runtime = await service.openRuntime();
  const taskQueue = service.principal.tenantId;
  const scheduleRun = (runId, caller = runtime) => schedule(caller, runId, { client: temporal.client, taskQueue });
  return {
    ...service,
    runtime,
    scheduleRun,
    async startRun(runId, ...steps) {
      await runtime.agent.create(createRequest(runId, ...steps));
      return scheduleRun(runId);
    },
    spawnWorker: ({ settle, recheckMs = DEFAULT_RECHECK_MS, ...options } = {}) =>
      service.spawnReplica({ temporal: { ...temporal.workerOptions, taskQueue, settle, recheckMs }, ...options }),
    async approveNextCall() {
      const { approval_id: approvalId } = await waitForPendingApproval(runtime);
      return runtime.hitl.approve(approvalId);
    },
  };
}

export async function getPendingActivities(handle) {
  const { raw } = await handle.describe();
  return raw.pendingActivities;
}

/** Waits until the last event in the workflow's history starts a timer. */
export function waitForTimer(handle) {
  async function getStartedTimer() {
    const { events } = await handle.fetchHistory();
    return events.at(-1).timerStartedEventAttributes;
  }
  return waitUntil(getStartedTimer, { description: 'the workflow starts a timer', timeoutMs: WAIT_TIMEOUT_MS });
}

/** Concatenates every string and payload in a Temporal message. */
function extractText(value) {
  if (value instanceof Uint8Array) return Buffer.from(value).toString();
  return value && typeof value === 'object' ? Object.values(value).map(extractText).join('\n') : String(value);
}

export async function assertNoPrivateText(handle) {
  const history = await handle.fetchHistory();
  const { raw: description } = await handle.describe();
  const text = extractText([history, description]);
  assert.match(text, /"runId":/, 'The payloads must be readable as text for the next assertion to be valid.');
  assert.ok(!text.includes(PRIVATE_TEXT), `The workflow's history or description contains PRIVATE_TEXT:\n${text}`);
}
