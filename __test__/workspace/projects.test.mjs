// Common development commands in the default sandbox, with the workspace inside the home directory.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { rerunAsUnprivilegedUser } from '../support/users.mjs';
import {
  commitAllFiles,
  configureRustToolchain,
  createWorkspaceFixture,
  home,
  runGit,
  writeTree,
} from '../support/workspace.mjs';

configureRustToolchain();
rerunAsUnprivilegedUser(import.meta.url);

writeTree(home, { '.gitconfig': '[user]\nname = Ada\nemail = ada@example.com\n', '.npmrc': 'fund=false\n' });

const createProjectFixture = (files) => createWorkspaceFixture(files, { parentDirectory: home, caller: 'an agent' });

test('git status, diff and log work, and git commit fails', async () => {
  const { expectSuccess, runShell, root } = createProjectFixture({
    a: 'old\n',
    '.gitignore': '.env\n',
    '.env': 'secret',
  });
  commitAllFiles(root);
  writeTree(root, { a: 'newer\n', b: '' });
  const command = 'git status --short && git diff --numstat && git log --format=%s';
  assert.equal(await expectSuccess('execute_command', { command }), ' M a\n?? b\n1\t1\ta\nFirst\n');
  const commitOutput = await runShell('git -c user.name=A -c user.email=a@example.com commit -am Second');
  assert.match(commitOutput.content, /index\.lock/);
});

test('git status works in a linked worktree', async () => {
  const mainWorktree = createProjectFixture({ a: '' });
  const linkedWorktree = createProjectFixture();
  commitAllFiles(mainWorktree.root);
  runGit(mainWorktree.root, 'worktree', 'add', '-q', linkedWorktree.root);
  writeTree(linkedWorktree.root, { b: '' });
  assert.equal(await linkedWorktree.expectSuccess('execute_command', { command: 'git status --short' }), '?? b\n');
});

test('allowGitWrites allows a commit in a linked worktree', async () => {
  const mainWorktree = createWorkspaceFixture({ a: 'old' });
  const linkedWorktree = createWorkspaceFixture({}, { allowGitWrites: true });
  commitAllFiles(mainWorktree.root);
  runGit(mainWorktree.root, 'worktree', 'add', '-q', linkedWorktree.root);
  await linkedWorktree.expectShellSuccess('printf new >a && git commit -qam Second');
  assert.equal(runGit(linkedWorktree.root, 'show', 'HEAD:a'), 'new');
});

test('npm test works, with a test that listens on loopback', async () => {
  const { expectSuccess } = createProjectFixture({
    'package.json': JSON.stringify({ scripts: { test: 'node --test --test-reporter=tap' } }),
    'a.test.mjs': `import { once } from 'node:events';
      import { connect, createServer } from 'node:net';
      import { test } from 'node:test';
      test('serves', async () => {
        const server = createServer((socket) => socket.end('hello'));
        await once(server.listen(0, '127.0.0.1'), 'listening');
        await once(connect(server.address().port, '127.0.0.1'), 'data');
        server.close();
      });`,
  });
  assert.match(await expectSuccess('execute_command', { command: 'npm test' }), /^# pass 1\n# fail 0$/m);
});

test('cargo test --offline works', async () => {
  const { expectSuccess } = createProjectFixture({
    'Cargo.toml': '[package]\nname = "tiny"\nversion = "0.1.0"\nedition = "2021"\n\n[workspace]\n',
    'src/lib.rs': '#[test]\nfn adds() {\n    assert_eq!(1 + 1, 2);\n}\n',
  });
  assert.match(await expectSuccess('execute_command', { command: 'cargo test --offline' }), /^test adds \.\.\. ok$/m);
});
