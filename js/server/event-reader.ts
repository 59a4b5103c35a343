import type { Runtime, RuntimeEvent } from '../types/runtime.ts';

/** Reads a run's events for one client. After `releaseIterator`, it continues from its cursor with a new watch. */
export class RunEventReader {
  readonly runId: string;
  readonly #agent: Runtime['agent'];
  #cursor: number;
  #iterator: AsyncIterator<RuntimeEvent> | undefined;
  #prefetchedEvent: RuntimeEvent | undefined;

  constructor(agent: Runtime['agent'], runId: string, afterCursor = 0, events?: AsyncIterable<RuntimeEvent>) {
    this.runId = runId;
    this.#agent = agent;
    this.#cursor = afterCursor;
    this.#iterator = events?.[Symbol.asyncIterator]();
  }

  /** Reads the first event ahead, so that an error can still set the HTTP status. Returns false if there is none. */
  async prefetchEvent(): Promise<boolean> {
    this.#prefetchedEvent = await this.readEvent();
    return this.#prefetchedEvent !== undefined;
  }

  /** Resolves to `undefined` after the last event. */
  async readEvent(): Promise<RuntimeEvent | undefined> {
    const prefetchedEvent = this.#prefetchedEvent;
    if (prefetchedEvent) {
      this.#prefetchedEvent = undefined;
      return prefetchedEvent;
    }
    this.#iterator ??= this.#agent.watch(this.runId, { after: this.#cursor })[Symbol.asyncIterator]();
    const result = await this.#iterator.next();
    if (result.done) return undefined;
    this.#cursor = result.value.cursor;
    return result.value;
  }

  /** Frees the buffered events. The run continues, but now suspends at an approval instead of waiting for it. */
  releaseIterator(): void {
    void this.#iterator?.return?.();
    this.#iterator = undefined;
  }
}
