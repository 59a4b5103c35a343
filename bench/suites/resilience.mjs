import { mkdtempDisposableSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { installPeers, resolveBenchPath, resolveProductEntry } from '../lib/environment.mjs';
import { printTable, reportMissedTargets, spawnServer, validateChoice } from '../lib/harness.mjs';
import { scenarios } from '../resilience/scenarios.mjs';
import { buildExecutable, expandWorkload } from './rust.mjs';

const PRODUCT_IMPLEMENTATIONS = ['product', 'durable', 'coderun-core'];
const NODE_PEERS = ['ai-sdk', 'openai-agents', 'pi', 'langchain'];
const RUST_IMPLEMENTATIONS = ['coderun-core', 'rig'];
const IMPLEMENTATIONS = [...PRODUCT_IMPLEMENTATIONS, ...NODE_PEERS, 'rig'];

export const help = `completed runs and billed tokens when the provider resets streams or limits requests or tokens
  "product" is agent.run, "durable" is createRuntime on a SQLite file, and "coderun-core" is the Rust API.
  It takes one sample, and builds bench/rust in release mode. The target is that all of our runs complete.
  --implementations <names>  some of ${IMPLEMENTATIONS.join()}
  --scenarios <names>        some of ${Object.keys(scenarios).join()}
  --rust-executable <path>   an existing build of bench/rust to use instead
  --check                    exit 1 if the target is missed`;

export const options = {
  implementations: { type: 'string', default: IMPLEMENTATIONS.join() },
  scenarios: { type: 'string', default: Object.keys(scenarios).join() },
  'rust-executable': { type: 'string' },
  check: { type: 'boolean' },
};

function parseChoices(values, optionName, choices) {
  return values[optionName].split(',').map((name) => validateChoice(name, choices, optionName));
}

/** Measures `implementation` on the scenario `name`, against a provider process of its own. Returns a table row. */
async function measureScenario(name, implementation, { values, harness, rustExecutable }) {
  const { faults, ...scenario } = scenarios[name];
  using directory = mkdtempDisposableSync(join(tmpdir(), 'coderun-resilience-'));
  const workload = {
    ...expandWorkload(scenario),
    allowsFailures: true,
    entry: resolveProductEntry(values.product),
    directory: directory.path,
  };
  const command = RUST_IMPLEMENTATIONS.includes(implementation)
    ? { executable: rustExecutable }
    : { nodeArgs: [resolveBenchPath('resilience/measure.mjs')] };

  using cleanup = new DisposableStack();
  const { port, stopServer } = await spawnServer(values.node, 'resilience/provider.mjs', [JSON.stringify(faults)]);
  cleanup.defer(stopServer);
  const origin = `http://127.0.0.1:${port}`;
  const { completedCount, toolCallCount } = await harness.measureJob({ implementation, workload, origin, ...command });
  const counters = await (await fetch(`${origin}/counters`)).json();

  const expectedCallCount = workload.runCount * workload.expected.calls;
  if (completedCount === workload.runCount && toolCallCount !== expectedCallCount) {
    throw new Error(`${implementation} made ${toolCallCount} tool calls in "${name}"; expected ${expectedCallCount}.`);
  }
  return {
    'completed %': (100 * completedCount) / workload.runCount,
    'accepted %': (100 * counters.acceptedCount) / counters.requestCount,
    ...(faults.limit ? { 'utilization %': 100 * counters.utilization } : { resets: counters.resetCount }),
    'tokens per completed run': completedCount > 0 ? counters.billedTokens / completedCount : null,
  };
}

export async function runSuite(values, harness) {
  const implementations = parseChoices(values, 'implementations', IMPLEMENTATIONS);
  const scenarioNames = parseChoices(values, 'scenarios', Object.keys(scenarios));
  if (implementations.some((name) => NODE_PEERS.includes(name))) installPeers();
  const needsRust = implementations.some((name) => RUST_IMPLEMENTATIONS.includes(name));
  const rustExecutable = needsRust ? resolve(values['rust-executable'] ?? buildExecutable()) : undefined;

  const context = { values, harness, rustExecutable };
  const tables = Object.fromEntries(scenarioNames.map((name) => [name, {}]));
  const missedTargets = [];
  for (const implementation of implementations) {
    // The scenarios run concurrently, since they mostly wait for their providers.
    const rows = await Promise.all(scenarioNames.map((name) => measureScenario(name, implementation, context)));
    for (const [index, name] of scenarioNames.entries()) {
      tables[name][implementation] = rows[index];
      if (PRODUCT_IMPLEMENTATIONS.includes(implementation) && rows[index]['completed %'] < 100) {
        missedTargets.push(`${implementation} on ${name}`);
      }
    }
  }
  for (const [name, table] of Object.entries(tables)) {
    printTable(`resilience, ${name}: ${scenarios[name].runs} runs of "${scenarios[name].script}"`, table, 0);
  }
  reportMissedTargets(values, missedTargets);
}
