import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { mkdirSync, mkdtempDisposableSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createCleanEnvironment, resolveProductEntry } from '../lib/environment.mjs';
import { computeMedian, parsePositiveInteger, printTable, reportMissedTargets } from '../lib/harness.mjs';

const TIME_TARGET = 1.3;
const MAX_RESULT_LINES = 200;
const SAMPLES_PER_REPEAT = 5;
const QUERIES = { rare: 'reconcileLedger', common: 'return total' };

export const help = `find_in_files against ripgrep (rg, which must be on the PATH) on a generated tree, in this Node
  The target is at most ${TIME_TARGET}x the time. rg's time includes starting it and reading its output. For the
  common query rg prints every match, while find_in_files needs only the first ${MAX_RESULT_LINES} in the order of paths.
  --files <n>         files in the tree (20000)
  --check             exit 1 if the target is missed`;

export const options = {
  files: { type: 'string', default: '20000' },
  check: { type: 'boolean' },
};

/** Writes files of about 4 KB. Every file contains `QUERIES.common` once, and 1 in 5,000 contains `QUERIES.rare`. */
function generateSourceTree(root, fileCount) {
  mkdirSync(join(root, '.git'));
  writeFileSync(join(root, '.gitignore'), '*.log\n/dist/\nnode_modules/\n');
  for (let fileIndex = 0; fileIndex < fileCount; fileIndex++) {
    const directory = join(
      root,
      `package-${Math.floor(fileIndex / 1000)}`,
      `module-${Math.floor(fileIndex / 25) % 40}`,
    );
    if (fileIndex % 25 === 0) mkdirSync(directory, { recursive: true });
    const lines = Array.from(
      { length: 80 },
      (_, lineIndex) => `  const value${lineIndex} = compute(input, ${fileIndex * 80 + lineIndex});`,
    );
    if (fileIndex % 5000 === 0) lines[40] = `  ${QUERIES.rare}(input);`;
    const text = `export function step${fileIndex}(input) {\n${lines.join('\n')}\n  ${QUERIES.common};\n}\n`;
    writeFileSync(join(directory, `step-${fileIndex}.js`), text);
  }
}

function runRipgrep(args, spawnOptions) {
  const { error, status, stdout } = spawnSync('rg', args, {
    env: createCleanEnvironment(),
    encoding: 'utf8',
    ...spawnOptions,
  });
  if (error?.code === 'ENOENT') {
    throw new Error('The search suite requires rg on PATH. Install ripgrep: apt-get install ripgrep');
  }
  if (error || status !== 0) throw new Error(`rg ${args.join(' ')} failed: ${error?.message ?? `exit code ${status}`}`);
  return stdout;
}

async function measureDurationMs(runOperation) {
  const startTime = performance.now();
  await runOperation();
  return performance.now() - startTime;
}

async function measureQuery(toolSuite, cwd, query, sampleCount) {
  const args = ['--no-config', '--hidden', '--line-number', '--fixed-strings', query, '.'];
  const findInFiles = () => toolSuite.executeTool('find_in_files', { query });

  // Verifying the results also warms the page cache.
  const ripgrepOutput = runRipgrep(['--sort=path', ...args], { cwd, maxBuffer: Infinity });
  const expectedMatches = ripgrepOutput.match(/(?<=^\.\/)[^:]+:\d+/gm);
  const { output } = await findInFiles();
  assert.deepEqual(output.content.match(/^[^:\n]+:\d+/gm), expectedMatches.slice(0, MAX_RESULT_LINES));

  const productTimes = [];
  const ripgrepTimes = [];
  for (let i = 0; i < sampleCount; i++) {
    productTimes.push(await measureDurationMs(findInFiles));
    // stdout is piped because rg stops at the first match when stdout is /dev/null.
    ripgrepTimes.push(
      await measureDurationMs(() => runRipgrep(args, { cwd, encoding: 'buffer', maxBuffer: Infinity })),
    );
  }
  const findMs = computeMedian(productTimes);
  const rgMs = computeMedian(ripgrepTimes);
  return { matches: expectedMatches.length, findMs, rgMs, vsRg: findMs / rgMs };
}

export async function runSuite(values) {
  const fileCount = parsePositiveInteger(values, 'files');
  const sampleCount = parsePositiveInteger(values, 'repeat') * SAMPLES_PER_REPEAT;
  const [ripgrepVersion] = runRipgrep(['--version']).split('\n');
  const { workspaceTools } = await import(new URL('tools.js', resolveProductEntry(values.product)));
  using workspace = mkdtempDisposableSync(join(tmpdir(), 'coderun-search-'));
  generateSourceTree(workspace.path, fileCount);
  const toolSuite = workspaceTools({ workspace: workspace.path });
  const table = {};
  for (const [name, query] of Object.entries(QUERIES)) {
    table[name] = await measureQuery(toolSuite, workspace.path, query, sampleCount);
  }
  printTable(`search: ${fileCount} files, against ${ripgrepVersion}, median of ${sampleCount}`, table, 2);

  const missedTargets = Object.keys(table).filter((name) => table[name].vsRg > TIME_TARGET);
  reportMissedTargets(values, missedTargets);
}
