// Commands can read the .env files that git tracks, and cannot open any others.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { test } from 'node:test';
import { readText } from '../support/files.mjs';
import { rerunAsUnprivilegedUser } from '../support/users.mjs';
import {
  commitAllFiles,
  createDirectory,
  createWorkspaceFixture,
  home,
  readTree,
  runGit,
  writeTree,
} from '../support/workspace.mjs';

rerunAsUnprivilegedUser(import.meta.url);

writeTree(home, { '.gitconfig': '[user]\nname = Ada\nemail = ada@example.com\n' });

const SECRET = 'TOKEN=secret\n';
const TRACKED_ENV_FILES = { '.env': 'PORT=1\n', 'app/.env.production': 'PORT=2\n', '[id]/né w.env': 'PORT=3\n' };
const TRACKED_FILES = { ...TRACKED_ENV_FILES, '.gitignore': '.env.local\n', 'main.js': 'old\n' };

async function assertMasked({ runShell }, path) {
  const { success, content } = await runShell(`cat ${path}`);
  assert.deepEqual({ success, content }, { success: false, content: `cat: ${path}: Permission denied\n` });
}

function createRepository(files) {
  const directory = writeTree(createDirectory(), files);
  commitAllFiles(directory);
  return directory;
}

/** Each function commits `TRACKED_FILES`. It returns the fixture, and their directory relative to the workspace. */
const REPOSITORY_LAYOUTS = {
  'a repository'(options) {
    const fixture = createWorkspaceFixture(TRACKED_FILES, options);
    commitAllFiles(fixture.root);
    return { fixture, directory: '.' };
  },
  'a subdirectory of a repository'(options) {
    const repository = createDirectory();
    const sandbox = options.allowGitWrites ? { allowWrite: [repository] } : { allowRead: [repository] };
    const fixture = createWorkspaceFixture(TRACKED_FILES, { ...options, sandbox, parentDirectory: repository });
    commitAllFiles(repository);
    return { fixture, directory: '.' };
  },
  'a linked worktree'(options) {
    const repository = createRepository(TRACKED_FILES);
    const sandbox = options.allowGitWrites ? { allowWrite: [join(repository, '.git')] } : true;
    const fixture = createWorkspaceFixture({}, { ...options, sandbox });
    runGit(repository, 'worktree', 'add', '-q', fixture.root);
    return { fixture, directory: '.' };
  },
  'a linked worktree inside the workspace'(options) {
    const fixture = createWorkspaceFixture(TRACKED_FILES, options);
    commitAllFiles(fixture.root);
    runGit(fixture.root, 'worktree', 'add', '-q', 'worktrees/feature');
    return { fixture, directory: 'worktrees/feature' };
  },
  'a nested repository'(options) {
    const fixture = createWorkspaceFixture({ '.gitignore': 'vendor\n' }, options);
    commitAllFiles(fixture.root);
    commitAllFiles(writeTree(fixture.resolvePath('vendor/library'), TRACKED_FILES));
    return { fixture, directory: 'vendor/library' };
  },
  'a submodule'(options) {
    const fixture = createWorkspaceFixture({ a: '' }, options);
    commitAllFiles(fixture.root);
    const submoduleArgs = ['submodule', 'add', '-q', createRepository(TRACKED_FILES), 'library'];
    runGit(fixture.root, '-c', 'protocol.file.allow=always', ...submoduleArgs);
    return { fixture, directory: 'library' };
  },
};

for (const [layout, createLayout] of Object.entries(REPOSITORY_LAYOUTS)) {
  test(`in ${layout}, git status and git diff report no change to tracked .env files`, async () => {
    const { fixture, directory } = createLayout({});
    writeTree(fixture.resolvePath(directory), { 'main.js': 'new\n', '.env.local': SECRET });
    const command = `cd ${directory} && git status --short && git diff --relative --numstat && cat .env`;
    assert.equal(await fixture.expectShellSuccess(command), ' M main.js\n1\t1\tmain.js\nPORT=1\n');
    await assertMasked(fixture, `${directory}/.env.local`);
  });

  test(`in ${layout}, git stash and git commit -a preserve tracked .env files`, async () => {
    const { fixture, directory } = createLayout({ allowGitWrites: true });
    const checkout = writeTree(fixture.resolvePath(directory), { 'main.js': 'new\n', '.env.local': SECRET });
    const stashCommand = `cd ${directory} && git stash -q && cat main.js && git stash pop -q`;
    assert.equal(await fixture.expectShellSuccess(stashCommand), 'old\n');
    await fixture.expectShellSuccess(`cd ${directory} && git commit -qam Second`);
    assert.equal(runGit(checkout, 'diff', '--relative', '--name-only', 'HEAD~'), 'main.js\n');
    for (const [path, content] of Object.entries(TRACKED_ENV_FILES)) {
      assert.equal(runGit(checkout, 'show', `HEAD:./${path}`), content);
      assert.equal(readText(checkout, path), content);
    }
    assert.equal(readText(checkout, '.env.local'), SECRET);
  });
}

