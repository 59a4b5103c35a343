// Runs benchmark suites: node bench/run.mjs [suite…] [options]. See --help.
// A suite is a module in suites/ that exports `help`, `options` (in parseArgs format) and `runSuite(values, harness)`.
import { readdirSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { createHarness, help as commonHelp, options as commonOptions } from './lib/harness.mjs';

const suites = new Map();
for (const file of readdirSync(new URL('suites', import.meta.url)).sort()) {
  if (file.endsWith('.mjs')) suites.set(file.slice(0, -'.mjs'.length), await import(`./suites/${file}`));
}

async function main() {
  const options = { help: { type: 'boolean', short: 'h' }, ...commonOptions };
  for (const suite of suites.values()) Object.assign(options, suite.options);
  const { values, positionals } = parseArgs({ allowPositionals: true, options });
  if (values.help) {
    console.log(`Usage: node bench/run.mjs [suite…] [options]\n\n${commonHelp}`);
    for (const [name, suite] of suites) console.log(`\n${name}: ${suite.help}`);
    return;
  }
  const unknownName = positionals.find((name) => !suites.has(name));
  if (unknownName) {
    throw new Error(`Unknown suite "${unknownName}"; expected one of: ${[...suites.keys()].join(', ')}.`);
  }

  const harness = createHarness(values);
  // Errors are caught per suite, so the remaining suites still run.
  for (const name of positionals.length ? positionals : suites.keys()) {
    await suites.get(name).runSuite(values, harness).catch(reportFailure);
  }
  harness.stopEndpoints();
}

function reportFailure(error) {
  console.error(error.message);
  process.exitCode = 1;
}

await main().catch(reportFailure);
