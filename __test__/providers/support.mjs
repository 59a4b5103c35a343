// A scripted custom provider, and constructors for its parts.

export const FINISH_PART = { type: 'finish' };

export const createTextPart = (text) => ({ type: 'text', text });

export const createError = (message, fields) => Object.assign(new Error(message), fields);

/**
 * Creates a custom provider that yields the nth of `responses` for the nth request, and repeats the last.
 * A response is an array of parts. A part that is an `Error` is thrown.
 */
export function createScriptedProvider(...responses) {
  return {
    model: 'custom-model',
    requests: [],
    async *stream(request) {
      this.requests.push(request);
      const responseIndex = Math.min(this.requests.length, responses.length) - 1;
      for (const part of responses[responseIndex]) {
        if (part instanceof Error) throw part;
        yield part;
      }
    },
  };
}
