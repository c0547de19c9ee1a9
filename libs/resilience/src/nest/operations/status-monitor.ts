import {
  Inject,
  Injectable,
  Module,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
} from '@nestjs/common';
import { Subject } from 'rxjs';
import { SystemClock, type Timer } from '../../core/clock.js';
import { statusOf, type Status } from '../../telemetry/status.js';
import { Trend } from '../../telemetry/trend.js';
import { Observer, ObserverModule } from './observer.js';

export const SAMPLE_INTERVAL_MS = 2000;

/** Samples the application's totals, so that it can say what has happened lately. */
@Injectable()
export class StatusMonitor implements OnApplicationBootstrap, OnApplicationShutdown {
  readonly samples = new Subject<Status>();
  private readonly clock = new SystemClock();
  private trends = new Map<string, Trend>();
  private sampledAt = this.clock.now();
  private timer: Timer | undefined;

  constructor(@Inject(Observer) private readonly observer: Observer) {}

  onApplicationBootstrap(): void {
    this.sample();
  }

  onApplicationShutdown(): void {
    this.timer?.cancel();
  }

  status(isSample = false): Status {
    const nowMs = this.clock.now();
    // A URL that an upstream no longer lists is forgotten.
    const earlier = this.trends;
    const snapshot = this.observer.read();
    this.trends = new Map();
    return statusOf(snapshot, (subject, totals, lastCalls) => {
      const trend = earlier.get(subject) ?? new Trend(this.sampledAt);
      this.trends.set(subject, trend);
      if (isSample) trend.record(totals, nowMs);
      return trend.read(totals, nowMs, lastCalls);
    });
  }

  private sample(): void {
    const status = this.status(true);
    this.sampledAt = this.clock.now();
    this.samples.next(status);
    this.timer = this.clock.setTimer(() => {
      this.sample();
    }, SAMPLE_INTERVAL_MS);
  }
}

@Module({
  imports: [ObserverModule],
  providers: [StatusMonitor],
  exports: [ObserverModule, StatusMonitor],
})
export class StatusMonitorModule {}
