// The console's run list, timeline, output and layout.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { allow, createAgent, deny, tool } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { waitForever } from '../support/async.mjs';
import { createCallReply, createSpyTool, createThrower } from '../support/scripted.mjs';
import {
  PHONE_OPTIONS,
  clickButton,
  createConsoleFixture,
  getTimelineRows,
  openPage,
  waitForRunStatus,
  waitForText,
} from './support.mjs';

const MARKUP =
  '</script><img src="x" onerror="window.wasExecuted = true"><script>window.wasExecuted = true</script><b>&amp;</b>';

const createUsage = (input, output) => ({
  prompt_tokens: input,
  completion_tokens: output,
  total_tokens: input + output,
});

test('an empty console displays placeholders, and then a run when it starts', async (t) => {
  const { url, runAgent } = await createConsoleFixture(t, ['Hello.']);
  const page = await openPage(t, url);
  for (const text of ['No runs yet', 'No run is selected', 'No pending approvals']) await waitForText(page, text);
  await runAgent('Say hello.');
  await waitForText(page.locator('#run-list'), 'Say hello.');
  await waitForText(page.locator('.output'), 'Hello.');
  await page.goto(`${url}#run=unknown`);
  await waitForText(page, 'Run not found');
  await page.context().clearCookies();
  await waitForText(page.getByRole('alert'), 'Authentication is required');
});

test('the timeline has turns, tools, subagents and decisions, with bars for time and tokens', async (t) => {
  const provider = scriptedModel([createCallReply(['deploy']), 'Deployed.']);
  const helper = createAgent({
    name: 'Helper',
    provider,
    tools: [createSpyTool('deploy', { needsApproval: true })[0]],
  });
  const script = [
    {
      ...createCallReply(['wipe'], ['failing'], ['delegate_to_helper', { task: 'Deploy.' }]),
      usage: createUsage(900, 100),
    },
    { text: 'Done.', usage: createUsage(1500, 500) },
  ];
  const toolPolicy = ({ toolName }) =>
    toolName === 'wipe' ? deny('never', { resultMode: 'tool_result' }) : allow('ok');
  const tools = [createSpyTool('wipe')[0], tool({ name: 'failing', execute: createThrower(new Error('No disk.')) })];
  const { url, runAgent } = await createConsoleFixture(t, script, {
    agent: { tools, subagents: [helper], policies: { toolPolicy } },
  });
  await runAgent('Go.');
  const page = await openPage(t, url);
  await waitForText(page.getByRole('article'), 'Requested by Helper');
  await waitForText(page.locator('.timeline'), 'Approval');
  await clickButton(page, 'Approve');
  await waitForRunStatus(page);
  assert.deepEqual(await getTimelineRows(page), [
    'Turn 1 scripted',
    '-Policy denied: never',
    '-wipe not executed',
    '-Policy allowed: ok',
    '-failing failed',
    '-Policy allowed: ok',
    '-Helper subagent',
    '--Turn 1 scripted',
    '---Policy allowed: ok',
    '---Approval approved deploy',
    '---Policy allowed: ok',
    '---deploy',
    '--Turn 2 scripted',
    'Turn 2 scripted',
  ]);

  const rows = page.locator('.timeline summary');
  const [firstTurnBar, subagentBar, approvalBar, lastTurnBar] = await Promise.all(
    [0, 6, 9, -1].map((index) => rows.nth(index).locator('.bar').boundingBox()),
  );
  assert.ok(firstTurnBar.x <= subagentBar.x && subagentBar.x <= approvalBar.x && approvalBar.x < lastTurnBar.x);
  assert.ok(approvalBar.width > 3 && approvalBar.width <= subagentBar.width);
  function getTokenBarWidth(index) {
    const segments = rows.nth(index).locator('.meter > *');
    return segments.evaluateAll((elements) => elements.reduce((sum, element) => sum + element.offsetWidth, 0));
  }
  assert.equal(await getTokenBarWidth(-1), 2 * (await getTokenBarWidth(0)));
  await rows.nth(6).press('Enter');
  await waitForText(page.locator('.timeline .fields'), 'Deploy.');
});

