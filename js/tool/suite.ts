// Compiles suites and standalone tool definitions, whose tools are executed by a separate `executeTool` function.
import { ConfigError } from '../errors.ts';
import { isObject } from '../json.ts';
import { unwrapSuiteResult } from './output.ts';
import { COMMON_TOOL_RULES, compileTool, type CompiledTool } from './tool.ts';
import type { ToolArguments } from '../types/context.ts';
import type { ExecuteTool, ToolContext, ToolSuite } from '../types/tool.ts';

export function isSuite(value: Record<string, unknown>): value is Record<string, unknown> & ToolSuite {
  return typeof value.getDefinitions === 'function';
}

export function compileSuite(suite: ToolSuite): CompiledTool[] {
  const definitions: unknown = suite.getDefinitions();
  if (!Array.isArray(definitions) || !definitions.every(isObject)) {
    throw new ConfigError("A suite's `getDefinitions()` must return an array of tool definitions.");
  }
  return definitions.map((definition) => compileDefinition(definition, suite.executeTool?.bind(suite)));
}

export function compileDefinition(
  definition: Record<string, unknown>,
  executeTool: ExecuteTool | undefined,
): CompiledTool {
  if (typeof definition.execute === 'function' && !definition.function) return compileTool(definition);
  const { name, ...fields } = readDefinition(definition);
  const executeByName =
    executeTool &&
    (async (args: ToolArguments, context: ToolContext) => unwrapSuiteResult(await executeTool(name, args, context)));
  const execute = fields.execute ?? executeByName;
  if (!execute) {
    throw new ConfigError(
      `The tool \`${name}\` has no implementation. Add \`execute\`, pass the suite that defines it, or set \`executeTool\`.`,
    );
  }
  return compileTool({ name, ...fields, execute });
}

/** Converts a nested or flat definition to `tool()` options. Ignores unknown fields, since it may be third-party. */
export function readDefinition(definition: Record<string, unknown>): Record<string, unknown> & { name: string } {
  const fields: Record<string, unknown> = { ...definition, ...(isObject(definition.function) && definition.function) };
  const { name, execute } = fields;
  if (typeof name !== 'string')
    throw new ConfigError('An item of `tools` is not a tool, an agent, a suite or a definition with a `name`.');
  // Reject a misspelled `needsApproval`: ignoring it as an unknown field would skip approval.
  const misspelledField = Object.keys(fields).find((field) => /approv/i.test(field) && field !== 'needsApproval');
  if (misspelledField)
    throw new ConfigError(
      `\`${misspelledField}\` is not an option of the tool \`${name}\`. Did you mean \`needsApproval\`?`,
    );
  const commonOptions = Object.fromEntries(Object.keys(COMMON_TOOL_RULES).map((option) => [option, fields[option]]));
  return {
    ...commonOptions,
    name,
    parameters: fields.parameters ?? fields.input_schema ?? fields.inputSchema,
    execute,
  };
}
