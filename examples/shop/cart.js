/** Returns the total price of `items` in cents. */
export function calculateTotal(items) {
  let sum = 0;
  for (const item of items) sum += item.cents;
  return sum;
}
