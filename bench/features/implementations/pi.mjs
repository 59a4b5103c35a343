import { prepareAgent as prepareBaseAgent } from '../../implementations/pi.mjs';

const toTextContent = (text) => [{ type: 'text', text }];
const toImageContent = (bytes) => ({ type: 'image', data: bytes.toBase64(), mimeType: 'image/jpeg' });
const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: 0 };
const usage = { input: 100, output: 20, cacheRead: 0, cacheWrite: 0, totalTokens: 120, cost };

function toMessages({ prompt, toolCall: { id, name, args }, toolOutput, response }, model) {
  const assistantFields = {
    role: 'assistant',
    api: 'openai-completions',
    provider: 'scripted',
    model,
    usage,
    timestamp: 0,
  };
  return [
    { role: 'user', content: prompt, timestamp: 0 },
    { ...assistantFields, content: [{ type: 'toolCall', id, name, arguments: args }], stopReason: 'toolUse' },
    {
      role: 'toolResult',
      toolCallId: id,
      toolName: name,
      content: toTextContent(toolOutput),
      isError: false,
      timestamp: 0,
    },
    { ...assistantFields, content: toTextContent(response), stopReason: 'stop' },
  ];
}

/** In pi, a subagent is a tool that prompts another agent. */
function createSubagentTool(spec, endpoint) {
  const runSubagent = prepareAgent(spec, endpoint);
  return {
    name: `delegate_to_${spec.name}`,
    description: 'Hand a task to a helper.',
    parameters: { type: 'object', properties: { task: { type: 'string' } }, required: ['task'] },
    execute: () => runSubagent({ onText() {} }),
  };
}

export function prepareAgent(spec, endpoint) {
  const { model, tools = [], subagents = [], history, images } = spec;
  // pi implements both guardrails and approval with the `beforeToolCall` hook.
  const checkCall = spec.toolGuardrail ?? spec.approveCall;
  async function authorizeCall({ args }) {
    const isAllowed = await checkCall(args);
    return isAllowed ? undefined : { block: true };
  }
  const runAgent = prepareBaseAgent({
    ...endpoint,
    model,
    tools: [...tools, ...subagents.map((subagent) => createSubagentTool(subagent, endpoint))],
    history: history?.flatMap((exchange) => toMessages(exchange, model)),
    getImages: () => images?.map(toImageContent),
    beforeToolCall: checkCall ? authorizeCall : undefined,
  });
  return ({ onText }) => runAgent(onText);
}
