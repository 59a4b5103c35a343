// Sandboxed commands get the user's git, npm and pip settings, without credentials. No command here sends a request.
import assert from 'node:assert/strict';
import { execSync } from 'node:child_process';
import { join } from 'node:path';
import { test } from 'node:test';
import {
  TEXT_ENCODERS,
  createDirectory,
  createWorkspaceFixture,
  runGit,
  setEnvironmentVariables,
  writeTree,
} from '../support/workspace.mjs';

// These variables would override the settings files that the tests create.
for (const name of Object.keys(process.env)) {
  if (/^(npm_config_|pip_|git_|xdg_config_home$)/i.test(name)) delete process.env[name];
}

const GIT_IDENTITY = '[user]\n\tname = Zoë Ada\n\temail = ada@example.com\n';
const INDEX_URL = 'http://127.0.0.1:9/index/';
const SECOND_INDEX_URL = 'http://127.0.0.1:9/second/';
const NPM_SETTINGS = `registry=${INDEX_URL}\nignore-scripts=true\n`;
const PIP_SETTINGS = `[global]\nindex-url = ${INDEX_URL}\n`;
const encodeCrlfWithBom = TEXT_ENCODERS['CRLF with a BOM'];

/**
 * Creates a HOME that contains `files`, and a repository in it as the workspace. A leading `~` in `variables` and
 * `allowRead` expands to that HOME.
 */
function createSettingsFixture(t, { files = {}, variables = {}, allowRead = [] }) {
  const homeDirectory = writeTree(createDirectory(), { work: null, ...files });
  const expandHome = (value) => value.replace(/^~/, homeDirectory);
  const expandedEntries = Object.entries(variables).map(([name, value]) => [name, expandHome(value)]);
  setEnvironmentVariables(t, { HOME: homeDirectory, ...Object.fromEntries(expandedEntries) });
  const sandbox = { allowRead: allowRead.map(expandHome) };
  const fixture = createWorkspaceFixture(
    {},
    { parentDirectory: join(homeDirectory, 'work'), allowGitWrites: true, sandbox },
  );
  runGit(fixture.root, 'init', '-q');
  return fixture;
}

/** Asserts that `command` prints `expectedOutput` outside the sandbox, which validates the fixture, and inside it. */
async function assertSameOutputInSandbox({ root, expectShellSuccess }, command, expectedOutput) {
  const hostOutput = execSync(command, { cwd: root, encoding: 'utf8', stdio: 'pipe' });
  assert.equal(hostOutput, expectedOutput, `Outside the sandbox, the command printed: ${hostOutput}`);
  assert.equal(await expectShellSuccess(command), expectedOutput);
}

/** Returns a command that prints the value of pip's setting `key`. */
function createPipLookupCommand(key) {
  return `python3 -m pip config list | sed -n "s/^${key}='\\(.*\\)'$/\\1/p"`;
}

for (const [source, settings] of Object.entries({
  '~/.gitconfig': { files: { '.gitconfig': GIT_IDENTITY } },
  'a file with CRLF and a BOM': { files: { '.gitconfig': encodeCrlfWithBom(GIT_IDENTITY) } },
  'a symlinked file': { files: { '.gitconfig': { link: 'dotfiles/git' }, 'dotfiles/git': GIT_IDENTITY } },
  '~/.config/git/config': { files: { '.config/git/config': GIT_IDENTITY } },
  XDG_CONFIG_HOME: { files: { 'xdg/git/config': GIT_IDENTITY }, variables: { XDG_CONFIG_HOME: '~/xdg' } },
  GIT_CONFIG_GLOBAL: { files: { custom: GIT_IDENTITY }, variables: { GIT_CONFIG_GLOBAL: '~/custom' } },
  'an include': { files: { '.gitconfig': '[include]\npath = identity\n', identity: GIT_IDENTITY } },
  'a conditional include': {
    files: {
      '.gitconfig': '[user]\nname = Other\n[includeIf "gitdir:~/work/"]\npath = ~/identity\n',
      identity: GIT_IDENTITY,
    },
  },
  '~/.gitconfig when allowRead names only ~/.config': {
    files: { '.gitconfig': GIT_IDENTITY, '.config/git/config': '[pull]\nrebase = true\n' },
    allowRead: ['~/.config'],
  },
})) {
  test(`git commits with the identity from ${source}`, async (t) => {
    const command = 'git commit -q --allow-empty -m First && git log -1 --format="%an <%ae>"';
    await assertSameOutputInSandbox(createSettingsFixture(t, settings), command, 'Zoë Ada <ada@example.com>\n');
  });
}

test('git settings keep quotes, backslashes, comment characters and implicit booleans', async (t) => {
  const files = { '.gitconfig': '[user]\nname = "A \\"B\\" \\\\ #1; C"\n[pull]\nrebase\n' };
  const command = 'git config user.name && git config --bool pull.rebase';
  await assertSameOutputInSandbox(createSettingsFixture(t, { files }), command, 'A "B" \\ #1; C\ntrue\n');
});

