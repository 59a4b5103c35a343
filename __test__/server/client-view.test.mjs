// Puts a distinct marker in each kind of private data, and searches the bytes of every route for the markers.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { allow, createAgent, tool } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { createCallReply, createThrower } from '../support/scripted.mjs';
import { createHandlerFixture } from '../support/service.mjs';

const MARKER = /SECRET_[a-z_]+|cost_usd/g;
const USER_MESSAGE = { id: 'm1', role: 'user', parts: [{ type: 'text', text: 'Go.' }] };
const PRICING = { input: 3, output: 7 };

/** The markers that only operators receive, or all clients with `exposeErrors`. */
const DETAIL_MARKERS = [
  'SECRET_fallback_model',
  'SECRET_guardrail_feedback',
  'SECRET_policy_metadata',
  'SECRET_policy_reason',
  'SECRET_primary_model',
  'SECRET_provider_error',
  'SECRET_subagent_model',
  'SECRET_subagent_tool_error',
  'SECRET_tool_error',
  'cost_usd',
];

const createNamedModel = (model, script) => ({ ...scriptedModel(script), model });

const createFailingTool = (name, message) => tool({ name, execute: createThrower(new Error(message)) });

/** Creates an agent whose run has a fallback, failing tools, a subagent, a compaction and a rejected answer. */
function createAgentWithSecrets({ finalReply, streamUnchecked }) {
  const helper = createAgent({
    name: 'Helper',
    provider: createNamedModel('SECRET_subagent_model', [
      {
        thinking: 'SECRET_subagent_reasoning',
        text: 'SECRET_subagent_intermediate_text',
        ...createCallReply(['inspect']),
      },
      'SECRET_subagent_answer',
    ]),
    pricing: PRICING,
    tools: [createFailingTool('inspect', 'SECRET_subagent_tool_error')],
  });
  const longText = `SECRET_intermediate_text ${'Trying. '.repeat(150)}`;
  const replies = [
    { thinking: 'SECRET_reasoning', ...createCallReply(['delegate_to_helper', { task: 'Inspect.' }]) },
    ...Array.from({ length: 8 }, () => ({ text: longText, ...createCallReply(['query']) })),
    'SECRET_rejected_answer',
    finalReply,
  ];
  // A summary request offers no tools.
  const fallbackModel = createNamedModel('SECRET_fallback_model', ({ tools }) =>
    tools?.length ? replies.shift() : 'SECRET_summary',
  );
  const providerError = Object.assign(new Error('SECRET_provider_error'), { status: 503 });
  return createAgent({
    name: 'Lead',
    instructions: 'SECRET_instructions',
    provider: createNamedModel('SECRET_primary_model', () => ({ error: providerError })),
    pricing: PRICING,
    maxRetries: 0,
    maxContextTokens: 3000,
    fallbacks: [{ provider: fallbackModel, pricing: PRICING }],
    tools: [createFailingTool('query', 'SECRET_tool_error')],
    subagents: [helper],
    policies: { toolPolicy: () => allow('SECRET_policy_reason', { metadata: { rule: 'SECRET_policy_metadata' } }) },
    outputGuardrails: [(text) => ({ pass: !text.includes('SECRET'), error: 'SECRET_guardrail_feedback' })],
    maxOutputRetries: 1,
    streamUnchecked,
  });
}

async function readText(client, path, body) {
  const response = await client.send(path, body);
  assert.ok(response.ok, `${path} returned ${response.status}.`);
  return response.text();
}

/** Returns the response text of each GET route that describes the run, by path. */
async function readRunRoutes(client, runId) {
  const runPaths = ['', '/events', '/timeline'].map((suffix) => `/runs/${runId}${suffix}`);
  const textsByRoute = {};
  for (const path of [...runPaths, '/sessions', '/sessions/s1', '/approvals', '/chat/s1/stream', '/console']) {
    textsByRoute[path] = await readText(client, path);
  }
  // The console's script names the field `cost_usd`.
  textsByRoute['/console'] = textsByRoute['/console'].replaceAll('cost_usd', '');
  return textsByRoute;
}

