// Runs the `coderun-agent` bin that package.json declares.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';

export const MANIFEST = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8'));
export const CLI_PATH = fileURLToPath(new URL(`../../${MANIFEST.bin['coderun-agent']}`, import.meta.url));

const spawnCli = (args) => spawn(CLI_PATH, args, { env: { PATH: dirname(process.execPath) }, timeout: 300_000 });

export async function runCli(...args) {
  const child = spawnCli(args);
  const [stdout, stderr, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'exit')]);
  return { stdout, stderr, code };
}

/** Starts `coderun-agent console` and resolves once it has printed its URL. It is killed when test `t` ends. */
export async function startConsole(t, database, { tenantId, userId }, ...extraArgs) {
  const child = spawnCli(['console', database, '--tenant', tenantId, '--user', userId, ...extraArgs]);
  const exited = once(child, 'exit');
  function stop(signal) {
    child.kill(signal);
    return exited;
  }
  t.after(() => stop('SIGKILL'));
  const failure = text(child.stderr).then((stderr) => {
    throw new Error(`The console exited before printing its URL. stderr: ${stderr}`);
  });
  const [output] = await Promise.race([once(child.stdout, 'data'), failure]);
  return { url: String(output).match(/http:\S+/)[0], stop };
}
