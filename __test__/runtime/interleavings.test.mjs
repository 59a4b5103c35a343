// A property test: random agent trees under random interleavings of decisions, steering, cancellation, expiry,
// suspensions and SIGKILL. The invariants are in invariants.mjs and equivalence.mjs, in ../fixtures/interleavings.
//
// CODERUN_INTERLEAVING_SEEDS=<first seed>[:<case count>] selects the cases. A seed fixes the agents, the responses and
// the random choices, but not the timing, so a failure that depends on a race may need several runs of its batch.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runBatch } from '../fixtures/interleavings/batch.mjs';
import { FEATURES } from '../fixtures/interleavings/coverage.mjs';

const BATCH_SIZE = 28;
/** Timing determines some features, such as an interrupted call. Further batches run only while one is missing. */
const MAX_EXTRA_BATCH_COUNT = 3;

function parseSeeds(value) {
  const match = /^(\d+)(?::([1-9]\d*))?$/.exec(value);
  assert.ok(match, `CODERUN_INTERLEAVING_SEEDS must be <first seed>[:<case count>]; received "${value}".`);
  return { firstSeed: Number(match[1]), caseCount: Number(match[2] ?? 1) };
}

test('random interleavings preserve the invariants of approval, cancellation and resumption', async (t) => {
  const { firstSeed, caseCount } = parseSeeds(process.env.CODERUN_INTERLEAVING_SEEDS || `1:${BATCH_SIZE}`);
  const reports = [];
  async function runCases(length) {
    const seeds = Array.from({ length }, (_, index) => firstSeed + reports.length + index);
    reports.push(...(await runBatch(t, seeds)));
  }
  const countCases = (feature) => reports.filter(({ features }) => features.includes(feature)).length;
  // A selection of less than one batch reproduces a failure, and need not cover every feature.
  const listMissingFeatures = () => (caseCount < BATCH_SIZE ? [] : FEATURES.filter((name) => countCases(name) === 0));
  const listFailures = () =>
    reports.flatMap(({ seed, failures }) => failures.map((text) => `CODERUN_INTERLEAVING_SEEDS=${seed}: ${text}`));

  while (reports.length < caseCount) await runCases(Math.min(BATCH_SIZE, caseCount - reports.length));
  for (let index = 0; index < MAX_EXTRA_BATCH_COUNT; index++) {
    if (listFailures().length === 0 && listMissingFeatures().length > 0) await runCases(BATCH_SIZE);
  }

  t.diagnostic(`${reports.length} cases: ${FEATURES.map((name) => `${name} ${countCases(name)}`).join(', ')}`);
  if (listFailures().length > 0) assert.fail(listFailures().join('\n\n'));
  assert.deepEqual(listMissingFeatures(), []);
});
