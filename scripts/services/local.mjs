// Host resources for test servers: executables, ports and temporary directories.
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';

/** Returns the path of executable `name`, searching PATH and then `extraDirectories`. */
export function findProgram(name, installHint, extraDirectories = []) {
  const directories = [...(process.env.PATH ?? '').split(delimiter), ...extraDirectories];
  const path = directories.map((directory) => join(directory, name)).find(existsSync);
  if (!path) throw new Error(`\`${name}\` is not on PATH. ${installHint}`);
  return path;
}

export async function findFreePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

/** Creates a temporary directory. `remove()`, or else process exit, calls `beforeRemove` and deletes it. */
export function createScratchDirectory(name, beforeRemove = () => {}) {
  const directory = mkdtempSync(join(tmpdir(), `coderun-${name}-`));
  function remove() {
    process.off('exit', remove);
    beforeRemove();
    rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
  }
  process.on('exit', remove);
  return { directory, remove };
}
