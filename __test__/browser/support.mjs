// One Chromium for a test file, and pages that fail their test on any script error or cross-origin request.
import assert from 'node:assert/strict';
import { after, afterEach } from 'node:test';
import { createAgent, tool } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { launchChromium } from '../../scripts/browser/chromium.mjs';
import { startService } from './service.mjs';

export const PHONE_OPTIONS = { viewport: { width: 360, height: 740 }, hasTouch: true, isMobile: true };

const browser = await launchChromium();
after(() => browser.close());

const pageErrors = [];
afterEach(() => assert.deepEqual(pageErrors.splice(0), []));

/** Opens `url` in a new context, authenticated as `user` unless `user` is empty. */
export async function openPage(t, url, { user = 'ada', ...options } = {}) {
  const { origin } = new URL(url);
  const context = await browser.newContext({ viewport: { width: 1440, height: 900 }, ...options });
  context.setDefaultTimeout(60_000);
  if (user) await context.addCookies([{ name: 'user', value: user, url: origin }]);
  context.on('request', (request) => {
    if (new URL(request.url()).origin !== origin) pageErrors.push(request.url());
  });
  context.on('weberror', (error) => pageErrors.push(error.error().message));
  context.on('console', (message) => {
    if (/Security Policy|Trusted/.test(message.text())) pageErrors.push(message.text());
  });
  t.after(() => context.close());
  const page = await context.newPage();
  await page.goto(url);
  return page;
}

/**
 * Starts a service whose agent follows `script`.
 * Each tool in `approvalTools` requires approval, and appends its arguments to `executedCalls`.
 */
export async function createConsoleFixture(
  t,
  script,
  { approvalTools = ['deploy'], agent: agentConfig, ...config } = {},
) {
  const provider = scriptedModel(script);
  const executedCalls = [];
  function execute(args) {
    executedCalls.push(args);
    return args;
  }
  const tools = approvalTools.map((name) => tool({ name, needsApproval: true, execute }));
  const agent = createAgent({ name: 'Operator', provider, tools, ...agentConfig });
  const { runtime, server, origin } = await startService(agent, { database: ':memory:', ...config });
  t.after(() => {
    server.close().closeAllConnections();
    return runtime.close();
  });
  const runAgent = (input, request) => runtime.agent.run({ agent: agent.name, input, ...request });
  return { runtime, runAgent, executedCalls, requests: provider.requests, url: `${origin}/api/console` };
}

export const waitForText = (scope, text) => scope.getByText(text).filter({ visible: true }).first().waitFor();

export const clickButton = (scope, name) => scope.getByRole('button', { name, exact: true }).click();

export const waitForRunStatus = (page, status = 'Completed') => waitForText(page.locator('#run .run-header'), status);

/** Resolves when the page has rendered an approval list that it requested after this call. */
export async function waitForApprovalsRefresh(page) {
  for (let requestCount = 0; requestCount < 2; requestCount++) await page.waitForRequest('**/approvals');
}

/** Returns each timeline row as text, prefixed with one dash for each level of depth. */
export function getTimelineRows(page) {
  return page.locator('.timeline summary').evaluateAll((rows) =>
    rows.map((row) => {
      const texts = [...row.querySelector('.step').children].map((part) => part.textContent);
      return '-'.repeat(row.style.getPropertyValue('--depth')) + texts.join(' ').trim();
    }),
  );
}
