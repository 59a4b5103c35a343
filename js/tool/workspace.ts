// `coderun-agent/tools`: file, search, command and plan tools, implemented in the core.
import { resolve } from 'node:path';
import { getAddon, configureAddon, type ToolHandle } from '../native/addon.ts';
import { runTask } from '../native/task.ts';
import { AgentError } from '../errors.ts';
import type { SandboxOptions, Tool, ToolArguments, ToolOutput } from '../entries/index.ts';
import {
  checkOptions,
  booleanRule,
  stringRule,
  stringRecordRule,
  integerInRange,
  type Rules,
} from '../validation/rules.ts';
import { serializeSandbox, sandboxRule } from './sandbox.ts';
import { builtInHandles } from './tool.ts';

export interface WorkspaceOptions {
  /** The tools' root directory. Default: the agent's `workspace`. */
  workspace?: string;
  /** Allows tools to modify `.git`, which is otherwise read-only. Default: `false`. */
  allowGitWrites?: boolean;
  /** Allows tools to access `.env` files. Default: `false`. */
  allowEnvFiles?: boolean;
  /** Extends the sandbox of `execute_command`, or disables it if `false`. Default: `true`. */
  sandbox?: boolean | SandboxOptions;
  /** Whether `execute_command` requires approval. Default: required unless it runs in the full sandbox. */
  commandNeedsApproval?: boolean;
  /** The maximum duration of a command, in milliseconds. Default: 120,000. */
  commandTimeoutMs?: number;
  /** Additional environment variables. Commands otherwise inherit only basic ones, such as `PATH` and `HOME`. */
  env?: Readonly<Record<string, string | undefined>>;
}

/** Options for calling a tool directly, outside a run. */
export interface CallOptions {
  /** The workspace directory, unless the tools have a `workspace` option. Default: the current directory. */
  workspaceFolder?: string;
  /** Aborting it cancels the call, which then rejects. */
  signal?: AbortSignal;
}

export interface WorkspaceTool extends Tool {
  execute(args: ToolArguments, options?: CallOptions): Promise<ToolOutput>;
}

/** Pass the suite, or any of its definitions, in an agent's `tools`. */
export interface WorkspaceSuite {
  getDefinitions(): WorkspaceTool[];
  /** Runs a tool outside any agent, so no guardrail, policy or approval applies. */
  executeTool(name: string, args?: ToolArguments, options?: CallOptions): Promise<{ output: ToolOutput }>;
}

const OPTION_RULES: Rules = {
  workspace: stringRule,
  allowGitWrites: booleanRule,
  allowEnvFiles: booleanRule,
  sandbox: sandboxRule,
  commandNeedsApproval: booleanRule,
  commandTimeoutMs: integerInRange(1),
  env: stringRecordRule,
};

export function workspaceTools(options: WorkspaceOptions = {}): WorkspaceSuite {
  const { workspace, sandbox = true, ...otherOptions } = checkOptions(options, OPTION_RULES, 'workspaceTools()');
  const spec = {
    ...otherOptions,
    workspace: workspace && resolve(workspace),
    sandbox: serializeSandbox(sandbox),
    hostEnv: process.env,
  };
  const tools = configureAddon((native) => native.createWorkspaceTools(JSON.stringify(spec))).map(createWorkspaceTool);
  return {
    getDefinitions: () => [...tools],
    async executeTool(name, args = {}, callOptions) {
      const tool = tools.find((candidate) => candidate.name === name);
      return {
        output: (await tool?.execute(args, callOptions)) ?? {
          success: false,
          content: '',
          error: `There is no tool named \`${name}\`.`,
        },
      };
    },
  };
}

function createWorkspaceTool(handle: ToolHandle): WorkspaceTool {
  const execute = async (args: ToolArguments, { workspaceFolder = '.', signal }: CallOptions = {}) => {
    if (signal?.aborted) throw new AgentError('aborted', 'The run was aborted.', { cause: signal.reason });
    return runTask<ToolOutput>(signal, (port, id) =>
      port.callTool(id, handle, JSON.stringify(args), resolve(workspaceFolder)),
    );
  };
  builtInHandles.set(execute, handle);
  return Object.freeze({ ...JSON.parse(getAddon().describeTool(handle)), execute });
}

let defaultSuite: WorkspaceSuite | undefined;

function getDefaultSuite(): WorkspaceSuite {
  defaultSuite ??= workspaceTools();
  return defaultSuite;
}

/** The workspace tools with default options. */
const defaultTools: WorkspaceSuite = {
  getDefinitions: () => getDefaultSuite().getDefinitions(),
  executeTool: (...args) => getDefaultSuite().executeTool(...args),
};

export default defaultTools;
