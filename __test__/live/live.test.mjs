// The model is small and slow, so these tests check protocol handling, not output quality. The tool tests share one
// prompt, so that they hit the server's prompt cache.
import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { createAgent, tool } from 'coderun-agent';

const { CODERUN_LIVE_URL: serverUrl, CODERUN_LIVE_MODEL: model } = process.env;
const skip = !serverUrl && 'needs a model server: use `npm run test:live`';

const BASE_PATHS = { 'openai-compatible': '/v1', anthropic: '', 'openai-responses': '/v1' };
const PROMPT = 'What is the weather in Paris?';
const FORECAST = 'Sunny, 21 degrees.';

function createLiveAgent(provider, options) {
  return createAgent({
    provider,
    baseurl: serverUrl + BASE_PATHS[provider],
    model,
    instructions: 'You are a helpful assistant.',
    temperature: 0,
    maxTokens: 96,
    // A retry would mask a request that the server could not handle.
    maxRetries: 0,
    timeoutMs: 300_000,
    ...options,
  });
}

/** Creates an agent whose only tool needs approval. `steps` records approval requests and executions, in order. */
function createWeatherAgent(provider, { approve }) {
  const steps = [];
  const getWeather = tool({
    name: 'get_weather',
    description: 'Get the weather for a city',
    parameters: { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] },
    needsApproval: true,
    execute(args) {
      steps.push({ step: 'executed', args });
      return FORECAST;
    },
  });
  const agent = createLiveAgent(provider, {
    tools: [getWeather],
    maxIterations: 2,
    permissionHandler(name, args, id) {
      steps.push({ step: 'approval_requested', name, args, id });
      return approve;
    },
  });
  return { agent, steps };
}

const formatResult = ({ status, error, history }) => JSON.stringify({ status, error, history }, null, 2);
const findToolMessage = (result, id) => result.history.find((message) => message.tool_call_id === id);

for (const provider of Object.keys(BASE_PATHS)) {
  describe(provider, { skip }, () => {
    it('streams a tool call, runs it once approved, and uses its result in the output', async () => {
      const { agent, steps } = createWeatherAgent(provider, { approve: true });
      const stream = agent.stream(PROMPT);
      const events = await Array.fromAsync(stream);
      const result = await stream.result;

      assert.equal(result.status, 'completed', formatResult(result));
      assert.equal(result.toolCalls.length, 1, formatResult(result));
      const [{ id, name, args, output }] = result.toolCalls;
      assert.equal(name, 'get_weather');
      assert.match(args.city, /paris/i);
      assert.equal(output.success, true);
      assert.deepEqual(steps, [
        { step: 'approval_requested', name, args, id },
        { step: 'executed', args },
      ]);
      assert.equal(findToolMessage(result, id).content, FORECAST);
      // These values occur only in the tool result, so a match shows that the model received it.
      assert.match(result.content, /sunny|21/i);

      const eventTypes = events.map((event) => event.type);
      assert.equal(events.find((event) => event.type === 'tool_call')?.id, id);
      assert.equal(events.find((event) => event.type === 'tool_result')?.id, id);
      assert.equal(eventTypes.at(-1), 'done');
      // Text that precedes the tool call is not part of `result.content`.
      const streamEvents = events.slice(eventTypes.indexOf('tool_result')).filter((event) => event.type === 'stream');
      assert.ok(streamEvents.length > 1, `Expected more than 1 stream event; received ${streamEvents.length}.`);
      assert.equal(streamEvents.map((event) => event.chunk).join(''), result.content);

      const { prompt_tokens, completion_tokens, total_tokens } = result.usage;
      assert.ok(prompt_tokens > 0 && completion_tokens > 0, JSON.stringify(result.usage));
      assert.equal(total_tokens, prompt_tokens + completion_tokens);
    });

    it('does not run a denied tool, and reports the denial to the model', async () => {
      const { agent, steps } = createWeatherAgent(provider, { approve: false });
      const result = await agent.run(PROMPT);

      // The model may repeat the call instead of responding with text. In both cases the server accepted the denial.
      assert.ok(['completed', 'max_iterations_reached'].includes(result.status), formatResult(result));
      assert.equal(result.iterations, 2, formatResult(result));
      assert.deepEqual(new Set(steps.map(({ step }) => step)), new Set(['approval_requested']));
      const [{ id, output }] = result.toolCalls;
      assert.equal(output.success, false);
      assert.match(findToolMessage(result, id).content, /denied/i);
    });

    it('returns output that matches outputSchema', async () => {
      const agent = createLiveAgent(provider, {
        outputSchema: {
          type: 'object',
          properties: { name: { type: 'string' }, age: { type: 'integer' } },
          required: ['name', 'age'],
          additionalProperties: false,
        },
      });
      const result = await agent.run('Extract the person as JSON: Ada is 36 years old.');

      assert.equal(result.status, 'completed', formatResult(result));
      const { name, age, ...extraProperties } = result.structuredOutput;
      assert.equal(typeof name, 'string');
      assert.ok(Number.isInteger(age));
      assert.deepEqual(extraProperties, {});
    });
  });
}
