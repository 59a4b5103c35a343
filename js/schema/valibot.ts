// Converts a Valibot schema with @valibot/to-json-schema.
import type { ConversionConfig } from '@valibot/to-json-schema';
import type { GenericSchema } from 'valibot';
import { loadConverter } from './converters/load.ts';
import { addAnnotations, isValidPattern, mapValues, normalizeSchema, type JsonObject } from './keywords.ts';
import { readStableDefault, resolveLazySchema, type LazyPath } from './user-functions.ts';

/** A schema or an action. `type` determines which of the optional fields it has. */
interface ValibotNode extends JsonObject {
  kind: string;
  type: string;
  pipe?: ValibotNode[];
  wrapped?: ValibotNode;
  entries?: Record<string, ValibotNode>;
  getter?: () => ValibotNode;
}

/** Transformations after which a validation still describes a valid input. */
const SHAPE_PRESERVING_TRANSFORMATION = /^(trim|to_(lower|upper)_case|normalize|brand|flavor|readonly)/;

const UNKNOWN_SCHEMA: ValibotNode = { kind: 'schema', type: 'unknown' };

export function convertValibot(schema: object): JsonObject {
  const { root, definitions } = prepareSchema(schema as ValibotNode);
  const json = loadConverter('valibot').toJsonSchema(root as unknown as GenericSchema, {
    target: 'draft-2020-12',
    errorMode: 'ignore',
    definitions: definitions as unknown as ConversionConfig['definitions'],
    overrideSchema: ({ valibotSchema, jsonSchema }) =>
      valibotSchema.type === 'loose_object' ? { ...jsonSchema, additionalProperties: {} } : undefined,
  });
  return normalizeSchema(json as JsonObject);
}

/**
 * Copies `schema` without its functions, since the converter calls every lazy getter and computed default, with no
 * guard against an exception or infinite recursion. `definitions` has the copies that contain themselves.
 */
function prepareSchema(schema: ValibotNode): { root: ValibotNode; definitions: Record<string, ValibotNode> } {
  const ancestorCopies = new Map<ValibotNode, ValibotNode>();
  const recursiveCopies = new Map<ValibotNode, ValibotNode>();

  function copySchema(node: ValibotNode, path: LazyPath): ValibotNode {
    const existingCopy = ancestorCopies.get(node) ?? recursiveCopies.get(node);
    if (existingCopy) {
      recursiveCopies.set(node, existingCopy);
      return existingCopy;
    }
    const copy = { kind: node.kind, type: node.type };
    ancestorCopies.set(node, copy);
    Object.assign(copy, copyFields(node, path));
    ancestorCopies.delete(node);
    return 'fallback' in node ? { kind: 'schema', type: 'optional', wrapped: copy } : copy;
  }

  function copyFields(node: ValibotNode, path: LazyPath): JsonObject {
    const copyValue = (value: unknown): unknown =>
      Array.isArray(value) ? value.map(copyValue) : isSchema(value) ? copySchema(value, path) : value;
    if (node.pipe) {
      const [first, ...actions] = flattenPipe(node);
      return { pipe: [wrapSchema(copySchema(first!, path)), ...selectInputActions(first!, actions)] };
    }
    if (node.getter) {
      // A getter that is async or reads the input has no single target.
      const isStatic = node.getter.length === 0 && node.getter.constructor.name !== 'AsyncFunction';
      const resolved = isStatic && resolveLazySchema(node.getter, path);
      return resolved ? wrapSchema(copySchema(resolved.target, resolved.path)) : UNKNOWN_SCHEMA;
    }
    if (node.type.startsWith('non_')) return wrapSchema(copySchema(unwrapSchema(node), path));
    const { default: defaultValue, fallback: _fallback, ...fields } = node;
    return {
      ...mapValues(fields, copyValue),
      entries: node.entries && mapValues(node.entries, copyValue),
      // A computed default may be async or have side effects.
      default: readStableDefault(() => (typeof defaultValue === 'function' ? undefined : defaultValue)),
    };
  }

  const root = copySchema(schema, []);
  const definitions = Array.from(recursiveCopies.values(), (copy, index) => [`schema${index}`, copy]);
  return { root, definitions: Object.fromEntries(definitions) };
}

function isSchema(value: unknown): value is ValibotNode {
  return (value as ValibotNode | null | undefined)?.kind === 'schema';
}

/** Returns a wrapper that converts to the same JSON Schema as `wrapped`, and does not make a property optional. */
function wrapSchema(wrapped: ValibotNode): ValibotNode {
  return { kind: 'schema', type: 'undefinedable', wrapped };
}

/** Removes the wrappers that `nonOptional`, `nonNullable` or `nonNullish` cancels. The converter supports none of them. */
function unwrapSchema({ type, wrapped }: ValibotNode): ValibotNode {
  let inner = wrapped!;
  while (type !== 'non_optional' && /^(optional|nullable|nullish)$/.test(inner.type)) inner = inner.wrapped!;
  return inner;
}

function flattenPipe(node: ValibotNode): ValibotNode[] {
  return node.pipe?.flatMap(flattenPipe) ?? [node];
}

/** Returns the validations of the input, and all annotations. The converter's `typeMode` drops those after a transform. */
function selectInputActions(schema: ValibotNode, actions: ValibotNode[]): ValibotNode[] {
  const transformIndex = actions.findIndex(
    ({ kind, type }) => kind === 'transformation' && !SHAPE_PRESERVING_TRANSFORMATION.test(type),
  );
  return actions.flatMap((action, index) => {
    const { kind, type, metadata, requirement } = action;
    if (type === 'metadata') return { ...action, metadata: addAnnotations({}, metadata as JsonObject) };
    if (kind === 'metadata') return action;
    if (kind !== 'validation' || (transformIndex !== -1 && index > transformIndex)) return [];
    // The converter treats `includes` as a substring test, also on an array.
    if (type === 'includes' && schema.type !== 'string') return [];
    if (type === 'regex' && !isValidPattern(requirement as RegExp)) return [];
    // The converter's formats `date-time` and `time` require seconds, which these two actions reject.
    if (type === 'iso_date_time' || type === 'iso_time') return { ...action, type: 'regex' };
    return type === 'safe_integer' ? { ...action, type: 'integer' } : action;
  });
}
