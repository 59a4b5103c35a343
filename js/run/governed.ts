// `run(agent, input)`: the preset for governed runs. Every call requires a policy decision, and a failed run rejects.
import { getDefinition } from '../agent/definition.ts';
import { ConfigError } from '../errors.ts';
import { launchRun, type LaunchOptions } from './launch.ts';
import { checkOptions, integerInRange, describeValue, type Rules } from '../validation/rules.ts';
import { RUN_RULES } from '../validation/agent-options.ts';
import { EventStream, type StartRun } from './stream.ts';
import type { AgentEvent, AgentInterface, RunInput, RunOptions, RunResult } from '../types/agent.ts';
import type { Usage } from '../types/generated/core.ts';
import type { HistoryItem } from '../types/history.ts';
import type { ToolCallRecord } from '../types/tool.ts';

export interface GovernedOptions<Context = unknown> extends Omit<
  RunOptions<Context, undefined>,
  'maxIterations' | 'stream'
> {
  /** The maximum number of model responses. Default: the agent's `maxIterations`, or 10. */
  maxTurns?: number;
  /** If `true`, resolves immediately to a `StreamedResult`. Default: `false`. */
  stream?: boolean;
}

export interface GovernedResult<Output = unknown> {
  finalOutput: string;
  /** The final output, parsed by the agent's `outputSchema`. */
  structuredOutput: Output;
  history: HistoryItem[];
  lastAgent: AgentInterface;
  usage: Usage;
  toolCalls: ToolCallRecord[];
}

export interface StreamedResult<Output = unknown> {
  /** Returns the run's events. They can be iterated once, and iteration throws at the end if the run failed. */
  toStream(): AsyncIterable<AgentEvent>;
  /** Empty until the run has ended. */
  readonly history: HistoryItem[];
  /** The currently active agent. */
  readonly lastAgent: AgentInterface;
  /** Settles as `run()` without `stream` does. */
  readonly result: Promise<GovernedResult<Output>>;
  /** Adds a user message before the next model request. Returns `false` if the run has ended. */
  steer(text: string): boolean;
  /** Ends the run with the status `aborted`. */
  cancel(): void;
}

export type RunOutputEvent<Output = unknown> =
  | { type: 'text_delta'; delta: string }
  /** The current response failed or was rejected. Remove its text, which is generated again. */
  | { type: 'text_discarded' }
  | ({ type: 'completed' } & GovernedResult<Output>);

// `maxTurns` replaces `maxIterations`.
const { maxIterations: _maxIterations, ...SHARED_RULES } = RUN_RULES;
const GOVERNED_RULES: Rules = { ...SHARED_RULES, maxTurns: integerInRange(1) };

/** Runs an agent under policies. Calls are denied unless a policy allows them, and a failed run rejects. */
export function run<Context, Output>(
  agent: AgentInterface<Context, Output>,
  input: RunInput,
  options: GovernedOptions<Context> & {
    /** Resolves immediately to a `StreamedResult`. */
    stream: true;
  },
): Promise<StreamedResult<Output>>;
export function run<Context, Output>(
  agent: AgentInterface<Context, Output>,
  input: RunInput,
  options?: GovernedOptions<Context> & {
    /** Resolves when the run has ended. */
    stream?: false;
  },
): Promise<GovernedResult<Output>>;
export async function run(
  agent: AgentInterface,
  input: RunInput,
  options: GovernedOptions = {},
): Promise<GovernedResult | StreamedResult> {
  const definition = getDefinition(agent);
  if (!definition) {
    throw new ConfigError(`run(): \`agent\` must be an agent from createAgent(); received ${describeValue(agent)}.`);
  }
  const { stream, maxTurns, ...runOptions } = checkOptions(options, GOVERNED_RULES, 'run()');
  const startRun = (consume?: LaunchOptions['consume']) =>
    launchRun(definition, input, runOptions, { governed: true, maxTurns, consume });
  return stream ? createStreamedResult(agent, startRun) : unwrapResult(await startRun().result);
}

function unwrapResult(result: RunResult): GovernedResult {
  if (!result.success) {
    const error = result.cause;
    throw error.code === 'tool_failed' && 'cause' in error ? error.cause : error;
  }
  const { content, structuredOutput, history, lastAgent, usage, toolCalls } = result;
  return { finalOutput: content, structuredOutput, history, lastAgent, usage, toolCalls };
}

type Progress = Pick<GovernedResult, 'history' | 'lastAgent'>;

function trackProgress(progress: Progress, start: StartRun): StartRun {
  return (consume) => {
    const launched = start((event) => {
      if (event.type === 'handoff')
        progress.lastAgent = launched.compiled.agentsByName.get(event.to) ?? progress.lastAgent;
      if (event.type === 'done') progress.history = event.result?.history ?? progress.history;
      consume(event);
    });
    return launched;
  };
}

function createStreamedResult(agent: AgentInterface, start: StartRun): StreamedResult {
  const progress: Progress = { history: [], lastAgent: agent };
  const events = new EventStream(trackProgress(progress, start));
  return {
    toStream() {
      const iterator = events[Symbol.asyncIterator]();
      const next = async () => {
        const step = await iterator.next();
        // Throws if the run failed.
        if (step.done) unwrapResult(await events.result);
        return step;
      };
      const throwingIterator = { ...iterator, next, [Symbol.asyncIterator]: () => throwingIterator };
      return throwingIterator;
    },
    get history() {
      return progress.history;
    },
    get lastAgent() {
      return progress.lastAgent;
    },
    get result() {
      return events.result.then(unwrapResult);
    },
    steer: (text) => events.steer(text),
    cancel: () => events.cancel(),
  };
}

/** Converts a streamed run to UI events: text deltas, then one `completed` event with the result. */
export async function* toRunOutputEvents<Output>(
  streamed: StreamedResult<Output>,
): AsyncGenerator<RunOutputEvent<Output>, void> {
  let hasEmittedText = false;
  for await (const event of streamed.toStream()) {
    if (event.type === 'stream') {
      hasEmittedText = true;
      yield { type: 'text_delta', delta: event.chunk };
    } else if (event.type === 'retry' || event.type === 'fallback' || event.type === 'iteration_start') {
      if (hasEmittedText && event.type !== 'iteration_start') yield { type: 'text_discarded' };
      hasEmittedText = false;
    }
  }
  yield { type: 'completed', ...(await streamed.result) };
}
