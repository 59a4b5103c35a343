import { spawnSync } from 'node:child_process';
import { mkdtempDisposableSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startPostgres } from '../../scripts/services/postgres.mjs';
import { buildBetterSqlite } from '../durable/better-sqlite3.mjs';
import { createCleanEnvironment, installPeers, resolveBenchPath, resolveProductEntry } from '../lib/environment.mjs';
import { mapValues, parsePositiveInteger, printTable, reportMissedTargets } from '../lib/harness.mjs';

const TOOL_CALLS_PER_RUN = 9;
const CONCURRENCY = 100;
const PAGE_SIZE = 50;
const TURN_COUNTS = [10, 100, 1000];
const THROUGHPUT_TARGETS = { SQLite: 5, PostgreSQL: 3 };
// Allows for variation in SQLite page utilization. Storing the full history on every turn would give a ratio of 10.
const GROWTH_TARGET = 1.25;
const QUERY_TARGET = 2;

export const help = `durable turns a second against LangGraph with a checkpointer, the bytes of a run, and queries on a full store
  A turn is one streamed reply, and its tool call. Both sides sync every commit, in files under TMPDIR, which must be on a disk.
  The targets are ${THROUGHPUT_TARGETS.SQLite}x the turns on SQLite and ${THROUGHPUT_TARGETS.PostgreSQL}x on PostgreSQL at ${CONCURRENCY} runs at once, at most ${GROWTH_TARGET}x the bytes a turn
  in longer runs, and queries at most ${QUERY_TARGET}x as slow as on a store that holds only their result.
  --database <which>  sqlite; or, for turns alone, postgres (starts one) or the URL of a database to leave tables in (sqlite)
  --durable-runs <n>  runs in a sample at ${CONCURRENCY} at once; a tenth as many run one at a time (300)
  --stored <n>        runs in the full store (100000)
  --check             exit 1 if a target is missed`;

export const options = {
  database: { type: 'string', default: 'sqlite' },
  'durable-runs': { type: 'string', default: '300' },
  stored: { type: 'string', default: '100000' },
  check: { type: 'boolean' },
};

/** If `settings.database` is unset, each implementation creates a SQLite file in `settings.directory`. */
async function measureThroughput(harness, settings, runCount, concurrency) {
  const script = `turns=${TOOL_CALLS_PER_RUN},tokens=20`;
  const workload = { ...settings, script, runs: runCount, width: concurrency, per: 'turn' };
  const metrics = await harness.compareJobs({
    langgraph: { implementation: 'langgraph', workload },
    product: { implementation: 'durable', workload },
    'product, :memory:': { implementation: 'durable', workload: { ...workload, database: ':memory:' } },
  });
  return mapValues(metrics, ({ wallMs, cpuUs }) => ({
    turnsPerSecond: (runCount * (TOOL_CALLS_PER_RUN + 1) * 1000) / wallMs,
    cpuUs,
    vsLangGraph: metrics.langgraph.wallMs / wallMs,
  }));
}

/** Prints the throughput tables and returns the names of the missed targets. */
async function benchmarkThroughput(harness, settings, runCount) {
  const storeName = settings.database ? 'PostgreSQL' : 'SQLite';
  const concurrency = Math.min(CONCURRENCY, runCount);
  const concurrentTable = await measureThroughput(harness, settings, runCount, concurrency);
  printTable(
    `durable: ${storeName}, ${concurrency} runs at once; cpuUs per turn, without a server's`,
    concurrentTable,
    1,
  );
  const sequentialTable = await measureThroughput(harness, settings, Math.ceil(runCount / 10), 1);
  printTable(`durable: ${storeName}, one run at a time`, sequentialTable, 1);
  return concurrentTable.product.vsLangGraph < THROUGHPUT_TARGETS[storeName] ? ['turns a second'] : [];
}

/** Prints the storage and query tables and returns the names of the missed targets. */
function benchmarkStore(nodePath, settings, storedRunCount) {
  function measureJob(job) {
    const args = [resolveBenchPath('durable/store.mjs'), JSON.stringify({ ...settings, ...job })];
    const { status, stdout } = spawnSync(nodePath, args, {
      env: createCleanEnvironment(),
      stdio: ['ignore', 'pipe', 'inherit'],
    });
    if (status !== 0) throw new Error(`Measurement "${job.measurement}" failed with exit code ${status}.`);
    return JSON.parse(stdout);
  }
  const sizeTable = measureJob({ measurement: 'storage', turnCounts: TURN_COUNTS });
  printTable('durable: what one run adds to the file', sizeTable, 0);
  const queryTable = measureJob({ measurement: 'queries', storedRunCount, pageSize: PAGE_SIZE });
  printTable(`durable: a query and how many items it gives, with ${storedRunCount} stored runs`, queryTable, 2);

  const missedTargets = [];
  const turnSizes = Object.values(sizeTable).map(({ bytesPerTurn }) => bytesPerTurn);
  if (turnSizes.slice(1).some((bytes, i) => bytes > GROWTH_TARGET * turnSizes[i])) missedTargets.push('storage');
  if (Object.values(queryTable).some(({ vsOnePage }) => vsOnePage > QUERY_TARGET)) missedTargets.push('queries');
  return missedTargets;
}

export async function runSuite(values, harness) {
  const runCount = parsePositiveInteger(values, 'durable-runs');
  const storedRunCount = parsePositiveInteger(values, 'stored');
  if (!/^(sqlite$|postgres$|postgres(ql)?:\/\/)/.test(values.database)) {
    // The value is omitted because a URL can contain a password.
    throw new Error('--database must be "sqlite", "postgres" or a postgres:// URL.');
  }
  if (storedRunCount < PAGE_SIZE) {
    throw new Error(`--stored must be at least the page size, ${PAGE_SIZE}; received ${storedRunCount}.`);
  }
  const entry = resolveProductEntry(values.product);
  installPeers();
  const missedTargets = [];
  if (values.database === 'sqlite') {
    using directory = mkdtempDisposableSync(join(tmpdir(), 'coderun-durable-'));
    const settings = { entry, directory: directory.path };
    buildBetterSqlite(values.node);
    missedTargets.push(...(await benchmarkThroughput(harness, settings, runCount)));
    missedTargets.push(...benchmarkStore(values.node, settings, storedRunCount));
  } else {
    const server = values.database === 'postgres' ? await startPostgres() : undefined;
    try {
      const settings = { entry, database: server?.url ?? values.database };
      missedTargets.push(...(await benchmarkThroughput(harness, settings, runCount)));
    } finally {
      await server?.stop();
    }
  }
  reportMissedTargets(values, missedTargets);
}
