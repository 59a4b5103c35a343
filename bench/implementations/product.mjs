// This package's public API with default settings. The harness sets BENCH_PRODUCT to the entry point's URL.
const { createAgent, tool } = await import(process.env.BENCH_PRODUCT);

export function createBenchAgent({ protocol, baseUrl, model, tools }, settings) {
  return createAgent({
    provider: protocol,
    baseurl: baseUrl,
    apikey: 'none',
    model,
    instructions: 'Answer briefly.',
    maxIterations: 1000,
    tools: tools.map((spec) => tool(spec)),
    ...settings,
  });
}

/** Returns `result`, or throws its error if the run failed. */
export function assertSuccess(result) {
  if (!result.success) throw new Error(String(result.error ?? result.status));
  return result;
}

export function prepareAgent(job) {
  const agent = createBenchAgent(job);
  return async (onText) => {
    const result = await agent.run('Go.', {
      onEvent(event) {
        if (event.type === 'stream') onText(event.chunk);
      },
    });
    return assertSuccess(result).content;
  };
}
