import { Module } from '@nestjs/common';
import { loadOwnPeer } from '../core/optional-peer.js';
import { StatusMonitor, StatusMonitorModule } from '../nest/operations/status-monitor.js';
import { ResilienceHealthIndicator } from './resilience-health.indicator.js';

async function createIndicator(monitor: StatusMonitor): Promise<ResilienceHealthIndicator> {
  const { HealthIndicatorService } = await loadOwnPeer(
    '@nestjs/terminus',
    'ResilienceHealthModule',
    import('@nestjs/terminus'),
  );
  return new ResilienceHealthIndicator(monitor, new HealthIndicatorService());
}

/**
 * Provides `ResilienceHealthIndicator`.
 *
 * @example
 * ```ts
 * @Module({ imports: [TerminusModule, ResilienceHealthModule], controllers: [HealthController] })
 * export class HealthModule {}
 * ```
 */
@Module({
  imports: [StatusMonitorModule],
  providers: [
    { provide: ResilienceHealthIndicator, useFactory: createIndicator, inject: [StatusMonitor] },
  ],
  exports: [ResilienceHealthIndicator],
})
export class ResilienceHealthModule {}
