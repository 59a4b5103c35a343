// An agent that ships an order: it reads a file, submits a form in Chromium, and clicks a desktop button on approval.
// Requires Linux with chromium, xvfb, xdotool, x11-utils and imagemagick. Build coderun-agent, then in this directory:
//   npm install --ignore-scripts
//   node main.mjs
//   node main.mjs --provider openai-compatible --baseurl http://localhost:11434/v1 --model NAME
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { workspaceTools } from 'coderun-agent/tools';
import { createBrowserServerConfig, servePage } from './browser.mjs';
import { createDesktopSuite, showDialog, startDisplay } from './desktop.mjs';
import { requirePrograms } from './programs.mjs';
import { closeInput, endLine, printEvent, printLine, promptForApproval } from '../terminal.mjs';

const USAGE = 'node main.mjs --provider openai-compatible --baseurl http://localhost:11434/v1 --model NAME';

/** Returns a mock model that parses real tool results. The Ship button's coordinates are hard-coded. */
function createScriptedModel() {
  const createToolTurn = (text, name, args = {}) => ({ text, toolCalls: [{ name, args }] });
  const findInMessages = ({ messages }, pattern) =>
    pattern.exec(messages.map(({ content }) => content).join('\n'))?.[1];
  const findOrderId = (request) => findInMessages(request, /Order (\w+-\d+)/);
  const findElementRef = (request, label) => findInMessages(request, new RegExp(`${label}.*?\\[ref=(\\w+)\\]`));
  return scriptedModel([
    createToolTurn('I will read the order.', 'read_file', { path: 'order.txt' }),
    (request) =>
      createToolTurn('Now the booking page.', 'browser_navigate', { url: findInMessages(request, /(http:\S+)/) }),
    createToolTurn('I will see what is on it.', 'browser_snapshot'),
    (request) =>
      createToolTurn('The order goes here.', 'browser_type', {
        target: findElementRef(request, 'textbox'),
        text: findOrderId(request),
      }),
    (request) =>
      createToolTurn('I will book it.', 'browser_click', { target: findElementRef(request, 'button "Book"') }),
    createToolTurn('I will check that it worked.', 'browser_snapshot'),
    (request) =>
      findInMessages(request, /(is booked)/)
        ? createToolTurn('Now the desktop.', 'desktop_screenshot')
        : 'I could not book the parcel.',
    createToolTurn('I will press Ship.', 'desktop_click', { x: 20, y: 87 }),
    (request) =>
      findInMessages(request, /(Clicked at)/)
        ? createToolTurn('I will note that down.', 'write_file', {
            path: 'shipped.txt',
            content: `${findOrderId(request)}\n`,
          })
        : 'The parcel is booked, but I did not press Ship.',
    'The parcel is booked, and I pressed Ship.',
  ]);
}

function parseModelSettings() {
  const stringOption = { type: 'string' };
  const { values } = parseArgs({ options: { provider: stringOption, baseurl: stringOption, model: stringOption } });
  if (Object.keys(values).length === 0) {
    console.log(`Using a scripted model. For a real one, which must take images:\n  ${USAGE}\n`);
    return { provider: createScriptedModel() };
  }
  if (!values.provider || !values.model) throw new Error(`A real model needs --provider and --model:\n  ${USAGE}`);
  return values;
}

const cleanups = [];

async function main() {
  const settings = parseModelSettings();
  requirePrograms();
  const tempDirectory = mkdtempSync(join(tmpdir(), 'coderun-'));
  process.on('exit', () => rmSync(tempDirectory, { recursive: true, force: true, maxRetries: 5 }));
  for (const signal of ['SIGHUP', 'SIGINT', 'SIGTERM']) {
    process.on(signal, () => process.exit(128 + constants.signals[signal]));
  }
  const workspace = join(tempDirectory, 'workspace');
  mkdirSync(workspace);
  writeFileSync(join(workspace, 'order.txt'), 'Order A-1042: one teapot\n');

  const page = await servePage((orderId) => printLine(`[page] ${orderId} was booked.`));
  cleanups.push(page.stopServer);
  const display = await startDisplay();
  cleanups.push(display.stopDisplay);
  const dialog = await showDialog(display.name, 'Ship the parcel?', ['Ship', 'Hold']);
  cleanups.push(dialog.closeDialog);
  dialog.pressedButton.then((label) => {
    if (label) printLine(`[desktop] ${label} was pressed.`);
  });
  printLine(`Workspace: ${workspace}\nPage: ${page.url}\nDisplay: ${display.name}\n`);

  const workspaceSuite = workspaceTools();
  const mutatingTools = workspaceSuite.getDefinitions().filter((tool) => !tool.isReadOnly);
  const agent = createAgent({
    ...settings,
    instructions: 'You have a workspace, a browser and a desktop. Take a screenshot before you click on the desktop.',
    workspace,
    tools: [workspaceSuite, createDesktopSuite(display.name)],
    needsApproval: ['desktop_click', ...mutatingTools.map((tool) => tool.name)],
    permissionHandler: promptForApproval,
  });
  cleanups.push(() => agent.closeMcp());
  await agent.connectMcp(createBrowserServerConfig(tempDirectory));

  const task = `Book the order in order.txt at ${page.url} and press Ship on the desktop. Then write its number to shipped.txt.`;
  const result = await agent.run(task, { onEvent: printEvent });
  endLine();
  if (!result.success) throw new Error(result.error);
}

try {
  await main();
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  for (const runCleanup of cleanups.toReversed()) await runCleanup();
  closeInput();
}
