// Calls the functions that a user's schema contains: lazy getters and computed defaults. They may throw when the tool
// is defined, for example by reading a variable that is not initialized yet.

/** How often one getter's source text may be nested in itself. A factory doubles the output at each level, or worse. */
const MAX_LAZY_DEPTH = 3;

/** The lazy getters between the root schema and the current one, with their results. */
export type LazyPath = readonly { getter: () => unknown; target: unknown }[];

/**
 * Returns the target of a lazy schema, or `undefined` if `getter` throws or exceeds `MAX_LAZY_DEPTH`. A recursive
 * factory returns new objects at every level, so only its source text shows the recursion.
 */
export function resolveLazySchema<Schema>(
  getter: () => Schema,
  path: LazyPath,
): { target: Schema; path: LazyPath } | undefined {
  const repeated = path.find((ancestor) => ancestor.getter === getter);
  if (repeated) return { target: repeated.target as Schema, path };
  const source = String(getter);
  if (path.filter((ancestor) => String(ancestor.getter) === source).length >= MAX_LAZY_DEPTH) return undefined;
  const target = tryCall(getter);
  return target ? { target, path: [...path, { getter, target }] } : undefined;
}

/**
 * Returns the default as JSON data, or `undefined` if it is not serializable or two calls differ. A generated id would
 * mislead the model and invalidate the prompt cache.
 */
export function readStableDefault(getDefault: () => unknown): unknown {
  const serializeDefault = () => {
    const value = getDefault();
    return value instanceof Date ? undefined : JSON.stringify(value);
  };
  const text = tryCall(serializeDefault);
  return text && text === tryCall(serializeDefault) ? JSON.parse(text) : undefined;
}

function tryCall<Result>(callback: () => Result): Result | undefined {
  try {
    return callback();
  } catch {
    return undefined;
  }
}
