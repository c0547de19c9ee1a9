import { randomUUID } from 'node:crypto';
import { Controller, Get, Injectable } from '@nestjs/common';
import { MessagePattern } from '@nestjs/microservices';
import { HealthCheck, HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { Backpressure, RateLimit, ResilienceModule } from 'nestjs-breakwater';
import { ResilienceDashboardModule } from 'nestjs-breakwater/dashboard';
import { ResilienceHealthIndicator, ResilienceHealthModule } from 'nestjs-breakwater/health';
import { ResilienceOpenTelemetryModule } from 'nestjs-breakwater/opentelemetry';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { Billing, Payments, Shop } from './shop.js';

@Injectable()
export class Invoices {
  @Backpressure({ name: 'invoices', durable: true })
  async render(due: Date) {
    return { due };
  }
}

@WebSocketGateway()
class Chat {
  @SubscribeMessage('say')
  @RateLimit({ limit: 1, window: '1m' })
  say() {
    return { event: 'said', data: true };
  }
}

@Controller()
class Operations {
  constructor(
    private readonly health: HealthCheckService,
    private readonly resilience: ResilienceHealthIndicator,
  ) {}

  @Get('ready')
  @HealthCheck()
  ready() {
    return this.health.check([() => this.resilience.check()]);
  }

  @MessagePattern('ping')
  @RateLimit({ limit: 1, window: '1m' })
  ping() {
    return 'pong';
  }
}

export const prefix = randomUUID();

export const peersApp = {
  imports: [
    ResilienceModule.forRoot({ redis: process.env.REDIS_URL, prefix, storeTimeout: '5s' }),
    TerminusModule,
    ResilienceHealthModule,
    ResiliencePrometheusModule,
    ResilienceOpenTelemetryModule,
    ResilienceDashboardModule.forRoot({ public: true }),
  ],
  controllers: [Shop, Payments, Operations],
  providers: [Billing, Invoices, Chat],
};
