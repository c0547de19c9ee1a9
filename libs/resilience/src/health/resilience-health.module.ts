import { Module } from '@nestjs/common';
import { loadPeer } from '../core/optional-peer.js';
import { Observer, ObserverModule } from '../nest/operations/observer.js';
import { ResilienceHealthIndicator } from './resilience-health.indicator.js';

async function createIndicator(observer: Observer): Promise<ResilienceHealthIndicator> {
  const { HealthIndicatorService } = await loadPeer(
    '@nestjs/terminus',
    'ResilienceHealthModule',
    () => import('@nestjs/terminus'),
  );
  return new ResilienceHealthIndicator(observer, new HealthIndicatorService());
}

/** Provides `ResilienceHealthIndicator`. Import it beside `TerminusModule`. */
@Module({
  imports: [ObserverModule],
  providers: [
    { provide: ResilienceHealthIndicator, useFactory: createIndicator, inject: [Observer] },
  ],
  exports: [ResilienceHealthIndicator],
})
export class ResilienceHealthModule {}
