// The agent of the service tests. Its prompt lists the tools to call, so any process can produce any turn's reply.
import { setTimeout as sleep } from 'node:timers/promises';
import { createAgent, tool } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { NO_EFFECT_OUTPUT } from './ledger.mjs';

/** Appears in every prompt, argument, output and error. It must never reach Temporal. */
export const PRIVATE_TEXT = 'card-4242';

/** Creates a request that calls the tools in `steps`, one in each turn. The step `fail` makes the model fail. */
export const createRequest = (runId, ...steps) => ({
  agent: 'TestAgent',
  runId,
  input: [PRIVATE_TEXT, ...steps].join(' '),
});

function createReply({ messages }) {
  const getContents = (role) => messages.filter((message) => message.role === role).map(({ content }) => content);
  const [prompt, ...steeringMessages] = getContents('user');
  const outputs = getContents('tool');
  const completedStepCount = outputs.filter((output) => output !== NO_EFFECT_OUTPUT).length;
  const name = prompt.split(' ')[1 + completedStepCount];
  if (name === 'fail') return { error: Object.assign(new Error(`No model for ${PRIVATE_TEXT}.`), { status: 400 }) };
  if (name) return { toolCalls: [{ name, id: `call_${outputs.length}`, args: { card: PRIVATE_TEXT } }] };
  return [`Finished with ${PRIVATE_TEXT}.`, ...outputs, ...steeringMessages].join('\n');
}

/** `needsApproval` names an unknown tool, which is detected only after a run has started. */
const misconfiguredAgent = createAgent({
  name: 'Misconfigured',
  provider: scriptedModel([]),
  needsApproval: ['absent'],
});

export const createAgents = (ledger) => [createTestAgent(ledger), misconfiguredAgent];

function createTestAgent(ledger) {
  const createTool = (name, implementation, traits) =>
    tool({
      name,
      description: name,
      parameters: { type: 'object' },
      ...traits,
      async execute(_args, call) {
        await implementation(call, () => ledger.record(call.runId, name, call));
        return `${name} ran on ${PRIVATE_TEXT}.`;
      },
    });

  // The delays let a kill occur before or after the effect.
  async function recordBetweenDelays(_call, recordEffect) {
    await sleep(Math.random() * 100);
    recordEffect();
    await sleep(Math.random() * 100);
  }
  async function waitForRelease({ runId, signal }, recordEffect) {
    recordEffect();
    while (!ledger.isReleased(runId)) await sleep(10, undefined, { signal });
  }
  function blockEventLoop({ runId }, recordEffect) {
    recordEffect();
    while (!ledger.isReleased(runId)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
  }

  return createAgent({
    name: 'TestAgent',
    provider: scriptedModel(createReply),
    tools: [
      createTool('charge', recordBetweenDelays),
      createTool('refund', recordBetweenDelays, { needsApproval: true }),
      createTool('blocking_write', waitForRelease),
      createTool('blocking_read', waitForRelease, { isReadOnly: true }),
      createTool('block_event_loop', blockEventLoop),
      createTool('reject', () => Promise.reject(new Error(`The tool failed on ${PRIVATE_TEXT}.`))),
    ],
  });
}
