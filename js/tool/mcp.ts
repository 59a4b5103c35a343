// Passes an MCP server's configuration and callbacks to the core, which manages the connection.
import { resolve } from 'node:path';
import type { AgentHandle } from '../native/addon.ts';
import { toError } from '../native/errors.ts';
import { Task, registerCallback, sharedCallbacks, type Call, type Callbacks } from '../native/task.ts';
import { createRunContext, type NativeRun } from '../native/context.ts';
import { ConfigError } from '../errors.ts';
import { emitCallbackWarning } from '../listeners.ts';
import {
  functionRule,
  checkOptions,
  booleanRule,
  describeValue,
  arrayOf,
  oneOf,
  stringRule,
  stringRecordRule,
  integerInRange,
  type Rules,
} from '../validation/rules.ts';
import type { ElicitRequest, McpConfig, McpConnection, McpHttpConfig, McpStdioConfig } from '../types/mcp.ts';

const COMMON_RULES: Rules = {
  name: stringRule,
  transport: oneOf('stdio', 'streamable-http'),
  include: arrayOf(stringRule),
  exclude: arrayOf(stringRule),
  trusted: booleanRule,
  needsApproval: booleanRule,
  timeoutMs: integerInRange(1),
  onElicit: functionRule,
};
const STDIO_RULES: Rules = {
  ...COMMON_RULES,
  command: stringRule,
  args: arrayOf(stringRule),
  env: stringRecordRule,
  cwd: stringRule,
};
const HTTP_RULES: Rules = {
  ...COMMON_RULES,
  url: ['a URL', (value) => typeof value === 'string' || value instanceof URL],
  headers: stringRecordRule,
  token: functionRule,
};

export function connectMcp(agent: AgentHandle, config: McpConfig): Promise<McpConnection> {
  const callbacks: Callbacks = new Map();
  const spec = JSON.stringify({ ...serializeMcpConfig(config, callbacks), hostEnv: process.env });
  const [task, connected] = startConnectionTask(callbacks, (port, id) => port.connectMcp(id, agent, spec));
  return connected.finally(() => task.pause(true));
}

// Separate from `connectMcp`, so that no closure of the long-lived task retains the agent.
function startConnectionTask(
  callbacks: Callbacks,
  start: ConstructorParameters<typeof Task>[1],
): [Task, Promise<McpConnection>] {
  const { promise: connected, resolve: onEvent } = Promise.withResolvers<McpConnection>();
  const task = new Task({ callbacks, onEvent }, start);
  for (const [id, callback] of callbacks) sharedCallbacks.set(id, callback);
  void task.outcome.then(() => callbacks.keys().forEach((id) => sharedCallbacks.delete(id)));
  const taskEnded = task.outcome.then((outcome) =>
    'error' in outcome ? Promise.reject(toError(outcome.error, task)) : connected,
  );
  return [task, Promise.race([connected, taskEnded])];
}

function serializeMcpConfig(config: McpConfig, callbacks: Callbacks): object {
  const defaultTransport = 'url' in Object(config) ? 'streamable-http' : 'stdio';
  const usesHttp = (config?.transport ?? defaultTransport) === 'streamable-http';
  const rules = usesHttp ? HTTP_RULES : STDIO_RULES;
  const endpointOption = usesHttp ? 'url' : 'command';
  checkOptions({ transport: config?.transport }, COMMON_RULES, 'connectMcp()');
  const validatedConfig = checkOptions(config, rules, 'connectMcp()', ['name', endpointOption]) as McpStdioConfig &
    Omit<McpHttpConfig, 'transport'>;
  const { transport: _transport, command, args = [], cwd = '.', token, onElicit, ...otherOptions } = validatedConfig;
  if (token && Object.keys(otherOptions.headers ?? {}).some((name) => name.toLowerCase() === 'authorization')) {
    throw new ConfigError('connectMcp(): `token` and `headers.Authorization` are mutually exclusive. Set only one.');
  }
  const getToken = async (run: NativeRun | null, call: Call) => {
    const bearerToken: unknown = await (run ? token?.(createRunContext(run, call)) : token?.());
    if (bearerToken === null) return null;
    if (typeof bearerToken !== 'string')
      throw new TypeError(`it returned ${describeValue(bearerToken)}, and not a string or null`);
    return bearerToken;
  };
  const handleElicitation = async (request: ElicitRequest, { signal }: Call) => {
    try {
      return await onElicit?.(request, { signal });
    } catch (error) {
      if (!signal.aborted) emitCallbackWarning('onElicit', error);
      return { action: 'decline' };
    }
  };
  return {
    ...otherOptions,
    argv: usesHttp ? [] : [command, ...args],
    cwd: resolve(cwd),
    token: token && registerCallback(callbacks, getToken),
    onElicit: onElicit && registerCallback(callbacks, handleElicitation),
  };
}
