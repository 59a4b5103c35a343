// Renders every argument of a tool call. The text of `edit_file` and `write_file` is rendered as a diff.
import { diffLines, type DiffLine } from './diff.ts';
import { createButton, createElement, setAttributes } from './dom.ts';
import { formatQuantity } from './format.ts';
import { hasInvisibleCharacters, markInvisibleCharacters, toVisibleJson } from './invisible.ts';
import type { ToolArguments } from '../../types/context.ts';

const INITIAL_LINE_COUNT = 200;
const PAGE_LINE_COUNT = 2000;
const TAG_BY_CHANGE = { unchanged: 'div', removed: 'del', added: 'ins' } as const;
const INVISIBLE_CHARACTERS_WARNING = 'These arguments contain invisible characters, shown here as code points.';

export function renderArguments(toolName: string, args: ToolArguments): HTMLElement {
  const { diff, otherArgs } = splitFileChange(toolName, args);
  return createElement(
    'div.arguments',
    hasInvisibleCharacters(args) && createElement('p.warning', INVISIBLE_CHARACTERS_WARNING),
    Object.keys(args).length === 0 && createElement('p.muted', 'No arguments'),
    Object.keys(otherArgs).length > 0 && renderFields(otherArgs),
    diff,
  );
}

export function renderFields(fields: Record<string, unknown>): HTMLElement {
  const list = createElement('dl');
  for (const [name, value] of Object.entries(fields)) {
    const valueElement =
      typeof value === 'string'
        ? createElement('dd.string', markInvisibleCharacters(value))
        : createElement('dd.json', toVisibleJson(value));
    list.append(createElement('dt', markInvisibleCharacters(name)), valueElement);
  }
  return list;
}

/** For a file tool, renders the text arguments as `diff` and returns the remaining arguments as `otherArgs`. */
function splitFileChange(toolName: string, args: ToolArguments): { diff?: HTMLElement; otherArgs: ToolArguments } {
  if (toolName === 'edit_file') {
    const { oldText, newText, ...otherArgs } = args;
    if (typeof oldText === 'string' && typeof newText === 'string') {
      return { diff: renderDiff('Replaces part of the file', diffLines(oldText, newText)), otherArgs };
    }
  }
  if (toolName === 'write_file') {
    const { content, ...otherArgs } = args;
    if (typeof content === 'string') {
      return { diff: renderDiff('Creates the file, or replaces all of it', diffLines('', content)), otherArgs };
    }
  }
  return { otherArgs: args };
}

function formatChangeCounts(lines: DiffLine[]): string {
  const { added = [], removed = [] } = Object.groupBy(lines, (line) => line.change);
  return removed.length > 0 ? `+${added.length} −${removed.length}` : `+${added.length}`;
}

function renderDiffLine({ change, text }: DiffLine): HTMLElement {
  return createElement(`${TAG_BY_CHANGE[change]}.line`, createElement('code', markInvisibleCharacters(text)));
}

function renderDiff(title: string, lines: DiffLine[]): HTMLElement {
  const body = setAttributes(createElement('div'), { tabindex: -1 });
  const moreButton = createButton('text-button', '', () => appendLines(PAGE_LINE_COUNT));
  function appendLines(lineCount: number) {
    const page = lines.slice(body.childElementCount, body.childElementCount + lineCount);
    body.append(...page.map(renderDiffLine));
    const remainingCount = lines.length - body.childElementCount;
    if (remainingCount === 0 && document.activeElement === moreButton) body.focus({ preventScroll: true });
    moreButton.textContent = `Show more (${formatQuantity(remainingCount, 'line')} not shown)`;
    moreButton.hidden = remainingCount === 0;
  }
  appendLines(INITIAL_LINE_COUNT);
  const changeCounts = createElement('span', formatChangeCounts(lines));
  const caption = createElement('figcaption.row.muted', createElement('span', title), changeCounts);
  return createElement('figure.diff', caption, body, moreButton);
}
