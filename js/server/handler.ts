import { getErrorMessage } from '../native/errors.ts';
// Public signatures use the types of the main entry, so that dist/server.d.ts imports them and has no second `Agent`.
import type { Principal, Runtime } from '../entries/index.ts';
import { isolateErrors } from '../listeners.ts';
import { checkOptions } from '../validation/rules.ts';
import { runtimeRule } from '../validation/agent-options.ts';
import { ConfigError } from '../errors.ts';
import { AS_CLIENT, CHECK_TOOLS, type RuntimeWithClientView } from '../runtime/client.ts';
import { addCorsHeaders, assertSameOrigin, createPreflightResponse } from './cross-origin.ts';
import { createErrorResponse, HttpError, readJsonBody, toClientError } from './http.ts';
import { resolveSettings, type Handler, type HandlerOptions } from './options.ts';
import { Recovery } from './recovery.ts';
import type { RequestContext } from './request-context.ts';
import { findRoute } from './router.ts';
import { createRunContext } from './runs.ts';

/** The state that all requests of one handler share. */
interface HandlerState extends Pick<RequestContext, 'settings' | 'reportError' | 'toHttpError'> {
  rootRuntime: RuntimeWithClientView;
  recovery: Recovery | undefined;
}

function emitWarning(error: unknown): void {
  process.emitWarning(getErrorMessage(error), { type: 'CoderunWarning' });
}

/** Callers without a `userId` share their runs, so a field that was meant as one must not be ignored. */
function checkForMisspeltUserId(principal: object): void {
  const field = Object.keys(principal).find((name) => name !== 'userId' && /^(user.*|id|uid|sub)$/i.test(name));
  if (field) throw new ConfigError(`\`authenticate\` returned \`${field}\` and no \`userId\`. Set \`userId\`.`);
}

/** Serves a runtime over HTTP: chats for the AI SDK's `useChat`, runs, sessions and approvals. */
export function createHandler<Caller extends Principal>(runtime: Runtime, options: HandlerOptions<Caller>): Handler {
  checkOptions({ runtime }, { runtime: runtimeRule }, 'createHandler()', ['runtime']);
  const settings = resolveSettings(options, runtime.agentNames);
  const rootRuntime = runtime as RuntimeWithClientView;
  rootRuntime[CHECK_TOOLS](settings.tools ?? []);
  const reportError = isolateErrors('onError', settings.onError ?? emitWarning);
  function toHttpError(error: unknown): HttpError {
    const clientError = toClientError(error);
    if (clientError) return clientError;
    reportError(error);
    return new HttpError(500, 'internal', settings.exposeErrors ? getErrorMessage(error) : 'Internal server error.');
  }
  const recovery = settings.advance ? new Recovery(runtime, reportError) : undefined;
  const state = { rootRuntime, settings, reportError, toHttpError, recovery };

  return async (request) => {
    const allowedOrigin = settings.allowedOrigins.find((origin) => origin === request.headers.get('origin'));
    let response: Response;
    try {
      response = await handleRequest(state, request, allowedOrigin !== undefined);
    } catch (error) {
      response = createErrorResponse(toHttpError(error));
    }
    return allowedOrigin ? addCorsHeaders(response, allowedOrigin) : response;
  };
}

async function handleRequest(state: HandlerState, request: Request, isAllowedOrigin: boolean): Promise<Response> {
  const { rootRuntime, settings, recovery, reportError, toHttpError } = state;
  const url = new URL(request.url);
  const { route, pathId } = findRoute(url.pathname, settings);
  if (request.method === 'OPTIONS' && isAllowedOrigin) return createPreflightResponse(request);
  if (request.method !== 'GET' && !isAllowedOrigin) assertSameOrigin(request);
  if (request.method !== route.method) return createMethodNotAllowedResponse(route.method);

  const principal = await settings.authenticate(request);
  if (principal instanceof Response) return principal;
  if (!principal) throw new HttpError(401, 'unauthenticated', 'Authentication is required.');
  const { tenantId, userId, roles } = principal;
  if (userId == null) checkForMisspeltUserId(principal);
  const createClientView = (visibility: Principal['visibility']) =>
    rootRuntime[AS_CLIENT]({ tenantId, userId, roles, visibility }, settings.exposeErrors);
  const ownRuntime = createClientView('user');
  const coversTenant = route.isOpenToOperator && roles?.includes('operator');

  const context: RequestContext = {
    request,
    principal,
    runtime: coversTenant ? createClientView('tenant') : ownRuntime,
    ownRuntime,
    settings,
    pathId,
    query: url.searchParams,
    body: route.method === 'POST' ? await readJsonBody(request, settings.maxBodyBytes) : {},
    registerContextSource() {
      if (settings.context) recovery?.registerContextSource(ownRuntime, () => createRunContext(context));
    },
    reportError,
    toHttpError,
  };
  context.registerContextSource();
  return route.handleRequest(context);
}

function createMethodNotAllowedResponse(allowedMethod: string): Response {
  const error = new HttpError(405, 'method_not_allowed', `This route accepts only the method ${allowedMethod}.`);
  const response = createErrorResponse(error);
  response.headers.set('allow', allowedMethod);
  return response;
}
