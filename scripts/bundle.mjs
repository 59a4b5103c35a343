// Bundles the TypeScript, since each module that Node loads costs start-up time, and generates the public types.
// With names as arguments, it builds only those groups.
import { chmodSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { basename, isAbsolute, join, resolve } from 'node:path';
import { build } from 'rolldown';
import { dts } from 'rolldown-plugin-dts';

// The entries of the first group share the addon and its queue. The others are built on the public API alone.
const ENTRY_GROUPS = [
  ['index', 'testing', 'tools'],
  ['server'],
  ['otel'],
  ['temporal'],
  ['temporal-workflow'],
  ['cli'],
];
const MAIN_ENTRY_FILES = ['js/entries/index.ts', 'js/errors.ts'].map((path) => resolve(path));

const requestedEntries = process.argv.slice(2).filter((argument) => !argument.startsWith('-'));
const writtenFiles = new Set();

function writeOutputFile(path, text) {
  writeFileSync(`${path}.new`, text);
  chmodSync(`${path}.new`, text.startsWith('#!') ? 0o755 : 0o644);
  renameSync(`${path}.new`, path);
  writtenFiles.add(basename(path));
}

const isPackage = (id) => /^(node:|@?\w)/.test(id) && !id.startsWith('js/') && !isAbsolute(id);

/** Imports the main entry instead of bundling a copy, so that there is one `Agent` and one `ConfigError`. */
const createMainEntryPlugin = (path) => ({
  name: 'through-main-entry',
  resolveId: (id, importer) =>
    importer && MAIN_ENTRY_FILES.includes(resolve(importer, '..', id)) ? { id: path, external: true } : null,
});

/** Makes the CLI import the server entry instead of bundling a copy. */
const serverEntryPlugin = {
  name: 'through-server-entry',
  resolveId: (id, importer) =>
    importer && resolve(importer, '..', id) === resolve('js/entries/server.ts')
      ? { id: './server.js', external: true }
      : null,
};

/** The directories of the packages whose code is in the group that is being built. */
const embeddedPackages = new Set();

/** Bundles `input` and the packages that it imports into one minified chunk, and returns the chunk's code. */
async function bundleEmbeddedCode(input, platform, outputOptions) {
  const { output } = await build({ input, platform, write: false, output: { minify: true, ...outputOptions } });
  for (const id of output[0].moduleIds) {
    const directory = /^.*node_modules[\\/](@[^\\/]+[\\/])?[^\\/]+/.exec(id)?.[0];
    if (directory) embeddedPackages.add(directory);
  }
  return output[0].code;
}

function readLicenseNotice(packageDirectory) {
  const { name, version } = JSON.parse(readFileSync(join(packageDirectory, 'package.json'), 'utf8'));
  const fileName = readdirSync(packageDirectory).find((entry) => /^licen[cs]e/i.test(entry));
  if (!fileName) throw new Error(`The bundled package ${name} has no license file.`);
  return `# ${name} ${version}\n\n${readFileSync(join(packageDirectory, fileName), 'utf8').trim()}\n`;
}

/** `import script from './main.ts?script'` imports the bundled program as a string, for an inline `<script>`. */
const browserScriptPlugin = {
  name: 'browser-scripts',
  resolveId: (id, importer) => (id.endsWith('?script') ? `\0${resolve(importer, '..', id)}` : null),
  async load(id) {
    if (!id.endsWith('?script')) return null;
    const input = id.slice(1, -'?script'.length);
    const code = await bundleEmbeddedCode(input, 'browser');
    if (/<\/script|<!--/i.test(code))
      throw new Error(`${input} contains text that would terminate an inline <script> element.`);
    return { code, moduleType: 'text' };
  },
};

/** `import page from './page.html'` imports the file as a string. */
const moduleTypes = { '.html': 'text', '.css': 'text' };

/** Builds the files that js/schema/converters/load.ts requires. CommonJS loads synchronously on every runtime. */
async function bundleSchemaConverters() {
  for (const library of ['zod', 'valibot']) {
    const code = await bundleEmbeddedCode(`js/schema/converters/${library}.ts`, 'node', { format: 'cjs' });
    writeOutputFile(`dist/${library}-converter.cjs`, code);
  }
}

async function bundleCode(names) {
  embeddedPackages.clear();
  const { output } = await build({
    input: Object.fromEntries(names.map((name) => [name, `js/entries/${name}.ts`])),
    platform: 'node',
    external: isPackage,
    makeAbsoluteExternalsRelative: false,
    moduleTypes,
    plugins: names.includes('index')
      ? []
      : [createMainEntryPlugin('./index.js'), serverEntryPlugin, browserScriptPlugin],
    write: false,
    output: {
      comments: false,
      chunkFileNames: 'shared.js',
      codeSplitting: { groups: [{ name: 'shared', minShareCount: 2 }] },
    },
  });
  for (const { fileName, code } of output) writeOutputFile(`dist/${fileName}`, code);
  if (names.includes('index')) await bundleSchemaConverters();
  const notices = [...embeddedPackages].sort().map(readLicenseNotice);
  if (notices.length > 0) writeOutputFile(`dist/${names[0]}.LICENSES.txt`, notices.join('\n'));
}

async function bundleTypes(name) {
  const { output } = await build({
    input: `js/entries/${name}.ts`,
    external: isPackage,
    makeAbsoluteExternalsRelative: false,
    moduleTypes,
    plugins: [name !== 'index' && createMainEntryPlugin('../index.js'), browserScriptPlugin, dts({ dtsOnly: true })],
    write: false,
  });
  const { code } = output.find(({ fileName }) => fileName.endsWith('.d.ts'));
  // In nested types the generator puts a doc comment at the end of the previous line, where editors ignore it.
  const text = code
    .replaceAll(/^\/\/(#(end)?region| js\/).*\n/gm, '')
    .replaceAll(/^( *)(\/\*\*.*?\*\/)(?=\w)/gm, '$1$2\n$1')
    .replaceAll(/^( *)([\w}].*;) (?=\/\*\*)/gm, '$1$2\n$1');
  writeOutputFile(
    name === 'index' ? 'index.d.ts' : `dist/${name}.d.ts`,
    `// Generated from js/ by \`npm run build\`. Do not edit.\n${text}`,
  );
}

mkdirSync('dist', { recursive: true });
for (const names of ENTRY_GROUPS.filter(
  (group) => requestedEntries.length === 0 || group.some((name) => requestedEntries.includes(name)),
)) {
  await bundleCode(names);
  for (const name of names) if (name !== 'cli') await bundleTypes(name);
}
if (requestedEntries.length === 0)
  for (const name of readdirSync('dist')) if (!writtenFiles.has(name)) rmSync(`dist/${name}`);
