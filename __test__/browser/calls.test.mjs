// How the console identifies calls, and displays their arguments and outputs without changing them.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent, tool } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { z } from 'zod';
import { createRuntimeFixture } from '../support/runtime.mjs';
import { createCallReply, createSpyTool } from '../support/scripted.mjs';
import { PRINCIPAL } from './service.mjs';
import {
  clickButton,
  createConsoleFixture,
  getTimelineRows,
  openPage,
  waitForApprovalsRefresh,
  waitForRunStatus,
  waitForText,
} from './support.mjs';

const BIG_INTEGER = '1234567890123456789';

/** Opens the console on a run that awaits approval of `pay` with `{ usd: 5 }`. */
async function openPaymentApproval(t, parameters, config) {
  const [pay, payments] = createSpyTool('pay', { parameters, needsApproval: true });
  const script = [createCallReply(['pay', { usd: 5 }]), 'Done.'];
  const fixture = await createConsoleFixture(t, script, { agent: { tools: [pay] }, ...config });
  const { pendingApprovals } = await fixture.runAgent('Go.');
  const page = await openPage(t, fixture.url);
  const card = page.getByRole('article');
  await card.waitFor();
  return { page, card, payments, approvalId: pendingApprovals[0].approval_id };
}

test('two instances of a subagent that share a call id have separate cards and rows', async (t) => {
  const [pay, payments] = createSpyTool('pay', { needsApproval: true });
  const provider = scriptedModel(({ messages }) => {
    const { role, content } = messages.at(-1);
    return role === 'tool' ? 'Done.' : createCallReply(['pay', { amount: /\w+ dollars/.exec(content)[0] }, 'call_0']);
  });
  const delegations = ['five dollars', 'nine dollars'].map((task) => ['delegate_to_payer', { task }]);
  const { url, runAgent } = await createConsoleFixture(t, [createCallReply(...delegations), 'Done.'], {
    agent: { parallelTools: true, subagents: [createAgent({ name: 'Payer', provider, tools: [pay] })] },
  });
  await runAgent('Go.');
  const page = await openPage(t, url);
  const firstCard = page.getByRole('article').filter({ hasText: 'five dollars' });
  const secondCard = page.getByRole('article').filter({ hasText: 'nine dollars' });
  await waitForText(firstCard, '1.0/call_0');
  await waitForText(secondCard, '1.1/call_0');
  await clickButton(secondCard, 'Approve');
  await secondCard.waitFor({ state: 'detached' });
  await clickButton(firstCard, 'Deny…');
  await clickButton(firstCard, 'Deny');
  await waitForRunStatus(page);
  assert.deepEqual(payments, [{ amount: 'nine dollars' }]);

  const rows = await getTimelineRows(page);
  assert.deepEqual(rows, [
    'Turn 1 scripted',
    '-Payer subagent',
    '--Turn 1 scripted',
    '---Approval denied pay',
    '---pay not executed',
    '--Turn 2 scripted',
    '-Payer subagent',
    '--Turn 1 scripted',
    '---Approval approved pay',
    '---pay',
    '--Turn 2 scripted',
    'Turn 2 scripted',
  ]);
  for (const [rowText, callId, amount] of [
    ['---Approval denied pay', '1.0/call_0', 'five dollars'],
    ['---pay', '1.1/call_0', 'nine dollars'],
  ]) {
    const row = page.locator('.timeline details').nth(rows.indexOf(rowText));
    await row.locator('summary').click();
    await waitForText(row, callId);
    await waitForText(row, amount);
  }
});

