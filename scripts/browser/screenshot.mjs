// Regenerates docs/console.png from scripted runs: node scripts/browser/screenshot.mjs
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { startService } from '../../__test__/browser/service.mjs';
import { allow, createAgent, requireApproval, tool } from '../../dist/index.js';
import { scriptedModel } from '../../dist/testing.js';
import { launchChromium } from './chromium.mjs';

const createReply = (delayMs, [inputTokens, outputTokens], text, ...calls) => ({
  delayMs,
  text,
  toolCalls: calls.map(([name, args]) => ({ name, args })),
  usage: { prompt_tokens: inputTokens, completion_tokens: outputTokens, total_tokens: inputTokens + outputTokens },
});

const EDIT = {
  path: 'src/webhooks/deliver.ts',
  oldText: 'const res = await post(url, event);\nif (!res.ok) {\n  return deliver(url, event);\n}\n',
  newText:
    'const res = await post(url, event, {\n  idempotencyKey: event.id,\n});\nif (!res.ok) {\n  return retryLater(url, event);\n}\n',
};
const TASK = 'Find out why payment webhooks arrive twice, and fix it';
const RESEARCH = 'Find duplicate deliveries in the logs.';
const SCRIPTS = {
  'Summarise last night’s failed jobs': [createReply(50, [900, 80], 'Two jobs failed.')],
  'Draft the release notes for 4.2': [{ ...createReply(50, [900, 80], 'Release 4.2'), finish: 'length' }],
  'Which customers were charged twice?': [createReply(50, [900, 80], 'Three were.')],
  'Replay the stuck invoice events': [
    createReply(50, [900, 80], '', ['replay_events', { queue: 'invoices-dead-letter', limit: 250, dryRun: false }]),
  ],
  [TASK]: [
    createReply(900, [1840, 132], 'I’ll start with the delivery logs.', [
      'delegate_to_log_analyst',
      { task: RESEARCH },
    ]),
    createReply(700, [2610, 96], '', ['read_file', { path: EDIT.path }]),
    createReply(
      1500,
      [4930, 418],
      'A slow reply counts as a failure, so deliver() posts the event again at once, with no idempotency key. I’ll add the key and queue the retry.',
      ['edit_file', EDIT],
    ),
  ],
  [RESEARCH]: [
    createReply(600, [720, 64], '', ['search_logs', { query: 'webhook duplicate' }]),
    createReply(800, [3150, 210], 'Each duplicate follows a timeout.'),
  ],
};

const provider = scriptedModel(async ({ messages }) => {
  const prompt = JSON.stringify(messages.find(({ role }) => role === 'user'));
  const [, script] = Object.entries(SCRIPTS).find(([task]) => prompt.includes(task));
  const { delayMs, ...reply } = script[messages.filter(({ role }) => role === 'assistant').length];
  return sleep(delayMs, reply);
});
const createDelayedTool = (name, delayMs) => tool({ name, execute: () => sleep(delayMs, 'Done.') });
const toolPolicy = ({ toolName }) =>
  /^(edit|replay)/.test(toolName) ? requireApproval('it changes production') : allow('read-only');
const agent = createAgent({
  name: 'On-call',
  provider,
  tools: [
    createDelayedTool('read_file', 150),
    createDelayedTool('edit_file', 0),
    createDelayedTool('replay_events', 0),
  ],
  subagents: [createAgent({ name: 'Log analyst', provider, tools: [createDelayedTool('search_logs', 1100)] })],
  policies: { toolPolicy },
});

const { runtime, server, origin } = await startService(agent, { database: ':memory:' });
const prompts = Object.keys(SCRIPTS).filter((prompt) => prompt !== RESEARCH);
let lastRun;
for (const input of prompts) lastRun = await runtime.agent.run({ agent: agent.name, input });

const browser = await launchChromium();
const page = await browser.newPage({ viewport: { width: 1320, height: 880 } });
await page.context().addCookies([{ name: 'user', value: 'ada', url: origin }]);
await page.goto(`${origin}/api/console#run=${lastRun.runId}`);
for (const text of [...prompts, 'queue the retry']) await page.getByText(text).first().waitFor();
const screenshot = await page.screenshot();
await browser.close();
server.close();
await runtime.close();
writeFileSync(
  new URL('../../docs/console.png', import.meta.url),
  execFileSync('pngquant', ['--nofs', '-'], { input: screenshot }),
);
