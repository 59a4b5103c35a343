import { assertAgentRuns } from '../assertions.mjs';
import { createProjectWithTarball } from '../project.mjs';
import { resolveToolPath } from '../tools.mjs';

const SCRIPTS = ['import.mjs', 'require.cjs', 'worker.mjs', 'native.mjs'];

const createRuntimeStep =
  (path, ...flags) =>
  async (t) => {
    const program = await resolveToolPath(path);
    const project = await createProjectWithTarball(t);
    t.diagnostic((await project.run([program, '--version'])).split('\n')[0]);
    for (const script of SCRIPTS) await t.test(script, (t) => assertAgentRuns(t, project, [program, ...flags, script]));
  };

export const node26 = createRuntimeStep('node26-linux-x64/bin/node');
export const bun = createRuntimeStep('@oven/bun-linux-x64/bin/bun', '--no-install');
export const deno = createRuntimeStep(
  '@deno/linux-x64-glibc/deno',
  'run',
  '--allow-env',
  '--allow-read',
  '--allow-ffi',
);
