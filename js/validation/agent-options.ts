// Validation rules for agent and run options.
import { isObject } from '../json.ts';
import { AGENT_OPTION_TYPES } from '../types/generated/constants.ts';
import {
  nonNegativeNumberRule,
  anyValueRule,
  functionRule,
  anyOf,
  booleanRule,
  arrayRule,
  arrayOf,
  objectRule,
  oneOf,
  schemaRule,
  objectOf,
  signalRule,
  stringRule,
  stringRecordRule,
  integerInRange,
  type Rule,
  type Rules,
} from './rules.ts';

export const objectWithMethod = (method: string): Rule => [
  `an object with a \`${method}\` method`,
  (value) => isObject(value) && typeof value[method] === 'function',
];
const effortRule = oneOf('none', 'minimal', 'low', 'medium', 'high', 'xhigh', 'max');
const guardrailsRule = arrayOf(functionRule);

const SINGLE_MODEL_RULES: Rules = {
  provider: anyOf(stringRule, objectWithMethod('stream')),
  model: stringRule,
  baseurl: stringRule,
  baseUrl: stringRule,
  baseURL: stringRule,
  apikey: stringRule,
  apiKey: stringRule,
  headers: stringRecordRule,
  temperature: nonNegativeNumberRule,
  maxTokens: integerInRange(1),
  toolChoice: anyOf(
    oneOf('auto', 'none', 'required'),
    objectOf({ type: stringRule, name: stringRule, function: objectOf({ name: stringRule }, 'name') }),
  ),
  responseFormat: objectOf({ type: oneOf('text', 'json_object', 'json_schema'), json_schema: objectRule }, 'type'),
  reasoning: anyOf(booleanRule, effortRule, objectOf({ effort: effortRule, budgetTokens: integerInRange(0) })),
  extraBody: objectRule,
  stream: booleanRule,
  streamOptions: anyOf(objectRule, ['false', (value) => value === false]),
  maxRetries: integerInRange(0),
  idleTimeoutMs: integerInRange(1),
  firstTokenTimeoutMs: integerInRange(1),
  rateLimit: objectOf({
    requestsPerMinute: integerInRange(1),
    tokensPerMinute: integerInRange(1),
    maxConcurrentRequests: integerInRange(1),
  }),
  pricing: objectOf(
    {
      input: nonNegativeNumberRule,
      cached: nonNegativeNumberRule,
      cacheWrite: nonNegativeNumberRule,
      output: nonNegativeNumberRule,
    },
    'input',
    'output',
  ),
};

export const MODEL_RULES: Rules = { ...SINGLE_MODEL_RULES, fallbacks: arrayOf(objectOf(SINGLE_MODEL_RULES)) };

type OptionType = (typeof AGENT_OPTION_TYPES)[keyof typeof AGENT_OPTION_TYPES];

function createRule(option: OptionType): Rule {
  if (option.type === 'integer') return integerInRange(option.minimum, option.maximum);
  return { array: arrayOf(stringRule), boolean: booleanRule, string: stringRule }[option.type];
}

export const SETTINGS_RULES: Rules = {
  ...MODEL_RULES,
  ...Object.fromEntries(Object.entries(AGENT_OPTION_TYPES).map(([name, option]) => [name, createRule(option)])),
  instructions: anyOf(stringRule, functionRule),

  tools: arrayRule,
  subagents: arrayRule,
  handoffs: arrayRule,

  executeTool: functionRule,
  workspace: stringRule,
  outputSchema: schemaRule,
  budget: objectOf({ tokens: integerInRange(0, Number.MAX_SAFE_INTEGER), usd: nonNegativeNumberRule }),

  inputGuardrails: guardrailsRule,
  toolGuardrails: guardrailsRule,
  outputGuardrails: guardrailsRule,
  needsApproval: anyOf(booleanRule, arrayOf(stringRule)),
  permissionHandler: functionRule,
  policies: objectOf({ toolPolicy: functionRule, handoffPolicy: functionRule }),
};

const RUN_DEFAULT_RULES: Rules = { signal: signalRule, onEvent: functionRule };

export const AGENT_RULES: Rules = {
  name: ['a non-blank string', (value) => typeof value === 'string' && value.trim() !== ''],
  ...SETTINGS_RULES,
  ...RUN_DEFAULT_RULES,
};

export const RUN_RULES: Rules = {
  ...SETTINGS_RULES,
  history: arrayRule,
  images: arrayRule,
  ...RUN_DEFAULT_RULES,
  context: anyValueRule,
  logger: objectWithMethod('log'),
  record: objectOf(
    {
      sink: functionRule,
      includePromptText: booleanRule,
      replayable: booleanRule,
      contextRedactor: functionRule,
      metadata: objectRule,
    },
    'sink',
  ),
};

export const hitlModeRule: Rule = oneOf('disabled', 'external_write_only', 'external_only', 'approval_only');
export const runtimeRule: Rule = [
  'a runtime from `await createRuntime()`',
  (value) => isObject(value) && typeof value.as === 'function',
];
