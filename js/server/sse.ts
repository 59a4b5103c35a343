// Streams a run's events as server-sent events, with batched writes and backpressure.
import { isTerminalEvent } from './client-view.ts';
import type { RunEventReader } from './event-reader.ts';
import { scheduleFlush } from './flush-scheduler.ts';
import { NO_STORE_HEADERS, type HttpError } from './http.ts';
import type { RequestContext } from './request-context.ts';
import type { RuntimeEvent } from '../types/runtime.ts';

const MAX_BUFFERED_BYTES = 64 * 1024;
/** If the client reads nothing for this long, its buffered events are freed and later read from the store. */
const STALL_TIMEOUT_MS = 1000;
/** Shorter than the idle timeout of common proxies, which is 60 seconds. */
const KEEP_ALIVE_INTERVAL_MS = 15_000;
/** How often an open stream registers its request as a context source again. */
const CONTEXT_RENEWAL_INTERVAL_MS = 5000;
const SSE_HEADERS = {
  ...NO_STORE_HEADERS,
  'content-type': 'text/event-stream',
  // These two headers disable buffering in compression middleware and in nginx.
  'cache-control': 'no-store, no-transform',
  'x-accel-buffering': 'no',
};

/** Encodes a run's events as the SSE frames of one protocol. */
export interface SseEncoder {
  readonly headers?: Record<string, string>;
  encodeStart(): string;
  encodeEvent(event: RuntimeEvent): string;
  /** Returns the last frames of a stream whose reader has failed. */
  encodeError(error: HttpError): string;
}

export function createSseResponse(reader: RunEventReader, encoder: SseEncoder, context: RequestContext): Response {
  const body = new ReadableStream(new SseSource(reader, encoder, context), {
    highWaterMark: MAX_BUFFERED_BYTES,
    size: (chunk) => chunk.length,
  });
  return new Response(body, { headers: { ...SSE_HEADERS, ...encoder.headers } });
}

/** The underlying source of the response's `ReadableStream`. */
class SseSource {
  readonly #reader: RunEventReader;
  readonly #encoder: SseEncoder;
  readonly #toHttpError: (error: unknown) => HttpError;
  readonly #registerContextSource: (() => void) | undefined;
  #controller!: ReadableStreamDefaultController<Uint8Array>;
  #bufferedFrames = '';
  #isQueueFull = false;
  #isCancelled = false;
  #capacityAvailable: PromiseWithResolvers<void> | undefined;

  constructor(reader: RunEventReader, encoder: SseEncoder, context: RequestContext) {
    this.#reader = reader;
    this.#encoder = encoder;
    this.#toHttpError = context.toHttpError;
    this.#registerContextSource = context.settings.context ? context.registerContextSource : undefined;
  }

  start(controller: ReadableStreamDefaultController<Uint8Array>): void {
    this.#controller = controller;
    void this.#streamEvents();
  }

  pull(): void {
    this.#isQueueFull = false;
    this.#capacityAvailable?.resolve();
  }

  cancel(): void {
    this.#isCancelled = true;
    this.#reader.releaseIterator();
    this.#capacityAvailable?.resolve();
  }

  async #streamEvents(): Promise<void> {
    const timers = [setInterval(() => this.#writeKeepAlive(), KEEP_ALIVE_INTERVAL_MS).unref()];
    if (this.#registerContextSource) {
      timers.push(setInterval(this.#registerContextSource, CONTEXT_RENEWAL_INTERVAL_MS).unref());
    }
    try {
      this.#writeFrames(this.#encoder.encodeStart());
      while (!this.#isCancelled) {
        const event = await this.#reader.readEvent();
        if (!event) break;
        this.#writeFrames(this.#encoder.encodeEvent(event));
        if (isTerminalEvent(event)) break;
        if (this.#isQueueFull) await this.#waitForCapacity();
      }
    } catch (error) {
      this.#writeFrames(this.#encoder.encodeError(this.#toHttpError(error)));
    }
    for (const timer of timers) clearInterval(timer);
    this.#reader.releaseIterator();
    this.#flushFrames();
    if (!this.#isCancelled) this.#controller.close();
  }

  #writeKeepAlive(): void {
    if (!this.#isQueueFull) this.#writeFrames(': keep-alive\n\n');
  }

  #writeFrames(frames: string): void {
    if (frames && !this.#bufferedFrames) scheduleFlush(this.#flushFrames);
    this.#bufferedFrames += frames;
    if (this.#bufferedFrames.length >= MAX_BUFFERED_BYTES) this.#flushFrames();
  }

  readonly #flushFrames = (): void => {
    if (!this.#bufferedFrames || this.#isCancelled) return;
    this.#controller.enqueue(Buffer.from(this.#bufferedFrames));
    this.#bufferedFrames = '';
    this.#isQueueFull = (this.#controller.desiredSize ?? 0) <= 0;
  };

  async #waitForCapacity(): Promise<void> {
    if (this.#isCancelled) return;
    const stallTimer = setTimeout(() => this.#reader.releaseIterator(), STALL_TIMEOUT_MS).unref();
    this.#capacityAvailable = Promise.withResolvers();
    await this.#capacityAvailable.promise;
    this.#capacityAvailable = undefined;
    clearTimeout(stallTimer);
  }
}
