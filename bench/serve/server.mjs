// One implementation's chat service, run as a child process. Responds to each IPC message with its resource usage.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

const { implementation, baseUrl, script, database } = JSON.parse(process.argv[2]);
const INSTRUCTIONS = 'Answer briefly.';

async function createProductListener() {
  const { createAgent, createRuntime } = await import(process.env.BENCH_PRODUCT);
  const { createHandler, toNodeListener } = await import(new URL('server.js', process.env.BENCH_PRODUCT));
  const modelSettings = { provider: 'openai-compatible', baseurl: baseUrl, apikey: 'none', model: script };
  const agent = createAgent({ ...modelSettings, instructions: INSTRUCTIONS });
  const principal = { tenantId: 'bench', userId: 'bench' };
  const runtime = await createRuntime({ database, principal, agents: [agent] });
  return toNodeListener(createHandler(runtime, { agent, authenticate: () => principal }));
}

async function createAiSdkListener() {
  const { createOpenAICompatible } = await import('@ai-sdk/openai-compatible');
  const { convertToModelMessages, streamText } = await import('ai');
  const provider = createOpenAICompatible({ name: 'scripted', baseURL: baseUrl, apiKey: 'none', includeUsage: true });
  return async (request, response) => {
    const body = await json(request);
    const messages = await convertToModelMessages(body.messages);
    streamText({ model: provider(script), system: INSTRUCTIONS, messages }).pipeUIMessageStreamToResponse(response);
  };
}

const LISTENER_FACTORIES = { product: createProductListener, 'ai-sdk': createAiSdkListener };
const server = createServer(await LISTENER_FACTORIES[implementation]());
server.listen({ host: '127.0.0.1', port: 0, backlog: 8192 }, () => process.send(server.address().port));

const toMilliseconds = ({ user, system }) => (user + system) / 1000;
const toMebibytes = (bytes) => bytes / 2 ** 20;

process.on('disconnect', () => process.exit());
process.on('message', ({ collectGarbage }) => {
  if (collectGarbage) globalThis.gc();
  const { rss, heapUsed, external } = process.memoryUsage();
  process.send({
    cpuMs: toMilliseconds(process.cpuUsage()),
    mainMs: toMilliseconds(process.threadCpuUsage()),
    rssMb: toMebibytes(rss),
    peakMb: toMebibytes(process.resourceUsage().maxRSS * 1024),
    heapMb: toMebibytes(heapUsed + external),
  });
});
