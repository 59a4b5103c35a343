// The `queued` event, in each place that reports it.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { startChat } from '../server/support.mjs';
import { createCapturingLogger } from '../support/governed.mjs';
import { filterByType } from '../support/objects.mjs';
import { createAgentWithEnv } from '../support/outcomes.mjs';
import { createTracingFixture } from '../support/otel.mjs';
import { getEventData, openTestRuntime, readStoredEvents } from '../support/runtime.mjs';
import { createCallReply } from '../support/scripted.mjs';
import { createHandlerFixture } from '../support/service.mjs';
import { startBlockedEndpoint, startRun } from './support.mjs';

const QUEUED_EVENT = { type: 'queued', reason: 'rate_limit' };

async function runWithLogger(t, logger) {
  const { settings, release } = await startBlockedEndpoint(t);
  const { result, waitForEvent } = startRun(t, settings, 'Hi', { logger });
  await waitForEvent('queued');
  release();
  await result;
}

test('agent.stream yields queued once, while the request waits', async (t) => {
  const { settings, release } = await startBlockedEndpoint(t);
  const events = [];
  for await (const event of createAgentWithEnv({}, settings).stream('Hi')) {
    if (event.type === 'queued') release();
    if (event.type === 'queued' || event.type === 'stream') events.push(event);
  }
  assert.deepEqual(events, [QUEUED_EVENT, { type: 'stream', chunk: 'Done.' }]);
});

test('the logger receives queued before request_started', async (t) => {
  const { logger, logEvents } = createCapturingLogger();
  await runWithLogger(t, logger);
  assert.deepEqual(
    logEvents.slice(0, 4).map(({ type }) => type),
    ['run_started', 'turn_started', 'queued', 'request_started'],
  );
  assert.deepEqual(
    filterByType(logEvents, 'queued').map(({ reason, level }) => [reason, level]),
    [['rate_limit', 'info']],
  );
});

test('a trace has the span event coderun.queued', async (t) => {
  const { logger, spans } = createTracingFixture(t);
  await runWithLogger(t, logger);
  const spanEvents = spans.flatMap(({ events }) => events).filter(({ name }) => name === 'coderun.queued');
  assert.deepEqual(
    spanEvents.map(({ attributes }) => attributes.reason),
    ['rate_limit'],
  );
});

test('a runtime streams and stores response.queued', async (t) => {
  const { settings, release } = await startBlockedEndpoint(t);
  const runtime = await openTestRuntime(t, [], settings);
  const stream = runtime.agent.stream({ input: 'Go.' });
  for await (const { eventType } of stream) if (eventType === 'response.queued') release();
  assert.deepEqual(getEventData(await readStoredEvents(runtime, stream.runId), 'response.queued'), [QUEUED_EVENT]);
});

for (const isDelegated of [false, true]) {
  test(`useChat receives a transient data-queued part${isDelegated ? ' from a subagent' : ''}`, async (t) => {
    const { settings, release } = await startBlockedEndpoint(t);
    let agent = createAgent({ ...settings, name: 'Clerk' });
    if (isDelegated) {
      const provider = scriptedModel([createCallReply(['delegate_to_clerk', { task: 'Help.' }]), 'Done.']);
      agent = createAgent({ name: 'Lead', provider, subagents: [agent] });
    }
    const api = await createHandlerFixture(t, [], { config: { agents: [agent] }, agent, hitlMode: 'disabled' });
    const dataParts = [];
    function onData({ type, data }) {
      dataParts.push([type, data]);
      release();
    }
    const chat = await startChat(api, { onData });
    assert.deepEqual(dataParts, [['data-queued', { reason: 'rate_limit' }]]);
    assert.deepEqual(chat.partSummaries.slice(isDelegated ? 1 : 0), ['Done.']);
  });
}
