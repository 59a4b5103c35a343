// A provider that returns scripted responses, for tests that need no API key.
import type { Awaitable, Provider, ProviderPart, ProviderRequest, Usage } from '../entries/index.ts';
import { ConfigError } from '../errors.ts';
import {
  anyValueRule,
  checkOptions,
  anyOf,
  describeValue,
  arrayOf,
  objectRule,
  oneOf,
  objectOf,
  stringRule,
  type Rules,
} from '../validation/rules.ts';

export interface ScriptedReply {
  /** The response text. A string is streamed one word per chunk, and an array one item per chunk. */
  text?: string | readonly string[];
  /** Reasoning, streamed before the text. */
  thinking?: string;
  /** `args` may be a string, to script arguments that are not valid JSON. */
  toolCalls?: readonly { name: string; args?: Record<string, unknown> | string; id?: string }[];
  /** The finish reason. Default: `stop`. */
  finish?: 'stop' | 'length' | 'refused';
  /** The token usage to report. Default: an estimate. */
  usage?: Partial<Usage>;
  /** Thrown after the text. With a `status` property, it is classified as that HTTP error. */
  error?: unknown;
}

/** The response text, a `ScriptedReply`, or a function that returns either for a request. */
export type ScriptStep = string | ScriptedReply | ((request: ProviderRequest) => Awaitable<string | ScriptedReply>);

export interface ScriptedModel extends Provider {
  /** The requests received so far. */
  readonly requests: ProviderRequest[];
}

const REPLY_RULES: Rules = {
  text: anyOf(stringRule, arrayOf(stringRule)),
  thinking: stringRule,
  toolCalls: arrayOf(objectOf({ name: stringRule, args: anyOf(objectRule, stringRule), id: stringRule }, 'name')),
  finish: oneOf('stop', 'length', 'refused'),
  usage: objectRule,
  error: anyValueRule,
};

/** Creates a provider that consumes one step of `script` per request. A single function handles every request. */
export function scriptedModel(script: readonly ScriptStep[] | Extract<ScriptStep, CallableFunction>): ScriptedModel {
  const toReply = (step: string | ScriptedReply) =>
    typeof step === 'string' ? { text: step } : checkOptions(step, REPLY_RULES, 'a scripted reply');
  if (typeof script !== 'function') {
    if (!Array.isArray(script)) {
      throw new ConfigError(
        `scriptedModel(): \`script\` must be an array or a function; received ${describeValue(script)}.`,
      );
    }
    for (const step of script) if (typeof step !== 'function') toReply(step);
  }
  const requests: ProviderRequest[] = [];
  return {
    model: 'scripted',
    requests,
    async *stream(request) {
      const requestIndex = requests.length;
      requests.push(request);
      const step = typeof script === 'function' ? script : script[requestIndex];
      if (step === undefined) {
        // Status 400 prevents both retries and fallbacks.
        throw Object.assign(new Error(`The script has no reply for request ${requestIndex + 1}.`), { status: 400 });
      }
      yield* generateParts(toReply(typeof step === 'function' ? await step(request) : step));
    },
  };
}

function* generateParts({
  text = [],
  thinking,
  toolCalls = [],
  finish,
  usage,
  error,
}: ScriptedReply): Generator<ProviderPart> {
  if (thinking) yield { type: 'thinking', text: thinking };
  for (const chunk of typeof text === 'string' ? text.split(/(?<=\s)(?=\S)/) : text)
    yield { type: 'text', text: chunk };
  if (error) throw error;
  for (const { id, name, args } of toolCalls) yield { type: 'tool_call', id, name, arguments: args };
  yield { type: 'finish', reason: finish, usage };
}
