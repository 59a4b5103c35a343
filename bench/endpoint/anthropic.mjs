import { generateOutputTokens } from './script.mjs';

export const basePath = '';
export const route = /^\/v1\/messages$/;

// Anthropic inserts a variable number of spaces before the closing brace.
function encodeEvent([type, fields], eventIndex) {
  const unclosedJson = JSON.stringify({ type, ...fields }).slice(0, -1);
  const padding = ' '.repeat((eventIndex * 7) % 16);
  return `event: ${type}\ndata: ${unclosedJson}${padding}}\n\n`;
}

export function encodeTextResponse(script) {
  const usage = { input_tokens: 100, cache_creation_input_tokens: 0, cache_read_input_tokens: 0, output_tokens: 1 };
  const message = {
    model: 'scripted-20260101',
    id: 'msg_01Hn4Tq8Wb2Zr6Lc9Vx3Kd7P',
    type: 'message',
    role: 'assistant',
    content: [],
    stop_reason: null,
    stop_sequence: null,
    usage: { ...usage, service_tier: 'standard' },
  };
  return [
    ['message_start', { message }],
    ['content_block_start', { index: 0, content_block: { type: 'text', text: '' } }],
    ['ping'],
    ...generateOutputTokens(script).map((text) => [
      'content_block_delta',
      { index: 0, delta: { type: 'text_delta', text } },
    ]),
    ['content_block_stop', { index: 0 }],
    [
      'message_delta',
      { delta: { stop_reason: 'end_turn', stop_sequence: null }, usage: { ...usage, output_tokens: script.tokens } },
    ],
    ['message_stop'],
  ].map(encodeEvent);
}
