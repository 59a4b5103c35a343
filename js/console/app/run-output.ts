// Renders a run's events as they arrive: the model's text and reasoning, and tool results.
import { createElement, setAttributes, type Tone } from './dom.ts';
import { escapeInvisibleCharacters, markInvisibleCharacters } from './invisible.ts';
import type { RuntimeEvent } from '../../types/runtime.ts';

type ToolResultData = Extract<RuntimeEvent, { eventType: 'response.tool.result' }>['data'];

const WAIT_DESCRIPTIONS = {
  rate_limit: "The request is queued for the provider's rate limit.",
  outage: 'The request is queued until the provider is available again.',
};

export class RunOutput {
  readonly #body = createElement('div.output');
  readonly element: HTMLElement = createElement('div', createElement('h3', 'Output'), this.#body);
  #currentTurn: number | undefined;
  /** The elements of the model response that is being streamed. */
  #currentResponse: { text?: HTMLElement; reasoning?: HTMLElement } = {};

  constructor() {
    this.element.hidden = true;
  }

  appendEvent(event: RuntimeEvent): void {
    switch (event.eventType) {
      case 'response.iteration_start':
        // After a crash the turn is repeated, and its new response replaces the partial one.
        if (event.data.iteration === this.#currentTurn) this.#removeCurrentResponse();
        this.#currentTurn = event.data.iteration;
        this.#currentResponse = {};
        break;
      case 'response.retry':
      case 'response.fallback':
        this.#removeCurrentResponse();
        this.#appendCollapsedSection('The request failed and is retried', 'warning').append(event.data.error);
        break;
      case 'response.images_removed': {
        const { imageCount, error } = event.data;
        const subject = imageCount === 1 ? '1 image was' : `${imageCount} images were`;
        this.#appendCollapsedSection(`${subject} removed after a provider error`, 'warning').append(error);
        break;
      }
      case 'response.queued':
        this.#appendElement(
          setAttributes(createElement('p', WAIT_DESCRIPTIONS[event.data.reason]), { 'data-tone': 'warning' }),
        );
        break;
      case 'response.output_text.delta':
        this.#currentResponse.text ??= this.#appendElement(createElement('p'));
        this.#currentResponse.text.append(event.data.delta);
        break;
      case 'response.reasoning.delta':
        this.#currentResponse.reasoning ??= this.#appendCollapsedSection('Reasoning', 'neutral');
        this.#currentResponse.reasoning.append(event.data.delta);
        break;
      case 'response.tool.result':
        this.#currentResponse = {};
        this.#appendToolResult(event.data);
        break;
    }
  }

  #appendToolResult({ tool, result }: ToolResultData) {
    const { success, content, error } = result.output;
    const title = `${escapeInvisibleCharacters(tool)} ${success ? 'returned' : 'failed'}`;
    const placeholder = result.unchecked ? 'Withheld, since no output guardrail has checked it' : 'No text';
    const text = [error, content].filter(Boolean).join('\n') || placeholder;
    this.#appendCollapsedSection(title, success ? 'neutral' : 'error').append(markInvisibleCharacters(text));
  }

  #removeCurrentResponse() {
    this.#currentResponse.text?.remove();
    this.#currentResponse.reasoning?.parentElement?.remove();
    this.#currentResponse = {};
  }

  /** Appends a closed `<details>` element, and returns the container for its text. */
  #appendCollapsedSection(title: string, tone: Tone): HTMLElement {
    const summary = setAttributes(createElement('summary', title), { 'data-tone': tone });
    const textContainer = createElement('pre');
    this.#appendElement(createElement('details', summary, textContainer));
    return textContainer;
  }

  #appendElement(element: HTMLElement): HTMLElement {
    this.element.hidden = false;
    return this.#body.appendChild(element);
  }
}
