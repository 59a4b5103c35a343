// Runs each code sample of the documentation in an empty project, and checks the links.
// A comment `// => text` or `# => text` states a line that the sample prints.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, readdirSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import { before, describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { createTextResponse } from '../support/chat.mjs';
import { createJsonReply, startModelServer } from '../support/server.mjs';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const PAGES = ['README.md', ...readdirSync(join(ROOT, 'docs')).map((name) => `docs/${name}`)].filter((page) =>
  page.endsWith('.md'),
);
const CODE_FENCE = /^```([\w,]*)\n(.*?)^```$/gms;
const INSTALL_OR_BUILD_COMMAND = /^(npm (ci|install|pack|run|start|test)|cargo)\b.*\n/gm;
/** A `rust` sample is a doctest. A `rust,no_run` sample is an example of the crate, which is executed below. */
const UNEXECUTED_LANGUAGES = ['rust', 'rust,no_run', 'toml', 'json', 'text'];

const readPage = (page) => readFileSync(join(ROOT, page), 'utf8');

function createMcpReply({ body: { id, method, params } }) {
  if (id === undefined) return { status: 202 };
  const result = {
    initialize: {
      protocolVersion: params?.protocolVersion,
      capabilities: { tools: {} },
      serverInfo: { name: 'remote', version: '1' },
    },
    'tools/list': { tools: [] },
  }[method];
  return createJsonReply(200, {
    jsonrpc: '2.0',
    id,
    ...(result ? { result } : { error: { code: -32601, message: 'Unknown' } }),
  });
}

/** The only URLs that a sample may use, with the reply of the mock server for each. */
const MOCK_REPLIES_BY_URL = {
  'http://localhost:11434/v1': createTextResponse('Par', 'is.'),
  'https://example.com/mcp': createMcpReply,
};

async function replaceUrlsWithLoopback(t, code) {
  let rewrittenCode = code;
  for (const url of new Set(code.match(/https?:\/\/[^\s'"`]+/g))) {
    assert.ok(Object.hasOwn(MOCK_REPLIES_BY_URL, url), `MOCK_REPLIES_BY_URL has no entry for ${url}.`);
    const { origin } = await startModelServer(t, [MOCK_REPLIES_BY_URL[url]]);
    rewrittenCode = rewrittenCode.replaceAll(url, origin + new URL(url).pathname);
  }
  return rewrittenCode;
}

/** Creates an empty project, and returns `execFile` options for it. Their `env` contains no API keys. */
async function createProjectOptions(t) {
  const directory = mkdtempSync(join(tmpdir(), 'coderun-docs-'));
  t.after(() => rmSync(directory, { recursive: true, force: true }));
  for (const name of ['node_modules', 'project']) mkdirSync(join(directory, name));
  symlinkSync(ROOT, join(directory, 'node_modules/coderun-agent'));
  for (const name of ['zod', '@opentelemetry'])
    symlinkSync(join(ROOT, 'node_modules', name), join(directory, 'node_modules', name));
  const pathDirectories = [
    join(ROOT, 'native'),
    join(ROOT, 'node_modules/.bin'),
    dirname(process.execPath),
    process.env.PATH,
  ];
  // A preset's default URL does not appear in the sample, so a loopback proxy rejects requests to it with 403.
  const { origin } = await startModelServer(t, [{ status: 403 }]);
  const env = { PATH: pathDirectories.join(delimiter), XDG_STATE_HOME: join(directory, 'state'), HTTPS_PROXY: origin };
  return { cwd: join(directory, 'project'), env, timeout: 15_000 };
}

async function runSample(t, language, sample) {
  const options = await createProjectOptions(t);
  const code = await replaceUrlsWithLoopback(t, sample);
  const [program, ...flags] = { js: [process.execPath, '--input-type=module', '-e'], sh: ['sh', '-ec'] }[language];
  const outcome = await promisify(execFile)(program, [...flags, code], options).catch((error) => error);
  const { stdout, stderr } = outcome;
  if (stderr?.includes('the sandbox cannot be enforced')) return t.skip('This machine has no sandbox.');
  if (outcome instanceof Error) throw outcome;

  const expectedLines = Array.from(sample.matchAll(/(?:\/\/|#) => (.*)/g), ([, line]) => line);
  const actualLines = stdout.split('\n').filter((line) => expectedLines.includes(line));
  assert.deepEqual(actualLines, expectedLines, `The sample printed:\n${stdout}`);
}

describe('samples', { concurrency: 2 }, () => {
  for (const page of PAGES) {
    const text = readPage(page);
    for (const { 1: language, 2: block, index } of text.matchAll(CODE_FENCE)) {
      const sample = language === 'sh' ? block.replace(INSTALL_OR_BUILD_COMMAND, '') : block;
      if (UNEXECUTED_LANGUAGES.includes(language) || !sample.trim()) continue;
      test(`${page}:${text.slice(0, index).split('\n').length}`, (t) => {
        assert.match(language, /^(js|sh)$/, 'The language of a sample must be js, sh or one of UNEXECUTED_LANGUAGES.');
        return runSample(t, language, sample);
      });
    }
  }
});

describe('Rust examples', () => {
  const execute = promisify(execFile);
  const examplesDirectory = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? 'target', 'debug/examples');
  const runExample = async (name, env = {}) => (await execute(join(examplesDirectory, name), { env })).stdout;
  before(() => execute('cargo', ['build', '--workspace', '--examples'], { cwd: ROOT }));

  test('the only sample that is not a doctest is the example `stream`', () => {
    const samples = PAGES.flatMap((page) => [...readPage(page).matchAll(CODE_FENCE)]);
    const sources = samples.filter(([, language]) => language === 'rust,no_run').map(([, , source]) => source);
    assert.deepEqual(sources, [readPage('crates/core/examples/stream.rs').replace(/^\/\/!.*\n\n/, '')]);
  });

  test('stream prints the response of an HTTP model', async (t) => {
    const { origin, requests } = await startModelServer(t, [createTextResponse('Par', 'is.')]);
    assert.equal(await runExample('stream', { OLLAMA_HOST: origin }), 'Paris. (15 tokens)\n');
    assert.equal(requests[0].body.model, 'qwen2.5-coder:7b');
  });

  test('durable completes its run in a second runtime', async () => {
    assert.equal(await runExample('durable'), 'Deployed.\n');
  });
});

const readProse = (page) => readPage(page).replace(CODE_FENCE, '');

function listAnchors(page) {
  const headings = readProse(page).matchAll(/^#+ (.*)/gm);
  return Array.from(headings, ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

test('every relative link targets an existing page and heading', () => {
  const brokenLinks = [];
  for (const page of PAGES) {
    for (const [, path, heading] of readProse(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)) {
      const target = path ? join(dirname(page), path) : page;
      const isValid = existsSync(join(ROOT, target)) && (!heading || listAnchors(target).includes(heading));
      if (!isValid) brokenLinks.push({ page, target, heading });
    }
  }
  assert.deepEqual(brokenLinks, []);
});

test('the README lists every page', () => {
  const unlistedPages = PAGES.slice(1).filter((page) => !readPage('README.md').includes(`](${page})`));
  assert.deepEqual(unlistedPages, []);
});
