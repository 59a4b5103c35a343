// Runs examples/service.mjs in a child process, and kills and restarts it.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { waitUntil } from '../support/async.mjs';
import { createTextResponse, createToolCallResponse, formatDelta } from '../support/chat.mjs';
import { startModelServer } from '../support/server.mjs';
import { createClient } from '../support/service.mjs';

const EXAMPLE_PATH = join(import.meta.dirname, '../../examples/service.mjs');
const createAuthHeaders = (password) => ({ authorization: `Basic ${btoa(`admin:${password}`)}` });

async function createExampleFixture(t, replies) {
  const cwd = mkdtempSync(join(tmpdir(), 'coderun-service-'));
  const env = {
    PASSWORD: 'secret',
    MODEL: 'test-model',
    PORT: '0',
    OLLAMA_HOST: (await startModelServer(t, replies)).origin,
  };
  let killService;
  t.after(async () => {
    await killService?.();
    rmSync(cwd, { recursive: true, force: true });
  });
  async function restartService() {
    await killService?.();
    const child = spawn(process.execPath, [EXAMPLE_PATH], { cwd, env, stdio: ['ignore', 'pipe', 'inherit'] });
    const exited = once(child, 'exit');
    killService = () => {
      child.kill('SIGKILL');
      return exited;
    };
    const [stdout] = await Promise.race([once(child.stdout, 'data'), exited]);
    const baseUrl = String(stdout)
      .trim()
      .replace(/\/console$/, '');
    return { ...createClient(baseUrl, createAuthHeaders('secret')), baseUrl };
  }
  const logPath = join(cwd, 'refunds.log');
  return { restartService, readRefundLog: () => (existsSync(logPath) ? readFileSync(logPath, 'utf8') : '') };
}

test('an approval persists across a restart, and the refund executes once', async (t) => {
  const { restartService, readRefundLog } = await createExampleFixture(t, [
    createToolCallResponse(['refund', { order: 7 }]),
    createTextResponse('It is ', 'refunded.'),
  ]);
  const firstChat = (await restartService()).createChat();
  await firstChat.sendMessage({ text: 'Refund order 7.' });
  assert.deepEqual([firstChat.partSummaries, readRefundLog()], [['tool-refund approval-requested'], '']);

  const api = await restartService();
  const chat = api.createChat({ id: firstChat.id, messages: firstChat.messages });
  await chat.addToolApprovalResponse({ id: chat.toolParts[0].approval.id, approved: true });
  await chat.sendMessage();
  assert.deepEqual([chat.partSummaries, readRefundLog()], [['tool-refund output-available', 'It is refunded.'], '7\n']);

  assert.equal((await api.send('/console')).status, 200);
  for (const headers of [{}, createAuthHeaders('wrong')])
    assert.equal((await createClient(api.baseUrl, headers).send('/console')).status, 401);
});

test('a run is recovered after SIGKILL, and its partial text is discarded', async (t) => {
  const partialResponse = { chunks: [formatDelta({ content: 'It is ha' })], end: 'hang' };
  const { restartService } = await createExampleFixture(t, [partialResponse, createTextResponse('It is complete.')]);
  const firstChat = (await restartService()).createChat();
  const response = firstChat.sendMessage({ text: 'Well?' });
  await waitUntil(() => firstChat.status === 'streaming');

  const api = await restartService();
  await response;
  assert.equal(firstChat.status, 'error');
  const chat = api.createChat({ id: firstChat.id, messages: firstChat.messages });
  await chat.resumeStream();
  assert.deepEqual([chat.status, chat.messages.length, chat.partSummaries], ['ready', 2, ['It is complete.']]);
});
