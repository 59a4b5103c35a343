// The spans of runs that the handler serves.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { createTracingFixture } from '../support/otel.mjs';
import { createCallReply, createSpyTool } from '../support/scripted.mjs';
import { createHandlerFixture } from '../support/service.mjs';
import { RUN_REQUEST, readAllEvents } from './support.mjs';

/** Runs a priced agent that delegates twice in parallel to an unpriced subagent, whose calls share an id. */
async function traceParallelDelegations(t) {
  const { logger, findSpans } = createTracingFixture(t);
  const helper = createAgent({
    name: 'Helper',
    provider: scriptedModel(({ messages }) =>
      messages.at(-1).role === 'tool' ? 'Done.' : createCallReply(['find', {}, 'call_0']),
    ),
    tools: [createSpyTool('find')[0]],
  });
  const delegation = ['delegate_to_helper', { task: 'Find it.' }];
  const agent = createAgent({
    name: 'Lead',
    provider: scriptedModel([createCallReply(delegation, delegation), 'Done.']),
    pricing: { input: 3, output: 7 },
    parallelTools: true,
    subagents: [helper],
  });
  const api = await createHandlerFixture(t, [], { config: { agents: [agent], logger }, agent, hitlMode: 'disabled' });
  await readAllEvents(api.send('/runs', RUN_REQUEST));
  return findSpans;
}

test('tool spans that share a call id differ in coderun.scope', async (t) => {
  const findSpans = await traceParallelDelegations(t);
  const identities = findSpans('execute_tool find').map(
    ({ attributes }) => attributes['coderun.scope'] + attributes['gen_ai.tool.call.id'],
  );
  assert.deepEqual(identities.sort(), ['1.0/call_0', '1.1/call_0']);
});

test("an agent's span has no cost if one of its models has no price", async (t) => {
  const findSpans = await traceParallelDelegations(t);
  assert.ok(findSpans('chat scripted')[0].attributes['coderun.usage.cost_usd'] > 0);
  assert.equal(findSpans('invoke_agent Lead')[0].attributes['coderun.usage.cost_usd'], undefined);
});
