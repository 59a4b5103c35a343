// Installs the package as its users would, outside the checkout, and runs it: npm run test:install -- [step...]
// The tarball is packed from the last build. The steps that compile use the last commit, and share target/install.
import { test } from 'node:test';
import * as bundlers from './steps/bundlers.mjs';
import * as checkers from './steps/checkers.mjs';
import * as installers from './steps/installers.mjs';
import * as runtimes from './steps/runtimes.mjs';
import * as source from './steps/source.mjs';

const PREBUILT = { ...installers, ...runtimes, ...bundlers, ...checkers };
const STEPS = { ...PREBUILT, ...source };
const GROUPS = { prebuilt: Object.keys(PREBUILT), compiled: Object.keys(source) };

const requestedNames = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(GROUPS);
const names = new Set(requestedNames.flatMap((name) => (Object.hasOwn(GROUPS, name) ? GROUPS[name] : name)));
const unknown = [...names].find((name) => !Object.hasOwn(STEPS, name));
if (unknown) {
  console.error(`Unknown step ${unknown}. Valid groups and steps:`);
  for (const [group, steps] of Object.entries(GROUPS)) console.error(`  ${group}: ${steps.join(', ')}`);
  process.exit(2);
}
for (const name of names) test(name, STEPS[name]);
