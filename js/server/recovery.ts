// Recovers the runs that no process is executing. A run that started with a `context` gets one from its user's request.
import { RECOVERY_INTERVAL_MS } from '../types/generated/constants.ts';
import { hasErrorCode } from './http.ts';
import type { Principal, Runtime, RuntimeResult } from '../types/runtime.ts';

/** How long a request can supply a `context` after it is registered: one lease duration plus two sweep intervals. */
const CONTEXT_SOURCE_TTL_MS = 8000;

type UserIdentity = Pick<Principal, 'tenantId' | 'userId'>;

/** A recent request, from which a `context` for its user's runs can be created. */
interface ContextSource {
  /** The client view that covers only that user's runs. */
  runtime: Runtime;
  createContext(): Promise<unknown>;
  expiresAtMs: number;
}

function getUserKey({ tenantId, userId }: UserIdentity): string {
  return JSON.stringify([tenantId, userId ?? null]);
}

export class Recovery {
  readonly #runtime: Runtime;
  readonly #reportError: (error: unknown) => void;
  readonly #sweepTimer: NodeJS.Timeout;
  readonly #contextSourcesByUser = new Map<string, ContextSource>();
  /** The keys of the users who, in the last sweep, had a run that requires a `context` and no context source. */
  readonly #usersAwaitingContext = new Set<string>();

  constructor(runtime: Runtime, reportError: (error: unknown) => void) {
    this.#runtime = runtime;
    this.#reportError = reportError;
    this.#sweepTimer = setInterval(() => this.#startSweep(), RECOVERY_INTERVAL_MS).unref();
    this.#startSweep();
  }

  /** Makes `createContext` the source of `context` for the runs of `runtime.principal`, for `CONTEXT_SOURCE_TTL_MS`. */
  registerContextSource(runtime: Runtime, createContext: () => Promise<unknown>): void {
    const userKey = getUserKey(runtime.principal);
    const source = { runtime, createContext, expiresAtMs: performance.now() + CONTEXT_SOURCE_TTL_MS };
    this.#contextSourcesByUser.set(userKey, source);
    const wasAwaitingContext = this.#usersAwaitingContext.delete(userKey);
    if (wasAwaitingContext) this.#recoverWithContext(source);
  }

  /** Sweeps can overlap, since `recover` resolves only when its runs have ended or suspended. */
  #startSweep(): void {
    for (const [userKey, { expiresAtMs }] of this.#contextSourcesByUser) {
      if (expiresAtMs < performance.now()) this.#contextSourcesByUser.delete(userKey);
    }
    this.#usersAwaitingContext.clear();
    const handledUsers = new Set<string>();
    const onContextRequired = (user: UserIdentity): void => {
      const userKey = getUserKey(user);
      if (handledUsers.has(userKey)) return;
      handledUsers.add(userKey);
      const source = this.#contextSourcesByUser.get(userKey);
      if (source) this.#recoverWithContext(source);
      else this.#usersAwaitingContext.add(userKey);
    };
    void this.#reportFailures(this.#runtime.recover({ onError: this.#reportError, onContextRequired }));
  }

  #recoverWithContext({ runtime, createContext }: ContextSource): void {
    const results = createContext().then((context) => runtime.recover({ context, onError: this.#reportError }));
    void this.#reportFailures(results);
  }

  /** Reports each failed run in `results`. Stops the sweeps once the runtime is closed. */
  async #reportFailures(results: Promise<RuntimeResult[]>): Promise<void> {
    try {
      for (const { status, cause } of await results) {
        if (status === 'failed') this.#reportError(cause);
      }
    } catch (error) {
      if (hasErrorCode(error, 'runtime_closed')) clearInterval(this.#sweepTimer);
      else this.#reportError(error);
    }
  }
}
