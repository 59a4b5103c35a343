// The programs in this directory's package.json, which are installed when a step first needs one.
import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { runProgram } from './project.mjs';

const cwd = import.meta.dirname;
let installPromise;

async function installTools() {
  const lockFile = readFileSync(join(cwd, 'package-lock.json'), 'utf8');
  const markerPath = join(cwd, 'node_modules/.installed');
  if (existsSync(markerPath) && readFileSync(markerPath, 'utf8') === lockFile) return;
  await runProgram(['npm', 'ci', '--ignore-scripts', '--no-bin-links', '--no-audit'], { cwd });
  writeFileSync(markerPath, lockFile);
}

/** Resolves to the absolute path of `path` in node_modules. */
export async function resolveToolPath(path) {
  installPromise ??= installTools();
  await installPromise;
  const absolutePath = join(cwd, 'node_modules', path);
  if (!existsSync(absolutePath))
    throw new Error(`node_modules/${path} does not exist. This step requires Linux x64 with glibc.`);
  return absolutePath;
}

/** Copies the packages in `names`, with their dependencies, into `projectDirectory`. */
export async function copyTools(names, projectDirectory) {
  installPromise ??= installTools();
  await installPromise;
  const selector = names.map((name) => `#${name}, #${name} *`).join(', ');
  for (const { location } of JSON.parse(await runProgram(['npm', 'query', selector], { cwd }))) {
    cpSync(join(cwd, location), join(projectDirectory, location), { recursive: true });
  }
}
