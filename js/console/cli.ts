// The `coderun-agent` program.
import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { serveConsole, type ConsoleOptions } from './serve.ts';

const USAGE = 'Usage: coderun-agent console DATABASE --tenant TENANT --user USER [--port PORT]';
const HELP = `${USAGE}

Serves the console for a runtime's database on 127.0.0.1, and prints its address.
The address holds a secret token: whoever has it can read and answer as that user.
Answers are recorded here, and the service that owns a run carries them out.

  DATABASE         A SQLite file that exists, or a postgres:// URL
  --tenant TENANT  The tenant that the user belongs to
  --user USER      Whose runs to show, and whose approvals to answer
  --port PORT      By default, any that is free
  -h, --help       Prints this text
  -v, --version    Prints the version`;

const OPTIONS = {
  tenant: { type: 'string' },
  user: { type: 'string' },
  port: { type: 'string', default: '0' },
  help: { type: 'boolean', short: 'h' },
  version: { type: 'boolean', short: 'v' },
} as const;

/** Returns the console options, or the text of `--help` or `--version`. */
function readArguments(): ConsoleOptions | string {
  const { values, positionals } = parseArgs({ options: OPTIONS, allowPositionals: true });
  if (values.help) return HELP;
  if (values.version) return JSON.parse(readFileSync(new URL('../package.json', import.meta.url), 'utf8')).version;
  const [command, database, ...extraArguments] = positionals;
  const { tenant, user, port } = values;
  // Error messages omit the argument values, because a database URL may contain a password.
  if (command !== 'console') throw new Error('The first argument must be `console`, the only command.');
  if (!database) throw new Error('DATABASE is missing. Give a SQLite file or a postgres:// URL.');
  if (extraArguments.length > 0) throw new Error('`console` takes only one DATABASE.');
  if (!tenant) throw new Error('--tenant is missing. Give the tenant that the user belongs to.');
  if (!user) throw new Error('--user is missing. Give the user whose approvals to answer.');
  if (!/^\d+$/.test(port) || Number(port) > 65_535) throw new Error('--port must be a number from 0 to 65535.');
  return { database, principal: { tenantId: tenant, userId: user }, port: Number(port) };
}

function exitWithError(error: unknown, exitCode: number, ...hints: string[]): never {
  console.error([`coderun-agent: ${error instanceof Error ? error.message : error}`, ...hints].join('\n'));
  process.exit(exitCode);
}

let optionsOrText: ConsoleOptions | string;
try {
  optionsOrText = readArguments();
} catch (error) {
  exitWithError(error, 2, USAGE);
}

if (typeof optionsOrText === 'string') {
  console.log(optionsOrText);
} else {
  const { url, close } = await serveConsole(optionsOrText).catch((error: unknown) => exitWithError(error, 1));
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => close().finally(() => process.exit()));
  console.log(`The console is at ${url}\nKeep that address to yourself. Press Ctrl+C to stop.`);
}
