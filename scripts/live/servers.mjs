import { closeSync, mkdirSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join, relative } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { findFreePort } from '../services/local.mjs';
import { createCleanEnv, runProcess, startProcess } from './processes.mjs';
import { cacheDirectory, ensureModel, ensureProgram, getAssetPath } from './setup.mjs';

export const MODEL = 'smollm2';

const HOST = '127.0.0.1';
const CONTEXT_TOKENS = '2048';
const START_TIMEOUT_MS = 120_000;
// Inference threads wait for each other, so using every core of a busy machine is slower than using half.
const THREADS = String(Math.min(8, Math.ceil(availableParallelism() / 2)));

export const SERVERS = {
  async llama(callback) {
    const command = await ensureProgram('llama-server', 'llama.cpp');
    const gguf = await ensureModel();
    const port = String(await findFreePort());
    const args = [
      ['--model', gguf, '--alias', MODEL],
      // The model's own template silently omits tools.
      ['--jinja', '--chat-template-file', getAssetPath('smollm2-tools.jinja')],
      ['--offline', '--host', HOST, '--port', port],
      ['--ctx-size', CONTEXT_TOKENS, '--parallel', '1', '--threads', THREADS],
    ].flat();
    const env = createCleanEnv({ OMP_NUM_THREADS: THREADS, MKL_NUM_THREADS: THREADS });
    return runWithServer({ name: 'llama', command, args, env, port, healthPath: '/health' }, callback);
  },

  async ollama(callback) {
    const command = await ensureProgram('ollama', 'ollama');
    const gguf = await ensureModel();
    const port = String(await findFreePort());
    // A separate HOME isolates Ollama from the user's models, settings and account key.
    const home = join(cacheDirectory, 'ollama-home');
    mkdirSync(home, { recursive: true });
    const env = createCleanEnv({
      HOME: home,
      OLLAMA_HOST: `${HOST}:${port}`,
      OLLAMA_NO_CLOUD: '1',
      OLLAMA_CONTEXT_LENGTH: CONTEXT_TOKENS,
    });
    const modelfile = join(home, 'Modelfile');
    const template = readFileSync(getAssetPath('Modelfile'), 'utf8');
    writeFileSync(modelfile, `FROM ${relative(home, gguf)}\nPARAMETER num_thread ${THREADS}\n${template}`);
    const server = { name: 'ollama', command, args: ['serve'], env, port, healthPath: '/api/version' };
    return runWithServer(server, async (url, log) => {
      await runProcess(command, ['create', MODEL, '--file', modelfile], { env, output: log });
      return callback(url);
    });
  },
};

/** Calls `callback` with the server's URL once it is ready, and stops the server when `callback` settles. */
async function runWithServer({ name, command, args, env, port, healthPath }, callback) {
  const url = `http://${HOST}:${port}`;
  const logPath = join(cacheDirectory, `${name}.log`);
  console.log(`Starting ${name} at ${url}; its log is ${logPath}`);
  const log = openSync(logPath, 'w');
  const server = startProcess(command, args, { env, output: log });
  try {
    const deadline = Date.now() + START_TIMEOUT_MS;
    while (!(await isHealthy(url + healthPath))) {
      if (!server.isRunning()) throw new Error(`${name} stopped (${(await server.exited).reason}). See ${logPath}.`);
      if (Date.now() > deadline)
        throw new Error(`${name} was not ready within ${START_TIMEOUT_MS} ms. See ${logPath}.`);
      await sleep(200);
    }
    return await callback(url, log);
  } finally {
    await server.stop();
    closeSync(log);
  }
}

async function isHealthy(url) {
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(2000) });
    await response.arrayBuffer();
    return response.ok;
  } catch {
    return false;
  }
}
