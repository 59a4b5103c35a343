// File tools preserve a file's encoding, byte order mark and line endings.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import { SAMPLE_TEXT, TEXT_ENCODERS, createWorkspaceFixture } from '../support/workspace.mjs';

/** Returns the bytes whose values are the code points of `byteString`. */
const toBytes = (byteString) => Buffer.from(byteString, 'latin1');

const WINDOWS_1252_BYTES = toBytes('\x93Caf\xe9\x94\r\nPrice: 5 \x80\r\n');
const WINDOWS_1252_NOTICE =
  '\n[The file is not valid UTF-8, so it is shown as Windows-1252. Writes keep that encoding.]';

for (const [format, encodeText] of Object.entries(TEXT_ENCODERS)) {
  test(`write_file preserves the format of a file saved as ${format}`, async () => {
    const { expectSuccess, resolvePath } = createWorkspaceFixture({ a: encodeText(SAMPLE_TEXT) });
    const content = `${SAMPLE_TEXT}\n日本語 😀\n`;
    const expectedBytes = encodeText(content);
    assert.equal(
      await expectSuccess('write_file', { path: 'a', content }),
      `Wrote ${expectedBytes.length} bytes to a.`,
    );
    assert.deepEqual(fs.readFileSync(resolvePath('a')), expectedBytes);
    assert.equal(await expectSuccess('read_file', { path: 'a' }), content);
    assert.equal(await expectSuccess('find_in_files', { query: '😀' }), 'a:7: 日本語 😀');
  });
}

for (const [description, originalBytes, content, expectedBytes] of [
  ['each line ending of a file that mixes them', 'a\r\nb\nc\r\n', 'a\nb\nnew\nc\n', 'a\r\nb\nnew\r\nc\r\n'],
  ['LF for new lines if most lines end in LF', 'a\nb\r\nc\n', 'a\nb\nnew\nc\n', 'a\nb\r\nnew\nc\n'],
  ["the content's line endings if it contains CR", 'a\r\nb\r\n', 'a\r\nb\n', 'a\r\nb\n'],
  ['CRLF content in an LF file', 'a\n', 'a\r\n', 'a\r\n'],
  ['no final line ending if the content has none', 'a\r\nb\r\n', 'a\nb', 'a\r\nb'],
  ['one BOM if the file and the content both have one', '\xef\xbb\xbfa\n', '\uFEFFb\n', '\xef\xbb\xbfb\n'],
  ["the content's BOM if the file has none", 'a\n', '\uFEFFb\n', '\xef\xbb\xbfb\n'],
  ['UTF-16 to a file that contains only a UTF-16 BOM', '\xff\xfe', 'a\n', '\xff\xfea\0\n\0'],
  ['UTF-8 to an ASCII file', 'a\r\n', 'é\n', '\xc3\xa9\r\n'],
  ['UTF-8 to a UTF-8 file that has an invalid byte', '\xc3\xa9\xff\n', 'é\n', '\xc3\xa9\n'],
  ['UTF-8 with LF over a binary file', '\0\xff\r\n', 'é\n', '\xc3\xa9\n'],
  ['Windows-1252 to a Windows-1252 file', 'caf\xe9\r\n', '“Zoë” €\n', '\x93Zo\xeb\x94 \x80\r\n'],
]) {
  test(`write_file writes ${description}`, async () => {
    const { expectSuccess, resolvePath } = createWorkspaceFixture({ a: toBytes(originalBytes) });
    await expectSuccess('write_file', { path: 'a', content });
    assert.equal(fs.readFileSync(resolvePath('a'), 'latin1'), expectedBytes);
  });
}

test('read_file decodes a Windows-1252 file, and names the encoding', async () => {
  const { expectSuccess } = createWorkspaceFixture({ a: WINDOWS_1252_BYTES });
  assert.equal(await expectSuccess('read_file', { path: 'a' }), `“Café”\nPrice: 5 €\n${WINDOWS_1252_NOTICE}`);
});

for (const [args, expectedLines] of [
  [{ query: 'Café' }, ['legacy:1: “Café”', 'utf8:1: “Café”']],
  [{ query: '5 €' }, ['legacy:2: Price: 5 €', 'utf8:2: Price: 5 €']],
  [{ query: 'Price' }, ['legacy:2: Price: 5 €', 'utf8:2: Price: 5 €']],
  [{ query: 'café', ignoreCase: true }, ['legacy:1: “Café”', 'utf8:1: “Café”']],
  [{ query: 'CAFÉ', ignoreCase: true }, ['legacy:1: “Café”', 'utf8:1: “Café”']],
  [{ query: 'Cafè' }, ['No line matches.']],
]) {
  test(`find_in_files treats Windows-1252 and UTF-8 files alike for ${JSON.stringify(args)}`, async () => {
    const { expectSuccess } = createWorkspaceFixture({ legacy: WINDOWS_1252_BYTES, utf8: '“Café”\nPrice: 5 €\n' });
    assert.equal(await expectSuccess('find_in_files', args), expectedLines.join('\n'));
  });
}

test('edit_file matches and writes non-ASCII text in a Windows-1252 file', async () => {
  const { expectSuccess, resolvePath } = createWorkspaceFixture({ a: WINDOWS_1252_BYTES });
  const diff = await expectSuccess('edit_file', { path: 'a', oldText: 'Café”\n', newText: 'Thé”\nŒuf\n' });
  assert.equal(diff, '--- a\n+++ a\n@@ -1,2 +1,3 @@\n-“Café”\n+“Thé”\n+Œuf\n Price: 5 €\n');
  assert.deepEqual(fs.readFileSync(resolvePath('a')), toBytes('\x93Th\xe9\x94\r\n\x8cuf\r\nPrice: 5 \x80\r\n'));
});

test('edit_file preserves every non-ASCII byte of a file in another legacy encoding', async () => {
  const highBytes = Buffer.from(Array.from({ length: 128 }, (_, index) => 128 + index));
  const { expectSuccess, resolvePath } = createWorkspaceFixture({ a: Buffer.concat([highBytes, toBytes('\nold\n')]) });
  await expectSuccess('edit_file', { path: 'a', oldText: 'old', newText: 'new' });
  assert.deepEqual(fs.readFileSync(resolvePath('a')), Buffer.concat([highBytes, toBytes('\nnew\n')]));
});

for (const [name, args] of Object.entries({
  write_file: { content: '→\n' },
  edit_file: { oldText: '€', newText: '₹' },
})) {
  test(`${name} refuses a character that Windows-1252 lacks, and leaves the file unchanged`, async () => {
    const { expectFailure, resolvePath } = createWorkspaceFixture({ a: WINDOWS_1252_BYTES });
    assert.match(await expectFailure(name, { path: 'a', ...args }), /^a: .*characters that Windows-1252 lacks/);
    assert.deepEqual(fs.readFileSync(resolvePath('a')), WINDOWS_1252_BYTES);
  });
}
