// The real OpenTelemetry SDK, with spans collected in memory.
import assert from 'node:assert/strict';
import { context } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { TracerProvider } from '@opentelemetry/sdk-trace';
import { otelLogger } from 'coderun-agent/otel';

context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());

const formatSpan = ({ name, attributes }) => [name, attributes['error.type']].filter(Boolean).join(' ! ');

/** Returns a logger and its provider's `spans`, in start order. Test `t` fails if a span is still open when it ends. */
export function createTracingFixture(t, options) {
  const spans = [];
  const processor = { onStart: (span) => spans.push(span), onEnd() {}, forceFlush() {}, shutdown() {} };
  const tracerProvider = new TracerProvider({ spanProcessors: [processor] });
  t.after(() => assert.deepEqual(spans.filter((span) => !span.ended).map(formatSpan), []));

  function formatChildren(parentId, indent) {
    const children = spans.filter((span) => span.parentSpanContext?.spanId === parentId);
    return children.flatMap((span) => [
      indent + formatSpan(span),
      ...formatChildren(span.spanContext().spanId, `${indent}  `),
    ]);
  }

  /** Runs `callback` inside an application span. */
  function runInSpan(name, callback) {
    const tracer = tracerProvider.getTracer('app');
    return tracer.startActiveSpan(name, (span) => Promise.resolve(callback()).finally(() => span.end()));
  }

  return {
    logger: otelLogger({ tracerProvider, ...options }),
    tracerProvider,
    spans,
    findSpans: (name) => spans.filter((span) => span.name === name),
    /** Returns one line for each span, with its `error.type`, indented under its parent. */
    formatSpanTree: () => formatChildren(undefined, ''),
    runInSpan,
  };
}
