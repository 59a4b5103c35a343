// The SQLite file: its permissions, its contents, its failure modes and its stored formats.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { gunzipSync } from 'node:zlib';
import { createAgent } from 'coderun-agent';
import { EXPECTED_OUTPUT, createRequest, findViolations } from '../fixtures/crash/scenario.mjs';
import { getRejection, waitUntil } from '../support/async.mjs';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { createCrashFixture, suspendProcess } from '../support/crash.mjs';
import { getFixturePath } from '../support/files.mjs';
import { assertProperties } from '../support/objects.mjs';
import {
  GATED_REQUEST,
  LOOKUP_TOOL,
  createRuntimeFixture,
  findFilesContaining,
  getContents,
  getEventData,
} from '../support/runtime.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

const RUN_ID = 'order-1';
const DATABASE_FILES = ['runs.db', 'runs.db-shm', 'runs.db-wal'];
const PAGE_BYTES = 4096;

const createSqliteFixture = (t) => createRuntimeFixture(t, { sqlite: true });
const getOctalMode = (...pathSegments) => (fs.statSync(join(...pathSegments)).mode & 0o777).toString(8);
const readFixture = (name) => fs.readFileSync(getFixturePath(`database/${name}`));

/** Opens a copy of the database that fixtures/database/write.mjs wrote in the format `version`. */
async function openStoredFormat(t, version, script, transformBytes = (bytes) => bytes) {
  const { openRuntime, database } = createSqliteFixture(t);
  fs.writeFileSync(database, transformBytes(gunzipSync(readFixture(`v${version}.db.gz`))));
  const runtime = await openRuntime(script);
  return { ...runtime, ...runtime.as({ tenantId: 'acme', userId: 'ada' }) };
}

describe('confidentiality', () => {
  test('the database, WAL and shared-memory files have mode 0600 under umask 0', async (t) => {
    const { directory, spawnWorker } = createCrashFixture(t);
    const wrapper = ['sh', '-c', 'umask 0; exec "$@"', 'sh'];
    const worker = spawnWorker({ runs: [RUN_ID], pauseAt: 'charge done' }, { wrapper });
    await worker.waitUntilPaused();
    for (const name of DATABASE_FILES) assert.equal(getOctalMode(directory, name), '600', name);
  });

  test('opening the database changes files with mode 0644 to 0600', async (t) => {
    const { directory, spawnWorker, openScenario } = createCrashFixture(t);
    await spawnWorker({ runs: [RUN_ID], killAt: 'approving' }).exited;
    for (const name of DATABASE_FILES) fs.chmodSync(join(directory, name), 0o644);
    await openScenario();
    for (const name of DATABASE_FILES) assert.equal(getOctalMode(directory, name), '600', name);
  });

  test("no API key, header or context is stored, even if the provider's error contains the key", async (t) => {
    const secrets = ['runtime', 'agent', 'header', 'context'].map((name) => `private-${name}-7f3a9c1e5b`);
    const [runtimeKey, agentKey, headerToken, contextSecret] = secrets;
    const echoAuthorization = ({ headers }) =>
      createJsonReply(401, { error: { message: `Bad key: ${headers.authorization}` } });
    const replies = [createToolCallResponse(['lookup']), createTextResponse('Fine.'), echoAuthorization];
    const { settings, requests } = await startModelServer(t, replies);
    const { openRuntime, directory } = createSqliteFixture(t);
    const agents = [createAgent({ ...settings, name: 'Keyed', apikey: agentKey })];
    const config = { ...settings, apikey: runtimeKey, headers: { 'x-token': headerToken }, agents };
    const { agent, close } = await openRuntime([], config);

    const request = { input: 'A stored prompt.', context: { contextSecret } };
    assertProperties(await agent.run({ ...request, tools: [LOOKUP_TOOL] }), { status: 'completed' });
    assertProperties(await agent.run(request), { status: 'failed' });
    assertProperties(await agent.run({ ...request, agent: 'Keyed' }), { status: 'failed' });
    assertProperties(requests[0].headers, { authorization: `Bearer ${runtimeKey}`, 'x-token': headerToken });
    assert.equal(requests[3].headers.authorization, `Bearer ${agentKey}`);

    function assertNoSecretStored() {
      assert.notDeepEqual(findFilesContaining(directory, 'A stored prompt.'), []);
      for (const secret of secrets) assert.deepEqual(findFilesContaining(directory, secret), [], secret);
    }
    assertNoSecretStored();
    await close();
    assertNoSecretStored();
  });

  test('deleting a session erases its content from every file, and preserves other sessions', async (t) => {
    const { openRuntime, directory } = createSqliteFixture(t);
    const { agent, sessions, hitl, close } = await openRuntime(({ messages }) => {
      const { role, content } = messages.at(-1);
      const toolCalls = [{ name: 'isolate', args: { host: content } }];
      return role === 'user' && content.endsWith('now') ? { toolCalls } : `About ${content}`;
    });
    // Long texts use overflow pages, and short ones share pages with the retained session.
    for (const repeatCount of [1, 3_000, 20, 1]) {
      for (const sessionId of ['erased', 'retained']) {
        const text = `${sessionId}-content `.repeat(repeatCount);
        await agent.run({ sessionId, input: text, instructions: text });
      }
    }
    const { runId } = await agent.run({ ...GATED_REQUEST, sessionId: 'erased', input: 'erased-content now' });
    await agent.steer(runId, 'erased-content too');
    const approvals = await hitl.pending();
    assert.equal(approvals.length, 1);
    assert.notDeepEqual(findFilesContaining(directory, 'erased-content'), []);

    assert.equal(await sessions.delete('erased'), true);
    const retainedSession = await sessions.get('retained');
    assert.equal(retainedSession.runs.length, 4);
    assert.deepEqual(findFilesContaining(directory, 'erased-content'), []);
    await close();
    assert.deepEqual(findFilesContaining(directory, 'erased-content'), []);
  });
});

