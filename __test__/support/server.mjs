// A scripted model endpoint on loopback.
import { once } from 'node:events';
import http from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Sends the nth of `replies` to the nth request, and repeats the last. The server closes when test `t` ends.
 * A reply is `{ status, headers, chunks, gapMs, end: 'close' | 'reset' | 'hang' }`, or a function that takes the
 * request and returns one. Each of `requests` is `{ url, headers, text, body, receivedAtMs, closed }`, where `closed`
 * is a promise.
 */
export async function startModelServer(t, replies, { createServer = http.createServer, scheme = 'http' } = {}) {
  const requests = [];
  const server = createServer(async (incoming, response) => {
    const closed = new Promise((resolve) => response.on('close', resolve));
    const bodyText = await text(incoming).catch(() => undefined);
    if (bodyText === undefined) return;
    const request = {
      url: incoming.url,
      headers: incoming.headers,
      text: bodyText,
      body: JSON.parse(bodyText),
      receivedAtMs: Date.now(),
      closed,
    };
    requests.push(request);
    const reply = replies[Math.min(requests.length, replies.length) - 1];
    await sendReply(response, closed, typeof reply === 'function' ? await reply(request) : reply);
  });
  const sockets = new Set();
  server.on('connection', (socket) => sockets.add(socket));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  const origin = `${scheme}://127.0.0.1:${server.address().port}`;
  return {
    origin,
    requests,
    settings: { provider: 'openai-compatible', baseurl: `${origin}/v1`, model: 'test-model' },
  };
}

async function sendReply(response, closed, { status = 200, headers, chunks = [], gapMs = 0, end = 'close' }) {
  let isOpen = true;
  closed.then(() => (isOpen = false));
  response.writeHead(status, { 'content-type': 'text/event-stream', ...headers });
  for (const chunk of chunks) {
    if (!isOpen) return;
    const written = new Promise((resolve) => response.write(chunk, resolve));
    await Promise.race([written, closed]);
    if (gapMs) await sleep(gapMs);
  }
  if (end === 'close') response.end();
  if (end === 'reset') response.socket?.resetAndDestroy();
}

export const formatSse = (data) => `data: ${typeof data === 'string' ? data : JSON.stringify(data)}\n\n`;

/** Formats an SSE event that has `type` both in its `event:` field and in its data. */
export const formatTypedSse = (type, fields) => `event: ${type}\n${formatSse({ type, ...fields })}`;

export const createJsonReply = (status, body, headers) => ({
  status,
  headers: { 'content-type': 'application/json', ...headers },
  chunks: [JSON.stringify(body)],
});
