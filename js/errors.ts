import type { FailedRun, RunError } from './types/agent.ts';
import type { PolicyDecision } from './types/checks.ts';
import type { ErrorCode } from './types/generated/core.ts';

/** The base class of this package's errors. Branch on `code`, which is stable. */
export class AgentError extends Error implements RunError {
  override name = 'AgentError';
  readonly code: ErrorCode;
  /** The failed run's result, with its history and usage. */
  declare readonly result?: FailedRun;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** An option is invalid. Always thrown, and never returned as a failed run. */
export class ConfigError extends AgentError {
  override name = 'ConfigError';
  /** `option` is the name of the invalid option. Set only for options whose value may come from an end user. */
  declare readonly details?: { option?: string };

  constructor(message: string, options?: ErrorOptions) {
    super('invalid_config', message, options);
  }
}

/** The model request failed, or its response was invalid. */
export class ProviderError extends AgentError {
  override name = 'ProviderError';
  /** The HTTP status code, if a response was received. */
  declare readonly status?: number;
  /** Whether the same request may succeed later. */
  declare readonly retryable: boolean;
  /** The retry delay that the provider requested, in milliseconds. */
  declare readonly retryAfterMs?: number;
}

/** A policy did not allow a tool call or a handoff. */
export class PolicyError extends AgentError {
  override name = 'PolicyError';
  declare readonly resource: { kind: 'tool' | 'handoff'; name: string };
  declare readonly callId: string;
  declare readonly proposalHash: string;
  /** The decision that the policy returned. */
  declare readonly policy: PolicyDecision;
  /** The call's arguments. Not enumerable, so that logging the error does not expose secrets. */
  declare readonly arguments: Record<string, unknown>;
}

export class PolicyDeniedError extends PolicyError {
  override name = 'PolicyDeniedError';
}

/** A policy requires approval, and no `permissionHandler` is configured. */
export class ApprovalRequiredError extends PolicyError {
  override name = 'ApprovalRequiredError';
}

export class GuardrailError extends AgentError {
  override name = 'GuardrailError';
}

export class MaxTurnsError extends AgentError {
  override name = 'MaxTurnsError';
}

export class BudgetExceededError extends AgentError {
  override name = 'BudgetExceededError';
}
