// Real directories for the workspace tools. Importing this module sets HOME to a temporary directory.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { workspaceTools } from 'coderun-agent/tools';
import { readText } from './files.mjs';
import { createCallReply, runScriptedAgent } from './scripted.mjs';
import { isRoot } from './users.mjs';

const tempRoot = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'workspace-')));
process.on('exit', () => fs.rmSync(tempRoot, { recursive: true, force: true }));

/** Creates an empty directory. By default it is removed when the process exits. */
export const createDirectory = (parentDirectory = tempRoot) => fs.mkdtempSync(join(parentDirectory, 'directory-'));

export const realHome = homedir();
export const home = join(createDirectory(), 'home');
fs.mkdirSync(home);
process.env.HOME = home;

/** Writes `files` into `directory`, and returns it. Each value is a file's content, `null` for a directory, or `{ link }`. */
export function writeTree(directory, files) {
  for (const [name, content] of Object.entries(files)) {
    const path = join(directory, name);
    fs.mkdirSync(content === null ? path : dirname(path), { recursive: true });
    if (typeof content?.link === 'string') fs.symlinkSync(content.link, path);
    else if (content !== null) fs.writeFileSync(path, content);
  }
  return directory;
}

/** Reads `directory` recursively, in the format that `writeTree` takes. */
export function readTree(directory, prefix = '') {
  const entries = fs.readdirSync(join(directory, prefix), { withFileTypes: true }).flatMap((entry) => {
    const name = join(prefix, entry.name);
    if (entry.isDirectory()) return [[name, null], ...Object.entries(readTree(directory, name))];
    const path = join(directory, name);
    return [[name, entry.isSymbolicLink() ? { link: fs.readlinkSync(path) } : readText(path)]];
  });
  return Object.fromEntries(entries);
}

/** Sets `variables` in `process.env` until test `t` ends. */
export function setEnvironmentVariables(t, variables) {
  for (const [name, value] of Object.entries(variables)) {
    const originalValue = process.env[name];
    process.env[name] = value;
    t.after(() => {
      if (originalValue === undefined) delete process.env[name];
      else process.env[name] = originalValue;
    });
  }
}

/** Runs git in `cwd`, outside the sandbox and without the user's configuration. Returns its stdout. */
export function runGit(cwd, ...args) {
  const identityArgs = ['-c', 'user.name=Ada', '-c', 'user.email=ada@example.com'];
  const options = { cwd, env: { PATH: process.env.PATH }, encoding: 'utf8', stdio: 'pipe' };
  return execFileSync('git', [...identityArgs, ...args], options);
}

/** Makes `directory` a repository if it is not one, and commits every file in it that is not ignored. */
export function commitAllFiles(directory) {
  runGit(directory, 'init', '-q');
  runGit(directory, 'add', '.');
  runGit(directory, 'commit', '-qm', 'First');
}

/** Links or copies the Rust toolchain at `sysroot` into a world-readable directory, and returns that directory. */
function copyRustToolchain(sysroot) {
  const copyDirectory = fs.mkdtempSync('/tmp/shared-rust-');
  process.on('exit', () => fs.rmSync(copyDirectory, { recursive: true, force: true }));
  fs.chmodSync(copyDirectory, 0o755);
  const hostTriple = execFileSync('rustc', ['--print', 'host-tuple'], { encoding: 'utf8' }).trim();
  const isSameDevice = fs.statSync(sysroot).dev === fs.statSync(copyDirectory).dev;
  const copyFile = isSameDevice ? fs.linkSync : fs.copyFileSync;
  for (const path of fs.globSync(['bin/*', 'lib/*', `lib/rustlib/${hostTriple}/**`], { cwd: sysroot })) {
    const source = join(sysroot, path);
    if (!fs.statSync(source).isFile()) continue;
    const destination = join(copyDirectory, path);
    fs.mkdirSync(dirname(destination), { recursive: true });
    copyFile(source, destination);
  }
  return copyDirectory;
}

