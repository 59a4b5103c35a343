// Stdio MCP server with one tool. Supports a single protocol version, so all clients use the same code path.
import { createInterface } from 'node:readline';
import { TOOL, TOOL_OUTPUT } from './workload.mjs';

const RESULTS_BY_METHOD = {
  initialize: {
    protocolVersion: '2025-11-25',
    capabilities: { tools: {} },
    serverInfo: { name: 'records', version: '1.0.0' },
  },
  'tools/list': { tools: [{ name: TOOL.name, description: TOOL.description, inputSchema: TOOL.parameters }] },
  'tools/call': { content: [{ type: 'text', text: TOOL_OUTPUT }] },
};

for await (const line of createInterface(process.stdin)) {
  const { id, method } = JSON.parse(line);
  if (id === undefined) continue;
  const response = RESULTS_BY_METHOD[method]
    ? { result: RESULTS_BY_METHOD[method] }
    : { error: { code: -32601, message: 'Method not found' } };
  process.stdout.write(`${JSON.stringify({ jsonrpc: '2.0', id, ...response })}\n`);
}
