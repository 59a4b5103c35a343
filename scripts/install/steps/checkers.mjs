import { symlinkSync, writeFileSync } from 'node:fs';
import { join, posix } from 'node:path';
import {
  MANIFEST,
  ROOT,
  createEmptyProject,
  createProjectWithTarball,
  getPackedTarball,
  getReleaseTarballs,
} from '../project.mjs';
import { resolveToolPath } from '../tools.mjs';

const createCheckerStep =
  (path, ...flags) =>
  async (t) => {
    const project = await createEmptyProject(t);
    const [main] = await getReleaseTarballs();
    for (const tarball of [await getPackedTarball(), main]) {
      await project.run([process.execPath, await resolveToolPath(path), tarball, ...flags]);
    }
  };

export const publint = createCheckerStep('publint/src/cli.js', '--strict');
export const attw = createCheckerStep(
  '@arethetypeswrong/cli/dist/index.js',
  '--profile',
  'esm-only',
  '--no-definitely-typed',
);

const STRICT = { target: 'es2023', strict: true, noUncheckedIndexedAccess: true, skipLibCheck: false, noEmit: true };
const SUBPATHS = Object.keys(MANIFEST.exports).filter((subpath) => MANIFEST.exports[subpath].types);
const needsPeers = (subpath) => /otel|temporal/.test(subpath);

/** Type-checks a project that loads `subpaths` with import and with require, including the package's declarations. */
function compileProject(project, subpaths, options) {
  const lines = subpaths.map(
    (subpath, index) => `export * as part${index} from '${posix.join(MANIFEST.name, subpath)}';\n`,
  );
  const files = ['subpaths.mts', 'subpaths.cts'];
  for (const file of files) writeFileSync(project.resolvePath(file), lines.join(''));
  writeFileSync(
    project.resolvePath('tsconfig.json'),
    JSON.stringify({ compilerOptions: { ...STRICT, ...options }, files }),
  );
  return project.run([process.execPath, join(ROOT, 'node_modules/typescript/bin/tsc')]);
}

export async function types(t) {
  const project = await createProjectWithTarball(t);
  const linkScope = (scope) =>
    symlinkSync(join(ROOT, 'node_modules', scope), project.resolvePath('node_modules', scope));
  const standalone = SUBPATHS.filter((subpath) => !needsPeers(subpath));
  // The server's adapter names the types of `node:http`.
  const portable = standalone.filter((subpath) => subpath !== './server');
  const exact = { exactOptionalPropertyTypes: true };
  const node = { module: 'nodenext', types: ['node'], lib: ['es2023'] };
  const bundler = { module: 'preserve', types: [], lib: ['esnext', 'dom'] };

  await t.test('for a bundler, with no other package', () =>
    compileProject(project, portable, { ...bundler, ...exact }),
  );
  linkScope('@types');
  await t.test('for Node, with no peers', () => compileProject(project, standalone, { ...node, ...exact }));
  linkScope('@opentelemetry');
  linkScope('@temporalio');
  // Temporal's own declarations do not compile with exact optional properties.
  await t.test('every subpath', () => compileProject(project, SUBPATHS, node));
}