for (const [source, settings] of Object.entries({
  'core.excludesFile': { files: { '.gitconfig': '[core]\nexcludesFile = ~/ignore\n', ignore: '*.log\n' } },
  '~/.config/git/ignore': { files: { '.config/git/ignore': '*.log\n' } },
  'a file with CRLF and a BOM': { files: { '.config/git/ignore': encodeCrlfWithBom('*.log\n') } },
  XDG_CONFIG_HOME: { files: { 'xdg/git/ignore': '*.log\n' }, variables: { XDG_CONFIG_HOME: '~/xdg' } },
  '~/.config/git/ignore when allowRead names only ~/.gitconfig': {
    files: { '.gitconfig': GIT_IDENTITY, '.config/git/ignore': '*.log\n' },
    allowRead: ['~/.gitconfig'],
  },
})) {
  test(`git applies the global ignore patterns from ${source}`, async (t) => {
    const fixture = createSettingsFixture(t, settings);
    writeTree(fixture.root, { 'main.js': '', 'private.log': '' });
    await assertSameOutputInSandbox(fixture, 'git status --short', '?? main.js\n');
  });
}

test("a repository's git settings override the user's", async (t) => {
  const fixture = createSettingsFixture(t, { files: { '.gitconfig': GIT_IDENTITY } });
  runGit(fixture.root, 'config', 'user.name', 'Local');
  await assertSameOutputInSandbox(fixture, 'git config user.name', 'Local\n');
});

for (const [source, settings] of Object.entries({
  '~/.npmrc': { files: { '.npmrc': NPM_SETTINGS } },
  'a file with CRLF and a BOM': { files: { '.npmrc': encodeCrlfWithBom(NPM_SETTINGS) } },
  'a file with spaces, quotes and comments': {
    files: { '.npmrc': `registry = "${INDEX_URL}"\nignore-scripts = true ; policy\n# ignore-scripts=false\n` },
  },
  'a file with a Windows-1252 comment': { files: { '.npmrc': Buffer.from(`; café\n${NPM_SETTINGS}`, 'latin1') } },
  'a file with a key that has no value': { files: { '.npmrc': `registry=${INDEX_URL}\nignore-scripts\n` } },
  'a file that references a variable': {
    files: { '.npmrc': 'registry=${COMPANY_REGISTRY}\nignore-scripts=true\n' },
    variables: { COMPANY_REGISTRY: INDEX_URL },
  },
  NPM_CONFIG_USERCONFIG: { files: { custom: NPM_SETTINGS }, variables: { NPM_CONFIG_USERCONFIG: '~/custom' } },
  'NPM_CONFIG_USERCONFIG when allowRead names that file': {
    files: { custom: NPM_SETTINGS },
    variables: { NPM_CONFIG_USERCONFIG: '~/custom' },
    allowRead: ['~/custom'],
  },
  'environment variables': {
    files: { '.npmrc': 'ignore-scripts=false\n' },
    variables: { npm_config_registry: INDEX_URL, NPM_CONFIG_IGNORE_SCRIPTS: 'true' },
  },
})) {
  test(`npm uses registry and ignore-scripts from ${source}`, async (t) => {
    const command = 'npm config get registry ignore-scripts';
    await assertSameOutputInSandbox(createSettingsFixture(t, settings), command, NPM_SETTINGS);
  });
}

for (const [source, settings] of Object.entries({
  '~/.config/pip/pip.conf': { files: { '.config/pip/pip.conf': PIP_SETTINGS } },
  '~/.pip/pip.conf': { files: { '.pip/pip.conf': PIP_SETTINGS } },
  'a file with CRLF': { files: { '.pip/pip.conf': TEXT_ENCODERS.CRLF(PIP_SETTINGS) } },
  XDG_CONFIG_HOME: { files: { 'xdg/pip/pip.conf': PIP_SETTINGS }, variables: { XDG_CONFIG_HOME: '~/xdg' } },
  PIP_CONFIG_FILE: { files: { custom: PIP_SETTINGS }, variables: { PIP_CONFIG_FILE: '~/custom' } },
  'a file with a colon delimiter': { files: { '.pip/pip.conf': `[global]\nindex-url: ${INDEX_URL}\n` } },
  'a file with an underscore in the key': { files: { '.pip/pip.conf': `[global]\nindex_url = ${INDEX_URL}\n` } },
  'a file that sets another value for one subcommand': {
    files: { '.pip/pip.conf': `${PIP_SETTINGS}[download]\nindex-url = ${SECOND_INDEX_URL}\n` },
  },
})) {
  test(`pip uses index-url from ${source}`, async (t) => {
    const command = createPipLookupCommand('global.index-url');
    await assertSameOutputInSandbox(createSettingsFixture(t, settings), command, `${INDEX_URL}\n`);
  });
}