/** Runs the agent through `startPath` as the client `getClient(api)`, and returns the text of every route. */
async function runAndReadRoutes(t, options) {
  const {
    startPath = '/runs',
    getClient = (api) => api,
    exposeErrors,
    finalReply = 'Fine.',
    streamUnchecked,
  } = options;
  const agent = createAgentWithSecrets({ finalReply, streamUnchecked });
  const handlerOptions = { config: { agents: [agent] }, agent, hitlMode: 'disabled', tools: [], console: true };
  const api = await createHandlerFixture(t, [], { ...handlerOptions, exposeErrors });
  const client = getClient(api);
  const body = startPath === '/chat' ? { id: 's1', messages: [USER_MESSAGE] } : { input: 'Go.', sessionId: 's1' };
  const streamText = await readText(client, startPath, body);
  const { runId } = (await client.get('/sessions/s1')).body.lastRun;
  const textsByRoute = { [startPath]: streamText, ...(await readRunRoutes(client, runId)) };
  // Posting the same request again replays the stored events.
  textsByRoute.replay = await readText(client, startPath, startPath === '/chat' ? body : { ...body, runId });
  return { api, runId, textsByRoute };
}

const findMarkers = (textsByRoute) => [...new Set(Object.values(textsByRoute).join('\n').match(MARKER))].sort();

test('the scenario stores every marker, as a trusted caller sees it', async (t) => {
  const { api, runId } = await runAndReadRoutes(t, {});
  const { agent, sessions } = api.runtime;
  const values = [await Array.fromAsync(agent.watch(runId)), await agent.timeline(runId), await sessions.get('s1')];
  const markers = findMarkers(values.map((value) => JSON.stringify(value)));
  const privateNames = ['intermediate_text', 'reasoning', 'rejected_answer', 'subagent_answer', 'summary'];
  for (const marker of [...DETAIL_MARKERS, ...privateNames.map((name) => `SECRET_${name}`)]) {
    assert.ok(markers.includes(marker), marker);
  }
});

for (const startPath of ['/runs', '/chat']) {
  test(`a customer receives no marker from any route, after POST ${startPath}`, async (t) => {
    const { api, textsByRoute } = await runAndReadRoutes(t, { startPath });
    assert.deepEqual(findMarkers(textsByRoute), []);
    assert.match(textsByRoute[startPath], /Fine\./);
    const { body: session } = await api.get('/sessions/s1');
    assert.deepEqual(
      session.history.map(({ content }) => content),
      ['Go.', 'Fine.'],
    );
  });

  for (const [description, options] of Object.entries({
    'an operator': { getClient: (api) => api.operator },
    'a customer with exposeErrors': { exposeErrors: true },
  })) {
    test(`${description} receives errors, models and costs, but no unchecked text, after POST ${startPath}`, async (t) => {
      const { textsByRoute } = await runAndReadRoutes(t, { startPath, ...options });
      assert.deepEqual(findMarkers(textsByRoute), DETAIL_MARKERS);
    });
  }
}

test("an operator receives the details of a customer's run, and the customer still receives none", async (t) => {
  const { api, runId } = await runAndReadRoutes(t, {});
  assert.deepEqual(findMarkers(await readRunRoutes(api.operator, runId)), DETAIL_MARKERS);
  assert.deepEqual(findMarkers(await readRunRoutes(api, runId)), []);
});

for (const [description, finalReply] of Object.entries({
  'is blocked by the guardrail': 'SECRET_last_answer',
  'is truncated': { text: 'SECRET_truncated_answer', finish: 'length' },
  'is refused': { text: 'SECRET_refusal', finish: 'refused' },
  fails: { text: 'SECRET_partial_answer', error: Object.assign(new Error('SECRET_last_error'), { status: 401 }) },
})) {
  test(`a customer receives no marker from a run whose last response ${description}`, async (t) => {
    const { api, runId, textsByRoute } = await runAndReadRoutes(t, { finalReply });
    assert.equal((await api.get(`/runs/${runId}`)).body.success, false);
    assert.deepEqual(findMarkers(textsByRoute), []);
  });
}

test("with streamUnchecked a customer receives the model's text, but no summary, error, model or cost", async (t) => {
  const { textsByRoute } = await runAndReadRoutes(t, { streamUnchecked: true });
  const markers = findMarkers(textsByRoute);
  assert.ok(markers.includes('SECRET_rejected_answer'));
  assert.deepEqual(
    markers.filter((marker) => [...DETAIL_MARKERS, 'SECRET_summary', 'SECRET_instructions'].includes(marker)),
    [],
  );
  assert.doesNotMatch(textsByRoute['/sessions/s1'], MARKER);
});
