import { getAddon } from '../native/addon.ts';
import { runTask } from '../native/task.ts';
import { Definition } from './definition.ts';
import { ConfigError } from '../errors.ts';
import { launchRun } from '../run/launch.ts';
import { isolateErrors } from '../listeners.ts';
import { connectMcp } from '../tool/mcp.ts';
import { normalizeOptionAliases } from './model.ts';
import { checkOptions, describeValue } from '../validation/rules.ts';
import { AGENT_RULES, RUN_RULES } from '../validation/agent-options.ts';
import { EventStream } from '../run/stream.ts';
import type {
  AgentConfig,
  AgentInterface,
  AgentState,
  AgentStream,
  OutputOf,
  RunInput,
  RunOptions,
  RunResult,
  StateChangedEvent,
} from '../types/agent.ts';
import type { Usage } from '../types/generated/core.ts';
import type { McpConfig, McpConnection } from '../types/mcp.ts';
import type { Schema } from '../types/schema.ts';

/** Creates an agent. Throws a `ConfigError` synchronously if `config` is invalid. */
export function createAgent<Context = unknown, const Output extends Schema | undefined = undefined>(
  config: AgentConfig<Context, Output> = {},
): Agent<Context, OutputOf<Output, unknown>> {
  return new Agent(config);
}

/** A model with its tools and checks. Runs may be concurrent, and share only the usage total. */
export type Agent<Context = unknown, Output = unknown> = AgentInterface<Context, Output>;

interface AgentConstructor {
  /** Equivalent to `createAgent`, but does not infer the type parameters. */
  new <Context = unknown, Output = unknown>(config?: AgentConfig<Context>): Agent<Context, Output>;
  readonly prototype: Agent;
}

export const Agent: AgentConstructor = class Agent<Context, Output> implements AgentInterface<Context, Output> {
  readonly name: string;
  readonly #definition: Definition;
  readonly #stateListeners = new Set<(event: StateChangedEvent) => unknown>();
  #state: AgentState = 'idle';

  constructor(config: AgentConfig<Context> = {}) {
    const validatedOptions = normalizeOptionAliases(checkOptions(config as AgentConfig, AGENT_RULES, 'createAgent()'));
    this.name = validatedOptions.name ?? 'Agent';
    this.#definition = new Definition(this as AgentInterface, validatedOptions, (event) => this.#setState(event));
  }

  async run<const RunSchema extends Schema | undefined = undefined>(
    input: RunInput,
    options: RunOptions<Context, RunSchema> = {},
  ): Promise<RunResult<OutputOf<RunSchema, Output>>> {
    return launchRun(this.#definition, input, checkOptions(options as RunOptions, RUN_RULES, 'agent.run()'))
      .result as never;
  }

  stream<const RunSchema extends Schema | undefined = undefined>(
    input: RunInput,
    options: RunOptions<Context, RunSchema> = {},
  ): AgentStream<OutputOf<RunSchema, Output>> {
    const validatedOptions = checkOptions(options as RunOptions, RUN_RULES, 'agent.stream()');
    return new EventStream((consume) => launchRun(this.#definition, input, validatedOptions, { consume })) as never;
  }

  getUsage(): Usage {
    return JSON.parse(getAddon().getAgentUsage(this.#definition.handle));
  }

  resetContext(): void {
    getAddon().resetAgentUsage(this.#definition.handle);
    this.#setState({ type: 'state_changed', state: 'idle' });
  }

  getState(): AgentState {
    return this.#state;
  }

  onStateChange(listener: (state: AgentState, event: StateChangedEvent) => unknown): () => void {
    if (typeof listener !== 'function') {
      throw new ConfigError(`onStateChange(): \`listener\` must be a function; received ${describeValue(listener)}.`);
    }
    const isolatedListener = isolateErrors('An onStateChange listener', (event: StateChangedEvent) =>
      listener(event.state, event),
    );
    this.#stateListeners.add(isolatedListener);
    return () => void this.#stateListeners.delete(isolatedListener);
  }

  async connectMcp(config: McpConfig): Promise<McpConnection> {
    return connectMcp(this.#definition.handle, config);
  }

  async closeMcp(name?: string): Promise<void> {
    if (name !== undefined && typeof name !== 'string') {
      throw new ConfigError(`closeMcp(): \`name\` must be a string or undefined; received ${describeValue(name)}.`);
    }
    await runTask(undefined, (port, id) => port.closeMcp(id, this.#definition.handle, name));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.closeMcp();
  }

  #setState(event: StateChangedEvent): void {
    this.#state = event.state;
    for (const listener of this.#stateListeners) listener(event);
  }
} as AgentConstructor;
