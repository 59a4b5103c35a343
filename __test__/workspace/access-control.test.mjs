import assert from 'node:assert/strict';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { ConfigError } from 'coderun-agent';
import { workspaceTools } from 'coderun-agent/tools';
import { rerunAsUnprivilegedUser } from '../support/users.mjs';
import {
  TOOL_CALLERS,
  createDirectory,
  createWorkspaceFixture,
  home,
  readTree,
  writeTree,
} from '../support/workspace.mjs';

rerunAsUnprivilegedUser(import.meta.url);

const READ_TOOL_ARGS = {
  read_file: {},
  list_directory: {},
  search_files: { pattern: '*' },
  find_in_files: { query: 'old' },
};
const WRITE_TOOL_ARGS = {
  write_file: { content: 'new' },
  edit_file: { oldText: 'old', newText: 'new' },
  create_folder: {},
};
const DELETE_TOOL_ARGS = { delete_file: {}, delete_folder: {} };
const ALL_TOOL_ARGS = { ...READ_TOOL_ARGS, ...WRITE_TOOL_ARGS, ...DELETE_TOOL_ARGS };

/** Asserts that each tool in `argsByTool` fails with `reason` for each of `paths`, and that no file changes. */
async function assertRefused({ expectFailure, parent }, argsByTool, paths, reason) {
  const originalTree = readTree(parent);
  for (const path of paths) {
    for (const [name, args] of Object.entries(argsByTool)) {
      assert.equal(await expectFailure(name, { path, ...args }), `${path}: ${reason}`, name);
    }
  }
  assert.deepEqual(readTree(parent), originalTree);
}

for (const [description, directory] of Object.entries({
  'the root directory': '/',
  'the home directory': home,
  'an ancestor of the home directory': dirname(home),
  'a symlink to the home directory': join(writeTree(createDirectory(), { link: { link: home } }), 'link'),
})) {
  test(`${description} is refused as a workspace`, async () => {
    const expectedMessage =
      `The workspace ${directory} cannot be used: it is the root, or is or holds the home folder. ` +
      "Set `workspace` to a project's folder.";
    assert.throws(
      () => workspaceTools({ workspace: directory }),
      (error) => error instanceof ConfigError && error.message === expectedMessage,
    );
    for (const callTool of Object.values(TOOL_CALLERS)) {
      const output = await callTool(workspaceTools(), directory, 'list_directory', {});
      assert.equal(output.error, expectedMessage);
    }
  });
}

for (const caller of Object.keys(TOOL_CALLERS)) {
  test(`file tools refuse .., absolute paths and symlinks that resolve outside the workspace, through ${caller}`, async () => {
    const fixture = createWorkspaceFixture(
      { sub: null, out: { link: '../other' }, file: { link: '../other/a' } },
      { caller },
    );
    writeTree(fixture.parent, { 'other/a': 'old', 'project-2/a': 'old' });
    const paths = ['..', '../other/a', 'sub/../../other/a', '../project-2/a', '../other/new', 'out/a', 'out/new/a'];
    await assertRefused(
      fixture,
      ALL_TOOL_ARGS,
      [...paths, join(fixture.parent, 'other/a')],
      'it is outside the workspace',
    );
    await assertRefused(
      fixture,
      { ...READ_TOOL_ARGS, ...WRITE_TOOL_ARGS },
      ['out', 'file'],
      'it is outside the workspace',
    );
    assert.equal(await fixture.expectSuccess('find_in_files', { query: 'old' }), 'No line matches.');
    assert.equal(await fixture.expectSuccess('search_files', { pattern: '**' }), 'No file matches.');
  });

  test(`.git can be read but not changed, through ${caller}`, async () => {
    const files = { '.git/config': 'old', 'lib/.git/config': 'old', alias: { link: '.git' } };
    const fixture = createWorkspaceFixture(files, { caller });
    const paths = ['.git', '.git/config', '.git/hooks/new', 'lib/.git/config', 'alias/config', 'new/.git', '.GIT/a'];
    await assertRefused(fixture, { ...WRITE_TOOL_ARGS, ...DELETE_TOOL_ARGS }, paths, '.git is read-only');
    await assertRefused(fixture, { delete_folder: {} }, ['lib'], 'it holds lib/.git, which is protected');
    assert.equal(await fixture.expectSuccess('read_file', { path: '.git/config' }), 'old');
    await fixture.expectSuccess('write_file', { path: '.gitignore', content: '' });
  });

  test(`file tools cannot access .env files, through ${caller}`, async () => {
    const envFiles = { '.env': 'old', '.env.local': 'old', 'app/.env.production': 'old' };
    const fixture = createWorkspaceFixture({ ...envFiles, '.env.example': 'old', alias: { link: '.env' } }, { caller });
    const reason = 'it may hold secrets, and is out of reach';
    await assertRefused(fixture, ALL_TOOL_ARGS, [...Object.keys(envFiles), '.env.new', 'app/../.env'], reason);
    await assertRefused(fixture, { ...READ_TOOL_ARGS, ...WRITE_TOOL_ARGS }, ['alias'], reason);
    await assertRefused(fixture, { delete_folder: {} }, ['app'], 'it holds app/.env.production, which is protected');
    assert.equal(await fixture.expectSuccess('list_directory', {}), '.env.example\nalias\napp/');
    assert.equal(await fixture.expectSuccess('search_files', { pattern: 'env' }), '.env.example');
    assert.equal(await fixture.expectSuccess('find_in_files', { query: 'old' }), '.env.example:1: old');
  });
}

