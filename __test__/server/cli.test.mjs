// The `coderun-agent console` command.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import { join } from 'node:path';
import { test } from 'node:test';
import { CLI_PATH, MANIFEST, runCli, startConsole } from '../support/cli.mjs';
import { ISOLATE_CALLS, ISOLATE_REPLY, createRuntimeFixture, runUntilSuspended } from '../support/runtime.mjs';

const PRINCIPAL_ARGS = ['--tenant', 'acme', '--user', 'ada'];

const postJson = (url, body = {}, headers) =>
  fetch(url, {
    method: 'POST',
    headers: { 'content-type': 'application/json', ...headers },
    body: JSON.stringify(body),
  });

/** Suspends a run at an approval, and starts the console on its database. `resolveUrl` includes the token. */
async function startConsoleWithApproval(t, principalOverrides) {
  const { openRuntime, database, principal } = createRuntimeFixture(t);
  const service = await openRuntime([ISOLATE_REPLY, 'Contained.']);
  const ids = await runUntilSuspended(service);
  const { url, stop } = await startConsole(t, database, { ...principal, ...principalOverrides });
  return { ...ids, service, database, principal, url, stop, resolveUrl: (path) => new URL(path, url) };
}

test('--help and --version print to stdout and exit', async () => {
  for (const args of [['--help'], ['console', '-h']]) {
    const { stdout, code } = await runCli(...args);
    assert.match(stdout, /^Usage: coderun-agent console DATABASE/);
    assert.equal(code, 0);
  }
  assert.deepEqual(await runCli('--version'), { stdout: `${MANIFEST.version}\n`, stderr: '', code: 0 });
});

test('npx forwards the arguments of the documented command', async (t) => {
  const { directory } = createRuntimeFixture(t);
  mkdirSync(join(directory, 'node_modules/.bin'), { recursive: true });
  symlinkSync(CLI_PATH, join(directory, 'node_modules/.bin/coderun-agent'));
  const env = {
    PATH: process.env.PATH,
    HOME: directory,
    npm_config_offline: 'true',
    npm_config_update_notifier: 'false',
  };
  const args = ['--no', 'coderun-agent', 'console', 'runs.db', ...PRINCIPAL_ARGS, '--port', '0'];
  const { stderr } = spawnSync('npx', args, { cwd: directory, env, encoding: 'utf8' });
  assert.match(stderr, /^coderun-agent: There is no database at .*runs\.db/m);
});

for (const [args, expectedMessage] of [
  [[], /must be `console`/],
  [['postgres://ada:hunter2@127.0.0.1/runs', ...PRINCIPAL_ARGS], /must be `console`/],
  [['console', ...PRINCIPAL_ARGS], /DATABASE is missing/],
  [['console', 'a.db', 'b.db', ...PRINCIPAL_ARGS], /only one DATABASE/],
  [['console', 'a.db', '--user', 'ada'], /--tenant is missing/],
  [['console', 'a.db', '--tenant', 'acme'], /--user is missing/],
  [['console', 'a.db', ...PRINCIPAL_ARGS, '--port', '70000'], /--port must be a number/],
  [['console', 'a.db', ...PRINCIPAL_ARGS, '--port', '8o'], /--port must be a number/],
  [['console', 'a.db', ...PRINCIPAL_ARGS, '--host', 'any'], /Unknown option '--host'/],
]) {
  test(`a usage error names its cause: ${args.join(' ')}`, async () => {
    const { stdout, stderr, code } = await runCli(...args);
    assert.match(stderr, expectedMessage);
    assert.match(stderr, /\nUsage: .*\n$/);
    assert.doesNotMatch(stderr, /hunter2/);
    assert.deepEqual([stdout, code], ['', 2]);
  });
}

test('a path that is not a database is rejected, and no file is created or changed', async (t) => {
  const { directory } = createRuntimeFixture(t);
  const files = { 'empty.db': '', 'notes.txt': 'Not a database.\n'.repeat(100) };
  for (const [name, content] of Object.entries(files)) writeFileSync(join(directory, name), content);
  for (const path of [
    ':memory:',
    directory,
    ...['typo.db', ...Object.keys(files)].map((name) => join(directory, name)),
  ]) {
    const { stderr, code } = await runCli('console', path, ...PRINCIPAL_ARGS);
    assert.match(stderr, /^coderun-agent: .*(no|not a) database.*\n$/);
    assert.ok(stderr.includes(path), stderr);
    assert.equal(code, 1);
  }
  const remainingFiles = readdirSync(directory).map((name) => [name, readFileSync(join(directory, name), 'utf8')]);
  assert.deepEqual(Object.fromEntries(remainingFiles), files);
});

