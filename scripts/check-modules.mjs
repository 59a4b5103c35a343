// Fails if Rust files import each other in a cycle, or if a directory of the core imports a later layer.
// It resolves each name in a `use` declaration or a `crate::` path to the file that defines it.
import { globSync, readFileSync } from 'node:fs';

const CRATE_ROOTS = ['crates/core/src', 'crates/runner/src', 'src'];
/** A top-level module of the core may import its own files, and those of earlier layers. */
const CORE_LAYERS = [
  ['error'],
  ['util'],
  ['context', 'conversation'],
  ['event', 'redaction', 'schema'],
  ['model'],
  ['agent', 'tool'],
  ['journal', 'net', 'testing'],
  ['mcp', 'providers', 'run', 'workspace'],
  ['runtime'],
  ['typescript'],
];
/** An agent has tools, and a tool can delegate to an agent. */
const MUTUALLY_RECURSIVE = ['agent', 'tool'];

const DEFINITION = /^(?:pub(?:\(\w+\))? )?(?:async )?(?:fn|struct|enum|const|static|type|trait|macro_rules!) (\w+)/gm;
const USE_DECLARATION = /^(pub(?:\(\w+\))? )?use ([^;]+);/gm;

/** Expands `a::{b, c::d}` to `['a::b', 'a::c::d']`. */
function expandUseTree(tree) {
  const innermost = /([\w:]*)\{([^{}]*)\}/;
  let text = tree.replaceAll(/ as \w+|\s/g, '');
  while (innermost.test(text)) {
    text = text.replace(innermost, (_, prefix, items) => items.replaceAll(/[^,]+/g, (item) => prefix + item));
  }
  return text.split(',').filter(Boolean);
}

/** Maps the path of each module, such as `run::driver`, to its definitions and imports. */
function readModules(root) {
  const modules = new Map();
  for (const file of globSync('**/*.rs', { cwd: root, exclude: ['bin/**'] })) {
    const source = readFileSync(`${root}/${file}`, 'utf8').replaceAll(/^\s*\/\/.*$/gm, '');
    const declarations = [...source.matchAll(USE_DECLARATION)];
    const listPaths = (matches) => matches.flatMap(([, , tree]) => expandUseTree(tree));
    const inlinePaths = source.replaceAll(USE_DECLARATION, '').match(/\bcrate(::\w+)+/g) ?? [];
    modules.set(file.replace(/(^lib|.mod)?\.rs$/, '').replaceAll(/[\\/]/g, '::'), {
      definitions: new Set(Array.from(source.matchAll(DEFINITION), ([, name]) => name)),
      reexports: listPaths(declarations.filter(([, visibility]) => visibility)),
      imports: [...listPaths(declarations.filter(([, visibility]) => !visibility)), ...inlinePaths],
    });
  }
  return modules;
}

/** Returns the module that defines `path`, as seen from `moduleName`, or `undefined` for another crate's item. */
function resolvePath(modules, moduleName, path) {
  const segments = path.split('::').filter((segment) => segment !== 'self');
  let current = moduleName;
  for (const segment of segments) {
    const child = current ? `${current}::${segment}` : segment;
    if (segment === 'crate') current = '';
    else if (segment === 'super') current = current.split('::').slice(0, -1).join('::');
    else if (modules.has(child)) current = child;
    else if (modules.get(current).definitions.has(segment)) return current;
    else {
      const reexport = modules.get(current).reexports.find((exported) => exported.endsWith(`::${segment}`));
      return reexport && resolvePath(modules, current, reexport);
    }
  }
  return current;
}

function buildGraph(modules) {
  const graph = new Map();
  for (const [name, { imports }] of modules) {
    const targets = imports.map((path) => resolvePath(modules, name, path));
    graph.set(name, new Set(targets.filter((target) => target !== undefined && target !== name)));
  }
  return graph;
}

const getTopLevel = (moduleName) => moduleName.split('::')[0];
const isMutuallyRecursive = (from, to) =>
  getTopLevel(from) !== getTopLevel(to) && [from, to].every((name) => MUTUALLY_RECURSIVE.includes(getTopLevel(name)));

function findCycles(graph) {
  const cycles = [];
  const visited = new Set();
  function visit(name, ancestors) {
    if (ancestors.includes(name)) cycles.push([...ancestors.slice(ancestors.indexOf(name)), name].join(' -> '));
    if (visited.has(name)) return;
    visited.add(name);
    for (const target of graph.get(name)) if (!isMutuallyRecursive(name, target)) visit(target, [...ancestors, name]);
  }
  for (const name of graph.keys()) visit(name, []);
  return cycles;
}

function findLayerViolations(graph) {
  const getLayer = (name) => CORE_LAYERS.findIndex((layer) => layer.includes(getTopLevel(name)));
  const violations = [];
  for (const [name, targets] of graph) {
    if (name && getLayer(name) < 0) violations.push(`${name} is in no layer of CORE_LAYERS`);
    for (const target of targets) {
      const isAllowed = getTopLevel(name) === getTopLevel(target) || isMutuallyRecursive(name, target);
      if (!isAllowed && getLayer(target) >= getLayer(name)) violations.push(`${name} must not import ${target}`);
    }
  }
  return violations;
}

for (const root of CRATE_ROOTS) {
  const graph = buildGraph(readModules(root));
  const problems = [...findCycles(graph), ...(root === CRATE_ROOTS[0] ? findLayerViolations(graph) : [])];
  for (const problem of problems) console.error(`${root}: ${problem}`);
  if (problems.length > 0) process.exitCode = 1;
}
