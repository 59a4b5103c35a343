// The console across a kill and a restart of its service.
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { waitUntil } from '../support/async.mjs';
import { startConsole } from '../support/cli.mjs';
import { createRuntimeFixture } from '../support/runtime.mjs';
import { PRINCIPAL } from './service.mjs';
import { clickButton, openPage, waitForRunStatus, waitForText } from './support.mjs';

const PARTIAL_TEXT = 'Order 7 was charged twice,';
const COMPLETE_TEXT = `${PARTIAL_TEXT} so I will refund it.`;
const FINAL_TEXT = 'The refund is on its way.';

async function startServiceProcess(t, directory, port = 0) {
  const child = fork(new URL('refund-service.mjs', import.meta.url), [directory, port], { env: {}, execArgv: [] });
  const exited = once(child, 'exit');
  function killProcess() {
    child.kill('SIGKILL');
    return exited;
  }
  t.after(killProcess);
  const [origin] = await Promise.race([once(child, 'message'), exited]);
  return {
    origin,
    killProcess,
    resumeModel: () => child.send('resume'),
    restartProcess: () => startServiceProcess(t, directory, new URL(origin).port),
  };
}

/** Starts a run from the service's application page, and resolves when the model has paused after `PARTIAL_TEXT`. */
async function startRunWithPausedModel(t) {
  const { directory } = createRuntimeFixture(t);
  const server = await startServiceProcess(t, directory);
  const appPage = await openPage(t, server.origin);
  await appPage.getByLabel('Prompt').fill('I was charged twice.');
  await clickButton(appPage, 'Start');
  await waitForText(appPage, PARTIAL_TEXT);
  const logPath = join(directory, 'refunds');
  return {
    server,
    appPage,
    directory,
    readRefundLog: () => (existsSync(logPath) ? readFileSync(logPath, 'utf8') : ''),
  };
}

const getOutputTexts = (page) => page.locator('.output > p').allTextContents();

test('a run that is approved in the console after a restart executes its tool once', async (t) => {
  const { server, appPage, readRefundLog } = await startRunWithPausedModel(t);
  const page = await openPage(t, `${server.origin}/api/console`);
  await waitForText(page, PARTIAL_TEXT);
  assert.deepEqual(await getOutputTexts(page), [PARTIAL_TEXT]);
  await waitForRunStatus(page, 'Running');
  server.resumeModel();
  await waitForText(appPage, COMPLETE_TEXT);
  await waitForText(page.getByRole('article'), 'refund');

  assert.deepEqual(await server.killProcess(), [null, 'SIGKILL']);
  await waitForText(page, 'Disconnected');
  await clickButton(page, 'Approve');
  await waitForText(page.getByRole('article'), 'The server cannot be reached.');
  await server.restartProcess();
  await waitForText(page, 'Live');
  assert.equal(await page.locator('#refresh-error').textContent(), '');
  assert.equal(readRefundLog(), '');

  await page.getByRole('button', { name: 'Approve', exact: true }).dblclick();
  await waitForRunStatus(page);
  await waitForText(page, FINAL_TEXT);
  await waitForText(appPage, FINAL_TEXT);
  await waitForText(page, 'No pending approvals');
  assert.deepEqual(await getOutputTexts(page), [COMPLETE_TEXT, FINAL_TEXT]);
  assert.equal(await appPage.locator('#text').textContent(), COMPLETE_TEXT + FINAL_TEXT);
  assert.equal(readRefundLog(), 'order 7\n');
});

test('a partial response is replaced after a crash', async (t) => {
  const { server } = await startRunWithPausedModel(t);
  const page = await openPage(t, `${server.origin}/api/console`);
  await waitForText(page, PARTIAL_TEXT);
  await server.killProcess();
  (await server.restartProcess()).resumeModel();
  await waitForText(page, COMPLETE_TEXT);
  assert.deepEqual(await getOutputTexts(page), [COMPLETE_TEXT]);
});

test('an interrupted call is displayed as interrupted, and is not executed again', async (t) => {
  const { server, directory, readRefundLog } = await startRunWithPausedModel(t);
  writeFileSync(join(directory, 'hang'), '');
  server.resumeModel();
  const page = await openPage(t, `${server.origin}/api/console`);
  await clickButton(page, 'Approve');
  await waitUntil(readRefundLog, { timeoutMs: 60_000 });
  await server.killProcess();
  await server.restartProcess();
  await waitForText(page, /A crash interrupted refund \(\S+\), which may have taken effect/);
  await waitForText(page.locator('.timeline'), 'outcome unknown');
  assert.equal(readRefundLog(), 'order 7\n');
});

test('the standalone console records an approval while the service is down, and the service completes the run', async (t) => {
  const { server, appPage, directory, readRefundLog } = await startRunWithPausedModel(t);
  server.resumeModel();
  await waitForText(appPage, COMPLETE_TEXT);
  const { url, stop } = await startConsole(t, join(directory, 'runs.db'), PRINCIPAL);
  const page = await openPage(t, url, { user: '' });
  await waitForText(page.getByRole('article'), 'refund');
  await server.killProcess();
  await clickButton(page, 'Approve');
  await waitForText(page, 'No pending approvals');
  assert.equal(readRefundLog(), '');

  await server.restartProcess();
  await waitForRunStatus(page);
  await waitForText(page, FINAL_TEXT);
  assert.equal(readRefundLog(), 'order 7\n');

  await stop('SIGTERM');
  await startConsole(t, join(directory, 'runs.db'), PRINCIPAL, '--port', new URL(url).port);
  await waitForText(page, 'from an earlier start');
});
