import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import {
  createClerkAgent,
  createNamedCallReply,
  createRecordCollector,
  createStubTool,
  createUsage,
  removeSummary,
  summarizeMessages,
} from '../support/governed.mjs';
import { filterByType } from '../support/objects.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

const PAGE_TEXT = 'word '.repeat(80);
const tools = [createStubTool('read', ({ page }) => `page ${page}: ${PAGE_TEXT}`)];
const OVERFLOW_MESSAGE = "This model's maximum context length is 2000 tokens.";
const OVERFLOW_REPLY = { error: Object.assign(new Error(OVERFLOW_MESSAGE), { status: 400 }) };
const isSummaryRequest = (request) => request.tools.length === 0;
const countPromptTokens = ({ messages }) =>
  Math.ceil(messages.reduce((sum, { content }) => sum + content.length, 0) / 4);

/**
 * Creates an agent whose model reads two pages in each of `turnCount` turns, and rejects a request of more than
 * `capacity` tokens. Returns `{ run }`, which runs that agent and collects its requests and events.
 */
function createReaderFixture({
  turnCount = 20,
  capacity = Infinity,
  createSummaryReply = (summaryNumber) => ({ text: `Summary ${summaryNumber}.` }),
  ...config
}) {
  let turn = 0;
  let summaryCount = 0;
  let billedTokens = 0;
  const createReadCall = (page) => ['read', { page }, `page_${page}`];

  function createReply(request) {
    if (countPromptTokens(request) > capacity) return OVERFLOW_REPLY;
    const usage = createUsage(countPromptTokens(request), 10);
    billedTokens += usage.total_tokens;
    if (isSummaryRequest(request)) {
      summaryCount++;
      return { usage, ...createSummaryReply(summaryCount) };
    }
    turn++;
    if (turn > turnCount) return { usage, text: 'Done.' };
    return { usage, ...createNamedCallReply(createReadCall(2 * turn - 1), createReadCall(2 * turn)) };
  }

  const { agent, requests } = createClerkAgent(createReply, { tools, ...config });
  async function run(input = 'Read it all.', options = {}) {
    const events = [];
    const result = await agent.run(input, { onEvent: (event) => events.push(event), ...options });
    const turnRequests = requests.filter((request) => !isSummaryRequest(request));
    const summaryRequests = requests.filter(isSummaryRequest);
    return {
      result,
      events,
      turnRequests,
      summaryRequests,
      billedTokens,
      compactions: filterByType(events, 'compaction'),
    };
  }
  return { run };
}

/** Asserts that each request starts with a user message, and has a result for each tool call. */
function assertCompleteTurns(requests) {
  for (const { messages } of requests) {
    assert.equal(messages.find(({ role }) => role !== 'system').role, 'user');
    assert.deepEqual(
      messages.flatMap((message) => message.tool_call_id ?? []),
      messages.flatMap((message) => message.tool_calls?.map(({ id }) => id) ?? []),
    );
  }
}

