// Records a run of the refund agent, for the replay tests.
import { run } from 'coderun-agent';
import { scriptedModel } from 'coderun-agent/testing';
import { createRefundAgent } from '../fixtures/refund-agent.mjs';
import { createNamedCallReply, createRecordCollector } from './governed.mjs';

const ORDER = { order: 7 };

/** Records a run with history, reasoning, a denial, a subagent, a handoff and an approval. */
export async function recordRefund() {
  const providers = {
    Triage: scriptedModel([
      {
        thinking: 'Look first.',
        ...createNamedCallReply(['look_up', { ...ORDER, token: 'not-a-real-token' }], ['erase', ORDER]),
      },
      createNamedCallReply(['delegate_to_auditor', { task: 'Check order 7.' }], 'handoff_to_billing'),
    ]),
    Auditor: scriptedModel([createNamedCallReply(['look_up', ORDER]), 'It was paid twice.']),
    Billing: scriptedModel([createNamedCallReply(['refund', ORDER]), 'Refunded 12 €.']),
  };
  const input = [
    { role: 'user', content: 'Hello.' },
    { role: 'assistant', content: 'How can I help?' },
    { role: 'user', content: 'Refund order 7.' },
  ];
  const { record, records } = createRecordCollector({ replayable: true });
  const agent = createRefundAgent({ providers, execute: (name) => `${name} done` });
  const { history } = await run(agent, input, { record, permissionHandler: () => true });
  return { record: records[0], history };
}
