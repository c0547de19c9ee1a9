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

  /** Stops admitting, and waits for the work under way until `shutdownTimeout` has passed. */
  async drain(): Promise<void> {
    if (this.stopped) return;
    const { environment, settings } = this;
    environment.lifecycle.phase = 'draining';
    const deadline = (this.deadline ??= this.clock.now() + settings.shutdownTimeout);
    // Nobody moves a manual clock while the app closes.
    const isMoving = environment.clock instanceof SystemClock;
    environment.pauses.close(isMoving ? deadline - this.clock.now() : 0);
    if (await environment.drain(() => this.clock.now() < deadline)) return;
    new Logger('Resilience').warn('shutdownTimeout has passed with work unfinished');
    await this.stopWork();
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
}
