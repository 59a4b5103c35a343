// Runs the service in a child process that tests can kill: node refund-service.mjs DIRECTORY PORT.
// Each refund appends a line to DIRECTORY/refunds, and never returns if DIRECTORY/hang exists.
import { once } from 'node:events';
import { appendFileSync, existsSync } from 'node:fs';
import { join } from 'node:path';
import { createAgent, tool } from 'coderun-agent';
import { startService } from './service.mjs';

const [directory, port] = process.argv.slice(2);
const resumeMessage = once(process, 'message');
process.on('disconnect', () => process.exit());

const provider = {
  model: 'test-model',
  async *stream({ messages }) {
    if (messages.at(-1).role === 'tool') {
      yield { type: 'text', text: 'The refund is on its way.' };
    } else {
      yield { type: 'text', text: 'Order 7 was charged twice,' };
      await resumeMessage;
      yield { type: 'text', text: ' so I will refund it.' };
      yield { type: 'tool_call', name: 'refund', arguments: { order: 7 } };
    }
    yield { type: 'finish' };
  },
};
const refund = tool({
  name: 'refund',
  needsApproval: true,
  execute({ order }) {
    appendFileSync(join(directory, 'refunds'), `order ${order}\n`);
    return existsSync(join(directory, 'hang')) ? new Promise(() => {}) : 'Refunded.';
  },
});
const agent = createAgent({ name: 'Billing', provider, tools: [refund] });
const { origin } = await startService(agent, { database: join(directory, 'runs.db'), port: Number(port) });
process.send(origin);
