// Starts and resumes runs on behalf of a request. A run outlives its request, so later failures go to `onError`.
import { RunEventReader } from './event-reader.ts';
import { hasErrorCode, HttpError, toClientError } from './http.ts';
import type { RequestContext } from './request-context.ts';
import type { RuntimeRequest, RuntimeResult } from '../types/runtime.ts';

export function createRunNotFoundError(runId: string): HttpError {
  return new HttpError(404, 'run_not_found', `Run \`${runId}\` was not found.`);
}

/** Rejects with a 404 error if the run does not exist or is not visible to the principal. */
export async function getRun({ runtime }: RequestContext, runId: string): Promise<RuntimeResult<string>> {
  const run = await runtime.agent.get(runId);
  if (!run) throw createRunNotFoundError(runId);
  return run;
}

export function hasEnded({ status }: { status: string }): boolean {
  return status !== 'running' && status !== 'requires_action';
}

/** Calls `settings.context`, unless this handler executes no runs. */
export async function createRunContext({ settings, request, principal }: RequestContext): Promise<unknown> {
  return settings.advance ? settings.context?.(request, principal) : undefined;
}

/** Starts or joins a run, and resolves once its first event is available. */
export async function startRun(
  { runtime, settings, reportError }: RequestContext,
  request: Pick<RuntimeRequest, 'input' | 'images' | 'sessionId' | 'runId' | 'context'>,
): Promise<RunEventReader> {
  const { agent, hitlMode, tools } = settings;
  const agentName = typeof agent === 'object' ? agent.name : agent;
  const stream = runtime.agent.stream({ ...request, agent: agentName, hitlMode, tools });
  const reader = new RunEventReader(runtime.agent, stream.runId, 0, stream);
  await reader.prefetchEvent();
  void reportRunFailure(stream.result, reportError);
  return reader;
}

/** Resumes a run that has received a decision or an output, without waiting for it. Requires `settings.advance`. */
export function resumeInBackground(context: RequestContext, runId: string, runContext: unknown): void {
  if (!context.settings.advance) return;
  const result = context.runtime.agent.resume(runId, [], { context: runContext });
  void reportRunFailure(result, context.reportError);
}

async function reportRunFailure(result: Promise<RuntimeResult>, reportError: (error: unknown) => void): Promise<void> {
  try {
    const { status, cause } = await result;
    if (status === 'failed') reportError(cause);
  } catch (error) {
    // `nothing_answered` means that another approval is still open. Recovery reports `context_required`.
    const isStillSuspended = hasErrorCode(error, 'nothing_answered') || hasErrorCode(error, 'context_required');
    if (!isStillSuspended && !toClientError(error)) reportError(error);
  }
}
