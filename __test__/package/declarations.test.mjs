// Checks the published type declarations through the TypeScript compiler API.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { relative } from 'node:path';
import { after, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import * as ts from 'typescript/ast';
import { API, ModuleKind, SymbolFlags, TypeFlags } from 'typescript/sync';

const resolvePackagePath = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const { exports } = JSON.parse(readFileSync(resolvePackagePath('package.json'), 'utf8'));
const declarationPaths = Object.values(exports).flatMap(({ types }) => (types ? resolvePackagePath(types) : []));
const compiler = new API({ cwd: resolvePackagePath('') });
after(() => compiler.close());
const program = compiler.createProgram(declarationPaths, {
  strict: true,
  module: ModuleKind.NodeNext,
  types: ['node'],
});
const { checker } = program.getProject();
const sourceFiles = declarationPaths.map((path) => program.getSourceFile(path));

function listDescendants(node) {
  const children = [];
  node.forEachChild((child) => {
    children.push(child);
  });
  return children.flatMap((child) => [child, ...listDescendants(child)]);
}

function formatLocation(node) {
  const names = [];
  for (let ancestor = node; ancestor; ancestor = ancestor.parent) {
    if (ancestor.name) names.unshift(ancestor.name.getText());
  }
  return `${relative(resolvePackagePath(''), node.getSourceFile().fileName)}: ${names.join('.')}`;
}

const nodes = sourceFiles.flatMap(listDescendants);

test('no type is `any`, whether explicit or unresolved', () => {
  const isType = (node) => ts.isTypeNode(node) && !ts.isTemplateLiteralTypeSpan(node);
  const isAny = (node) => isType(node) && checker.getTypeFromTypeNode(node).flags & TypeFlags.Any;
  assert.deepEqual(nodes.filter(isAny).map(formatLocation), []);
});

/** Names of parameters and types that contain options. Their field types do too, unless `DATA_TYPE_PATTERN` matches. */
const OPTION_NAME_PATTERN = /(options|config|settings|runtimeRequest)$/i;
/** Types that external formats define, and types of objects that the package creates. */
const DATA_TYPE_PATTERN = /^(Agent|AnyAgent|HistoryItem|JsonSchema|LogEvent|StandardSchema|SubagentTool)$/;

const isPackageDeclaration = (node) => sourceFiles.includes(node.getSourceFile());
const isField = (node) => ts.isPropertySignatureDeclaration(node) || ts.isMethodSignatureDeclaration(node);

/** A doc comment on an option or a type alias also applies to its inline object types. */
function isDocumented(node) {
  if (ts.isInterfaceDeclaration(node) || ts.isParameterDeclaration(node) || ts.isSourceFile(node)) return false;
  return node.jsDoc?.length > 0 || isDocumented(node.parent);
}

function collectOptionNodes(node, visitedNodes) {
  if (visitedNodes.has(node) || ts.isParameterDeclaration(node) || ts.isFunctionTypeNode(node)) return;
  visitedNodes.add(node);
  if (ts.isMethodSignatureDeclaration(node)) return;
  if (ts.isTypeReferenceNode(node) || ts.isExpressionWithTypeArguments(node)) {
    const symbol = checker.getSymbolAtLocation(node.typeName ?? node.expression);
    const { name, declarations } = symbol.flags & SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
    const packageDeclarations = DATA_TYPE_PATTERN.test(name)
      ? []
      : declarations.map((handle) => handle.resolve()).filter(isPackageDeclaration);
    for (const declaration of packageDeclarations) collectOptionNodes(declaration, visitedNodes);
  }
  node.forEachChild((child) => {
    collectOptionNodes(child, visitedNodes);
  });
}

test('every option has a doc comment', () => {
  const visitedNodes = new Set();
  for (const node of nodes.filter(({ name }) => name && OPTION_NAME_PATTERN.test(name.getText()))) {
    if (ts.isParameterDeclaration(node)) collectOptionNodes(node.type, visitedNodes);
    if (ts.isInterfaceDeclaration(node) || ts.isTypeAliasDeclaration(node)) collectOptionNodes(node, visitedNodes);
  }
  const options = [...visitedNodes].filter(isField);
  assert.ok(options.map(formatLocation).includes('index.d.ts: ModelSettings.baseurl'));
  assert.deepEqual(options.filter((field) => !isDocumented(field)).map(formatLocation), []);
});
