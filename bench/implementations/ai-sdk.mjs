import { createOpenAICompatible } from '@ai-sdk/openai-compatible';
import { jsonSchema, stepCountIs, streamText, tool } from 'ai';

export function prepareAgent({ baseUrl, model, tools }) {
  const provider = createOpenAICompatible({ name: 'scripted', baseURL: baseUrl, apiKey: 'none', includeUsage: true });
  const settings = {
    model: provider(model),
    system: 'Answer briefly.',
    prompt: 'Go.',
    stopWhen: stepCountIs(1000),
    tools: Object.fromEntries(
      tools.map((spec) => [
        spec.name,
        tool({ description: spec.description, inputSchema: jsonSchema(spec.parameters), execute: spec.execute }),
      ]),
    ),
  };
  return async (onText) => {
    const result = streamText(settings);
    for await (const text of result.textStream) onText(text);
    return result.text;
  };
}
