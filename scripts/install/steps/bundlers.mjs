// Tests each bundler with the setting that docs/install.md documents for it.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { EXPECTED_OUTPUT, assertAgentRuns, fetchFromServer, startAdderModel } from '../assertions.mjs';
import { PLATFORM, createEmptyProject, createProjectWithTarball, getReleaseTarballs } from '../project.mjs';
import { copyTools, resolveToolPath } from '../tools.mjs';

export async function esbuild(t) {
  const project = await createProjectWithTarball(t);
  const bundle = [await resolveToolPath('@esbuild/linux-x64/bin/esbuild'), 'import.mjs', '--bundle', '--platform=node'];
  for (const [format, file] of Object.entries({ esm: 'out/bundle.mjs', cjs: 'out/bundle.cjs' })) {
    const build = (...flags) => project.run([...bundle, `--format=${format}`, `--outfile=${file}`, ...flags]);
    await t.test(format, async (t) => {
      await build('--external:coderun-agent');
      await assertAgentRuns(t, project, [process.execPath, file]);
    });
    await t.test(`${format}, without the setting, says to add it`, async (t) => {
      await build();
      const stderr = /^ConfigError: .*mark coderun-agent as external/m;
      await assert.rejects(assertAgentRuns(t, project, [process.execPath, file]), { stderr });
    });
  }
}

const NEXT = [process.execPath, 'node_modules/next/dist/bin/next'];

async function buildNext(project) {
  // Turbopack does not follow symlinks out of a project.
  await copyTools(['next', 'react', 'react-dom'], project.directory);
  await project.run([...NEXT, 'build']);
}

export async function next(t) {
  const project = await createProjectWithTarball(t);
  await buildNext(project);
  const startArgv = [...NEXT, 'start', '--hostname', '127.0.0.1', '--port', '0'];
  const postToRoute = (address) => fetch(`${address}/api/ask`, { method: 'POST' });
  assert.equal(await fetchFromServer(project, startArgv, postToRoute, await startAdderModel(t)), EXPECTED_OUTPUT);
}

/** A standalone or serverless deployment gets only the files that Next.js traces. */
export async function traced(t) {
  const project = await createEmptyProject(t, await getReleaseTarballs());
  await project.run(['npm', 'install', '--ignore-scripts', 'coderun-agent']);
  await buildNext(project);
  const { files } = JSON.parse(readFileSync(project.resolvePath('.next/server/app/api/ask/route.js.nft.json'), 'utf8'));
  const requiredFiles = ['package.json', 'coderun.node'].map((name) => `coderun-agent-${PLATFORM}/${name}`);
  const missing = requiredFiles.filter((path) => !files.some((file) => file.endsWith(path)));
  assert.deepEqual(missing, []);
}
