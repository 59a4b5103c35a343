// A `createHandler` service on loopback, with two kinds of client: plain HTTP and the AI SDK's chat.
import { AbstractChat, DefaultChatTransport } from 'ai';
import { createHandler, toNodeListener } from 'coderun-agent/server';
import { startLoopbackServer } from './http.mjs';
import { ISOLATE_TOOL, LOOKUP_TOOL, createRuntimeFixture } from './runtime.mjs';

export const PICK_TOOL = { name: 'pick', parameters: { type: 'object' }, isReadOnly: true, clientSide: true };

/** Creates a scripted reply that calls each of `names` with `{ host: 'db1' }`. */
export const createHostCallReply = (...names) => ({
  toolCalls: names.map((name) => ({ name, args: { host: 'db1' } })),
});

const parseResponse = async (response) => ({ status: response.status, body: await response.json() });

/** Creates a client that sends `defaultHeaders`. `get` and `post` resolve to the status and the parsed JSON body. */
export function createClient(baseUrl, defaultHeaders = {}) {
  function send(path, body, { headers, ...overrides } = {}) {
    const init = { headers: { 'content-type': 'application/json', ...defaultHeaders, ...headers } };
    if (body !== undefined) {
      init.method = 'POST';
      init.body = typeof body === 'string' ? body : JSON.stringify(body);
    }
    return fetch(baseUrl + path, { ...init, ...overrides });
  }
  return {
    send,
    get: async (path) => parseResponse(await send(path)),
    post: async (path, body = {}, init) => parseResponse(await send(path, body, init)),
    createChat(options) {
      const transport = new DefaultChatTransport({ api: `${baseUrl}/chat`, headers: defaultHeaders });
      return new Chat({ transport, ...options });
    },
  };
}

/**
 * Serves a new handler. Returns a client for the user `ada`, with the clients `otherUser`, `otherTenant`,
 * `operator` and `otherTenantOperator`.
 * Handlers that receive the same `runtimeFixture` share a database.
 */
export async function createHandlerFixture(
  t,
  script,
  { config, runtimeFixture = createRuntimeFixture(t), mount = toNodeListener, ...options } = {},
) {
  const runtime = await runtimeFixture.openRuntime(script, config);
  const errors = [];
  const { tenantId } = runtimeFixture.principal;
  const principals = {
    ada: runtimeFixture.principal,
    bob: { tenantId, userId: 'bob' },
    eve: { tenantId: `not ${tenantId}`, userId: 'ada' },
    olga: { tenantId, userId: 'olga', roles: ['operator'] },
    oscar: { tenantId: `not ${tenantId}`, userId: 'olga', roles: ['operator'] },
  };
  const handler = createHandler(runtime, {
    authenticate: (request) => principals[request.headers.get('x-user')],
    hitlMode: 'external_write_only',
    tools: [LOOKUP_TOOL, ISOLATE_TOOL, PICK_TOOL],
    onError: (error) => errors.push(error),
    ...options,
  });
  const { origin } = await startLoopbackServer(t, mount(handler));
  const createUserClient = (user) => createClient(`${origin}/api`, { 'x-user': user });
  return {
    ...createUserClient('ada'),
    otherUser: createUserClient('bob'),
    otherTenant: createUserClient('eve'),
    operator: createUserClient('olga'),
    otherTenantOperator: createUserClient('oscar'),
    origin,
    handler,
    runtime,
    errors,
    runtimeFixture,
  };
}

/** Yields the data of each SSE event in `response`, with its `id:` field as `id`. `response` may be a promise. */
export async function* readEvents(response) {
  const { body } = await response;
  let incompleteFrame = '';
  for await (const text of body.pipeThrough(new TextDecoderStream())) {
    const frames = (incompleteFrame + text).split('\n\n');
    incompleteFrame = frames.pop();
    for (const frame of frames) {
      const id = /^id: ([^\n]*)/m.exec(frame)?.[1];
      const data = /^data: ([^\n]*)/m.exec(frame)?.[1];
      if (data && data !== '[DONE]') yield { id, ...JSON.parse(data) };
    }
  }
}

/** Reads `stream` up to the first event of `eventType`, and returns that event. The stream stays open. */
export async function readUntilEvent(stream, eventType) {
  while (true) {
    const { done, value } = await stream.next();
    if (done) throw new Error(`The stream ended without an event of type ${eventType}.`);
    if (value.eventType === eventType) return value;
  }
}

export const joinTextDeltas = (events) =>
  events.map(({ eventType, data }) => (eventType === 'response.output_text.delta' ? data.delta : '')).join('');

/** Creates a model that streams "One ", waits until `finish()` is called, then streams "two.". */
export function createPausedModel() {
  const { promise: finished, resolve: finish } = Promise.withResolvers();
  const requests = [];
  async function* stream(request) {
    requests.push(request);
    yield { type: 'text', text: 'One ' };
    await finished;
    yield { type: 'text', text: 'two.' };
    yield { type: 'finish' };
  }
  return { config: { provider: { model: 'paused', stream } }, finish, requests };
}

/** The class that `useChat` wraps, with a plain object instead of React state. */
class Chat extends AbstractChat {
  constructor({ messages = [], ...options }) {
    const state = {
      status: 'ready',
      error: undefined,
      messages,
      pushMessage(message) {
        state.messages = [...state.messages, structuredClone(message)];
      },
      popMessage() {
        state.messages = state.messages.slice(0, -1);
      },
      replaceMessage(index, message) {
        state.messages = state.messages.with(index, structuredClone(message));
      },
      snapshot: (value) => structuredClone(value),
    };
    super({ ...options, state });
  }

  /** One string for each part of the last message: its text, or a tool's name and state. */
  get partSummaries() {
    const parts = this.lastMessage.parts.filter(({ type }) => type !== 'step-start');
    return parts.map((part) => part.text ?? `${part.type} ${part.state}`);
  }

  get toolParts() {
    return this.lastMessage.parts.filter((part) => part.toolCallId);
  }
}
