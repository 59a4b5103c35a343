// Adapts a handler to node:http, and to frameworks that pass Node's request and response objects, such as Express.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { ConfigError } from '../errors.ts';
import { emitCallbackWarning } from '../listeners.ts';
import { createBadRequestError, createErrorResponse, requestsWithRoundedNumbers } from './http.ts';
import type { Handler } from './options.ts';

export type NodeListener = (request: IncomingMessage, response: ServerResponse) => void;

/** `body` is set by middleware that has consumed the stream, such as `express.json()`. */
type NodeRequest = IncomingMessage & { body?: unknown };

/** Returns a listener for `http.createServer(listener)` or `app.use('/api', listener)`. */
export function toNodeListener(handler: Handler): NodeListener {
  if (typeof handler !== 'function') {
    throw new ConfigError('toNodeListener(): `handler` must be the function that createHandler() returns.');
  }
  return (nodeRequest, nodeResponse) => {
    handleNodeRequest(handler, nodeRequest, nodeResponse).catch((error: unknown) => {
      emitCallbackWarning('The handler', error);
      nodeResponse.destroy();
    });
  };
}

async function handleNodeRequest(handler: Handler, nodeRequest: NodeRequest, nodeResponse: ServerResponse) {
  const request = toWebRequest(nodeRequest);
  const response = request
    ? await handler(request)
    : createErrorResponse(createBadRequestError('The host, path or method is not valid.'));
  // Drains the unread body, or a client that is still sending never reads the response. `requestTimeout` bounds this.
  nodeRequest.resume();
  nodeResponse.statusCode = response.status;
  for (const [name, value] of response.headers) {
    if (name === 'set-cookie' || name === 'vary') nodeResponse.appendHeader(name, value);
    else nodeResponse.setHeader(name, value);
  }
  if (response.body) await writeResponseBody(response.body.getReader(), nodeResponse);
  nodeResponse.end();
}

/** Returns `undefined` if the host, path or method cannot be represented as a `Request`. */
function toWebRequest(nodeRequest: NodeRequest): Request | undefined {
  const { method = 'GET', url = '', socket } = nodeRequest;
  const headers: [string, string][] = [];
  for (const [name, values = []] of Object.entries(nodeRequest.headers)) {
    for (const value of [values].flat()) headers.push([name, value]);
  }
  const protocol = 'encrypted' in socket ? 'https' : 'http';
  // Only the origin is used, since a malformed Host header could also contain a path.
  const origin = URL.parse(`${protocol}://${nodeRequest.headers.host ?? 'localhost'}`)?.origin;
  if (!origin) return undefined;
  try {
    const body = method === 'GET' || method === 'HEAD' ? null : getRequestBody(nodeRequest);
    const request = new Request(url.startsWith('/') ? origin + url : url, { method, headers, body, duplex: 'half' });
    if (hasUnsafeNumber(nodeRequest.body)) requestsWithRoundedNumbers.add(request);
    return request;
  } catch {
    return undefined;
  }
}

function hasUnsafeNumber(value: unknown): boolean {
  if (typeof value === 'number') return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  if (typeof value !== 'object' || value === null || value instanceof Uint8Array) return false;
  return Object.values(value).some(hasUnsafeNumber);
}

function getRequestBody(nodeRequest: NodeRequest): RequestInit['body'] {
  if (!nodeRequest.readableEnded) return createBodyStream(nodeRequest);
  const { body } = nodeRequest;
  return typeof body === 'string' || body instanceof Uint8Array ? body : JSON.stringify(body);
}

function createBodyStream(nodeRequest: NodeRequest): ReadableStream {
  // Cancelling the stream must not destroy the socket, since the response has not been written yet.
  const chunks = nodeRequest.iterator({ destroyOnReturn: false });
  return new ReadableStream(
    {
      async pull(controller) {
        const { done, value } = await chunks.next();
        if (done) controller.close();
        else controller.enqueue(value);
      },
      async cancel() {
        await chunks.return?.();
      },
    },
    { highWaterMark: 0 },
  );
}

/** Copies `reader` to `nodeResponse` with backpressure, and cancels `reader` if the connection closes. */
async function writeResponseBody(reader: ReadableStreamDefaultReader<Uint8Array>, nodeResponse: ServerResponse) {
  let drained: PromiseWithResolvers<void> | undefined;
  function cancelBody(): void {
    reader.cancel().catch(() => {});
    drained?.resolve();
  }
  if (nodeResponse.destroyed) {
    cancelBody();
    return;
  }
  nodeResponse.on('close', cancelBody);
  nodeResponse.on('drain', () => drained?.resolve());
  while (true) {
    const { done, value } = await reader.read();
    if (done) return;
    if (nodeResponse.write(value)) continue;
    drained = Promise.withResolvers();
    await drained.promise;
  }
}
