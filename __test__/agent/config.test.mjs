import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ConfigError, createAgent, createSubagentTool, setDefaultProvider, tool } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { z } from 'zod';
import { createTextResponse } from '../support/chat.mjs';
import { createScriptedAgent } from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';

const execute = () => 'ok';
const pingTool = tool({ name: 'ping', execute });
const deferCreateAgent = (config) => () => createAgent({ provider: scriptedModel([]), ...config });
const deferCreateTool = (config) => () => tool({ name: 'ping', execute, ...config });
const createConfigErrorMatcher = (expectedMessage) => (error) => {
  assert.ok(error instanceof ConfigError, error);
  assert.equal(error.code, 'invalid_config');
  assert.match(error.message, expectedMessage);
  return true;
};

for (const [description, applyConfig, expectedMessage] of [
  ['a misspelled option', deferCreateAgent({ needApproval: true }), /`needApproval`.*Did you mean `needsApproval`\?/],
  ['an option in snake case', deferCreateAgent({ max_tokens: 5 }), /Did you mean `maxTokens`\?/],
  ['a misspelled nested option', deferCreateAgent({ budget: { token: 5 } }), /`token`.*Did you mean `tokens`\?/],
  ['a config that is not an object', () => createAgent('gpt'), /createAgent\(\): the options must be an object/],
  ['a missing model', () => createAgent({ provider: 'ollama' }), /`model` is required/],
  ['an unknown provider', deferCreateAgent({ provider: 'opnai', model: 'm' }), /opnai.*openai-compatible/],
  ['an invalid base URL', deferCreateAgent({ provider: 'ollama', model: 'm', baseurl: 'not a url' }), /`baseurl`/],
  [
    'conflicting aliases of one option',
    deferCreateAgent({ apikey: 'a', apiKey: 'b' }),
    /`apiKey` is an alias of `apikey`/,
  ],
  ['a blank name', deferCreateAgent({ name: ' ' }), /`name`/],
  ['a limit of zero', deferCreateAgent({ maxIterations: 0 }), /`maxIterations`.*integer from 1/],
  ['a number as a string', deferCreateAgent({ timeoutMs: '500' }), /`timeoutMs`.*received a string/],
  ['a temperature of NaN', deferCreateAgent({ temperature: NaN }), /`temperature`.*received NaN/],
  ['a guardrail outside an array', deferCreateAgent({ inputGuardrails: execute }), /`inputGuardrails`.*an array/],
  ['a string as needsApproval', deferCreateAgent({ needsApproval: 'ping' }), /`needsApproval`.*an array/],
  ['a function as a tool', deferCreateAgent({ tools: [execute] }), /`tools`.*a function/],
  [
    'duplicate tool names',
    deferCreateAgent({ tools: [pingTool, { name: 'ping', execute }] }),
    /two tools named `ping`/,
  ],
  [
    'a definition without an executor',
    deferCreateAgent({ tools: [{ function: { name: 'ping' } }] }),
    /`ping`.*`executeTool`/,
  ],
  [
    'a misspelled needsApproval on a definition',
    deferCreateAgent({ tools: [{ name: 'ping', requiresApproval: true }], executeTool: execute }),
    /Did you mean `needsApproval`\?/,
  ],
  [
    'an invalid outputSchema',
    deferCreateAgent({ outputSchema: { type: 'text' } }),
    /`outputSchema` is not a valid JSON/,
  ],
  ['a bare Zod shape as outputSchema', deferCreateAgent({ outputSchema: { city: z.string() } }), /`outputSchema`/],
  ['a bare Zod shape as parameters', deferCreateTool({ parameters: { city: z.string() } }), /`parameters`/],
  ['a tool without execute', () => tool({ name: 'ping' }), /needs `execute`/],
  ['a tool name with a space', deferCreateTool({ name: 'get tide' }), /`get tide`.*letters, digits/],
  ['a non-object parameters schema', deferCreateTool({ parameters: z.string() }), /must describe an object/],
  ['a misspelled tool option', deferCreateTool({ paramaters: {} }), /Did you mean `parameters`\?/],
  ['a subagent that is not an agent', () => createSubagentTool({}), /`agent` must be an agent/],
  ['defaults without a provider', () => setDefaultProvider({ model: 'm' }), /needs `provider`/],
  ['an unknown default provider', () => setDefaultProvider({ provider: 'opnai', model: 'm' }), /opnai/],
]) {
  test(`${description} throws a descriptive ConfigError synchronously`, (t) => {
    t.after(() => setDefaultProvider(null));
    assert.throws(applyConfig, createConfigErrorMatcher(expectedMessage));
  });
}

