// The connection closes after PostgreSQL has committed, and before the runtime receives the acknowledgement.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { after, test } from 'node:test';
import { startPostgres } from '../../scripts/services/postgres.mjs';
import { assertProperties } from '../support/objects.mjs';
import { TEST_TIMEOUT, createServiceFixture } from './support/service.mjs';
import { createRequest } from './support/test-agent.mjs';

const postgres = await startPostgres();
after(postgres.stop);

/**
 * Opens a runtime behind a TCP proxy. After `dropAcknowledgement(commitIndex)`, the proxy skips `commitIndex` commits
 * of write transactions, and closes the connection instead of forwarding the acknowledgement of the next one.
 */
async function openProxiedRuntime(t) {
  let remainingCommits = Infinity;
  let dropCount = 0;
  const proxy = createServer((client) => {
    const server = connect(new URL(postgres.url).port, '127.0.0.1');
    let isReadOnly = false;
    let dropsResponse = false;
    client.on('data', (bytes) => {
      if (bytes.includes('BEGIN')) isReadOnly = bytes.includes('READ ONLY');
      const isWriteCommit = !isReadOnly && bytes.includes('COMMIT\0');
      dropsResponse = isWriteCommit && remainingCommits === 0;
      if (isWriteCommit) remainingCommits--;
      server.write(bytes);
    });
    server.on('data', (bytes) => {
      if (dropsResponse) {
        dropCount++;
        client.destroy();
      } else {
        client.write(bytes);
      }
    });
    client.on('close', () => server.destroy()).on('error', () => {});
    server.on('close', () => client.destroy()).on('error', () => {});
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  const proxyUrl = new URL(postgres.url);
  proxyUrl.port = proxy.address().port;
  const service = createServiceFixture(t, proxyUrl.href);
  t.after(() => {
    proxy.close();
  });
  return {
    ...service,
    runtime: await service.openRuntime(),
    getDropCount: () => dropCount,
    dropAcknowledgement(commitIndex) {
      remainingCommits = commitIndex;
    },
  };
}

test('a run completes and executes its tool once, whichever commit is unacknowledged', TEST_TIMEOUT, async (t) => {
  const { runtime, ledger, getDropCount, dropAcknowledgement } = await openProxiedRuntime(t);
  // The loop ends after the first run that has no commit at `commitIndex`.
  for (let commitIndex = 0; getDropCount() === commitIndex; commitIndex++) {
    dropAcknowledgement(commitIndex);
    const runId = `r${commitIndex}`;
    const { status, history } = await runtime.agent.run(createRequest(runId, 'charge'));
    assert.equal(status, 'completed');
    assert.deepEqual(ledger.getToolNames(runId), ['charge']);
    assertProperties(await runtime.agent.get(runId), { history });
  }
  assert.ok(getDropCount() >= 3);
});

test('approve() resolves with ok if its commit is unacknowledged', TEST_TIMEOUT, async (t) => {
  const { runtime, ledger, openRuntime, getDropCount, dropAcknowledgement } = await openProxiedRuntime(t);
  const directRuntime = await openRuntime({ database: postgres.url });
  const { pendingApprovals } = await directRuntime.agent.run(createRequest('r', 'refund'));
  dropAcknowledgement(0);
  const response = await runtime.hitl.approve(pendingApprovals[0].approval_id);
  assert.equal(getDropCount(), 1);
  assert.deepEqual(response, { ok: true, runId: 'r' });
  assertProperties(await runtime.agent.resume('r'), { status: 'completed' });
  assert.deepEqual(ledger.getToolNames('r'), ['refund']);
});

test('a steering message whose commit is unacknowledged is added to the history once', TEST_TIMEOUT, async (t) => {
  const { runtime, ledger, openRuntime, waitForEffect, getDropCount, dropAcknowledgement } =
    await openProxiedRuntime(t);
  const directRuntime = await openRuntime({ database: postgres.url });
  const resultPromise = directRuntime.agent.run(createRequest('r', 'blocking_write'));
  await waitForEffect('r', 'blocking_write');
  dropAcknowledgement(0);
  assert.equal(await runtime.agent.steer('r', 'Add a receipt.'), true);
  assert.equal(getDropCount(), 1);
  ledger.release('r');
  const { history } = await resultPromise;
  assert.equal(history.filter(({ content }) => content === 'Add a receipt.').length, 1);
});
