// Public signatures use the types of the main entry, so that dist/server.d.ts imports them and has no second `Agent`.
import type { AnyAgent, HitlMode, Principal, RuntimeRequest } from '../entries/index.ts';
import { isObject } from '../json.ts';
import {
  functionRule,
  checkOptions,
  booleanRule,
  arrayOf,
  objectRule,
  integerInRange,
  type Rule,
  type Rules,
} from '../validation/rules.ts';
import { hitlModeRule } from '../validation/agent-options.ts';

/** Handles one request. The promise never rejects: an error becomes an error response. */
export type Handler = (request: Request) => Promise<Response>;

type AuthenticationResult<Caller> = Caller | Response | null | undefined;

export interface HandlerOptions<Caller extends Principal = Principal> {
  /** One of the runtime's `agents`, or its name. By default, an agent with only the runtime's model settings. */
  agent?: string | AnyAgent;
  /** Returns the principal of each `request`. `null` results in a 401, and a `Response` is sent unchanged. */
  authenticate(request: Request): AuthenticationResult<Caller> | PromiseLike<AuthenticationResult<Caller>>;
  /** Which calls require approval, in addition to those that the agent's checks select. By default `disabled`. */
  hitlMode?: HitlMode;
  /** Additional tool declarations for every run. The client executes those with `clientSide`. */
  tools?: RuntimeRequest['tools'];
  /** Creates the `context` of the principal's runs. A recovered run receives one from its user's next request. */
  context?(request: Request, principal: Caller): unknown;
  /** The path prefix of all routes. By default, everything before the first segment that is a route's name. */
  basePath?: string;
  /** Serves the console page at `/console`. */
  console?: boolean;
  /** The maximum size of a request body, in bytes. By default 4 MiB. */
  maxBodyBytes?: number;
  /** Other origins, such as `https://app.example.com`, whose pages may call the routes with the user's cookies. */
  allowedOrigins?: readonly string[];
  /** If `false`, this handler executes no run. It only serves stored runs and records decisions and outputs. */
  advance?: boolean;
  /** Sends every client what operators receive: error messages, the reasons of checks, costs and model names. */
  exposeErrors?: boolean;
  /** Receives the cause of each failed run and of each 500 response. By default these become process warnings. */
  onError?(error: unknown): unknown;
}

/** The validated options, with defaults applied. */
export type HandlerSettings = HandlerOptions &
  Required<Pick<HandlerOptions, 'maxBodyBytes' | 'allowedOrigins' | 'advance' | 'exposeErrors'>>;

const MEBIBYTE = 1024 * 1024;

const ORIGIN_RULE: Rule = [
  'an origin such as "https://app.example.com", with no path',
  (value) => typeof value === 'string' && URL.parse(value)?.origin === value,
];

const OPTION_RULES: Rules = {
  authenticate: functionRule,
  hitlMode: hitlModeRule,
  tools: arrayOf(objectRule),
  context: functionRule,
  basePath: ['a path that starts with "/"', (value) => typeof value === 'string' && /^\/[^?#]*$/.test(value)],
  console: booleanRule,
  maxBodyBytes: integerInRange(1, 256 * MEBIBYTE),
  allowedOrigins: arrayOf(ORIGIN_RULE),
  advance: booleanRule,
  exposeErrors: booleanRule,
  onError: functionRule,
};

export function resolveSettings(options: HandlerOptions, agentNames: readonly string[]): HandlerSettings {
  const agentRule: Rule = [
    `one of the runtime's \`agents\`, or its name: [${agentNames.join(', ')}]`,
    (value) => agentNames.includes((isObject(value) ? value.name : value) as string),
  ];
  return {
    maxBodyBytes: 4 * MEBIBYTE,
    allowedOrigins: [],
    advance: true,
    exposeErrors: false,
    ...checkOptions(options, { agent: agentRule, ...OPTION_RULES }, 'createHandler()', ['authenticate']),
  };
}
