import assert from 'node:assert/strict';
import { mkdtempDisposableSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import * as anthropic from '../support/anthropic.mjs';
import * as chat from '../support/chat.mjs';
import {
  ANTHROPIC_SETTINGS,
  CHAT_SETTINGS,
  GEMINI_SETTINGS,
  PROTOCOLS,
  runConversation,
} from '../support/conversation.mjs';
import * as gemini from '../support/gemini.mjs';
import { cloneViaJson } from '../support/objects.mjs';
import { startModelServer } from '../support/server.mjs';

const PNG = Buffer.from('\x89PNG\r\n\x1a\n and some pixels', 'latin1');
const PNG_BASE64 = PNG.toString('base64');
const PNG_DATA_URI = `data:image/png;base64,${PNG_BASE64}`;
const IMAGE_URL = 'https://example.com/map.png?size=2';
const CAPTION = 'Images from `weather`:';

/** Writes `PNG` to a temporary file that is deleted when test `t` ends. Returns its path. */
function createPngFile(t) {
  const directory = mkdtempDisposableSync(join(tmpdir(), 'images-'));
  t.after(() => directory.remove());
  const path = join(directory.path, 'map.png');
  writeFileSync(path, PNG);
  return path;
}

const createTextBlock = (text) => ({ type: 'text', text });
const createChatImage = (url) => ({ type: 'image_url', image_url: { url } });
const ANTHROPIC_IMAGE_BLOCK = { type: 'image', source: { type: 'base64', media_type: 'image/png', data: PNG_BASE64 } };
const createInputImage = (image_url) => ({ type: 'input_image', image_url, detail: 'auto' });
const INLINE_DATA_PART = { inlineData: { mimeType: 'image/png', data: PNG_BASE64 } };
const FILE_DATA_PART = { fileData: { mimeType: 'image/png', fileUri: IMAGE_URL } };
const createFunctionResponse = (output, extraFields) => ({
  functionResponse: { name: 'weather', response: { output }, ...extraFields },
});

// `prompt` has an inline image and an image URL. `createResults` returns two tool results; the first has an image.
const EXPECTED_BY_PROTOCOL = {
  'Chat Completions': {
    prompt: [createTextBlock('Hi'), createChatImage(PNG_DATA_URI), createChatImage(IMAGE_URL)],
    createResults: ([firstCallId, secondCallId]) => [
      { role: 'tool', tool_call_id: firstCallId, content: 'A map' },
      { role: 'tool', tool_call_id: secondCallId, content: 'sunny' },
      { role: 'user', content: [createTextBlock(CAPTION), createChatImage(PNG_DATA_URI)] },
    ],
  },
  Anthropic: {
    prompt: [createTextBlock('Hi'), ANTHROPIC_IMAGE_BLOCK, { type: 'image', source: { type: 'url', url: IMAGE_URL } }],
    createResults: ([firstCallId, secondCallId]) => [
      {
        role: 'user',
        content: [
          { type: 'tool_result', tool_use_id: firstCallId, content: [createTextBlock('A map'), ANTHROPIC_IMAGE_BLOCK] },
          { type: 'tool_result', tool_use_id: secondCallId, content: 'sunny' },
        ],
      },
    ],
  },
  Responses: {
    prompt: [{ type: 'input_text', text: 'Hi' }, createInputImage(PNG_DATA_URI), createInputImage(IMAGE_URL)],
    createResults: ([firstCallId, secondCallId]) => [
      {
        type: 'function_call_output',
        call_id: firstCallId,
        output: [{ type: 'input_text', text: 'A map' }, createInputImage(PNG_DATA_URI)],
      },
      { type: 'function_call_output', call_id: secondCallId, output: 'sunny' },
    ],
  },
  Gemini: {
    prompt: [{ text: 'Hi' }, INLINE_DATA_PART, FILE_DATA_PART],
    createResults: () => [
      {
        role: 'user',
        parts: [createFunctionResponse('A map', { parts: [INLINE_DATA_PART] }), createFunctionResponse('sunny')],
      },
    ],
  },
};

for (const { name, settings, builders, messagesField } of PROTOCOLS) {
  const okResponse = builders.createTextResponse('ok');
  const getPromptParts = (body) => body[messagesField][0].content ?? body[messagesField][0].parts;

  test(`${name}: a prompt's images are sent, also from saved history`, async (t) => {
    const { result, bodies } = await runConversation(t, [okResponse], settings, { images: [PNG, { url: IMAGE_URL }] });
    assert.deepEqual(getPromptParts(bodies[0]), EXPECTED_BY_PROTOCOL[name].prompt);
    const nextRun = await runConversation(t, [okResponse], settings, { history: cloneViaJson(result.history) });
    assert.deepEqual(getPromptParts(nextRun.bodies[0]), EXPECTED_BY_PROTOCOL[name].prompt);
  });

  test(`${name}: a prompt that is only an image has no empty text`, async (t) => {
    const { bodies } = await runConversation(t, [okResponse], settings, { input: '', images: [PNG] });
    assert.deepEqual(getPromptParts(bodies[0]), [EXPECTED_BY_PROTOCOL[name].prompt[1]]);
  });

  test(`${name}: a tool's image is sent in the protocol's format, also from saved history`, async (t) => {
    const executeWeather = ({ city }) => (city ? { content: 'A map', images: [PNG] } : 'sunny');
    const { result, bodies } = await runConversation(
      t,
      [builders.createToolCallResponse(['weather', { city: 'Oslo' }], ['weather']), okResponse],
      settings,
      { executeWeather },
    );
    const expected = EXPECTED_BY_PROTOCOL[name].createResults(result.toolCalls.map((call) => call.id));
    assert.deepEqual(bodies[1][messagesField].slice(-expected.length), expected);
    const nextRun = await runConversation(t, [okResponse], settings, { history: cloneViaJson(result.history) });
    assert.deepEqual(nextRun.bodies[0][messagesField].slice(0, -2), bodies[1][messagesField]);
  });
}

test("Anthropic gets a failed result's image after the results, and not inside one", async (t) => {
  const executeWeather = () => ({ success: false, error: 'Fog', images: [PNG] });
  const { bodies } = await runConversation(
    t,
    [
      anthropic.createStreamedResponse([anthropic.createToolCall('weather', {}, 'a')]),
      anthropic.createTextResponse('ok'),
    ],
    ANTHROPIC_SETTINGS,
    { executeWeather },
  );
  assert.deepEqual(bodies[1].messages[2].content, [
    { type: 'tool_result', tool_use_id: 'a', content: 'Error: Fog', is_error: true },
    createTextBlock(CAPTION),
    ANTHROPIC_IMAGE_BLOCK,
  ]);
});

for (const [title, model, image, part] of [
  ["Gemini 2.5 gets a tool's image", 'gemini-2.5-flash', PNG, INLINE_DATA_PART],
  ["Gemini 3 gets a tool's image URL", 'gemini-3-pro', { url: IMAGE_URL }, FILE_DATA_PART],
]) {
  test(`${title} in a separate turn`, async (t) => {
    const executeWeather = () => ({ content: 'A map', images: [image] });
    const { bodies } = await runConversation(
      t,
      [gemini.createToolCallResponse(['weather']), gemini.createTextResponse('ok')],
      { ...GEMINI_SETTINGS, model },
      { executeWeather },
    );
    assert.deepEqual(bodies[1].contents.slice(2), [
      { role: 'user', parts: [createFunctionResponse('A map')] },
      { role: 'user', parts: [{ text: CAPTION }, part] },
    ]);
  });
}

/** Runs with `images` in the prompt, and returns the image parts of the request. */
async function getSentImages(t, images) {
  const { bodies } = await runConversation(t, [chat.createTextResponse('ok')], CHAT_SETTINGS, { images });
  return bodies[0].messages[0].content.slice(1);
}

const runWithToolOutput = (t, value) =>
  runConversation(t, [chat.createToolCallResponse(['weather']), chat.createTextResponse('ok')], CHAT_SETTINGS, {
    executeWeather: () => value,
  });

test('a prompt accepts bytes, a typed array view, a data URI and a path', async (t) => {
  const view = new Uint8Array([0, ...PNG, 0]).subarray(1, -1);
  const images = [
    PNG,
    view,
    new Uint8Array(PNG).buffer,
    PNG_DATA_URI,
    { url: PNG_DATA_URI },
    { path: createPngFile(t) },
  ];
  assert.deepEqual(
    await getSentImages(t, images),
    images.map(() => createChatImage(PNG_DATA_URI)),
  );
});

test('the media type is detected from the content, and overrides the declared type', async (t) => {
  const magicBytesByFormat = { jpeg: '\xff\xd8\xff\xe0', gif: 'GIF89a', webp: 'RIFF\0\0\0\0WEBPVP8 ' };
  const mislabelledUris = [];
  const expectedImages = [];
  for (const [format, magicBytes] of Object.entries(magicBytesByFormat)) {
    mislabelledUris.push(`data:image/png;base64,${btoa(magicBytes)}`);
    expectedImages.push(createChatImage(`data:image/${format};base64,${btoa(magicBytes)}`));
  }
  assert.deepEqual(await getSentImages(t, mislabelledUris), expectedImages);
});

test('an image URL is forwarded, and never fetched', async (t) => {
  const imageServer = await startModelServer(t, [{}]);
  const url = `${imageServer.origin}/map.png`;
  assert.deepEqual([await getSentImages(t, [{ url }]), imageServer.requests], [[createChatImage(url)], []]);
});

for (const [description, createImage, message] of [
  ['bytes that are not an image', () => Buffer.from('plain text'), /not a PNG, JPEG, GIF or WebP/],
  ['a path given as a URL', (t) => ({ url: createPngFile(t) }), /bytes, a base64 data URI or an http\(s\) URL/],
  ['a missing file', (t) => ({ path: `${createPngFile(t)}.gone` }), /map\.png\.gone cannot be read/],
]) {
  test(`a prompt with ${description} is a ConfigError`, async (t) => {
    await assert.rejects(getSentImages(t, [createImage(t)]), { name: 'ConfigError', message });
  });
}

for (const [form, value] of [
  ['bytes', PNG],
  ['a data URI', PNG_DATA_URI],
  ['a list', [PNG]],
  ['an envelope', { success: true, images: [{ url: PNG_DATA_URI }] }],
]) {
  test(`a tool may return an image as ${form}`, async (t) => {
    const { result, bodies } = await runWithToolOutput(t, value);
    assert.deepEqual(result.toolCalls[0].output.images, [PNG_DATA_URI]);
    assert.deepEqual(bodies[1].messages.at(-1).content, [createTextBlock(CAPTION), createChatImage(PNG_DATA_URI)]);
  });
}

// An invalid image in the history would make providers reject every subsequent request of the conversation.
for (const [description, value] of [
  ['bytes that are not an image', Buffer.from('plain text')],
  ['an SVG', `data:image/svg+xml;base64,${btoa('<svg></svg>')}`],
  ['an empty PNG', 'data:image/png;base64,'],
  ['a PNG that is an error page', `data:image/png;base64,${btoa('<html>Not found</html>')}`],
]) {
  test(`${description} from a tool is not sent as an image, and the run continues`, async (t) => {
    const { result, bodies } = await runWithToolOutput(t, value);
    assert.deepEqual(
      [result.content, bodies[1].messages.map((message) => message.role)],
      ['ok', ['user', 'assistant', 'tool']],
    );
  });
}

const toFileUrl = (path) => pathToFileURL(path).href;

for (const [form, createOutput] of [
  ['{ path }', (path) => ({ path })],
  ['images: [{ path }]', (path) => ({ success: true, images: [{ path }] })],
  ['images: [path]', (path) => ({ success: true, images: [path] })],
  ['images: [{ url: path }]', (path) => ({ success: true, images: [{ url: path }] })],
  ['a file URL', (path) => ({ success: true, images: [{ url: toFileUrl(path) }] })],
]) {
  test(`a file that a tool names as ${form} is not read`, async (t) => {
    const { result, requests } = await runWithToolOutput(t, createOutput(createPngFile(t)));
    assert.deepEqual(
      [result.content, requests[1].body.messages.length, requests[1].text.includes(PNG_BASE64)],
      ['ok', 3, false],
    );
  });
}

for (const [form, createPart] of [
  ['{ path }', (path) => ({ type: 'image_url', path, image_url: { path } })],
  ['a URL that is a path', createChatImage],
  ['a file URL', (path) => createChatImage(toFileUrl(path))],
]) {
  test(`a history or an input list that names a file as ${form} is rejected`, async (t) => {
    const messages = [{ role: 'user', content: [createPart(createPngFile(t))] }];
    for (const options of [{ history: messages }, { input: messages }]) {
      await assert.rejects(runConversation(t, [chat.createTextResponse('ok')], CHAT_SETTINGS, options), {
        name: 'ConfigError',
        message: /image/,
      });
    }
  });
}
