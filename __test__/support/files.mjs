// Fixture paths, temporary directories and text files.
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';

/** Returns the absolute path of `relativePath` in __test__/fixtures. */
export const getFixturePath = (relativePath) => join(import.meta.dirname, '../fixtures', relativePath);

/** Creates an empty directory that is removed when test `t` ends. */
export function createTempDirectory(t) {
  const directory = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'coderun-test-')));
  t.after(() => fs.rmSync(directory, { recursive: true, maxRetries: 5 }));
  return directory;
}

export const readText = (...pathSegments) => fs.readFileSync(join(...pathSegments), 'utf8');

/** Writes `content` to `path`, creating its parent directories. Returns `path`. */
export function writeText(path, content) {
  fs.mkdirSync(dirname(path), { recursive: true });
  fs.writeFileSync(path, content);
  return path;
}
