// Packs the last build in its published form, and prints the tarball's path. It publishes nothing.
//   node scripts/release.mjs PLATFORM DIRECTORY   packs native/ as the package in npm/PLATFORM
//   node scripts/release.mjs main DIRECTORY       packs the main package, which depends on every platform package
import { execSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readFileSync, readdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';

const resolveFromRoot = (...path) => join(fileURLToPath(new URL('..', import.meta.url)), ...path);
const readManifest = (...path) => JSON.parse(readFileSync(resolveFromRoot(...path, 'package.json'), 'utf8'));

const PLATFORMS = readdirSync(resolveFromRoot('npm'), { withFileTypes: true })
  .filter((entry) => entry.isDirectory())
  .map(({ name }) => name);
const rootManifest = readManifest();
const { version, license, engines } = rootManifest;

/** Returns the package's `manifest`, and `files`, which maps each package path to its source path in the checkout. */
function describePlatformPackage(platform) {
  const manifest = { ...readManifest('npm', platform), version, license, engines };
  return { manifest, files: Object.fromEntries(manifest.files.map((name) => [name, `native/${name}`])) };
}

function describeMainPackage() {
  const { scripts: _scripts, devDependencies: _devDependencies, prettier: _prettier, ...manifest } = rootManifest;
  const portablePaths = rootManifest.files.filter((path) => !/^!?native\b/.test(path));
  const files = Object.fromEntries([...portablePaths, 'README.md'].map((path) => [path, path]));
  return {
    manifest: {
      ...manifest,
      bin: { ...rootManifest.bin, 'agent-runtime': 'bin/agent-runtime' },
      files: [...portablePaths, 'bin'],
      optionalDependencies: Object.fromEntries(PLATFORMS.map((name) => [readManifest('npm', name).name, version])),
    },
    files: { ...files, 'bin/agent-runtime': 'npm/agent-runtime' },
  };
}

/** A registry accepts provenance only from the repository that the manifest names. */
function getRepositoryField() {
  const { GITHUB_SERVER_URL: server, GITHUB_REPOSITORY: name } = process.env;
  return name && { repository: { type: 'git', url: `git+${server}/${name}.git` } };
}

function packTarball({ manifest, files }, outputDirectory) {
  mkdirSync(outputDirectory, { recursive: true });
  const stagingDirectory = mkdtempSync(join(outputDirectory, '.stage-'));
  try {
    for (const [to, from] of Object.entries({ ...files, LICENSE: 'LICENSE' })) {
      cpSync(resolveFromRoot(from), join(stagingDirectory, to), { recursive: true });
    }
    writeFileSync(
      join(stagingDirectory, 'package.json'),
      `${JSON.stringify({ ...manifest, ...getRepositoryField() }, null, 2)}\n`,
    );
    const filename = execSync('npm pack --loglevel=error', { cwd: stagingDirectory, encoding: 'utf8' }).trim();
    renameSync(join(stagingDirectory, filename), join(outputDirectory, filename));
    return join(outputDirectory, filename);
  } finally {
    rmSync(stagingDirectory, { recursive: true });
  }
}

const [name, outputDirectory] = process.argv.slice(2);
if (!outputDirectory || !['main', ...PLATFORMS].includes(name)) {
  console.error(`Usage: node scripts/release.mjs ${['main', ...PLATFORMS].join('|')} DIRECTORY`);
  process.exit(2);
}
console.log(
  packTarball(name === 'main' ? describeMainPackage() : describePlatformPackage(name), resolve(outputDirectory)),
);
