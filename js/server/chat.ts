// The routes of the AI SDK's chat transport. A chat is a session, and each assistant message is one run.
import { hash } from 'node:crypto';

import { parseChatRequest, type ClientToolPart, type ContinuationRequest, type PromptRequest } from './chat-request.ts';
import { RunEventReader } from './event-reader.ts';
import { createNoContentResponse, hasErrorCode, HttpError, mapConfigErrorTo400 } from './http.ts';
import type { RequestContext } from './request-context.ts';
import { createRunContext, createRunNotFoundError, getRun, hasEnded, resumeInBackground, startRun } from './runs.ts';
import { createSseResponse } from './sse.ts';
import { stripCallIdSuffix, UiMessageEncoder } from './ui-message.ts';
import type { AnswerResult, RuntimeResult, ToolSettlement } from '../types/runtime.ts';

const ID_HASH_LENGTH = 24;

export async function handleChatMessage(context: RequestContext): Promise<Response> {
  const request = await parseChatRequest(context.body);
  if ('input' in request) return createMessageResponse(context, await startChatRun(context, request));
  await applyContinuation(context, request);
  const reader = new RunEventReader(context.runtime.agent, request.runId);
  return createMessageResponse(context, reader, request.toolParts);
}

/** Replays the message of the session's last run, if that run is running or suspended. */
export async function handleChatReconnect(context: RequestContext): Promise<Response> {
  const session = await context.runtime.sessions.get(context.pathId);
  if (!session || hasEnded(session)) return createNoContentResponse();
  return createMessageResponse(context, new RunEventReader(context.runtime.agent, session.lastRun.runId));
}

function createMessageResponse(context: RequestContext, reader: RunEventReader, clientParts: ClientToolPart[] = []) {
  return createSseResponse(reader, new UiMessageEncoder(reader, clientParts), context);
}

function hashValues(...values: unknown[]): string {
  return hash('sha256', JSON.stringify(values)).slice(0, ID_HASH_LENGTH);
}

async function startChatRun(context: RequestContext, prompt: PromptRequest): Promise<RunEventReader> {
  const { chatId, messageId, input, images, resendKind } = prompt;
  // `runId` is derived from the message, so a duplicate request joins the existing run and no tool executes twice.
  const runIdPrefix = `run_${hashValues(context.principal.userId, chatId, messageId)}`;
  const session = resendKind ? await context.runtime.sessions.get(chatId) : null;
  const runs = session?.runs ?? [];
  const previousRun = runs.findLast(({ runId }) => runId.startsWith(runIdPrefix));
  if (previousRun && previousRun !== runs.at(-1)) {
    throw new HttpError(409, 'conflict', 'Only the last message can be edited or regenerated. Start a new chat.');
  }
  if (resendKind === 'regenerate' && previousRun?.status === 'running') {
    return new RunEventReader(context.runtime.agent, previousRun.runId);
  }

  const runId = `${runIdPrefix}_${hashValues(input, images, previousRun?.runId)}`;
  const request = { input, images, sessionId: chatId, runId, context: await createRunContext(context) };
  try {
    return await startRun(context, request);
  } catch (error) {
    if (!hasErrorCode(error, 'conflict')) throw error;
    const wasCancelled = await cancelRunAwaitingClient(context, chatId);
    if (!wasCancelled) throw error;
    return startRun(context, request);
  }
}

/** Cancels the session's last run if it has a pending approval or client-side call. Returns true if it did so. */
async function cancelRunAwaitingClient({ runtime }: RequestContext, chatId: string): Promise<boolean> {
  const session = await runtime.sessions.get(chatId);
  if (!session) return false;
  const run = await runtime.agent.get(session.lastRun.runId);
  if (!run || (run.pendingApprovals.length === 0 && run.pendingToolCalls.length === 0)) return false;
  await runtime.agent.cancel(run.runId);
  return true;
}

/** Records the decisions and outputs that match the run's pending approvals and calls. Other parts are ignored. */
async function applyContinuation(context: RequestContext, request: ContinuationRequest): Promise<void> {
  const { chatId, runId, toolParts } = request;
  const run = await getRun(context, runId);
  if (run.sessionId !== chatId) throw createRunNotFoundError(runId);
  const runContext = await createRunContext(context);
  const { agent, hitl } = context.runtime;

  const results: AnswerResult[] = [];
  for (const { approval_id: approvalId } of run.pendingApprovals) {
    const decision = toolParts.find(({ approval }) => approval?.id === approvalId)?.approval;
    if (decision?.approved === true) results.push(await hitl.approve(approvalId));
    if (decision?.approved === false) results.push(await hitl.deny(approvalId, decision.reason));
  }
  for (const result of results) {
    if (result.code === 'invalid_arguments') throw new HttpError(400, result.code, result.reason);
  }
  const outputs = getPendingCallOutputs(run, toolParts);
  if (outputs.length > 0) await mapConfigErrorTo400(() => agent.submit(runId, outputs));

  if (results.some(({ ok }) => !ok)) {
    // A run whose approval has expired keeps the status `requires_action` until it is resumed.
    await agent.resume(runId, [], { context: runContext });
  } else if (results.length > 0 || outputs.length > 0) {
    resumeInBackground(context, runId, runContext);
  }
}

function getPendingCallOutputs(run: RuntimeResult<string>, toolParts: ClientToolPart[]): ToolSettlement[] {
  const outputs: ToolSettlement[] = [];
  for (const { call_id: callId } of run.pendingToolCalls) {
    const part = toolParts.findLast(({ toolCallId }) => stripCallIdSuffix(toolCallId) === callId);
    if (part?.result) outputs.push({ callId, ...part.result });
  }
  return outputs;
}
