import * as anthropic from './anthropic.mjs';
import * as chat from './chat.mjs';
import * as gemini from './gemini.mjs';
import * as responses from './responses.mjs';

/**
 * Each module exports `basePath` (the path in the vendor SDK's base URL), `route` (the request URL pattern) and
 * `encodeTextResponse(script)`, which returns an array of SSE events.
 */
export const protocols = { 'openai-compatible': chat, anthropic, 'openai-responses': responses, gemini };
