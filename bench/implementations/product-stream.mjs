// This package, with events consumed by `for await` instead of an `onEvent` listener.
import { assertSuccess, createBenchAgent } from './product.mjs';

export function prepareAgent(job) {
  const agent = createBenchAgent(job);
  return async (onText) => {
    const stream = agent.stream('Go.');
    for await (const event of stream) if (event.type === 'stream') onText(event.chunk);
    return assertSuccess(await stream.result).content;
  };
}
