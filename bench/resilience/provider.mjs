// A scripted Chat Completions endpoint on loopback that applies the faults in its JSON argument (see scenarios.mjs).
// Prints its port and exits when stdin closes. GET /counters returns what it has accepted and billed.
import { hash } from 'node:crypto';
import http from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { encodeTextResponse, encodeToolCallResponse, route } from '../endpoint/chat.mjs';
import { parseScript } from '../endpoint/script.mjs';
import { Quota } from './quota.mjs';

const CHARACTERS_PER_TOKEN = 4;
/** The text deltas before each tool call, without the terminal event. */
const PREAMBLE_EVENTS = encodeTextResponse(parseScript('turns=0,tokens=12')).slice(0, -1);
/** Lets the client read the first half of a response; a TCP reset can discard unread data. */
const RESET_DELAY_MS = 50;

const { resetShare = 0, limit, sendsHeaders } = JSON.parse(process.argv[2]);
const quota = limit && new Quota(limit);
const counters = { requestCount: 0, acceptedCount: 0, resetCount: 0, billedTokens: 0 };
const attemptCountsByTurn = new Map();
let nextConversationId = 0;

/** A conversation's id is assigned in its first response, and the client returns it in the tool call ids. */
function resolveConversationId(toolMessages) {
  return toolMessages[0]?.tool_call_id.split('_')[1] ?? nextConversationId++;
}

/** Counts an attempt and decides whether to reset it. The result does not depend on timing or on the implementation. */
function drawReset(conversationId, turn) {
  const key = `${conversationId}:${turn}`;
  const attemptCount = attemptCountsByTurn.getOrInsert(key, 0) + 1;
  attemptCountsByTurn.set(key, attemptCount);
  return hash('sha256', `${key}:${attemptCount}`, 'buffer').readUInt16BE() < resetShare * 2 ** 16;
}

function sendJson(response, status, body, headers) {
  response.writeHead(status, { ...headers, 'content-type': 'application/json' }).end(JSON.stringify(body));
}

async function sendCompletion({ model, messages, tools }, response) {
  const script = parseScript(model);
  const toolMessages = messages.filter(({ role }) => role === 'tool');
  const turn = toolMessages.length;
  const events =
    turn < script.turns ? [...PREAMBLE_EVENTS, ...encodeToolCallResponse(turn, script)] : encodeTextResponse(script);
  const inputTokens = Math.ceil(JSON.stringify([tools, messages]).length / CHARACTERS_PER_TOKEN);
  const outputTokens = events.length;
  const totalTokens = inputTokens + outputTokens;

  const requestId = counters.requestCount++;
  const retryDelayMs = quota?.chargeRequest(totalTokens) ?? 0;
  const headers = sendsHeaders ? quota.createHeaders(retryDelayMs) : {};
  if (retryDelayMs > 0) {
    const error = { message: `Rate limit exceeded (${limit.unit}).`, type: limit.unit, code: 'rate_limit_exceeded' };
    sendJson(response, 429, { error }, headers);
    return;
  }

  const conversationId = resolveConversationId(toolMessages);
  const isReset = drawReset(conversationId, turn);
  const sentEvents = isReset ? events.slice(0, Math.floor(events.length / 2)) : events;
  counters.acceptedCount++;
  counters.resetCount += Number(isReset);
  counters.billedTokens += inputTokens + sentEvents.length;

  // The shared encoder uses constant ids and usage, which are replaced with this request's.
  const usage = { prompt_tokens: inputTokens, completion_tokens: outputTokens, total_tokens: totalTokens };
  const body = sentEvents
    .join('')
    .replaceAll(/chatcmpl-[\w-]+/g, `chatcmpl-${requestId}`)
    .replace('"id":"call_', `"id":"call_${conversationId}_`)
    .replace(/"usage":\{.*?\}/, `"usage":${JSON.stringify(usage)}`);
  await sleep(script.wait);
  response.writeHead(200, { ...headers, 'content-type': 'text/event-stream' }).write(body);
  if (isReset) setTimeout(() => response.socket?.resetAndDestroy(), RESET_DELAY_MS);
  else response.end();
}

async function handleRequest(request, response) {
  if (request.url === '/counters') sendJson(response, 200, { ...counters, utilization: quota?.computeUtilization() });
  else if (route.test(request.url)) await sendCompletion(await json(request), response);
  else sendJson(response, 404, { error: { message: `No route matches ${request.url}.` } });
}

const server = http.createServer({ keepAliveTimeout: 60_000 }, (request, response) => {
  handleRequest(request, response).catch((error) => {
    console.error(`The provider failed on ${request.url}: ${error.message}`);
    response.destroy();
  });
});
server.listen({ host: '127.0.0.1', port: 0 }, () => console.log(server.address().port));
process.stdin.on('end', () => process.exit()).resume();
