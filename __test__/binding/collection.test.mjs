// A reference from Rust is a GC root in V8, so a cycle through the core would never be collected.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { getFixturePath } from '../support/files.mjs';

const FIXTURE_PATH = getFixturePath('collection.mjs');

async function listUncollectedObjects(scenario, timeoutMs = 20_000) {
  const args = ['--expose-gc', FIXTURE_PATH, scenario, String(timeoutMs)];
  const { stdout } = await promisify(execFile)(process.execPath, args, { env: {}, timeout: 120_000 });
  return JSON.parse(stdout);
}

test('an agent that is still referenced is reported as uncollected', async () => {
  assert.deepEqual(await listUncollectedObjects('held', 100), ['the agent with tool']);
});

for (const [scenario, title] of Object.entries({
  unused: 'agents whose callbacks, subagents or handoffs refer back to them are collected',
  finished: 'agents with reference cycles are collected after a run whose signal is still referenced',
  failed: 'an agent with a reference cycle is collected after runs that failed',
  aborted: 'an agent with a reference cycle is collected after a run was aborted in a tool that never returns',
  left: 'an agent with a reference cycle is collected after a break from its stream',
  unclosed: 'an agent with a reference cycle is collected after a long stream was dropped unclosed',
  options: "an agent that is still referenced releases a run's options and result",
  closed: 'a closed runtime is collected with its agents, though it has a suspended run',
})) {
  test(title, async () => assert.deepEqual(await listUncollectedObjects(scenario), []));
}
