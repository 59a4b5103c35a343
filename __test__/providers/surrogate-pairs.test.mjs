import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createTextResponse } from '../support/chat.mjs';
import { runOnce, runWithEvents } from '../support/outcomes.mjs';
import { startModelServer } from '../support/server.mjs';
import { FINISH_PART, createError, createScriptedProvider, createTextPart } from './support.mjs';

const [HIGH_SURROGATE, LOW_SURROGATE] = '🌍'.split('');

const createThinkingPart = (text) => ({ type: 'thinking', text });

for (const [title, chunks, expected] of [
  ['a pair split between two chunks is joined', [`a${HIGH_SURROGATE}`, `${LOW_SURROGATE}b`], 'a🌍b'],
  ['a pair split around an empty chunk is joined', [HIGH_SURROGATE, '', LOW_SURROGATE], '🌍'],
  ['text with one code unit in each chunk is joined', '👩‍🚀 𠮷🇳🇴'.split(''), '👩‍🚀 𠮷🇳🇴'],
  ['a pair split after a backslash is joined', [`\\${HIGH_SURROGATE}`, LOW_SURROGATE], '\\🌍'],
  ['literal escape sequences are unchanged', ['\\ud83c', '\\udf0d'], '\\ud83c\\udf0d'],
  ['a lone low surrogate is replaced', ['a', `${LOW_SURROGATE}b`], 'a\uFFFDb'],
  ['a lone high surrogate inside a chunk is replaced', [`a${HIGH_SURROGATE}b`], 'a\uFFFDb'],
  ['a lone high surrogate at the end of a chunk is replaced', [`a${HIGH_SURROGATE}`, 'b'], 'a\uFFFDb'],
  ['surrogates with text between them are not joined', [HIGH_SURROGATE, 'a', LOW_SURROGATE], '\uFFFDa\uFFFD'],
]) {
  test(`custom provider: ${title}`, async () => {
    const provider = createScriptedProvider([...chunks.map(createTextPart), FINISH_PART]);
    const { result, getEvents } = await runWithEvents({ provider });
    const emittedChunks = getEvents('stream').map(({ chunk }) => chunk);
    assert.equal(result.content, expected);
    assert.equal(result.history.at(-1).content, expected);
    assert.equal(emittedChunks.join(''), expected);
    for (const chunk of emittedChunks) assert.ok(chunk.isWellFormed(), JSON.stringify(chunk));
  });
}

test('custom provider: a pair split between thinking parts is joined', async () => {
  const thinkingParts = [HIGH_SURROGATE, LOW_SURROGATE].map(createThinkingPart);
  const result = await runOnce({
    provider: createScriptedProvider([...thinkingParts, createTextPart('ok'), FINISH_PART]),
  });
  assert.deepEqual([result.thinking, result.content], ['🌍', 'ok']);
});

test('custom provider: a high surrogate from a failed attempt is not joined to the retry', async () => {
  const provider = createScriptedProvider(
    [createTextPart(HIGH_SURROGATE), createError('Busy', { status: 503, retryAfterMs: 0 })],
    [createTextPart(`${LOW_SURROGATE}ok`), FINISH_PART],
  );
  const result = await runOnce({ provider, maxRetries: 1 });
  assert.equal(result.content, '\uFFFDok');
});

test('custom provider: pairs that an upstream server splits between events are joined', async (t) => {
  const { origin } = await startModelServer(t, [createTextResponse(...'🌍 and 🌙'.split(''))]);
  async function* stream({ signal }) {
    const response = await fetch(origin, { method: 'POST', body: '{}', signal });
    const body = await response.text();
    for (const [, json] of body.matchAll(/^data: (\{.*)$/gm)) {
      const content = JSON.parse(json).choices[0]?.delta.content;
      if (content) yield createTextPart(content);
    }
    yield FINISH_PART;
  }
  const result = await runOnce({ provider: { model: 'custom-model', stream } });
  assert.equal(result.content, '🌍 and 🌙');
});
