import { assertSuccess, createBenchAgent } from '../../implementations/product.mjs';

const { run } = await import(process.env.BENCH_PRODUCT);

function buildAgent(spec, endpoint) {
  const {
    name,
    model,
    tools = [],
    subagents,
    handoff,
    toolGuardrail,
    textGuardrails,
    approveCall,
    outputSchema,
  } = spec;
  const settings = { name, outputSchema };
  if (subagents) {
    settings.subagents = subagents.map((subagent) => buildAgent(subagent, endpoint));
    // The peers execute the tool calls of one response concurrently by default.
    settings.parallelTools = true;
  }
  if (handoff) settings.handoffs = [buildAgent(handoff, endpoint)];
  if (toolGuardrail) settings.toolGuardrails = [toolGuardrail];
  if (textGuardrails) {
    settings.inputGuardrails = textGuardrails;
    settings.outputGuardrails = textGuardrails;
  }
  if (approveCall) {
    settings.needsApproval = true;
    settings.permissionHandler = approveCall;
  }
  return createBenchAgent({ ...endpoint, model, tools }, settings);
}

const toMessages = ({ prompt, toolCall: { id, name, args }, toolOutput, response }) => [
  { role: 'user', content: prompt },
  { role: 'assistant', tool_calls: [{ id, type: 'function', function: { name, arguments: JSON.stringify(args) } }] },
  { role: 'tool', tool_call_id: id, content: toolOutput },
  { role: 'assistant', content: response },
];

async function readWithListener(agent, options, { onText }) {
  function onEvent(event) {
    if (event.type === 'stream') onText(event.chunk);
  }
  const result = await agent.run('Go.', { ...options, onEvent });
  return assertSuccess(result).content;
}

async function readAgentStream(agent, options, { onText }) {
  const stream = agent.stream('Go.', options);
  for await (const event of stream) if (event.type === 'stream') onText(event.chunk);
  return assertSuccess(await stream.result).content;
}

async function readRunStream(agent, options, { onText }) {
  const streamedRun = await run(agent, 'Go.', { ...options, stream: true });
  for await (const event of streamedRun.toStream()) if (event.type === 'stream') onText(event.chunk);
  const result = await streamedRun.result;
  return result.finalOutput;
}

async function readStructuredOutput(agent, options) {
  const result = await agent.run('Go.', options);
  return assertSuccess(result).structuredOutput;
}

async function readPartialOutput(agent, options, { onPartial }) {
  function onEvent(event) {
    if (event.type === 'partial_output') onPartial(event.output);
  }
  const result = await agent.run('Go.', { ...options, onEvent });
  return assertSuccess(result).structuredOutput;
}

const READERS_BY_MODE = {
  listener: readWithListener,
  stream: readAgentStream,
  toStream: readRunStream,
  result: readStructuredOutput,
  partial: readPartialOutput,
};

export function prepareAgent(spec, endpoint) {
  const agent = buildAgent(spec, endpoint);
  const options = { history: spec.history?.flatMap(toMessages), images: spec.images };
  const readOutput = READERS_BY_MODE[spec.readMode ?? 'listener'];
  return (listeners) => readOutput(agent, options, listeners);
}
