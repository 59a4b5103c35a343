// `coderun-agent/otel`: converts run log events to spans, following the OpenTelemetry GenAI conventions.
import { context, trace, type TracerProvider } from '@opentelemetry/api';
import type { Logger } from '../entries/index.ts';
import { isObject } from '../json.ts';
import { checkOptions, booleanRule, type Rules } from '../validation/rules.ts';
import { AgentTrace, type Tracing } from './agent-trace.ts';
import type { Line } from './attributes.ts';

export interface OtelOptions {
  /** The provider that creates the tracer. Default: the globally registered provider. */
  tracerProvider?: TracerProvider;
  /** Also records tool arguments, check reasons and error messages, redacted as in the log. Default: `false`. */
  includeContent?: boolean;
}

const OPTION_RULES: Rules = {
  tracerProvider: ['a TracerProvider', (value) => isObject(value) && typeof value.getTracer === 'function'],
  includeContent: booleanRule,
};

/** Creates a `logger` that emits `invoke_agent`, `chat` and `execute_tool` spans. Concurrent runs can share it. */
export function otelLogger(options: OtelOptions = {}): Required<Logger> {
  const { tracerProvider = trace, includeContent = false } = checkOptions(options, OPTION_RULES, 'otelLogger()');
  const tracing: Tracing = { tracer: tracerProvider.getTracer('coderun-agent'), includeContent, executing: new Map() };
  const tracesByRun = new Map<string, AgentTrace>();
  return {
    log(event) {
      const line = event as Line;
      const key = JSON.stringify([line.tenantId, line.sessionId, line.runId]);
      let runTrace = tracesByRun.get(key);
      if (!runTrace) {
        // A resumed run has no `run_started`, so its span starts at the first event of its root agent.
        if (line.scope || line.type === 'run_paused') return;
        runTrace = new AgentTrace(tracing, line, context.active());
        tracesByRun.set(key, runTrace);
      }
      if (!line.scope && (line.type === 'run_ended' || line.type === 'run_paused')) tracesByRun.delete(key);
      runTrace.recordLine(line, line.scope?.split('/').slice(0, -1) ?? []);
    },
    around(idempotencyKey, proceed) {
      const toolContext = tracing.executing.get(idempotencyKey);
      return toolContext ? context.with(toolContext, proceed) : proceed();
    },
  };
}
