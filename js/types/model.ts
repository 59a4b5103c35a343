import type { Usage } from './generated/core.ts';
import type { HistoryItem } from './history.ts';
import type { JsonSchema } from './schema.ts';

/** A protocol, or a vendor preset that selects a protocol and a base URL. */
export type ProviderName =
  | 'openai-compatible'
  | 'openai-responses'
  | 'anthropic'
  | 'gemini'
  | 'openai'
  | 'azure'
  | 'ollama'
  | 'openrouter'
  | 'groq'
  | 'deepseek'
  | 'mistral'
  | 'xai';

export type ReasoningEffort = 'none' | 'minimal' | 'low' | 'medium' | 'high' | 'xhigh' | 'max';

/** Whether the model may, must not or must call a tool, or which one it must call. */
export type ToolChoice =
  'auto' | 'none' | 'required' | { name: string } | { type: 'function'; function: { name: string } };

export interface ModelSettings {
  /** A protocol, a vendor preset, or a custom provider. Default: the provider from `setDefaultProvider`. */
  provider?: ProviderName | Provider;
  /** The provider's model id. */
  model?: string;
  /** The API base URL, in the same form as in the vendor's SDK. */
  baseurl?: string;
  /** Alias of `baseurl`. */
  baseUrl?: string;
  /** Alias of `baseurl`. */
  baseURL?: string;
  /** The API key. Default: the vendor's environment variable, which is sent only to that vendor's host. */
  apikey?: string;
  /** Alias of `apikey`. */
  apiKey?: string;
  /** Additional request headers. They override the built-in headers. */
  headers?: Record<string, string>;
  /** The sampling temperature. Omitted for Claude models that reject it. */
  temperature?: number;
  /** The maximum number of output tokens per response. */
  maxTokens?: number;
  /** Controls tool use. A forced choice applies until the model has made a tool call. */
  toolChoice?: ToolChoice;
  /** The response format, as in Chat Completions. The output is not validated, so prefer `outputSchema`. */
  responseFormat?:
    | { type: 'text' | 'json_object' }
    | { type: 'json_schema'; json_schema: { name: string; schema: JsonSchema; strict?: boolean } };
  /** The reasoning effort. `true` means `medium`, and `false` means `none`. */
  reasoning?: boolean | ReasoningEffort | { effort?: ReasoningEffort; budgetTokens?: number };
  /** Merged into each request's body. `null` removes a field. */
  extraBody?: Record<string, unknown>;
  /** Whether to request a streaming response. Default: `true`. */
  stream?: boolean;
  /** The `stream_options` of Chat Completions. `false` omits the field. Default: requests usage. */
  streamOptions?: Record<string, unknown> | false;
  /** The maximum number of retries after a transient failure. Default: 3. */
  maxRetries?: number;
  /** The maximum time without data from the provider, in milliseconds. Default: 300,000. */
  idleTimeoutMs?: number;
  /** The maximum time until a response's first token, in milliseconds. The request is then retried. Default: none. */
  firstTokenTimeoutMs?: number;
  /** Limits for this host, key and model in this process. Default: only those learned from the provider's responses. */
  rateLimit?: {
    /** Requests are spaced evenly, with bursts of at most one second's share. */
    requestsPerMinute?: number;
    /** Input and output tokens. A request is counted by its estimate until it reports its usage. */
    tokensPerMinute?: number;
    /** The maximum number of requests in flight. */
    maxConcurrentRequests?: number;
  };
  /** Prices in US dollars per million tokens. Required for `usage.cost_usd` and `budget.usd`. */
  pricing?: {
    /** The price of prompt tokens. */
    input: number;
    /** The price of prompt tokens read from the provider's cache. Default: `input`. */
    cached?: number;
    /** The price of prompt tokens written to the provider's cache. Default: 1.25 times `input`. */
    cacheWrite?: number;
    /** The price of completion tokens, including reasoning. */
    output: number;
  };
  /** Models to use if this one fails. Each inherits unset options, but never the API key for a different host. */
  fallbacks?: readonly Omit<ModelSettings, 'fallbacks'>[];
}

/** A custom model provider. Retries, fallbacks, limits and budgets apply as for built-in providers. */
export interface Provider {
  /** Yields the response parts, ending with `finish`. A thrown error with a `status` is classified as an HTTP error. */
  stream(
    request: ProviderRequest,
  ): AsyncIterable<ProviderPart> | Iterable<ProviderPart> | Promise<AsyncIterable<ProviderPart>>;
  /** The default model id, for agents that do not set `model`. */
  readonly model?: string;
}

export interface ProviderRequest extends Pick<
  ModelSettings,
  'temperature' | 'toolChoice' | 'responseFormat' | 'reasoning' | 'extraBody'
> {
  model: string;
  /** The system prompt. */
  instructions: string;
  messages: HistoryItem[];
  tools: { name: string; description: string; parameters: JsonSchema }[];
  outputSchema?: JsonSchema;
  /** The output token limit, capped at the remaining budget. */
  maxTokens?: number;
  /** Aborted when the response is no longer needed. */
  signal: AbortSignal;
}

export type ProviderPart =
  | { type: 'text'; text: string }
  | { type: 'thinking'; text: string }
  | { type: 'tool_call'; id?: string; name: string; arguments?: string | Record<string, unknown> }
  | { type: 'finish'; reason?: 'stop' | 'tool_calls' | 'length' | 'refused'; usage?: Partial<Usage> };
