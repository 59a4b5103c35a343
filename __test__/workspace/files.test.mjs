import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { test } from 'node:test';
import { isRoot, rerunAsUnprivilegedUser } from '../support/users.mjs';
import { SAMPLE_TEXT, TEXT_ENCODERS, TOOL_CALLERS, createWorkspaceFixture, readTree } from '../support/workspace.mjs';

rerunAsUnprivilegedUser(import.meta.url);

const SPECIAL_FILE_ERROR = 'it is a FIFO, a socket or a device, and not a regular file';

const createEditCall = (oldText, newText, path = 'a') => ['edit_file', { path, oldText, newText }];

/** Returns the lines "line `firstLine`" to "line `lastLine`", inclusive. */
function createNumberedLines(firstLine, lastLine) {
  const lines = Array.from({ length: lastLine - firstLine + 1 }, (_, index) => `line ${firstLine + index}\n`);
  return lines.join('');
}

for (const caller of Object.keys(TOOL_CALLERS)) {
  test(`files and directories are created, read, edited, listed and deleted through ${caller}`, async () => {
    const { expectSuccess, root } = createWorkspaceFixture({}, { caller });
    const path = 'src/né w.txt';
    assert.equal(await expectSuccess('list_directory', {}), 'The folder is empty.');
    assert.equal(await expectSuccess('write_file', { path, content: 'é\n' }), `Wrote 3 bytes to ${path}.`);
    assert.equal(await expectSuccess('create_folder', { path: 'src/a/b' }), 'Created src/a/b.');
    assert.equal(
      await expectSuccess(...createEditCall('é', 'e', path)),
      `--- ${path}\n+++ ${path}\n@@ -1,1 +1,1 @@\n-é\n+e\n`,
    );
    assert.equal(await expectSuccess('read_file', { path }), 'e\n');
    assert.equal(await expectSuccess('list_directory', { path: 'src' }), 'a/\nné w.txt');
    assert.equal(await expectSuccess('search_files', { pattern: '*.txt' }), path);
    assert.equal(await expectSuccess('find_in_files', { query: 'e' }), `${path}:1: e`);
    assert.deepEqual(readTree(root), { src: null, 'src/a': null, 'src/a/b': null, [path]: 'e\n' });
    assert.equal(await expectSuccess('delete_file', { path }), `Deleted ${path}.`);
    assert.equal(await expectSuccess('delete_folder', { path: 'src' }), 'Deleted src.');
    assert.deepEqual(readTree(root), {});
  });

  test(`an invalid call through ${caller} returns a specific error and changes nothing`, async () => {
    const files = { a: 'one\naaa\none\n', sub: null };
    const { expectFailure, root } = createWorkspaceFixture(files, { caller });
    const formatAmbiguityError = (lineNumbers) =>
      `a: oldText is ambiguous: it occurs more than once, at lines ${lineNumbers}. Include more of its surroundings`;
    for (const [call, expectedError] of [
      [['read_file', { path: 'gone' }], 'gone: No such file or directory (os error 2)'],
      [['read_file', { path: 'sub' }], 'sub: it is a folder'],
      [['read_file', { path: 'a', offset: 4 }], 'a: there is no line 4. The file has 3 lines.'],
      [['write_file', { path: 'sub', content: '' }], 'sub: it is a folder'],
      [['delete_file', { path: 'sub' }], 'sub: it is a folder; use delete_folder'],
      [['delete_folder', { path: 'a' }], 'a: it is not a folder; use delete_file'],
      [['delete_folder', { path: '.' }], '.: the workspace itself cannot be deleted'],
      [['delete_folder', { path: 'sub/..' }], 'sub/..: the workspace itself cannot be deleted'],
      [['list_directory', { path: 'a' }], 'a: it is not a folder'],
      [createEditCall('one', 'two'), formatAmbiguityError('1 and 3')],
      [createEditCall('aa', 'b'), formatAmbiguityError('2 and 2')],
      [createEditCall('two', 'one'), 'a: oldText is not in the file. Read the file, and copy the text exactly'],
      [createEditCall('', 'one'), 'a: oldText must not be empty, nor the same as newText'],
    ]) {
      assert.equal(await expectFailure(...call), expectedError);
    }
    assert.match(await expectFailure('write_file', { path: 'a' }), /content/);
    assert.match(await expectFailure('read_file', { path: 'a', limit: -1 }), /limit/);
    assert.deepEqual(readTree(root), files);
  });
}

