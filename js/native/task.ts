// The JavaScript side of the queue: dispatches events to their task, and runs the callbacks that the core requests.
import { AsyncResource } from 'node:async_hooks';
import { getAddon, type Port } from './addon.ts';
import { serializeThrownValue, toError, type NativeError } from './errors.ts';
import type { Logger } from '../types/log.ts';

/** A user function, adapted to the core's input and output formats. */
export type Callback = (input: never, call: Call) => unknown;
export type Callbacks = Map<number, Callback>;

/** Callbacks available to every task: those of connected MCP servers. */
export const sharedCallbacks: Callbacks = new Map();

let lastCallbackId = 0;

/** Adds `callback` to `callbacks`, and returns the id by which the core requests it. */
export function registerCallback(callbacks: Callbacks, callback: Callback, id: number = ++lastCallbackId): number {
  callbacks.set(id, callback);
  return id;
}

/** One callback invocation requested by the core. */
export class Call {
  readonly task: Task;
  /** Set by a streaming callback. Returns its next value. */
  produceNext?: () => unknown;
  #controller?: AbortController;

  constructor(task: Task) {
    this.task = task;
  }

  // Created lazily: most callbacks never read it, and it costs more than the rest of the invocation.
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  abort(): void {
    this.#controller ??= new AbortController();
    this.#controller.abort(this.task.abortReason);
  }
}

export interface TaskOptions {
  callbacks: Callbacks;
  context?: unknown;
  signal?: AbortSignal | undefined;
  /** Must not throw. */
  onEvent?(event: never): void;
  /** Must be wrapped by `isolateLogger`. */
  logger?: Logger | undefined;
}

export type Outcome<T> = { value: T } | { error: NativeError };

type Message =
  | ['call', number, number, never]
  | ['more' | 'drop', number]
  | ['log', never]
  | ['done', unknown]
  | ['failed', NativeError];

/** The `kind` argument of `Port.answer`. */
const RESPONSE_KIND = { json: 0, text: 1, error: 2 } as const;

const tasks = new Map<number, Task>();
/** Tasks that share a signal share one abort listener, since Node warns above ten listeners. */
const tasksBySignal = new WeakMap<AbortSignal, Set<Task>>();
let port: Port | undefined;
let lastTaskId = 0;
/** The number of tasks that keep the Node process alive. */
let keepAliveCount = 0;

function getPort(): Port {
  port ??= new (getAddon().Port)(dispatchBatch);
  return port;
}

/** Ids wrap at 2^30, to stay within the core's range and V8's small integers. */
function allocateTaskId(): number {
  lastTaskId = (lastTaskId + 1) % 2 ** 30;
  return lastTaskId;
}

/** A batch alternates task ids and messages. Consecutive messages of one task are dispatched together. */
function dispatchBatch(): void {
  const batch = JSON.parse(getPort().drain()) as unknown[];
  for (let start = 0, end = 0; start < batch.length; start = end) {
    while (batch[end] === batch[start]) end += 2;
    tasks.get(batch[start] as number)?.receiveMessages(batch, start, end);
  }
}

function cancelSignalTasks(this: AbortSignal): void {
  for (const task of tasksBySignal.get(this) ?? []) task.cancel(this.reason);
}

/** Runs a core operation that has no callbacks, and returns its result. */
export async function runTask<T>(signal: AbortSignal | undefined, start: (port: Port, id: number) => void): Promise<T> {
  const task = new Task<T>({ callbacks: new Map(), signal }, start);
  return task.getValue();
}

/** An asynchronous operation running in the core. */
export class Task<T = unknown> {
  readonly outcome: Promise<Outcome<T>>;
  readonly context: unknown;
  /** Validator results for tool arguments and the final output. They may not be JSON, so they stay in JavaScript. */
  readonly parsedValues: Map<string, unknown> = new Map();
  /** The values that callbacks threw. The core refers to each by index. */
  readonly thrownValues: unknown[] = [];
  abortReason: unknown;

  readonly #id = allocateTaskId();
  readonly #options: TaskOptions;
  readonly #calls = new Map<number, Call>();
  /** Propagates the caller's AsyncLocalStorage context to callbacks. */
  readonly #asyncResource = new AsyncResource('coderun-agent');
  readonly #completion = Promise.withResolvers<Outcome<T>>();
  #cancelled = false;
  #keepsProcessAlive = false;

