// Locates the system executables that this example requires.
import { accessSync, constants } from 'node:fs';
import { delimiter, resolve } from 'node:path';

const DEBIAN_PACKAGES = {
  chromium: 'chromium',
  Xvfb: 'xvfb',
  xdotool: 'xdotool',
  xmessage: 'x11-utils',
  import: 'imagemagick',
};

function isExecutable(path) {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** Returns the absolute path of `program` on PATH, or `undefined`. The CHROMIUM variable overrides `chromium`. */
export function findExecutable(program) {
  const name = (program === 'chromium' && process.env.CHROMIUM) || program;
  return (process.env.PATH ?? '')
    .split(delimiter)
    .map((directory) => resolve(directory, name))
    .find(isExecutable);
}

/** Throws if a required program is not on PATH. `extraPackages` maps additional programs to their Debian packages. */
export function requirePrograms(extraPackages) {
  const packages = { ...DEBIAN_PACKAGES, ...extraPackages };
  const missingPrograms = Object.keys(packages).filter((program) => !findExecutable(program));
  if (missingPrograms.length === 0) return;
  const lines = [
    `These programs are not on the PATH: ${missingPrograms.join(', ')}. On Debian:`,
    `  apt-get install ${missingPrograms.map((program) => packages[program]).join(' ')}`,
  ];
  if (missingPrograms.includes('chromium')) {
    lines.push('For a Chromium or Chrome that is elsewhere, set CHROMIUM to its path.');
  }
  throw new Error(lines.join('\n'));
}
