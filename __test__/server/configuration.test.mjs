// Mistakes in the options of `createHandler`.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { createHandler } from 'coderun-agent/server';
import { openTestRuntime } from '../support/runtime.mjs';
import { createHandlerFixture } from '../support/service.mjs';

for (const [description, definition, message] of [
  ['no name', { parameters: { type: 'object' } }, /name/],
  ['an invalid name', { name: 'look up' }, /look up/],
  ['an invalid schema', { name: 'lookup', parameters: { type: 'objekt' } }, /lookup/],
]) {
  test(`createHandler throws for a tool with ${description}`, async (t) => {
    const runtime = await openTestRuntime(t);
    const options = { authenticate: () => runtime.principal, tools: [definition] };
    assert.throws(() => createHandler(runtime, options), { name: 'ConfigError', message });
  });
}

for (const field of ['userID', 'user_id', 'id', 'sub']) {
  test(`a principal with \`${field}\` and no \`userId\` is a 500`, async (t) => {
    const api = await createHandlerFixture(t, [], { authenticate: () => ({ tenantId: 'acme', [field]: 'ada' }) });
    assert.equal((await api.get('/sessions')).status, 500);
    assert.equal(api.errors.length, 1);
    assert.match(api.errors[0].message, new RegExp(`\`${field}\` and no \`userId\``));
  });
}

for (const principal of [{ tenantId: 'acme' }, { tenantId: 'acme', userId: 'ada', id: 7 }]) {
  test(`the principal ${JSON.stringify(principal)} is accepted`, async (t) => {
    const api = await createHandlerFixture(t, [], { authenticate: () => principal });
    assert.equal((await api.get('/sessions')).status, 200);
  });
}
