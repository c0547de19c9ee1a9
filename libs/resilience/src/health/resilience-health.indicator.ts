import type { HealthIndicatorResult, HealthIndicatorService } from '@nestjs/terminus';
import type { Observer } from '../nest/operations/observer.js';
import { problemsOf } from '../telemetry/problems.js';
import type { Snapshot } from '../telemetry/snapshot.js';
import type { ResilienceHealthDetails } from './health-details.js';

type Result<Key extends string> = HealthIndicatorResult<Key> & Record<Key, ResilienceHealthDetails>;
type Session = Record<'up' | 'degraded' | 'down', (details: object) => unknown>;

/** A Terminus indicator for readiness. Liveness must not use it: a restart mends no dependency. */
export class ResilienceHealthIndicator {
  /** @internal */
  constructor(
    private readonly observer: Observer,
    private readonly terminus: HealthIndicatorService,
  ) {}

  /** Answers from memory. `key` names the entry in Terminus's result; default `'resilience'`. */
  async check<const Key extends string = 'resilience'>(
    key = 'resilience' as Key,
  ): Promise<Result<Key>> {
    const snapshot = await this.observer.snapshot();
    const problems = problemsOf(snapshot);
    const status = problems[0]?.severity ?? 'up';
    const details = {
      degraded: status === 'degraded',
      problems: problems.map(({ text }) => text),
      ...figuresOf(snapshot),
    };
    const session: Session = this.terminus.check(key);
    // Terminus 11 has no degraded status, and would leave the entry out.
    return session[status in session ? status : 'up'](details) as Result<Key>;
  }
}

function figuresOf({ circuits, queues, stores, eventLoop }: Snapshot) {
  const notClosed = circuits.filter(({ state }) => state !== 'closed');
  return {
    circuits: Object.fromEntries(notClosed.map(({ name, state }) => [name, state])),
    queues: Object.fromEntries(
      queues.map(({ name, depth, maxDepth, running, oldestAgeMs }) => [
        name,
        { depth, maxDepth, running, oldestAgeMs: Math.round(oldestAgeMs) },
      ]),
    ),
    stores: Object.fromEntries(stores.map(({ store, state }) => [store, state])),
    eventLoop: {
      delayMs: Math.round(eventLoop.delayMs),
      utilization: Number(eventLoop.utilization.toFixed(2)),
    },
  };
}
