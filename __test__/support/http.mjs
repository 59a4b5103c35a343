// HTTP servers on loopback.
import { once } from 'node:events';
import { createServer } from 'node:http';

/** Serves `listener` on a free loopback port until test `t` ends. Resolves to `{ server, origin }`. */
export async function startLoopbackServer(t, listener) {
  const server = createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close().closeAllConnections());
  return { server, origin: `http://127.0.0.1:${server.address().port}` };
}
