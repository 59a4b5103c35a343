// What the console displays and offers to a customer and to an operator.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { createCallReply } from '../support/scripted.mjs';
import { OPERATOR } from './service.mjs';
import {
  clickButton,
  createConsoleFixture,
  getTimelineRows,
  openPage,
  waitForRunStatus,
  waitForText,
} from './support.mjs';

test('model names and costs are displayed to an operator, and omitted for a customer', async (t) => {
  const reply = { text: 'Hello.', usage: { prompt_tokens: 1000, completion_tokens: 1000, total_tokens: 2000 } };
  const { url, runAgent } = await createConsoleFixture(t, [reply], {
    exposeErrors: false,
    agent: { pricing: { input: 3, output: 7 } },
  });
  await runAgent('Go.');
  for (const [user, expectedRow, expectedCosts] of [
    ['ada', 'Turn 1', []],
    ['olga', 'Turn 1 scripted', ['Cost$0.0100']],
  ]) {
    const page = await openPage(t, url, { user });
    await waitForRunStatus(page);
    await page.locator('.timeline summary').click();
    await waitForText(page.locator('.timeline details'), 'inputTokens');
    assert.deepEqual(await getTimelineRows(page), [expectedRow]);
    assert.deepEqual(await page.locator('#run dl > div', { hasText: 'Cost' }).allTextContents(), expectedCosts);
    assert.doesNotMatch(await page.locator('main').textContent(), /undefined|null|NaN/);
  }
});

test("a subagent's answer that no output guardrail has checked is labelled as withheld", async (t) => {
  const helper = createAgent({ name: 'Helper', provider: scriptedModel(['Unchecked answer.']) });
  const script = [createCallReply(['delegate_to_helper', { task: 'Help.' }]), 'Done.'];
  const { url, runAgent } = await createConsoleFixture(t, script, {
    agent: { subagents: [helper], outputGuardrails: [() => true] },
  });
  await runAgent('Go.');
  const page = await openPage(t, url);
  await waitForText(page.locator('.output'), 'Done.');
  assert.match(await page.locator('.output pre').textContent(), /^Withheld/);
});

test("an operator can cancel another user's run, and is offered neither steering nor its approval", async (t) => {
  const { url, runAgent } = await createConsoleFixture(t, [createCallReply(['deploy'])]);
  await runAgent('Go.');
  const page = await openPage(t, url, { user: 'olga' });
  await waitForText(page.locator('.outcome'), "Waiting for the run's user to approve deploy");
  assert.equal(await page.getByLabel('Send the agent').isVisible(), false);
  assert.equal(await page.getByRole('article').count(), 0);
  page.once('dialog', (dialog) => dialog.accept());
  await clickButton(page, 'Cancel run');
  await waitForRunStatus(page, 'Cancelled');
});

test('an operator can steer and approve its own run', async (t) => {
  const { url, runtime, executedCalls, requests } = await createConsoleFixture(t, [
    createCallReply(['deploy']),
    'Done.',
  ]);
  await runtime.as(OPERATOR).agent.run({ agent: runtime.agentNames[0], input: 'Go.' });
  const page = await openPage(t, url, { user: 'olga' });
  await page.getByLabel('Send the agent').fill('Use staging.');
  await clickButton(page, 'Send');
  await waitForText(page, 'Sent.');
  await clickButton(page, 'Approve');
  await waitForRunStatus(page);
  assert.deepEqual(executedCalls, [{}]);
  assert.equal(requests[1].messages.at(-1).content, 'Use staging.');
});
