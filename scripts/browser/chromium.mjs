// Starts the Chromium on PATH, or at the path in CHROMIUM.
import { chromium } from 'playwright-core';
import { findExecutable } from '../../examples/automation/programs.mjs';

const OFFLINE_FLAGS = [
  '--disable-gpu',
  '--disable-quic',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  '--no-proxy-server',
  '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
];

export function launchChromium() {
  const executablePath = findExecutable('chromium');
  if (!executablePath) {
    throw new Error('Chromium is not on the PATH. On Debian: apt-get install chromium. Or set CHROMIUM to its path.');
  }
  return chromium.launch({ executablePath, args: OFFLINE_FLAGS });
}
