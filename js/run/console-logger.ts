import { checkOptions, oneOf } from '../validation/rules.ts';
import type { LogEvent, Logger } from '../types/log.ts';

const LEVELS = ['info', 'warn', 'error'];

/** Creates a logger that writes each event to stderr as one line of JSON. */
export function consoleLogger(
  options: {
    /** The minimum level to write. Default: `info`. */
    level?: LogEvent['level'];
  } = {},
): Logger {
  const { level = 'info' } = checkOptions(options, { level: oneOf(...LEVELS) }, 'consoleLogger()');
  return {
    log(event) {
      if (LEVELS.indexOf(event.level) < LEVELS.indexOf(level)) return;
      console.error('%s', JSON.stringify({ time: new Date(event.atMs).toISOString(), ...event }));
    },
  };
}
