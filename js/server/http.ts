// JSON request bodies, JSON responses, and the errors that a client receives.
import { AgentError, ConfigError } from '../errors.ts';
import { isObject } from '../json.ts';
import { checkOptions, type Rule, type Rules } from '../validation/rules.ts';
import { parseJsonWithRawNumbers } from './numbers.ts';

/** An error whose `status`, `code` and `message` are sent to the client. */
export class HttpError extends Error {
  readonly status: number;
  readonly code: string;

  constructor(status: number, code: string, message: string) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** The runtime errors whose messages are safe to send, since they contain only the client's own data. */
const STATUS_BY_ERROR_CODE: Partial<Record<AgentError['code'], number>> = {
  invalid_outputs: 400,
  forbidden: 403,
  run_not_found: 404,
  conflict: 409,
  runtime_closed: 503,
};

export const NO_STORE_HEADERS: Record<string, string> = {
  'cache-control': 'no-store',
  'x-content-type-options': 'nosniff',
};

/** The options whose values come from the client, and that only the core validates. */
const CLIENT_OPTION_NAMES: unknown[] = ['images', 'runId', 'sessionId'];

export const NON_BLANK_RULE: Rule = [
  'a string that is not blank',
  (value) => typeof value === 'string' && value.trim() !== '',
];

export function createBadRequestError(message: string): HttpError {
  return new HttpError(400, 'invalid_request', message);
}

export function hasErrorCode(error: unknown, code: AgentError['code']): boolean {
  return error instanceof AgentError && error.code === code;
}

/** Returns `undefined` if `error` is an internal error, whose message the client must not receive. */
export function toClientError(error: unknown): HttpError | undefined {
  if (error instanceof HttpError) return error;
  if (!(error instanceof AgentError)) return undefined;
  if (error instanceof ConfigError && CLIENT_OPTION_NAMES.includes(error.details?.option)) {
    return createBadRequestError(error.message);
  }
  const status = STATUS_BY_ERROR_CODE[error.code];
  return status ? new HttpError(status, error.code, error.message) : undefined;
}

/** Calls `operation`, whose options must all come from the client, and rethrows a `ConfigError` as a 400 error. */
export async function mapConfigErrorTo400<T>(operation: () => T): Promise<Awaited<T>> {
  try {
    return await operation();
  } catch (error) {
    if (error instanceof ConfigError) throw createBadRequestError(error.message);
    throw error;
  }
}

export function createJsonResponse(value: unknown, status = 200): Response {
  return Response.json(value, { status, headers: NO_STORE_HEADERS });
}

export function createNoContentResponse(): Response {
  return new Response(null, { status: 204, headers: NO_STORE_HEADERS });
}

export function createErrorResponse({ status, code, message }: HttpError): Response {
  return createJsonResponse({ error: { code, message } }, status);
}

/** Resolves to the fields of `body` that are set. Rejects with a 400 error if `body` violates `rules`. */
export function validateFields<T extends object>(body: object, rules: Rules, ...requiredNames: string[]): Promise<T> {
  return mapConfigErrorTo400(() => checkOptions(body as T, rules, 'the request', requiredNames));
}

/** Requests whose body was parsed by middleware, and held a number beyond `Number.MAX_SAFE_INTEGER`. */
export const requestsWithRoundedNumbers: WeakSet<Request> = new WeakSet();

/** Throws a 400 error with `code` if middleware may have rounded a number in the body of `request`. */
export function assertNoRoundedNumbers(request: Request, code: string): void {
  if (!requestsWithRoundedNumbers.has(request)) return;
  const message = 'The body has a number beyond 2^53 - 1, which the JSON middleware may have rounded. Send a string.';
  throw new HttpError(400, code, message);
}

/** Parses the body of `request` as a JSON object. An empty body is parsed as `{}`. */
export async function readJsonBody(request: Request, maxBytes: number): Promise<Record<string, unknown>> {
  // This prevents CSRF: a form cannot send this content type, and a cross-origin script needs a preflight to send it.
  if (!/^application\/json\s*(;|$)/i.test(request.headers.get('content-type') ?? '')) {
    throw new HttpError(415, 'unsupported_media_type', 'The `content-type` header must be application/json.');
  }
  const text = await readBodyText(request, maxBytes);
  let body: unknown;
  try {
    body = parseJsonWithRawNumbers(text || '{}');
  } catch {
    throw createBadRequestError('The body is not valid JSON.');
  }
  if (!isObject(body)) throw createBadRequestError('The body must be a JSON object.');
  return body;
}

function createBodyTooLargeError(maxBytes: number): HttpError {
  return new HttpError(413, 'body_too_large', `The body is larger than ${maxBytes} bytes.`);
}

async function readBodyText(request: Request, maxBytes: number): Promise<string> {
  if (Number(request.headers.get('content-length')) > maxBytes) throw createBodyTooLargeError(maxBytes);
  if (request.bodyUsed) throw new ConfigError('`request.body` was already consumed. Read `request.clone()` instead.');
  const chunks: Uint8Array[] = [];
  let byteCount = 0;
  try {
    for await (const chunk of request.body ?? []) {
      byteCount += chunk.length;
      if (byteCount > maxBytes) break;
      chunks.push(chunk);
    }
  } catch {
    throw createBadRequestError('The connection closed before the body was complete.');
  }
  if (byteCount > maxBytes) throw createBodyTooLargeError(maxBytes);
  return Buffer.concat(chunks).toString();
}
