// An agent that fixes a failing test in a temporary copy of ./shop, and requests approval before each write.
//   npm start
//   npm start -- --provider openai-compatible --baseurl http://localhost:11434/v1 --model qwen2.5-coder:7b
import { cpSync, mkdtempSync, rmSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { workspaceTools } from 'coderun-agent/tools';
import { closeInput, endLine, printEvent, printLine, promptForApproval } from './terminal.mjs';

const USAGE = 'npm start -- --provider openai-compatible --baseurl http://localhost:11434/v1 --model NAME';

/** Returns a mock model. Its tool calls are executed, and its responses depend on their results. */
function createScriptedModel() {
  const createToolTurn = (text, name, args) => ({ text, toolCalls: [{ name, args }] });
  const createTestTurn = (text) => createToolTurn(text, 'execute_command', { command: 'node check.js' });
  const getLastToolOutput = ({ messages }) => messages.at(-1).content;
  return scriptedModel([
    createTestTurn('I will run the tests first.'),
    createToolTurn('Now the code that they test.', 'read_file', { path: 'cart.js' }),
    createToolTurn('The total leaves out the quantity.', 'edit_file', {
      path: 'cart.js',
      oldText: 'item.cents;',
      newText: 'item.cents * item.quantity;',
    }),
    (request) =>
      getLastToolOutput(request).startsWith('--- cart.js')
        ? createTestTurn('I will run the tests again.')
        : 'The edit was not made, so the test still fails.',
    (request) =>
      /^(ok: .*\n)+$/.test(getLastToolOutput(request))
        ? 'The tests pass now.'
        : 'I made the edit, but saw no tests pass.',
  ]);
}

function parseModelSettings() {
  const stringOption = { type: 'string' };
  const { values } = parseArgs({ options: { provider: stringOption, baseurl: stringOption, model: stringOption } });
  if (Object.keys(values).length === 0) {
    console.log(`Using a scripted model. For a real one:\n  ${USAGE}\n`);
    return { provider: createScriptedModel() };
  }
  if (!values.provider || !values.model) throw new Error(`A real model needs --provider and --model:\n  ${USAGE}`);
  return values;
}

async function main() {
  const settings = parseModelSettings();
  const workspace = mkdtempSync(join(tmpdir(), 'coderun-shop-'));
  process.on('exit', () => rmSync(workspace, { recursive: true, force: true }));
  for (const signal of ['SIGHUP', 'SIGINT', 'SIGTERM']) {
    process.on(signal, () => process.exit(128 + constants.signals[signal]));
  }
  cpSync(fileURLToPath(new URL('shop', import.meta.url)), workspace, { recursive: true });
  printLine(`Working in a temporary copy of examples/shop: ${workspace}\n`);

  // Commands can also write files, so only the test command is auto-approved, and only if it is fully sandboxed.
  const tools = workspaceTools().getDefinitions();
  const mutatingToolNames = tools.filter((tool) => !tool.isReadOnly).map((tool) => tool.name);
  const isSandboxedTestCommand = (name, { command }) =>
    name === 'execute_command' &&
    ['npm test', 'node check.js'].includes(command) &&
    !tools.find((tool) => tool.name === name).needsApproval;

  const agent = createAgent({
    ...settings,
    instructions: 'You fix bugs in the workspace. Run its tests with `npm test`. Change the code, never the tests.',
    workspace,
    tools,
    needsApproval: mutatingToolNames,
    permissionHandler: (name, args) => isSandboxedTestCommand(name, args) || promptForApproval(name),
  });
  const result = await agent.run('A test fails. Find out why, and fix it.', { onEvent: printEvent });
  endLine();
  if (!result.success) throw new Error(result.error);
}

try {
  await main();
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  closeInput();
}