/**
 * Makes Rust usable with the temporary HOME. Root's toolchain is usually inaccessible to other users, so as root this
 * also appends a copy to PATH for the unprivileged rerun.
 */
export function configureRustToolchain() {
  for (const [name, directory] of Object.entries({ CARGO_HOME: '.cargo', RUSTUP_HOME: '.rustup' })) {
    if (fs.existsSync(join(realHome, directory))) process.env[name] ??= join(realHome, directory);
  }
  if (!isRoot) return;
  const sysroot = execFileSync('rustc', ['--print', 'sysroot'], { encoding: 'utf8' }).trim();
  if (!sysroot.startsWith(`${realHome}/`) && !process.env.RUSTUP_HOME) return;
  process.env.PATH += delimiter + join(copyRustToolchain(sysroot), 'bin');
}

/** Calls a tool directly or through an agent. Each function resolves to the tool's output. */
export const TOOL_CALLERS = {
  async executeTool(suite, workspaceFolder, name, args) {
    const { output } = await suite.executeTool(name, args, { workspaceFolder });
    return output;
  },
  async 'an agent'(suite, workspace, name, args) {
    const config = { tools: [suite], workspace, permissionHandler: () => true };
    const { result } = await runScriptedAgent([createCallReply([name, args]), 'Done.'], config);
    assert.equal(result.content, 'Done.');
    return result.toolCalls[0].output;
  },
};

/** Creates a workspace at `root`, the only entry of the new directory `parent`. `caller` is a key of `TOOL_CALLERS`. */
export function createWorkspaceFixture(files = {}, { caller = 'executeTool', parentDirectory, ...options } = {}) {
  const parent = createDirectory(parentDirectory);
  const root = join(parent, 'project');
  fs.mkdirSync(root);
  writeTree(root, files);
  const suite = workspaceTools(options);
  const callTool = (name, args) => TOOL_CALLERS[caller](suite, root, name, args);
  /** Asserts that the call succeeds, and returns its content. */
  async function expectSuccess(name, args) {
    const output = await callTool(name, args);
    assert.ok(output.success, `${output.error}\n${output.content}`);
    return output.content;
  }
  return {
    parent,
    root,
    suite,
    callTool,
    resolvePath: (name) => join(root, name),
    readFile: (name) => readText(root, name),
    runShell: (command) => callTool('execute_command', { command }),
    expectSuccess,
    /** Asserts that `command` exits with code 0, and returns its output. */
    expectShellSuccess: (command) => expectSuccess('execute_command', { command }),
    /** Asserts that the call fails, and returns its error. */
    async expectFailure(name, args) {
      const output = await callTool(name, args);
      const message = `Expected ${name} ${JSON.stringify(args)} to fail; it returned ${JSON.stringify(output.content)}.`;
      assert.equal(output.success, false, message);
      return output.error;
    },
  };
}

const encodeUtf16 = (text) => Buffer.from(`\uFEFF${text}`, 'utf16le');
const convertToCrlf = (text) => text.replaceAll('\n', '\r\n');

/** The encodings and line endings in which editors save text. */
export const TEXT_ENCODERS = {
  LF: (text) => Buffer.from(text),
  CRLF: (text) => Buffer.from(convertToCrlf(text)),
  CR: (text) => Buffer.from(text.replaceAll('\n', '\r')),
  'UTF-8 with a BOM': (text) => Buffer.from(`\uFEFF${text}`),
  'CRLF with a BOM': (text) => Buffer.from(`\uFEFF${convertToCrlf(text)}`),
  'UTF-16LE with CRLF': (text) => encodeUtf16(convertToCrlf(text)),
  'UTF-16BE': (text) => encodeUtf16(text).swap16(),
};

export const SAMPLE_TEXT = '# Notes\n\nThe café opens at nine.\nAda has the key.\nLast line\n';
