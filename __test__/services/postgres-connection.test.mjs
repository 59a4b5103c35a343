// Opening a PostgreSQL database: TLS, credentials and migrations.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { after, test } from 'node:test';
import { rootCertificates } from 'node:tls';
import { inspect } from 'node:util';
import { createScratchDirectory, findFreePort } from '../../scripts/services/local.mjs';
import { startPostgres } from '../../scripts/services/postgres.mjs';
import { getRejection } from '../support/async.mjs';
import { getFixturePath } from '../support/files.mjs';
import { assertProperties } from '../support/objects.mjs';
import { TEST_TIMEOUT, createServiceFixture } from './support/service.mjs';
import { createRequest } from './support/test-agent.mjs';

const CA_PATH = getFixturePath('tls/ca.pem');
// A URL that is parsed as a SQLite path must not create a file in the checkout.
process.chdir(createScratchDirectory('cwd').directory);
const UNRELATED_CA_PATH = 'other.pem';
writeFileSync(UNRELATED_CA_PATH, rootCertificates[0]);

const plainServer = await startPostgres();
const tlsServer = await startPostgres({
  tls: {
    cert: readFileSync(getFixturePath('tls/loopback.pem')),
    key: readFileSync(getFixturePath('tls/loopback.key')),
  },
});
after(() => Promise.all([plainServer.stop(), tlsServer.stop()]));

const replaceUrlParts = (url, parts) => Object.assign(new URL(url), parts).href;

for (const sslmodeParameter of ['', '&sslmode=require', '&sslmode=verify-full']) {
  test(`a run completes on a TLS-only server, with sslrootcert${sslmodeParameter}`, TEST_TIMEOUT, async (t) => {
    const runtime = await createServiceFixture(
      t,
      `${tlsServer.url}?sslrootcert=${CA_PATH}${sslmodeParameter}`,
    ).openRuntime();
    assertProperties(await runtime.agent.run(createRequest('r', 'charge')), { status: 'completed' });
  });
}

test("sslrootcert replaces the system's root certificates", TEST_TIMEOUT, async (t) => {
  process.env.SSL_CERT_FILE = CA_PATH;
  t.after(() => delete process.env.SSL_CERT_FILE);
  await createServiceFixture(t, `${tlsServer.url}?sslmode=require`).openRuntime();
  const { openRuntime } = createServiceFixture(t, `${tlsServer.url}?sslrootcert=${UNRELATED_CA_PATH}`);
  await assert.rejects(openRuntime(), /certificate/);
});

const INVALID_URLS = {
  'an unrelated CA in sslrootcert': [`${tlsServer.url}?sslrootcert=${UNRELATED_CA_PATH}`, /certificate.*sslrootcert/],
  'an untrusted CA with sslmode=require': [`${tlsServer.url}?sslmode=require`, /certificate.*sslrootcert/],
  'a certificate for another hostname': [
    replaceUrlParts(tlsServer.url, { hostname: 'localhost', search: `sslrootcert=${CA_PATH}&hostaddr=127.0.0.1` }),
    /certificate.*localhost/,
  ],
  'sslmode=require on a server without TLS': [`${plainServer.url}?sslmode=require`, /TLS/],
  'sslmode=disable on a TLS-only server': [`${tlsServer.url}?sslmode=disable`, /no encryption/],
  'a missing sslrootcert file': [`${tlsServer.url}?sslrootcert=${CA_PATH}.missing`, /`sslrootcert`.*not a file/],
  'an sslrootcert file without a certificate': [
    `${tlsServer.url}?sslrootcert=${getFixturePath('tls/README.md')}`,
    /certificate/,
  ],
  'a misspelled sslmode': [`${tlsServer.url}?sslmode=verify`, /`sslmode` must be/],
  'a misspelled option': [`${plainServer.url}?ssl_mode=require`, /ssl_mode/],
  'a wrong password': [replaceUrlParts(plainServer.url, { password: 'hunter2' }), /password authentication failed/],
  'an unknown database': [replaceUrlParts(plainServer.url, { pathname: 'absent' }), /"absent" does not exist/],
  'a closed port': [replaceUrlParts(plainServer.url, { port: await findFreePort() }), /refused/],
  'a non-numeric port': [plainServer.url.replace(/:\d+\//, ':port/'), /not a PostgreSQL URL/],
  'an unsupported scheme': [plainServer.url.replace('postgres:', 'postgress:'), /postgres:\/\/ URL/],
  'a URL with one slash after its scheme': [plainServer.url.replace('://', ':/'), /postgres:\/\/ URL/],
  "libpq's keyword form": ['host=127.0.0.1 user=postgres password=hunter2', /postgres:\/\/ URL/],
};

for (const [description, [url, expectedMessage]] of Object.entries(INVALID_URLS)) {
  test(`the error for ${description} names the cause and omits the password`, TEST_TIMEOUT, async (t) => {
    const [, password] = url.match(/(?:postgres:|password=)([\w-]+)(?:@|$)/);
    const error = await getRejection(createServiceFixture(t, url).openRuntime());
    assert.ok(!inspect(error, { showHidden: true, depth: null }).includes(password), error.message);
    assert.match(error.message, expectedMessage);
  });
}

test('a percent-encoded password with reserved characters is accepted', TEST_TIMEOUT, async (t) => {
  const password = 'p@ss/w?rd#% é';
  await plainServer.runSql(`CREATE USER app PASSWORD '${password}'`);
  await plainServer.runSql('CREATE DATABASE app OWNER app');
  const parts = { username: 'app', password: encodeURIComponent(password), pathname: 'app' };
  const runtime = await createServiceFixture(t, replaceUrlParts(plainServer.url, parts)).openRuntime();
  assertProperties(await runtime.agent.run(createRequest('r')), { status: 'completed' });
});

test('replicas that start concurrently apply each migration once', TEST_TIMEOUT, async (t) => {
  const { openRuntime, spawnReplica } = createServiceFixture(t, plainServer.url);
  const [replicas, runtimes] = await Promise.all([
    Promise.all(Array.from({ length: 6 }, () => spawnReplica())),
    Promise.all(Array.from({ length: 6 }, () => openRuntime())),
  ]);
  assert.equal(await plainServer.runSql('SELECT count(*) = count(DISTINCT version) FROM coderun_version'), 't');
  const results = await Promise.all([
    ...replicas.map((replica, index) => replica.call('agent.run', createRequest(`remote${index}`))),
    ...runtimes.map((runtime, index) => runtime.agent.run(createRequest(`local${index}`))),
  ]);
  for (const { status } of results) assert.equal(status, 'completed');
});

test('a database that a newer release has migrated is rejected', TEST_TIMEOUT, async (t) => {
  const { openRuntime } = createServiceFixture(t, plainServer.url);
  await openRuntime();
  await plainServer.runSql('INSERT INTO coderun_version VALUES (1000)');
  t.after(() => plainServer.runSql('DELETE FROM coderun_version WHERE version = 1000'));
  await assert.rejects(openRuntime(), /newer release/);
});
