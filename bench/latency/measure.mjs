// Measures delta delivery latency. Each delta's text is its send timestamp on the system-wide monotonic clock.
import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import { parseScript } from '../endpoint/script.mjs';

const { implementation, protocol, baseUrl, script, streamCount } = JSON.parse(process.argv[2]);
const { prepareAgent } = await import(`../implementations/${implementation}.mjs`);
const { tokens: deltaCount, gap: intervalMs } = parseScript(script);
const prepareScriptedAgent = (model) => prepareAgent({ protocol, baseUrl, model, tools: [] });

const runWarmUp = prepareScriptedAgent('turns=0,tokens=20,gap=1');
await Promise.all(Array.from({ length: streamCount }, () => runWarmUp(() => {})));

const runAgent = prepareScriptedAgent(script);
const latenciesMs = [];
function recordLatency(timestamp) {
  latenciesMs.push(Number(process.hrtime.bigint() - BigInt(timestamp)) / 1e6);
}

// Start times are staggered across one interval, because production streams are not synchronized.
async function runStream(streamIndex) {
  await delay((streamIndex * intervalMs) / streamCount);
  await runAgent(recordLatency);
}
await Promise.all(Array.from({ length: streamCount }, (_, streamIndex) => runStream(streamIndex)));

latenciesMs.sort((a, b) => a - b);
assert.equal(latenciesMs.length, streamCount * deltaCount);
assert.ok(
  latenciesMs[0] > 0,
  `Minimum latency is ${latenciesMs[0]} ms: the endpoint uses a different monotonic clock.`,
);
const getQuantile = (fraction) => latenciesMs[Math.ceil(latenciesMs.length * fraction) - 1];
console.log(JSON.stringify({ medianMs: getQuantile(0.5), p99Ms: getQuantile(0.99), maxMs: getQuantile(1) }));
process.exit();
