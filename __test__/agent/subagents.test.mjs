import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createAgent, createSubagentTool } from 'coderun-agent';
import { waitForever } from '../support/async.mjs';
import { USAGE, createTextResponse, createToolCallResponse } from '../support/chat.mjs';
import { filterByType } from '../support/objects.mjs';
import {
  DENIAL_MESSAGE,
  createCallReply,
  createScriptedAgent,
  createSpyTool,
  getStreamChunks,
  getToolMessages,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';

const createDelegationReply = (...names) =>
  createCallReply(...names.map((name) => [`delegate_to_${name}`, { task: 'Help.' }, `to_${name}`]));

/** Creates an agent that responds with `reply`, and then answers with the joined results of its calls. */
function createForwardingAgent(name, reply, config) {
  async function createReply({ messages }) {
    if (messages.length === 1) return { ...reply, usage: USAGE };
    return { text: [getToolMessages(messages).join(' & ')], usage: USAGE };
  }
  return createScriptedAgent(createReply, { name, ...config }).agent;
}

test('an agent in `tools` receives only its task and context, and its answer is the tool result', async (t) => {
  const { settings, requests } = await startModelServer(t, [
    createToolCallResponse(['delegate_to_fact_checker', { task: 'Check the date.', context: 'It says 1851.' }]),
    createTextResponse('It was 1852.'),
    createTextResponse('Corrected.'),
  ]);
  const checker = createAgent({ ...settings, name: 'Fact Checker', instructions: 'Verify.' });
  const editor = createAgent({ ...settings, name: 'Editor', instructions: 'Edit.', tools: [checker] });
  const result = await editor.run('Edit my essay');
  const { name, parameters } = requests[0].body.tools[0].function;
  assert.deepEqual(
    [name, Object.keys(parameters.properties), parameters.required],
    ['delegate_to_fact_checker', ['task', 'context'], ['task']],
  );
  assert.deepEqual(requests[1].body.messages, [
    { role: 'system', content: 'Verify.' },
    { role: 'user', content: 'Check the date.\n\nContext:\nIt says 1851.' },
  ]);
  assert.deepEqual([result.content, getToolMessages(result.history)], ['Corrected.', ['It was 1852.']]);
  assert.equal(result.lastAgent, editor);
});

test('usage and events propagate to ancestors, and subagents inherit context and workspace', async () => {
  const [locationTool] = createSpyTool('where', {
    execute: (_args, runContext) => `${runContext.agentName} ${runContext.context} ${runContext.workspaceFolder}`,
  });
  const leafAgent = createForwardingAgent('Low', createCallReply(['where']), { tools: [locationTool] });
  const middleAgent = createForwardingAgent('Mid', createDelegationReply('low'), { subagents: [leafAgent] });
  const rootAgent = createForwardingAgent('Top', createDelegationReply('mid'), {
    tools: [middleAgent],
    workspace: import.meta.dirname,
  });
  const events = [];
  const result = await rootAgent.run('Go.', { context: 'mine', onEvent: (event) => events.push(event) });
  const answer = `Low mine ${import.meta.dirname}`;
  assert.deepEqual([result.content, getStreamChunks(events), result.usage.total_tokens], [answer, [answer], 90]);
  assert.deepEqual(
    [rootAgent, middleAgent, leafAgent].map((agent) => agent.getUsage().total_tokens),
    [90, 60, 30],
  );
  const streamEvent = { type: 'stream', chunk: answer };
  assert.deepEqual(
    events.find(({ event }) => event?.event?.type === 'stream'),
    {
      type: 'subagent_event',
      subagent: 'Mid',
      id: 'to_mid',
      scope: '1.0/',
      event: { type: 'subagent_event', subagent: 'Low', id: 'to_low', scope: '1.0/1.0/', event: streamEvent },
    },
  );
  assert.equal(filterByType(events, 'done').length, 1);
});

test('with parallelTools subagents run concurrently, and their approvals are sequential', async () => {
  const bothStarted = Promise.withResolvers();
  const log = [];
  const [barrierTool, executedCalls] = createSpyTool('meet', {
    needsApproval: true,
    async execute({ label }) {
      if (executedCalls.length === 2) bothStarted.resolve();
      await bothStarted.promise;
      return label;
    },
  });
  async function permissionHandler() {
    log.push('requested');
    await runScriptedAgent(['A pause.']);
    log.push('resolved');
    return true;
  }
  const tools = ['a', 'b'].map((label) =>
    createForwardingAgent(label, createCallReply(['meet', { label }]), { tools: [barrierTool] }),
  );
  const result = await createForwardingAgent('Top', createDelegationReply('a', 'b'), {
    tools,
    parallelTools: true,
    permissionHandler,
  }).run('Go.');
  assert.deepEqual([result.content, log], ['a & b', ['requested', 'resolved', 'requested', 'resolved']]);
});

const allowAll = () => true;
const denyAll = () => false;
const BLOCKED_MESSAGE = 'Error: A guardrail blocked this call: Not that.';
const blockErase = (name) => ({ pass: name !== 'erase', error: 'Not that.' });

for (const [title, parentConfig, subagentConfig, expectedContent] of [
  [
    "a parent's tool guardrail applies to its subagent",
    { toolGuardrails: [blockErase] },
    { toolGuardrails: [allowAll] },
    BLOCKED_MESSAGE,
  ],
  ['a subagent can add a guardrail', { toolGuardrails: [allowAll] }, { toolGuardrails: [blockErase] }, BLOCKED_MESSAGE],
  ["a parent can gate a subagent's tool", { needsApproval: ['erase'], permissionHandler: denyAll }, {}, DENIAL_MESSAGE],
  [
    'a subagent cannot grant an approval that its parent requires',
    { needsApproval: ['erase'], permissionHandler: denyAll },
    { needsApproval: false, permissionHandler: allowAll },
    DENIAL_MESSAGE,
  ],
  [
    "a subagent without a handler uses its parent's",
    { permissionHandler: allowAll },
    { needsApproval: true },
    'erase ran',
  ],
  [
    'a subagent with a handler uses it for its own needsApproval',
    { permissionHandler: allowAll },
    { needsApproval: true, permissionHandler: denyAll },
    DENIAL_MESSAGE,
  ],
]) {
  test(title, async () => {
    const [eraseTool, executedCalls] = createSpyTool('erase');
    const subagent = createForwardingAgent('Aide', createCallReply(['erase']), {
      tools: [eraseTool],
      ...subagentConfig,
    });
    const agentConfigResult = await createForwardingAgent('Top', createDelegationReply('aide'), {
      tools: [subagent],
      ...parentConfig,
    }).run('Go.');
    const runOptionsResult = await createForwardingAgent('Top', createDelegationReply('aide'), {
      tools: [subagent],
    }).run('Go.', parentConfig);
    assert.deepEqual(
      [agentConfigResult.content, runOptionsResult.content, executedCalls.length],
      [expectedContent, expectedContent, expectedContent === 'erase ran' ? 2 : 0],
    );
  });
}

test('a handler that parent and subagent share is called once per tool call', async () => {
  const requestedToolNames = [];
  function permissionHandler(name) {
    requestedToolNames.push(name);
    return true;
  }
  const approvalConfig = { needsApproval: ['erase'], permissionHandler };
  const subagent = createForwardingAgent('Aide', createCallReply(['erase']), {
    tools: [createSpyTool('erase')[0]],
    ...approvalConfig,
  });
  await createForwardingAgent('Top', createDelegationReply('aide'), { tools: [subagent], ...approvalConfig }).run(
    'Go.',
  );
  assert.deepEqual(requestedToolNames, ['erase']);
});

test('createSubagentTool renames and gates an agent', async () => {
  const subagent = createScriptedAgent(['Unused.'], { name: 'Aide' });
  const tools = [createSubagentTool(subagent.agent, { name: 'consult', description: 'Costly.', needsApproval: true })];
  const script = [createCallReply(['consult', { task: 'Help.' }]), 'Alone, then.'];
  const { result, requests } = await runScriptedAgent(script, { tools, permissionHandler: denyAll });
  assert.deepEqual([requests[0].tools[0].name, requests[0].tools[0].description], ['consult', 'Costly.']);
  assert.deepEqual([getToolMessages(result.history), subagent.requests.length], [[DENIAL_MESSAGE], 0]);
});

for (const [limitName, step, config, error] of [
  ['input guardrail', 'Unused.', { inputGuardrails: [() => ({ pass: false, error: 'Not mine.' })] }, 'Not mine.'],
  ['timeout', waitForever, { timeoutMs: 20 }, 'The run took longer than its `timeoutMs` of 20.'],
  [
    'turn limit',
    createCallReply(['none']),
    { maxIterations: 1 },
    'The run reached its limit of 1 turns without an answer.',
  ],
]) {
  test(`a subagent stopped by its ${limitName} is reported to the parent, which continues`, async () => {
    const subagent = createScriptedAgent([step], { name: 'Aide', ...config }).agent;
    const { status, content } = await createForwardingAgent('Top', createDelegationReply('aide'), {
      tools: [subagent],
    }).run('Go.');
    assert.deepEqual([status, content], ['completed', `Error: The agent Aide failed: ${error}`]);
  });
}

test("a parent's output guardrails suppress its subagent's stream events", async () => {
  const subagent = createScriptedAgent(['Unchecked words.'], { name: 'Aide' }).agent;
  const { events } = await runScriptedAgent([createDelegationReply('aide'), 'Done.'], {
    tools: [subagent],
    outputGuardrails: [allowAll],
  });
  assert.deepEqual(getStreamChunks(filterByType(events, 'subagent_event').map(({ event }) => event)), []);
});

for (const [description, args, expectedError] of [
  ['an unknown argument', { task: 'Help.', files: ['a.txt'] }, /'files' was unexpected/],
  ['a misspelled `context`', { task: 'Help.', Context: 'Only read.' }, /'Context' was unexpected/],
  ['an unknown argument that is null', { task: 'Help.', model: null }, /'model' was unexpected/],
  ['two unknown arguments', { task: 'Help.', model: 'large', tools: [] }, /'model', 'tools' were unexpected/],
  ['`prompt` instead of `task`', { prompt: 'Help.' }, /"task" is a required property/],
]) {
  test(`a delegation with ${description} is rejected before approval, and can be corrected`, async () => {
    const { agent, requests } = createScriptedAgent(() => 'Helped.', { name: 'Aide' });
    for (const [toolName, config] of [
      ['delegate_to_aide', { subagents: [agent] }],
      ['delegate_to_aide', { tools: [agent] }],
      ['consult', { tools: [createSubagentTool(agent, { name: 'consult' })] }],
    ]) {
      const validArgs = { task: 'Help.', context: 'Only read.' };
      const approvedArgs = [];
      function permissionHandler(_name, callArgs) {
        approvedArgs.push(callArgs);
        return true;
      }
      const script = [createCallReply([toolName, args]), createCallReply([toolName, validArgs]), 'Done.'];
      const { result } = await runScriptedAgent(script, { ...config, needsApproval: true, permissionHandler });
      const [rejection, answer] = getToolMessages(result.history);
      assert.match(rejection, expectedError);
      assert.deepEqual([answer, approvedArgs], ['Helped.', [validArgs]]);
    }
    assert.equal(requests.length, 3);
  });
}
