import { Agent, OpenAIProvider, Runner, setTracingDisabled, tool } from '@openai/agents';

setTracingDisabled(true);

export function prepareAgent({ baseUrl, model, tools }) {
  const modelProvider = new OpenAIProvider({ baseURL: baseUrl, apiKey: 'none', useResponses: false });
  const runner = new Runner({ modelProvider, tracingDisabled: true });
  const agent = new Agent({
    name: 'bench',
    instructions: 'Answer briefly.',
    model,
    tools: tools.map((spec) => tool(spec)),
  });
  return async (onText) => {
    const result = await runner.run(agent, 'Go.', { stream: true, maxTurns: 1000 });
    for await (const event of result) {
      if (event.type === 'raw_model_stream_event' && event.data.type === 'output_text_delta') onText(event.data.delta);
    }
    return result.finalOutput;
  };
}
