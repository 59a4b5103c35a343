// The same schema in each library: `city` is upper-cased, `day` becomes a Date, and `nights` is 1 by default.
import { type } from 'arktype';
import * as v from 'valibot';
import { z } from 'zod';
import { z as z3 } from 'zod3';

const toUpperCase = (text) => text.toUpperCase();
const toDate = (text) => new Date(text);
const createZodSchema = ({ object, string, number }) =>
  object({ city: string().transform(toUpperCase), day: string().transform(toDate), nights: number().default(1) });

export const SCHEMAS_BY_LIBRARY = Object.entries({
  'Zod 3': createZodSchema(z3),
  'Zod 4': createZodSchema(z),
  Valibot: v.object({
    city: v.pipe(v.string(), v.transform(toUpperCase)),
    day: v.pipe(v.string(), v.transform(toDate)),
    nights: v.optional(v.number(), 1),
  }),
  ArkType: type({ city: type('string').pipe(toUpperCase), day: type('string').pipe(toDate), nights: 'number = 1' }),
});

export const SCHEMA_INPUT = { city: 'oslo', day: '2030-05-17' };
export const SCHEMA_OUTPUT = { city: 'OSLO', day: new Date('2030-05-17'), nights: 1 };
