import { createToolArguments, generateOutputTokens, parseScript, splitIntoDeltas } from './script.mjs';

export const basePath = '/v1';
export const route = /^\/v1\/chat\/completions$/;

function encodeEvent(choices, extraFields) {
  const chunk = {
    id: 'chatcmpl-9f3a1c7e5b2d4a60b8e1',
    object: 'chat.completion.chunk',
    created: 1767225600,
    model: 'scripted',
    system_fingerprint: 'fp_4c2d9e7a10',
    choices,
    ...extraFields,
  };
  return `data: ${JSON.stringify(chunk)}\n\n`;
}

function createChoices(delta, finishReason = null) {
  return [{ index: 0, delta, logprobs: null, finish_reason: finishReason }];
}

const encodeDelta = (delta, extraFields) => encodeEvent(createChoices(delta), extraFields);

function encodeTerminalEvents(finishReason, extraFields) {
  const usage = { prompt_tokens: 100, completion_tokens: 20, total_tokens: 120 };
  const finishEvent = encodeEvent(createChoices({}, finishReason), extraFields);
  const usageEvent = encodeEvent([], { ...extraFields, usage });
  return `${finishEvent}${usageEvent}data: [DONE]\n\n`;
}

const createOpenAiFields = (eventIndex) => ({
  id: 'chatcmpl-Bq7Lm2Vt8Kc4Rz1Hw6Ny3Pd9Fs5Xa',
  model: 'scripted-2026-01-01',
  service_tier: 'default',
  usage: null,
  obfuscation: 'k3Vq9ZtB7mWx'.slice(eventIndex % 12),
});

export function encodeTextResponse(script) {
  const getExtraFields = (eventIndex) => (script.envelope === 'full' ? createOpenAiFields(eventIndex) : undefined);
  return [
    encodeDelta({ role: 'assistant', content: '' }, getExtraFields(0)),
    ...generateOutputTokens(script).map((content, i) => encodeDelta({ content }, getExtraFields(i))),
    encodeTerminalEvents('stop', getExtraFields(0)),
  ];
}

export function encodeToolCallResponse(turn, script = parseScript('turns=1')) {
  const argumentsJson = JSON.stringify(createToolArguments(script, turn));
  const argumentDeltas = splitIntoDeltas(argumentsJson, script.size ? undefined : 6);
  const eventsByCall = Array.from({ length: script.calls }, (_, index) => {
    const id = `call_${turn * script.calls + index}`;
    const name = `${script.tool}_${script.first + index}`;
    const callHeader = { index, id, type: 'function', function: { name, arguments: '' } };
    return [
      encodeDelta({ role: 'assistant', content: null, tool_calls: [callHeader] }),
      ...argumentDeltas.map((text) => encodeDelta({ tool_calls: [{ index, function: { arguments: text } }] })),
    ];
  });
  const events = [...eventsByCall.flat(), encodeTerminalEvents('tool_calls')];
  return events.map((event) => event.replaceAll('chatcmpl-', `chatcmpl-${turn}-`));
}
