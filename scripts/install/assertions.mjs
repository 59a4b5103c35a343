// Assertions that must pass for every installation method.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { createTextResponse, createToolCallResponse } from '../../__test__/support/chat.mjs';
import { startModelServer } from '../../__test__/support/server.mjs';
import { MANIFEST } from './project.mjs';

/** Starts a model that calls `add` with 19 and 23, then replies with the tool's output. Returns the client's environment. */
export async function startAdderModel(t) {
  const createReply = ({ body: { messages } }) =>
    messages.at(-1).role === 'tool'
      ? createTextResponse('It is ', messages.at(-1).content, '.')
      : createToolCallResponse(['add', { a: 19, b: 23 }]);
  const { settings } = await startModelServer(t, [createReply]);
  return { MODEL_URL: settings.baseurl };
}

export const EXPECTED_OUTPUT = 'It is 42.';

/** Asserts that `argv` prints `EXPECTED_OUTPUT` and exits. */
export async function assertAgentRuns(t, project, argv = [process.execPath, 'import.mjs']) {
  assert.equal(await project.run(argv, await startAdderModel(t)), EXPECTED_OUTPUT);
}

/** Starts a server, calls `request` with the loopback URL that it prints, and returns the response body. */
export async function fetchFromServer(project, [program, ...args], request, env) {
  const options = { cwd: project.directory, env: { ...project.env, ...env }, stdio: ['ignore', 'pipe', 'inherit'] };
  const server = spawn(program, args, { ...options, timeout: 300_000 });
  const exited = once(server, 'exit');
  try {
    for await (const line of createInterface(server.stdout)) {
      const [address] = line.match(/http:\/\/127\.0\.0\.1:\S+/) ?? [];
      if (address) return await (await request(address)).text();
    }
    throw new Error(`${program} exited before printing a loopback URL.`);
  } finally {
    server.kill('SIGKILL');
    await exited;
  }
}

export async function assertRunnerWorks(project, bin) {
  assert.equal(await project.run([bin, '--version']), `agent-runtime ${MANIFEST.version}`);
  const argv = ['sh', '-c', 'test "$1" = "two words" && test -z "$2" && test $# = 2', 'sh', 'two words', ''];
  const record = JSON.parse(await project.run([bin, 'run', '--', ...argv]));
  assert.deepEqual([record.state, record.argv], ['succeeded', argv]);
  await assert.rejects(project.run([bin, 'run', '--', 'sh', '-c', 'exit 7']), { code: 7 });
}

/** Checks an agent run, a durable run and both bins. */
export async function assertPackageWorks(t, project) {
  await assertAgentRuns(t, project);
  await assertAgentRuns(t, project, [process.execPath, 'native.mjs']);
  await assertRunnerWorks(project, project.resolvePath('node_modules/.bin/agent-runtime'));
  const cli = project.resolvePath('node_modules/.bin/coderun-agent');
  assert.equal(await project.run([cli, '--version']), MANIFEST.version);
  const argv = [cli, 'console', 'runs.db', '--tenant', 'acme', '--user', 'operator'];
  assert.match(await fetchFromServer(project, argv, fetch), /^<!doctype html>/i);
}
