import { Agent } from './agent.ts';
import { ConfigError } from '../errors.ts';
import { checkOptions, describeValue } from '../validation/rules.ts';
import { COMMON_TOOL_RULES } from '../tool/tool.ts';
import type { AnyAgent, SubagentOptions, SubagentTool } from '../types/agent.ts';

/** Wraps an agent as a tool with custom options, such as `name` or `needsApproval`. */
export function createSubagentTool(agent: AnyAgent, options: SubagentOptions = {}): SubagentTool {
  if (!(agent instanceof Agent)) {
    throw new ConfigError(
      `createSubagentTool(): \`agent\` must be an agent from createAgent(); received ${describeValue(agent)}.`,
    );
  }
  return Object.freeze({ ...checkOptions(options, COMMON_TOOL_RULES, 'createSubagentTool()'), agent });
}
