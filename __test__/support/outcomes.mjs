// Runs agents in a known environment, and reduces their results to the fields that tests compare.
// Importing this module removes provider and proxy variables from `process.env`.
import { createAgent } from 'coderun-agent';
import { filterByType } from './objects.mjs';

const PROVIDER_VARIABLE =
  /_(API_KEY|BASE_URL|ENDPOINT|API_VERSION)$|^OLLAMA_HOST$|^(https?|all|no)_proxy$|^NODE_EXTRA_CA_CERTS$/i;
for (const name of Object.keys(process.env)) {
  if (PROVIDER_VARIABLE.test(name)) delete process.env[name];
}

/** Creates an agent while `variables` are set in `process.env`. `maxRetries` defaults to 0. */
export function createAgentWithEnv(variables, config) {
  Object.assign(process.env, variables);
  try {
    return createAgent({ maxRetries: 0, ...config });
  } finally {
    for (const name of Object.keys(variables)) delete process.env[name];
  }
}

/** Runs a new agent once, with no event listener. `maxRetries` defaults to 0. */
export const runOnce = (config, options) => createAgentWithEnv({}, config).run('Hi', options);

/** Calls `runOnce` with a listener. `getEvents(type)` returns the events of one type. */
export async function runWithEvents(config, options) {
  const events = [];
  const result = await runOnce(config, { ...options, onEvent: (event) => events.push(event) });
  return { result, events, getEvents: (type) => filterByType(events, type) };
}

/** Returns `{ content }` for a successful run, or `{ code }` for a failed one. */
export const getOutcome = (result) => (result.success ? { content: result.content } : { code: result.cause.code });

/** Creates a suite with one tool, `act`, which appends each call's arguments to `executedCalls`. */
export function createSpySuite(output = 'acted') {
  const executedCalls = [];
  const suite = {
    getDefinitions: () => [{ name: 'act', parameters: { type: 'object' } }],
    executeTool(_name, args) {
      executedCalls.push(args);
      return output;
    },
  };
  return { executedCalls, tools: [suite] };
}
