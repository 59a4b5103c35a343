// Implementation-independent workloads, one per feature. Each case has:
// - `size`: the larger of the two measured sizes, in `unit`s, and optionally `maxSize`, the largest supported size;
// - `runCount`: runs per sample;
// - `peers`: the peers that support the feature;
// - `buildSpec(size, spies)`: returns an agent spec whose callbacks come from `spies`, which records their calls;
// - `getExpectedCalls(size)`: returns the expected number of tool executions and checks per run.
import { toolSpecs } from '../lib/tools.mjs';
import {
  createJsonSchemaTool,
  createZodTool,
  fileTool,
  generateHistory,
  generateImages,
  reportSchema,
} from './inputs.mjs';

const FASTEST_PEERS = ['pi', 'ai-sdk'];
const MB = 1_000_000;

const createArray = (length, createItem) => Array.from({ length }, (_, i) => createItem(i));
const attachExecutor = (specs, spies) => specs.map((spec) => ({ ...spec, execute: spies.executeTool }));

const buildToolLoopSpec = (turnCount, spies, scriptSuffix = '') => ({
  model: `turns=${turnCount},tokens=20${scriptSuffix}`,
  tools: attachExecutor(toolSpecs, spies),
});

const TOOL_LOOP_DEFAULTS = {
  unit: 'turns',
  size: 20,
  runCount: 20,
  peers: FASTEST_PEERS,
  getExpectedCalls: (turnCount) => ({ executionCount: turnCount }),
};

const createPerRequestCase = (createTool, peers) => ({
  unit: 'tools',
  size: 100,
  runCount: 100,
  peers,
  createsAgentPerRequest: true,
  buildSpec: (toolCount, spies) => ({
    model: `turns=1,tokens=20,bytes=${toolCount * 300}`,
    tools: attachExecutor(createArray(toolCount, createTool), spies),
  }),
  getExpectedCalls: () => ({ executionCount: 1 }),
});

const createStreamingCase = (readMode) => ({
  unit: 'tokens',
  size: 4000,
  runCount: 20,
  peers: FASTEST_PEERS,
  buildSpec: (tokenCount) => ({ model: `turns=0,tokens=${tokenCount}`, readMode }),
});

const createStructuredOutputCase = (readMode, peers) => ({
  unit: 'bytes',
  size: MB,
  runCount: 5,
  peers,
  buildSpec: (size) => ({ model: `turns=0,text=json,size=${size}`, outputSchema: reportSchema, readMode }),
});

const buildParentSpec = (subagents) => ({
  model: `turns=1,tokens=20,tool=delegate_to_helper,args=task,calls=${subagents.length},quotes=${subagents.length}`,
  subagents: subagents.map((agent, i) => ({ ...agent, name: `helper_${i}` })),
});

function buildNestedSpec(depth, spies) {
  if (depth === 0) return buildToolLoopSpec(1, spies);
  return buildParentSpec([buildNestedSpec(depth - 1, spies)]);
}

function buildHandoffChain(index, lastIndex, spies) {
  const name = `helper_${index}`;
  // The endpoint counts each previous handoff as a turn.
  if (index === lastIndex) return { ...buildToolLoopSpec(index + 1, spies), name };
  const model = `turns=${index + 1},tokens=20,tool=handoff_to_helper,args=none,first=${index + 1}`;
  return { name, model, handoff: buildHandoffChain(index + 1, lastIndex, spies) };
}

