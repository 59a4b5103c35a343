// Creates and updates elements. A string always becomes a text node: the console never parses markup.

const NOTICE_DURATION_MS = 5000;

export type Child = Node | string | false | undefined;

/** Selects the color of a status text. */
export type Tone = 'neutral' | 'active' | 'success' | 'warning' | 'error';

export interface ItemView<Item> {
  element: HTMLElement;
  updateItem(item: Item): void;
}

/** `createElement('p.muted', 'text')` returns `<p class="muted">text</p>`. Falsy children are skipped. */
export function createElement<Tag extends keyof HTMLElementTagNameMap>(
  selector: Tag | `${Tag}.${string}`,
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const [tag, ...classNames] = selector.split('.');
  const element = document.createElement(tag as Tag);
  if (classNames.length > 0) element.className = classNames.join(' ');
  for (const child of children) {
    if (child) element.append(child);
  }
  return element;
}

/** Sets `attributes` on `element`, and returns `element`. */
export function setAttributes<Target extends Element>(
  element: Target,
  attributes: Record<string, string | number>,
): Target {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}

/** Disable the button with `aria-disabled`. The `disabled` attribute would remove its focus. */
export function createButton(className: string, label: string, onClick: () => unknown): HTMLButtonElement {
  const button = setAttributes(createElement('button', label), { type: 'button', class: className });
  button.addEventListener('click', () => {
    if (button.ariaDisabled !== 'true') onClick();
  });
  return button;
}

/** Returns an element that page.html defines. */
export function getElement(id: string): HTMLElement {
  return document.getElementById(id) as HTMLElement;
}

/** Sets `textContent` only if it differs from `text`, which preserves the user's selection. */
export function setText(element: Element, text: string): void {
  if (element.textContent !== text) element.textContent = text;
}

export function setStatus(element: HTMLElement, text: string, tone: Tone): void {
  setText(element, text);
  element.dataset.tone = tone;
}

/** Returns a function that renders items in `parent`. It reuses each key's element, which preserves focus and input. */
export function createListRenderer<Item>(
  parent: HTMLElement,
  getKey: (item: Item) => string | number,
  createView: (item: Item) => ItemView<Item>,
): (items: readonly Item[]) => void {
  const viewsByKey = new Map<string | number, ItemView<Item>>();
  return (items) => {
    const keys = new Set(items.map(getKey));
    for (const [key, { element }] of viewsByKey) {
      if (keys.has(key)) continue;
      viewsByKey.delete(key);
      element.remove();
    }
    let nextElement = parent.firstElementChild;
    for (const item of items) {
      const key = getKey(item);
      const view = viewsByKey.get(key) ?? createView(item);
      viewsByKey.set(key, view);
      view.updateItem(item);
      if (view.element === nextElement) nextElement = nextElement.nextElementSibling;
      else parent.insertBefore(view.element, nextElement);
    }
  };
}

let noticeTimer: number | undefined;

/** Displays `text` for `NOTICE_DURATION_MS` in a live region, which screen readers announce. */
export function showNotice(text: string): void {
  const notice = getElement('notice');
  notice.textContent = text;
  window.clearTimeout(noticeTimer);
  noticeTimer = window.setTimeout(() => notice.replaceChildren(), NOTICE_DURATION_MS);
}
