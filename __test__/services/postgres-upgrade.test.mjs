// Upgrades of a PostgreSQL database that has unfinished runs, and of the application that executes them.
import assert from 'node:assert/strict';
import { DatabaseSync } from 'node:sqlite';
import { after, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { createAgent } from 'coderun-agent';
import { startPostgres } from '../../scripts/services/postgres.mjs';
import { defineUpgradeTests } from '../durability/support/upgrade-tests.mjs';
import { filterByType } from '../support/objects.mjs';
import { ISOLATE_REPLY, createRuntimeFixture, runAndApprove } from '../support/runtime.mjs';
import { createSpyTool } from '../support/scripted.mjs';
import { TEST_TIMEOUT } from './support/service.mjs';

const MISSING_TOOL_RETRY_INTERVAL_MS = 30_000;

const postgres = await startPostgres();
after(postgres.stop);

function formatSqlLiteral(value) {
  return typeof value === 'string' ? `'${value.replaceAll("'", "''")}'` : String(value ?? 'NULL');
}

/** Returns the statements that recreate the SQLite database at `path`. Both stores use the same table definitions. */
function dumpSqlite(path) {
  using database = new DatabaseSync(path);
  const statements = [];
  const definitions = database.prepare('SELECT type, name, sql FROM sqlite_schema WHERE sql IS NOT NULL').all();
  for (const { type, name, sql } of definitions) {
    statements.push(sql);
    if (type !== 'table') continue;
    for (const row of database.prepare(`SELECT * FROM ${name}`).all()) {
      statements.push(`INSERT INTO ${name} VALUES (${Object.values(row).map(formatSqlLiteral).join(', ')})`);
    }
  }
  return statements;
}

let schemaCount = 0;

/** Copies the SQLite database at `path` into a new schema. Resolves to a URL that selects that schema. */
async function importDatabase(path) {
  const schema = `fixture_${++schemaCount}`;
  await postgres.runSql([`CREATE SCHEMA ${schema}`, `SET search_path TO ${schema}`, ...dumpSqlite(path)].join(';\n'));
  return `${postgres.url}?options=${encodeURIComponent(`-csearch_path=${schema}`)}`;
}

defineUpgradeTests(importDatabase);

test('recovery retries a run with a missing tool after 30 seconds, and reports it once', TEST_TIMEOUT, async (t) => {
  const fixture = createRuntimeFixture(t);
  const openRelease = (tools, logger) =>
    fixture.openRuntime([ISOLATE_REPLY], {
      database: postgres.url,
      agents: [createAgent({ name: 'Ops', tools })],
      logger,
    });
  const [isolate] = createSpyTool('isolate', { needsApproval: true });
  await runAndApprove(await openRelease([isolate]), { input: 'Go.', agent: 'Ops' });

  const logEvents = [];
  const newRelease = await openRelease([], { log: (event) => logEvents.push(event) });
  const countAttempts = () => filterByType(logEvents, 'run_paused').length;
  const onError = t.mock.fn();
  assert.deepEqual(await newRelease.recover({ onError }), []);
  await sleep(MISSING_TOOL_RETRY_INTERVAL_MS / 2);
  assert.deepEqual(await newRelease.recover({ onError }), []);
  assert.equal(countAttempts(), 1);
  await sleep(MISSING_TOOL_RETRY_INTERVAL_MS / 2 + 100);
  assert.deepEqual(await newRelease.recover({ onError }), []);
  assert.equal(countAttempts(), 2);
  assert.equal(onError.mock.callCount(), 1);
});
