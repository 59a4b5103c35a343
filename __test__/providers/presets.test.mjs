import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createAgentWithEnv, runOnce } from '../support/outcomes.mjs';
import { startModelServer } from '../support/server.mjs';
import { createErrorReply } from '../support/streams.mjs';

const CHAT_PATH = '/chat/completions';
const GEMINI_PATH = '/models/test-model:streamGenerateContent?alt=sse';
const BEARER_HEADER = { authorization: 'Bearer the-key' };

const AUTH_HEADER_NAMES = ['authorization', 'api-key', 'x-api-key', 'x-goog-api-key'];

function getAuthHeaders({ headers }) {
  const authEntries = Object.entries(headers).filter(([name]) => AUTH_HEADER_NAMES.includes(name));
  return Object.fromEntries(authEntries);
}

/** Each row is `[provider, base URL path, request path, expected headers, key variable, base URL variable]`. */
const PRESETS = [
  ['openai-compatible', '/v1', `/v1${CHAT_PATH}`, BEARER_HEADER, 'OPENAI_API_KEY', 'OPENAI_BASE_URL'],
  ['openai-responses', '/v1', '/v1/responses', BEARER_HEADER, 'OPENAI_API_KEY', 'OPENAI_BASE_URL'],
  ['openai', '/v1', '/v1/responses', BEARER_HEADER, 'OPENAI_API_KEY', 'OPENAI_BASE_URL'],
  ['azure', '', `/openai/v1${CHAT_PATH}`, { 'api-key': 'the-key' }, 'AZURE_OPENAI_API_KEY', 'AZURE_OPENAI_ENDPOINT'],
  ['anthropic', '', '/v1/messages', { 'x-api-key': 'the-key' }, 'ANTHROPIC_API_KEY', 'ANTHROPIC_BASE_URL'],
  ['gemini', '', `/v1beta${GEMINI_PATH}`, { 'x-goog-api-key': 'the-key' }, 'GEMINI_API_KEY', 'GOOGLE_GEMINI_BASE_URL'],
  ['openrouter', '/api/v1', `/api/v1${CHAT_PATH}`, BEARER_HEADER, 'OPENROUTER_API_KEY', 'OPENROUTER_BASE_URL'],
  ['groq', '', `/openai/v1${CHAT_PATH}`, BEARER_HEADER, 'GROQ_API_KEY', 'GROQ_BASE_URL'],
  ['deepseek', '', CHAT_PATH, BEARER_HEADER, 'DEEPSEEK_API_KEY', 'DEEPSEEK_BASE_URL'],
  ['mistral', '', `/v1${CHAT_PATH}`, BEARER_HEADER, 'MISTRAL_API_KEY', 'MISTRAL_BASE_URL'],
  ['xai', '/v1', `/v1${CHAT_PATH}`, BEARER_HEADER, 'XAI_API_KEY', 'XAI_BASE_URL'],
];
const KEY_VARIABLES = PRESETS.map(([_provider, _basePath, _path, _headers, keyVariable]) => keyVariable);
const ALL_KEYS_ENV = Object.fromEntries(KEY_VARIABLES.map((name) => [name, `key-in-${name}`]));

/**
 * Runs an agent against a server that responds with 401. `createEnvAndConfig(origin)` returns `[variables, config]`.
 * Returns the request's URL and authentication headers, and the run's error message.
 */
async function captureRequest(t, createEnvAndConfig) {
  const { origin, requests } = await startModelServer(t, [createErrorReply(401)]);
  const [variables, config] = createEnvAndConfig(origin);
  const { error } = await createAgentWithEnv(variables, { model: 'test-model', ...config }).run('Hi');
  return { url: requests[0].url, authHeaders: getAuthHeaders(requests[0]), error };
}

for (const [provider, basePath, path, expectedHeaders, keyVariable, urlVariable] of PRESETS) {
  test(`${provider} posts to ${path}, with \`apikey\` in ${Object.keys(expectedHeaders)}`, async (t) => {
    const { url, authHeaders } = await captureRequest(t, (origin) => [
      {},
      { provider, baseurl: origin + basePath, apikey: 'the-key' },
    ]);
    assert.deepEqual([url, authHeaders], [path, expectedHeaders]);
  });

  test(`${provider} sends ${keyVariable} to a base URL at ${urlVariable}`, async (t) => {
    const { url, authHeaders } = await captureRequest(t, (origin) => [
      { ...ALL_KEYS_ENV, [keyVariable]: 'the-key', [urlVariable]: origin + basePath },
      { provider },
    ]);
    assert.deepEqual([url, authHeaders], [path, expectedHeaders]);
  });

  test(`${provider} sends no key from the environment to a \`baseurl\` of another origin`, async (t) => {
    const otherServer = await startModelServer(t, [createErrorReply(401)]);
    for (const urlVariables of [{}, { [urlVariable]: otherServer.origin }]) {
      const { authHeaders } = await captureRequest(t, (baseurl) => [
        { ...ALL_KEYS_ENV, ...urlVariables },
        { provider, baseurl },
      ]);
      assert.deepEqual(authHeaders, {});
    }
    assert.deepEqual(otherServer.requests, []);
  });

  test(`${provider} names ${keyVariable} when it is missing`, async (t) => {
    const { authHeaders, error } = await captureRequest(t, (origin) => [{ [urlVariable]: origin }, { provider }]);
    assert.deepEqual(authHeaders, {});
    assert.equal(error, `The provider answered 401: No. No key was sent: set \`apikey\` or ${keyVariable}.`);
  });
}

