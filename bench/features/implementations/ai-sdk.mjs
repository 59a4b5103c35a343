import { createOpenAICompatible } from '@ai-sdk/openai-compatible';
import { jsonSchema, Output, stepCountIs, streamText, tool } from 'ai';
import { z } from 'zod';

const TASK_SCHEMA = z.object({ task: z.string() });

// The AI SDK validates arguments against Zod schemas, but not against plain JSON Schema.
function toToolEntry({ name, description, parameters, execute }) {
  const inputSchema = parameters instanceof z.ZodType ? parameters : jsonSchema(parameters);
  return [name, tool({ description, inputSchema, execute })];
}

/** In the AI SDK, a subagent is a tool that calls another agent. */
function createSubagentTool(spec, endpoint) {
  const settings = buildSettings(spec, endpoint);
  return {
    name: `delegate_to_${spec.name}`,
    description: 'Hand a task to a helper.',
    parameters: TASK_SCHEMA,
    execute: ({ task }) => streamText({ ...settings, prompt: task }).text,
  };
}

function buildSettings({ model, tools = [], subagents = [], toolGuardrail, approveCall, outputSchema }, endpoint) {
  const provider = createOpenAICompatible({
    name: 'scripted',
    baseURL: endpoint.baseUrl,
    apiKey: 'none',
    includeUsage: true,
    supportsStructuredOutputs: true,
  });
  // The `toolApproval` callback is the SDK's fastest approval path; user approval needs a second `streamText` call.
  const checkCall = approveCall ?? toolGuardrail;
  const allowedStatus = approveCall ? 'approved' : 'not-applicable';
  async function authorizeCall({ toolCall }) {
    const isAllowed = await checkCall(toolCall.input);
    return isAllowed ? allowedStatus : 'denied';
  }
  const subagentTools = subagents.map((subagent) => createSubagentTool(subagent, endpoint));
  return {
    model: provider(model),
    system: 'Answer briefly.',
    stopWhen: stepCountIs(1000),
    tools: Object.fromEntries([...tools, ...subagentTools].map(toToolEntry)),
    toolApproval: checkCall ? authorizeCall : undefined,
    output: outputSchema && Output.object({ schema: outputSchema }),
  };
}

function toMessages({ prompt, toolCall, toolOutput, response }) {
  const callFields = { toolCallId: toolCall.id, toolName: toolCall.name };
  return [
    { role: 'user', content: prompt },
    { role: 'assistant', content: [{ type: 'tool-call', ...callFields, input: toolCall.args }] },
    { role: 'tool', content: [{ type: 'tool-result', ...callFields, output: { type: 'text', value: toolOutput } }] },
    { role: 'assistant', content: response },
  ];
}

export function prepareAgent(spec, endpoint) {
  const { history = [], images = [], readMode } = spec;
  const fileParts = images.map((data) => ({ type: 'file', mediaType: 'image/jpeg', data }));
  const userMessage = { role: 'user', content: [{ type: 'text', text: 'Go.' }, ...fileParts] };
  const settings = { ...buildSettings(spec, endpoint), messages: [...history.flatMap(toMessages), userMessage] };
  return async ({ onText, onPartial }) => {
    const result = streamText(settings);
    if (readMode === 'partial') {
      for await (const output of result.partialOutputStream) onPartial(output);
    }
    if (spec.outputSchema) return result.output;
    for await (const text of result.textStream) onText(text);
    return result.text;
  };
}