test('the console records an approval, and does not execute the run', async (t) => {
  const { resolveUrl, id, runId, service, stop } = await startConsoleWithApproval(t);
  const [approval] = await (await fetch(resolveUrl('approvals'))).json();
  assert.equal(approval.approval_id, id);
  const timelineBefore = await service.agent.timeline(runId);
  assert.equal((await postJson(resolveUrl(`approvals/${id}/approve`))).status, 200);
  for (const route of ['runs', 'chat']) assert.equal((await postJson(resolveUrl(route), { input: 'Go.' })).status, 404);
  assert.deepEqual(await stop('SIGINT'), [0, null]);
  assert.deepEqual(await service.agent.timeline(runId), timelineBefore);

  assert.equal((await service.agent.resume(runId)).content, 'Contained.');
  assert.deepEqual(service.executedCalls, ISOLATE_CALLS);
});

test("the console can cancel a run without its agent's code", async (t) => {
  const { resolveUrl, runId, service } = await startConsoleWithApproval(t);
  assert.equal((await postJson(resolveUrl(`runs/${runId}/cancel`))).status, 200);
  assert.equal((await service.agent.resume(runId)).reason, 'aborted');
  assert.deepEqual(service.executedCalls, []);
});

test('a request without the token gets a 401', async (t) => {
  const { url, id, service, database, principal } = await startConsoleWithApproval(t);
  const { origin, hostname, pathname } = new URL(url);
  const token = pathname.split('/')[1];
  assert.equal(hostname, '127.0.0.1');
  assert.match(token, /^[\w-]{32}$/);
  const otherToken = new URL((await startConsole(t, database, principal)).url).pathname.split('/')[1];
  for (const invalidPrefix of [
    '',
    `/${otherToken}`,
    `/${token.slice(0, -1)}`,
    `/${token}x`,
    `/x/${token}`,
    `/${'é'.repeat(32)}`,
  ]) {
    const response = await fetch(`${origin}${invalidPrefix}/console`);
    assert.deepEqual([response.status, (await response.json()).error.code], [401, 'unauthenticated']);
    assert.equal((await postJson(`${origin}${invalidPrefix}/approvals/${id}/approve`)).status, 401);
  }
  assert.equal((await service.hitl.pending()).length, 1);
});

test('a request with the token gets a 403 for another Host or Origin', async (t) => {
  const { url, resolveUrl, id } = await startConsoleWithApproval(t);
  async function getStatusForHost(host) {
    const [response] = await once(http.get(url, { headers: { host }, agent: false }), 'response');
    return response.resume().statusCode;
  }
  for (const host of ['other.test', 'localhost.other.test', '127.0.0.1.other.test:80'])
    assert.equal(await getStatusForHost(host), 403);
  assert.equal(await getStatusForHost('localhost:9000'), 200);
  assert.equal(
    (await postJson(resolveUrl(`approvals/${id}/approve`), {}, { origin: 'http://other.test' })).status,
    403,
  );
});

for (const principalOverrides of [{ userId: 'bob' }, { tenantId: 'other' }]) {
  test(`with another ${Object.keys(principalOverrides)}, the console lists no approvals or sessions`, async (t) => {
    const { resolveUrl, id } = await startConsoleWithApproval(t, principalOverrides);
    for (const route of ['approvals', 'sessions']) assert.deepEqual(await (await fetch(resolveUrl(route))).json(), []);
    assert.equal((await postJson(resolveUrl(`approvals/${id}/approve`))).status, 404);
  });
}

test('--port sets the port, and a port in use is an error', async (t) => {
  const { url, database, principal, stop } = await startConsoleWithApproval(t);
  const { port } = new URL(url);
  const { stderr, code } = await runCli('console', database, ...PRINCIPAL_ARGS, '--port', port);
  assert.match(stderr, new RegExp(`^coderun-agent: Port ${port} cannot be used.*\n$`));
  assert.equal(code, 1);
  assert.deepEqual(await stop('SIGTERM'), [0, null]);
  assert.equal(new URL((await startConsole(t, database, principal, '--port', port)).url).port, port);
});

test("the content security policy allows only the page's script and style, and no framing", async (t) => {
  const { headers } = await fetch((await startConsoleWithApproval(t)).url);
  const policy = headers.get('content-security-policy');
  for (const directive of ["default-src 'none'", "script-src 'sha256-", "style-src 'sha256-", "frame-ancestors 'none'"])
    assert.ok(policy.includes(directive), directive);
  assert.doesNotMatch(policy, /unsafe|\*/);
  assert.equal(headers.get('cache-control'), 'no-store');
});
