// The routes for runs, sessions and approvals.
import { arrayOf, objectRule, stringRule } from '../validation/rules.ts';
import { REOPEN_RUN } from '../runtime/client.ts';
import { serializeEvent, serializeResult } from './client-view.ts';
import { RunEventReader } from './event-reader.ts';
import {
  assertNoRoundedNumbers,
  createBadRequestError,
  createJsonResponse,
  createNoContentResponse,
  HttpError,
  mapConfigErrorTo400,
  NON_BLANK_RULE,
  validateFields,
} from './http.ts';
import { describeInexactNumber, findInexactNumber } from './numbers.ts';
import type { RequestContext } from './request-context.ts';
import { createRunContext, createRunNotFoundError, getRun, hasEnded, resumeInBackground, startRun } from './runs.ts';
import { createSseResponse, type SseEncoder } from './sse.ts';
import type { ToolArguments } from '../types/context.ts';
import type { AnswerResult, ToolSettlement } from '../types/runtime.ts';

const RUN_EVENT_ENCODER: SseEncoder = {
  // Some servers send the headers only with the first bytes of the body.
  encodeStart: () => ': open\n\n',
  encodeEvent: (event) => `id: ${event.cursor}\ndata: ${JSON.stringify(serializeEvent(event))}\n\n`,
  encodeError: ({ code, message }) => `event: error\ndata: ${JSON.stringify({ error: { code, message } })}\n\n`,
};

/** Parses the header or query parameter `name`. Returns `undefined` if `value` is absent or empty. */
function parseUnsignedInteger(name: string, value: string | null): number | undefined {
  if (!value) return undefined;
  const integer = Number(value);
  if (!/^\d+$/.test(value) || !Number.isSafeInteger(integer)) {
    throw createBadRequestError(`\`${name}\` must be a non-negative integer.`);
  }
  return integer;
}

export async function handleStartRun(context: RequestContext): Promise<Response> {
  const rules = { input: NON_BLANK_RULE, sessionId: stringRule, runId: stringRule };
  const fields = await validateFields<{ input: string }>(context.body, rules, 'input');
  const reader = await startRun(context, { ...fields, context: await createRunContext(context) });
  return createSseResponse(reader, RUN_EVENT_ENCODER, context);
}

export async function handleGetRun(context: RequestContext): Promise<Response> {
  const run = await getRun(context, context.pathId);
  return createJsonResponse(serializeResult(run));
}

export async function handleWatchRun(context: RequestContext): Promise<Response> {
  const { request, query, runtime, pathId: runId } = context;
  // The header takes precedence, since a reconnecting EventSource sends it together with its original query.
  const afterCursor =
    parseUnsignedInteger('Last-Event-ID', request.headers.get('last-event-id')) ??
    parseUnsignedInteger('after', query.get('after'));
  const reader = new RunEventReader(runtime.agent, runId, afterCursor);
  if (hasEnded(await getRun(context, runId))) {
    const hasEvents = await reader.prefetchEvent();
    // An EventSource reconnects after every 200 response, and stops after a 204.
    if (!hasEvents) return createNoContentResponse();
  }
  return createSseResponse(reader, RUN_EVENT_ENCODER, context);
}

export async function handleGetTimeline({ runtime, pathId: runId }: RequestContext): Promise<Response> {
  const logEvents = await runtime.agent.timeline(runId);
  if (!logEvents) throw createRunNotFoundError(runId);
  return createJsonResponse(logEvents);
}

export async function handleSubmitOutputs(context: RequestContext): Promise<Response> {
  const { request, body, runtime, pathId: runId } = context;
  const rules = { outputs: arrayOf(objectRule) };
  const { outputs } = await validateFields<{ outputs: ToolSettlement[] }>(body, rules, 'outputs');
  if (outputs.length === 0) throw createBadRequestError('`outputs` must not be empty.');
  assertNoRoundedNumbers(request, 'invalid_outputs');
  const runContext = await createContextForOwnRun(context);
  await mapConfigErrorTo400(() => runtime.agent.submit(runId, outputs));
  resumeInBackground(context, runId, runContext);
  return createJsonResponse({ runId });
}

