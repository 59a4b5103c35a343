import type { HttpError } from './http.ts';
import type { HandlerSettings } from './options.ts';
import type { RuntimeWithClientView } from '../runtime/client.ts';
import type { Principal, Runtime } from '../types/runtime.ts';

/** The state of one authenticated request, which each route receives. */
export interface RequestContext {
  request: Request;
  principal: Principal;
  /** The client view for `principal`. For an operator on a route with `isOpenToOperator`, it covers the tenant. */
  runtime: RuntimeWithClientView;
  /** The client view that covers only the runs of `principal`. */
  ownRuntime: Runtime;
  settings: HandlerSettings;
  /** The decoded `:id` segment of the path. */
  pathId: string;
  query: URLSearchParams;
  body: Record<string, unknown>;
  /** Registers this request with recovery, as a source of `context` for the runs of `principal`. */
  registerContextSource(): void;
  /** Calls `settings.onError`, or emits a process warning. */
  reportError(error: unknown): void;
  /** Converts `error` to the error that the client receives. An internal error is also reported. */
  toHttpError(error: unknown): HttpError;
}
