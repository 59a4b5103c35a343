import { getErrorMessage } from './native/errors.ts';
import type { LogEvent, Logger } from './types/log.ts';

export function emitCallbackWarning(name: string, thrown: unknown): void {
  process.emitWarning(`${name} threw: ${getErrorMessage(thrown)}`, { type: 'CoderunWarning' });
}

/** Wraps `listener` so that its errors cannot fail a run. The first error is emitted as a process warning. */
export function isolateErrors<T>(
  name: string,
  listener: (value: T) => unknown,
): (value: T) => Promise<unknown> | undefined {
  let hasWarned = false;
  const warnOnce = (error: unknown) => {
    if (!hasWarned) emitCallbackWarning(name, error);
    hasWarned = true;
  };
  return (value) => {
    try {
      const result = listener(value) as PromiseLike<unknown> | undefined;
      if (typeof result?.then === 'function') return Promise.resolve(result).catch(warnOnce);
    } catch (error) {
      warnOnce(error);
    }
    return undefined;
  };
}

/** Wraps `logger` so that it cannot fail a run. Whatever `around` does, `proceed` runs once and supplies the result. */
export function isolateLogger(logger: Logger): Logger {
  const log = isolateErrors('The logger', (event: LogEvent) => logger.log(event));
  if (!logger.around) return { log };
  const callAround = isolateErrors(
    'The logger',
    ([key, proceed]: [string, () => unknown]) => void logger.around?.(key, proceed),
  );
  return {
    log,
    around<T>(key: string, proceed: () => T): T {
      let outcome: Promise<T> | undefined;
      const proceedOnce = () => (outcome ??= Promise.try(proceed) as Promise<T>);
      void callAround([key, proceedOnce]);
      return proceedOnce() as T;
    },
  };
}
