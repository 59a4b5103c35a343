import type { Awaitable, RunContext } from './context.ts';
import type { JsonSchema } from './schema.ts';

/** An MCP server's request for user input: a form to complete, or a URL to open. */
export interface ElicitRequest {
  /** The server's `name`. */
  server: string;
  message: string;
  mode?: 'form' | 'url';
  requestedSchema?: JsonSchema;
  url?: string;
}

export type ElicitResult =
  | { action: 'accept'; content?: Record<string, string | number | boolean | string[]> }
  | { action: 'decline' | 'cancel' };

interface McpCommonConfig {
  /** The server's name in errors, and the prefix for its tools whose names conflict with existing tools. */
  name: string;
  /** The tools to expose, by their names on the server. Default: all. */
  include?: readonly string[];
  /** The tools to omit. Default: none. */
  exclude?: readonly string[];
  /** Trusts the server's read-only and idempotent tool annotations. Default: `false`. */
  trusted?: boolean;
  /** Requires approval for every call to the server's tools. Default: `false`. */
  needsApproval?: boolean;
  /** The startup timeout, and the idle timeout during a call, in milliseconds. Default: 60,000. */
  timeoutMs?: number;
  /** Handles elicitation requests. Fields omitted from an accepted form get their defaults; an exception declines. */
  onElicit?(
    request: ElicitRequest,
    options: {
      /** Aborted when the response is no longer needed. */
      signal: AbortSignal;
    },
  ): Awaitable<ElicitResult>;
}

export interface McpStdioConfig extends McpCommonConfig {
  /** Optional, since `command` implies it. */
  transport?: 'stdio';
  /** The executable. It is started without a shell. */
  command: string;
  /** The command-line arguments. Default: none. */
  args?: readonly string[];
  /** Additional environment variables. The server otherwise inherits only basic ones, such as `PATH` and `HOME`. */
  env?: Readonly<Record<string, string | undefined>>;
  /** The server's working directory. Default: the current directory. */
  cwd?: string;
}

export interface McpHttpConfig extends McpCommonConfig {
  /** Optional, since `url` implies it. */
  transport?: 'streamable-http';
  /** The server's MCP endpoint. */
  url: string | URL;
  /** HTTP headers sent with every request. */
  headers?: Readonly<Record<string, string>>;
  /**
   * Returns the bearer token for a run. Called before each tool listing and call, again after a 401, and without
   * `context` when connecting. Each token has its own session and tool list. `null` gives the run none of the tools.
   */
  token?(context?: RunContext): Awaitable<string | null>;
}

export type McpConfig = McpStdioConfig | McpHttpConfig;

export interface McpConnection {
  name: string;
  /** The negotiated MCP protocol version. */
  protocolVersion: string;
  /** The names under which the server's tools are currently exposed to the model. */
  tools: string[];
}
