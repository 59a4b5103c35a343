// Runs examples/automation as a child process. `npm run test:desktop` installs its dependencies.
import assert from 'node:assert/strict';
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { createDesktopSuite } from '../../examples/automation/desktop.mjs';
import { waitUntil } from '../support/async.mjs';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { DENIAL_MESSAGE, getToolMessages } from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';

const resolveProjectPath = (relativePath) => join(import.meta.dirname, '../..', relativePath);
const EXAMPLE_PATH = resolveProjectPath('examples/automation/main.mjs');
const SHIP_BUTTON = { x: 20, y: 87 };
const HOLD_BUTTON = { x: 60, y: 87 };
const TEST_OPTIONS = { timeout: 300_000 };

/** Starts the example, which is killed when test `t` ends. It uses the model at `server`, or else its own script. */
function startExample(t, server) {
  const flags = Object.entries(server?.settings ?? {}).flatMap(([name, value]) => [`--${name}`, value]);
  const { PATH, TMPDIR, CHROMIUM } = process.env;
  const child = spawn(process.execPath, [EXAMPLE_PATH, ...flags], { env: { PATH, TMPDIR, CHROMIUM } });
  const closed = once(child, 'close');
  t.after(async () => {
    child.kill();
    await closed;
  });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding('utf8').on('data', (text) => {
      output += text;
    });
  }
  return {
    child,
    closed,
    writeInput: (text) => child.stdin.write(text),
    /** Returns the first capture group of each match of `pattern` in the output. */
    findInOutput: (pattern) => Array.from(output.matchAll(pattern), (match) => match[1]),
    getWorkspacePath: () => /^Workspace: (.*)$/m.exec(output)[1],
    async waitForOutput(text) {
      const description = () => `the example prints "${text}":\n${output}`;
      await waitUntil(() => output.includes(text) || child.stdout.closed, { description, timeoutMs: 120_000 });
      assert.ok(output.includes(text), `The example closed stdout without printing "${text}":\n${output}`);
    },
    /** Asserts that the example exits with code 0, and returns the last line of its output. */
    async waitForLastLine() {
      assert.deepEqual(await closed, [0, null], output);
      return output.trimEnd().split('\n').at(-1);
    },
  };
}

/** Returns the lines that the page's server and the dialog logged. */
const getSideEffects = (example) => example.findInOutput(/^(\[(?:page|desktop)\] .*)$/gm);
/** Returns the tool name in each approval prompt. */
const getApprovalPrompts = (example) => example.findInOutput(/^Allow (\w+)\?/gm);

function getImageUrls(request) {
  const parts = request.body.messages.flatMap(({ content }) => (Array.isArray(content) ? content : []));
  return parts.flatMap((part) => part.image_url?.url ?? []);
}

/** Returns the format and size of the PNG in `dataUrl`, and its red channel at each of `points`. */
function describeImage(dataUrl, ...points) {
  const input = Buffer.from(dataUrl.replace('data:image/png;base64,', ''), 'base64');
  const format = ['%m %wx%h', ...points.map((point) => `%[fx:p{${point}}.r]`)].join(' ');
  return execFileSync('identify', ['-format', format, 'png:-'], { input, encoding: 'utf8' });
}

/** Lists all processes except zombies. */
function listProcesses() {
  const rows = execFileSync('ps', ['-eo', 'pid=,ppid=,stat=,comm='], { encoding: 'utf8' }).trim().split('\n');
  return rows
    .map((row) => row.trim().split(/\s+/))
    .filter(([, , state]) => !state.startsWith('Z'))
    .map(([pid, parentPid, , name]) => ({ pid: Number(pid), parentPid: Number(parentPid), name }));
}

function listDescendants(pid, processes = listProcesses()) {
  const children = processes.filter(({ parentPid }) => parentPid === pid);
  return children.flatMap((child) => [child, ...listDescendants(child.pid, processes)]);
}

test(
  'the scripted run books the order in Chromium, presses Ship and writes to the workspace',
  TEST_OPTIONS,
  async (t) => {
    const example = startExample(t);
    example.writeInput('y\n');
    await example.waitForOutput('[desktop]');
    example.writeInput('y\n');
    assert.equal(await example.waitForLastLine(), 'The parcel is booked, and I pressed Ship.');
    assert.deepEqual(getSideEffects(example), ['[page] A-1042 was booked.', '[desktop] Ship was pressed.']);
    assert.deepEqual(example.findInOutput(/heading "(.*?)"/g).at(-1), 'Order A-1042 is booked');
    assert.deepEqual(example.findInOutput(/^ +(Wrote .*)$/gm), ['Wrote 7 bytes to shipped.txt.']);
    assert.deepEqual(getApprovalPrompts(example), ['desktop_click', 'write_file']);
  },
);

test('with stdin closed, the scripted run does not click, and reports that', TEST_OPTIONS, async (t) => {
  const example = startExample(t);
  example.child.stdin.end();
  assert.equal(await example.waitForLastLine(), 'The parcel is booked, but I did not press Ship.');
  assert.deepEqual(getSideEffects(example), ['[page] A-1042 was booked.']);
});

