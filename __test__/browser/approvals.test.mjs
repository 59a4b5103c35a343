// The console's approval cards.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createCallReply, getToolMessages } from '../support/scripted.mjs';
import {
  clickButton,
  createConsoleFixture,
  openPage,
  waitForApprovalsRefresh,
  waitForRunStatus,
  waitForText,
} from './support.mjs';

const MAX_TAB_PRESSES = 40;

/** Opens the console on a run that awaits approval of the tool `name` with `args`. */
async function openApproval(t, name, args, config) {
  const fixture = await createConsoleFixture(t, [createCallReply([name, args]), 'Done.'], {
    approvalTools: [name],
    ...config,
  });
  await fixture.runAgent('Go.');
  const page = await openPage(t, fixture.url);
  const card = page.getByRole('article');
  await card.waitFor();
  return { ...fixture, page, card };
}

/** Returns each line of the card's diff, prefixed as in a unified diff. */
function getDiffLines(card) {
  return card.locator('.diff .line').evaluateAll((lines) => {
    const prefixByTag = { INS: '+', DEL: '-', DIV: ' ' };
    return lines.map((line) => prefixByTag[line.tagName] + line.textContent);
  });
}

const getFocusedText = (page) => page.evaluate(() => document.activeElement.textContent.trim());

async function pressTabUntilFocused(page, text) {
  for (let pressCount = 0; (await getFocusedText(page)) !== text; pressCount++) {
    assert.ok(pressCount < MAX_TAB_PRESSES, `"${text}" was not focused after ${MAX_TAB_PRESSES} Tab presses.`);
    await page.keyboard.press('Tab');
  }
}

test('an edit_file call is displayed as a diff, with its other arguments and the remaining time', async (t) => {
  const args = { path: 'a.js', oldText: 'one\ntwo\nthree\nfour', newText: 'one\n2\nthree\nfour\n', force: true };
  const { card, page } = await openApproval(t, 'edit_file', args);
  assert.deepEqual(await getDiffLines(card), [' one', '-two', '+2', ' three', ' four', '+']);
  assert.deepEqual(await card.locator('dt, dd').allTextContents(), ['path', 'a.js', 'force', 'true']);
  await waitForText(card, /\dm \d+s left/);
  assert.equal(await page.title(), '(1) Agent console');
});

test('a long diff displays the count of omitted lines, and a button loads them', async (t) => {
  const lines = Array.from({ length: 700 }, (_, index) => `line ${index}`);
  const { card } = await openApproval(t, 'write_file', { path: 'a.txt', content: `${lines.join('\n')}\n` });
  await waitForText(card, 'replaces all of it');
  await clickButton(card, 'Show more (500 lines not shown)');
  assert.deepEqual(
    await getDiffLines(card),
    lines.map((line) => `+${line}`),
  );
});

test('invisible and bidirectional characters are marked, and approved unchanged', async (t) => {
  const args = { 'fi\u200ble': 'report\u202efdp.sh', items: ['a\u{e0041}\u00a0'], repeated: '\u200b'.repeat(50_000) };
  const { card, page, executedCalls } = await openApproval(t, 'deploy', args);
  await waitForText(card, 'invisible characters');
  const cardText = await card.textContent();
  for (const expected of ['fiU+200Ble', 'reportU+202Efdp.sh', 'U+200B ×50000', '"a\\uDB40\\uDC41\\u00A0"'])
    assert.ok(cardText.includes(expected));
  assert.doesNotMatch(cardText, /[\u200b\u202e\u00a0\u{e0041}]/u);

  await clickButton(card, 'Edit arguments');
  const json = await card.getByLabel('Arguments').inputValue();
  assert.match(json, /^[ -~\n]+$/);
  assert.deepEqual(JSON.parse(json), args);
  await clickButton(card, 'Approve');
  await waitForRunStatus(page);
  assert.deepEqual(executedCalls, [args]);
});

