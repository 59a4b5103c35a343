// Converts the supported image inputs to the URL that the core accepts.
import { createRequire } from 'node:module';
import { ConfigError } from '../errors.ts';
import { isObject } from '../json.ts';
import { MAX_IMAGE_BYTES } from '../types/generated/constants.ts';

const URL_PREFIX = /^\s*(data:|[a-z][a-z\d+.-]+:\/\/)/i;

/** Linux's `PATH_MAX`. A longer string, such as bare base64, must not be quoted in an error message as a path. */
const MAX_PATH_LENGTH = 4096;

export function isBytes(value: unknown): value is Uint8Array | ArrayBuffer {
  return value instanceof Uint8Array || value instanceof ArrayBuffer;
}

export function isImageData(value: unknown): boolean {
  return isBytes(value) || (typeof value === 'string' && /^data:image\/[\w+.-]+;base64,/i.test(value.slice(0, 64)));
}

/** Converts bytes, a URL string or `{ url }` to a URL. Never reads a file. */
export function toImageUrl(image: unknown): string {
  if (isBytes(image)) {
    const bytes = image instanceof Uint8Array ? image : new Uint8Array(image);
    return `data:;base64,${bytes.toBase64()}`;
  }
  const url = isObject(image) ? image.url : image;
  if (typeof url === 'string') return url;
  throw new ConfigError(
    "An image must be bytes, a data URI or `{ url }`. A `{ path }` is read only from a run's `images`.",
  );
}

/** Like `toImageUrl`, but reads the file if `image` is `{ path }` or a string that is not a URL. */
export function resolvePromptImage(image: unknown): string {
  if (typeof image === 'string' && isFilePath(image)) return readImageFile(image);
  return isObject(image) && typeof image.path === 'string' ? readImageFile(image.path) : toImageUrl(image);
}

function isFilePath(text: string): boolean {
  return text !== '' && text.length < MAX_PATH_LENGTH && !URL_PREFIX.test(text);
}

function readImageFile(path: string): string {
  // A static import of node:fs would add 1 to 2 ms to startup.
  const { readFileSync, statSync } = createRequire(import.meta.url)('node:fs') as typeof import('node:fs');
  try {
    const stats = statSync(path);
    if (!stats.isFile() || stats.size > MAX_IMAGE_BYTES)
      throw new Error(`it is not a regular file of at most ${MAX_IMAGE_BYTES >> 20} MiB`);
    return toImageUrl(readFileSync(path));
  } catch (cause) {
    throw new ConfigError(`The image ${path} cannot be read: ${(cause as Error).message}.`, { cause });
  }
}
