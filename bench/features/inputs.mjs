// Tools, schemas, histories and images for the feature cases.
import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import { OUTPUT_MARKER } from '../endpoint/script.mjs';

const describeTool = (index) => ({
  name: `tool_${index}`,
  description: `Look up records in collection ${index} by a free-text query and return the best matches.`,
});

/** Allocates a schema unique to `index` on each call, like an object literal in a request handler. */
export const createJsonSchemaTool = (index) => ({
  ...describeTool(index),
  parameters: {
    type: 'object',
    properties: {
      query: { type: 'string', description: `What to look for in collection ${index}` },
      limit: { type: 'integer', minimum: 1, maximum: 50 + index, description: 'How many matches' },
      [`order_${index}`]: { type: 'string', enum: ['newest', 'oldest', 'closest'] },
    },
    required: ['query', 'limit'],
    additionalProperties: false,
  },
});

const zodSchemas = [];

/** Caches the schema for each `index`, like a module-level constant. */
export function createZodTool(index) {
  zodSchemas[index] ??= z.object({
    query: z.string().min(1).describe(`What to look for in collection ${index}`),
    limit: z
      .int()
      .min(1)
      .max(50 + index)
      .describe('How many matches'),
  });
  return { ...describeTool(index), parameters: zodSchemas[index] };
}

export const fileTool = {
  name: 'tool_0',
  description: 'Write a file.',
  parameters: {
    type: 'object',
    properties: { path: { type: 'string' }, content: { type: 'string' } },
    required: ['path', 'content'],
    additionalProperties: false,
  },
};

export const reportSchema = z.object({
  rows: z.array(
    z.object({ id: z.int(), title: z.string(), score: z.number(), open: z.boolean(), tags: z.array(z.string()) }),
  ),
});

/** Returns exchanges of four messages: prompt, tool call, tool output and response. Three contain OUTPUT_MARKER. */
export function generateHistory(messageCount) {
  const generateText = (index, length) =>
    `In step ${index} ${OUTPUT_MARKER}.`.padEnd(length, ' It notes "café",\nand goes on.');
  return Array.from({ length: Math.ceil(messageCount / 4) }, (_, index) => ({
    prompt: generateText(index, 150),
    toolCall: { id: `call_past_${index}`, name: 'tool_0', args: { query: `item number ${index}`, limit: 5 } },
    toolOutput: generateText(index, 1000),
    response: generateText(index, 400),
  }));
}

/** Returns 10 random buffers with a JPEG signature, `totalBytes` in total. No implementation decodes them. */
export function generateImages(totalBytes) {
  const signature = Buffer.from([0xff, 0xd8, 0xff, 0xe0]);
  return Array.from({ length: 10 }, () => Buffer.concat([signature, randomBytes(Math.ceil(totalBytes / 10))]));
}
