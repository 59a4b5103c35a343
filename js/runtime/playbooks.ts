import { resolve } from 'node:path';
import { runTask, registerCallback, type Callbacks } from '../native/task.ts';
import type { NativeRun } from '../native/context.ts';
import { ConfigError } from '../errors.ts';
import { toJson } from '../json.ts';
import { describeValue } from '../validation/rules.ts';
import type { PlaybookQuery, RunbookProvider } from '../types/runtime.ts';

interface Playbook {
  id: string;
  title: string;
  description: string;
}

interface PlaybookDirectory extends RunbookProvider {
  search(tenantId: string, options?: PlaybookQuery): Promise<Playbook[]>;
  get(tenantId: string, id: string): Promise<(Playbook & { content: string }) | null>;
}

/** Serves each Markdown file in `path`, and each directory with a `SKILL.md`, as a playbook for all tenants. */
export function playbookFolder(path: string): PlaybookDirectory {
  if (typeof path !== 'string') {
    throw new ConfigError(`playbookFolder(): \`path\` must be a string; received ${describeValue(path)}.`);
  }
  const directory = resolve(path);
  const readPlaybooks = <T>(text: string, byId: boolean) =>
    runTask<T>(undefined, (port, id) => port.readPlaybooks(id, directory, text, byId));
  return {
    search: (_tenantId, options) => readPlaybooks(options?.query ?? '', false),
    get: (_tenantId, id) => readPlaybooks(id, true),
  };
}

export function registerPlaybookCallbacks(provider: RunbookProvider, callbacks: Callbacks): number[] {
  const registerLookup = (lookup: (tenantId: string, text: string) => unknown) =>
    registerCallback(callbacks, async ({ run, text }: { run: NativeRun; text: string }) =>
      JSON.parse(toJson(await lookup(run.identity?.tenantId ?? '', text))),
    );
  return [
    registerLookup((tenantId, query) => provider.search(tenantId, query ? { query } : {})),
    registerLookup((tenantId, id) => provider.get(tenantId, id)),
  ];
}
