// Scripted model endpoint on loopback. Prints its port and exits when stdin closes. --tls enables HTTPS.
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { resolveTlsFixture } from '../lib/environment.mjs';
import { protocols } from './protocols.mjs';
import { OUTPUT_MARKER, parseScript, TIMESTAMP_PLACEHOLDER } from './script.mjs';

// Encoded responses are cached so that the endpoint is not the bottleneck.
const responseCache = new Map();
function getTextResponse(protocol, model) {
  const key = `${protocol.route} ${model}`;
  return responseCache.getOrInsertComputed(key, () => protocol.encodeTextResponse(parseScript(model)));
}

/** Extracts the model name from `body`, or from `url` for Gemini. Avoids parsing `body`, which can be large. */
function findModelName(url, body) {
  const offset = body.indexOf('"turns=');
  const text = offset < 0 ? url : body.toString('latin1', offset, offset + 200);
  return /turns=[\w=,.]+/.exec(text)?.[0];
}

function countOccurrences(body, substring) {
  let count = 0;
  for (let offset = body.indexOf(substring); offset >= 0; offset = body.indexOf(substring, offset + 1)) count++;
  return count;
}

function sendEvents(response, events, { gap: intervalMs, close: closesConnection }) {
  const headers = { 'content-type': 'text/event-stream' };
  if (closesConnection) headers.connection = 'close';
  response.writeHead(200, headers);
  if (!intervalMs) {
    for (const event of events) response.write(event);
    response.end();
    return;
  }
  let eventIndex = 0;
  function writeNextEvent() {
    if (eventIndex === events.length) {
      response.end();
      return;
    }
    response.write(events[eventIndex].replace(TIMESTAMP_PLACEHOLDER, process.hrtime.bigint));
    eventIndex++;
  }
  const timer = setInterval(writeNextEvent, intervalMs);
  response.on('close', () => clearInterval(timer));
}

function sendError(response, status, message) {
  response.writeHead(status).end(JSON.stringify({ error: { message } }));
}

function routeRequest(url, body, response) {
  const protocol = Object.values(protocols).find(({ route }) => route.test(url));
  const model = findModelName(url, body);
  if (!protocol || !model) {
    sendError(response, 404, `No route matches ${url}, or the model name is not a script.`);
    return;
  }
  const script = parseScript(model);
  const turn = countOccurrences(body, '"tool_call_id"') / script.calls;
  function sendResponse() {
    if (turn < script.turns) {
      sendEvents(response, protocol.encodeToolCallResponse(turn, script), { ...script, gap: 0 });
    } else if (body.length < script.bytes) {
      sendError(response, 400, `The request body has ${body.length} bytes; "${model}" requires ${script.bytes}.`);
    } else if (script.quotes && countOccurrences(body, OUTPUT_MARKER) < script.quotes) {
      sendError(response, 400, `"${model}" requires ${script.quotes} occurrences of "${OUTPUT_MARKER}" in the body.`);
    } else {
      sendEvents(response, getTextResponse(protocol, model), script);
    }
  }
  if (script.wait) setTimeout(sendResponse, script.wait);
  else sendResponse();
}

// Destroys the response if the client disconnects before the request body is complete.
function handleRequest(request, response) {
  request.toArray().then(
    (chunks) => routeRequest(decodeURIComponent(request.url), Buffer.concat(chunks), response),
    () => response.destroy(),
  );
}

const serverOptions = { keepAliveTimeout: 60_000 };
const readTlsCredentials = () => ({
  key: readFileSync(resolveTlsFixture('loopback.key')),
  cert: readFileSync(resolveTlsFixture('loopback.pem')),
});
const server = process.argv.includes('--tls')
  ? https.createServer({ ...serverOptions, ...readTlsCredentials() }, handleRequest)
  : http.createServer(serverOptions, handleRequest);
server.listen({ host: '127.0.0.1', port: 0, backlog: 8192 }, () => console.log(server.address().port));
process.stdin.on('end', () => process.exit()).resume();
