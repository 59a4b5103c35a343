// The standalone console server. It listens on loopback, requires a token, and executes no runs.
import { randomBytes, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { statSync } from 'node:fs';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { resolve } from 'node:path';
import { ConfigError, createRuntime } from '../entries/index.ts';
import { createHandler, toNodeListener } from '../entries/server.ts';
import type { Principal } from '../types/runtime.ts';

const LOOPBACK_ADDRESS = '127.0.0.1';
/** Other host names are rejected, which prevents DNS rebinding. Any port is accepted, so that an SSH tunnel works. */
const ALLOWED_HOST = /^(127\.0\.0\.1|localhost)(:\d+)?$/;
const TOKEN_BYTES = 24;

export interface ConsoleOptions {
  database: string;
  principal: Principal;
  port: number;
}

interface AccessError {
  status: number;
  code: string;
  message: string;
}

export async function serveConsole(options: ConsoleOptions): Promise<{ url: string; close(): Promise<void> }> {
  const { database, principal, port } = options;
  const runtime = await createRuntime({ database: resolveExistingDatabase(database), principal });
  const handler = createHandler(runtime, {
    authenticate: () => principal,
    console: true,
    // This process does not have the agents' code.
    advance: false,
    // The user can already read the entire database.
    exposeErrors: true,
  });
  const listener = toNodeListener(handler);
  // The page's relative URLs include a path prefix. A cookie would also be sent to every other port of this host.
  const tokenPrefix = `/${randomBytes(TOKEN_BYTES).toString('base64url')}/`;

  const server = createServer((request, response) => {
    const accessError = getAccessError(request, tokenPrefix);
    if (accessError) {
      const { status, ...error } = accessError;
      response.writeHead(status, { 'content-type': 'application/json' });
      response.end(JSON.stringify({ error }));
      return;
    }
    request.url = request.url?.slice(tokenPrefix.length - 1);
    listener(request, response);
  });
  async function closeConsole() {
    server.close();
    server.closeAllConnections();
    await runtime.close();
  }
  try {
    await once(server.listen(port, LOOPBACK_ADDRESS), 'listening');
  } catch (error) {
    await closeConsole();
    throw new ConfigError(`Port ${port} cannot be used (${(error as Error).message}). Choose another, or omit --port.`);
  }
  const boundPort = (server.address() as AddressInfo).port;
  return { url: `http://${LOOPBACK_ADDRESS}:${boundPort}${tokenPrefix}console`, close: closeConsole };
}

/** Throws if `database` is the path of a missing or empty file, since opening it would create a new database. */
function resolveExistingDatabase(database: string): string {
  if (database.includes('://')) return database;
  const path = resolve(database);
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats?.isFile() || stats.size === 0) throw new ConfigError(`There is no database at ${path}.`);
  return path;
}

/** Returns `undefined` if the request has an allowed Host header and its path starts with `tokenPrefix`. */
function getAccessError({ headers, url = '' }: IncomingMessage, tokenPrefix: string): AccessError | undefined {
  if (!ALLOWED_HOST.test(headers.host ?? '')) {
    return { status: 403, code: 'forbidden', message: `The Host header must be ${LOOPBACK_ADDRESS} or localhost.` };
  }
  const expectedPrefix = Buffer.from(tokenPrefix);
  const actualPrefix = Buffer.from(url).subarray(0, expectedPrefix.length);
  if (actualPrefix.length !== expectedPrefix.length || !timingSafeEqual(actualPrefix, expectedPrefix)) {
    const message =
      'The token in this URL is missing, invalid or from an earlier start. Open the URL that was printed.';
    return { status: 401, code: 'unauthenticated', message };
  }
  return undefined;
}