for (const [provider, basePath, path, extraConfig] of [
  ['openai-compatible', '/v1/', `/v1${CHAT_PATH}`],
  ['openai-compatible', `/v1${CHAT_PATH}`, `/v1${CHAT_PATH}`],
  ['openai-compatible', '/gateway/v1?tenant=a', `/gateway/v1${CHAT_PATH}?tenant=a`],
  ['openai-responses', '/v1/responses', '/v1/responses'],
  ['anthropic', '/v1', '/v1/messages'],
  ['anthropic', '/gateway/', '/gateway/v1/messages'],
  ['anthropic', '/v1/messages', '/v1/messages'],
  ['gemini', '/v1', `/v1${GEMINI_PATH}`],
  ['gemini', '', `/v1beta${GEMINI_PATH}`, { model: 'models/test-model' }],
  ['gemini', '', '/v1beta/models/test-model:generateContent', { stream: false }],
  ['gemini', '', '/v1beta/models/..%2Fa%3Fb:generateContent', { stream: false, model: '../a?b' }],
  ['groq', '/openai/v1', `/openai/v1${CHAT_PATH}`],
  ['mistral', `/v1${CHAT_PATH}`, `/v1${CHAT_PATH}`],
  ['ollama', '', `/v1${CHAT_PATH}`],
  ['ollama', '/v1', `/v1${CHAT_PATH}`],
  ['azure', '/openai', `/openai/v1${CHAT_PATH}`],
  ['azure', '/openai/deployments/d', `/openai/deployments/d${CHAT_PATH}?api-version=2024-10-21`],
  ['azure', `/openai/deployments/d${CHAT_PATH}?api-version=x`, `/openai/deployments/d${CHAT_PATH}?api-version=x`],
]) {
  test(`${provider} with the base path "${basePath}" posts to ${path}`, async (t) => {
    const { url } = await captureRequest(t, (origin) => [{}, { provider, baseurl: origin + basePath, ...extraConfig }]);
    assert.equal(url, path);
  });
}

test('ollama accepts OLLAMA_HOST without a scheme, and sends no key', async (t) => {
  const { url, authHeaders } = await captureRequest(t, (origin) => [
    { ...ALL_KEYS_ENV, OLLAMA_HOST: new URL(origin).host },
    { provider: 'ollama' },
  ]);
  assert.deepEqual([url, authHeaders], [`/v1${CHAT_PATH}`, {}]);
});

test('gemini also accepts GOOGLE_API_KEY', async (t) => {
  const { authHeaders } = await captureRequest(t, (origin) => [
    { GEMINI_API_KEY: '', GOOGLE_API_KEY: 'the-key', GOOGLE_GEMINI_BASE_URL: origin },
    { provider: 'gemini' },
  ]);
  assert.deepEqual(authHeaders, { 'x-goog-api-key': 'the-key' });
});

for (const [title, config, expected] of [
  ['`apikey` overrides the environment', { apikey: 'the-key' }, BEARER_HEADER],
  ['`apiKey` is trimmed', { apiKey: ' the-key\n' }, BEARER_HEADER],
  ['an empty `apikey` sends no header', { apikey: '' }, {}],
  ['`headers` override `apikey`', { apikey: 'other', headers: { Authorization: 'Bearer the-key' } }, BEARER_HEADER],
]) {
  test(title, async (t) => {
    const { authHeaders } = await captureRequest(t, (origin) => [
      { ...ALL_KEYS_ENV, OPENAI_BASE_URL: origin },
      { provider: 'openai-compatible', ...config },
    ]);
    assert.deepEqual(authHeaders, expected);
  });
}

test("a run's `baseurl` on another origin gets neither the agent's key nor the environment's", async (t) => {
  const agentServer = await startModelServer(t, [createErrorReply(401)]);
  const otherServer = await startModelServer(t, [createErrorReply(401)]);
  const variables = { OPENAI_API_KEY: 'the-key', OPENAI_BASE_URL: agentServer.origin };
  Object.assign(process.env, variables);
  t.after(() => {
    for (const name of Object.keys(variables)) delete process.env[name];
  });
  await runOnce(agentServer.settings, { baseurl: otherServer.origin });
  await runOnce({ ...agentServer.settings, apikey: 'the-key' }, { baseurl: otherServer.origin });
  assert.deepEqual(otherServer.requests.map(getAuthHeaders), [{}, {}]);
});

for (const [config, message] of [
  [{ provider: 'openai-compatible' }, /needs `baseurl`/],
  [{ provider: 'azure' }, /needs `baseurl`/],
  [{ provider: 'opnai' }, /opnai.*openai-compatible/],
  [{ provider: 'openai', baseurl: 'localhost/v1' }, /starts with http/],
  [{ provider: 'openai', baseurl: 'ftp://127.0.0.1' }, /starts with http/],
]) {
  test(`${JSON.stringify(config)} is a ConfigError`, () => {
    assert.throws(() => createAgentWithEnv({}, { model: 'test-model', ...config }), { name: 'ConfigError', message });
  });
}
