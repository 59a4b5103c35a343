import { resolve } from 'node:path';
import { runTask } from '../native/task.ts';
import { ConfigError } from '../errors.ts';
import {
  checkOptions,
  signalRule,
  stringRule,
  stringRecordRule,
  integerInRange,
  type Rules,
} from '../validation/rules.ts';
import { serializeSandbox, sandboxRule, type SandboxOptions } from './sandbox.ts';

export interface CommandOptions {
  /** The command's working directory. Default: the current directory. */
  workspace?: string;
  /** The time after which the command is killed, in milliseconds. Default: no limit. */
  timeoutMs?: number;
  /** Aborting it kills the command, which ends in the state `cancelled`. */
  signal?: AbortSignal;
  /** The command's complete environment. Default: `process.env`. */
  env?: Readonly<Record<string, string | undefined>>;
  /** Runs the command in a sandbox. If sandboxing is unavailable, the command does not run. Default: `false`. */
  sandbox?: boolean | SandboxOptions;
}

/** The job's `result.json`, with its logs. */
export interface CommandResult {
  version: number;
  job_id: string;
  /** The directory that contains `result.json` and the logs. */
  job_dir: string;
  workspace: string;
  argv: string[];
  timeout_secs: number | null;
  state: 'succeeded' | 'failed' | 'timed_out' | 'cancelled' | 'error';
  exit_code: number | null;
  signal: number | null;
  cancellation_signal: number | null;
  started_at_ms: number | null;
  finished_at_ms: number | null;
  elapsed_ms: number | null;
  /** Why the command could not be started, captured, cleaned up or recorded. */
  error: string | null;
  /** The first 1 MiB of standard output. */
  stdout: string;
  /** The first 1 MiB of standard error. */
  stderr: string;
  stdout_truncated: boolean;
  stderr_truncated: boolean;
}

const OPTION_RULES: Rules = {
  workspace: stringRule,
  timeoutMs: integerInRange(1),
  signal: signalRule,
  env: stringRecordRule,
  sandbox: sandboxRule,
};

/** Runs a program as a job, without a shell. No child process outlives the job. Rejects only for invalid options. */
export async function runCommand(
  argv: readonly (string | Uint8Array)[],
  options: CommandOptions = {},
): Promise<CommandResult> {
  if (
    !Array.isArray(argv) ||
    argv.length === 0 ||
    !argv.every((argument) => typeof argument === 'string' || argument instanceof Uint8Array)
  ) {
    throw new ConfigError(
      'runCommand(): `argv` must be a non-empty array of strings or Uint8Arrays: the program, then its arguments.',
    );
  }
  const {
    workspace = '.',
    timeoutMs,
    signal,
    env,
    sandbox = false,
  } = checkOptions(options, OPTION_RULES, 'runCommand()');
  const spec = JSON.stringify({
    argv: argv.map((argument) => (typeof argument === 'string' ? argument : [...argument])),
    workspace: resolve(workspace),
    timeoutMs,
    hostEnv: process.env,
    env,
    sandbox: serializeSandbox(sandbox),
    aborted: signal?.aborted ?? false,
  });
  return runTask(signal, (port, id) => port.runCommand(id, spec));
}