for (const [description, input, options, expectedMessage] of [
  ['a misspelled run option', 'Go.', { onevent: execute }, /Did you mean `onEvent`\?/],
  ['`name` as a run option', 'Go.', { name: 'Other' }, /`name` is not an option/],
  ['a missing prompt', undefined, {}, /`input` must be a string or an array/],
  ['an empty input', [], {}, /no input/],
  ['a controller as the signal', 'Go.', { signal: new AbortController() }, /`signal`.*an AbortSignal/],
  ['a history with an unknown role', 'Go.', { history: [{ role: 'robot', content: 'Hi' }] }, /`history`/],
  [
    'needsApproval with an unknown tool',
    'Go.',
    { needsApproval: ['pong'], permissionHandler: execute },
    /`pong`.*are: ping/,
  ],
  [
    'needsApproval without permissionHandler',
    'Go.',
    { needsApproval: true },
    /`ping` needs approval.*`permissionHandler`/,
  ],
]) {
  test(`${description} fails run and stream before any request`, async () => {
    const { agent, requests } = createScriptedAgent(['Unused.'], { tools: [pingTool] });
    await assert.rejects(agent.run(input, options), createConfigErrorMatcher(expectedMessage));
    await assert.rejects(async () => {
      for await (const { type } of agent.stream(input, options)) assert.notEqual(type, 'done');
    }, createConfigErrorMatcher(expectedMessage));
    assert.equal(requests.length, 0);
  });
}

for (const [urlOption, keyOption] of [
  ['baseurl', 'apikey'],
  ['baseUrl', 'apiKey'],
  ['baseURL', 'apiKey'],
]) {
  test(`${urlOption} and ${keyOption} are accepted as option names`, async (t) => {
    const { settings, requests } = await startModelServer(t, [createTextResponse('Hi.')]);
    const { baseurl, ...otherSettings } = settings;
    await createAgent(Object.freeze({ ...otherSettings, [urlOption]: baseurl, [keyOption]: 'local-key' })).run('Go.');
    assert.equal(requests[0].headers.authorization, 'Bearer local-key');
  });
}

test('null and undefined leave an option unset', async () => {
  const { agent, requests } = createScriptedAgent(['Fine.'], {
    instructions: 'Stay.',
    tools: null,
    timeoutMs: undefined,
  });
  assert.equal((await agent.run('Go.', { instructions: undefined, signal: null })).content, 'Fine.');
  assert.equal(requests[0].instructions, 'Stay.');
});

for (const usesDefault of [false, true]) {
  test(`the API key is not sent when a run overrides the host, with ${usesDefault ? 'the default' : 'its own'} provider`, async (t) => {
    t.after(() => setDefaultProvider(null));
    const originalServer = await startModelServer(t, [createTextResponse('Home.')]);
    const otherServer = await startModelServer(t, [createTextResponse('Away.')]);
    if (usesDefault) setDefaultProvider(originalServer.settings);
    const providerSettings = usesDefault ? {} : originalServer.settings;
    const agent = createAgent({ ...providerSettings, apikey: 'home-key' });
    await agent.run('Go.');
    await agent.run('Go.', { baseurl: otherServer.settings.baseurl });
    assert.equal(originalServer.requests[0].headers.authorization, 'Bearer home-key');
    assert.equal(otherServer.requests[0].headers.authorization, undefined);
  });
}

test('mutating the tools array after createAgent() does not change the agent', async () => {
  const tools = [pingTool];
  const { agent, requests } = createScriptedAgent(() => 'Fine.', { tools });
  tools.push(tool({ name: 'wipe', execute }));
  await agent.run('Go.');
  await agent.run('Go.', { temperature: 0 });
  assert.deepEqual(
    requests.map((request) => request.tools.map(({ name }) => name)),
    [['ping'], ['ping']],
  );
});
