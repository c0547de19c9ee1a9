import assert from 'node:assert/strict';
import { ResilienceModule } from 'nestjs-breakwater';
import { ResilienceHealthModule } from 'nestjs-breakwater/health';
import { ResilienceOpenTelemetryModule } from 'nestjs-breakwater/opentelemetry';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { createApp, program } from './check-shop.js';

program(async () => {
  const redis = process.env.REDIS_URL;
  const needs = {
    ioredis: [ResilienceModule.forRoot({ redis, prefix: 'shop' })],
    '@nestjs/terminus': [ResilienceModule.forRoot(), ResilienceHealthModule],
    'prom-client': [ResilienceModule.forRoot(), ResiliencePrometheusModule],
    '@opentelemetry/api': [ResilienceModule.forRoot(), ResilienceOpenTelemetryModule],
  };
  for (const [peer, imports] of Object.entries(needs)) {
    const boot = createApp({ imports }).then((app) => app.init());
    await assert.rejects(boot, new RegExp(`Run: npm install ${peer}`));
  }
});
