import { generateOutputTokens } from './script.mjs';

export const basePath = '';
export const route = /^\/v1beta\/models\/.+:streamGenerateContent\?alt=sse$/;

// Each event is a complete response object with cumulative usage. Gemini uses CRLF and a space after each colon.
export function encodeTextResponse(script) {
  return generateOutputTokens(script).map((text, i) => {
    const finishReason = i === script.tokens - 1 ? 'STOP' : undefined;
    const response = {
      candidates: [{ content: { parts: [{ text }], role: 'model' }, finishReason, index: 0 }],
      usageMetadata: {
        promptTokenCount: 100,
        candidatesTokenCount: i + 1,
        totalTokenCount: i + 101,
        promptTokensDetails: [{ modality: 'TEXT', tokenCount: 100 }],
        serviceTier: 'standard',
      },
      modelVersion: 'scripted-flash',
      responseId: 'tK4uaZ7fQb2Wm8sPx9LcyA0',
    };
    return `data: ${JSON.stringify(response, null, 1).replace(/\n */g, '')}\r\n\r\n`;
  });
}
