/** Like `JSON.stringify`, but also serializes bigints, maps, sets, errors and circular references. */
export function toJson(value: unknown): string {
  const ancestors: [original: unknown, serializable: unknown][] = [];
  function replaceValue(this: unknown, _key: string, item: unknown): unknown {
    if (typeof item === 'bigint') return item.toString();
    if (typeof item !== 'object' || item === null) return item;
    while (ancestors.length > 0 && ancestors.at(-1)?.[1] !== this) ancestors.pop();
    if (ancestors.some(([original]) => original === item)) return '[Circular]';
    const serializable = toSerializable(item);
    ancestors.push([item, serializable]);
    return serializable;
  }
  return JSON.stringify(value, replaceValue) ?? 'null';
}

function toSerializable(item: object): object {
  if (item instanceof Map) return Object.fromEntries(item);
  if (item instanceof Set) return [...item];
  return item instanceof Error ? { ...item, name: item.name, message: item.message } : item;
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}
