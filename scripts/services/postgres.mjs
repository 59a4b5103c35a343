// A temporary PostgreSQL on a free loopback port, with its default durability.
import { execFile, execFileSync, spawnSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { appendFileSync, chownSync, existsSync, readFileSync, readdirSync, realpathSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { createCleanEnv } from '../live/processes.mjs';
import { createScratchDirectory, findFreePort, findProgram } from './local.mjs';

const DEBIAN_INSTALL_ROOT = '/usr/lib/postgresql';

function findBinDirectory() {
  const versions = existsSync(DEBIAN_INSTALL_ROOT) ? readdirSync(DEBIAN_INSTALL_ROOT).sort((a, b) => b - a) : [];
  const directories = versions.map((version) => join(DEBIAN_INSTALL_ROOT, version, 'bin'));
  return dirname(realpathSync(findProgram('initdb', 'Install PostgreSQL: `apt-get install postgresql`.', directories)));
}

/** PostgreSQL refuses to run as root. */
function getServerAccount() {
  if (process.getuid() !== 0) return { uid: process.getuid(), gid: process.getgid() };
  const [uid, gid] = ['-u', '-g'].map((flag) => Number(execFileSync('id', [flag, 'nobody'])));
  return { uid, gid };
}

/**
 * Resolves to `{ url, restart, stop, runSql }`.
 * With `tls: { cert, key }`, both PEM text, it accepts only TLS connections.
 * `restart(onStopped?)` simulates a crash and restarts the server.
 * `runSql(statement)` resolves to psql's output.
 */
export async function startPostgres({ tls } = {}) {
  const binDirectory = findBinDirectory();
  const owner = getServerAccount();
  const port = await findFreePort();
  const password = randomUUID();
  const immediateStopArgs = ['stop', '--mode=immediate'];
  const { directory, remove } = createScratchDirectory('postgres', () =>
    spawnSync(join(binDirectory, 'pg_ctl'), immediateStopArgs, options),
  );
  const dataDirectory = join(directory, 'data');
  const logPath = join(directory, 'log');
  const connection = { PGHOST: '127.0.0.1', PGPORT: port, PGUSER: 'postgres', PGPASSWORD: password };
  const env = createCleanEnv({ ...connection, PGDATA: dataDirectory, PGCTLTIMEOUT: 180, HOME: directory, LC_ALL: 'C' });
  const options = { ...owner, cwd: directory, env };
  const runProgram = (program, args) => promisify(execFile)(join(binDirectory, program), args, options);

  function writePrivateFile(name, text) {
    writeFileSync(join(directory, name), text, { mode: 0o600 });
    chownSync(join(directory, name), owner.uid, owner.gid);
    return join(directory, name);
  }

  const startServer = () =>
    runProgram('pg_ctl', ['start', '--log', logPath]).catch((cause) => {
      throw new Error(`PostgreSQL did not start:\n${readFileSync(logPath, 'utf8')}`, { cause });
    });

  chownSync(directory, owner.uid, owner.gid);
  await runProgram('initdb', [
    '--username=postgres',
    '--encoding=UTF8',
    '--no-sync',
    '--pwfile',
    writePrivateFile('pw', password),
  ]);
  const settings = {
    listen_addresses: '127.0.0.1',
    port,
    unix_socket_directories: '',
    max_connections: 300,
    hba_file: writePrivateFile('hba', `${tls ? 'hostssl' : 'host'} all all 127.0.0.1/32 scram-sha-256\n`),
    ...(tls && {
      ssl: 'on',
      ssl_cert_file: writePrivateFile('cert', tls.cert),
      ssl_key_file: writePrivateFile('key', tls.key),
    }),
  };
  for (const [name, value] of Object.entries(settings)) {
    appendFileSync(join(dataDirectory, 'postgresql.conf'), `${name} = '${value}'\n`);
  }
  await startServer();
  return {
    url: `postgres://postgres:${password}@127.0.0.1:${port}/postgres`,
    async restart(onStopped) {
      await runProgram('pg_ctl', immediateStopArgs);
      await onStopped?.();
      await startServer();
    },
    stop: async () => remove(),
    async runSql(statement) {
      const { stdout } = await runProgram('psql', ['-XAt', '--command', statement]);
      return stdout.trim();
    },
  };
}
