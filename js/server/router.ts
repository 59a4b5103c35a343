import { handleChatMessage, handleChatReconnect } from './chat.ts';
import { createConsoleResponse } from '../console/page.ts';
import { createBadRequestError, HttpError } from './http.ts';
import type { HandlerSettings } from './options.ts';
import type { RequestContext } from './request-context.ts';
import * as routes from './routes.ts';

export interface Route {
  method: 'GET' | 'POST';
  handleRequest(context: RequestContext): Response | Promise<Response>;
  /** The route exists only if this option is true. */
  requiredOption?: 'advance' | 'console';
  /** If set, an operator can access all of the tenant's runs through this route. */
  isOpenToOperator?: true;
}

const handleConsolePage = ({ principal }: RequestContext) => createConsoleResponse(principal.userId);

const ROUTES_BY_PATTERN = new Map<string, Route>([
  ['chat', { method: 'POST', handleRequest: handleChatMessage, requiredOption: 'advance' }],
  ['chat/:id/stream', { method: 'GET', handleRequest: handleChatReconnect }],
  ['runs', { method: 'POST', handleRequest: routes.handleStartRun, requiredOption: 'advance' }],
  ['runs/:id', { method: 'GET', handleRequest: routes.handleGetRun, isOpenToOperator: true }],
  ['runs/:id/events', { method: 'GET', handleRequest: routes.handleWatchRun, isOpenToOperator: true }],
  ['runs/:id/timeline', { method: 'GET', handleRequest: routes.handleGetTimeline, isOpenToOperator: true }],
  ['runs/:id/outputs', { method: 'POST', handleRequest: routes.handleSubmitOutputs, isOpenToOperator: true }],
  ['runs/:id/retry', { method: 'POST', handleRequest: routes.handleRetryRun, isOpenToOperator: true }],
  ['runs/:id/steer', { method: 'POST', handleRequest: routes.handleSteerRun }],
  ['runs/:id/cancel', { method: 'POST', handleRequest: routes.handleCancelRun, isOpenToOperator: true }],
  ['sessions', { method: 'GET', handleRequest: routes.handleListSessions, isOpenToOperator: true }],
  ['sessions/:id', { method: 'GET', handleRequest: routes.handleGetSession, isOpenToOperator: true }],
  ['approvals', { method: 'GET', handleRequest: routes.handleListApprovals }],
  ['approvals/:id/approve', { method: 'POST', handleRequest: routes.handleApproveCall }],
  ['approvals/:id/deny', { method: 'POST', handleRequest: routes.handleDenyCall }],
  ['console', { method: 'GET', handleRequest: handleConsolePage, requiredOption: 'console' }],
]);
const FIRST_SEGMENTS = new Set(ROUTES_BY_PATTERN.keys().map((pattern) => pattern.split('/')[0]));

export function findRoute(pathname: string, settings: HandlerSettings): { route: Route; pathId: string } {
  const segments = getRouteSegments(pathname, settings.basePath);
  const encodedId = segments[1] ?? '';
  const patternSegments = encodedId ? segments.with(1, ':id') : segments;
  const route = ROUTES_BY_PATTERN.get(patternSegments.join('/'));
  if (!route || (route.requiredOption && !settings[route.requiredOption])) {
    throw new HttpError(404, 'not_found', 'No route matches the path.');
  }
  try {
    return { route, pathId: decodeURIComponent(encodedId) };
  } catch {
    throw createBadRequestError('The id in the path is not valid percent-encoding.');
  }
}

/** Returns the segments of `pathname` after `basePath`. Without `basePath`, they start at the first route name. */
function getRouteSegments(pathname: string, basePath: string | undefined): string[] {
  if (basePath !== undefined) {
    const prefix = basePath.endsWith('/') ? basePath : `${basePath}/`;
    return pathname.startsWith(prefix) ? pathname.slice(prefix.length).split('/') : [];
  }
  const segments = pathname.split('/');
  const startIndex = segments.findIndex((segment) => FIRST_SEGMENTS.has(segment));
  return startIndex < 0 ? [] : segments.slice(startIndex);
}
