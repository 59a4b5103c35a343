// Tests each distribution form of the package with each installer.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { assertAgentRuns, assertPackageWorks, assertRunnerWorks } from '../assertions.mjs';
import {
  IS_WINDOWS,
  PLATFORM,
  createEmptyProject,
  createProjectWithTarball,
  getPackedTarball,
  getReleaseTarballs,
} from '../project.mjs';
import { resolveToolPath } from '../tools.mjs';

const createPnpmAddArgv = async (spec) => [
  await resolveToolPath('@pnpm/exe.linux-x64/pnpm'),
  'add',
  '--ignore-scripts',
  spec,
];

export async function tarball(t) {
  const project = await createProjectWithTarball(t);
  const installed = readdirSync(project.resolvePath('node_modules')).filter((name) => !name.startsWith('.'));
  assert.deepEqual(installed, ['coderun-agent']);
  await assertPackageWorks(t, project);
}

/** The release workflow runs this on every platform. */
export async function published(t) {
  const project = await createEmptyProject(t, await getReleaseTarballs());
  await project.run(['npm', 'install', '--ignore-scripts', 'coderun-agent']);
  if (!IS_WINDOWS) return assertPackageWorks(t, project);
  await assertAgentRuns(t, project);
  const runner = project.resolvePath(`node_modules/coderun-agent-${PLATFORM}/agent-runtime.exe`);
  await assert.rejects(project.run([runner, 'run', '--', 'whoami']), { code: 1, stderr: /needs Linux or macOS/ });
}

export async function global(t) {
  const project = await createEmptyProject(t, await getReleaseTarballs());
  const prefix = project.resolvePath('a prefix');
  await project.run(['npm', 'install', '--ignore-scripts', '--global', '--prefix', prefix, 'coderun-agent']);
  await assertRunnerWorks(project, join(prefix, 'bin/agent-runtime'));
}

export async function pnpm(t) {
  for (const [form, spec] of Object.entries({ tarball: await getPackedTarball(), published: 'coderun-agent' })) {
    await t.test(form, async (t) => {
      const project = await createEmptyProject(t, await getReleaseTarballs());
      await project.run(await createPnpmAddArgv(spec));
      await assertPackageWorks(t, project);
    });
  }
}

export async function omitted(t) {
  const project = await createEmptyProject(t, await getReleaseTarballs());
  await project.run(['npm', 'install', '--ignore-scripts', '--omit=optional', 'coderun-agent']);
  const expectedError = { code: 1, stderr: /cannot find .*again on this machine.* with optional dependencies/s };
  await assert.rejects(assertAgentRuns(t, project), expectedError);
  await assert.rejects(
    project.run([project.resolvePath('node_modules/.bin/agent-runtime'), '--version']),
    expectedError,
  );
}