  constructor(options: TaskOptions, start: (port: Port, id: number) => void) {
    this.#options = options;
    this.context = options.context;
    this.outcome = this.#completion.promise;
    start(getPort(), this.#id);
    tasks.set(this.#id, this as Task);
    this.#setKeepAlive(true);
    const { signal } = options;
    if (signal?.aborted) this.cancel(signal.reason);
    else if (signal) {
      const signalTasks = tasksBySignal.get(signal) ?? new Set();
      signalTasks.add(this as Task);
      tasksBySignal.set(signal, signalTasks);
      signal.addEventListener('abort', cancelSignalTasks);
    }
  }

  async getValue(): Promise<T> {
    const outcome = await this.outcome;
    if ('error' in outcome) throw toError(outcome.error, this);
    return outcome.value;
  }

  cancel(reason?: unknown): void {
    if (this.#cancelled || !tasks.has(this.#id)) return;
    this.#cancelled = true;
    this.abortReason = reason;
    this.#setKeepAlive(true);
    getPort().cancel(this.#id);
  }

  /** Stops event delivery. The task's callbacks are still invoked. */
  detach(): void {
    if (!tasks.has(this.#id)) return;
    this.#setKeepAlive(true);
    getPort().cancel(this.#id);
  }

  /** Cancels the durable run that this task started. */
  abortRun(reason: unknown): void {
    this.abortReason = reason;
    getPort().abortRun(this.#id);
  }

  steer(text: string): boolean {
    return getPort().steer(this.#id, text);
  }

  /** A paused task is waiting for its consumer, so it does not keep the Node process alive. */
  pause(paused: boolean): void {
    if (this.#cancelled || !tasks.has(this.#id)) return;
    this.#setKeepAlive(!paused);
    getPort().pause(this.#id, paused);
  }

  receiveMessages(batch: unknown[], start: number, end: number): void {
    this.#asyncResource.runInAsyncScope(this.#dispatchMessages, this, batch, start, end);
  }

  #dispatchMessages(batch: unknown[], start: number, end: number): void {
    const { onEvent } = this.#options;
    for (let index = start + 1; index < end; index += 2) {
      const item = batch[index];
      if (typeof item === 'string') onEvent?.({ type: 'stream', chunk: item } as never);
      else if (Array.isArray(item)) this.#handleMessage(item as Message);
      else onEvent?.(item as never);
    }
  }

  #handleMessage(message: Message): void {
    switch (message[0]) {
      case 'call': {
        const [, id, callback, input] = message;
        const call = new Call(this as Task);
        this.#calls.set(id, call);
        const { callbacks, logger } = this.#options;
        const invokeCallback = () => (callbacks.get(callback) ?? sharedCallbacks.get(callback))?.(input, call);
        const key = logger?.around && (input as { idempotencyKey?: string } | null)?.idempotencyKey;
        return this.#respond(id, call, key ? () => logger.around?.(key, invokeCallback) : invokeCallback);
      }
      case 'more': {
        const call = this.#calls.get(message[1]);
        return call?.produceNext && this.#respond(message[1], call, call.produceNext);
      }
      case 'drop': {
        const call = this.#calls.get(message[1]);
        this.#calls.delete(message[1]);
        return call?.abort();
      }
      case 'log':
        return void this.#options.logger?.log(message[1]);
      case 'done':
        return this.#complete({ value: message[1] as T });
      case 'failed':
        return this.#complete({ error: message[1] });
    }
  }

  #respond(id: number, call: Call, produce: () => unknown): void {
    // The request may have been queued before a cancellation or timeout, after which no callback may start.
    if (this.#cancelled || !getPort().isCallPending(id)) return;
    const sendResponse = (kind: 0 | 1 | 2, text: string) => {
      if (!call.produceNext) this.#calls.delete(id);
      getPort().resolveCall(id, kind, text);
    };
    const sendError = (error: unknown) => {
      const index = this.thrownValues.length;
      this.thrownValues.push(error);
      sendResponse(RESPONSE_KIND.error, serializeThrownValue(error, index));
    };
    const sendValue = (value: unknown) => {
      try {
        if (typeof value === 'string') sendResponse(RESPONSE_KIND.text, value);
        else sendResponse(RESPONSE_KIND.json, JSON.stringify(value) ?? 'null');
      } catch (error) {
        sendError(error);
      }
    };
    Promise.try(produce).then(sendValue, sendError);
  }

  #complete(outcome: Outcome<T>): void {
    tasks.delete(this.#id);
    this.#setKeepAlive(false);
    const { signal } = this.#options;
    const signalTasks = signal && tasksBySignal.get(signal);
    if (signalTasks?.delete(this as Task) && signalTasks.size === 0)
      signal?.removeEventListener('abort', cancelSignalTasks);
    this.#completion.resolve(outcome);
  }

  #setKeepAlive(alive: boolean): void {
    if (alive === this.#keepsProcessAlive) return;
    this.#keepsProcessAlive = alive;
    keepAliveCount += alive ? 1 : -1;
    const isFirstOrLast = keepAliveCount === (alive ? 1 : 0);
    if (isFirstOrLast) getPort().keepAlive(alive);
  }
}
