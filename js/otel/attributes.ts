// Maps log fields to the attributes of the GenAI semantic conventions. Other attributes have the prefix `coderun.`.
import type { Attributes } from '@opentelemetry/api';
import type { Usage } from '../types/generated/core.ts';
import type { LogEvent } from '../types/log.ts';

/** A log line with the fields that spans use. Which of them are present depends on `type`. */
export interface Line extends LogEvent {
  provider: string;
  model: string;
  host?: string;
  port?: number;
  retries: number;
  summary: boolean;
  usage: Usage;
  finish: string;
  calls: number;
  tool: string;
  callId: string;
  callKey: string;
  idempotencyKey: string;
  clientSide?: boolean;
  to: string;
  success: boolean;
  status?: string;
  code?: string;
  error?: string | null;
}

/** Each summed field of `Usage`, with the name of its attribute. */
export const USAGE_ATTRIBUTES = [
  ['prompt_tokens', 'gen_ai.usage.input_tokens'],
  ['completion_tokens', 'gen_ai.usage.output_tokens'],
  ['cached_tokens', 'gen_ai.usage.cache_read.input_tokens'],
  ['cache_write_tokens', 'gen_ai.usage.cache_write.input_tokens'],
  ['reasoning_tokens', 'gen_ai.usage.reasoning.output_tokens'],
  ['cost_usd', 'coderun.usage.cost_usd'],
] as const;

/** The log fields that every span event records. */
const METADATA_FIELDS = [
  'tool',
  'callId',
  'stage',
  'name',
  'pass',
  'decision',
  'policyVersion',
  'approved',
  'clientSide',
  'success',
  'code',
];
/** The log fields that a span event records only with `includeContent`. */
const CONTENT_FIELDS = ['reason', 'error'];

function getCommonAttributes(operationName: string, line: Line): Attributes {
  return {
    'gen_ai.operation.name': operationName,
    'gen_ai.agent.name': line.agentName,
    'gen_ai.conversation.id': line.sessionId,
  };
}

export function getAgentAttributes(line: Line): Attributes {
  return {
    ...getCommonAttributes('invoke_agent', line),
    'coderun.run.id': line.runId,
    'coderun.tenant.id': line.tenantId,
  };
}

export function getRequestAttributes(line: Line): Attributes {
  return {
    ...getCommonAttributes('chat', line),
    'gen_ai.provider.name': line.provider,
    'gen_ai.request.model': line.model,
    'server.address': line.host,
    'server.port': line.port,
    'coderun.turn': line.turn,
    'coderun.summary': line.summary || undefined,
  };
}

export function getResponseAttributes({ finish, calls: callCount }: Line): Attributes {
  const finishReason = finish === 'stop' && callCount > 0 ? 'tool_call' : finish;
  return { 'gen_ai.response.finish_reasons': [finishReason] };
}

export function getToolAttributes(line: Line, includeContent: boolean): Attributes {
  return {
    ...getCommonAttributes('execute_tool', line),
    'gen_ai.tool.name': line.tool,
    'gen_ai.tool.type': 'function',
    'gen_ai.tool.call.id': line.callId,
    'coderun.scope': line.scope,
    'gen_ai.tool.call.arguments': includeContent ? JSON.stringify(line.args) : undefined,
  };
}

export function getTransferAttributes(mode: 'return_to_caller' | 'pass_control', targetName: string): Attributes {
  return { 'gen_ai.transfer.mode': mode, 'gen_ai.transfer.target.name': targetName };
}

/** Returns the attributes of a span event. It uses an allow-list, so that a new log field cannot leak into traces. */
export function getEventAttributes(line: Line, includeContent: boolean): Attributes {
  const fieldNames = includeContent ? [...METADATA_FIELDS, ...CONTENT_FIELDS] : METADATA_FIELDS;
  // A wait's `reason` is a constant, whereas a check's can quote content.
  const attributes: Attributes = line.type === 'queued' ? { reason: String(line.reason) } : {};
  for (const name of fieldNames) {
    if (line[name] != null) attributes[name] = line[name] as Attributes[string];
  }
  return attributes;
}