test('markup from a user, a model or a tool is rendered as text', async (t) => {
  const reply = {
    text: MARKUP,
    thinking: MARKUP,
    ...createCallReply(['edit_file', { [MARKUP]: MARKUP, oldText: '', newText: MARKUP }]),
  };
  const agent = { name: '<i>Agent</i>', policies: { toolPolicy: () => allow(MARKUP) } };
  const { url, runAgent } = await createConsoleFixture(t, [reply, createCallReply([MARKUP]), MARKUP], {
    approvalTools: ['edit_file'],
    agent,
  });
  const runId = '<b>a/b?c#d&e%20</b>';
  await runAgent(MARKUP, { runId, sessionId: runId });
  const page = await openPage(t, url);
  const countInjectedElements = () => page.locator('main :is(img, script, b, i)').count();
  for (const selector of ['#run-list', '#run-title', '.output', '.timeline', '.card dt', '.card dd', '.card ins'])
    await waitForText(page.locator(selector), MARKUP);
  assert.equal(await countInjectedElements(), 0);

  await page.getByRole('link', { name: 'View run' }).click();
  await waitForText(page.locator('.run-header'), runId);
  await clickButton(page, 'Approve');
  await waitForRunStatus(page);
  await page.locator('.output > p').nth(1).waitFor();
  for (const summary of await page.locator('summary').all()) await summary.click();
  assert.deepEqual(await page.locator('.output > p').allTextContents(), [MARKUP, MARKUP]);
  assert.equal(await countInjectedElements(), 0);
  assert.equal(await page.evaluate(() => window.wasExecuted), undefined);
});

test('a run displays its error, or the reason that it is suspended', async (t) => {
  const overloadedReply = { error: Object.assign(new Error('Busy.'), { status: 503 }) };
  const { url, runAgent } = await createConsoleFixture(t, [
    overloadedReply,
    { finish: 'refused' },
    createCallReply(['locate']),
  ]);
  await runAgent('First.');
  const page = await openPage(t, url);
  await waitForRunStatus(page, 'Refused');
  await waitForText(page.locator('.outcome'), 'The model refused');
  await waitForText(page.locator('.output'), 'The request failed and is retried');
  await runAgent('Second.', { tools: [{ name: 'locate', clientSide: true }] });
  await page.getByRole('link', { name: 'Second.' }).click();
  await waitForText(page.locator('.outcome'), 'Waiting for the client to execute locate');
  assert.deepEqual(await getTimelineRows(page), ['Turn 1 scripted', '-locate client-side']);
});

test('a run can be steered and cancelled', async (t) => {
  const firstReply = Promise.withResolvers();
  const { url, runAgent, requests } = await createConsoleFixture(t, [() => firstReply.promise, waitForever]);
  const runResult = runAgent('Go.');
  const page = await openPage(t, url);
  await page.getByLabel('Send the agent').fill('Use staging.');
  await clickButton(page, 'Send');
  await waitForText(page, 'Sent.');
  firstReply.resolve('Using production.');
  await waitForText(page.locator('.timeline'), 'Turn 2');
  page.once('dialog', (dialog) => dialog.accept());
  await clickButton(page, 'Cancel run');
  await waitForRunStatus(page, 'Cancelled');
  assert.equal((await runResult).reason, 'aborted');
  assert.equal(requests[1].messages.at(-1).content, 'Use staging.');
  assert.deepEqual(await getTimelineRows(page), ['Turn 1 scripted', 'Turn 2 stopped']);
  assert.equal(await page.getByRole('button', { name: 'Cancel run' }).count(), 0);
});

