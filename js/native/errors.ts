// Converts errors between JavaScript and the core, in both directions.
import {
  AgentError,
  ApprovalRequiredError,
  BudgetExceededError,
  ConfigError,
  GuardrailError,
  MaxTurnsError,
  PolicyDeniedError,
  PolicyError,
  ProviderError,
} from '../errors.ts';
import { toJson } from '../json.ts';
import { PROVIDER_ERROR_CODES } from '../types/generated/constants.ts';
import type { ErrorCode } from '../types/generated/core.ts';

export interface NativeError {
  code: ErrorCode;
  message: string;
  retryable: boolean;
  status?: number;
  retryAfterMs?: number;
  details?: { thrown?: number };
}

const MAX_MESSAGE_CHARS = 100_000;

const ERROR_CLASS_BY_CODE: Partial<Record<ErrorCode, typeof AgentError>> = {
  policy_denied: PolicyDeniedError,
  approval_required: ApprovalRequiredError,
  guardrail_blocked: GuardrailError,
  max_iterations_reached: MaxTurnsError,
  repeated_call: MaxTurnsError,
  budget_exceeded: BudgetExceededError,
};

/** `task.thrownValues` has the values that callbacks threw, and `task.abortReason` the cancellation reason. */
export function toError(native: NativeError, task: { thrownValues: unknown[]; abortReason: unknown }): AgentError {
  const { code, message, details, ...providerFields } = native;
  if (code === 'invalid_config') return Object.assign(new ConfigError(message), details && { details });
  let options: ErrorOptions | undefined;
  if (details?.thrown !== undefined) options = { cause: task.thrownValues[details.thrown] };
  else if (code === 'aborted' && task.abortReason) options = { cause: task.abortReason };
  if ((PROVIDER_ERROR_CODES as readonly ErrorCode[]).includes(code)) {
    return Object.assign(new ProviderError(code, message, options), providerFields);
  }
  const error = new (ERROR_CLASS_BY_CODE[code] ?? AgentError)(code, message, options);
  if (!(error instanceof PolicyError)) return error;
  Object.assign(error, details);
  return Object.defineProperty(error, 'arguments', { enumerable: false });
}

/** Returns a message for any thrown value. Never throws. */
export function getErrorMessage(thrown: unknown): string {
  try {
    const { message } = Object(thrown) as { message?: unknown };
    if (typeof message === 'string' && message) return message;
    return typeof thrown === 'object' && thrown && !(thrown instanceof Error) ? toJson(thrown) : String(thrown);
  } catch {
    return 'an error that cannot be shown';
  }
}

/** Serializes a value that a callback threw as a core error. `index` is its index in `thrownValues`. Never throws. */
export function serializeThrownValue(thrown: unknown, index: number): string {
  const error = {
    code: 'callback_failed',
    message: getErrorMessage(thrown).slice(0, MAX_MESSAGE_CHARS),
    details: { thrown: index },
  };
  try {
    const { status, code, retryable, retryAfterMs } = Object(thrown) as Record<string, unknown>;
    const toBoundedInteger = (value: unknown, max: number) =>
      typeof value === 'number' && value >= 0 && value <= max ? Math.ceil(value) : undefined;
    return JSON.stringify({
      ...error,
      status: toBoundedInteger(status, 599),
      details: {
        thrown: index,
        code: typeof code === 'string' ? code : undefined,
        retryable: typeof retryable === 'boolean' ? retryable : undefined,
      },
      retryAfterMs: toBoundedInteger(retryAfterMs, 2 ** 32),
    });
  } catch {
    return JSON.stringify(error);
  }
}
