import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { test } from 'node:test';
import { promisify } from 'node:util';

import { createTextResponse, createToolCallResponse, formatDelta } from '../support/chat.mjs';
import { getFixturePath } from '../support/files.mjs';
import { startProxy, startTlsModelServer } from '../support/network.mjs';
import { createAgentWithEnv, createSpySuite, getOutcome } from '../support/outcomes.mjs';
import { startModelServer } from '../support/server.mjs';

const EXTRA_CA_ENV = { NODE_EXTRA_CA_CERTS: getFixturePath('tls/ca.pem') };
const HELLO_OUTCOME = { content: 'Hello' };
const runWithEnv = (variables, config) => createAgentWithEnv(variables, config).run('Hi');

for (const [protocol, h2] of [
  ['http/1.1', false],
  ['h2', true],
]) {
  test(`NODE_EXTRA_CA_CERTS is trusted over ${protocol}`, async (t) => {
    const { settings, connections } = await startTlsModelServer(t, [createTextResponse('Hel', 'lo')], { h2 });
    const result = await runWithEnv(EXTRA_CA_ENV, settings);
    assert.deepEqual([getOutcome(result), connections], [HELLO_OUTCOME, [protocol]]);
  });

  test(`cancelling a run over ${protocol} closes its request`, async (t) => {
    const { settings, requests } = await startTlsModelServer(
      t,
      [{ chunks: [formatDelta({ content: 'Hello' })], end: 'hang' }],
      {
        h2,
      },
    );
    for await (const { type } of createAgentWithEnv(EXTRA_CA_ENV, settings).stream('Hi')) {
      if (type === 'stream') break;
    }
    await requests[0].closed;
  });

  test(`HTTPS_PROXY tunnels ${protocol}, and receives the proxy credentials but not the API key`, async (t) => {
    const { settings, origin, requests } = await startTlsModelServer(t, [createTextResponse('Hello')], { h2 });
    const { url, tunnels } = await startProxy(t, origin);
    const HTTPS_PROXY = url.replace('//', '//me:p%40ss@');
    const result = await runWithEnv({ ...EXTRA_CA_ENV, HTTPS_PROXY }, { ...settings, apikey: 'the-key' });
    assert.deepEqual(getOutcome(result), HELLO_OUTCOME);
    const getAuthorizationHeaders = ({ headers }) => [headers['proxy-authorization'], headers.authorization];
    assert.deepEqual(
      tunnels.map((tunnel) => tunnel.url),
      [new URL(origin).host],
    );
    assert.deepEqual(getAuthorizationHeaders(tunnels[0]), [`Basic ${btoa('me:p@ss')}`, undefined]);
    assert.deepEqual(getAuthorizationHeaders(requests[0]), [undefined, 'Bearer the-key']);
  });
}

test('over HTTP/2, one connection serves all turns and agents', async (t) => {
  const { settings, connections, requests } = await startTlsModelServer(
    t,
    [createToolCallResponse(['act']), createTextResponse('Hello')],
    { h2: true },
  );
  await runWithEnv(EXTRA_CA_ENV, { ...settings, tools: createSpySuite().tools });
  await Promise.all([runWithEnv(EXTRA_CA_ENV, settings), runWithEnv(EXTRA_CA_ENV, settings)]);
  assert.deepEqual([connections, requests.length], [['h2'], 4]);
});

for (const [name, variables] of [
  ['no extra CA certificate', {}],
  ['a missing CA file', { NODE_EXTRA_CA_CERTS: getFixturePath('tls/missing.pem') }],
  ['a CA file without certificates', { NODE_EXTRA_CA_CERTS: getFixturePath('tls/README.md') }],
]) {
  test(`with ${name}, a private certificate is rejected with advice and without a retry`, async (t) => {
    const { settings, requests } = await startTlsModelServer(t, [createTextResponse('Hello')]);
    const { cause } = await runWithEnv(variables, settings);
    assert.deepEqual([cause.code, cause.retryable, requests], ['connection_failed', false, []]);
    assert.match(cause.message, /To trust a private authority, set NODE_EXTRA_CA_CERTS\.$/);
  });
}

test('a trusted certificate for another hostname is rejected', async (t) => {
  const { settings, origin, requests } = await startTlsModelServer(t, [createTextResponse('Hello')]);
  const { url } = await startProxy(t, origin);
  const baseurl = origin.replace('127.0.0.1', 'localhost');
  const { cause } = await runWithEnv({ ...EXTRA_CA_ENV, HTTPS_PROXY: url }, { ...settings, baseurl });
  assert.deepEqual([cause.code, cause.retryable, requests], ['connection_failed', false, []]);
});

test('the error for HTTPS to a plain HTTP server names `baseurl`', async (t) => {
  const { settings } = await startModelServer(t, [createTextResponse('Hello')]);
  const { cause } = await runWithEnv({}, { ...settings, baseurl: settings.baseurl.replace('http', 'https') });
  assert.equal(cause.code, 'connection_failed');
  assert.match(cause.message, /`baseurl`/);
});

