// Buffers events between the core, which pushes them, and a single reader, which pulls them.
import { ConfigError } from '../errors.ts';

/** The source is paused when this many events are unread. */
const HIGH_WATER_EVENTS = 4096;
const END: IteratorReturnResult<undefined> = { done: true, value: undefined };

export interface EventSource {
  /** Settles after the last event. A rejection is thrown to the reader after the buffered events. */
  ended: Promise<unknown>;
  pause(paused: boolean): void;
  /** Called when the reader stops iterating or is garbage-collected. */
  close(): void;
}

/** Detects a reader that is garbage-collected without being closed, which would leave its source paused forever. */
const readerRegistry = new FinalizationRegistry<EventBuffer<unknown>>((buffer) => buffer.handleReaderCollected());

/** Starts a source and returns it with its reader. `start` must not retain the reader, or it is never collected. */
export function startBufferedSource<Event, Source extends EventSource>(
  start: (push: (event: Event) => void) => Source,
): [Source, EventReader<Event>] {
  const source = start((event) => buffer.push(event));
  const buffer = new EventBuffer<Event>(source);
  return [source, new EventReader(buffer)];
}

export class EventReader<Event> implements AsyncIterable<Event> {
  readonly #buffer: EventBuffer<Event>;

  constructor(buffer: EventBuffer<Event>) {
    this.#buffer = buffer;
    buffer.reader = this;
  }

  /** Disables backpressure unless iteration has started. Otherwise, awaiting only the result would deadlock. */
  allowUnreadEvents(): void {
    this.#buffer.allowUnreadEvents();
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<Event> {
    this.#buffer.startIteration();
    const iterator = {
      next: () => this.#buffer.next(),
      return: async () => this.#buffer.close(),
      [Symbol.asyncIterator]: () => iterator,
    };
    return iterator;
  }
}

export class EventBuffer<Event> {
  /** A strong reference until the first pause. Registration with `readerRegistry` is deferred because of its cost. */
  reader: object | undefined;
  readonly #source: EventSource;
  #pendingEvents: Event[] = [];
  #currentBatch: Event[] = [];
  #batchIndex = 0;
  #nextEvent: PromiseWithResolvers<void> | undefined;
  #iterated = false;
  #allowsUnreadEvents = false;
  #paused = false;
  #sourceEnded = false;
  #closed = false;

  constructor(source: EventSource) {
    this.#source = source;
    const handleSourceEnd = () => {
      this.#sourceEnded = true;
      this.#notifyReader();
    };
    source.ended.then(handleSourceEnd, handleSourceEnd);
  }

  push(event: Event): void {
    if (this.#closed) return;
    this.#pendingEvents.push(event);
    if (this.#pendingEvents.length >= HIGH_WATER_EVENTS) this.#updateBackpressure();
    this.#notifyReader();
  }

  allowUnreadEvents(): void {
    this.#allowsUnreadEvents = true;
    this.#updateBackpressure();
  }

  startIteration(): void {
    if (this.#iterated) throw new ConfigError('A stream can be read only once.');
    this.#iterated = true;
  }

  handleReaderCollected(): void {
    if (this.#iterated || !this.#allowsUnreadEvents) this.close();
  }

  #notifyReader(): void {
    this.#nextEvent?.resolve();
    this.#nextEvent = undefined;
  }

  #updateBackpressure(): void {
    const paused = this.#pendingEvents.length >= HIGH_WATER_EVENTS && (this.#iterated || !this.#allowsUnreadEvents);
    if (paused === this.#paused) return;
    this.#paused = paused;
    this.#source.pause(paused);
    if (this.reader) readerRegistry.register(this.reader, this as EventBuffer<unknown>);
    this.reader = undefined;
  }

  async next(): Promise<IteratorResult<Event>> {
    while (this.#batchIndex === this.#currentBatch.length) {
      if (this.#closed) return END;
      if (this.#pendingEvents.length > 0) {
        this.#currentBatch = this.#pendingEvents;
        this.#pendingEvents = [];
        this.#batchIndex = 0;
        this.#updateBackpressure();
      } else if (this.#sourceEnded) {
        this.#closed = true;
        await this.#source.ended;
      } else {
        this.#nextEvent ??= Promise.withResolvers();
        await this.#nextEvent.promise;
      }
    }
    return { done: false, value: this.#currentBatch[this.#batchIndex++] as Event };
  }

  close(): IteratorResult<Event> {
    this.#closed = true;
    this.#currentBatch = [];
    this.#pendingEvents = [];
    this.#batchIndex = 0;
    this.#source.close();
    this.#notifyReader();
    return END;
  }
}
