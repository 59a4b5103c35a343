import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';

const require = createRequire(import.meta.url);

test('the published types infer arguments, output and context, and reject invalid usage', () => {
  const projectDirectory = fileURLToPath(new URL('../fixtures/types', import.meta.url));
  const args = [
    fileURLToPath(new URL('../../node_modules/typescript/bin/tsc', import.meta.url)),
    '--project',
    projectDirectory,
  ];
  const { status, stdout, stderr } = spawnSync(process.execPath, args, { encoding: 'utf8' });
  assert.deepEqual({ status, output: stdout + stderr }, { status: 0, output: '' });
});

test('require() returns the same exports as import', async () => {
  for (const name of ['coderun-agent', 'coderun-agent/testing']) {
    assert.deepEqual({ ...require(name) }, { ...(await import(name)) });
  }
});
