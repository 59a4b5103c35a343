import { calculateTotal } from './cart.js';

const cases = [
  ['an empty cart is free', [], 0],
  ['each item costs its price times its quantity', [{ cents: 250, quantity: 3 }], 750],
];

for (const [description, items, expected] of cases) {
  const actual = calculateTotal(items);
  if (actual === expected) {
    console.log(`ok: ${description}`);
  } else {
    console.log(`FAILED: ${description} (expected ${expected}, got ${actual})`);
    process.exitCode = 1;
  }
}