test("older sessions and a session's earlier runs can be opened", async (t) => {
  const { url, runAgent } = await createConsoleFixture(t, ({ messages }) => `Answer to ${messages.at(-1).content}`);
  const { sessionId } = await runAgent('the oldest');
  await runAgent('its follow-up', { sessionId });
  for (let index = 0; index < 30; index++) await runAgent(`prompt ${index}`);
  const page = await openPage(t, url);
  await clickButton(page, 'Show older runs');
  await page.locator('#run-list a', { hasText: 'the oldest' }).and(page.locator(':focus')).click();
  await waitForText(page, 'Answer to its follow-up');
  await page.getByRole('link', { name: 'Previous' }).click();
  await waitForText(page, 'Answer to the oldest');
  await page.reload();
  await waitForText(page, 'Run 1 of 2');
});

/** Runs in the page. Returns the texts with a contrast ratio below WCAG's 4.5, and whether the background is dark. */
function measureContrast() {
  const canvas = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true });
  const toLinear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  /** Composites `colors` in order, and returns the relative luminance of the result. */
  function getLuminance(colors) {
    for (const color of colors) {
      canvas.fillStyle = color;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) => toLinear(value / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }
  function getBackgroundColors(element) {
    if (!element) return [];
    return [...getBackgroundColors(element.parentElement), getComputedStyle(element).backgroundColor];
  }
  function hasLowContrast(element) {
    const hasText = [...element.childNodes].some((child) => child.data?.trim());
    if (!hasText || !element.checkVisibility()) return false;
    const luminances = [getLuminance(getBackgroundColors(element)), getLuminance([getComputedStyle(element).color])];
    return (Math.max(...luminances) + 0.05) / (Math.min(...luminances) + 0.05) < 4.5;
  }
  const lowContrastElements = [...document.querySelectorAll('body *')].filter(hasLowContrast);
  return {
    lowContrastTexts: lowContrastElements.map((element) => element.textContent),
    isDark: getLuminance(getBackgroundColors(document.body)) < 0.1,
  };
}

const LONG_WORD = 'unbroken'.repeat(40);
const EDIT_REPLY = {
  text: LONG_WORD,
  ...createCallReply(['edit_file', { [LONG_WORD]: LONG_WORD, oldText: `a\u200b\n${LONG_WORD}`, newText: 'b' }]),
};

for (const colorScheme of ['light', 'dark']) {
  test(`all text has sufficient contrast in the ${colorScheme} color scheme`, async (t) => {
    const { url, runAgent } = await createConsoleFixture(t, ['Fine.', { finish: 'refused' }, EDIT_REPLY], {
      approvalTools: ['edit_file'],
    });
    for (const prompt of ['One.', 'Two.', 'Three.']) await runAgent(prompt);
    const page = await openPage(t, url, { colorScheme });
    await waitForText(page.locator('.output'), LONG_WORD);
    assert.deepEqual(await page.evaluate(measureContrast), { lowContrastTexts: [], isDark: colorScheme === 'dark' });
  });
}

test('on a phone viewport no pane overflows, and a call can be approved', async (t) => {
  const { url, runAgent, executedCalls } = await createConsoleFixture(t, [EDIT_REPLY, 'Done.'], {
    approvalTools: ['edit_file'],
  });
  await runAgent(LONG_WORD);
  const page = await openPage(t, url, PHONE_OPTIONS);
  for (const [tab, pane] of Object.entries({ Runs: '#runs', Timeline: '#run', 'Approvals 1': '#approvals' })) {
    await clickButton(page.getByRole('navigation'), tab);
    await waitForText(page.locator(pane), 'unbroken');
    assert.equal(await page.locator('main > section:visible').count(), 1);
    const widths = await page
      .locator(`html, ${pane}`)
      .evaluateAll((elements) => elements.map((element) => element.scrollWidth));
    assert.deepEqual(widths, [PHONE_OPTIONS.viewport.width, PHONE_OPTIONS.viewport.width], pane);
  }
  await page.getByRole('link', { name: 'View run' }).tap();
  await waitForRunStatus(page, 'Needs approval');
  await clickButton(page, 'Approvals 1');
  await page.getByRole('button', { name: 'Approve', exact: true }).tap();
  await clickButton(page, 'Timeline');
  await waitForRunStatus(page);
  assert.equal(executedCalls.length, 1);
});
