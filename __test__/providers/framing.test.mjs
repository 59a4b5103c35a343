import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { waitForever } from '../support/async.mjs';
import { createSpySuite, getOutcome, runOnce, runWithEvents } from '../support/outcomes.mjs';
import { createJsonReply, formatSse } from '../support/server.mjs';
import { PROTOCOLS, createEventStream, createTextStream, startProtocolServer } from '../support/streams.mjs';

const TEXT_CHUNKS = ['Grüße ', '世界 🌍'];
const TEXT = TEXT_CHUNKS.join('');

/** Splits the UTF-8 bytes of `text` after each CR, and before each byte of a multibyte character. */
function splitInsideSequences(text) {
  const bytes = Buffer.from(text);
  const startOffsets = [0];
  for (const [offset, byte] of bytes.entries()) {
    if (byte >= 0x80 || bytes[offset - 1] === 0x0d) startOffsets.push(offset);
  }
  return startOffsets.map((startOffset, index) => bytes.subarray(startOffset, startOffsets[index + 1]));
}

const FRAMINGS = {
  'LF line endings': (body) => body,
  'CRLF line endings': (body) => body.replaceAll('\n', '\r\n'),
  'CR line endings': (body) => body.replaceAll('\n', '\r'),
  'a byte order mark': (body) => `\uFEFF${body}`,
  'comments between events': (body) => body.replaceAll('data: ', ': PROCESSING\n\n:\ndata: '),
  'misleading event, id and retry lines': (body) => body.replaceAll('data: ', 'event: other\nid: 1\nretry: 5\ndata: '),
  'no space after the colon': (body) => body.replaceAll('data: ', 'data:'),
  'data over several CRLF lines': (body) => body.replaceAll('data: {', 'data: {\ndata: ').replaceAll('\n', '\r\n'),
  'no blank line at the end': (body) => body.slice(0, -1),
  'no line ending at the end': (body) => body.trimEnd(),
  'empty events': (body) => body.replaceAll('data: ', 'data:\n\n\ndata: '),
  'unknown events': (body) => body.replaceAll('data: ', `${formatSse({ type: 'unknown', unknown: [1] })}data: `),
  'unknown and null fields': (body) =>
    body.replaceAll('data: {', 'data: {"unknown":{"a":[]},"error":null,"usage":null,'),
};

