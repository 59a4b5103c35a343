// Executes one client's tool calls in this process, verifies each result, and prints the CPU time per call in µs.
import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { createToolArguments, TOOL, TOOL_OUTPUT } from './workload.mjs';

const { clientType, entry, baseurl, turnCount, callsPerTurn, runCount } = JSON.parse(process.argv[2]);
const serverConfig = { command: process.execPath, args: [fileURLToPath(new URL('server.mjs', import.meta.url))] };
const callsPerRun = turnCount * callsPerTurn;

async function createOfficialClient() {
  const { Client } = await import('@modelcontextprotocol/client');
  const { StdioClientTransport } = await import('@modelcontextprotocol/client/stdio');
  const client = new Client({ name: 'bench', version: '1.0.0' });
  await client.connect(new StdioClientTransport(serverConfig));
  await client.listTools();
  async function executeCalls() {
    for (let callIndex = 0; callIndex < callsPerRun; callIndex++) {
      const { content } = await client.callTool({ name: TOOL.name, arguments: createToolArguments(callIndex) });
      assert.equal(content[0].text, TOOL_OUTPUT);
    }
  }
  return { executeCalls, closeClient: () => client.close() };
}

async function createProductClient({ usesMcp }) {
  const { createAgent, tool } = await import(entry);
  const agent = createAgent({
    provider: 'openai-compatible',
    baseurl,
    model: `${turnCount}x${callsPerTurn}`,
    maxIterations: turnCount + 1,
    tools: usesMcp ? [] : [tool({ ...TOOL, execute: () => TOOL_OUTPUT })],
  });
  if (usesMcp) await agent.connectMcp({ name: 'records', ...serverConfig });
  async function executeCalls() {
    const { success, error, toolCalls } = await agent.run('Go.');
    assert.ok(success, error);
    assert.equal(toolCalls.length, callsPerRun);
    for (const { output } of toolCalls) assert.equal(output.content, TOOL_OUTPUT);
  }
  return { executeCalls, closeClient: () => agent.closeMcp() };
}

const { executeCalls, closeClient } =
  clientType === 'official'
    ? await createOfficialClient()
    : await createProductClient({ usesMcp: clientType === 'mcp' });

async function measureCpuPerCall() {
  const startUsage = process.cpuUsage();
  for (let i = 0; i < runCount; i++) await executeCalls();
  const { user, system } = process.cpuUsage(startUsage);
  return (user + system) / (runCount * callsPerRun);
}

// The first measurement is a warm-up and is discarded.
await measureCpuPerCall();
console.log(await measureCpuPerCall());
await closeClient();
