import { Agent, handoff, OpenAIProvider, Runner, setTracingDisabled, tool } from '@openai/agents';

setTracingDisabled(true);

function buildAgent({ name = 'bench', model, tools = [], handoff: nextSpec, textGuardrails = [], outputSchema }) {
  const guardrails = textGuardrails.map((checkText, i) => ({
    name: `check_${i}`,
    // As in the product, input guardrails complete before the model request.
    runInParallel: false,
    execute: async ({ input, agentOutput }) => ({ tripwireTriggered: !(await checkText(agentOutput ?? input)) }),
  }));
  return new Agent({
    name,
    instructions: 'Answer briefly.',
    model,
    tools: tools.map((spec) => tool(spec)),
    handoffs: nextSpec ? [handoff(buildAgent(nextSpec), { toolNameOverride: `handoff_to_${nextSpec.name}` })] : [],
    inputGuardrails: guardrails,
    outputGuardrails: guardrails,
    outputType: outputSchema,
  });
}

const runners = new Map();

/** Caches the `Runner`, because the SDK recommends one instance per application. */
function getRunner(baseURL) {
  return runners.getOrInsertComputed(baseURL, () => {
    const modelProvider = new OpenAIProvider({ baseURL, apiKey: 'none', useResponses: false });
    return new Runner({ modelProvider, tracingDisabled: true });
  });
}

export function prepareAgent(spec, { baseUrl }) {
  const agent = buildAgent(spec);
  const runner = getRunner(baseUrl);
  return async ({ onText }) => {
    const result = await runner.run(agent, 'Go.', { stream: true, maxTurns: 1000 });
    for await (const event of result) {
      if (event.type === 'raw_model_stream_event' && event.data.type === 'output_text_delta') onText(event.data.delta);
    }
    await result.completed;
    return result.finalOutput;
  };
}
