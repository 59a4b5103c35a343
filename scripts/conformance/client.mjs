// The client under test: an agent whose model makes the calls that the scenario expects.
// The imports are relative because this directory is a separate package.
import { createAgent } from '../../dist/index.js';
import { scriptedModel } from '../../dist/testing.js';

const { MCP_CONFORMANCE_SCENARIO: scenario, MCP_CONFORMANCE_CONTEXT: context = '{}' } = process.env;

function getScenarioCalls(tools) {
  const { toolCalls } = JSON.parse(context);
  if (toolCalls) return toolCalls.map((call) => ({ name: call.name, args: call.arguments }));
  if (scenario === 'tools_call') return [{ name: 'add_numbers', args: { a: 2, b: 3 } }];
  if (scenario === 'json-schema-2020-12-preservation') {
    const [schemaTool, echoTool] = tools;
    return [{ name: echoTool.name, args: { schema: schemaTool.parameters } }];
  }
  return tools.map(({ name, parameters: { required = [] } }) => ({
    name,
    args: Object.fromEntries(required.map((field) => [field, 'text'])),
  }));
}

// One scenario passes a null that its own schema forbids. The gate rejects that call, so the model retries without it.
function getCorrectedCalls(tools) {
  return getScenarioCalls(tools)
    .filter(({ args }) => Object.values(args).includes(null))
    .map(({ name, args }) => ({
      name,
      args: Object.fromEntries(Object.entries(args).filter(([, value]) => value !== null)),
    }));
}

const createTurn =
  (getCalls) =>
  ({ tools }) => ({ text: 'Calling.', toolCalls: getCalls(tools) });
const agent = createAgent({
  provider: scriptedModel([createTurn(getScenarioCalls), createTurn(getCorrectedCalls), 'Done.']),
  parallelTools: true,
});
await agent.connectMcp({ name: 'suite', url: process.argv.at(-1), onElicit: () => ({ action: 'accept' }) });
const result = await agent.run('Use the tools.');
await agent.closeMcp();
for (const { name, output } of result.toolCalls) {
  if (!output.success) console.error(`${name}: ${output.error}`);
}
if (!result.success) throw result.cause;