test('edited arguments are validated, previewed and executed', async (t) => {
  const { card, page, executedCalls } = await openApproval(t, 'write_file', { path: 'a.txt', content: 'old' });
  await clickButton(card, 'Edit arguments');
  for (const [text, expectedError] of Object.entries({ '{"path":': 'not valid JSON', '[]': 'must be a JSON object' })) {
    await card.getByLabel('Arguments').fill(text);
    await clickButton(card, 'Approve as edited');
    await waitForText(card, expectedError);
  }
  await clickButton(card, 'Discard edits');
  assert.deepEqual(await getDiffLines(card), ['+old']);

  await clickButton(card, 'Edit arguments');
  await card.getByLabel('Arguments').fill('{"path": "b.txt", "content": "new"}');
  assert.deepEqual(await getDiffLines(card), ['+new']);
  await clickButton(card, 'Approve as edited');
  await waitForRunStatus(page);
  assert.deepEqual(executedCalls, [{ path: 'b.txt', content: 'new' }]);
});

test('cards are operable by keyboard, and refreshes preserve focus and input', async (t) => {
  const script = ({ messages }) =>
    messages.length > 1 ? 'Done.' : createCallReply(['deploy', { to: messages[0].content }]);
  const { url, runAgent, executedCalls, requests } = await createConsoleFixture(t, script);
  await runAgent('first');
  const page = await openPage(t, url);
  await waitForText(page.getByRole('article'), 'first');
  await pressTabUntilFocused(page, 'Approvals 1');
  await page.keyboard.press('Enter');
  await pressTabUntilFocused(page, 'Deny…');
  for (const key of ['Enter', 'Escape', 'Space']) await page.keyboard.press(key);
  await page.keyboard.type('Not on ');
  await runAgent('second');
  await waitForText(page.getByRole('article').nth(1), 'second');
  await waitForApprovalsRefresh(page);
  await page.keyboard.type('a Friday.\n');

  await waitForRunStatus(page);
  assert.match(getToolMessages(requests.at(-1).messages)[0], /Not on a Friday\./);
  assert.equal(await getFocusedText(page), 'deploy');
  await page.keyboard.press('Enter');
  await waitForApprovalsRefresh(page);
  assert.deepEqual(executedCalls, []);
  await pressTabUntilFocused(page, 'Approve');
  await page.keyboard.press('Enter');
  await waitForText(page, 'No pending approvals');
  assert.equal(await getFocusedText(page), 'Approvals');

  await page.locator('#run-list a').first().press('Enter');
  await waitForText(page.locator('#run-title'), 'second');
  await waitForRunStatus(page);
  assert.equal(await getFocusedText(page), 'second');
  assert.deepEqual(executedCalls, [{ to: 'second' }]);
});

test('approving is disabled briefly after a layout shift', async (t) => {
  const { url, runAgent, runtime, executedCalls } = await createConsoleFixture(t, () => createCallReply(['deploy']));
  const [firstApproval] = (await runAgent('first')).pendingApprovals;
  await runAgent('second');
  const page = await openPage(t, url);
  await page.getByRole('article').nth(1).waitFor();
  await page.evaluate(() => {
    const cards = document.querySelector('#cards');
    new MutationObserver(() => cards.querySelector('.primary')?.click()).observe(cards, { childList: true });
  });
  await runtime.agent.cancel(firstApproval.run_id);
  await page.getByRole('article').nth(1).waitFor({ state: 'detached' });
  await waitForApprovalsRefresh(page);
  assert.equal((await runtime.hitl.pending()).length, 1);
  assert.deepEqual(executedCalls, []);
});

test("the countdown uses the server's clock", async (t) => {
  const { page, card } = await openApproval(t, 'deploy', {});
  await page.clock.setSystemTime(Date.now() + 3_600_000);
  await waitForApprovalsRefresh(page);
  assert.match(await card.locator('.status').textContent(), /^\dm \d+s left$/);
});

test('a decision on an already resolved approval is reported as not confirmed', async (t) => {
  const { page, runtime, executedCalls } = await openApproval(t, 'deploy', {});
  await page.route('**/approve', async (route) => {
    await runtime.hitl.deny((await runtime.hitl.pending())[0].approval_id);
    await route.continue();
  });
  await clickButton(page, 'Approve');
  await waitForText(page.getByRole('status'), 'was not confirmed');
  await waitForRunStatus(page);
  assert.deepEqual(executedCalls, []);
});
