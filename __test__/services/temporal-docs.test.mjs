// Runs the samples in docs/scaling.md that need servers. Each sample's first line names its file in one project.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { promisify } from 'node:util';
import { createCleanEnv } from '../../scripts/live/processes.mjs';
import { startPostgres } from '../../scripts/services/postgres.mjs';
import { startTemporal } from '../../scripts/services/temporal.mjs';
import { TEST_TIMEOUT } from './support/service.mjs';
import { installProject } from './support/temporal.mjs';

const SAMPLE_PATTERN = /^~~~js\n\/\/ (?<fileName>\S+)\n(?<source>.*?)^~~~$/gms;

const markdown = readFileSync(new URL('../../docs/scaling.md', import.meta.url), 'utf8');
const sourcesByFileName = new Map();
for (const { groups } of markdown.matchAll(SAMPLE_PATTERN)) sourcesByFileName.set(groups.fileName, groups.source);

const projectDirectory = installProject();
const postgres = await startPostgres();
const temporal = await startTemporal();
after(() => Promise.all([postgres.stop(), temporal.stop()]));
for (const [fileName, source] of sourcesByFileName) writeFileSync(join(projectDirectory, fileName), source);

const env = createCleanEnv({ DATABASE_URL: postgres.url, TEMPORAL_ADDRESS: temporal.address });
const runSample = (t, fileName) =>
  promisify(execFile)(process.execPath, [fileName], { cwd: projectDirectory, env, signal: t.signal });

/** Runs a sample, and compares its stdout with its `// =>` comments. */
async function assertSampleOutput(t, fileName) {
  const matches = sourcesByFileName.get(fileName).matchAll(/\/\/ => (.*)/g);
  const expectedLines = Array.from(matches, ([, line]) => line);
  const { stdout } = await runSample(t, fileName);
  assert.deepEqual(stdout.trim().split('\n'), expectedLines);
}

test('the page has exactly the samples that this file runs', () => {
  assert.deepEqual([...sourcesByFileName.keys()], ['runtime.mjs', 'replica.mjs', 'worker.mjs', 'service.mjs']);
  assert.equal(markdown.match(/^~~~/gm).length, sourcesByFileName.size * 2);
});

test('replica.mjs prints its documented output', TEST_TIMEOUT, (t) => assertSampleOutput(t, 'replica.mjs'));

test('service.mjs prints its documented output while worker.mjs runs', TEST_TIMEOUT, async (t) => {
  const worker = runSample(t, 'worker.mjs');
  async function runServiceAndStopWorker() {
    await assertSampleOutput(t, 'service.mjs');
    worker.child.kill('SIGTERM');
  }
  await Promise.all([worker, runServiceAndStopWorker()]);
});
