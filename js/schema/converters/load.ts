// Loads the bundled converters on first use. scripts/bundle.mjs builds each as its own file in dist/, because parsing
// them in the main chunk would add a quarter to the package's import time.
import { createRequire } from 'node:module';

interface Converters {
  zod: typeof import('./zod.ts');
  valibot: typeof import('./valibot.ts');
}

const loadedConverters: Partial<Converters> = {};

export function loadConverter<Library extends keyof Converters>(library: Library): Converters[Library] {
  return (loadedConverters[library] ??= requireConverter(library) as Converters[Library]);
}

function requireConverter(library: keyof Converters): unknown {
  // The tools that trace a deployment's files recognize only a variable named `require` with a literal path.
  const require = createRequire(import.meta.url);
  return library === 'zod' ? require('./zod-converter.cjs') : require('./valibot-converter.cjs');
}
