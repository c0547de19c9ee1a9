import { Logger, Module, type DynamicModule } from '@nestjs/common';
import { JwtModule } from '@nestjs/jwt';
import { TerminusModule } from '@nestjs/terminus';
import { ResilienceModule } from 'nestjs-breakwater';
import { ResilienceDashboardModule } from 'nestjs-breakwater/dashboard';
import { ResilienceHealthModule } from 'nestjs-breakwater/health';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { AuthController } from './auth/auth.controller.js';
import { CatalogController } from './catalog.controller.js';
import { AssistantService, PROVIDER_URL } from './chat/assistant.service.js';
import { ChatController } from './chat/chat.controller.js';
import { Provider } from './chat/provider.js';
import { CONFIG, type Config } from './config.js';
import { ExportsController } from './exports.controller.js';
import { HealthController } from './operations/health.controller.js';
import { OperatorGuard } from './operations/operator.guard.js';
import { DemoController } from './payments/demo.controller.js';
import { PaymentsController } from './payments/payments.controller.js';
import { PaymentsService } from './payments/payments.service.js';
import { Upstream } from './payments/upstream.js';
import { DemoEndpointsController } from './webhooks/demo-endpoints.controller.js';
import { Endpoints } from './webhooks/endpoints.js';
import { WebhooksController } from './webhooks/webhooks.controller.js';
import { WebhooksService } from './webhooks/webhooks.service.js';

/** Starts a chat provider, unless the instance is to share another's. */
async function findProvider(config: Config): Promise<string> {
  const url = config.providerUrl ?? (await new Provider().listen()).url;
  if (!config.providerUrl)
    new Logger('Sample').log(`To share this chat provider: PROVIDER_URL=${url}`);
  return url;
}

@Module({
  imports: [TerminusModule, ResilienceHealthModule, ResiliencePrometheusModule],
  controllers: [
    CatalogController,
    AuthController,
    PaymentsController,
    ExportsController,
    WebhooksController,
    ChatController,
    HealthController,
  ],
  providers: [
    PaymentsService,
    Upstream,
    WebhooksService,
    Endpoints,
    AssistantService,
    { provide: PROVIDER_URL, useFactory: findProvider, inject: [CONFIG] },
  ],
})
export class AppModule {
  static forRoot(config: Config): DynamicModule {
    const durable = config.redisUrl !== undefined;
    return {
      module: AppModule,
      global: true,
      imports: [
        ResilienceModule.forRoot({
          redis: config.redisUrl,
          prefix: 'sample',
          trustProxy: config.trustProxy,
          shutdownDelay: config.shutdownDelay,
          queues: { exports: { durable }, webhooks: { durable } },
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
            ? { guard: OperatorGuard, actions: true }
            : { public: true },
        ),
        JwtModule.register({ secret: config.jwtSecret, signOptions: { expiresIn: '1h' } }),
      ],
      controllers: config.isProduction ? [] : [DemoController, DemoEndpointsController],
      providers: [{ provide: CONFIG, useValue: config }],
      exports: [CONFIG],
    };
  }
}
