import { ConfigError } from '../errors.ts';
import { startBufferedSource, type EventReader, type EventSource } from './event-buffer.ts';
import type { LaunchedRun } from './launch.ts';
import type { AgentEvent, AgentStream, RunResult } from '../types/agent.ts';

export type StartRun = (consume: (event: AgentEvent) => void) => LaunchedRun;

function toEventSource(launched: LaunchedRun): LaunchedRun & EventSource {
  const { task, result } = launched;
  return { ...launched, ended: result, pause: (paused) => task.pause(paused), close: () => task.cancel() };
}

export class EventStream implements AgentStream {
  readonly #launched: LaunchedRun;
  readonly #events: EventReader<AgentEvent>;

  constructor(start: StartRun) {
    [this.#launched, this.#events] = startBufferedSource((push) => toEventSource(start(push)));
  }

  get result(): Promise<RunResult> {
    this.#events.allowUnreadEvents();
    return this.#launched.result;
  }

  steer(text: string): boolean {
    if (typeof text !== 'string' || !text) throw new ConfigError('steer(): `text` must be a non-empty string.');
    return this.#launched.task.steer(text);
  }

  cancel(): void {
    this.#launched.task.cancel();
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<AgentEvent> {
    return this.#events[Symbol.asyncIterator]();
  }
}
