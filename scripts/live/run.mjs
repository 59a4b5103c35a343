// Runs __test__/live against a real model on real servers: node scripts/live/run.mjs [llama|ollama]
// The servers and the model are cached in $CODERUN_LIVE_DIR, by default ~/.cache/coderun-agent/live.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { createCleanEnv, runProcess } from './processes.mjs';
import { MODEL, SERVERS } from './servers.mjs';

const testDirectory = fileURLToPath(new URL('../../__test__/live', import.meta.url));

function runTests(url) {
  const files = readdirSync(testDirectory)
    .filter((name) => name.endsWith('.test.mjs'))
    .map((name) => join(testDirectory, name));
  // One file at a time, because the server handles one request at a time.
  return runProcess(process.execPath, ['--test', '--test-concurrency=1', '--test-reporter=spec', ...files], {
    env: createCleanEnv({ CODERUN_LIVE_URL: url, CODERUN_LIVE_MODEL: MODEL }),
  });
}

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(SERVERS);
if (!names.every((name) => Object.hasOwn(SERVERS, name))) {
  console.error(`Usage: node scripts/live/run.mjs [${Object.keys(SERVERS).join('|')}]`);
  process.exit(2);
}

for (const name of names) {
  try {
    await SERVERS[name](runTests);
    console.log(`${name}: passed`);
  } catch (error) {
    console.error(`${name}: ${error.message}`);
    process.exitCode = 1;
  }
}
