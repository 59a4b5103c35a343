// Temporal's worker package is too large for the root's node_modules, so the tests import it through this module.
export { Client, Connection } from '@temporalio/client';
export { DefaultLogger, NativeConnection, Runtime, Worker, bundleWorkflowCode } from '@temporalio/worker';
