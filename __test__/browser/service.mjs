// An agent service with the console, and an application page at `/` that starts a run and displays its text.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createRuntime } from 'coderun-agent';
import { createHandler, toNodeListener } from 'coderun-agent/server';

export const PRINCIPAL = { tenantId: 'acme', userId: 'ada' };

const START_PAGE = `<!doctype html>
<link rel="icon" href="data:," /><input aria-label="Prompt" /><button>Start</button><p id="text"></p>
<script type="module">
  document.querySelector('button').onclick = async () => {
    const body = JSON.stringify({ input: document.querySelector('input').value, runId: 'from-the-page' });
    await fetch('api/runs', { method: 'POST', headers: { 'content-type': 'application/json' }, body });
    new EventSource('api/runs/from-the-page/events').onmessage = (message) => {
      const { eventType, data } = JSON.parse(message.data);
      if (eventType === 'response.output_text.delta') document.querySelector('#text').append(data.delta);
    };
  };
</script>`;

/** The `userId` has characters that the page must escape. */
export const OPERATOR = { tenantId: 'acme', userId: 'olga "<b>$&%', roles: ['operator'] };
const PRINCIPALS_BY_COOKIE = new Map([
  ['user=ada', PRINCIPAL],
  ['user=olga', OPERATOR],
]);

const authenticate = ({ headers }) => PRINCIPALS_BY_COOKIE.get(headers.get('cookie'));

export async function startService(agent, { port = 0, exposeErrors = true, ...config }) {
  const runtime = await createRuntime({ principal: PRINCIPAL, agents: [agent], ...config });
  const apiListener = toNodeListener(createHandler(runtime, { agent, authenticate, console: true, exposeErrors }));
  const server = createServer((request, response) => {
    if (request.url === '/') response.setHeader('content-type', 'text/html').end(START_PAGE);
    else apiListener(request, response);
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return { runtime, server, origin: `http://127.0.0.1:${server.address().port}` };
}
