import type { ResilienceError } from './errors.js';

/** What happens to one call, for the span that was active when it was made. */
export interface CallTrace {
  waited(policy: string, waitedMs: number): void;
  retried(policy: string, attempt: number, delayMs: number, error: unknown): void;
  hedged(policy: string): void;
  /** One attempt goes to an upstream's base URL. */
  sent(upstream: string, url: string): void;
  refused(error: Pick<ResilienceError, 'policy' | 'code'>): void;
}

/** Plain data by which a job's span finds its caller's. */
export type TraceHeaders = Record<string, string>;

/** Present only in an app with the OpenTelemetry entry point. */
export interface Tracer {
  /** `undefined` when no span is being recorded. */
  current(): CallTrace | undefined;
  capture(): TraceHeaders | undefined;
  /** Runs a job in a span of its own, linked to its caller's. */
  runJob<Result>(
    job: { system: string; queue: string; id: string; caller: TraceHeaders | undefined },
    run: () => Promise<Result>,
  ): Promise<Result>;
}
