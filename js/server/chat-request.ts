// Parses the body that `useChat` posts. It holds the entire conversation, of which only the last message is read.
import { isObject } from '../json.ts';
import { arrayRule, oneOf, stringRule } from '../validation/rules.ts';
import { createBadRequestError, validateFields } from './http.ts';

const IMAGE_DATA_URI = /^data:image\/(png|jpeg|gif|webp);base64,/;
const BODY_RULES = {
  id: stringRule,
  messages: arrayRule,
  trigger: oneOf('submit-message', 'regenerate-message'),
  messageId: stringRule,
};

type MessagePart = Record<string, unknown>;

interface ChatBody {
  id: string;
  messages: unknown[];
  trigger?: string;
  messageId?: string;
}

/** A request whose last message is the user's. It starts a run. */
export interface PromptRequest {
  chatId: string;
  messageId: string;
  input: string;
  images: string[];
  /** Set if the client may have sent a message with this `messageId` before. */
  resendKind: 'regenerate' | 'edit' | undefined;
}

/** A tool part as the client sent it. None of its fields is trusted. */
export interface ClientToolPart {
  toolCallId: string;
  approval: { id: string; approved: unknown; reason: string | undefined } | undefined;
  /** True if the client was told to execute the call. */
  isClientExecuted: boolean;
  result: { output: unknown } | undefined;
}

/** A request whose last message is the assistant's. It carries approval decisions and tool outputs for `runId`. */
export interface ContinuationRequest {
  chatId: string;
  runId: string;
  toolParts: ClientToolPart[];
}

export async function parseChatRequest(body: Record<string, unknown>): Promise<PromptRequest | ContinuationRequest> {
  // The transport's `body` option can add application fields, which are ignored.
  const knownFields = { id: body.id, messages: body.messages, trigger: body.trigger, messageId: body.messageId };
  const chatBody = await validateFields<ChatBody>(knownFields, BODY_RULES, 'id', 'messages');
  const message = chatBody.messages.at(-1);
  if (!isObject(message) || typeof message.id !== 'string' || !isPartList(message.parts)) {
    throw createBadRequestError('The last item of `messages` must have `id`, `role` and `parts`.');
  }
  if (message.role === 'assistant') {
    const toolParts = message.parts.map(parseToolPart).filter((part) => part !== undefined);
    return { chatId: chatBody.id, runId: message.id, toolParts };
  }
  if (message.role !== 'user') {
    throw createBadRequestError('`role` of the last item of `messages` must be "user" or "assistant".');
  }
  const resendKind = getResendKind(chatBody);
  return { chatId: chatBody.id, messageId: message.id, resendKind, ...parsePrompt(message.parts) };
}

function isPartList(value: unknown): value is MessagePart[] {
  return Array.isArray(value) && value.every(isObject);
}

function getResendKind({ trigger, messageId }: ChatBody): PromptRequest['resendKind'] {
  if (trigger === 'regenerate-message') return 'regenerate';
  return messageId === undefined ? undefined : 'edit';
}

function parsePrompt(parts: MessagePart[]): Pick<PromptRequest, 'input' | 'images'> {
  const texts = parts.filter(({ type }) => type === 'text').map((part) => part.text);
  if (!texts.every((item) => typeof item === 'string')) {
    throw createBadRequestError('A text part must have `text`, a string.');
  }
  const images = parts.filter(({ type }) => type === 'file').map((part) => part.url);
  if (!images.every((url): url is string => typeof url === 'string' && IMAGE_DATA_URI.test(url))) {
    throw createBadRequestError('`url` of a file part must be the data URI of a PNG, JPEG, GIF or WebP image.');
  }
  const input = texts.join('\n');
  if (!input.trim() && images.length === 0) throw createBadRequestError('The message has no text and no image.');
  return { input, images };
}

/** Returns `undefined` if `part` is not a tool part. */
function parseToolPart(part: MessagePart): ClientToolPart | undefined {
  if (typeof part.toolCallId !== 'string') return undefined;
  return {
    toolCallId: part.toolCallId,
    approval: parseApproval(part.approval),
    isClientExecuted: part.providerExecuted !== true,
    result: parseToolResult(part),
  };
}

function parseApproval(approval: unknown): ClientToolPart['approval'] {
  if (!isObject(approval) || typeof approval.id !== 'string') return undefined;
  const reason = typeof approval.reason === 'string' ? approval.reason : undefined;
  return { id: approval.id, approved: approval.approved, reason };
}

function parseToolResult({ state, output, errorText }: MessagePart): ClientToolPart['result'] {
  if (state === 'output-available') return { output };
  if (state !== 'output-error') return undefined;
  return { output: { success: false, error: typeof errorText === 'string' ? errorText : undefined } };
}
