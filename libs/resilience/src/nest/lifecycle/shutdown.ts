import { Logger } from '@nestjs/common';
import { SystemClock } from '../../core/clock.js';
import type { Environment } from '../../core/environment.js';

/** Takes an application's policies from serving to closed, with one deadline for all draining. */
export class Shutdown {
  /** Real time, so that an app's test with a manual clock can still close. */
  private readonly clock = new SystemClock();
  private deadline: number | undefined;
  private stopped: Promise<void> | undefined;
  private closed: Promise<void> | undefined;

  constructor(
    private readonly environment: Environment,
    private readonly settings: { shutdownDelay: number; shutdownTimeout: number },
  ) {}

  /** Fails readiness and keeps serving, while load balancers catch up. */
  async announce(): Promise<void> {
    const { lifecycle } = this.environment;
    if (lifecycle.phase !== 'serving') return;
    lifecycle.phase = 'unready';
    await new Promise<void>((resolve) =>
      this.clock.setTimer(resolve, this.settings.shutdownDelay, true),
    );
  }

  /** Stops admitting, and waits for `otherWork` and the queues. Gives false if time ran out. */
  async drain(otherWork?: () => Promise<void>): Promise<boolean> {
    if (this.stopped) return false;
    const { environment, settings } = this;
    environment.lifecycle.phase = 'draining';
    this.deadline ??= this.clock.now() + settings.shutdownTimeout;
    // Nobody moves a manual clock while the app closes.
    const isMoving = environment.clock instanceof SystemClock;
    environment.pauses.close(isMoving ? this.deadline - this.clock.now() : 0);
    // What is still in flight may yet reach a queue, so the queues are asked again.
    const work = Promise.all([otherWork?.(), environment.drain()]).then(() => environment.drain());
    if (await this.beforeDeadline(work, this.deadline)) return true;
    new Logger('Resilience').warn('shutdownTimeout has passed with work unfinished');
    await this.stopWork();
    return false;
  }

  close(): Promise<void> {
    return (this.closed ??= this.drain().then(async () => {
      await this.stopWork();
      await this.environment.close();
    }));
  }

  private stopWork(): Promise<void> {
    this.environment.lifecycle.phase = 'closed';
    return (this.stopped ??= this.environment.stopWork());
  }

  private beforeDeadline(work: Promise<void>, deadline: number): Promise<boolean> {
    return new Promise((resolve, reject) => {
      const giveUp = (): void => {
        resolve(false);
      };
      const timer = this.clock.setTimer(giveUp, deadline - this.clock.now(), true);
      work
        .then(() => {
          timer.cancel();
          resolve(true);
        })
        .catch(reject);
    });
  }
}