for (const [format, encodeText] of Object.entries(TEXT_ENCODERS)) {
  test(`a file saved as ${format} is decoded to its text`, async () => {
    const { expectSuccess } = createWorkspaceFixture({ a: encodeText(SAMPLE_TEXT) });
    assert.equal(await expectSuccess('read_file', { path: 'a' }), SAMPLE_TEXT);
  });

  test(`a file saved as ${format} accepts an edit written with \\n, and keeps its format`, async () => {
    const { expectSuccess, resolvePath } = createWorkspaceFixture({ a: encodeText(SAMPLE_TEXT) });
    const oldText = 'nine.\nAda has';
    const newText = 'ten.\nIt is small.\nZoë has';
    assert.equal(
      await expectSuccess(...createEditCall(oldText, newText)),
      '--- a\n+++ a\n@@ -1,5 +1,6 @@\n # Notes\n \n-The café opens at nine.\n-Ada has the key.\n' +
        '+The café opens at ten.\n+It is small.\n+Zoë has the key.\n Last line\n',
    );
    assert.deepEqual(fs.readFileSync(resolvePath('a')), encodeText(SAMPLE_TEXT.replace(oldText, newText)));
  });
}

for (const [description, originalContent, oldText, newText, expectedContent] of [
  ['mixed line endings', 'a\r\nb\nc\r\nd\n', 'a\nb\nc\nd', 'a\nB\nc\nd', 'a\r\nB\nc\r\nd\n'],
  ['mixed line endings between two changes', 'a\r\nb\nc\r\nd\n', 'a\nb\nc\nd', 'A\nb\nc\nD', 'A\r\nb\nc\r\nD\n'],
  ['a missing final line ending', 'a\nb', 'b', 'c', 'a\nc'],
  ['trailing spaces and blank lines', 'a \t\nb\n\n\n', 'b', 'c', 'a \t\nc\n\n\n'],
  ['bytes that are not UTF-8', 'caf\xe9\nb\n\xff', 'b', 'c', 'caf\xe9\nc\n\xff'],
  ['CRLF when oldText has it too', 'a\r\nb\r\n', 'a\r\nb', 'a\r\nx\r\nb', 'a\r\nx\r\nb\r\n'],
  ['CRLF when a line is removed', 'a\r\nb\r\nc\r\n', 'b\n', '', 'a\r\nc\r\n'],
  ['dollar signs in newText', 'a\n', 'a', '$& $1', '$& $1\n'],
]) {
  test(`an edit preserves ${description}`, async () => {
    const { expectSuccess, resolvePath } = createWorkspaceFixture({ a: Buffer.from(originalContent, 'latin1') });
    await expectSuccess(...createEditCall(oldText, newText));
    assert.equal(fs.readFileSync(resolvePath('a'), 'latin1'), expectedContent);
  });
}

test('read_file reports that a file is not UTF-8', async () => {
  const { callTool } = createWorkspaceFixture({ a: Buffer.from(SAMPLE_TEXT, 'latin1') });
  const { content, error } = await callTool('read_file', { path: 'a' });
  assert.match(error ?? content, /UTF-8/);
});

test('the diff of an edit in the middle of a file has absolute line numbers', async () => {
  const { expectSuccess } = createWorkspaceFixture({ a: createNumberedLines(1, 100) });
  assert.equal(
    await expectSuccess(...createEditCall('line 50', 'half')),
    '--- a\n+++ a\n@@ -47,7 +47,7 @@\n line 47\n line 48\n line 49\n-line 50\n+half\n line 51\n line 52\n line 53\n',
  );
});

test('parallel edits of one file all take effect', async () => {
  const { expectSuccess, readFile } = createWorkspaceFixture({ a: createNumberedLines(1, 8) });
  const editCalls = Array.from({ length: 8 }, (_, index) => createEditCall(`line ${index + 1}`, `row ${index + 1}`));
  await Promise.all(editCalls.map((call) => expectSuccess(...call)));
  assert.equal(readFile('a'), createNumberedLines(1, 8).replaceAll('line', 'row'));
});

function getModeAndOwner(path) {
  const { mode, uid, gid } = fs.statSync(path);
  return { mode, uid, gid };
}

for (const call of [createEditCall('old', 'new'), ['write_file', { path: 'a', content: 'new' }]]) {
  test(`${call[0]} replaces a file atomically, keeps its mode and owner, and leaves no temporary file`, async (t) => {
    const { expectSuccess, resolvePath, root } = createWorkspaceFixture({ a: 'old' });
    if (isRoot) fs.chownSync(resolvePath('a'), 1234, 2345);
    fs.chmodSync(resolvePath('a'), 0o751);
    const originalModeAndOwner = getModeAndOwner(resolvePath('a'));
    const originalDescriptor = fs.openSync(resolvePath('a'));
    t.after(() => fs.closeSync(originalDescriptor));
    await expectSuccess(...call);
    assert.equal(fs.readFileSync(originalDescriptor, 'utf8'), 'old');
    assert.deepEqual(readTree(root), { a: 'new' });
    assert.deepEqual(getModeAndOwner(resolvePath('a')), originalModeAndOwner);
  });

  test(`${call[0]} follows a symlink inside the workspace, and keeps the symlink`, async () => {
    const { expectSuccess, root } = createWorkspaceFixture({ a: { link: 'b' }, b: 'old' });
    await expectSuccess(...call);
    assert.deepEqual(readTree(root), { a: { link: 'b' }, b: 'new' });
  });

  test(`${call[0]} refuses a file that is marked read-only`, async () => {
    const { expectFailure, resolvePath, root } = createWorkspaceFixture({ a: 'old' });
    fs.chmodSync(resolvePath('a'), 0o444);
    assert.equal(await expectFailure(...call), 'a: it is marked read-only');
    assert.deepEqual(readTree(root), { a: 'old' });
  });
}

