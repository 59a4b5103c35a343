import assert from 'node:assert/strict';
import { test } from 'node:test';
import { scriptedModel } from 'coderun-agent/testing';
import { filterByType } from '../support/objects.mjs';
import { createCallReply, createSpyTool, getStreamChunks, runScriptedAgent } from '../support/scripted.mjs';

for (const [form, step, expectedChunks] of [
  ['a string word by word', 'Fair  winds\ntoday', ['Fair  ', 'winds\n', 'today']],
  ['an array element by element', { text: ['Fa', 'ir'] }, ['Fa', 'ir']],
  ['the return value of a function of the request', async ({ messages }) => messages[0].content, ['Go.']],
]) {
  test(`a scripted model streams ${form}`, async () => {
    const { result, events } = await runScriptedAgent([step]);
    assert.deepEqual(
      [result.status, getStreamChunks(events), result.content],
      ['completed', expectedChunks, expectedChunks.join('')],
    );
  });
}

test('a scripted model returns reasoning, calls and usage, and records each request', async () => {
  const usage = { prompt_tokens: 7, completion_tokens: 2 };
  const script = [
    { thinking: 'Ask first.', ...createCallReply(['ping', { n: 1 }, 'mine']), usage },
    { text: 'Done.', usage },
  ];
  const { result, requests } = await runScriptedAgent(script, {
    instructions: 'Be brief.',
    tools: [createSpyTool('ping')[0]],
  });
  assert.deepEqual([result.thinking, result.toolCalls[0].id], ['Ask first.', 'mine']);
  assert.deepEqual(result.usage, { prompt_tokens: 14, completion_tokens: 4, total_tokens: 18 });
  assert.deepEqual(
    requests.map(({ model, instructions, tools, messages }) => [model, instructions, tools[0].name, messages.length]),
    [
      ['scripted', 'Be brief.', 'ping', 1],
      ['scripted', 'Be brief.', 'ping', 3],
    ],
  );
});

test('a call needs neither id nor arguments, and usage is estimated', async () => {
  const [pingTool, executedCalls] = createSpyTool('ping');
  const { result } = await runScriptedAgent([{ toolCalls: [{ name: 'ping' }, { name: 'ping' }] }, 'Done.'], {
    tools: [pingTool],
  });
  assert.deepEqual(executedCalls, [{}, {}]);
  assert.deepEqual([new Set(result.toolCalls.map(({ id }) => id)).size, result.usage.estimated], [2, true]);
});

test('a scripted error with a status is retried like that HTTP error', async () => {
  const error = Object.assign(new Error('Busy'), { status: 429, retryAfterMs: 1 });
  const { result, events } = await runScriptedAgent([{ error }, 'Through.']);
  assert.deepEqual(
    [filterByType(events, 'retry').map(({ code }) => code), result.content],
    [['rate_limited'], 'Through.'],
  );
});

test('an exhausted script fails the run, and is not retried', async () => {
  const { result, requests } = await runScriptedAgent([createCallReply(['ping'])], {
    tools: [createSpyTool('ping')[0]],
  });
  assert.deepEqual([result.status, requests.length], ['error', 2]);
  assert.match(result.error, /The script has no reply for request 2\./);
});

test('an assertion that fails in a step is the cause of the failed run', async () => {
  const { result, requests } = await runScriptedAgent(() => assert.equal('rate limit', 'timeout'));
  assert.deepEqual([result.status, result.cause.cause.code, requests.length], ['error', 'ERR_ASSERTION', 1]);
});

for (const [description, script, message] of [
  ['a bare string', 'Hello', /`script` must be an array or a function/],
  ['a misspelled field', [{ tool_calls: [] }], /Did you mean `toolCalls`\?/],
  ['a call without a name', [{ toolCalls: [{ args: {} }] }], /needs `name`/],
]) {
  test(`a script with ${description} throws synchronously`, () => {
    assert.throws(() => scriptedModel(script), { name: 'ConfigError', message });
  });
}