describe('an unusable file is rejected and not modified', () => {
  const UNUSABLE_FILES = {
    'a text file': { bytes: Buffer.from('Not a database.\n'.repeat(100)), message: /is not a SQLite database/ },
    "another program's database": { bytes: readFixture('foreign.db'), message: /another program/ },
    // A newer release would leave the file in WAL mode, with mode 0600.
    'a database of version 999': {
      bytes: readFixture('newer.db'),
      message: /newer release: it has version 999.*Upgrade/,
      mode: '600',
    },
    'a truncated database': { bytes: gunzipSync(readFixture('v1.db.gz')).subarray(0, 20_000), message: /corrupt/ },
  };
  for (const [description, { bytes, message, mode = '644' }] of Object.entries(UNUSABLE_FILES)) {
    test(description, async (t) => {
      const { openRuntime, database } = createSqliteFixture(t);
      fs.writeFileSync(database, bytes);
      fs.chmodSync(database, mode);
      await assert.rejects(openRuntime(), { code: 'store_failed', message });
      assert.ok(fs.readFileSync(database).equals(bytes), `createRuntime() modified ${database}.`);
      assert.equal(getOctalMode(database), mode);
    });
  }

  test('a directory, or a path whose parent directory is missing', async (t) => {
    const { openRuntime, directory } = createSqliteFixture(t);
    for (const database of [directory, join(directory, 'missing/runs.db')]) {
      const { code, message } = await getRejection(openRuntime([], { database }));
      assert.equal(code, 'store_failed');
      assert.match(message, /could not be opened/);
      assert.ok(message.includes(database), message);
    }
    assert.deepEqual(fs.readdirSync(directory), []);
  });
});

describe('no tool is executed unless its start is committed', { concurrency: true }, () => {
  // A file size limit fails a write as a full disk does. Each limit is reached at a different step of the run.
  for (const limitKib of [64, 96, 128, 160, 192, 224, 256]) {
    test(`the disk is full after ${limitKib} KiB`, async (t) => {
      const { spawnWorker, openScenario } = createCrashFixture(t);
      const { runtime: migratingRuntime } = await openScenario();
      await migratingRuntime.close();
      const wrapper = ['sh', '-c', `ulimit -f ${limitKib * 2}; exec "$@"`, 'sh'];
      const { error } = await spawnWorker({ runs: [RUN_ID] }, { wrapper }).exited;
      assert.match(error.message, /The database .*full/);
      assert.equal(error.code, 'store_failed');

      // A call whose start was not committed would be executed again here.
      const { runToCompletion, ledger } = await openScenario();
      assertProperties(await runToCompletion(RUN_ID), { content: EXPECTED_OUTPUT });
      assert.deepEqual(findViolations(ledger.read()), []);
    });
  }

  test('another process holds the write lock', async (t) => {
    const { spawnWorker, openScenario } = createCrashFixture(t);
    const { child, waitUntilPaused } = spawnWorker({}, { script: 'writer.mjs' });
    await waitUntilPaused();
    const { runtime, ledger } = await openScenario(async (step) => {
      if (step === 'shop reply 0') await suspendProcess(child);
    });
    let attemptCount = 0;
    /** Resolves to the run's error, or to `undefined` if the writer was suspended between two transactions. */
    async function attemptRun() {
      attemptCount++;
      const [{ reason }] = await Promise.allSettled([runtime.agent.run(createRequest(`order-${attemptCount}`))]);
      child.kill('SIGCONT');
      return reason;
    }
    const error = await waitUntil(attemptRun, { timeoutMs: 60_000 });
    assert.match(error.message, /The database is locked/);
    assert.equal(error.code, 'store_failed');
    const failedRunId = `order-${attemptCount}`;
    const readRunEntries = () => ledger.read().filter(({ run }) => run === failedRunId);
    const toolEntries = readRunEntries().filter(({ key }) => key);
    assert.deepEqual(toolEntries, []);

    child.kill('SIGKILL');
    const { runToCompletion } = await openScenario();
    assertProperties(await runToCompletion(failedRunId), { content: EXPECTED_OUTPUT });
    assert.deepEqual(findViolations(readRunEntries()), []);
  });

  function corruptJournalEntries(bytes) {
    return Buffer.from(bytes.toString('latin1').replaceAll('"replied"', '"rep\0ied"'), 'latin1');
  }
  function corruptJournalPages(bytes) {
    for (let offset = 0; offset < bytes.length; offset += PAGE_BYTES) {
      const page = bytes.subarray(offset, offset + PAGE_BYTES);
      if (page.includes('"replied"')) page.fill(0xff);
    }
    return bytes;
  }
  for (const [unit, corruptBytes] of Object.entries({ entry: corruptJournalEntries, page: corruptJournalPages })) {
    test(`a journal ${unit} is corrupt`, async (t) => {
      const { agent, hitl, executedCalls } = await openStoredFormat(t, 1, [], corruptBytes);
      const [approval] = await hitl.pending();
      await hitl.approve(approval.approval_id);
      await assert.rejects(agent.resume('approval'), { code: 'store_failed', message: /The database is corrupt/ });
      assert.deepEqual(executedCalls, []);
    });
  }
});