const NO_SYSTEM_CA_ENV = {
  SSL_CERT_FILE: getFixturePath('tls/missing.pem'),
  SSL_CERT_DIR: getFixturePath('tls/missing'),
};
for (const [title, usesTls, variables, expected] of [
  ['plain HTTP works without system certificates', false, NO_SYSTEM_CA_ENV, 'Hello'],
  ['NODE_EXTRA_CA_CERTS works without system certificates', true, { ...NO_SYSTEM_CA_ENV, ...EXTRA_CA_ENV }, 'Hello'],
  ['certificates are still checked without system certificates', true, NO_SYSTEM_CA_ENV, 'connection_failed'],
  [
    "the system's certificates are trusted",
    true,
    { ...NO_SYSTEM_CA_ENV, SSL_CERT_FILE: getFixturePath('tls/ca.pem') },
    'Hello',
  ],
]) {
  // System certificates are loaded once in each process, so each test uses a child process.
  test(title, async (t) => {
    const startServer = usesTls ? startTlsModelServer : startModelServer;
    const { settings } = await startServer(t, [createTextResponse('Hello')]);
    const script = `
      import { createAgent } from 'coderun-agent';
      const result = await createAgent(${JSON.stringify(settings)}).run('Hi');
      process.stdout.write(result.cause?.code ?? result.content);`;
    const options = { env: { ...process.env, ...variables }, cwd: new URL('../..', import.meta.url) };
    const output = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', script], options);
    assert.deepEqual({ ...output }, { stdout: expected, stderr: '' });
  });
}

for (const [name, createVariables, isProxied] of [
  ['https_proxy in lower case', (url) => ({ https_proxy: url }), true],
  ['HTTPS_PROXY without a scheme', (url) => ({ HTTPS_PROXY: new URL(url).host }), true],
  ['an empty HTTPS_PROXY', () => ({ HTTPS_PROXY: '' }), false],
  ['no_proxy in lower case', (url) => ({ HTTPS_PROXY: url, no_proxy: '127.0.0.1' }), false],
  ...[
    ['*', false],
    ['127.0.0.1', false],
    ['localhost, 127.0.0.1', false],
    ['localhost 127.0.0.1', false],
    ['127.0.0.0/8', false],
    ['127.0.0.1:PORT', false],
    ['127.0.0.1:1', true],
    ['localhost', true],
  ].map(([noProxyList, expected]) => [
    `NO_PROXY="${noProxyList}"`,
    (url, port) => ({ HTTPS_PROXY: url, NO_PROXY: noProxyList.replace('PORT', port) }),
    expected,
  ]),
]) {
  test(`with ${name}, a request ${isProxied ? 'uses' : 'bypasses'} the proxy`, async (t) => {
    const { settings, origin } = await startTlsModelServer(t, [createTextResponse('Hello')]);
    const { url, tunnels } = await startProxy(t, origin);
    const result = await runWithEnv({ ...EXTRA_CA_ENV, ...createVariables(url, new URL(origin).port) }, settings);
    assert.deepEqual([getOutcome(result), tunnels.length], [HELLO_OUTCOME, isProxied ? 1 : 0]);
  });
}

test('the connection to a proxy may use TLS', async (t) => {
  const { settings, origin } = await startTlsModelServer(t, [createTextResponse('Hello')]);
  const { url, tunnels } = await startProxy(t, origin, { secure: true });
  const result = await runWithEnv({ ...EXTRA_CA_ENV, HTTPS_PROXY: url }, settings);
  assert.deepEqual([getOutcome(result), tunnels.length], [HELLO_OUTCOME, 1]);
});

test('plain HTTP uses HTTP_PROXY, and ignores HTTPS_PROXY', async (t) => {
  const server = await startModelServer(t, [createTextResponse('Direct')]);
  const proxy = await startModelServer(t, [createTextResponse('Proxied')]);
  const directResult = await runWithEnv({ HTTPS_PROXY: proxy.origin }, server.settings);
  assert.equal(directResult.content, 'Direct');
  const proxiedResult = await runWithEnv({ HTTP_PROXY: proxy.origin }, server.settings);
  assert.equal(proxiedResult.content, 'Proxied');
  assert.equal(proxy.requests[0].url, `${server.origin}/v1/chat/completions`);
});

for (const status of [403, 407]) {
  test(`a proxy's ${status} is not bypassed, and the error names the proxy but not its password`, async (t) => {
    const { settings, origin, requests } = await startTlsModelServer(t, [createTextResponse('Hello')]);
    const { url } = await startProxy(t, origin, { status });
    const { cause } = await runWithEnv({ ...EXTRA_CA_ENV, HTTPS_PROXY: url.replace('//', '//me:hunter2@') }, settings);
    assert.deepEqual([cause.code, requests], ['connection_failed', []]);
    assert.match(cause.message, /proxy/i);
    assert.doesNotMatch(cause.message, /hunter2/);
  });
}

for (const [name, createInvalidUrl] of [
  ['is not a URL', () => 'http://me:hunter2@['],
  ['has an unknown scheme', (url) => url.replace('http://', 'gopher://me:hunter2@')],
]) {
  test(`a proxy setting that ${name} is a ConfigError, and is not bypassed`, async (t) => {
    const { settings, origin, requests } = await startTlsModelServer(t, [createTextResponse('Hello')]);
    const { url } = await startProxy(t, origin);
    await assert.rejects(async () => runWithEnv({ ...EXTRA_CA_ENV, HTTPS_PROXY: createInvalidUrl(url) }, settings), {
      name: 'ConfigError',
      message: /^(?!.*hunter2).*HTTPS_PROXY/,
    });
    assert.deepEqual(requests, []);
  });
}