for (const [trigger, config] of [
  ['near maxContextTokens', { maxContextTokens: 2000 }],
  ['when the provider reports a context overflow', { capacity: 2000 }],
]) {
  test(`${trigger}, a run continues with its prompt, a summary and complete recent turns`, async () => {
    const { result, turnRequests, compactions } = await createReaderFixture(config).run();
    assert.deepEqual([result.content, result.iterations], ['Done.', 21]);
    assert.ok(compactions.length >= 2);
    assertCompleteTurns(turnRequests);
    const [prompt, summary, ...recentMessages] = turnRequests.at(-1).messages;
    assert.equal(prompt.content, 'Read it all.');
    assert.ok(summary.content.endsWith(compactions.at(-1).summary));
    assert.deepEqual(recentMessages, result.history.slice(-1 - recentMessages.length, -1));
  });

  test(`${trigger}, each page is either summarised or still in the request`, async () => {
    const { turnRequests, summaryRequests, compactions } = await createReaderFixture(config).run();
    const pages = JSON.stringify([...summaryRequests, turnRequests.at(-1)]).match(/page \d+:/g);
    assert.deepEqual(
      pages,
      Array.from({ length: 40 }, (_, index) => `page ${index + 1}:`),
    );
    assert.ok(
      JSON.stringify(summaryRequests).includes(compactions[0].summary),
      'Expected the first summary in a later summary request.',
    );
  });

  test(`${trigger}, the history and the record keep every message, and summaries are charged but not streamed`, async () => {
    const { record, records } = createRecordCollector();
    const { result, events, billedTokens } = await createReaderFixture(config).run(undefined, { record });
    const uncompactedRun = await createReaderFixture({}).run();
    const { history } = uncompactedRun.result;
    assert.deepEqual([removeSummary(result.history), records[0].items], [history, history]);
    assert.deepEqual(filterByType(events, 'stream'), [{ type: 'stream', chunk: 'Done.' }]);
    assert.equal(result.usage.total_tokens, billedTokens);
  });
}

test('no request is larger than maxContextTokens', async () => {
  const { turnRequests, summaryRequests } = await createReaderFixture({ maxContextTokens: 2000 }).run();
  assert.deepEqual(
    [...turnRequests, ...summaryRequests].map(countPromptTokens).filter((size) => size > 2000),
    [],
  );
});

test('a run far below maxContextTokens is not summarised', async () => {
  const { summaryRequests, compactions } = await createReaderFixture({ turnCount: 3, maxContextTokens: 2000 }).run();
  assert.deepEqual([summaryRequests, compactions], [[], []]);
});

const createChatHistory = (exchangeCount, padding = '') =>
  Array.from({ length: exchangeCount }, (_, index) => [
    { role: 'user', content: `Q${index + 1}${padding}` },
    { role: 'assistant', content: `A${index + 1}${padding}` },
  ]).flat();

for (const config of [{ maxContextTokens: 2000, capacity: 2000 }, { capacity: 2000 }]) {
  test(`a history many times the context size is summarised in chunks (${Object.keys(config)})`, async () => {
    const history = [{ role: 'system', content: 'House rules.' }, ...createChatHistory(50, ` ${PAGE_TEXT}`)];
    const { result, turnRequests } = await createReaderFixture({ turnCount: 0, ...config }).run('Last?', { history });
    assert.deepEqual([result.content, result.history.length], ['Done.', 103]);
    const sentLines = summarizeMessages(turnRequests.at(-1).messages);
    assert.deepEqual([sentLines[0], sentLines.at(-1)], ['system: House rules.', 'user: Last?']);
  });
}

test('an HTTP context overflow causes one summary request without tools or response_format, and one event', async (t) => {
  const overflowResponse = createJsonReply(400, {
    error: { code: 'context_length_exceeded', message: OVERFLOW_MESSAGE },
  });
  const createReadResponse = (page) => createToolCallResponse(['read', { page }]);
  const { settings, requests } = await startModelServer(t, [
    createReadResponse(1),
    createReadResponse(2),
    overflowResponse,
    createTextResponse('Read one.'),
    createTextResponse('{}'),
  ]);
  const events = [];
  const agent = createAgent({ ...settings, tools, toolChoice: 'auto', responseFormat: { type: 'json_object' } });
  const { content } = await agent.run('Go.', { onEvent: (event) => events.push(event) });
  assert.equal(content, '{}');
  assert.deepEqual(filterByType(events, 'compaction'), [
    { type: 'compaction', summarisedMessages: 2, summary: 'Read one.' },
  ]);
  assert.deepEqual(
    ['tools', 'tool_choice', 'response_format'].filter((field) => field in requests[3].body),
    [],
  );
});

test('a prompt that alone overflows fails after one request', async () => {
  const { result, turnRequests, summaryRequests } = await createReaderFixture({ capacity: 10 }).run(PAGE_TEXT);
  assert.deepEqual([result.cause.code, turnRequests.length, summaryRequests.length], ['context_overflow', 1, 0]);
});

