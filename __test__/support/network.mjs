// TLS servers and a proxy, on loopback.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import http2 from 'node:http2';
import https from 'node:https';
import net from 'node:net';
import { getFixturePath } from './files.mjs';
import { startModelServer } from './server.mjs';

const TLS_OPTIONS = {
  cert: readFileSync(getFixturePath('tls/loopback.pem')),
  key: readFileSync(getFixturePath('tls/loopback.key')),
};

/**
 * Calls `startModelServer` with TLS. With `h2`, the server accepts only HTTP/2.
 * `connections` has the ALPN protocol of each handshake.
 */
export async function startTlsModelServer(t, replies, { h2 = false } = {}) {
  const connections = [];
  function createServer(listener) {
    const server = h2 ? http2.createSecureServer(TLS_OPTIONS, listener) : https.createServer(TLS_OPTIONS, listener);
    return server.on('secureConnection', (socket) => connections.push(socket.alpnProtocol));
  }
  const modelServer = await startModelServer(t, replies, { createServer, scheme: 'https' });
  return { ...modelServer, connections };
}

/** Starts a proxy that tunnels only to `origin`, or rejects with `status`. `tunnels` has each CONNECT request. */
export async function startProxy(t, origin, { status = 200, secure = false } = {}) {
  const { hostname, port } = new URL(origin);
  const tunnels = [];
  const sockets = [];
  const server = secure ? https.createServer(TLS_OPTIONS) : http.createServer();
  server.on('connect', ({ url, headers }, client) => {
    tunnels.push({ url, headers });
    client.on('error', () => {});
    sockets.push(client);
    client.write(`HTTP/1.1 ${status} ${http.STATUS_CODES[status]}\r\n\r\n`);
    if (status !== 200) {
      client.end();
      return;
    }
    const upstream = net.connect(port, hostname).on('error', () => client.destroy());
    sockets.push(upstream);
    client.pipe(upstream).pipe(client);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return { url: `${secure ? 'https' : 'http'}://127.0.0.1:${server.address().port}`, tunnels };
}