test('a long file is read in pages that give the next offset', async () => {
  const { expectSuccess } = createWorkspaceFixture({ a: createNumberedLines(1, 2500) });
  const formatPageNotice = (firstLine, lastLine) =>
    `\n[The file has 2500 lines. These are lines ${firstLine} to ${lastLine}; go on with offset ${lastLine + 1}.]`;
  assert.equal(
    await expectSuccess('read_file', { path: 'a' }),
    createNumberedLines(1, 2000) + formatPageNotice(1, 2000),
  );
  assert.equal(
    await expectSuccess('read_file', { path: 'a', offset: 7, limit: 2 }),
    createNumberedLines(7, 8) + formatPageNotice(7, 8),
  );
  assert.equal(await expectSuccess('read_file', { path: 'a', offset: 2001 }), createNumberedLines(2001, 2500));
});

test('a long line is truncated at a character boundary, with the remaining byte count', async () => {
  const { expectSuccess } = createWorkspaceFixture({ a: `x${'é'.repeat(30_000)}` });
  assert.equal(
    await expectSuccess('read_file', { path: 'a' }),
    `x${'é'.repeat(23_999)}\n[This line goes on for 12002 more bytes.]`,
  );
});

test('a text file over 32 MiB is read up to that limit, and cannot be edited', async () => {
  const line = `${'x'.repeat(4095)}\n`;
  const { expectSuccess, expectFailure } = createWorkspaceFixture({ a: Buffer.alloc(33 << 20, line) });
  assert.equal(
    await expectSuccess('read_file', { path: 'a', limit: 1 }),
    `${line}\n[The file has 34603008 bytes, and only the 8192 lines in its first 32 MiB can be read. ` +
      'These are lines 1 to 1; go on with offset 2.]',
  );
  assert.equal(
    await expectFailure(...createEditCall('x', 'y')),
    'a: it has 34603008 bytes, and files over 32 MiB cannot be edited',
  );
});

test('a binary file of any size is refused with its byte count', async () => {
  const { expectFailure, expectSuccess, resolvePath } = createWorkspaceFixture({ a: 'x\0y', sparse: '' });
  fs.truncateSync(resolvePath('sparse'), 2 ** 34);
  assert.equal(await expectFailure('read_file', { path: 'a' }), 'a: it is a binary file of 3 bytes');
  assert.equal(await expectFailure(...createEditCall('x', 'z')), 'a: it is a binary file of 3 bytes');
  assert.equal(await expectFailure('read_file', { path: 'sparse' }), `sparse: it is a binary file of ${2 ** 34} bytes`);
  assert.equal(await expectSuccess('find_in_files', { query: 'x' }), 'No line matches.');
});

test('an image is returned as an image', async () => {
  const png = Buffer.from('\x89PNG\r\n\x1a\n\0\0\0\rIHDR', 'latin1');
  const { callTool } = createWorkspaceFixture({ 'a.png': png });
  const { content, images } = await callTool('read_file', { path: 'a.png' });
  assert.equal(content, 'a.png is an image of 16 bytes.');
  assert.deepEqual(images, [`data:image/png;base64,${png.toString('base64')}`]);
});

test('a FIFO with no reader or writer is refused or skipped, without blocking', async () => {
  const { expectFailure, expectSuccess, resolvePath } = createWorkspaceFixture({ b: 'x\n' });
  execFileSync('mkfifo', [resolvePath('a')]);
  for (const call of [
    ['read_file', { path: 'a' }],
    ['write_file', { path: 'a', content: '' }],
    createEditCall('x', 'y'),
  ]) {
    assert.equal(await expectFailure(...call), `a: ${SPECIAL_FILE_ERROR}`);
  }
  assert.equal(await expectSuccess('find_in_files', { query: 'x' }), 'b:1: x');
  assert.equal(await expectSuccess('find_in_files', { query: 'x', path: 'a' }), 'No line matches.');
  assert.ok(fs.statSync(resolvePath('a')).isFIFO());
});

test('a device is refused', async () => {
  const output = await TOOL_CALLERS.executeTool(createWorkspaceFixture().suite, '/dev', 'read_file', { path: 'zero' });
  assert.equal(output.error, `zero: ${SPECIAL_FILE_ERROR}`);
});
