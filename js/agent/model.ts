// Serializes model options for the core, which resolves their inheritance, and holds the default provider.
import { ConfigError } from '../errors.ts';
import { configureAddon } from '../native/addon.ts';
import { registerCallback, type Call, type Callbacks } from '../native/task.ts';
import type { ModelSettings, Provider, ProviderPart, ProviderRequest } from '../types/model.ts';
import { MODEL_RULES } from '../validation/agent-options.ts';
import { checkOptions } from '../validation/rules.ts';

const OPTION_ALIASES = [
  ['baseUrl', 'baseurl'],
  ['baseURL', 'baseurl'],
  ['apiKey', 'apikey'],
] as const;

/** The layers of an agent's model options, excluding the default provider. */
export interface ModelLayers {
  runtime?: ModelSettings | undefined;
  agent: ModelSettings;
  run?: ModelSettings | undefined;
}

/** The core compares provider objects by callback id, so each provider keeps one id. */
const callbackIdByProvider = new WeakMap<Provider, number>();
let defaultSettings: ModelSettings = {};

/** Sets the model settings of all agents without a `provider`, including existing agents. `null` clears them. */
export function setDefaultProvider(settings: ModelSettings | Provider | null): void {
  const options = typeof settings?.stream === 'function' ? { provider: settings as Provider } : settings;
  if (!options) {
    defaultSettings = {};
    return;
  }
  const validatedSettings = checkOptions(options as ModelSettings, MODEL_RULES, 'setDefaultProvider()', ['provider']);
  normalizeOptionAliases(validatedSettings);
  // Defining an agent makes the core validate the provider and the URL.
  const spec = { models: { agent: serializeLayer({ model: 'any', ...validatedSettings }, new Map()) } };
  configureAddon((native) => native.defineAgent(JSON.stringify(spec), [], [], process.env));
  defaultSettings = validatedSettings;
}

export function getDefaultSettings(): ModelSettings {
  return defaultSettings;
}

/** Replaces each alias in `settings` by its canonical name, in place. */
export function normalizeOptionAliases<T extends ModelSettings>(settings: T): T {
  for (const [alias, name] of OPTION_ALIASES) {
    if (settings[alias] === undefined) continue;
    if ((settings[name] ?? settings[alias]) !== settings[alias]) {
      throw new ConfigError(`\`${alias}\` is an alias of \`${name}\`, but their values differ. Set only one.`);
    }
    settings[name] = settings[alias];
    delete settings[alias];
  }
  return settings;
}

export function serializeModelLayers({ runtime, agent, run }: ModelLayers, callbacks: Callbacks): object {
  return {
    process: serializeLayer(defaultSettings, callbacks),
    runtime: runtime && serializeLayer(runtime, callbacks),
    agent: serializeLayer(agent, callbacks),
    run: run && serializeLayer(run, callbacks),
  };
}

function serializeLayer(settings: ModelSettings, callbacks: Callbacks): object {
  const { provider, fallbacks } = settings;
  const layer = Object.fromEntries(Object.entries(settings).filter(([name]) => Object.hasOwn(MODEL_RULES, name)));
  if (typeof provider === 'object') {
    const id = registerCallback(callbacks, createProviderCallback(provider), callbackIdByProvider.get(provider));
    callbackIdByProvider.set(provider, id);
    layer.provider = { id, model: provider.model ?? undefined };
  }
  layer.fallbacks = fallbacks?.map((fallback) =>
    serializeLayer(normalizeOptionAliases(checkOptions(fallback, MODEL_RULES, '`fallbacks`')), callbacks),
  );
  return layer;
}

/** The core pulls one part at a time, and drops the call when it needs no further parts. */
function createProviderCallback(provider: Provider) {
  return async (input: Omit<ProviderRequest, 'signal'>, call: Call) => {
    const { signal } = call;
    const fields = Object.entries({ ...input, signal }).filter(([, value]) => value !== null);
    const request = Object.fromEntries(fields) as unknown as ProviderRequest;
    const parts = (async function* (): AsyncGenerator<ProviderPart> {
      yield* await provider.stream(request);
    })();
    signal.addEventListener('abort', () => parts.return(undefined).catch(() => {}));
    call.produceNext = async () => {
      const { done, value } = await parts.next();
      return done ? null : (value ?? {});
    };
    return call.produceNext();
  };
}
