import assert from 'node:assert/strict';
import { once } from 'node:events';
import { describe, test } from 'node:test';
import { createAgent } from 'coderun-agent';
import coderunTools from 'coderun-agent/tools';
import * as chat from '../support/chat.mjs';
import {
  DENIAL_MESSAGE,
  createCallReply,
  createScriptedAgent,
  createThrower,
  getToolMessages,
  runScriptedAgent,
} from '../support/scripted.mjs';
import { startModelServer } from '../support/server.mjs';
import { createDirectory, writeTree } from '../support/workspace.mjs';

const PNG = Buffer.from('\x89PNG\r\n\x1a\n and some pixels', 'latin1');
const PNG_DATA_URI = `data:image/png;base64,${PNG.toString('base64')}`;
const URL_SCHEMA = { type: 'object', properties: { url: { type: 'string' } }, required: ['url'] };
const PAGE_ARGS = { url: 'http://127.0.0.1/' };

const createDefinition = (name, fields) => ({
  type: 'function',
  function: { name, description: `Does ${name}.`, ...fields },
});
const createSuccessResult = (content, extraFields) => ({ output: { success: true, content, ...extraFields } });
const getOutputs = (result) => result.toolCalls.map(({ output }) => output);
const getToolNames = (request) => request.body.tools.map((tool) => tool.function.name);

/** Records its calls. Its methods use private fields, so they throw if called without their receiver. */
class SpySuite {
  #definitions;
  #createResult;
  executedCalls = [];

  constructor(definitions, createResult = (name) => createSuccessResult(`${name} ran`)) {
    this.#definitions = definitions;
    this.#createResult = createResult;
  }

  getDefinitions() {
    return this.#definitions;
  }

  executeTool(name, args, options) {
    this.executedCalls.push([name, args]);
    return this.#createResult(name, args, options);
  }
}

const REGISTRATION_STYLES = {
  'a suite': (suite) => ({ tools: [suite] }),
  'bare definitions': (suite) => ({ tools: suite.getDefinitions(), executeTool: suite.executeTool.bind(suite) }),
};

const DEFINITION_FORMATS = {
  nested: createDefinition('open', { parameters: URL_SCHEMA }),
  flat: { type: 'function', name: 'open', description: 'Does open.', parameters: URL_SCHEMA },
  input_schema: { name: 'open', description: 'Does open.', input_schema: URL_SCHEMA },
  inputSchema: { name: 'open', description: 'Does open.', inputSchema: URL_SCHEMA, category: 'web' },
};

// Each case has the return value of `executeTool` and the expected output of the call.
const RESULT_CASES = {
  'a success': [createSuccessResult('Opened.'), { success: true, content: 'Opened.' }],
  'a success with a null error': [
    createSuccessResult('Opened.', { error: null }),
    { success: true, content: 'Opened.' },
  ],
  'a success without content': [{ output: { success: true } }, { success: true, content: '' }],
  'JSON content': [createSuccessResult({ tabs: [1, 2] }), { success: true, content: '{"tabs":[1,2]}' }],
  'an output among other fields': [
    { tool: 'open', ms: 3, ...createSuccessResult('Opened.') },
    { success: true, content: 'Opened.' },
  ],
  'an output with custom fields': [
    { output: { success: true, tab: 2 } },
    { success: true, content: '{"success":true,"tab":2}' },
  ],
  'a failure': [{ output: { success: false, error: 'No tab.' } }, { success: false, content: '', error: 'No tab.' }],
  'a failure with an Error': [
    { output: { success: false, content: 'Half.', error: new Error('No tab.') } },
    { success: false, content: 'Half.', error: 'No tab.' },
  ],
  'an unwrapped result': [
    { success: true, content: 'Opened.' },
    { success: true, content: 'Opened.' },
  ],
  'plain text': ['Opened.', { success: true, content: 'Opened.' }],
  'data that has a field named output': [
    { output: { volts: 5 } },
    { success: true, content: '{"output":{"volts":5}}' },
  ],
};

