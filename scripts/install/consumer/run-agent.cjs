// Takes the package as an argument, so that each loading method runs the same agent.
module.exports = async function runAgent({ createAgent, tool }) {
  const add = tool({
    name: 'add',
    description: 'Adds two numbers.',
    parameters: { type: 'object', properties: { a: { type: 'number' }, b: { type: 'number' } }, required: ['a', 'b'] },
    execute: async ({ a, b }) => a + b,
  });
  const agent = createAgent({
    provider: 'openai-compatible',
    baseurl: process.env.MODEL_URL,
    model: 'm',
    tools: [add],
  });
  const stream = agent.stream('What is 19 + 23?');
  let text = '';
  for await (const event of stream) if (event.type === 'stream') text += event.chunk;
  const result = await stream.result;
  if (!result.success) throw result.cause;
  return text;
};
