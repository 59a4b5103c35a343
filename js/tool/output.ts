// Converts a tool's return value to text or to the core's `ToolOutput`.
import { isUtf8 } from 'node:buffer';
import { getErrorMessage } from '../native/errors.ts';
import { toImageUrl, isBytes, isImageData } from './images.ts';
import { isObject, toJson } from '../json.ts';
import type { ToolOutput } from '../types/generated/core.ts';

const ENVELOPE_FIELDS = ['success', 'content', 'error', 'images'];

export function toToolOutput(value: unknown): string | ToolOutput {
  // No supported image format is valid UTF-8, so these bytes are text that was read without an encoding.
  if (isBytes(value) && isUtf8(value)) return new TextDecoder().decode(value);
  if (isObject(value) && (Symbol.asyncIterator in value || typeof value.arrayBuffer === 'function')) {
    throw new TypeError('The tool returned a stream or a response. Read it, and return its text or JSON.');
  }
  if (isImageData(value)) return toToolOutput({ images: [value] });
  if (Array.isArray(value) && value.length > 0 && value.every(isImageData)) return toToolOutput({ images: value });
  if (!isObject(value)) return toText(value);
  if (isImageData(value.content) && typeof value.success === 'boolean') {
    const convertedContent = toToolOutput(value.content);
    const contentFields =
      typeof convertedContent === 'string'
        ? { content: convertedContent }
        : { content: '', images: [value.content, ...(Array.isArray(value.images) ? value.images : [])] };
    return toToolOutput({ ...value, ...contentFields });
  }
  const hasOtherFields = Object.keys(value).some((field) => !ENVELOPE_FIELDS.includes(field));
  // In an object with other fields, an `images` array of URLs or paths is treated as ordinary data.
  const imageCandidates = Array.isArray(value.images) ? value.images : [];
  const images =
    imageCandidates.length > 0 && imageCandidates.every(hasOtherFields ? isImageData : isImage)
      ? imageCandidates
      : undefined;
  const hasExtraData = hasOtherFields || (!images && !isEmpty(value.images));
  if (typeof value.success !== 'boolean' && (hasExtraData || !images)) return toText(value);
  // Fields outside the envelope are data, so they are included in the content that the model receives.
  const data = hasExtraData ? { ...value, images: images ? undefined : value.images } : value.content;
  const output: ToolOutput = { success: value.success !== false, content: toText(data) };
  if (value.error) output.error = getErrorMessage(value.error);
  if (images) output.images = images.map(toImageUrl);
  return output;
}

/** Suites wrap their results as `{ output }`. */
export function unwrapSuiteResult(result: unknown): unknown {
  return isObject(result) && isObject(result.output) && 'success' in result.output ? result.output : result;
}

function isImage(value: unknown): boolean {
  return (
    isImageData(value) || (isObject(value) && Object.keys(value).length === 1 && ('url' in value || 'path' in value))
  );
}

function isEmpty(value: unknown): boolean {
  return value == null || (Array.isArray(value) && value.length === 0);
}

function toText(value: unknown): string {
  if (typeof value === 'string') return value;
  return value === undefined ? '' : toJson(value);
}
