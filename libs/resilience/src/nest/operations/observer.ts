import { getHeapStatistics } from 'node:v8';
import {
  Inject,
  Injectable,
  Module,
  Optional,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
} from '@nestjs/common';
import type { Policy, PolicyKind } from '../../core/policy.js';
import { backpressure } from '../../jobs/backpressure.kind.js';
import { circuitBreaker } from '../../policies/circuit-breaker/circuit-breaker.kind.js';
import { rateLimit } from '../../policies/rate-limit/rate-limit.kind.js';
import { retry } from '../../policies/retry/retry.kind.js';
import { RedisStores } from '../../redis/redis-stores.js';
import { EventLog } from '../../telemetry/event-log.js';
import { metricsFor } from '../../telemetry/metrics.js';
import { upstream } from '../../upstreams/upstream-policy.js';
import { POLICY_KINDS } from '../policy-kinds.js';
import { Runtime } from '../runtime.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { EventLoopMonitor } from '../../core/event-loop-monitor.js';
import type { Snapshot } from '../../telemetry/snapshot.js';

/** Reads an application's figures from memory. It never waits for Redis. */
@Injectable()
export class Observer implements OnApplicationBootstrap, OnApplicationShutdown {
  readonly metrics = metricsFor(POLICY_KINDS);
  readonly runtime: Runtime;
  private readonly eventLoop = new EventLoopMonitor();
  private reading: Promise<Snapshot> | undefined;

  /** @internal */
  constructor(@Optional() @Inject(Runtime) runtime?: Runtime) {
    if (!runtime) {
      const cause = 'need ResilienceModule: import ResilienceModule.forRoot() in the root module';
      throw new ResilienceConfigError('Health, metrics and the dashboard', cause);
    }
    this.runtime = runtime;
  }

  onApplicationBootstrap(): void {
    this.eventLoop.start();
  }

  onApplicationShutdown(): void {
    this.eventLoop.close();
  }

  /** Those who ask together, as the metrics of one scrape do, share one reading. */
  snapshot(): Promise<Snapshot> {
    return (this.reading ??= Promise.resolve(this.read()).finally(
      () => (this.reading = undefined),
    ));
  }

  read(): Snapshot {
    const { environment, catalogs, overload, plans } = this.runtime;
    const statsOf = <P extends Policy>(kind: PolicyKind<P>) =>
      catalogs
        .of(kind)
        .all()
        .map((policy) => policy.stats() as ReturnType<P['stats']>);
    const { used_heap_size: heapUsed, heap_size_limit: heapLimit } = getHeapStatistics();
    const { counts } = environment.service(EventLog);
    const queues = statsOf(backpressure);
    return {
      policies: Object.fromEntries(catalogs.all.map(({ kind }) => [kind.key, statsOf(kind)])),
      queues,
      phase: environment.lifecycle.phase,
      refusals: counts.refusals(),
      jobs: queues.map(({ name }) => ({ queue: name, counts: counts.jobsOf(name) })),
      failures: counts.failures(),
      rateLimits: statsOf(rateLimit),
      circuits: statsOf(circuitBreaker),
      retries: statsOf(retry),
      upstreams: statsOf(upstream),
      admissions: plans.admissionStats(),
      stores: environment.service(RedisStores).all.map((store) => store.status()),
      overload: overload?.stats(),
      eventLoop: this.eventLoop.recent(),
      memory: { heapUsed, heapLimit, rss: process.memoryUsage.rss() },
    };
  }
}

/** Imported by each entry point, so that an app with none of them samples nothing. */
@Module({ providers: [Observer], exports: [Observer] })
export class ObserverModule {}
