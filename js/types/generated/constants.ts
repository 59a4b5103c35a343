// Generated from crates/core by `npm run generate`. Do not edit.

export const AGENT_OPTION_TYPES = {
  "agentsMd": {
    "type": "string"
  },
  "handoffDescription": {
    "type": "string"
  },
  "parallelTools": {
    "type": "boolean"
  },
  "maxIterations": {
    "type": "integer",
    "minimum": 1,
    "maximum": 4294967295
  },
  "timeoutMs": {
    "type": "integer",
    "minimum": 1,
    "maximum": 4294967295
  },
  "maxToolOutputChars": {
    "type": "integer",
    "minimum": 0,
    "maximum": 4294967295
  },
  "maxHistoryMessages": {
    "type": "integer",
    "minimum": 1,
    "maximum": 4294967295
  },
  "maxContextTokens": {
    "type": "integer",
    "minimum": 1,
    "maximum": 4294967295
  },
  "maxOutputRetries": {
    "type": "integer",
    "minimum": 0,
    "maximum": 4294967295
  },
  "streamUnchecked": {
    "type": "boolean"
  },
  "redact": {
    "type": "array"
  }
} as const;

export const EVENT_TYPES = [
  "state_changed",
  "iteration_start",
  "thinking",
  "stream",
  "partial_output",
  "tool_call",
  "tool_output",
  "tool_result",
  "permission_request",
  "permission_response",
  "guardrail_blocked",
  "subagent_event",
  "handoff",
  "plan",
  "compaction",
  "images_removed",
  "queued",
  "retry",
  "fallback",
  "error",
  "done"
] as const;

export const MAX_IMAGE_BYTES = 50331648;

export const PROVIDER_ERROR_CODES = [
  "authentication",
  "quota_exhausted",
  "model_not_found",
  "endpoint_not_found",
  "bad_request",
  "context_overflow",
  "rate_limited",
  "server_error",
  "connection_failed",
  "stream_stalled",
  "incomplete_reply",
  "malformed_reply",
  "reply_too_large",
  "refused"
] as const;

export const RECOVERY_INTERVAL_MS = 2000;
