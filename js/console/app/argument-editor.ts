// The JSON editor of an approval card, with a preview of the arguments that an approval would execute.
import { describeInexactNumber, findInexactNumber } from '../../server/numbers.ts';
import { getErrorMessage } from './api.ts';
import { renderArguments } from './arguments.ts';
import { createButton, createElement, setAttributes } from './dom.ts';
import { toVisibleJson } from './invisible.ts';
import type { ToolArguments } from '../../types/context.ts';
import type { PendingApproval } from '../../types/generated/core.ts';

const MAX_EDITOR_ROWS = 16;

export interface ArgumentEditor {
  preview: HTMLElement;
  field: HTMLElement;
  toggleButton: HTMLElement;
  isEdited(): boolean;
  /** Returns `undefined` if the text is unchanged. Throws if the text is invalid. */
  getEditedArguments(): ToolArguments | undefined;
}

/** `onChange` receives the validation error of each edit, or an empty string if the edit is valid. */
export function createArgumentEditor(
  { tool_name: toolName, tool_arguments: originalArguments }: PendingApproval,
  onChange: (errorMessage: string) => void,
): ArgumentEditor {
  const originalJson = toVisibleJson(originalArguments);
  const preview = createElement('div', renderArguments(toolName, originalArguments));
  const textArea = setAttributes(createElement('textarea'), { spellcheck: 'false', autocapitalize: 'off' });
  const field = setAttributes(createElement('label', 'Arguments, as JSON', textArea), { hidden: '' });
  const isEdited = () => !field.hidden && textArea.value !== originalJson;
  const getEditedArguments = () => (isEdited() ? parseArguments(textArea.value) : undefined);

  function updatePreview() {
    try {
      preview.replaceChildren(renderArguments(toolName, getEditedArguments() ?? originalArguments));
      onChange('');
    } catch (error) {
      // While an inexact number is typed, the last valid preview contains only its leading digits.
      if (error instanceof RangeError) preview.replaceChildren();
      onChange(getErrorMessage(error));
    }
  }

  function toggleEditor() {
    field.hidden = !field.hidden;
    toggleButton.textContent = field.hidden ? 'Edit arguments' : 'Discard edits';
    textArea.value = originalJson;
    textArea.rows = Math.min(originalJson.split('\n').length + 2, MAX_EDITOR_ROWS);
    updatePreview();
    if (!field.hidden) textArea.focus();
  }

  const toggleButton = createButton('text-button', 'Edit arguments', toggleEditor);
  textArea.addEventListener('input', updatePreview);
  return { preview, field, toggleButton, isEdited, getEditedArguments };
}

/** Throws a `RangeError` if `json` has a number that parsing would change, and an `Error` if it is not an object. */
function parseArguments(json: string): ToolArguments {
  let value: unknown;
  try {
    value = JSON.parse(json);
  } catch (error) {
    throw new Error(`The arguments are not valid JSON. ${getErrorMessage(error)}`, { cause: error });
  }
  if (typeof value !== 'object' || value === null || Array.isArray(value)) {
    throw new Error('The arguments must be a JSON object.');
  }
  const inexactNumber = findInexactNumber(json);
  if (inexactNumber) throw new RangeError(describeInexactNumber(inexactNumber));
  return value as ToolArguments;
}