test('a provider that rejects every request as too long does not cause an infinite loop', async () => {
  const { result } = await createReaderFixture({ capacity: 0 }).run('Last?', {
    history: createChatHistory(20, ` ${PAGE_TEXT}`),
  });
  assert.equal(result.cause.code, 'context_overflow');
});

test('one tool result that alone overflows the context does not end the run', async () => {
  const { result } = await createReaderFixture({ turnCount: 1, capacity: 2000, maxContextTokens: 2000 }).run(
    undefined,
    {
      tools: [createStubTool('read', () => PAGE_TEXT.repeat(20))],
    },
  );
  assert.deepEqual([result.status, result.content], ['completed', 'Done.']);
});

test('an empty first summary does not end a run that still fits in the context', async () => {
  const createSummaryReply = (summaryNumber) => ({ text: summaryNumber === 1 ? '' : 'Summary.' });
  const { result, summaryRequests } = await createReaderFixture({ maxContextTokens: 2000, createSummaryReply }).run();
  assert.ok(summaryRequests.length > 1);
  assert.deepEqual([result.status, result.content], ['completed', 'Done.']);
});

test('summaries are charged to the budget', async () => {
  const { result, summaryRequests, billedTokens } = await createReaderFixture({
    maxContextTokens: 2000,
    budget: { tokens: 12_000 },
  }).run();
  assert.deepEqual(
    [result.status, summaryRequests.length > 0, billedTokens <= 12_000],
    ['budget_exceeded', true, true],
  );
});

for (const [maxHistoryMessages, firstPageOfEachTurn] of [
  [1, [7]],
  [4, [7]],
  [6, [7]],
  [7, [5, 7]],
  [12, [3, 5, 7]],
  [13, [1, 3, 5, 7]],
]) {
  test(`maxHistoryMessages ${maxHistoryMessages} keeps the prompt and ${firstPageOfEachTurn.length} complete turns`, async () => {
    const { result, turnRequests, compactions } = await createReaderFixture({ turnCount: 4, maxHistoryMessages }).run();
    assertCompleteTurns(turnRequests);
    assert.deepEqual(summarizeMessages(turnRequests.at(-1).messages.filter(({ role }) => role !== 'tool')), [
      'user: Read it all.',
      ...firstPageOfEachTurn.map((page) => `assistant calls page_${page}, page_${page + 1}`),
    ]);
    assert.deepEqual([result.history.length, compactions], [14, []]);
  });
}

for (const [maxHistoryMessages, expected] of [
  [2, ['Last?']],
  [3, ['Q3', 'A3', 'Last?']],
  [4, ['Q3', 'A3', 'Last?']],
  [5, ['Q2', 'A2', 'Q3', 'A3', 'Last?']],
]) {
  test(`maxHistoryMessages ${maxHistoryMessages} keeps system messages, and starts with a user message`, async () => {
    const history = [{ role: 'system', content: 'House rules.' }, ...createChatHistory(3)];
    const { turnRequests } = await createReaderFixture({ turnCount: 0, maxHistoryMessages }).run('Last?', { history });
    assert.deepEqual(
      turnRequests[0].messages.map(({ content }) => content),
      ['House rules.', ...expected],
    );
  });
}

for (const config of [{ maxHistoryMessages: 4 }, { maxContextTokens: 1000 }]) {
  test(`a run that continues from an unfinished history keeps its prompt under ${Object.keys(config)}`, async () => {
    const unfinishedRun = await createReaderFixture({ maxIterations: 4 }).run();
    const { history } = unfinishedRun.result;
    const { turnRequests } = await createReaderFixture({ turnCount: 0, ...config }).run(history);
    assert.equal(summarizeMessages(turnRequests[0].messages)[0], 'user: Read it all.');
  });
}
