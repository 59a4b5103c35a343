// Helpers that several handler test files share.
import assert from 'node:assert/strict';
import { lastAssistantMessageIsCompleteWithApprovalResponses, lastAssistantMessageIsCompleteWithToolCalls } from 'ai';
import { waitUntil } from '../support/async.mjs';
import { readEvents, readUntilEvent } from '../support/service.mjs';

export const RUN_REQUEST = { input: 'Go.', runId: 'r1' };

/** Chat options that send the message once each approval has a response, or each client-side call has an output. */
export const AUTO_SEND_OPTIONS = {
  sendAutomaticallyWhen: (chat) =>
    lastAssistantMessageIsCompleteWithApprovalResponses(chat) || lastAssistantMessageIsCompleteWithToolCalls(chat),
};

export const getStatusAndCode = ({ status, body }) => [status, body.error?.code];

export const readAllEvents = (response) => Array.fromAsync(readEvents(response));

export function waitForRunStatus(client, status, runId = RUN_REQUEST.runId) {
  async function hasStatus() {
    const { body } = await client.get(`/runs/${runId}`);
    return body.status === status;
  }
  return waitUntil(hasStatus, { description: `run ${runId} has the status ${status}` });
}

/** Starts a run and closes its stream at the first approval request. Resolves to `approval_id` once it is suspended. */
export async function startSuspendedRun(client, request = RUN_REQUEST) {
  const stream = readEvents(client.send('/runs', request));
  const { data } = await readUntilEvent(stream, 'response.tool.approval_required');
  await stream.return();
  await waitUntil(async () => {
    const { body: sessions } = await client.get('/sessions');
    return sessions[0].status === 'requires_action';
  });
  return data.approval_id;
}

/** Creates a chat with `AUTO_SEND_OPTIONS`, sends "Go." and resolves to the chat when the response has ended. */
export async function startChat(client, options) {
  const chat = client.createChat({ ...AUTO_SEND_OPTIONS, ...options });
  await chat.sendMessage({ text: 'Go.' });
  assert.ifError(chat.error);
  return chat;
}

/** Waits until `chat` is idle and the last of its `partSummaries` is `expectedSummary`. */
export async function waitForLastPart(chat, expectedSummary) {
  await waitUntil(() => chat.error || (chat.status === 'ready' && chat.partSummaries.at(-1) === expectedSummary), {
    description: () => `the last part is "${expectedSummary}"; the parts are ${JSON.stringify(chat.partSummaries)}`,
  });
  assert.ifError(chat.error);
}

export const getPartsAwaitingApproval = (chat) => chat.toolParts.filter(({ state }) => state === 'approval-requested');

/** Responds to the first tool part that awaits approval. */
export function respondToApproval(chat, approved, reason) {
  const [part] = getPartsAwaitingApproval(chat);
  return chat.addToolApprovalResponse({ id: part.approval.id, approved, reason });
}