test('an uncommitted change to a tracked .env file survives git stash, and is committed by git commit -a', async () => {
  const { root, expectShellSuccess } = createWorkspaceFixture(TRACKED_FILES, { allowGitWrites: true });
  commitAllFiles(root);
  writeTree(root, { '.env': 'PORT=8080\n' });
  const command = 'git stash -q && cat .env && git stash pop -q && git commit -qam Second';
  assert.equal(await expectShellSuccess(command), 'PORT=1\n');
  assert.equal(runGit(root, 'show', 'HEAD:.env'), 'PORT=8080\n');
});

test('file tools refuse a tracked .env file', async () => {
  const { root, expectFailure, expectSuccess } = createWorkspaceFixture(TRACKED_FILES);
  commitAllFiles(root);
  const expectedError = '.env: it may hold secrets, and is out of reach';
  assert.equal(await expectFailure('read_file', { path: '.env' }), expectedError);
  assert.equal(await expectFailure('write_file', { path: '.env', content: '' }), expectedError);
  assert.equal(await expectSuccess('find_in_files', { query: 'PORT' }), 'No line matches.');
});

test('no tracked .env file is masked in a repository that has 300 of them', async () => {
  const entries = Array.from({ length: 300 }, (_, index) => [`services/${index}.env`, 'x']);
  const { root, expectShellSuccess } = createWorkspaceFixture(Object.fromEntries(entries));
  commitAllFiles(root);
  assert.equal(await expectShellSuccess('cat services/*'), 'x'.repeat(300));
});

test('an untracked file is masked even if a tracked .env symlink points to it', async () => {
  const fixture = createWorkspaceFixture({ '.env': { link: '.env.local' } });
  commitAllFiles(fixture.root);
  writeTree(fixture.root, { '.env.local': SECRET });
  await assertMasked(fixture, '.env.local');
  await assertMasked(fixture, '.env');
});

test('a tracked .env file is readable even if an untracked .env symlink points to it', async () => {
  const { root, expectShellSuccess } = createWorkspaceFixture({ '.env.development': 'PORT=1\n', '.gitignore': '.env' });
  commitAllFiles(root);
  writeTree(root, { '.env': { link: '.env.development' } });
  assert.equal(await expectShellSuccess('git status --short && cat .env.development'), 'PORT=1\n');
});

test('a .env file is masked once the user removes it from the index', async () => {
  const fixture = createWorkspaceFixture(TRACKED_FILES);
  commitAllFiles(fixture.root);
  assert.equal(await fixture.expectShellSuccess('cat .env'), 'PORT=1\n');
  runGit(fixture.root, 'rm', '-q', '--cached', '.env');
  await assertMasked(fixture, '.env');
});

test('a masked file stays masked after the user commits it, and git commit -a does not change it', async () => {
  const fixture = createWorkspaceFixture({ '.env': SECRET, 'main.js': 'old\n' }, { allowGitWrites: true });
  await assertMasked(fixture, '.env');
  commitAllFiles(fixture.root);
  await assertMasked(fixture, '.env');
  await fixture.runShell('echo new >main.js; git commit -qam Second');
  assert.equal(runGit(fixture.root, 'show', 'HEAD:.env'), SECRET);
  assert.equal(fixture.readFile('.env'), SECRET);
});

for (const [command, expectedFiles] of [
  ['cat app/.env', {}],
  ['cp app/.env backup/', {}],
  ['cp -r app/. backup', { 'main.js': 'code' }],
  ['cp -a app/. backup', { 'main.js': 'code' }],
]) {
  test(`"${command}" reports an untracked .env file as unreadable, and creates no copy of it`, async () => {
    const fixture = createWorkspaceFixture({ 'app/main.js': 'code', backup: null });
    commitAllFiles(fixture.root);
    writeTree(fixture.root, { 'app/.env': SECRET });
    const { success, content } = await fixture.runShell(command);
    assert.deepEqual(readTree(fixture.resolvePath('backup')), expectedFiles);
    assert.match(content, /\.env.*Permission denied/);
    assert.equal(success, false);
    assert.equal(fixture.readFile('app/.env'), SECRET);
  });
}

test('tar archives a masked file as a device, not as an empty file', async () => {
  const { expectShellSuccess, resolvePath } = createWorkspaceFixture({ 'app/main.js': 'code', 'app/.env': SECRET });
  await expectShellSuccess('tar -cf app.tar app');
  assert.match(execFileSync('tar', ['-tvf', resolvePath('app.tar')], { encoding: 'utf8' }), /^c.* app\/\.env$/m);
});

for (const [destination, command] of [
  ['node_modules/app', 'mkdir node_modules && mv app node_modules/app'],
  ['other/.git', 'mkdir other && mv app other/.git'],
  [
    'server',
    `mv app server && cd server && git init -q && git update-index --add --cacheinfo 100644,${'1'.repeat(40)},.env`,
  ],
]) {
  test(`an untracked .env file stays masked after "${command}"`, async () => {
    const fixture = createWorkspaceFixture({ 'app/.env': SECRET });
    await fixture.expectShellSuccess(command);
    await assertMasked(fixture, `${destination}/.env`);
    await assertMasked(fixture, `${destination}/.env`);
  });
}

