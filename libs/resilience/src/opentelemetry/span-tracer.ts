import type * as OpenTelemetry from '@opentelemetry/api';
import type { CallTrace, TraceHeaders, Tracer } from '../core/tracer.js';
import { errorText } from '../core/error-text.js';

/** Writes what policies do to a call into the span of its caller. */
class SpanTrace implements CallTrace {
  private waitedMs = 0;
  private readonly refusals = new Set<string>();

  constructor(private readonly span: OpenTelemetry.Span) {}

  waited(policy: string, waitedMs: number): void {
    if (!this.span.isRecording()) return;
    this.span.setAttribute('breakwater.wait_ms', (this.waitedMs += waitedMs));
    this.span.addEvent('breakwater.wait', {
      'breakwater.policy': policy,
      'breakwater.wait_ms': waitedMs,
    });
  }

  retried(policy: string, attempt: number, delayMs: number, error: unknown): void {
    if (!this.span.isRecording()) return;
    this.span.addEvent('breakwater.retry', {
      'breakwater.policy': policy,
      'breakwater.attempt': attempt,
      'breakwater.delay_ms': delayMs,
      'exception.message': errorText(error).message,
    });
  }

  hedged(policy: string): void {
    if (this.span.isRecording())
      this.span.addEvent('breakwater.hedge', { 'breakwater.policy': policy });
  }

  sent(upstream: string, url: string): void {
    if (!this.span.isRecording()) return;
    this.span.addEvent('breakwater.upstream', {
      'breakwater.policy': upstream,
      'breakwater.url': url,
    });
  }

  /** Each call that a refusal passes on its way out reports it. */
  refused({ policy, code }: Parameters<CallTrace['refused']>[0]): void {
    const refusal = `${code} ${policy}`;
    if (!this.span.isRecording() || this.refusals.has(refusal)) return;
    this.refusals.add(refusal);
    const attributes = { 'breakwater.policy': policy, 'breakwater.code': code };
    this.span.setAttributes(attributes);
    this.span.addEvent(
      code === 'timeout' ? 'breakwater.timeout' : 'breakwater.refusal',
      attributes,
    );
  }
}

export class SpanTracer implements Tracer {
  private readonly traces = new WeakMap<OpenTelemetry.Span, SpanTrace>();

  constructor(
    private readonly api: typeof OpenTelemetry,
    private readonly tracer: OpenTelemetry.Tracer,
  ) {}

  current(): CallTrace | undefined {
    const span = this.api.trace.getActiveSpan();
    if (!span?.isRecording()) return undefined;
    const trace = this.traces.get(span) ?? new SpanTrace(span);
    this.traces.set(span, trace);
    return trace;
  }

  /** The W3C header alone: a propagator would store baggage too, which clients can write. */
  capture(): TraceHeaders | undefined {
    const caller = this.api.trace.getActiveSpan()?.spanContext();
    if (!caller || !this.api.isSpanContextValid(caller)) return undefined;
    const flags = caller.traceFlags.toString(16).padStart(2, '0');
    return { traceparent: `00-${caller.traceId}-${caller.spanId}-${flags}` };
  }

  runJob<Result>(
    { system, queue, id, caller }: Parameters<Tracer['runJob']>[0],
    run: () => Promise<Result>,
  ): Promise<Result> {
    const [, traceId = '', spanId = '', flags = ''] = caller?.traceparent?.split('-') ?? [];
    const context = { traceId, spanId, traceFlags: parseInt(flags, 16), isRemote: true };
    const options = {
      root: true,
      kind: this.api.SpanKind.CONSUMER,
      links: this.api.isSpanContextValid(context) ? [{ context }] : [],
      attributes: {
        'messaging.system': system,
        'messaging.operation.name': 'process',
        'messaging.operation.type': 'process',
        'messaging.destination.name': queue,
        'messaging.message.id': id,
      },
    };
    return this.tracer.startActiveSpan(`process ${queue}`, options, async (span) => {
      try {
        return await run();
      } catch (error) {
        const text = errorText(error);
        span.recordException(text);
        span.setStatus({ code: this.api.SpanStatusCode.ERROR, message: text.message });
        throw error;
      } finally {
        span.end();
      }
    });
  }
}
