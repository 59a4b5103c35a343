// Tool definitions shared by all implementations.
export const toolSpecs = Array.from({ length: 10 }, (_, i) => ({
  name: `tool_${i}`,
  description: `Look up records in collection ${i} by a free-text query and return the best matches.`,
  parameters: {
    type: 'object',
    properties: {
      query: { type: 'string', description: 'What to look for' },
      limit: { type: 'integer', minimum: 1, maximum: 50, description: 'How many matches' },
    },
    required: ['query', 'limit'],
    additionalProperties: false,
  },
}));

export const createToolOutput = (byteCount = 100) => 'match: "record" found\n'.repeat(byteCount).slice(0, byteCount);
