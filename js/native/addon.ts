// The only file that loads the addon.
import { createRequire } from 'node:module';
import { ConfigError } from '../errors.ts';

declare const opaque: unique symbol;
export type ToolHandle = { [opaque]: 'tool' };
export type AgentHandle = { [opaque]: 'agent' };

export type RuntimeHandle = { [opaque]: 'runtime' };

export interface Port {
  drain(): string;
  keepAlive(alive: boolean): void;
  run(task: number, agent: AgentHandle, spec: string, history?: string, images?: string[]): void;
  replay(task: number, agent: AgentHandle, spec: string, recording: string): void;
  callTool(task: number, tool: ToolHandle, args: string, workspace: string): void;
  runCommand(task: number, spec: string): void;
  connectMcp(task: number, agent: AgentHandle, spec: string): void;
  closeMcp(task: number, agent: AgentHandle, name?: string): void;
  openRuntime(task: number, spec: string, agents: AgentHandle[]): RuntimeHandle;
  callRuntime(task: number, runtime: RuntimeHandle, spec: string): void;
  readPlaybooks(task: number, directory: string, text: string, byId: boolean): void;
  isCallPending(call: number): boolean;
  resolveCall(call: number, kind: 0 | 1 | 2, text: string): void;
  cancel(task: number): void;
  abortRun(task: number): void;
  steer(task: number, text: string): boolean;
  pause(task: number, paused: boolean): void;
}

interface Addon {
  Port: new (onBatch: () => void) => Port;
  defineTool(spec: string, base?: ToolHandle): ToolHandle;
  describeTool(tool: ToolHandle): string;
  createWorkspaceTools(spec: string): ToolHandle[];
  createDelegateTool(agent: AgentHandle): ToolHandle;
  defineAgent(spec: string, tools: ToolHandle[], handoffs: AgentHandle[], env: object, base?: AgentHandle): AgentHandle;
  createRunId(): string;
  getVisibility(principal: string): string;
  getAgentUsage(agent: AgentHandle): string;
  resetAgentUsage(agent: AgentHandle): void;
}

let cachedAddon: Addon | undefined;

export function getAddon(): Addon {
  cachedAddon ??= loadAddon();
  return cachedAddon;
}

const PLATFORM = `${process.platform}-${process.arch}`;
// Trying both variants is faster than detecting the C library, and a package manager usually installs only one.
const VARIANTS = process.platform === 'linux' ? [`${PLATFORM}-gnu`, `${PLATFORM}-musl`] : [PLATFORM];

/** Loads the addon of a source build, or else the addon from the platform package. */
function loadAddon(): Addon {
  const failures: NodeJS.ErrnoException[] = [];
  for (const loadCandidate of [loadLocalAddon, ...VARIANTS.map((variant) => () => loadPackagedAddon(variant))]) {
    try {
      const native = loadCandidate();
      if (typeof native?.defineAgent !== 'function') throw new Error('coderun.node does not export `defineAgent`');
      return native;
    } catch (error) {
      failures.push(error as NodeJS.ErrnoException);
    }
  }
  const cause = failures.find(({ code }) => code !== 'MODULE_NOT_FOUND');
  const failureReason = cause ? `cannot load its native addon (${cause.message})` : 'cannot find its native addon';
  throw new ConfigError(
    `coderun-agent ${failureReason}. If your code is bundled, mark coderun-agent as external. Otherwise install it again ` +
      `on this machine (${PLATFORM}) with optional dependencies, from a git URL or a tarball that was built for it. ` +
      'In a checkout, run `npm run build`. See docs/install.md in the package.',
    { cause: cause ?? failures[0] },
  );
}

function loadLocalAddon(): Addon {
  const require = createRequire(import.meta.url);
  return require('../native/coderun.node');
}

function loadPackagedAddon(variant: string): Addon | undefined {
  const require = createRequire(import.meta.url);
  const actualVersion = require(`coderun-agent-${variant}/package.json`).version;
  const expectedVersion = require('../package.json').version;
  if (actualVersion !== expectedVersion)
    throw new Error(`coderun-agent-${variant} is version ${actualVersion}, not ${expectedVersion}`);
  // Literal specifiers, so that deployment file tracers detect these packages.
  const packages: Record<string, () => Addon> = {
    'darwin-arm64': () => require('coderun-agent-darwin-arm64'),
    'darwin-x64': () => require('coderun-agent-darwin-x64'),
    'linux-arm64-gnu': () => require('coderun-agent-linux-arm64-gnu'),
    'linux-arm64-musl': () => require('coderun-agent-linux-arm64-musl'),
    'linux-x64-gnu': () => require('coderun-agent-linux-x64-gnu'),
    'linux-x64-musl': () => require('coderun-agent-linux-x64-musl'),
    'win32-x64': () => require('coderun-agent-win32-x64'),
  };
  return packages[variant]?.();
}

/** Calls the addon with user-supplied options, and rethrows any error as a `ConfigError`. */
export function configureAddon<T>(define: (native: Addon) => T): T {
  const native = getAddon();
  try {
    return define(native);
  } catch (error) {
    throw error instanceof ConfigError ? error : new ConfigError((error as Error).message);
  }
}
