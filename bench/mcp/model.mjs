// Scripted model on loopback: the model name "10x200" produces 10 turns of 200 tool calls.
// Prints its port and exits when stdin closes.
import http from 'node:http';
import { json } from 'node:stream/consumers';
import { createToolArguments, TOOL } from './workload.mjs';

function encodeEvent(delta, finishReason = null) {
  return `data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason: finishReason }] })}\n\n`;
}

function encodeToolCall(indexInTurn, indexInRun) {
  const call = { name: TOOL.name, arguments: JSON.stringify(createToolArguments(indexInRun)) };
  return encodeEvent({
    tool_calls: [{ index: indexInTurn, id: `call_${indexInRun}`, type: 'function', function: call }],
  });
}

function encodeResponse({ model, messages }) {
  const [turnCount, callsPerTurn] = model.split('x').map(Number);
  const completedCount = messages.filter(({ role }) => role === 'tool').length;
  if (completedCount >= turnCount * callsPerTurn) return encodeEvent({ content: 'Done.' }, 'stop');
  const callEvents = Array.from({ length: callsPerTurn }, (_, index) => encodeToolCall(index, completedCount + index));
  return callEvents.join('') + encodeEvent({}, 'tool_calls');
}

const server = http.createServer({ keepAliveTimeout: 60_000 }, async (request, response) => {
  const events = encodeResponse(await json(request));
  response.writeHead(200, { 'content-type': 'text/event-stream' }).end(`${events}data: [DONE]\n\n`);
});
server.listen(0, '127.0.0.1', () => console.log(server.address().port));
process.stdin.on('end', () => process.exit()).resume();