test('writing through a dangling or circular symlink is refused', async () => {
  const fixture = createWorkspaceFixture({ dangling: { link: '../new' }, loop: { link: 'loop' } });
  await assertRefused(fixture, WRITE_TOOL_ARGS, ['dangling', 'dangling/a', 'loop'], 'it is a link that leads nowhere');
});

test('deleting a symlink, or a directory that contains one, preserves its target', async () => {
  const { expectSuccess, parent } = createWorkspaceFixture({
    out: { link: '../other' },
    'sub/out': { link: '../../other' },
  });
  writeTree(parent, { 'other/a': 'old' });
  await expectSuccess('delete_file', { path: 'out' });
  await expectSuccess('delete_folder', { path: 'sub' });
  assert.deepEqual(readTree(parent), { other: null, 'other/a': 'old', project: null });
});

test('an absolute path, .. and a symlink are accepted if they resolve inside the workspace', async () => {
  const { expectSuccess, root, resolvePath } = createWorkspaceFixture({ a: 'old', sub: null });
  writeTree(root, { absolute: { link: resolvePath('a') } });
  for (const path of [resolvePath('a'), 'sub/../a', 'absolute']) {
    assert.equal(await expectSuccess('read_file', { path }), 'old');
  }
});

test('a directory named .env, such as a virtual environment, is accessible', async () => {
  const { expectSuccess } = createWorkspaceFixture({ '.env/bin/activate': 'old' });
  assert.equal(await expectSuccess('list_directory', { path: '.env' }), 'bin/');
  assert.equal(await expectSuccess('execute_command', { command: 'cat .env/bin/activate' }), 'old');
});

test('the target of a .env symlink is protected like .env', async () => {
  const { callTool, runShell } = createWorkspaceFixture({
    '.env': { link: 'config/local' },
    'config/local': 'KEY=s3cret',
  });
  assert.doesNotMatch((await runShell('cat .env config/local')).content, /s3cret/);
  assert.doesNotMatch((await callTool('read_file', { path: 'config/local' })).content, /s3cret/);
  assert.doesNotMatch((await callTool('find_in_files', { query: 'KEY' })).content, /s3cret/);
});

test('allowGitWrites and allowEnvFiles each disable only their own protection, for commands too', async () => {
  for (const [allowGitWrites, allowEnvFiles] of [
    [true, false],
    [false, true],
  ]) {
    const { callTool, runShell } = createWorkspaceFixture(
      { '.git/config': '', '.env': 's3cret' },
      { allowGitWrites, allowEnvFiles },
    );
    assert.equal((await callTool('write_file', { path: '.git/a', content: '' })).success, allowGitWrites);
    assert.equal((await runShell('touch .git/b')).success, allowGitWrites);
    assert.equal((await callTool('read_file', { path: '.env' })).success, allowEnvFiles);
    assert.equal((await runShell('cat .env')).content, allowEnvFiles ? 's3cret' : 'cat: .env: Permission denied\n');
  }
});
