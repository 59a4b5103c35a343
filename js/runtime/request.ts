// Validates and serializes runtime requests and tool settlements for the core.
import { ConfigError } from '../errors.ts';
import { resolvePromptImage } from '../tool/images.ts';
import { isObject } from '../json.ts';
import { getAddon } from '../native/addon.ts';
import {
  anyValueRule,
  checkOptions,
  anyOf,
  booleanRule,
  describeValue,
  arrayRule,
  arrayOf,
  objectRule,
  stringRule,
  type Rule,
  type Rules,
} from '../validation/rules.ts';
import { RUN_RULES, hitlModeRule } from '../validation/agent-options.ts';
import { isStandardSchema } from '../schema/standard.ts';
import { readDefinition } from '../tool/suite.ts';
import { toToolOutput } from '../tool/output.ts';
import { COMMON_TOOL_RULES, tool } from '../tool/tool.ts';
import type { ToolOutput } from '../types/generated/core.ts';
import type { RuntimeRequest, ToolSettlement } from '../types/runtime.ts';

const SHARED_RUN_OPTIONS = ['images', 'agentsMd', 'maxIterations', 'timeoutMs', 'parallelTools', 'budget'];

const storableSchemaRule: Rule = [
  'a JSON Schema (requests are stored, so set a Standard Schema on an agent in `agents`)',
  (value, name) => !isStandardSchema(value) && (RUN_RULES.outputSchema as Rule)[1](value, name),
];

/** The request options that are persisted. */
export const STORED_REQUEST_RULES: Rules = {
  ...Object.fromEntries(SHARED_RUN_OPTIONS.map((name) => [name, RUN_RULES[name] as Rule])),
  input: anyOf(stringRule, arrayRule),
  agent: stringRule,
  instructions: stringRule,
  tools: arrayOf(objectRule),
  hitlMode: hitlModeRule,
  outputSchema: storableSchemaRule,
  runId: stringRule,
  sessionId: stringRule,
};
const REQUEST_RULES: Rules = { ...STORED_REQUEST_RULES, context: anyValueRule, signal: RUN_RULES.signal as Rule };
export const RETRY_LIMIT_RULES: Rules = {
  maxIterations: RUN_RULES.maxIterations as Rule,
  budget: RUN_RULES.budget as Rule,
};
const TOOL_DECLARATION_RULES: Rules = { ...COMMON_TOOL_RULES, parameters: storableSchemaRule, clientSide: booleanRule };
/** The extra fields of provider-specific tool definition formats. */
const PROVIDER_FORMAT_FIELDS = ['type', 'function', 'strict', 'input_schema', 'inputSchema'];

export function checkRequest(
  request: RuntimeRequest,
  rules: Rules = REQUEST_RULES,
): RuntimeRequest & { runId: string } {
  const validatedRequest = checkOptions(request, rules, 'a run', ['input']);
  return { ...validatedRequest, runId: validatedRequest.runId ?? getAddon().createRunId() };
}

export function serializeRequest(request: RuntimeRequest): object {
  const { input, images, runId, sessionId, tools, context: _context, signal: _signal, ...spec } = request;
  const inputFields = typeof input === 'string' ? { prompt: input } : { history: input };
  return {
    ...inputFields,
    images: images?.map(resolvePromptImage),
    runId,
    sessionId,
    spec: { ...spec, tools: tools?.map(toToolDeclaration) },
  };
}

/** Throws if a run would reject one of `definitions`. Defining a tool makes the core validate its name and schema. */
export function checkToolDeclarations(definitions: readonly object[]): void {
  for (const definition of definitions) {
    const { name, parameters } = toToolDeclaration(definition) as {
      name: string;
      parameters?: Record<string, unknown>;
    };
    tool({ name, parameters, execute: () => '' });
  }
}

function toToolDeclaration(definition: object): object {
  const { execute, ...fields } = readDefinition(definition as Record<string, unknown>);
  if (execute) {
    throw new ConfigError(
      `The request tool \`${fields.name}\` cannot have \`execute\`, because requests are stored. Add the tool to an agent in \`agents\`, or use \`executeDynamicTool\`.`,
    );
  }
  const entries = Object.entries({ ...definition, ...(definition as { function?: object }).function });
  const declaredFields = Object.fromEntries(entries.filter(([field]) => !PROVIDER_FORMAT_FIELDS.includes(field)));
  return checkOptions({ ...declaredFields, ...fields }, TOOL_DECLARATION_RULES, `the tool \`${fields.name}\``);
}

export function toStructuredToolOutput(value: unknown): ToolOutput {
  const output = toToolOutput(value);
  return typeof output === 'string' ? { success: true, content: output } : output;
}

export function serializeSettlements(settlements: readonly ToolSettlement[]): object[] {
  if (!Array.isArray(settlements)) {
    throw new ConfigError(
      `\`outputs\` must be an array of \`{ callId, output }\`; received ${describeValue(settlements)}.`,
    );
  }
  return settlements.map((settlement) => {
    const rules = { callId: stringRule, output: anyValueRule, retry: booleanRule };
    const { callId, retry } = checkOptions(settlement, rules, 'an output', ['callId']);
    const hasOutput = isObject(settlement) && 'output' in settlement;
    if (Boolean(retry) === hasOutput) {
      throw new ConfigError(
        `The \`outputs\` item for call \`${callId}\` must have exactly one of \`output\` and \`retry: true\`.`,
      );
    }
    return { callId, output: retry ? undefined : toStructuredToolOutput(settlement.output) };
  });
}
