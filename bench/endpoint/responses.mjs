import { generateOutputTokens } from './script.mjs';

export const basePath = '/v1';
export const route = /^\/v1\/responses$/;

const ID_SUFFIX = '07c1e5a93b2d4f6800695f3a1c7e5b2d4a60b8e19f3a1c7e5b';

function encodeEvent([name, fields], sequenceNumber) {
  const type = `response.${name}`;
  return `event: ${type}\ndata: ${JSON.stringify({ type, sequence_number: sequenceNumber, ...fields })}\n\n`;
}

const createTextPart = (text) => ({ type: 'output_text', annotations: [], logprobs: [], text });
const createMessageItem = (status, content) => ({
  id: `msg_${ID_SUFFIX}`,
  type: 'message',
  status,
  content,
  phase: 'final_answer',
  role: 'assistant',
});
const createResponseFields = (status, output = [], usage = null) => ({
  response: {
    id: `resp_${ID_SUFFIX}`,
    object: 'response',
    created_at: 1767225600,
    status,
    error: null,
    incomplete_details: null,
    model: 'scripted-2026-01-01',
    output,
    parallel_tool_calls: true,
    service_tier: 'default',
    store: false,
    text: { format: { type: 'text' } },
    tool_choice: 'auto',
    usage,
  },
});

export function encodeTextResponse(script) {
  const tokens = generateOutputTokens(script);
  const text = tokens.join('');
  const partLocation = { item_id: `msg_${ID_SUFFIX}`, output_index: 0, content_index: 0 };
  const completedItem = createMessageItem('completed', [createTextPart(text)]);
  const usage = {
    input_tokens: 100,
    input_tokens_details: { cached_tokens: 0 },
    output_tokens: script.tokens,
    output_tokens_details: { reasoning_tokens: 0 },
    total_tokens: 100 + script.tokens,
  };
  return [
    ['created', createResponseFields('in_progress')],
    ['in_progress', createResponseFields('in_progress')],
    ['output_item.added', { output_index: 0, item: createMessageItem('in_progress', []) }],
    ['content_part.added', { ...partLocation, part: createTextPart('') }],
    ...tokens.map((delta, i) => [
      'output_text.delta',
      { ...partLocation, delta, logprobs: [], obfuscation: 'k3Vq9ZtB7mWx2Hd'.slice(i % 8) },
    ]),
    // Each terminal event repeats the complete output text.
    ['output_text.done', { ...partLocation, text, logprobs: [] }],
    ['content_part.done', { ...partLocation, part: createTextPart(text) }],
    ['output_item.done', { output_index: 0, item: completedItem }],
    ['completed', createResponseFields('completed', [completedItem], usage)],
  ].map(encodeEvent);
}
