// A virtual X display, and a tool suite that takes screenshots of it and sends it mouse clicks.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';

const WIDTH = 640;
const HEIGHT = 400;

const createCoordinateSchema = (size) => ({ type: 'integer', minimum: 0, maximum: size - 1 });

const TOOL_DEFINITIONS = [
  { name: 'desktop_screenshot', description: 'Take a picture of the whole desktop.', isReadOnly: true },
  {
    name: 'desktop_click',
    description: 'Click the left mouse button at a pixel of the desktop, counted from its top left corner.',
    parameters: {
      type: 'object',
      properties: { x: createCoordinateSchema(WIDTH), y: createCoordinateSchema(HEIGHT) },
      required: ['x', 'y'],
    },
  },
];

const createEnvironment = (display) => ({ PATH: process.env.PATH, DISPLAY: display });

async function runOnDisplay(display, [program, ...args], options) {
  const execOptions = { env: createEnvironment(display), encoding: 'buffer', maxBuffer: 16 << 20, ...options };
  const { stdout } = await promisify(execFile)(program, args, execOptions);
  return stdout;
}

export function createDesktopSuite(display) {
  async function takeScreenshot(_args, signal) {
    const png = await runOnDisplay(display, ['import', '-silent', '-window', 'root', 'png24:-'], { signal });
    return { content: `The desktop, ${WIDTH} by ${HEIGHT} pixels.`, images: [png] };
  }
  async function clickMouse({ x, y }, signal) {
    await runOnDisplay(display, ['xdotool', 'mousemove', `${x}`, `${y}`, 'click', '1'], { signal });
    return { content: `Clicked at ${x}, ${y}.` };
  }
  const handlers = { desktop_screenshot: takeScreenshot, desktop_click: clickMouse };
  return {
    getDefinitions: () => TOOL_DEFINITIONS,
    async executeTool(name, args, { signal } = {}) {
      try {
        const result = await handlers[name](args, signal);
        return { output: { success: true, ...result } };
      } catch (error) {
        return { output: { success: false, content: '', error: error.message } };
      }
    },
  };
}

function startProcess(program, args, options) {
  const child = spawn(program, args, options);
  const killProcess = () => child.kill();
  process.once('exit', killProcess);
  const closePromise = once(child, 'close').finally(() => process.off('exit', killProcess));
  function stopProcess() {
    killProcess();
    return closePromise;
  }
  return { child, closePromise, stopProcess };
}

/** Starts a dedicated Xvfb display, which isolates the agent's clicks from the user's display. */
export async function startDisplay() {
  const args = ['-displayfd', '1', '-screen', '0', `${WIDTH}x${HEIGHT}x24`, '-nolisten', 'tcp', '-noreset'];
  const { child, closePromise, stopProcess } = startProcess('Xvfb', args, {
    env: createEnvironment(),
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  const stderrPromise = text(child.stderr);
  const [displayNumber] = await Promise.race([
    once(createInterface(child.stdout), 'line'),
    closePromise.then(() => []),
  ]);
  if (displayNumber === undefined) {
    throw new Error(`Xvfb exited before reporting a display number:\n${await stderrPromise}`);
  }
  return { name: `:${displayNumber}`, stopDisplay: stopProcess };
}

/** Opens a dialog at (0, 0). `pressedButton` resolves to the button's label, or to '' if the dialog is closed first. */
export async function showDialog(display, message, buttons) {
  const args = ['-geometry', '320x100+0+0', '-fn', 'fixed', '-print', '-buttons', buttons.join(), message];
  const { child, stopProcess } = startProcess('xmessage', args, {
    env: createEnvironment(display),
    stdio: ['ignore', 'pipe', 'ignore'],
  });
  const pressedButton = text(child.stdout).then((label) => label.trim());
  await runOnDisplay(display, ['xdotool', 'search', '--sync', '--onlyvisible', '--name', 'xmessage'], {
    timeout: 60_000,
  });
  return { pressedButton, closeDialog: stopProcess };
}