for (const command of ['git add -A && git commit -qm Second', 'git stash -u', 'git clean -fdx']) {
  test(`"${command}" neither stores nor removes an untracked .env file`, async () => {
    const fixture = createWorkspaceFixture({ 'main.js': 'old\n' }, { allowGitWrites: true });
    commitAllFiles(fixture.root);
    writeTree(fixture.root, { '.env': SECRET, 'main.js': 'new\n' });
    await fixture.runShell(command);
    assert.equal(runGit(fixture.root, 'log', '--all', '--format=%s', '--', '.env'), '');
    assert.equal(fixture.readFile('.env'), SECRET);
  });
}

test('an untracked .env file keeps its content and stays masked when its directory is renamed', async () => {
  const fixture = createWorkspaceFixture({ 'app/.env': SECRET });
  await fixture.expectShellSuccess('mv app server');
  await assertMasked(fixture, 'server/.env');
  assert.equal(fixture.readFile('server/.env'), SECRET);
});

for (const option of ['allowRead', 'allowWrite']) {
  for (const allowedName of ['directory', 'symlink']) {
    test(`untracked .env files are masked under an ${option} ${allowedName}`, async () => {
      const parent = writeTree(createDirectory(), {
        'directory/.env': SECRET,
        'directory/app/.env.local': SECRET,
        'directory/.env.example': 'sample',
        symlink: { link: 'directory' },
      });
      const originalTree = readTree(parent);
      const allowedPath = join(parent, allowedName);
      const fixture = createWorkspaceFixture({}, { sandbox: { [option]: [allowedPath] } });
      assert.equal(await fixture.expectShellSuccess(`cat ${allowedPath}/.env.example`), 'sample');
      await assertMasked(fixture, `${allowedPath}/.env`);
      await assertMasked(fixture, `${allowedPath}/app/.env.local`);
      await fixture.runShell(`echo >${allowedPath}/.env; rm -f ${allowedPath}/app/.env.local`);
      assert.deepEqual(readTree(parent), originalTree);
    });
  }

  test(`with ${option} of a monorepo, only its untracked .env files are masked`, async () => {
    const repository = createRepository({ '.env.test': 'PORT=1\n' });
    writeTree(repository, { '.env': SECRET });
    const fixture = createWorkspaceFixture({}, { parentDirectory: repository, sandbox: { [option]: [repository] } });
    assert.equal(await fixture.expectShellSuccess('cat ../../.env.test'), 'PORT=1\n');
    await assertMasked(fixture, '../../.env');
  });

  test(`allowEnvFiles unmasks the .env files in an ${option} directory`, async () => {
    const directory = writeTree(createDirectory(), { '.env': SECRET });
    const fixture = createWorkspaceFixture({}, { allowEnvFiles: true, sandbox: { [option]: [directory] } });
    assert.equal(await fixture.expectShellSuccess(`cat ${directory}/.env`), SECRET);
  });
}

test('.git is read-only and an untracked .env file is masked in a workspace that is given as a symlink', async () => {
  const parent = writeTree(createDirectory(), {
    'project/.env': SECRET,
    'project/.git': null,
    symlink: { link: 'project' },
  });
  const fixture = createWorkspaceFixture({}, { workspace: join(parent, 'symlink') });
  await assertMasked(fixture, '.env');
  assert.equal((await fixture.runShell('touch .git/new')).success, false);
});

test('allowRead of a .env file outside the workspace grants that file', async () => {
  const path = join(writeTree(createDirectory(), { '.env': SECRET }), '.env');
  const { expectShellSuccess } = createWorkspaceFixture({}, { sandbox: { allowRead: [path] } });
  assert.equal(await expectShellSuccess(`cat ${path}`), SECRET);
});

test('allowRead of a .env file and of its directory grants that file, and no other .env file', async () => {
  const directory = writeTree(createDirectory(), { '.env.test': 'PORT=1\n', '.env': SECRET });
  const fixture = createWorkspaceFixture({}, { sandbox: { allowRead: [directory, join(directory, '.env.test')] } });
  await assertMasked(fixture, `${directory}/.env`);
  assert.equal(await fixture.expectShellSuccess(`cat ${directory}/.env.test`), 'PORT=1\n');
});

test('allowRead of a .env file in the workspace grants that file, and no other .env file', async () => {
  const workspace = writeTree(createDirectory(), { '.env.test': 'PORT=1\n', '.env': SECRET });
  const fixture = createWorkspaceFixture({}, { workspace, sandbox: { allowRead: [join(workspace, '.env.test')] } });
  await assertMasked(fixture, '.env');
  assert.equal(await fixture.expectShellSuccess('cat .env.test'), 'PORT=1\n');
});
