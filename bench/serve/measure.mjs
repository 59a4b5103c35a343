// Load generator for one implementation's service. Verifies each response and prints the service's metrics as JSON.
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import http from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createHistogram } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { generateOutputTokens, parseScript } from '../endpoint/script.mjs';

const WARM_UP_CLIENT_COUNT = 20;
const IDLE_POLL_INTERVAL_MS = 2000;

const job = JSON.parse(process.argv[2]);
const expectedOutput = generateOutputTokens(parseScript(job.script)).join('');
const directory = mkdtempSync(join(tmpdir(), 'coderun-bench-'));
const settings = JSON.stringify({ ...job, database: join(directory, 'runs.db') });
const server = fork(new URL('server.mjs', import.meta.url), [settings], { execArgv: ['--expose-gc'] });
server.on('exit', (code, signal) => assert.fail(`The service exited unexpectedly with status ${code ?? signal}.`));
process.on('exit', () => {
  server.kill('SIGKILL');
  rmSync(directory, { recursive: true, force: true });
});
const [port] = await once(server, 'message');

async function getServerUsage(options = {}) {
  server.send(options);
  const [usage] = await once(server, 'message');
  return usage;
}

async function sendChatRequest() {
  const messages = [{ id: randomUUID(), role: 'user', parts: [{ type: 'text', text: 'Go.' }] }];
  const headers = { 'content-type': 'application/json' };
  const request = http.request({ host: '127.0.0.1', port, method: 'POST', path: '/api/chat', headers, agent: false });
  request.end(JSON.stringify({ id: randomUUID(), messages }));
  const [response] = await once(request, 'response');
  assert.equal(response.statusCode, 200);
  return response;
}

const readBody = async (response) => Buffer.concat(await response.toArray());
const fetchChatBody = async () => readBody(await sendChatRequest());

/** Call after the measurement, so that parsing does not compete with the service for CPU time. */
function verifyBody(body) {
  const events = Array.from(body.toString().matchAll(/^data: (\{.*)$/gm), ([, data]) => JSON.parse(data));
  const deltas = events.filter(({ type }) => type === 'text-delta');
  const output = deltas.map(({ delta }) => delta).join('');
  assert.ok(
    output === expectedOutput,
    `The response text (${output.length} characters) differs from the model output (${expectedOutput.length}).`,
  );
  assert.equal(events.at(-1).finishReason, 'stop');
}

const runConcurrently = (count, runTask) => Promise.all(Array.from({ length: count }, runTask));

async function measureStreamingClients() {
  await runConcurrently(Math.min(WARM_UP_CLIENT_COUNT, job.clientCount), fetchChatBody);
  const startUsage = await getServerUsage();
  const startTime = performance.now();
  const chunkIntervals = createHistogram();
  let openCount = 0;
  let peakOpenCount = 0;
  const bodies = await runConcurrently(job.clientCount, async () => {
    const response = await sendChatRequest();
    openCount++;
    peakOpenCount = Math.max(peakOpenCount, openCount);
    const chunks = [];
    let lastChunkTime = performance.now();
    response.on('data', (chunk) => {
      const now = performance.now();
      chunkIntervals.record(Math.max(1, Math.ceil(now - lastChunkTime)));
      chunks.push(chunk);
      lastChunkTime = now;
    });
    await once(response, 'end');
    openCount--;
    return Buffer.concat(chunks);
  });
  const wallMs = performance.now() - startTime;
  const endUsage = await getServerUsage();
  for (const body of bodies) verifyBody(body);
  return {
    cpuMs: endUsage.cpuMs - startUsage.cpuMs,
    mainMs: endUsage.mainMs - startUsage.mainMs,
    wallMs,
    pauseP50Ms: chunkIntervals.percentile(50),
    pauseP99Ms: chunkIntervals.percentile(99),
    openAtOnce: peakOpenCount,
    peakMb: endUsage.peakMb,
  };
}

/** Waits until the service's CPU utilization is at most 1%, then returns its usage after two GC cycles. */
async function getIdleUsage() {
  let previousUsage;
  let currentUsage = await getServerUsage();
  do {
    await sleep(IDLE_POLL_INTERVAL_MS);
    previousUsage = currentUsage;
    currentUsage = await getServerUsage();
  } while (currentUsage.cpuMs - previousUsage.cpuMs > IDLE_POLL_INTERVAL_MS / 100);
  await getServerUsage({ collectGarbage: true });
  return getServerUsage({ collectGarbage: true });
}

/** Measures memory per stalled client. With `job.readsImmediately`, the clients do not stall, which is the baseline. */
async function measureStalledClients() {
  await fetchChatBody();
  const startUsage = await getIdleUsage();
  const responses = await runConcurrently(job.clientCount, sendChatRequest);
  let bodies;
  if (job.readsImmediately) bodies = await Promise.all(responses.map(readBody));
  const endUsage = await getIdleUsage();
  bodies ??= await Promise.all(responses.map(readBody));
  for (const body of bodies) verifyBody(body);
  return {
    heapMb: (endUsage.heapMb - startUsage.heapMb) / job.clientCount,
    rssMb: (endUsage.rssMb - startUsage.rssMb) / job.clientCount,
    peakMb: endUsage.peakMb,
  };
}

const metrics = job.name === 'streaming' ? await measureStreamingClients() : await measureStalledClients();
console.log(JSON.stringify(metrics));
process.exit();