test(
  'a model over HTTP receives all three kinds of tool, and screenshots of the desktop and the page',
  TEST_OPTIONS,
  async (t) => {
    let writtenContent;
    const server = await startModelServer(t, [
      ({ text }) => createToolCallResponse(['browser_navigate', { url: /http:\/\/127\.0\.0\.1:\d+\//.exec(text)[0] }]),
      createToolCallResponse(['desktop_screenshot']),
      createToolCallResponse(['browser_take_screenshot', { type: 'png', scale: 'css' }]),
      createToolCallResponse(['write_file', { path: 'seen.txt', content: 'Both.' }]),
      () => {
        const path = join(example.getWorkspacePath(), 'seen.txt');
        writtenContent = existsSync(path) && readFileSync(path, 'utf8');
        return createTextResponse('Done.');
      },
    ]);
    const example = startExample(t, server);
    example.writeInput('y\n');
    assert.equal(await example.waitForLastLine(), 'Done.');

    const toolNames = server.requests[0].body.tools.map((tool) => tool.function.name);
    assert.deepEqual(toolNames.filter((name) => /^(browser_|desktop_|read_file)/.test(name)).toSorted(), [
      'browser_click',
      'browser_navigate',
      'browser_snapshot',
      'browser_take_screenshot',
      'browser_type',
      'desktop_click',
      'desktop_screenshot',
      'read_file',
    ]);
    assert.deepEqual(
      server.requests.map((request) => getImageUrls(request).length),
      [0, 0, 1, 2, 2],
    );
    assert.equal(getToolMessages(server.requests[2].body.messages).at(-1), 'The desktop, 640 by 400 pixels.');
    const [desktopImageUrl, pageImageUrl] = getImageUrls(server.requests[3]);
    // The dialog is white, and the desktop around it black.
    assert.equal(describeImage(desktopImageUrl, '200,50', '500,300'), 'PNG 640x400 1 0');
    assert.equal(describeImage(pageImageUrl, '500,300'), 'PNG 1280x720 1');
    assert.equal(writtenContent, 'Both.');
  },
);

test('a denied click is not executed, and an approved click is', TEST_OPTIONS, async (t) => {
  const server = await startModelServer(t, [
    createToolCallResponse(['desktop_click', SHIP_BUTTON]),
    createToolCallResponse(['desktop_click', HOLD_BUTTON]),
    async () => {
      await example.waitForOutput('[desktop]');
      return createTextResponse('Done.');
    },
  ]);
  const example = startExample(t, server);
  example.writeInput('n\ny\n');
  assert.equal(await example.waitForLastLine(), 'Done.');
  // The dialog closes on the first click, so it would have logged Ship if the denied click had executed.
  assert.deepEqual(getSideEffects(example), ['[desktop] Hold was pressed.']);
  assert.deepEqual(getToolMessages(server.requests[2].body.messages), [DENIAL_MESSAGE, 'Clicked at 60, 87.']);
});

for (const [exitCause, triggerExit, expectedStatus] of [
  ['the run ends', (child) => child.stdin.end(), 0],
  ['the example receives SIGINT', (child) => child.kill('SIGINT'), 130],
]) {
  test(`no process or directory remains after ${exitCause}`, TEST_OPTIONS, async (t) => {
    const example = startExample(t);
    await example.waitForOutput('Allow desktop_click?');
    const descendants = listDescendants(example.child.pid);
    for (const namePattern of [/^Xvfb$/, /^xmessage$/, /^chrom/]) {
      assert.ok(
        descendants.some(({ name }) => namePattern.test(name)),
        `No running process matches ${namePattern}.`,
      );
    }
    triggerExit(example.child);
    assert.deepEqual(await example.closed, [expectedStatus, null]);
    const descendantPids = new Set(descendants.map(({ pid }) => pid));
    const listRemainingProcesses = () => listProcesses().filter(({ pid }) => descendantPids.has(pid));
    await waitUntil(() => listRemainingProcesses().length === 0, {
      description: () => `these processes exit: ${JSON.stringify(listRemainingProcesses())}`,
      timeoutMs: 120_000,
    });
    assert.equal(existsSync(join(example.getWorkspacePath(), '..')), false);
  });
}

test('the desktop suite reports a failure when it has no display', TEST_OPTIONS, async () => {
  const { output } = await createDesktopSuite(undefined).executeTool('desktop_click', SHIP_BUTTON);
  assert.equal(output.success, false);
  assert.equal(output.error.split('\n')[0], 'Command failed: xdotool mousemove 20 87 click 1');
});

for (const [script, programs, packages] of [
  ['examples/automation/main.mjs', 'import', 'imagemagick'],
  ['scripts/desktop/run.mjs', 'import, ps', 'imagemagick procps'],
]) {
  test(`${script} names the programs that are missing, and their packages`, () => {
    const { status, stderr } = spawnSync(process.execPath, [resolveProjectPath(script)], {
      env: { PATH: resolveProjectPath('scripts/desktop') },
      encoding: 'utf8',
    });
    assert.deepEqual(stderr.trimEnd().split('\n'), [
      `These programs are not on the PATH: chromium, Xvfb, xdotool, xmessage, ${programs}. On Debian:`,
      `  apt-get install chromium xvfb xdotool x11-utils ${packages}`,
      'For a Chromium or Chrome that is elsewhere, set CHROMIUM to its path.',
    ]);
    assert.equal(status, 1);
  });
}
