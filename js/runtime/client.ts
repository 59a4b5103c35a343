import type { Principal, Runtime } from '../types/runtime.ts';

/** The key of the method that gives the HTTP handler a runtime view restricted for an untrusted client. */
export const AS_CLIENT: unique symbol = Symbol.for('coderun-agent.asClient');

/** The key of the method that prepares a retry without executing the run. */
export const REOPEN_RUN: unique symbol = Symbol.for('coderun-agent.reopenRun');
/** The key of the method that throws if a run's `tools` would be invalid. */
export const CHECK_TOOLS: unique symbol = Symbol.for('coderun-agent.checkTools');

export interface RuntimeWithClientView extends Runtime {
  [AS_CLIENT](principal: Principal, exposeErrors: boolean): RuntimeWithClientView;
  [REOPEN_RUN](runId: string, limits: object): Promise<void>;
  [CHECK_TOOLS](tools: readonly object[]): void;
}
