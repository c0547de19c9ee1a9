import { Module, type DynamicModule } from '@nestjs/common';
import { JwtModule } from '@nestjs/jwt';
import { TerminusModule } from '@nestjs/terminus';
import { ResilienceModule } from 'nestjs-breakwater';
import { ResilienceDashboardModule } from 'nestjs-breakwater/dashboard';
import { ResilienceHealthModule } from 'nestjs-breakwater/health';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { AuthController } from './auth/auth.controller.js';
import { CatalogController } from './catalog.controller.js';
import { CONFIG, type Config } from './config.js';
import { ExportsController } from './exports.controller.js';
import { HealthController } from './operations/health.controller.js';
import { OperatorGuard } from './operations/operator.guard.js';
import { DemoController } from './payments/demo.controller.js';
import { PaymentsController } from './payments/payments.controller.js';
import { PaymentsService } from './payments/payments.service.js';
import { Upstream } from './payments/upstream.js';

@Module({
  imports: [TerminusModule, ResilienceHealthModule, ResiliencePrometheusModule],
  controllers: [
    CatalogController,
    AuthController,
    PaymentsController,
    ExportsController,
    HealthController,
  ],
  providers: [PaymentsService, Upstream],
})
export class AppModule {
  static forRoot(config: Config): DynamicModule {
    return {
      module: AppModule,
      global: true,
      imports: [
        ResilienceModule.forRoot({
          redis: config.redisUrl,
          prefix: 'sample',
          trustProxy: config.trustProxy,
          shutdownDelay: config.shutdownDelay,
          queues: { exports: { durable: config.redisUrl !== undefined } },
          // Above the default, since a demo shares its cores with the tool that floods it.
          overload: { maxEventLoopDelay: '250ms' },
          http: {
            bodyLimit: '100kb',
            headersTimeout: '10s',
            requestTimeout: '30s',
            maxConnections: 10_000,
          },
        }),
        ResilienceDashboardModule.forRoot(
          config.isProduction || config.dashboardPassword
            ? { guard: OperatorGuard }
            : { public: true },
        ),
        JwtModule.register({ secret: config.jwtSecret, signOptions: { expiresIn: '1h' } }),
      ],
      controllers: config.isProduction ? [] : [DemoController],
      providers: [{ provide: CONFIG, useValue: config }],
      exports: [CONFIG],
    };
  }
}
