// Populates SQLite files through the public API, and prints their sizes or query latencies as JSON.
import assert from 'node:assert/strict';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { computeMedian } from '../lib/harness.mjs';
import { toolSpecs } from '../lib/tools.mjs';

const { entry, directory, measurement, turnCounts, storedRunCount, pageSize } = JSON.parse(process.argv[2]);
const { createRuntime } = await import(entry);

const PENDING_APPROVALS_PER_PAGE = 5;
const SAMPLE_COUNT = 501;
const INSERT_CONCURRENCY = 100;
const TOOL_CALL = { type: 'tool_call', name: toolSpecs[0].name, arguments: { query: 'record', limit: 5 } };
const TOOLS = toolSpecs.map((spec) => ({ type: 'function', ...spec }));

/** The scripted model parses the prompt as the number of tool calls to make before its final output. */
function openRuntime(fileName) {
  return createRuntime({
    database: join(directory, fileName),
    principal: { tenantId: 'bench', userId: 'reader' },
    model: 'scripted',
    provider: {
      stream: ({ messages }) => [
        messages.length < 2 * Number(messages[0].content) ? TOOL_CALL : { type: 'text', text: 'Done.' },
        { type: 'finish' },
      ],
    },
    executeDynamicTool: () => 'match: "record" found\n'.repeat(5),
    approvalTimeoutMs: 86_400_000,
  });
}

async function measureFileSize(runCount, turnCount) {
  const fileName = `turns-${turnCount}.db`;
  const runtime = await openRuntime(fileName);
  for (let i = 0; i < runCount; i++) {
    const result = await runtime.agent.run({ input: String(turnCount), tools: TOOLS, maxIterations: turnCount + 1 });
    assert.deepEqual([result.status, result.toolCalls.length], ['completed', turnCount]);
  }
  await runtime.close();
  return statSync(join(directory, fileName)).size;
}

async function measureStorage() {
  const emptyFileBytes = await measureFileSize(0, 0);
  const table = {};
  for (const turnCount of turnCounts) {
    // SQLite allocates in pages, so the size of a short run is averaged over several runs.
    const runCount = Math.max(...turnCounts) / turnCount;
    const fileBytes = await measureFileSize(runCount, turnCount);
    const bytes = (fileBytes - emptyFileBytes) / runCount;
    table[`${turnCount} turns`] = { bytes, bytesPerTurn: bytes / turnCount };
  }
  return table;
}

/** Stores `runCount` runs of `userId`, one per session. `PENDING_APPROVALS_PER_PAGE` per page are suspended. */
async function populateStore(runtime, runCount, userId) {
  const { agent } = runtime.as({ tenantId: 'bench', userId });
  const approvalRequest = { input: '1', tools: TOOLS.slice(0, 1), hitlMode: 'external_only' };
  let startedCount = 0;
  async function runWorker() {
    while (startedCount < runCount) {
      const needsApproval = startedCount % (pageSize / PENDING_APPROVALS_PER_PAGE) === 0;
      startedCount++;
      const { status } = await agent.run(needsApproval ? approvalRequest : { input: '0' });
      assert.equal(status, needsApproval ? 'requires_action' : 'completed');
    }
  }
  await Promise.all(Array.from({ length: INSERT_CONCURRENCY }, runWorker));
}

/** Returns the median latency of `runQuery` on the empty, one-page and full stores, in microseconds. */
async function measureQueryLatency(stores, runQuery, expectedRowCount) {
  const samples = stores.map(() => []);
  for (let sampleIndex = 0; sampleIndex < SAMPLE_COUNT; sampleIndex++) {
    // Interleaving the stores in rotating order distributes system noise evenly across them.
    for (const offset of stores.keys()) {
      const storeIndex = (sampleIndex + offset) % stores.length;
      const startTime = performance.now();
      const rows = await runQuery(stores[storeIndex]);
      samples[storeIndex].push((performance.now() - startTime) * 1000);
      assert.equal(rows.length, storeIndex === 0 ? 0 : expectedRowCount);
    }
  }
  const [emptyUs, onePageUs, fullUs] = samples.map(computeMedian);
  return { emptyUs, onePageUs, fullUs, vsEmpty: fullUs / emptyUs, vsOnePage: fullUs / onePageUs };
}

async function measureQueries() {
  const stores = await Promise.all(['empty.db', 'page.db', 'full.db'].map(openRuntime));
  const [, onePageStore, fullStore] = stores;
  await populateStore(onePageStore, pageSize, 'reader');
  await populateStore(fullStore, pageSize, 'reader');
  await populateStore(fullStore, storedRunCount - pageSize, 'colleague');

  const listIdleUserApprovals = (store) => store.as({ tenantId: 'bench', userId: 'idle' }).hitl.pending();
  const listApprovals = (store) => store.hitl.pending();
  const listOneSession = (store) => store.sessions.list({ limit: 1 });
  const listSessionPage = (store) => store.sessions.list({ limit: pageSize });
  const approvalCount = PENDING_APPROVALS_PER_PAGE;
  const table = {
    'pending(), none': await measureQueryLatency(stores, listIdleUserApprovals, 0),
    [`pending(), ${approvalCount}`]: await measureQueryLatency(stores, listApprovals, approvalCount),
    'sessions.list(), 1': await measureQueryLatency(stores, listOneSession, 1),
    [`sessions.list(), ${pageSize}`]: await measureQueryLatency(stores, listSessionPage, pageSize),
  };
  await Promise.all(stores.map((store) => store.close()));
  return table;
}

const table = measurement === 'storage' ? await measureStorage() : await measureQueries();
console.log(JSON.stringify(table));