const IMAGES_BY_FORMAT = {
  'a Buffer': PNG,
  'a Uint8Array': new Uint8Array(PNG),
  'a data URI': PNG_DATA_URI,
};

for (const [style, createConfig] of Object.entries(REGISTRATION_STYLES)) {
  describe(`with ${style}`, () => {
    const runOpenTool = (createResult, config) =>
      runScriptedAgent([createCallReply(['open', PAGE_ARGS, 'call_1']), 'Done.'], {
        ...createConfig(new SpySuite([DEFINITION_FORMATS.nested], createResult)),
        ...config,
      });

    for (const [format, definition] of Object.entries(DEFINITION_FORMATS)) {
      test(`a definition in the ${format} format is sent to the model, and runs only with valid arguments`, async (t) => {
        const server = await startModelServer(t, [
          chat.createToolCallResponse(['open', { url: [] }], ['open', PAGE_ARGS]),
          chat.createTextResponse('Done.'),
        ]);
        const suite = new SpySuite([definition]);
        const result = await createAgent({ ...server.settings, ...createConfig(suite) }).run('Go.');
        assert.deepEqual(server.requests[0].body.tools, [DEFINITION_FORMATS.nested]);
        assert.deepEqual(
          getOutputs(result).map(({ success }) => success),
          [false, true],
        );
        assert.deepEqual(suite.executedCalls, [['open', PAGE_ARGS]]);
      });
    }

    for (const [kind, [returnValue, output]] of Object.entries(RESULT_CASES)) {
      test(`${kind} becomes the call's output`, async () => {
        const { result, requests } = await runOpenTool(async () => returnValue);
        assert.deepEqual(result.toolCalls, [{ id: 'call_1', name: 'open', args: PAGE_ARGS, output }]);
        if (output.content && output.success) assert.deepEqual(getToolMessages(requests[1].messages), [output.content]);
        assert.equal(result.content, 'Done.');
      });
    }

    test("the model receives both a failure's error and its content", async () => {
      const { requests } = await runOpenTool(() => ({
        output: { success: false, content: 'Half.', error: 'No tab.' },
      }));
      assert.deepEqual(getToolMessages(requests[1].messages), ['Half.\nError: No tab.']);
    });

    test('an executeTool that throws fails its call, and the run continues', async () => {
      const { result, requests } = await runOpenTool(createThrower(new Error('It crashed.')));
      assert.deepEqual(getToolMessages(requests[1].messages), ['Error: It crashed.']);
      assert.equal(result.content, 'Done.');
    });

    test("executeTool receives the run's context, its workspace and the call's id", async () => {
      const workspace = createDirectory();
      const context = { user: 'ada' };
      const receivedOptions = [];
      const suite = new SpySuite([createDefinition('open')], (_name, _args, options) => {
        receivedOptions.push(options);
      });
      await runScriptedAgent(
        [createCallReply(['open', {}, 'call_1']), 'Done.'],
        { ...createConfig(suite), workspace },
        { context },
      );
      assert.equal(receivedOptions[0].context, context);
      assert.deepEqual([receivedOptions[0].workspaceFolder, receivedOptions[0].callId], [workspace, 'call_1']);
    });

    test("cancelling the run aborts executeTool's signal", async () => {
      const started = Promise.withResolvers();
      const controller = new AbortController();
      const suite = new SpySuite([createDefinition('open')], (_name, _args, { signal }) => {
        const aborted = once(signal, 'abort');
        started.resolve({ aborted });
        return aborted;
      });
      const { agent } = createScriptedAgent([createCallReply(['open'])], createConfig(suite));
      const resultPromise = agent.run('Go.', { signal: controller.signal });
      const { aborted } = await started.promise;
      controller.abort();
      await aborted;
      assert.equal((await resultPromise).status, 'aborted');
    });

    test('a name that was not defined never reaches executeTool', async () => {
      const suite = new SpySuite([createDefinition('open')]);
      const { result } = await runScriptedAgent([createCallReply(['format_disk']), 'Done.'], createConfig(suite));
      assert.equal(getOutputs(result)[0].success, false);
      assert.deepEqual(suite.executedCalls, []);
    });

    for (const [location, definition, config] of [
      ['on the agent', createDefinition('click'), { needsApproval: ['click'] }],
      ['in the function', createDefinition('click', { needsApproval: true })],
      ['beside the function', { ...createDefinition('click'), needsApproval: true }],
    ]) {
      test(`needsApproval ${location} lets only an approved call run`, async () => {
        const suite = new SpySuite([createDefinition('look'), definition]);
        const approvalRequests = [];
        function permissionHandler(name, { x }) {
          approvalRequests.push([name, x]);
          return x === 2;
        }
        const script = [createCallReply(['look'], ['click', { x: 1 }], ['click', { x: 2 }]), 'Done.'];
        const { requests } = await runScriptedAgent(script, { ...createConfig(suite), ...config, permissionHandler });
        assert.deepEqual(approvalRequests, [
          ['click', 1],
          ['click', 2],
        ]);
        assert.deepEqual(suite.executedCalls, [
          ['look', {}],
          ['click', { x: 2 }],
        ]);
        assert.deepEqual(getToolMessages(requests[1].messages), ['look ran', DENIAL_MESSAGE, 'click ran']);
      });
    }

    for (const [form, image] of Object.entries(IMAGES_BY_FORMAT)) {
      test(`an image given as ${form} reaches the model as an image, and not as text`, async (t) => {
        const server = await startModelServer(t, [
          chat.createToolCallResponse(['look']),
          chat.createTextResponse('Done.'),
        ]);
        const suite = new SpySuite([createDefinition('look')], () =>
          createSuccessResult('The screen.', { images: [image] }),
        );
        await createAgent({ ...server.settings, ...createConfig(suite) }).run('Go.');
        const [toolMessage, imageMessage] = server.requests[1].body.messages.slice(-2);
        assert.equal(toolMessage.content, 'The screen.');
        assert.deepEqual(imageMessage.content, [
          { type: 'text', text: 'Images from `look`:' },
          { type: 'image_url', image_url: { url: PNG_DATA_URI } },
        ]);
      });
    }

    for (const [form, content] of Object.entries(IMAGES_BY_FORMAT)) {
      test(`content that is itself an image, as ${form}, reaches the model as an image`, async (t) => {
        const server = await startModelServer(t, [
          chat.createToolCallResponse(['look']),
          chat.createTextResponse('Done.'),
        ]);
        const suite = new SpySuite([createDefinition('look')], () => createSuccessResult(content));
        await createAgent({ ...server.settings, ...createConfig(suite) }).run('Go.');
        const imageMessage = server.requests[1].body.messages.at(-1);
        assert.deepEqual(imageMessage.content.at(-1), { type: 'image_url', image_url: { url: PNG_DATA_URI } });
      });
    }

    test('an image given as a path is not read', async () => {
      const path = `${writeTree(createDirectory(), { 'screen.png': PNG })}/screen.png`;
      const { result } = await runOpenTool(() => createSuccessResult('The screen.', { images: [{ path }] }));
      const error = "An image must be bytes, a data URI or `{ url }`. A `{ path }` is read only from a run's `images`.";
      assert.deepEqual(getOutputs(result), [{ success: false, content: '', error }]);
    });
  });
}

