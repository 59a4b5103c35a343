// An agent's settings, and their compiled form in the core.
import { resolve } from 'node:path';
import { getAddon, configureAddon, type AgentHandle } from '../native/addon.ts';
import { registerCallback, type Call, type Callbacks } from '../native/task.ts';
import { serializeChecks } from './checks.ts';
import { createRunContext, type NativeRun } from '../native/context.ts';
import { ConfigError } from '../errors.ts';
import { isObject } from '../json.ts';
import { getDefaultSettings, serializeModelLayers } from './model.ts';
import { AGENT_OPTION_TYPES } from '../types/generated/constants.ts';
import { describeValue } from '../validation/rules.ts';
import { serializeSchema } from '../schema/serialize.ts';
import { compileDefinition, compileSuite, isSuite } from '../tool/suite.ts';
import type { CompiledTool } from '../tool/tool.ts';
import type { AgentConfig, AgentInterface, AgentSettings, StateChangedEvent } from '../types/agent.ts';
import type { ModelSettings } from '../types/model.ts';

export interface CompiledAgent {
  handle: AgentHandle;
  /** The callbacks of this agent and of every agent reachable from it. */
  callbacks: Callbacks;
  /** This agent and its transitive handoff targets, by name. */
  agentsByName: Map<string, AgentInterface>;
}

const definitions = new WeakMap<object, Definition>();

export function getDefinition(agent: unknown): Definition | undefined {
  return definitions.get(agent as object);
}

export class Definition {
  readonly agent: AgentInterface;
  readonly onStateChange: (event: StateChangedEvent) => void;
  /** The options that apply to a run started on this agent, unless the run sets them. */
  readonly runDefaults: Pick<AgentConfig, 'signal' | 'onEvent'>;
  readonly #config: AgentConfig;
  #compiled: CompiledAgent;
  /** The default provider settings that `#compiled` was built with. */
  #defaults: ModelSettings = getDefaultSettings();

  constructor(agent: AgentInterface, config: AgentConfig, onStateChange: (event: StateChangedEvent) => void) {
    this.agent = agent;
    this.onStateChange = onStateChange;
    this.runDefaults = { signal: config.signal, onEvent: config.onEvent };
    this.#config = config;
    this.#compiled = this.#compile();
    definitions.set(agent, this);
  }

  get handle(): AgentHandle {
    return this.#compiled.handle;
  }

  /** Compiles this agent and all reachable agents for a runtime, whose model settings override the default provider. */
  compileForRuntime(runtimeSettings: ModelSettings): CompiledAgent {
    return this.#compile(this.handle, undefined, runtimeSettings);
  }

  getCompiled(overrides?: AgentSettings): CompiledAgent {
    if (overrides) return this.#compile(this.handle, overrides);
    if (this.#defaults !== getDefaultSettings()) {
      this.#compiled = this.#compile(this.handle);
      this.#defaults = getDefaultSettings();
    }
    return this.#compiled;
  }

  #compile(base?: AgentHandle, overrides?: AgentSettings, runtimeSettings?: ModelSettings): CompiledAgent {
    const config = { ...this.#config, ...overrides };
    const compileAgent = (item: unknown) =>
      runtimeSettings ? getDefinition(item)?.compileForRuntime(runtimeSettings) : getDefinition(item)?.getCompiled();
    const callbacks: Callbacks = new Map();
    const agentsByName = new Map([[this.agent.name, this.agent]]);
    const mergeCallbacks = <T extends { callbacks: Callbacks }>(dependency: T) => {
      for (const [id, callback] of dependency.callbacks) callbacks.set(id, callback);
      return dependency;
    };
    const items = [...(config.tools ?? []), ...(config.subagents ?? [])];
    const tools = items
      .flatMap((item) => compileToolItem(item, config, compileAgent))
      .map((tool) => mergeCallbacks(tool).handle);
    const targets: AgentHandle[] = [];
    const handoffs = config.handoffs?.map((item) => {
      if (typeof item === 'string') return item;
      const target = compileAgent(item);
      if (!target) {
        throw new ConfigError(
          `An item of \`handoffs\` must be an agent or an agent's name; received ${describeValue(item)}.`,
        );
      }
      for (const [name, targetAgent] of target.agentsByName) {
        if (!agentsByName.has(name)) agentsByName.set(name, targetAgent);
      }
      mergeCallbacks(target);
      targets.push(target.handle);
      return targets.length - 1;
    });
    const models = serializeModelLayers({ runtime: runtimeSettings, agent: this.#config, run: overrides }, callbacks);
    const spec = { ...serializeAgentConfig(config, callbacks), name: this.agent.name, models, handoffs };
    const handle = configureAddon((native) =>
      native.defineAgent(JSON.stringify(spec), tools, targets, process.env, base),
    );
    return { handle, callbacks, agentsByName };
  }
}

function compileToolItem(
  item: unknown,
  { executeTool }: AgentConfig,
  compileAgent: (agent: unknown) => CompiledAgent | undefined,
): CompiledTool | CompiledTool[] {
  if (!isObject(item))
    throw new ConfigError(
      `An item of \`tools\` must be a tool, an agent, a suite or a definition; received ${describeValue(item)}.`,
    );
  const { agent, ...toolOptions } = getDefinition(item) ? { agent: item } : item;
  const subagent = compileAgent(agent);
  if (!subagent) return isSuite(item) ? compileSuite(item) : compileDefinition(item, executeTool);
  const defaultDelegateTool = getAddon().createDelegateTool(subagent.handle);
  return {
    handle: configureAddon((native) => native.defineTool(JSON.stringify(toolOptions), defaultDelegateTool)),
    callbacks: subagent.callbacks,
  };
}

function serializeAgentConfig(config: AgentConfig, callbacks: Callbacks): object {
  const { instructions, outputSchema, workspace } = config;
  const resolveInstructions = async (run: NativeRun, call: Call) => {
    const text: unknown = typeof instructions === 'function' && (await instructions(createRunContext(run, call)));
    if (typeof text !== 'string')
      throw new TypeError(`\`instructions\` returned ${describeValue(text)}, and not a string.`);
    return text;
  };
  return {
    options: Object.fromEntries(Object.entries(config).filter(([name]) => Object.hasOwn(AGENT_OPTION_TYPES, name))),
    checks: serializeChecks(config, callbacks),
    instructions: typeof instructions === 'function' ? registerCallback(callbacks, resolveInstructions) : instructions,
    outputSchema: outputSchema && serializeSchema(outputSchema, callbacks),
    workspace: workspace && resolve(workspace),
    budget: config.budget,
  };
}
