// Run scenarios, each of which asserts its outcome. `weight` is the scenario's frequency per 1,000 runs.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { generateOutputTokens, parseScript } from '../endpoint/script.mjs';
import { assertSuccess, createBenchAgent } from '../implementations/product.mjs';
import { createToolOutput, toolSpecs } from '../lib/tools.mjs';

const { allow, createRuntime, run, runCommand } = await import(process.env.BENCH_PRODUCT);

const DEFAULT_SCRIPT = 'turns=1,tokens=20';
// Streams for 20 s, so the response is still in progress when the caller aborts.
const SLOW_SCRIPT = 'turns=0,tokens=10000,gap=2';
// Exceeds the event buffer of a stream that is not being read.
const LONG_SCRIPT = 'turns=0,tokens=10000';
const EXPECTED_OUTPUT = generateOutputTokens(parseScript(DEFAULT_SCRIPT)).join('');
const TOOL_OUTPUT = createToolOutput();

function assertExpectedOutput(result) {
  assert.equal(assertSuccess(result).content, EXPECTED_OUTPUT);
}

function createOutcomeScenarios(createScriptedAgent) {
  const defaultAgent = createScriptedAgent(DEFAULT_SCRIPT);
  // The endpoint responds with HTTP 400 to the request after the tool call.
  const providerErrorAgent = createScriptedAgent(`${DEFAULT_SCRIPT},bytes=1000000000`);
  const toolErrorAgent = createScriptedAgent(DEFAULT_SCRIPT, () => Promise.reject(new Error('Injected tool failure.')));
  const slowAgent = createScriptedAgent(SLOW_SCRIPT);
  const policies = { toolPolicy: () => allow('it only reads') };
  // Simulates a service's shutdown signal, which outlives every run.
  const { signal } = new AbortController();

  return {
    finished: {
      weight: 330,
      async runScenario() {
        assertExpectedOutput(await defaultAgent.run('Go.', { signal }));
      },
    },
    streamed: {
      weight: 100,
      async runScenario() {
        let text = '';
        for await (const event of defaultAgent.stream('Go.')) if (event.type === 'stream') text += event.chunk;
        assert.equal(text, EXPECTED_OUTPUT);
      },
    },
    'failed at the provider': {
      weight: 100,
      async runScenario() {
        const result = await providerErrorAgent.run('Go.');
        assert.equal(result.status, 'error');
      },
    },
    'failed in a tool': {
      weight: 100,
      async runScenario() {
        await assert.rejects(run(toolErrorAgent, 'Go.', { policies }), /Injected tool failure/);
      },
    },
    'aborted in an answer': {
      weight: 50,
      async runScenario() {
        const controller = new AbortController();
        function onEvent(event) {
          if (event.type === 'stream') controller.abort();
        }
        const result = await slowAgent.run('Go.', { signal: controller.signal, onEvent });
        assert.equal(result.status, 'aborted');
      },
    },
  };
}

function createCleanupScenarios(createScriptedAgent, trackObject) {
  const slowAgent = createScriptedAgent(SLOW_SCRIPT);
  const longOutputAgent = createScriptedAgent(LONG_SCRIPT);
  // The tool aborts its own run and returns a promise that never settles.
  const pendingToolAgent = createScriptedAgent(DEFAULT_SCRIPT, (_, { context: controller }) => {
    controller.abort();
    return new Promise(() => {});
  });
  return {
    'aborted in a tool': {
      weight: 50,
      async runScenario() {
        const controller = new AbortController();
        const result = await pendingToolAgent.run('Go.', { signal: controller.signal, context: controller });
        assert.equal(result.status, 'aborted');
      },
    },
    'stream left': {
      weight: 100,
      async runScenario() {
        const stream = slowAgent.stream('Go.');
        for await (const event of stream) if (event.type === 'stream') break;
        const result = await stream.result;
        assert.equal(result.status, 'aborted');
      },
    },
    'stream dropped unclosed': {
      weight: 4,
      async runScenario() {
        const iterator = longOutputAgent.stream('Go.', { context: trackObject({}) })[Symbol.asyncIterator]();
        for (;;) {
          const { value: event } = await iterator.next();
          if (event.type === 'stream') return;
        }
      },
    },
    'agent dropped': {
      weight: 155,
      async runScenario() {
        const agent = trackObject(createScriptedAgent(DEFAULT_SCRIPT, () => `${agent.getState()} ${TOOL_OUTPUT}`));
        assertExpectedOutput(await agent.run('Go.'));
      },
    },
  };
}

function createExternalResourceScenarios(runtime, directory) {
  return {
    durable: {
      weight: 10,
      async runScenario() {
        assertExpectedOutput(await runtime.agent.run({ agent: 'Agent', input: 'Go.' }));
      },
    },
    command: {
      weight: 1,
      async runScenario() {
        // The command starts a background process that the runner must terminate.
        const { state, stdout } = await runCommand(['sh', '-c', 'sleep 60 & echo done'], { workspace: directory });
        assert.deepEqual([state, stdout], ['succeeded', 'done\n']);
      },
    },
  };
}

/** `trackObject(object)` registers and returns an object that must be garbage-collected after its run ends. */
export async function createScenarios({ protocol, baseUrl, directory }, trackObject) {
  function createScriptedAgent(model, execute = () => TOOL_OUTPUT) {
    const tools = toolSpecs.map((spec) => ({ ...spec, execute }));
    return createBenchAgent({ protocol, baseUrl, model, tools });
  }
  const runtime = await createRuntime({
    database: join(directory, 'runs.db'),
    principal: { tenantId: 'bench' },
    agents: [createScriptedAgent(DEFAULT_SCRIPT)],
  });
  return {
    ...createOutcomeScenarios(createScriptedAgent),
    ...createCleanupScenarios(createScriptedAgent, trackObject),
    ...createExternalResourceScenarios(runtime, directory),
  };
}