export const cases = {
  'agent-per-request': createPerRequestCase(createJsonSchemaTool, FASTEST_PEERS),
  'zod-per-request': createPerRequestCase(createZodTool, ['ai-sdk', 'openai-agents']),
  'zod-tools': {
    ...TOOL_LOOP_DEFAULTS,
    peers: ['ai-sdk', 'openai-agents'],
    buildSpec: (turnCount, spies) => ({
      ...buildToolLoopSpec(turnCount, spies),
      tools: attachExecutor(createArray(10, createZodTool), spies),
    }),
  },
  'tool-guardrails': {
    ...TOOL_LOOP_DEFAULTS,
    buildSpec: (turnCount, spies) => ({ ...buildToolLoopSpec(turnCount, spies), toolGuardrail: spies.runCheck }),
    getExpectedCalls: (turnCount) => ({ executionCount: turnCount, checkCount: turnCount }),
  },
  'text-guardrails': {
    unit: 'of each kind',
    size: 20,
    runCount: 100,
    peers: ['openai-agents'],
    buildSpec: (guardrailCount, spies) => ({
      model: 'turns=0,tokens=20',
      textGuardrails: createArray(guardrailCount, () => spies.runCheck),
    }),
    getExpectedCalls: (guardrailCount) => ({ checkCount: 2 * guardrailCount }),
  },
  approvals: {
    ...TOOL_LOOP_DEFAULTS,
    buildSpec: (turnCount, spies) => ({ ...buildToolLoopSpec(turnCount, spies), approveCall: spies.runCheck }),
    getExpectedCalls: (turnCount) => ({ executionCount: turnCount, checkCount: turnCount }),
  },
  'agent-stream': createStreamingCase('stream'),
  'to-stream': createStreamingCase('toStream'),
  'subagents-wide': {
    unit: 'subagents',
    size: 50,
    runCount: 10,
    peers: FASTEST_PEERS,
    buildSpec: (subagentCount, spies) => buildParentSpec(createArray(subagentCount, () => buildToolLoopSpec(1, spies))),
    getExpectedCalls: (subagentCount) => ({ executionCount: subagentCount }),
  },
  'subagents-deep': {
    unit: 'levels',
    size: 10,
    maxSize: 16,
    runCount: 20,
    peers: FASTEST_PEERS,
    buildSpec: buildNestedSpec,
    getExpectedCalls: () => ({ executionCount: 1 }),
  },
  handoffs: {
    unit: 'handoffs',
    size: 10,
    runCount: 20,
    peers: ['openai-agents'],
    buildSpec: (handoffCount, spies) => buildHandoffChain(0, handoffCount, spies),
    getExpectedCalls: () => ({ executionCount: 1 }),
  },
  history: {
    unit: 'messages',
    size: 1000,
    runCount: 50,
    peers: FASTEST_PEERS,
    buildSpec(messageCount, spies) {
      const history = generateHistory(messageCount);
      return { ...buildToolLoopSpec(0, spies, `,quotes=${history.length * 3}`), history };
    },
  },
  'tool-argument': {
    unit: 'bytes',
    size: MB,
    runCount: 5,
    peers: FASTEST_PEERS,
    buildSpec: (size, spies) => ({
      model: `turns=1,tokens=20,args=file,size=${size},bytes=${size}`,
      tools: attachExecutor([fileTool], spies),
    }),
    getExpectedCalls: () => ({ executionCount: 1 }),
  },
  'structured-answer': createStructuredOutputCase('result', ['ai-sdk', 'openai-agents']),
  'partial-output': createStructuredOutputCase('partial', ['ai-sdk']),
  images: {
    unit: 'bytes',
    size: 20 * MB,
    runCount: 5,
    peers: FASTEST_PEERS,
    buildSpec(size, spies) {
      const base64Length = Math.floor((size * 4) / 3);
      return { ...buildToolLoopSpec(1, spies, `,bytes=${base64Length}`), images: generateImages(size) };
    },
    getExpectedCalls: () => ({ executionCount: 1 }),
  },
  https: { ...TOOL_LOOP_DEFAULTS, tls: true, buildSpec: buildToolLoopSpec },
  'https-handshakes': {
    ...TOOL_LOOP_DEFAULTS,
    runCount: 10,
    tls: true,
    buildSpec: (turnCount, spies) => buildToolLoopSpec(turnCount, spies, ',close=1'),
  },
};