for (const version of [1, 2]) {
  describe(`format version ${version}`, () => {
    test('its sessions, results and events can be read', async (t) => {
      const { agent, sessions } = await openStoredFormat(t, version);
      const summaries = await sessions.list();
      assert.deepEqual(Object.fromEntries(summaries.map(({ sessionId, status }) => [sessionId, status])), {
        check: 'completed',
        chat: 'completed',
        contain: 'requires_action',
        where: 'requires_action',
      });
      const { content, toolCalls } = await agent.resume('finished');
      assert.equal(content, 'It is healthy.');
      assert.equal(toolCalls.length, 1);
      assertProperties(toolCalls[0], { name: 'lookup', args: { host: 'db-1' } });
      assert.equal(toolCalls[0].output.content, 'lookup ran');
      const events = await Array.fromAsync(agent.watch('finished'));
      const deltas = getEventData(events, 'response.output_text.delta').map(({ delta }) => delta);
      assert.equal(deltas.join(''), content);
      assert.equal(events.at(-1).eventType, 'response.completed');
    });

    test('a session with two runs continues with a third', async (t) => {
      const { agent, sessions, requests } = await openStoredFormat(t, version, ['Goodbye.']);
      await agent.run({ sessionId: 'chat', runId: 'third', input: 'Bye.' });
      const expectedContents = ['I am Ada.', 'Hello, Ada.', 'Who am I?', 'You are Ada.', 'Bye.'];
      assert.deepEqual(getContents(requests[0].messages), expectedContents);
      const { runs } = await sessions.get('chat');
      const runIds = runs.map(({ runId }) => runId);
      assert.deepEqual(runIds, ['first', 'second', 'third']);
    });

    test('a run with a pending approval resumes with its agentsMd, instructions and hitlMode', async (t) => {
      const script = [{ toolCalls: [{ name: 'isolate', args: { host: 'db-3' } }] }, 'Contained.'];
      const { agent, hitl, executedCalls, requests } = await openStoredFormat(t, version, script);
      for (const expectedStatus of ['requires_action', 'completed']) {
        const [approval] = await hitl.pending();
        assertProperties(await hitl.approve(approval.approval_id), { ok: true });
        assertProperties(await agent.resume('approval'), { status: expectedStatus });
      }
      assert.deepEqual(executedCalls, [
        ['isolate', { host: 'db-2' }],
        ['isolate', { host: 'db-3' }],
      ]);
      assert.match(requests[0].instructions, /Be careful\..*Answer briefly\./s);
    });

    test('a run with a pending client call resumes', async (t) => {
      const script = [({ messages }) => `In ${messages.at(-1).content}.`];
      const { agent, executedCalls } = await openStoredFormat(t, version, script);
      const { pendingToolCalls } = await agent.get('client');
      const [call] = pendingToolCalls;
      assertProperties(call, { name: 'locate', arguments: '{"precise":true}' });
      const { content } = await agent.resume('client', [{ callId: call.call_id, output: 'Oslo' }]);
      assert.equal(content, 'In Oslo.');
      assert.deepEqual(executedCalls, []);
    });
  });
}
