import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  RateLimit,
  ResilienceModule,
} from 'nestjs-breakwater';

export const QUOTA = 1000;

export interface Delivery {
  tenant: string;
  id: number;
}

/** Sends each tenant's webhooks to its endpoint, under a circuit and a daily quota of its own. */
export function openTenantApp(setup: { redis: string; endpoints: string; worker: boolean }) {
  const tenantOf = ({ tenant }: Delivery) => tenant;

  @Injectable()
  class Webhooks {
    @Backpressure({
      name: 'webhooks',
      durable: true,
      worker: setup.worker,
      maxDepth: 5000,
      fairBy: tenantOf,
      attempts: 5,
      backoff: { min: 200, max: 1000 },
      stallTimeout: 2000,
    })
    @CircuitBreaker({ name: 'endpoints', key: tenantOf, resetTimeout: 1000, timeout: '1h' })
    async deliver(delivery: Delivery, @CallSignal() signal?: AbortSignal) {
      await this.post(delivery, signal);
    }

    @RateLimit({ name: 'quota', limit: QUOTA, window: '1d', key: tenantOf })
    async post({ tenant, id }: Delivery, @CallSignal() signal?: AbortSignal) {
      const { ok } = await fetch(`${setup.endpoints}/${tenant}/${id}`, { method: 'POST', signal });
      if (!ok) throw new Error('The endpoint is down');
    }
  }

  const options = { redis: setup.redis, prefix: 'faults', storeTimeout: 1000 };

  @Module({
    imports: [ResilienceModule.forRoot({ ...options, shutdownTimeout: 500 })],
    providers: [Webhooks],
  })
  class App {}

  return NestFactory.createApplicationContext(App, { logger: false, abortOnError: false });
}
