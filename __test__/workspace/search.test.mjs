import assert from 'node:assert/strict';
import { test } from 'node:test';
import { rerunAsUnprivilegedUser } from '../support/users.mjs';
import { SAMPLE_TEXT, TEXT_ENCODERS, createWorkspaceFixture, writeTree } from '../support/workspace.mjs';

rerunAsUnprivilegedUser(import.meta.url);

const PROJECT_FILES = {
  'README.md': 'Call total(a.b).\n',
  'src/cart.js': 'export const Total = 1;\nconst axb = total;\n',
  'src/deep/tax.ts': 'total\n',
};

for (const [name, args, expectedLines] of [
  ['find_in_files', { query: 'a.b' }, ['README.md:1: Call total(a.b).']],
  ['find_in_files', { query: 'total(' }, ['README.md:1: Call total(a.b).']],
  ['find_in_files', { query: 'Total' }, ['src/cart.js:1: export const Total = 1;']],
  ['find_in_files', { query: '^total$', regex: true }, ['src/deep/tax.ts:1: total']],
  ['find_in_files', { query: 'TOTAL', ignoreCase: true, glob: '*.ts' }, ['src/deep/tax.ts:1: total']],
  ['find_in_files', { query: 'total', path: 'src' }, ['src/cart.js:2: const axb = total;', 'src/deep/tax.ts:1: total']],
  ['find_in_files', { query: 'total', path: 'README.md' }, ['README.md:1: Call total(a.b).']],
  ['find_in_files', { query: 'absent' }, ['No line matches.']],
  ['search_files', { pattern: '*.{js,ts}' }, ['src/cart.js', 'src/deep/tax.ts']],
  ['search_files', { pattern: './src/*' }, ['src/cart.js']],
  ['search_files', { pattern: 'src/**/*.ts' }, ['src/deep/tax.ts']],
  ['search_files', { pattern: 'readme' }, ['README.md']],
  ['search_files', { pattern: '*', path: 'src/deep' }, ['src/deep/tax.ts']],
  ['search_files', { pattern: 'deep/*.ts', path: 'src' }, ['src/deep/tax.ts']],
  ['search_files', { pattern: 'absent' }, ['No file matches.']],
]) {
  test(`${name} returns the matches for ${JSON.stringify(args)}`, async () => {
    const { expectSuccess } = createWorkspaceFixture(PROJECT_FILES);
    assert.equal(await expectSuccess(name, args), expectedLines.join('\n'));
  });
}

test('an invalid query, pattern or path returns a specific error', async () => {
  const { expectFailure } = createWorkspaceFixture(PROJECT_FILES);
  for (const query of ['', 'a\nb']) {
    assert.equal(await expectFailure('find_in_files', { query }), 'The query must be text from a single line.');
  }
  assert.match(await expectFailure('find_in_files', { query: 'a(', regex: true }), /unclosed group/);
  assert.match(await expectFailure('search_files', { pattern: '{a' }), /unclosed alternate group/);
  assert.match(await expectFailure('find_in_files', { query: 'a', path: 'gone' }), /^gone: No such file/);
});

for (const [location, gitFiles] of [
  ['in a repository', { '.git/config': 'hit' }],
  ['outside any repository', {}],
]) {
  test(`both searches respect .gitignore ${location}, and include other hidden files`, async () => {
    const includedPaths = ['.github/ci.yml', 'keep.log', 'src/dist/a'];
    const ignoredPaths = ['a.log', 'dist/a', 'src/b.log', 'src/generated'];
    const files = Object.fromEntries([...includedPaths, ...ignoredPaths].map((path) => [path, 'hit']));
    const { expectSuccess } = createWorkspaceFixture({
      ...gitFiles,
      ...files,
      '.gitignore': '*.log\r\n!keep.log\r\n/dist/',
      'src/.gitignore': 'generated',
    });
    assert.equal(
      await expectSuccess('find_in_files', { query: 'hit' }),
      includedPaths.map((path) => `${path}:1: hit`).join('\n'),
    );
    assert.equal(await expectSuccess('search_files', { pattern: '*.log' }), 'keep.log');
    assert.equal(await expectSuccess('find_in_files', { query: 'hit', path: 'src' }), 'src/dist/a:1: hit');
  });
}

test('a .gitignore above the repository does not apply inside it', async () => {
  const { expectSuccess, parent } = createWorkspaceFixture({ '.git/config': '', a: 'hit' });
  writeTree(parent, { '.gitignore': '*\n' });
  assert.equal(await expectSuccess('find_in_files', { query: 'hit' }), 'a:1: hit');
});

/** Returns the first `limit` of `lines`, followed by the truncation notice. */
function formatTruncatedListing(lines, limit) {
  const notice = `[Only the first ${limit} are shown. Narrow the search to see the rest.]`;
  return [...lines.slice(0, limit), notice].join('\n');
}

test('results over the limit are truncated in path order, with a notice', async () => {
  const paths = Array.from({ length: 1001 }, (_, index) => `f${1000 + index}`);
  const files = Object.fromEntries(paths.map((path) => [path, 'hit\n']));
  const { expectSuccess } = createWorkspaceFixture(files);
  const matchLines = paths.map((path) => `${path}:1: hit`);
  assert.equal(await expectSuccess('find_in_files', { query: 'hit' }), formatTruncatedListing(matchLines, 200));
  assert.equal(await expectSuccess('search_files', { pattern: 'f' }), formatTruncatedListing(paths, 500));
  assert.equal(await expectSuccess('list_directory', {}), formatTruncatedListing(paths, 1000));
});

test('a match in the middle of a long line is returned as an excerpt', async () => {
  const { expectSuccess } = createWorkspaceFixture({
    a: `${'x'.repeat(5000)} before needle after ${'y'.repeat(5000)}\n`,
  });
  assert.match(await expectSuccess('find_in_files', { query: 'needle' }), /^a:1: .{0,300}before needle after.{0,300}$/);
});

for (const [format, encodeText] of Object.entries(TEXT_ENCODERS)) {
  test(`a file saved as ${format} is searched with the same line numbers as in read_file`, async () => {
    const { expectSuccess } = createWorkspaceFixture({ a: encodeText(SAMPLE_TEXT) });
    assert.equal(await expectSuccess('find_in_files', { query: 'café' }), 'a:3: The café opens at nine.');
    assert.equal(
      await expectSuccess('find_in_files', { query: '^# Notes|key\\.$', regex: true }),
      'a:1: # Notes\na:4: Ada has the key.',
    );
  });
}