export async function handleRetryRun(context: RequestContext): Promise<Response> {
  const { body, runtime, pathId: runId } = context;
  const runContext = await createContextForOwnRun(context);
  await mapConfigErrorTo400(() => runtime[REOPEN_RUN](runId, body));
  resumeInBackground(context, runId, runContext);
  return createJsonResponse({ runId });
}

/** Returns `undefined` for another user's run, which must never receive the operator's `context`. */
async function createContextForOwnRun(context: RequestContext): Promise<unknown> {
  const { runtime, ownRuntime, pathId: runId } = context;
  const isOwnRun = runtime === ownRuntime || (await ownRuntime.agent.get(runId)) !== null;
  return isOwnRun ? createRunContext(context) : undefined;
}

function createRunEndedError(): HttpError {
  return new HttpError(409, 'run_ended', 'The run has ended.');
}

export async function handleSteerRun({ runtime, pathId: runId, body }: RequestContext): Promise<Response> {
  const fields = await validateFields<{ text: string }>(body, { text: NON_BLANK_RULE }, 'text');
  const wasDelivered = await runtime.agent.steer(runId, fields.text);
  if (!wasDelivered) throw createRunEndedError();
  return createJsonResponse({ runId });
}

export async function handleCancelRun({ runtime, pathId: runId, body }: RequestContext): Promise<Response> {
  if (Object.keys(body).length > 0) throw createBadRequestError('The body of this request must have no fields.');
  const wasCancelled = await runtime.agent.cancel(runId);
  if (!wasCancelled) throw createRunEndedError();
  return createJsonResponse({ runId });
}

export async function handleListSessions({ runtime, query }: RequestContext): Promise<Response> {
  const limit = parseUnsignedInteger('limit', query.get('limit'));
  const after = query.get('after') || undefined;
  const sessions = await mapConfigErrorTo400(() => runtime.sessions.list({ limit, after }));
  return createJsonResponse(sessions);
}

export async function handleGetSession({ runtime, pathId: sessionId }: RequestContext): Promise<Response> {
  const session = await runtime.sessions.get(sessionId);
  if (!session) throw new HttpError(404, 'session_not_found', `Session \`${sessionId}\` was not found.`);
  return createJsonResponse(session);
}

export async function handleListApprovals({ runtime }: RequestContext): Promise<Response> {
  return createJsonResponse(await runtime.hitl.pending());
}

export async function handleApproveCall(context: RequestContext): Promise<Response> {
  const fields = await validateFields<{ args?: ToolArguments }>(context.body, { args: objectRule });
  assertNoRoundedNumbers(context.request, 'invalid_arguments');
  const inexactNumber = findInexactNumber(JSON.stringify(fields));
  if (inexactNumber) throw new HttpError(400, 'invalid_arguments', describeInexactNumber(inexactNumber));
  return applyDecision(context, () => context.runtime.hitl.approve(context.pathId, fields));
}

export async function handleDenyCall(context: RequestContext): Promise<Response> {
  const { reason } = await validateFields<{ reason?: string }>(context.body, { reason: stringRule });
  return applyDecision(context, () => context.runtime.hitl.deny(context.pathId, reason));
}

/** Calls `recordDecision` and resumes the run. If `settings.context` throws, the approval stays open. */
async function applyDecision(context: RequestContext, recordDecision: () => Promise<AnswerResult>): Promise<Response> {
  const runContext = await createRunContext(context);
  const result = await recordDecision();
  if (result.ok) {
    resumeInBackground(context, result.runId, runContext);
    return createJsonResponse({ runId: result.runId });
  }
  if (result.code === 'invalid_arguments') throw new HttpError(400, result.code, result.reason);
  if (result.code === 'store_failed') throw new Error(`The approval decision was not stored. ${result.reason}`);
  throw new HttpError(404, 'approval_not_found', 'The approval does not exist, is already resolved, or has expired.');
}
