// Projections of objects and event lists, for assertions.
import assert from 'node:assert/strict';

/** Copies `keys` from `object`. An absent key becomes `undefined`. */
export const pickKeys = (object, ...keys) => Object.fromEntries(keys.map((key) => [key, object[key]]));

/** Copies the `keys` that `object` has, so that one comparison also checks which are absent. */
export const pickPresentKeys = (object, ...keys) => pickKeys(object, ...keys.filter((key) => key in object));

/** Asserts that each property of `expected` is deeply equal in `object`. Other properties are ignored. */
export function assertProperties(object, expected) {
  assert.deepEqual(pickKeys(object, ...Object.keys(expected)), expected);
}

export const cloneViaJson = (value) => JSON.parse(JSON.stringify(value));

export const filterByType = (events, type) => events.filter((event) => event.type === type);
