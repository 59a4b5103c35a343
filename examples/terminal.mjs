// Prints a run's events and prompts for approvals, for the examples that run in a terminal.
import { createInterface } from 'node:readline';

let isLineUnterminated = false;

function writeOutput(text) {
  process.stdout.write(text);
  if (text) isLineUnterminated = !text.endsWith('\n');
}

export const printLine = (line) => writeOutput(`${isLineUnterminated ? '\n' : ''}${line}\n`);

export function printEvent(event) {
  if (event.type === 'stream') writeOutput(event.chunk);
  if (event.type === 'retry' || event.type === 'fallback') printLine(`[Response discarded: ${event.error}]`);
  if (event.type === 'queued') printLine(`[Queued: ${event.reason}]`);
  if (event.type === 'tool_call') printLine(`> ${event.tool} ${JSON.stringify(event.args)}`);
  if (event.type === 'tool_result') {
    const { content, error } = event.result.output;
    for (const text of new Set([content, error])) {
      if (text) printLine(text.trimEnd().replace(/^/gm, '    '));
    }
  }
}

// All prompts share one iterator, so that buffered stdin lines are not lost between prompts.
let inputLines;

export async function promptForApproval(toolName) {
  inputLines ??= createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  writeOutput(`Allow ${toolName}? [y/N] `);
  const { done, value } = await inputLines.next();
  const isAllowed = !done && /^y(es)?$/i.test(value.trim());
  if (process.stdin.isTTY && !done) isLineUnterminated = false;
  if (done) printLine('Denied, since the input ended without an answer.');
  else printLine(isAllowed ? 'Allowed.' : 'Denied.');
  return isAllowed;
}

export function endLine() {
  if (isLineUnterminated) writeOutput('\n');
}

/** An open stdin would keep the process alive. */
export function closeInput() {
  if (inputLines) process.stdin.destroy();
}
