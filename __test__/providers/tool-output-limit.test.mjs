import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as chat from '../support/chat.mjs';
import { CHAT_SETTINGS, runConversation } from '../support/conversation.mjs';

const OUTPUT = 'rain '.repeat(12_000);

for (const [maxToolOutputChars, isComplete] of [
  [0, true],
  [undefined, false],
]) {
  test(`maxToolOutputChars: ${maxToolOutputChars} ${isComplete ? 'keeps' : 'truncates'} 60,000 characters`, async (t) => {
    const replies = [chat.createToolCallResponse(['weather']), chat.createTextResponse('ok')];
    const { bodies } = await runConversation(
      t,
      replies,
      { ...CHAT_SETTINGS, maxToolOutputChars },
      { executeWeather: () => OUTPUT },
    );
    assert.equal(bodies[1].messages.at(-1).content === OUTPUT, isComplete);
  });
}
