import { getHeapStatistics } from 'node:v8';
import {
  Inject,
  Injectable,
  Module,
  Optional,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
} from '@nestjs/common';
import type { Features } from '../binding/features.js';
import { Runtime } from '../runtime.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { EventLoopMonitor } from '../../core/event-loop-monitor.js';
import { EventLog } from '../../telemetry/event-log.js';
import type { RefusalTally } from '../../telemetry/refusal-tally.js';
import type { Snapshot } from '../../telemetry/snapshot.js';

/** Reads an application's figures from memory. It never waits for Redis. */
@Injectable()
export class Observer implements OnApplicationBootstrap, OnApplicationShutdown {
  private readonly features: Features;
  private readonly tally: RefusalTally;
  private readonly eventLoop = new EventLoopMonitor();
  private reading: Promise<Snapshot> | undefined;

  /** @internal */
  constructor(
    @Optional() @Inject(Runtime) runtime?: Runtime,
    @Optional() @Inject(EventLog) log?: EventLog,
  ) {
    if (!runtime || !log) {
      const cause = 'need ResilienceModule: import ResilienceModule.forRoot() in the root module';
      throw new ResilienceConfigError('Health, metrics and the dashboard', cause);
    }
    this.features = runtime.features;
    this.tally = log.tally;
  }

  onApplicationBootstrap(): void {
    this.eventLoop.start();
  }

  onApplicationShutdown(): void {
    this.eventLoop.close();
  }

  /** Those who ask together, as the metrics of one scrape do, share one reading. */
  snapshot(): Promise<Snapshot> {
    return (this.reading ??= this.read().finally(() => (this.reading = undefined)));
  }

  private async read(): Promise<Snapshot> {
    const { context, rateLimits, circuits, retries, queues, stores, overload } = this.features;
    const { used_heap_size: heapUsed, heap_size_limit: heapLimit } = getHeapStatistics();
    return {
      queues: await queues.stats(),
      phase: context.lifecycle.phase,
      refusals: this.tally.counts(),
      rateLimits: rateLimits.stats(),
      circuits: circuits.stats(),
      retries: retries.stats(),
      stores: stores.map((store) => store.status()),
      overload: overload?.stats(),
      eventLoop: this.eventLoop.recent(),
      memory: { heapUsed, heapLimit, rss: process.memoryUsage.rss() },
    };
  }
}

/** Imported by each entry point, so that an app with none of them samples nothing. */
@Module({ providers: [Observer], exports: [Observer] })
export class ObserverModule {}
