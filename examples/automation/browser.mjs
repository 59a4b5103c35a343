// Serves a booking page on loopback, and configures a Playwright MCP server to open it in Chromium.
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { findExecutable } from './programs.mjs';

const FORM_HTML = `<h1>Book a parcel</h1>
<form action="/book"><label>Order <input name="order"></label> <button>Book</button></form>`;

export async function servePage(onBooking) {
  const server = createServer((request, response) => {
    const orderId = /^\/book\?order=([\w-]+)$/.exec(request.url)?.[1];
    if (orderId) onBooking(orderId);
    response.writeHead(200, { 'content-type': 'text/html; charset=utf-8' });
    response.end(`<!doctype html><title>Parcels</title>${orderId ? `<h1>Order ${orderId} is booked</h1>` : FORM_HTML}`);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  function stopServer() {
    server.close();
    server.closeAllConnections();
  }
  return { url: `http://127.0.0.1:${server.address().port}/`, stopServer };
}

/** Returns the options for `connectMcp`. The MCP server and the browser write their files to `directory`. */
export function createBrowserServerConfig(directory) {
  const launchOptions = {
    executablePath: findExecutable('chromium'),
    headless: true,
    // Chromium fails to start as root if its sandbox is enabled.
    chromiumSandbox: process.getuid() !== 0,
    args: [
      '--disable-background-networking',
      '--disable-component-update',
      '--disable-domain-reliability',
      '--disable-sync',
      '--disable-quic',
      '--disable-gpu',
      '--no-pings',
      '--no-proxy-server',
      // Some Chromium services ignore the flags above, so name resolution is disabled for all hosts except 127.0.0.1.
      '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
    ],
  };
  const configPath = join(directory, 'playwright.json');
  writeFileSync(configPath, JSON.stringify({ browser: { browserName: 'chromium', isolated: true, launchOptions } }));
  const cliPath = fileURLToPath(new URL('cli.js', import.meta.resolve('@playwright/mcp/package.json')));
  return {
    name: 'browser',
    command: process.execPath,
    args: [cliPath, '--config', configPath, '--timeout-action', '30000'],
    cwd: directory,
    env: { HOME: directory, TMPDIR: directory },
    // Allowlist: some of the server's other tools execute arbitrary model-generated code.
    include: ['browser_navigate', 'browser_snapshot', 'browser_type', 'browser_click', 'browser_take_screenshot'],
  };
}
