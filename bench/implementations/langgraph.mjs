// LangGraph's tool loop with a checkpointer. As in the product, each step is committed before the next one starts.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { tool } from '@langchain/core/tools';
import { MessagesAnnotation, START, StateGraph } from '@langchain/langgraph';
import { ToolNode, toolsCondition } from '@langchain/langgraph/prebuilt';
import { ChatOpenAI } from '@langchain/openai';

const { directory, database } = JSON.parse(process.argv[2]);

async function createSqliteSaver() {
  const { SqliteSaver } = await import('@langchain/langgraph-checkpoint-sqlite');
  const saver = SqliteSaver.fromConnString(join(directory, `${randomUUID()}.db`));
  saver.db.pragma('journal_mode = WAL');
  saver.db.pragma('synchronous = FULL');
  return saver;
}

/** The default pool size is 10 connections, the same as the product's. */
async function createPostgresSaver() {
  const { PostgresSaver } = await import('@langchain/langgraph-checkpoint-postgres');
  const saver = PostgresSaver.fromConnString(database);
  await saver.setup();
  return saver;
}

export async function prepareAgent({ baseUrl, model, tools }) {
  const graphTools = tools.map((spec) =>
    tool(spec.execute, { name: spec.name, description: spec.description, schema: spec.parameters }),
  );
  const chatModel = new ChatOpenAI({ model, apiKey: 'none', configuration: { baseURL: baseUrl } }).bindTools(
    graphTools,
  );
  const systemMessage = { role: 'system', content: 'Answer briefly.' };
  const checkpointer = database ? await createPostgresSaver() : await createSqliteSaver();
  const graph = new StateGraph(MessagesAnnotation)
    .addNode('model', async ({ messages }) => ({ messages: [await chatModel.invoke([systemMessage, ...messages])] }))
    .addNode('tools', new ToolNode(graphTools))
    .addEdge(START, 'model')
    .addConditionalEdges('model', toolsCondition)
    .addEdge('tools', 'model')
    .compile({ checkpointer });

  async function runAgent(onText, configurable = { thread_id: randomUUID() }) {
    let output = '';
    const options = { configurable, durability: 'sync', streamMode: 'messages', recursionLimit: 2000 };
    for await (const [message] of await graph.stream({ messages: [{ role: 'user', content: 'Go.' }] }, options)) {
      if (message.type !== 'ai' || !message.text) continue;
      output += message.text;
      onText(message.text);
    }
    return output;
  }
  // An unmeasured run verifies that the output is persisted.
  const configurable = { thread_id: randomUUID() };
  const output = await runAgent(() => {}, configurable);
  const storedState = await graph.getState({ configurable });
  assert.equal(output, storedState.values.messages.at(-1).text);
  return runAgent;
}
