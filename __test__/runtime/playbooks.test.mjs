// The playbook tools, and `playbookFolder`, the source that reads a directory.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { playbookFolder } from 'coderun-agent';
import { createTempDirectory, writeText } from '../support/files.mjs';
import { openTestRuntime } from '../support/runtime.mjs';
import { createCallReply, createThrower, getToolMessages } from '../support/scripted.mjs';

const LIST_AND_EXECUTE_SCRIPT = [createCallReply(['playbook_list'], ['playbook_execute', { id: 'p' }]), 'Done.'];

/** Writes `contentsByPath` to a temporary directory, and returns a playbook source for it. */
function createDirectorySource(t, contentsByPath) {
  const directory = createTempDirectory(t);
  for (const [path, content] of Object.entries(contentsByPath)) writeText(join(directory, path), content);
  return playbookFolder(directory);
}

const parseToolMessages = (messages) => getToolMessages(messages).map((text) => JSON.parse(text));

test("the playbook tools call the source with the run's tenantId", async (t) => {
  const runbookProvider = { search: (...args) => args, get: (...args) => args };
  const script = [createCallReply(['playbook_list', { query: 'phish' }], ['playbook_execute', { id: 'p' }]), 'Done.'];
  const { agent, principal } = await openTestRuntime(t, script, { runbookProvider });
  const { history } = await agent.run({ input: 'Go.' });
  assert.deepEqual(parseToolMessages(history), [
    [principal.tenantId, { query: 'phish' }],
    [principal.tenantId, 'p'],
  ]);
});

test('without a source the playbook tools return configured false, and the run continues', async (t) => {
  const { agent } = await openTestRuntime(t, LIST_AND_EXECUTE_SCRIPT);
  const { status, history } = await agent.run({ input: 'Go.' });
  assert.equal(status, 'completed');
  const configuredFlags = parseToolMessages(history).map(({ configured }) => configured);
  assert.deepEqual(configuredFlags, [false, false]);
});

test('playbookFolder reads Markdown files and skill directories, and nothing outside its root', async (t) => {
  const directory = createTempDirectory(t);
  writeText(join(directory, 'outside.md'), '# Outside');
  writeText(join(directory, 'books/malware.md'), '\ufeff# Malware\r\nImage it.\r\n');
  writeText(join(directory, 'books/phishing/SKILL.md'), '---\nname: Phish\ndescription: Bad mail\n---\nHold it.');
  writeText(join(directory, 'books/phishing/notes.md'), '# Notes');
  const source = playbookFolder(join(directory, 'books'));
  const malware = { id: 'malware', title: 'Malware', description: '' };
  const phishing = { id: 'phishing', title: 'Phish', description: 'Bad mail' };
  assert.deepEqual(await source.search('t'), [malware, phishing]);
  assert.deepEqual(await source.search('t', { query: 'MAIL' }), [phishing]);
  assert.deepEqual(await source.get('t', 'malware'), { ...malware, content: '# Malware\nImage it.' });
  assert.equal(await source.get('t', '../outside'), null);
});

test('an agent lists and reads a playbook from a directory without an approval', async (t) => {
  const runbookProvider = createDirectorySource(t, {
    'mail/phishing.md': '# Phishing\nHold the mail.',
    'malware.md': '# Malware',
  });
  function executeFirstPlaybook({ messages }) {
    const [playbooks] = parseToolMessages(messages);
    return createCallReply(['playbook_execute', { id: playbooks[0].id }]);
  }
  const script = [createCallReply(['playbook_list', { query: 'phishing report' }]), executeFirstPlaybook, 'Held.'];
  const { agent } = await openTestRuntime(t, script, { runbookProvider });
  const { history } = await agent.run({ input: 'A user got a bad mail.', hitlMode: 'external_only' });
  assert.equal(parseToolMessages(history)[1].content, '# Phishing\nHold the mail.');
});

test('tool messages report a source that throws, and an unknown playbook', async (t) => {
  const runbookProvider = { search: createThrower(new Error('The wiki is down.')), get() {} };
  const { agent } = await openTestRuntime(t, LIST_AND_EXECUTE_SCRIPT, { runbookProvider });
  const { status, history } = await agent.run({ input: 'Go.' });
  assert.equal(status, 'completed');
  assert.match(getToolMessages(history).join('\n'), /The wiki is down\.\n.*no playbook `p`/);
});

const SKILL_TEXT = '---\nname: Café 根\ndescription: >\n  Cut it\n  off.\n---\n\n1. Find it.\n2. Isolate it.\n';

for (const [variant, content] of Object.entries({
  'CRLF line endings': SKILL_TEXT.replaceAll('\n', '\r\n'),
  'CR line endings': SKILL_TEXT.replaceAll('\n', '\r'),
  'a byte order mark': `\ufeff${SKILL_TEXT}`,
  'UTF-16': Buffer.from(`\ufeff${SKILL_TEXT}`, 'utf16le'),
  'spaces after its front matter delimiters': SKILL_TEXT.replaceAll('---', '--- '),
  'leading and trailing blank lines': `\n${SKILL_TEXT}\n\n`,
})) {
  test(`a skill is parsed identically with ${variant}`, async (t) => {
    const source = createDirectorySource(t, { 'contain/SKILL.md': content });
    assert.deepEqual(await source.get('t', 'contain'), {
      id: 'contain',
      title: 'Café 根',
      description: 'Cut it off.',
      content: '1. Find it.\n2. Isolate it.',
    });
  });
}

for (const [content, expectedTitle] of [
  ['No heading.', 'book'],
  ['#\u00a0Phishing', 'Phishing'],
  ['#\tPhishing', 'Phishing'],
  ['# Phishing #', 'Phishing'],
  ['Phishing\n========\nHold it.', 'Phishing'],
  ['```sh\n# restart it\n```\n# Phishing', 'Phishing'],
  ['---\ntitle: ""\n---\n# Phishing', 'Phishing'],
  ['---\ntitle: No\n---', 'No'],
  ['---\ntitle: 1.10\n---', '1.10'],
]) {
  test(`a playbook's title is ${expectedTitle} in ${JSON.stringify(content)}`, async (t) => {
    const source = createDirectorySource(t, { 'book.MD': content });
    const playbook = await source.get('t', 'book');
    assert.equal(playbook.title, expectedTitle);
  });
}

for (const [defect, contentsByPath, message] of [
  ['in an unsupported encoding', { 'bad.md': Buffer.from('# Café', 'latin1') }, /`bad`.*UTF-8/],
  ['with invalid front matter', { 'bad.md': '---\nname: [x\n---' }, /`bad`.*YAML/],
  ['over 1 MiB', { 'bad.md': 'x'.repeat(2 ** 20 + 1) }, /`bad`.*1 MiB/],
  ['with a duplicate id', { 'bad.md': '# File', 'bad/SKILL.md': '# Skill' }, /bad\.md/],
]) {
  test(`a playbook ${defect} is listed with its error, and other playbooks are unaffected`, async (t) => {
    const source = createDirectorySource(t, { ...contentsByPath, 'good.md': '# Good' });
    const [invalidPlaybook, validPlaybook] = await source.search('t');
    assert.match(invalidPlaybook.description, message);
    assert.equal(validPlaybook.title, 'Good');
    await assert.rejects(source.get('t', 'bad'), { message });
  });
}

test('the error for a missing directory names its path', async (t) => {
  const source = playbookFolder(join(createTempDirectory(t), 'absent'));
  await assert.rejects(source.search('t'), { message: /absent cannot be read/ });
});
