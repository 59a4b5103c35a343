// Converts results and events to JSON values for a client. The core's client view has already filtered their fields.
import type { RuntimeEvent, RuntimeResult } from '../types/runtime.ts';

export function serializeResult({ cause, lastAgent, ...fields }: RuntimeResult<string>): object {
  return { ...fields, code: cause?.code, lastAgent: lastAgent.name };
}

/** Returns true for the `response.<status>` event, which carries the result and ends a stream. */
export function isTerminalEvent(event: RuntimeEvent): event is RuntimeEvent & { data: RuntimeResult } {
  return 'sessionId' in event.data;
}

export function serializeEvent(event: RuntimeEvent): object {
  return isTerminalEvent(event) ? { ...event, data: serializeResult(event.data) } : event;
}
