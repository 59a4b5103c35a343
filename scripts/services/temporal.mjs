// A temporary Temporal development server on a free loopback port.
import { execFile } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { createCleanEnv, startProcess } from '../live/processes.mjs';
import { createScratchDirectory, findFreePort, findProgram } from './local.mjs';

const START_TIMEOUT_MS = 120_000;
const INSTALL_HINT = 'Install it with `micromamba create -p DIR -c conda-forge temporalio-cli`, and add DIR/bin.';

/** Resolves to `{ address, restart, stop }`. Workflows persist across a restart. `settings` is dynamic configuration. */
export async function startTemporal(settings = {}) {
  const program = findProgram('temporal', INSTALL_HINT);
  const port = await findFreePort();
  const { directory, remove } = createScratchDirectory('temporal');
  const address = `127.0.0.1:${port}`;
  const logPath = join(directory, 'log');
  // By default the server checks for a newer version over the network.
  const env = createCleanEnv({ HOME: directory, TEMPORAL_VERSION_CHECK_DISABLED: '1' });
  const flags = [
    '--headless',
    '--ip=127.0.0.1',
    `--port=${port}`,
    `--db-filename=${join(directory, 'temporal.db')}`,
    ...Object.entries({ ...settings, 'frontend.enableServerVersionCheck': false }).map(
      ([name, value]) => `--dynamic-config-value=${name}=${value}`,
    ),
  ];
  const probeServer = () => promisify(execFile)(program, ['workflow', 'count', '--address', address], { env });

  async function startServer() {
    const output = openSync(logPath, 'a');
    const server = startProcess(program, ['server', 'start-dev', ...flags], { env, output });
    closeSync(output);
    const deadline = Date.now() + START_TIMEOUT_MS;
    while (server.isRunning() && Date.now() < deadline) {
      if (await probeServer().catch(() => false)) return server;
      await sleep(200);
    }
    await server.stop();
    throw new Error(`Temporal did not start:\n${readFileSync(logPath, 'utf8')}`);
  }

  let server = await startServer();
  return {
    address,
    async restart() {
      await server.stop();
      server = await startServer();
    },
    stop: () => server.stop().then(remove),
  };
}
