// Replays a run record against an agent, without calling a model or executing tools.
import { getDefinition } from '../agent/definition.ts';
import type { Agent, RunOptions, RunRecord, RunResult } from '../entries/index.ts';
import { ConfigError } from '../errors.ts';
import { launchRun } from '../run/launch.ts';
import { RUN_RULES } from '../validation/agent-options.ts';
import { checkOptions, describeValue } from '../validation/rules.ts';

/** The first difference between a replay and its record. */
export interface Divergence {
  kind: 'prompt' | 'tool_schema' | 'messages' | 'policy_decision' | 'approval' | 'tool_call' | 'outcome';
  agentName: string;
  turn: number;
  tool?: string;
  recorded: unknown;
  actual: unknown;
  /** A human-readable description of the difference. */
  message: string;
}

export interface ReplayResult<Output = unknown> {
  /** Whether the replay matched the record. */
  ok: boolean;
  divergence?: Divergence;
  result: RunResult<Output>;
}

/**
 * Runs `agent` against the responses, approvals and tool results of a `replayable` record, without calling a model or
 * a tool. Uses the current instructions, schemas, guardrails and policies. Pass the original `context` and overrides.
 */
export async function replay<Context, Output>(
  record: RunRecord,
  agent: Agent<Context, Output>,
  options: Omit<RunOptions<Context, undefined>, 'history' | 'images'> = {},
): Promise<ReplayResult<Output>> {
  const definition = getDefinition(agent);
  if (!definition) {
    throw new ConfigError(`replay(): \`agent\` must be an agent from createAgent(); received ${describeValue(agent)}.`);
  }
  if (!record?.replay) {
    throw new ConfigError('replay(): `record.replay` is missing. Record the run with `record: { replayable: true }`.');
  }
  let divergence: Divergence | undefined;
  const launchOptions = {
    replay: {
      recording: record.replay,
      onDivergence(reported: unknown) {
        divergence = reported as Divergence | undefined;
      },
    },
  };
  const result = await launchRun(
    definition,
    [],
    checkOptions(options as RunOptions, RUN_RULES, 'replay()'),
    launchOptions,
  ).result;
  return { ok: !divergence, ...(divergence && { divergence }), result: result as RunResult<Output> };
}
