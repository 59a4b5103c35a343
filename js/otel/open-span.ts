// A span that has not ended yet, with the usage that has accumulated under it.
import {
  SpanStatusCode,
  trace,
  type Attributes,
  type Context,
  type Span,
  type SpanOptions,
  type Tracer,
} from '@opentelemetry/api';
import { USAGE_ATTRIBUTES } from './attributes.ts';
import type { Usage } from '../types/generated/core.ts';

export interface SpanOutcome {
  atMs: number;
  /** The value of `error.type`. It is set only if the operation failed. */
  errorType?: string | undefined;
  errorMessage?: string | undefined;
}

export class OpenSpan {
  readonly span: Span;
  /** The context in which `span` is the active span. */
  readonly context: Context;
  readonly #usageTotals: Attributes = {};
  #hasUnpricedUsage = false;

  constructor(tracer: Tracer, name: string, options: SpanOptions, parentContext: Context) {
    this.span = tracer.startSpan(name, options, parentContext);
    this.context = trace.setSpan(parentContext, this.span);
  }

  addUsage(usage: Usage): void {
    for (const [field, attribute] of USAGE_ATTRIBUTES) {
      const amount = usage[field];
      if (amount !== undefined) this.#usageTotals[attribute] = Number(this.#usageTotals[attribute] ?? 0) + amount;
    }
    // A sum that omits an unpriced model would understate the cost.
    if (usage.cost_usd === undefined && usage.total_tokens > 0) this.#hasUnpricedUsage = true;
    if (this.#hasUnpricedUsage) delete this.#usageTotals['coderun.usage.cost_usd'];
    if (usage.estimated) this.#usageTotals['coderun.usage.estimated'] = true;
  }

  endSpan({ atMs, errorType, errorMessage }: SpanOutcome, attributes: Attributes = {}): void {
    this.span.setAttributes({ ...this.#usageTotals, ...attributes, 'error.type': errorType });
    if (errorType) this.span.setStatus({ code: SpanStatusCode.ERROR, message: errorMessage });
    this.span.end(atMs);
  }
}
