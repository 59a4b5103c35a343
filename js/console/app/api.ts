// The HTTP client for the handler's routes. Paths are relative to the page's URL.
import type { RunSummary } from '../../types/generated/core.ts';
import type { RuntimeEvent, RuntimeResult } from '../../types/runtime.ts';

const REQUEST_TIMEOUT_MS = 20_000;
/** The `Date` header has a resolution of one second, so a smaller clock skew is ignored. */
const MIN_CLOCK_SKEW_MS = 3000;
const SSE_DATA_PREFIX = 'data:';

/** The body of `GET /runs/:id`. */
export type SerializedRun = Omit<RuntimeResult<RunSummary['status']>, 'lastAgent' | 'cause'>;

export class ApiError extends Error {
  /** The HTTP status, or 0 if no response was received. */
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

let clockSkewMs = 0;

/** Returns the current time on the server's clock, against which approvals expire. */
export function getServerTime(): number {
  return Date.now() + clockSkewMs;
}

/** A template tag that percent-encodes each interpolated value. */
export function encodePath(literals: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw(literals, ...values.map(encodeURIComponent));
}

async function sendRequest(path: string, init: RequestInit): Promise<Response> {
  let response: Response;
  try {
    response = await fetch(path, { cache: 'no-store', ...init });
  } catch {
    throw new ApiError(0, 'The server cannot be reached.');
  }
  const measuredSkewMs = Date.parse(response.headers.get('date') ?? '') - Date.now();
  clockSkewMs = Math.abs(measuredSkewMs) > MIN_CLOCK_SKEW_MS ? measuredSkewMs : 0;
  if (response.ok) return response;
  const body = await response.json().catch(() => undefined);
  throw new ApiError(response.status, body?.error?.message ?? `The server responded with status ${response.status}.`);
}

export async function getJson<Body>(path: string): Promise<Body> {
  const response = await sendRequest(path, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  try {
    return await response.json();
  } catch {
    throw new ApiError(response.status, 'The response body is truncated or is not JSON.');
  }
}

export async function postJson(path: string, body: object = {}): Promise<void> {
  await sendRequest(path, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  });
}

/** Yields the run's events after `afterCursor`, until the run ends or suspends. */
export async function* watchRun(runId: string, afterCursor: number, signal: AbortSignal): AsyncGenerator<RuntimeEvent> {
  const headers = { 'last-event-id': String(afterCursor) };
  const { body } = await sendRequest(encodePath`runs/${runId}/events`, { headers, signal });
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let incompleteLine = '';
  while (true) {
    const { done, value } = await reader.read();
    if (done) return;
    const lines = value.split('\n');
    lines[0] = incompleteLine + lines[0];
    incompleteLine = lines.pop() ?? '';
    for (const line of lines) {
      if (!line.startsWith(SSE_DATA_PREFIX)) continue;
      const message = JSON.parse(line.slice(SSE_DATA_PREFIX.length));
      if (message.error) throw new ApiError(500, message.error.message);
      yield message;
    }
  }
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
