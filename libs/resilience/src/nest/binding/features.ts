import { Logger } from '@nestjs/common';
import { OverloadGate } from '../../policies/overload/overload-gate.js';
import { Queues } from '../../policies/backpressure/queues.js';
import { Circuits } from '../../policies/circuit-breaker/circuits.js';
import { SystemClock } from '../../core/clock.js';
import { ResilienceEvents } from '../../core/events.js';
import type { Environment } from '../../core/policy.js';
import type { TestHooks } from '../test-hooks.js';
import { RateLimits } from '../../policies/rate-limit/rate-limits.js';
import { RedisConnection } from '../../redis/redis-connection.js';
import { Retries } from '../../policies/retry/retries.js';
import type { ResilienceSettings } from '../resilience.settings.js';

/** One application's policies and connections. */
export class Features {
  readonly context: Environment;
  readonly stores: readonly RedisConnection[];
  readonly rateLimits: RateLimits;
  readonly circuits: Circuits;
  readonly retries: Retries;
  readonly queues: Queues;
  readonly overload: OverloadGate | undefined;
  private hasBooted = false;

  constructor(
    readonly settings: ResilienceSettings,
    readonly testHooks: TestHooks | undefined,
  ) {
    const clock = testHooks?.clock ?? new SystemClock();
    const context: Environment = {
      clock,
      events: new ResilienceEvents(),
      lifecycle: { phase: 'serving' },
    };
    const [redis, queueRedis] = (['redis', 'queueRedis'] as const).map((store) => {
      const { [store]: target, prefix = '', storeTimeout: timeoutMs } = settings;
      return target
        ? new RedisConnection({ store, target, prefix, timeoutMs }, context)
        : undefined;
    });
    const { maxKeys, overload } = settings;
    const isOn = !testHooks?.policiesOff;

    this.context = context;
    this.stores = isOn ? [redis, queueRedis].filter((store) => store !== undefined) : [];
    this.rateLimits = new RateLimits({ ...context, redis: isOn ? redis : undefined, maxKeys });
    this.circuits = new Circuits({ ...context, redis });
    this.retries = new Retries(context);
    this.queues = new Queues({ ...context, redis: queueRedis ?? redis, inProcessOnly: !isOn });
    this.overload = overload && isOn ? new OverloadGate(context, overload) : undefined;
  }

  async start(): Promise<void> {
    if (this.testHooks?.policiesOff) return;
    await Promise.all(this.stores.map((store) => store.start()));
    await Promise.all([this.circuits.start(), this.queues.start()]);
    this.overload?.start();
  }

  async startWorkers(): Promise<void> {
    if (this.testHooks?.policiesOff) return;
    await this.queues.startWorkers();
    this.hasBooted = true;
  }

  /** Starts the queues of a module that was loaded after the boot. */
  startLatecomers(): void {
    if (!this.hasBooted) return;
    this.queues
      .start()
      .then(() => this.queues.startWorkers())
      .catch((error: unknown) => {
        new Logger('Resilience').error(error);
      });
  }

  /** Ends every wait, so that no caller is left hanging. */
  async stopWork(): Promise<void> {
    this.rateLimits.pauses.close();
    this.retries.close();
    await this.queues.close();
  }

  async disconnect(): Promise<void> {
    this.overload?.close();
    await Promise.all([this.rateLimits.close(), this.circuits.close()]);
    await Promise.all(this.stores.map((store) => store.close()));
    this.context.events.end();
  }
}
