// LangGraph's SQLite checkpointer requires a native module, which `npm install --ignore-scripts` does not build.
import { spawnSync } from 'node:child_process';
import { realpathSync } from 'node:fs';
import { delimiter, dirname } from 'node:path';
import { resolveBenchPath } from '../lib/environment.mjs';

/** Compiles better-sqlite3 unless `nodePath` can already load it. Uses local Node headers to avoid a download. */
export function buildBetterSqlite(nodePath) {
  const cwd = resolveBenchPath('');
  const loadResult = spawnSync(nodePath, ['-e', 'require("better-sqlite3")(":memory:")'], { cwd });
  if (loadResult.status === 0) return;
  console.error('Compiling better-sqlite3, which takes a few minutes and requires python3, make and a C++ compiler');
  const binDirectory = dirname(realpathSync(nodePath));
  const env = {
    ...process.env,
    PATH: binDirectory + delimiter + process.env.PATH,
    npm_config_build_from_source: 'true',
    npm_config_nodedir: dirname(binDirectory),
  };
  const flags = ['--ignore-scripts=false', '--loglevel=error'];
  const { status } = spawnSync('npm', ['rebuild', 'better-sqlite3', ...flags], { cwd, env, stdio: ['ignore', 2, 2] });
  if (status !== 0) throw new Error(`"npm rebuild better-sqlite3" failed with exit code ${status}.`);
}
