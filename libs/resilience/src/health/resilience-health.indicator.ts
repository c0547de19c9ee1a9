import type { HealthIndicatorResult, HealthIndicatorService } from '@nestjs/terminus';
import type { CircuitState } from '../core/events.js';
import type { StatusMonitor } from '../nest/operations/status-monitor.js';
import { distinct, problemsOf } from '../telemetry/problems.js';
import type { Status, UrlStatus } from '../telemetry/status.js';

/** What the indicator adds to its entry in Terminus's result. */
export interface ResilienceHealthDetails {
  /** Something is wrong, but the instance is ready. Terminus 11 has no status that says so. */
  degraded: boolean;
  /** What is wrong, worst first, in the dashboard's words. */
  problems: string[];
  /** The circuits that are not closed. */
  circuits: Record<string, CircuitState>;
  queues: Record<string, Record<'depth' | 'maxDepth' | 'running' | 'oldestAgeMs', number>>;
  /** For each upstream, how each URL stands. A URL's path is left out, as it may hold a token. */
  upstreams: Record<string, { origin: string; state: UrlStatus['state'] }[]>;
  stores: Record<string, 'up' | 'down'>;
  /** Redis's own words, for each store that is down or refuses commands. */
  storeErrors: Record<string, string>;
  eventLoop: { delayMs: number; utilization: number };
}

type Result<Key extends string> = HealthIndicatorResult<Key> & Record<Key, ResilienceHealthDetails>;
type Session = Record<'up' | 'degraded' | 'down', (details: object) => unknown>;

/**
 * A Terminus indicator for readiness. Liveness must not use it: a restart mends no dependency.
 *
 * @example
 * ```ts
 * @Get('ready')
 * @HealthCheck()
 * ready() {
 *   return this.health.check([() => this.indicator.check()]);
 * }
 * ```
 */
export class ResilienceHealthIndicator {
  /** @internal */
  constructor(
    private readonly monitor: StatusMonitor,
    private readonly terminus: HealthIndicatorService,
  ) {}

  /** Answers from memory. `key` names the entry in Terminus's result; default `'resilience'`. */
  check<const Key extends string = 'resilience'>(key = 'resilience' as Key): Promise<Result<Key>> {
    const status = this.monitor.status();
    const problems = problemsOf(status).filter(({ severity }) => severity !== 'refusing');
    const [worst] = problems;
    const verdict = !worst ? 'up' : worst.severity === 'down' ? 'down' : 'degraded';
    const details = {
      degraded: verdict === 'degraded',
      problems: distinct(problems).map(({ text }) => text),
      ...figuresOf(status),
    };
    const session: Session = this.terminus.check(key);
    // Terminus 11 has no degraded status, and would leave the entry out.
    return Promise.resolve(session[verdict in session ? verdict : 'up'](details) as Result<Key>);
  }
}

function figuresOf({ circuits, queues, upstreams, stores, eventLoop }: Status) {
  const notClosed = circuits.filter(({ state }) => state !== 'closed');
  return {
    circuits: Object.fromEntries(notClosed.map(({ name, state }) => [name, state])),
    queues: Object.fromEntries(
      queues.map(({ name, depth, maxDepth, running, oldestAgeMs }) => [
        name,
        { depth, maxDepth, running, oldestAgeMs: Math.round(oldestAgeMs) },
      ]),
    ),
    upstreams: Object.fromEntries(
      upstreams.map(({ name, urls }) => [
        name,
        urls.map(({ url, state }) => ({ origin: new URL(url).origin, state })),
      ]),
    ),
    stores: Object.fromEntries(stores.map(({ store, state }) => [store, state])),
    storeErrors: Object.fromEntries(
      stores.flatMap(({ store, reason }) => (reason ? [[store, withoutAddress(reason)]] : [])),
    ),
    eventLoop: {
      delayMs: Math.round(eventLoop.delayMs),
      utilization: Number(eventLoop.utilization.toFixed(2)),
    },
  };
}

/** Strangers can often reach a health route, and Node's socket errors name the host. */
function withoutAddress(reason: string): string {
  return reason.replace(/\b(?:connect|getaddrinfo) (E\w+).*/, '$1');
}
