import { resolve } from 'node:path';
import { anyOf, booleanRule, arrayOf, objectOf, stringRule, type Rule } from '../validation/rules.ts';

/**
 * Extends the sandbox, which by default denies network access, writes outside the workspace and reads of the home
 * directory.
 */
export interface SandboxOptions {
  /** Additional readable paths. Default: none. */
  allowRead?: readonly string[];
  /** Additional readable and writable paths. Default: none. */
  allowWrite?: readonly string[];
  /** Allows access to the host's network. Default: `false`. */
  allowNetwork?: boolean;
}

export const sandboxRule: Rule = anyOf(
  booleanRule,
  objectOf({ allowRead: arrayOf(stringRule), allowWrite: arrayOf(stringRule), allowNetwork: booleanRule }),
);

export function serializeSandbox(sandbox: boolean | SandboxOptions): SandboxOptions | undefined {
  if (typeof sandbox === 'boolean') return sandbox ? {} : undefined;
  const resolvePaths = (paths?: readonly string[]) => paths?.map((path) => resolve(path));
  return {
    allowRead: resolvePaths(sandbox.allowRead),
    allowWrite: resolvePaths(sandbox.allowWrite),
    allowNetwork: sandbox.allowNetwork ?? false,
  };
}