test('pip uses PIP_INDEX_URL in preference to a file', async (t) => {
  const settings = { files: { '.pip/pip.conf': PIP_SETTINGS }, variables: { PIP_INDEX_URL: SECOND_INDEX_URL } };
  const { expectShellSuccess } = createSettingsFixture(t, settings);
  assert.equal(await expectShellSuccess(createPipLookupCommand('global.index-url')), `${SECOND_INDEX_URL}\n`);
});

test('pip uses every URL of a multi-line extra-index-url', async (t) => {
  const files = { '.pip/pip.conf': `[global]\nextra-index-url =\n    ${INDEX_URL}\n    ${SECOND_INDEX_URL}\n` };
  const command = `${createPipLookupCommand('global.extra-index-url')} | sed 's/\\\\n/ /g' | xargs`;
  await assertSameOutputInSandbox(createSettingsFixture(t, { files }), command, `${INDEX_URL} ${SECOND_INDEX_URL}\n`);
});

/** Prints the environment, the generated settings files, and those of the user's files that are readable. */
const PRINT_SETTINGS_COMMAND = `env; git config --list; cat "$GIT_CONFIG_GLOBAL" "$npm_config_userconfig" "$PIP_CONFIG_FILE"
  cat ~/.gitconfig ~/.git-credentials ~/.netrc ~/.npmrc ~/.pip/pip.conf 2>/dev/null; true`;

for (const [source, settings, expectedLine] of [
  [
    'git settings',
    {
      files: {
        '.gitconfig': `${GIT_IDENTITY}signingKey = s3cret\n[include]\npath = tokens\n[github]\ntoken = s3cret\n`,
        tokens: `[http]\nextraHeader = Authorization: Bearer s3cret\n[credential]\nhelper = !echo password=s3cret
          [url "http://ada:s3cret@127.0.0.1:9/"]\ninsteadOf = work:\n[sendemail]\nsmtpPass = s3cret\n`,
        '.git-credentials': 'http://ada:s3cret@127.0.0.1:9\n',
        '.netrc': 'machine 127.0.0.1 login ada password s3cret\n',
      },
    },
    'user.email=ada@example.com',
  ],
  [
    "npm's authentication keys",
    { files: { '.npmrc': `${NPM_SETTINGS}//127.0.0.1:9/:_authToken=s3cret\n_auth=s3cret\n_password=s3cret\n` } },
    `registry=${INDEX_URL}`,
  ],
  [
    "a scoped npm registry's URL",
    {
      files: { '.npmrc': encodeCrlfWithBom('@acme:registry="http://ada:p@s3cret@127.0.0.1:9/index/?token=s3cret"\n') },
    },
    `@acme:registry=${INDEX_URL}`,
  ],
  [
    'a trailing comment in .npmrc',
    { files: { '.npmrc': `registry=${INDEX_URL} # token: s3cret\n` } },
    `registry=${INDEX_URL}`,
  ],
  [
    "pip's index URLs and proxy",
    {
      files: {
        '.pip/pip.conf': `[global]\nproxy = http://ada:s3cret@127.0.0.1:9
extra-index-url = http://s3cret@127.0.0.1:9/index/ http://ada:s3cret@127.0.0.1:9/second/\n`,
      },
    },
    `extra-index-url=${INDEX_URL} ${SECOND_INDEX_URL}`,
  ],
  [
    'environment variables',
    {
      variables: {
        NPM_TOKEN: 's3cret',
        npm_config__auth: 's3cret',
        npm_config_registry: 'http://ada:s3cret@127.0.0.1:9/index/',
        PIP_INDEX_URL: 'http://ada:s3cret@127.0.0.1:9/index/',
      },
    },
    `index-url=${INDEX_URL}`,
  ],
]) {
  test(`a command gets no credential from ${source}`, async (t) => {
    const output = await createSettingsFixture(t, settings).expectShellSuccess(PRINT_SETTINGS_COMMAND);
    const lines = output.split('\n');
    const linesWithCredentials = lines.filter((line) => line.includes('s3cret'));
    assert.deepEqual(linesWithCredentials, []);
    assert.ok(lines.includes(expectedLine), `The output lacks the line "${expectedLine}".`);
  });
}

test('a settings file that allowRead names is used unfiltered', async (t) => {
  const files = {
    '.gitconfig': '[alias]\nst = status\n',
    '.npmrc': 'init-license=MIT\n',
    '.pip/pip.conf': '[global]\nretries = 7\n',
  };
  const fixture = createSettingsFixture(t, { files, allowRead: Object.keys(files).map((path) => `~/${path}`) });
  const command = `git config alias.st 2>/dev/null && npm config get init-license && ${createPipLookupCommand('global.retries')}`;
  await assertSameOutputInSandbox(fixture, command, 'status\nMIT\n7\n');
});