test("a suite runs its own tools, and the agent's executeTool only the bare definitions", async () => {
  const suite = new SpySuite([createDefinition('look')]);
  const executor = new SpySuite([]);
  const config = { tools: [suite, createDefinition('click')], executeTool: executor.executeTool.bind(executor) };
  await runScriptedAgent([createCallReply(['click'], ['look']), 'Done.'], config);
  assert.deepEqual([suite.executedCalls, executor.executedCalls], [[['look', {}]], [['click', {}]]]);
});

const NO_EXECUTOR_MESSAGE =
  'The tool `look` has no implementation. Add `execute`, pass the suite that defines it, or set `executeTool`.';
const NOT_AN_ARRAY_MESSAGE = "A suite's `getDefinitions()` must return an array of tool definitions.";

for (const [description, tools, message] of [
  ['a definition without an executor', [createDefinition('look')], NO_EXECUTOR_MESSAGE],
  ['a suite without executeTool', [{ getDefinitions: () => [createDefinition('look')] }], NO_EXECUTOR_MESSAGE],
  ['a promise of definitions', [new SpySuite(Promise.resolve([]))], NOT_AN_ARRAY_MESSAGE],
  ['a list of names for definitions', [new SpySuite(['look'])], NOT_AN_ARRAY_MESSAGE],
  [
    'a definition without a name',
    [new SpySuite([{ function: {} }])],
    'An item of `tools` is not a tool, an agent, a suite or a definition with a `name`.',
  ],
  [
    'a misspelled needsApproval',
    [new SpySuite([createDefinition('look', { requiresApproval: true })])],
    '`requiresApproval` is not an option of the tool `look`. Did you mean `needsApproval`?',
  ],
  [
    'one name in two suites',
    [new SpySuite([createDefinition('look')]), new SpySuite([createDefinition('look')])],
    'The agent `Agent` has two tools named `look`. Rename one.',
  ],
]) {
  test(`${description} is rejected when the agent is created`, () => {
    assert.throws(() => createScriptedAgent([], { tools }), { name: 'ConfigError', message });
  });
}

