// Builds the package: the addon and agent-runtime into native/, the JavaScript into dist/, and index.d.ts.
//   --debug          builds with the debug profile
//   --target TRIPLE  builds for that Rust target
//   --as-dependency  builds only if another project is installing an unbuilt copy, as from a git URL
import { spawnSync } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, realpathSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));
const { values: flags } = parseArgs({
  options: { debug: { type: 'boolean' }, target: { type: 'string' }, 'as-dependency': { type: 'boolean' } },
});
const { debug, target } = flags;

function runOrExit(command, args, options) {
  const { status, error } = spawnSync(command, args, { stdio: ['ignore', 2, 2], ...options });
  if (status === 0) return;
  if (command === 'cargo' && error?.code === 'ENOENT') {
    console.error('Building coderun-agent needs Rust 1.100+, and `cargo` is not on PATH.');
    console.error('Install Rust and a C compiler, or install a tarball that `npm pack` made on this platform.');
  } else {
    console.error(`\`${[command, ...args].join(' ')}\` failed${error ? `: ${error.message}` : '.'}`);
  }
  process.exit(status ?? 1);
}

/** Maps each file in native/ to its name in Cargo's output. */
function getArtefactNames(system) {
  if (/^win32$|-windows-/.test(system)) {
    // npm makes a bin's shim only if the name without .exe exists too.
    const executable = 'agent-runtime.exe';
    return { 'coderun.node': 'coderun_node.dll', [executable]: executable, 'agent-runtime': executable };
  }
  const extension = system.endsWith('darwin') ? 'dylib' : 'so';
  return { 'coderun.node': `libcoderun_node.${extension}`, 'agent-runtime': 'agent-runtime' };
}

// Overwriting a library in place would crash every process that has it loaded.
function copyAtomically(from, to) {
  copyFileSync(from, `${to}.new`);
  renameSync(`${to}.new`, to);
}

function buildNative() {
  runOrExit('cargo', [
    'build',
    '--workspace',
    ...(debug ? [] : ['--release']),
    ...(target ? ['--target', target] : []),
  ]);
  const outputDirectory = join(process.env.CARGO_TARGET_DIR ?? 'target', target ?? '', debug ? 'debug' : 'release');
  mkdirSync('native', { recursive: true });
  for (const [name, artefact] of Object.entries(getArtefactNames(target ?? process.platform))) {
    copyAtomically(join(outputDirectory, artefact), join('native', name));
  }
}

// `prepare` is the only script that npm runs for a git dependency. It also runs for `npm install` in a checkout,
// which should not trigger a release build.
const isOwnInstall = () => realpathSync(process.env.npm_config_local_prefix ?? '.') === realpathSync('.');
if (flags['as-dependency'] && (isOwnInstall() || existsSync('dist'))) process.exit(0);

buildNative();
if (!existsSync('node_modules/rolldown')) {
  // `npm pack --dry-run` and `--omit=dev` propagate to child processes, but the build needs its dev dependencies.
  runOrExit('npm ci --ignore-scripts --include=dev --dry-run=false', [], { shell: true });
}
runOrExit(process.execPath, ['scripts/bundle.mjs']);
