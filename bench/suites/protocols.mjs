import { protocols } from '../endpoint/protocols.mjs';
import { parseScript } from '../endpoint/script.mjs';
import { mapValues, parsePositiveInteger, printTable } from '../lib/harness.mjs';

const BASELINE_PROTOCOL = 'openai-compatible';
const CPU_TARGET = 1.5;

export const help = `this package's CPU time for long streamed responses, over each wire protocol
  The target is at most ${CPU_TARGET}x the cost of Chat Completions for the same number of bytes.
  --tokens <n>        deltas in a response (4000)
  --answers <n>       responses in a sample (50)
  --check             exit 1 if a protocol misses the target`;

export const options = {
  tokens: { type: 'string', default: '4000' },
  answers: { type: 'string', default: '50' },
  check: { type: 'boolean' },
};

function countResponseBytes(protocol, script) {
  return Buffer.byteLength(protocol.encodeTextResponse(parseScript(script)).join(''));
}

/**
 * Returns one script per protocol, padded so that all responses have the same byte size. Chat Completions is padded
 * too, because Gemini's envelope is larger than a complete Chat Completions event.
 */
function createEqualSizeScripts(script, tokenCount) {
  const sizes = mapValues(protocols, (protocol) => countResponseBytes(protocol, script));
  const maxSize = Math.max(...Object.values(sizes));
  return mapValues(protocols, (protocol, name) => {
    const paddedSize = countResponseBytes(protocol, `${script},pad=${tokenCount}`);
    // Greater than 1 if the protocol's terminal events repeat the output text.
    const bytesPerCharacter = (paddedSize - sizes[name]) / tokenCount;
    return `${script},pad=${Math.round((maxSize - sizes[name]) / bytesPerCharacter)}`;
  });
}

export async function runSuite(values, harness) {
  const tokenCount = parsePositiveInteger(values, 'tokens');
  const runCount = parsePositiveInteger(values, 'answers');
  const unpaddedScript = `turns=0,tokens=${tokenCount},envelope=full`;
  const variants = {
    'the same text': mapValues(protocols, () => unpaddedScript),
    'the same bytes an event': createEqualSizeScripts(unpaddedScript, tokenCount),
  };

  for (const [variant, scripts] of Object.entries(variants)) {
    const jobs = mapValues(scripts, (script, protocol) => ({
      implementation: 'product',
      protocol,
      workload: { script, runs: runCount, per: 'token', warmUpScript: 'turns=0,tokens=300,envelope=full' },
    }));
    const metrics = await harness.compareJobs(jobs);
    const rows = mapValues(metrics, ({ cpuUs }, name) => {
      const bytesPerToken = countResponseBytes(protocols[name], scripts[name]) / tokenCount;
      return { bytesPerToken, usPerToken: cpuUs, nsPerByte: (cpuUs * 1000) / bytesPerToken };
    });
    const table = mapValues(rows, (row) => ({
      ...row,
      vsChatPerToken: row.usPerToken / rows[BASELINE_PROTOCOL].usPerToken,
      vsChatPerByte: row.nsPerByte / rows[BASELINE_PROTOCOL].nsPerByte,
    }));
    printTable(`protocols, with ${variant}: CPU time of all threads`, table, 2);

    const slowProtocols = Object.keys(table).filter((name) => table[name].vsChatPerByte > CPU_TARGET);
    console.log(`over ${CPU_TARGET}x Chat Completions for the same bytes: ${slowProtocols.join(', ') || 'none'}`);
    if (values.check && slowProtocols.length) process.exitCode = 1;
  }
}
