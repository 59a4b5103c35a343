import { toolSpecs } from '../lib/tools.mjs';

export const [TOOL] = toolSpecs;
export const TOOL_OUTPUT = 'match: "record" found\n'.repeat(5);
export const createToolArguments = (callIndex) => ({ query: `item number ${callIndex}`, limit: 5 });