test('the card of a reopened approval displays reopen_reason', async (t) => {
  const { database, openRuntime } = createRuntimeFixture(t, { sqlite: true });
  const parameters = z.object({ usd: z.number().refine((usd) => usd < 100, 'must be <b>under</b> 100') });
  const { page, card, payments, approvalId } = await openPaymentApproval(t, parameters, { database });
  assert.equal(await card.locator('.warning').count(), 0);
  // This runtime has only the JSON Schema, which lacks the refinement, so the edit fails only when the run resumes.
  const secondRuntime = await openRuntime();
  await secondRuntime.as(PRINCIPAL).hitl.approve(approvalId, { args: { usd: 5000 } });
  await waitForText(card.locator('.warning'), /^Reopened\. .*must be <b>under<\/b> 100/);
  assert.deepEqual(await card.locator('dd').allTextContents(), ['5']);
  await clickButton(card, 'Approve');
  await waitForRunStatus(page);
  assert.deepEqual(payments, [{ usd: 5 }]);
});

test('an invalid_arguments refusal is displayed on the card, which stays open', async (t) => {
  const { page, card, payments } = await openPaymentApproval(t, z.object({ usd: z.number() }));
  await clickButton(card, 'Edit arguments');
  await card.getByLabel('Arguments').fill('{"usd": "five"}');
  await clickButton(card, 'Approve as edited');
  await waitForText(card.getByRole('alert'), 'Invalid arguments for `pay`');
  await waitForApprovalsRefresh(page);
  assert.match(await card.getByRole('alert').textContent(), /usd/);
  assert.equal(await card.getByLabel('Arguments').inputValue(), '{"usd": "five"}');

  await card.getByLabel('Arguments').fill('{"usd": 4}');
  await clickButton(card, 'Approve as edited');
  await waitForRunStatus(page);
  assert.deepEqual(payments, [{ usd: 4 }]);
});

test('an edit with an inexact number is neither previewed nor sent', async (t) => {
  const { page, card, payments } = await openPaymentApproval(t);
  const postedUrls = [];
  page.on('request', (request) => {
    if (request.method() === 'POST') postedUrls.push(request.url());
  });
  await clickButton(card, 'Edit arguments');
  for (const literal of [BIG_INTEGER, '1000000000000000000001', '0.1234567890123456789', '1e-400', '1e400']) {
    await card.getByLabel('Arguments').fill('{"usd": 123}');
    await card.getByLabel('Arguments').fill(`{"usd": ${literal}}`);
    await clickButton(card, 'Approve as edited');
    await waitForText(card.getByRole('alert'), `The number ${literal} cannot be represented exactly`);
    assert.equal(await card.locator('dd').count(), 0);
  }
  assert.deepEqual(postedUrls, []);

  await card.getByLabel('Arguments').fill(`{"usd": "${BIG_INTEGER}"}`);
  await clickButton(card, 'Approve as edited');
  await waitForRunStatus(page);
  assert.deepEqual(payments, [{ usd: BIG_INTEGER }]);
});

test("a big integer in a tool's output, or in a refused call, is displayed exactly", async (t) => {
  const output = `{"id":${BIG_INTEGER}}`;
  const script = [createCallReply(['find'], ['find', output]), 'Done.'];
  const { url, runAgent } = await createConsoleFixture(t, script, {
    agent: { tools: [tool({ name: 'find', execute: () => output })] },
  });
  await runAgent('Go.');
  const page = await openPage(t, url);
  await waitForText(page.locator('.output'), 'Done.');
  for (const summary of await page.locator('summary').all()) await summary.click();
  const [result, refusal] = await page.locator('.output pre').allTextContents();
  assert.equal(result, output);
  assert.match(refusal, new RegExp(`the number ${BIG_INTEGER} cannot be represented`));
  assert.doesNotMatch(await page.locator('main').textContent(), /1234567890123456(?!789)/);
});

test('an expired approval is labelled expired in the timeline', async (t) => {
  const script = [createCallReply(['deploy']), 'Done.'];
  const { url, runAgent } = await createConsoleFixture(t, script, { approvalTimeoutMs: 300 });
  await runAgent('Go.');
  const page = await openPage(t, url);
  await waitForRunStatus(page);
  assert.equal((await getTimelineRows(page))[1], '-Approval expired deploy');
});
