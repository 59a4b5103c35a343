// JSON has no dates, so a schema library's date type accepts an ISO 8601 string.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { type } from 'arktype';
import * as v from 'valibot';
import { z } from 'zod';
import { z as z3 } from 'zod3';
import { createCallReply, createSpyTool, runScriptedAgent } from '../support/scripted.mjs';

const TIMESTAMP = '2032-02-29T08:15:00+05:30';

const createZodSchemas = ({ object, date, string, array }) => ({
  plain: object({ due: date() }),
  nested: object({ label: string(), legs: array(object({ due: date() })) }),
  nullable: object({ due: date().nullable() }),
});

const SCHEMAS = {
  'Zod 3': createZodSchemas(z3),
  'Zod 4': createZodSchemas(z),
  Valibot: {
    plain: v.object({ due: v.date() }),
    nested: v.object({ label: v.string(), legs: v.array(v.object({ due: v.date() })) }),
    nullable: v.object({ due: v.nullable(v.date()) }),
  },
  ArkType: {
    plain: type({ due: 'Date' }),
    nested: type({ label: 'string', legs: type({ due: 'Date' }).array() }),
    nullable: type({ due: 'Date | null' }),
  },
};

/** Calls a tool with each of `calls`. Returns the arguments of the calls that were executed. */
async function executeCalls(parameters, ...calls) {
  const [tool, executedCalls] = createSpyTool('book', { parameters });
  const reply = createCallReply(...calls.map((args) => ['book', args]));
  const { result } = await runScriptedAgent([reply, 'Done.'], { tools: [tool] });
  assert.equal(result.error, undefined);
  return executedCalls;
}

for (const [library, { plain, nested, nullable }] of Object.entries(SCHEMAS)) {
  test(`${library}: nested dates become Date objects, and a string property is unchanged`, async () => {
    const calls = await executeCalls(nested, { label: TIMESTAMP, legs: [{ due: TIMESTAMP }, { due: '2032-03-01' }] });
    assert.deepEqual(calls, [
      { label: TIMESTAMP, legs: [{ due: new Date(TIMESTAMP) }, { due: new Date('2032-03-01') }] },
    ]);
  });

  // For a union, ArkType reports only that an object is expected, so the string is not known to be a date.
  const acceptsTimestamp = library !== 'ArkType';
  test(`${library}: a nullable date accepts null, and ${acceptsTimestamp ? 'accepts' : 'refuses'} a timestamp`, async () => {
    const expectedDates = acceptsTimestamp ? [{ due: new Date(TIMESTAMP) }] : [];
    assert.deepEqual(await executeCalls(nullable, { due: TIMESTAMP }, { due: null }), [
      ...expectedDates,
      { due: null },
    ]);
  });

  test(`${library}: an invalid or ambiguous date is rejected`, async () => {
    const values = ['2031-02-29', '2031-13-01', '2031-04-05T25:00Z', '2031-04-05T10:00:00', '04/05/2031', 17, null];
    assert.deepEqual(await executeCalls(plain, ...values.map((due) => ({ due }))), []);
  });

  test(`${library}: a date in outputSchema becomes a Date`, async () => {
    const { result } = await runScriptedAgent([JSON.stringify({ due: TIMESTAMP })], { outputSchema: plain });
    assert.deepEqual(result.structuredOutput, { due: new Date(TIMESTAMP) });
  });
}
