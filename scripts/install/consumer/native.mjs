// Exercises the parts of the core that use the operating system: a process, a file and a SQLite database.
import assert from 'node:assert/strict';
import { createRuntime, runCommand } from 'coderun-agent';
import workspace from 'coderun-agent/tools';

const { state, stdout } = await runCommand(['printf', 'hello']);
assert.deepEqual([state, stdout], ['succeeded', 'hello']);

const { output } = await workspace.executeTool('read_file', { path: 'package.json' });
assert.match(output.content, /"private"/);

const runtime = await createRuntime({
  database: 'runs.db',
  principal: { tenantId: 'acme', userId: 'operator' },
  provider: 'openai-compatible',
  baseurl: process.env.MODEL_URL,
  model: 'm',
  executeDynamicTool: (_session, _name, _method, { a, b }) => String(a + b),
});
const add = { type: 'function', name: 'add', parameters: { type: 'object' } };
const result = await runtime.agent.run({ input: 'What is 19 + 23?', tools: [add] });
await runtime.close();
console.log(result.content);
