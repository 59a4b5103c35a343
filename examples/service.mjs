// A service with a useChat route at /api/chat, approvals that persist across restarts, and the console.
//   PASSWORD=… MODEL=qwen2.5-coder:7b node examples/service.mjs
import { hash } from 'node:crypto';
import { appendFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { createAgent, createRuntime, tool } from 'coderun-agent';
import { createHandler, toNodeListener } from 'coderun-agent/server';

const { PASSWORD, PROVIDER: provider = 'ollama', MODEL: model, PORT = 3000 } = process.env;
if (!PASSWORD || !model) throw new Error('Set the environment variables PASSWORD (for user "admin") and MODEL.');

const parameters = { type: 'object', properties: { order: { type: 'integer' } }, required: ['order'] };
const refundOrder = ({ order }) => appendFile('refunds.log', `${order}\n`).then(() => 'Refunded.');
const agent = createAgent({ tools: [tool({ name: 'refund', parameters, execute: refundOrder, needsApproval: true })] });
const principal = { tenantId: 'shop', userId: 'admin' };
const runtime = await createRuntime({ database: 'runs.db', principal, agents: [agent], provider, model });

const isAdmin = (header) => hash('sha256', header ?? '') === hash('sha256', `Basic ${btoa(`admin:${PASSWORD}`)}`);
const requestLogin = () => new Response(null, { status: 401, headers: { 'www-authenticate': 'Basic realm="shop"' } });
const authenticate = ({ headers }) => (isAdmin(headers.get('authorization')) ? principal : requestLogin());

const server = createServer(toNodeListener(createHandler(runtime, { agent, authenticate, console: true })));
server.listen(PORT, '127.0.0.1', () => console.log(`http://127.0.0.1:${server.address().port}/api/console`));
