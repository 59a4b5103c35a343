import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { waitUntil } from '../support/async.mjs';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { DENIAL_MESSAGE, getToolMessages } from '../support/scripted.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';
import { createDirectory, readTree } from '../support/workspace.mjs';

const EXAMPLES_DIRECTORY = fileURLToPath(new URL('../../examples', import.meta.url));
const REAL_MODEL_COMMAND = 'npm start -- --provider openai-compatible --baseurl http://localhost:11434/v1 --model NAME';

/**
 * Runs the example, and asserts that it removes its temporary files and does not modify `examples/`.
 * `interactWithChild(child, output)` runs concurrently. Without `input` or `interactWithChild`, stdin is closed.
 */
async function runExample({ args = [], input, env, interactWithChild }) {
  const initialTree = readTree(EXAMPLES_DIRECTORY);
  const tempDirectory = createDirectory();
  const child = spawn(process.execPath, [`${EXAMPLES_DIRECTORY}/start.mjs`, ...args], {
    cwd: createDirectory(),
    env: { PATH: process.env.PATH, HOME: process.env.HOME, TMPDIR: tempDirectory, ...env },
    stdio: [input === undefined && !interactWithChild ? 'ignore' : 'pipe', 'pipe', 'pipe'],
    timeout: 60_000,
  });
  const output = { stdout: '', stderr: '' };
  for (const streamName of Object.keys(output)) {
    child[streamName].setEncoding('utf8').on('data', (text) => {
      output[streamName] += text;
    });
  }
  if (input !== undefined) child.stdin.end(input);
  const [[status]] = await Promise.all([once(child, 'close'), interactWithChild?.(child, output)]);
  await waitUntil(() => readdirSync(tempDirectory).length === 0, { description: 'TMPDIR is empty', timeoutMs: 30_000 });
  assert.deepEqual(readTree(EXAMPLES_DIRECTORY), initialTree);
  return { status, ...output };
}

const waitForPrompt = (output) =>
  waitUntil(() => output.stdout.endsWith('[y/N] '), {
    description: 'stdout ends with the approval prompt',
    timeoutMs: 30_000,
  });
const formatFlags = (settings) => Object.entries(settings).flatMap(([name, value]) => [`--${name}`, value]);

test('after approval the failing test is fixed, and the example exits although stdin stays open', async () => {
  const { status, stdout, stderr } = await runExample({
    async interactWithChild(child, output) {
      await waitForPrompt(output);
      child.stdin.write('y\n');
    },
  });
  assert.deepEqual([status, stderr], [0, '']);
  assert.ok(stdout.startsWith(`Using a scripted model. For a real one:\n  ${REAL_MODEL_COMMAND}\n`));
  assert.match(
    stdout,
    /FAILED: each item.*^> edit_file [^\n]*\nAllow edit_file\? \[y\/N\] \nAllowed\..*ok: each item/ms,
  );
  assert.ok(stdout.endsWith('\nThe tests pass now.\n'));
});

for (const [description, input, expectedDecision] of [
  ['the input "n"', 'n\n', 'Denied.'],
  ['an empty line', '\n', 'Denied.'],
  ['an empty pipe', '', 'Denied, since the input ended without an answer.'],
  ['a closed stdin', undefined, 'Denied, since the input ended without an answer.'],
]) {
  test(`${description} denies the edit, and the example reports that the test still fails`, async () => {
    const { status, stdout, stderr } = await runExample({ input });
    assert.deepEqual([status, stderr], [0, '']);
    assert.equal(
      stdout.split('[y/N] \n')[1],
      `${expectedDecision}\n    ${DENIAL_MESSAGE}\nThe edit was not made, so the test still fails.\n`,
    );
  });
}

test('SIGINT at the approval prompt removes the temporary workspace', async () => {
  const { status } = await runExample({
    async interactWithChild(child, output) {
      await waitForPrompt(output);
      child.kill('SIGINT');
    },
  });
  assert.equal(status, 130);
});

test('a key and a base URL in the environment do not select a provider', async (t) => {
  const { settings, requests } = await startModelServer(t, [createTextResponse('Hello.')]);
  const env = { OPENAI_API_KEY: 'unused', OPENAI_BASE_URL: settings.baseurl };
  assert.match((await runExample({ env })).stdout, /^Using a scripted model/);
  const { status, stderr } = await runExample({ env, args: ['--model', 'any'] });
  assert.deepEqual([status, stderr], [1, `A real model needs --provider and --model:\n  ${REAL_MODEL_COMMAND}\n`]);
  assert.deepEqual(requests, []);
});

test('flags select the model, and each write or non-test command requires approval', async (t) => {
  const editArgs = { path: 'cart.js', oldText: 'item.cents', newText: 'item.quantity * item.cents' };
  const { settings, requests } = await startModelServer(t, [
    createToolCallResponse(['execute_command', { command: 'rm check.js' }], ['edit_file', editArgs]),
    createToolCallResponse(['execute_command', { command: 'npm test' }]),
    createTextResponse('It is ', 'fixed.'),
  ]);
  const { status, stdout } = await runExample({ args: formatFlags(settings), input: 'no\nyes\n' });
  assert.equal(status, 0);
  assert.doesNotMatch(stdout, /scripted/);
  assert.deepEqual(stdout.match(/^(> \w+|Allow \w+|Allowed|Denied)/gm), [
    '> execute_command',
    'Allow execute_command',
    'Denied',
    '> edit_file',
    'Allow edit_file',
    'Allowed',
    '> execute_command',
  ]);
  assert.ok(stdout.endsWith('\nIt is fixed.\n'));
  assert.equal(requests[0].body.model, 'test-model');
  const toolMessages = getToolMessages(requests[2].body.messages);
  assert.equal(toolMessages[0], DENIAL_MESSAGE);
  assert.match(toolMessages[2], /^ok: each item costs its price times its quantity$/m);
});

test("a model's failure is printed, and the example exits 1", async (t) => {
  const { settings } = await startModelServer(t, [createJsonReply(400, { error: { message: 'No such model here.' } })]);
  const { status, stderr } = await runExample({ args: formatFlags(settings) });
  assert.equal(status, 1);
  assert.match(stderr, /No such model here\./);
});
