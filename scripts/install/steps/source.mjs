// The steps that compile Rust. They install the last commit by git URL, and dependencies from the default registries.
import assert from 'node:assert/strict';
import { cpSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { EXPECTED_OUTPUT, assertPackageWorks, assertRunnerWorks, startAdderModel } from '../assertions.mjs';
import { HOST_ENV, ROOT, createEmptyProject, runProgram } from '../project.mjs';

const GIT_URL = pathToFileURL(resolve(ROOT)).href;
// Separate from the checkout's target directory, where Cargo would treat these builds as newer than uncommitted changes.
const CARGO_TARGET_DIR = resolve(process.env.CARGO_TARGET_DIR ?? join(ROOT, 'target'), 'install');

const runBuildCommand = (project, argv) =>
  runProgram(argv, { cwd: project.directory, env: { ...HOST_ENV, CARGO_TARGET_DIR }, timeout: 3_600_000 });

export async function git(t) {
  const project = await createEmptyProject(t);
  await runBuildCommand(project, ['npm', 'install', '--no-audit', '--allow-git=root', `git+${GIT_URL}`]);
  await assertPackageWorks(t, project);
}

const createCrateManifest = (defaultFeatures) => `
[package]
name = "consumer"
edition = "2024"

[dependencies]
coderun-core = { git = "${GIT_URL}", default-features = ${defaultFeatures} }
tokio = { version = "1", features = ["macros", "rt"] }

[features]
default = [${defaultFeatures ? '"full"' : ''}]
full = []

[profile.dev]
debug = false
`;

export async function crate(t) {
  for (const defaultFeatures of [false, true]) {
    await t.test(`default-features = ${defaultFeatures}`, async (t) => {
      const project = await createEmptyProject(t);
      cpSync(new URL('../crate', import.meta.url), project.directory, { recursive: true });
      writeFileSync(project.resolvePath('Cargo.toml'), createCrateManifest(defaultFeatures));
      await runBuildCommand(project, ['cargo', 'build']);
      const output = await project.run([join(CARGO_TARGET_DIR, 'debug/consumer')], await startAdderModel(t));
      assert.deepEqual(output.split('\n'), defaultFeatures ? [EXPECTED_OUTPUT, EXPECTED_OUTPUT] : [EXPECTED_OUTPUT]);
    });
  }
}

export async function cargo(t) {
  const project = await createEmptyProject(t);
  await runBuildCommand(project, [
    'cargo',
    'install',
    '--locked',
    '--git',
    GIT_URL,
    '--root',
    project.directory,
    'coderun-runner',
  ]);
  await assertRunnerWorks(project, project.resolvePath('bin/agent-runtime'));
}
