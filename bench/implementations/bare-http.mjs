// Baseline without an SDK: a minimal tool loop on node:http, with no validation, retries or error handling.
import http from 'node:http';

const httpAgent = new http.Agent({ keepAlive: true, maxFreeSockets: 4096 });

function requestCompletion(url, body, onText) {
  const { promise, resolve, reject } = Promise.withResolvers();
  const message = { content: '', toolCall: undefined };
  let incompleteEvent = '';
  function parseChunk(chunk) {
    const events = (incompleteEvent + chunk).split('\n\n');
    incompleteEvent = events.pop();
    for (const event of events) {
      if (event === 'data: [DONE]') continue;
      const delta = JSON.parse(event.slice('data: '.length)).choices[0]?.delta;
      if (delta?.content) {
        onText(delta.content);
        message.content += delta.content;
      }
      const toolCall = delta?.tool_calls?.[0];
      if (toolCall?.id) message.toolCall = toolCall;
      else if (toolCall) message.toolCall.function.arguments += toolCall.function.arguments;
    }
  }
  const request = http.request(url, { method: 'POST', agent: httpAgent }, (response) => {
    response.setEncoding('utf8');
    response.on('data', parseChunk);
    response.on('end', () => resolve(message));
  });
  request.on('error', reject);
  request.end(JSON.stringify(body));
  return promise;
}

export function prepareAgent({ baseUrl, model, tools }) {
  const toolDefinitions = tools.map((spec) => ({ type: 'function', function: spec }));
  return async (onText) => {
    const messages = [
      { role: 'system', content: 'Answer briefly.' },
      { role: 'user', content: 'Go.' },
    ];
    for (;;) {
      const body = { model, stream: true, tools: toolDefinitions, messages };
      const { content, toolCall } = await requestCompletion(`${baseUrl}/chat/completions`, body, onText);
      if (!toolCall) return content;
      const tool = tools.find((spec) => spec.name === toolCall.function.name);
      const output = await tool.execute(JSON.parse(toolCall.function.arguments));
      messages.push(
        { role: 'assistant', tool_calls: [toolCall] },
        { role: 'tool', tool_call_id: toolCall.id, content: output },
      );
    }
  };
}
