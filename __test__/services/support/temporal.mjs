// A Temporal server, a client, and a project with this package and the Temporal packages installed.
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { createScratchDirectory } from '../../../scripts/services/local.mjs';
import { Client, Connection, DefaultLogger, bundleWorkflowCode } from '../../../scripts/services/packages.mjs';
import { startTemporal } from '../../../scripts/services/temporal.mjs';

const ROOT = fileURLToPath(new URL('../../..', import.meta.url));

/** Copies the package: a symlink would resolve the root's @temporalio/workflow, and a bundle allows only one copy. */
export function installProject() {
  const { directory } = createScratchDirectory('project');
  const packageDirectory = join(directory, 'node_modules/coderun-agent');
  mkdirSync(packageDirectory, { recursive: true });
  for (const name of ['package.json', 'dist']) {
    cpSync(join(ROOT, name), join(packageDirectory, name), { recursive: true });
  }
  symlinkSync(join(ROOT, 'native'), join(packageDirectory, 'native'));
  symlinkSync(join(ROOT, 'scripts/services/node_modules/@temporalio'), join(directory, 'node_modules/@temporalio'));
  return directory;
}

async function bundleWorkflow() {
  const project = installProject();
  const workflowsPath = createRequire(join(project, 'worker.mjs')).resolve('coderun-agent/temporal/workflow');
  const { code } = await bundleWorkflowCode({ workflowsPath, logger: new DefaultLogger('ERROR') });
  const codePath = join(project, 'workflow.js');
  writeFileSync(codePath, code);
  return codePath;
}

/** `workerOptions` plus a `taskQueue` form a replica's `temporal` option. */
export async function openTemporal(settings) {
  const codePath = await bundleWorkflow();
  const { address, restart, stop } = await startTemporal(settings);
  const connection = await Connection.connect({ address });
  return {
    client: new Client({ connection }),
    workerOptions: { address, codePath },
    restart,
    stop: () => connection.close().then(stop),
  };
}