for (const protocol of PROTOCOLS) {
  const {
    provider,
    startEvents,
    createTextEvent,
    createCallEvents,
    endEvents,
    filteredEvents,
    truncatedEvents,
    overloadedEvent,
    createJsonBody,
  } = protocol;

  describe(provider, () => {
    for (const [name, applyFraming] of Object.entries(FRAMINGS)) {
      test(`a stream with ${name} is parsed, in one chunk or in many`, async (t) => {
        const body = applyFraming(createTextStream(protocol, ...TEXT_CHUNKS).chunks.join(''));
        const { settings } = await startProtocolServer(t, protocol, [
          { chunks: [body] },
          { chunks: splitInsideSequences(body) },
        ]);
        for (const { result, getEvents } of [await runWithEvents(settings), await runWithEvents(settings)]) {
          assert.deepEqual(getOutcome(result), { content: TEXT });
          assert.deepEqual(
            getEvents('stream').map(({ chunk }) => chunk),
            TEXT_CHUNKS,
          );
        }
      });
    }

    for (const [name, reply, options] of [
      ['a JSON response to a streaming request', createJsonReply(200, createJsonBody(TEXT))],
      [
        'a JSON body with the content type of a stream',
        { chunks: ['\n \n', JSON.stringify(createJsonBody(TEXT))] },
        { stream: false },
      ],
      [
        'a stream with the content type of JSON',
        { ...createJsonReply(200, {}), ...createTextStream(protocol, TEXT) },
        { stream: false },
      ],
      ['a surrogate pair split between events', createTextStream(protocol, TEXT.slice(0, -1), TEXT.slice(-1))],
    ]) {
      test(`${name} is parsed`, async (t) => {
        const { settings } = await startProtocolServer(t, protocol, [reply]);
        assert.deepEqual(getOutcome(await runOnce(settings, options)), { content: TEXT });
      });
    }

    const unterminatedStream = createEventStream(startEvents, createTextEvent('Partial'), createCallEvents('{}'));
    const appendChunks = (...chunks) => ({ chunks: [...unterminatedStream.chunks, ...chunks] });
    const endChunks = createEventStream(endEvents).chunks;
    for (const [name, reply, code, options] of [
      ['ends early', unterminatedStream, 'incomplete_reply'],
      ['ends inside an event', appendChunks(formatSse(createTextEvent('more')).slice(0, -6)), 'incomplete_reply'],
      ['ends inside a character', appendChunks(Buffer.from('data: {"a":"世').subarray(0, -1)), 'incomplete_reply'],
      ['has no body', { chunks: [] }, 'incomplete_reply'],
      ['has only comments', { chunks: [': wait\n\n'] }, 'incomplete_reply'],
      [
        'is a truncated JSON document',
        { chunks: [JSON.stringify(createJsonBody(TEXT)).slice(0, -4)] },
        'incomplete_reply',
      ],
      ['stalls', { ...unterminatedStream, end: 'hang' }, 'stream_stalled', { idleTimeoutMs: 60 }],
      ['never sends its headers', waitForever, 'stream_stalled', { idleTimeoutMs: 60 }],
      ['is filtered', appendChunks(...createEventStream(filteredEvents).chunks), 'refused'],
      ['reports an error', appendChunks(formatSse(overloadedEvent)), 'server_error'],
      [
        'reports an error and then ends normally',
        appendChunks(formatSse(overloadedEvent), ...endChunks),
        'server_error',
      ],
      ['ends in an error without framing', appendChunks('{\n"error": {"message": "Overloaded"}\n}\n'), 'server_error'],
      ['is an error document', createJsonReply(200, { error: { message: 'Overloaded' } }), 'server_error'],
      ['has an event that is not JSON', appendChunks(formatSse('{"a":nope}'), ...endChunks), 'malformed_reply'],
      ['is not UTF-8', appendChunks(Buffer.from('data: {"a":"\xff"}\n\n', 'latin1'), ...endChunks), 'malformed_reply'],
      ['has no content', createEventStream(startEvents, endEvents), 'malformed_reply'],
      ['is an HTML page', { chunks: ['<!doctype html><title>Sign in</title>'] }, 'endpoint_not_found'],
    ]) {
      test(`a response that ${name} fails as ${code}, runs no tool and is not added to the history`, async (t) => {
        const { settings } = await startProtocolServer(t, protocol, [reply]);
        const { executedCalls, tools } = createSpySuite();
        const result = await runOnce({ ...settings, tools }, options);
        assert.deepEqual(getOutcome(result), { code });
        assert.equal(result.status, code === 'refused' ? 'refused' : 'error');
        assert.equal(result.content, '');
        assert.deepEqual(result.history, [{ role: 'user', content: 'Hi' }]);
        assert.deepEqual(executedCalls, []);
      });
    }

    test('a body shorter than its Content-Length fails as incomplete_reply', async (t) => {
      const headers = { 'content-length': '100000', connection: 'close' };
      const { settings } = await startProtocolServer(t, protocol, [{ ...unterminatedStream, headers }]);
      assert.deepEqual(getOutcome(await runOnce(settings)), { code: 'incomplete_reply' });
    });

    test('JSON that is not a model response fails, also after a tool call', async (t) => {
      const { settings } = await startProtocolServer(t, protocol, [
        createEventStream(startEvents, createCallEvents('{}'), endEvents),
        createJsonReply(200, { ok: true }),
      ]);
      const result = await runOnce({ ...settings, tools: createSpySuite().tools });
      assert.equal(result.status, 'error');
    });

    test('a response that reaches the output limit is truncated, and its partial text is returned', async (t) => {
      const { settings } = await startProtocolServer(t, protocol, [
        createEventStream(startEvents, createTextEvent('Partial'), truncatedEvents),
      ]);
      const { success, status, content } = await runOnce(settings);
      assert.deepEqual({ success, status, content }, { success: false, status: 'truncated', content: 'Partial' });
    });

    test('lone surrogates in a prompt and a tool result are replaced', async (t) => {
      const replies = [
        createEventStream(startEvents, createCallEvents('{}'), endEvents),
        createTextStream(protocol, 'Done'),
      ];
      const { settings, requests } = await startProtocolServer(t, protocol, replies);
      await runOnce({ ...settings, instructions: 'a\uDC00b', tools: createSpySuite('c\uD83Dd').tools });
      assert.deepEqual(requests[1].text.match(/.\uFFFD./g).toSorted(), ['a\uFFFDb', 'c\uFFFDd']);
    });
  });
}

for (const protocol of PROTOCOLS.filter(({ provider }) => provider !== 'gemini')) {
  test(`${protocol.provider}: the last event ends the response, although the connection stays open`, async (t) => {
    const { settings, requests } = await startProtocolServer(t, protocol, [
      { ...createTextStream(protocol, TEXT), end: 'hang' },
    ]);
    assert.deepEqual(getOutcome(await runOnce(settings)), { content: TEXT });
    await requests[0].closed;
  });
}

test('a stream of only keep-alives times out', async (t) => {
  const reply = { chunks: Array(100_000).fill(': alive\n\n'), gapMs: 2 };
  const { settings } = await startProtocolServer(t, PROTOCOLS[0], [reply]);
  assert.deepEqual(getOutcome(await runOnce({ ...settings, idleTimeoutMs: 50 })), { code: 'stream_stalled' });
});