const SUITE_COMBINATIONS = {
  'passed as objects': (browser, desktop) => ({ tools: [coderunTools, browser, desktop] }),
  'flattened into definitions': (browser, desktop) => ({
    tools: [coderunTools, browser, desktop].flatMap((suite) => suite.getDefinitions()),
    executeTool: (name, ...rest) => (name.startsWith('browser_') ? browser : desktop).executeTool(name, ...rest),
  }),
};

for (const [description, combineSuites] of Object.entries(SUITE_COMBINATIONS)) {
  test(`one agent uses file, browser and desktop suites that are ${description}`, async (t) => {
    const browser = new SpySuite([createDefinition('browser_open', { parameters: URL_SCHEMA })], (_name, { url }) =>
      createSuccessResult(`At ${url}`),
    );
    const desktop = new SpySuite([createDefinition('desktop_screenshot'), createDefinition('desktop_click')], () =>
      createSuccessResult('The screen.', { images: [PNG] }),
    );
    const server = await startModelServer(t, [
      chat.createToolCallResponse(['list_directory', { path: '.' }]),
      chat.createToolCallResponse(['browser_open', PAGE_ARGS]),
      chat.createToolCallResponse(['desktop_screenshot'], ['desktop_click']),
      chat.createTextResponse('Done.'),
    ]);
    const result = await createAgent({
      ...server.settings,
      ...combineSuites(browser, desktop),
      workspace: writeTree(createDirectory(), { 'notes.txt': 'Hello\n' }),
      needsApproval: ['delete_file', 'execute_command', 'desktop_click'],
      permissionHandler: () => false,
    }).run('List the files, open the page, and look at the screen.');

    const workspaceToolNames = coderunTools.getDefinitions().map(({ name }) => name);
    assert.deepEqual(getToolNames(server.requests[0]), [
      ...workspaceToolNames,
      'browser_open',
      'desktop_screenshot',
      'desktop_click',
    ]);
    const { messages } = server.requests[3].body;
    assert.deepEqual(getToolMessages(messages), ['notes.txt', `At ${PAGE_ARGS.url}`, 'The screen.', DENIAL_MESSAGE]);
    assert.deepEqual(messages.at(-1).content.at(-1), { type: 'image_url', image_url: { url: PNG_DATA_URI } });
    assert.deepEqual(
      [browser.executedCalls, desktop.executedCalls],
      [[['browser_open', PAGE_ARGS]], [['desktop_screenshot', {}]]],
    );
    assert.equal(result.content, 'Done.');
  });
}
