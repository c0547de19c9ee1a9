export {
  ResilienceOpenTelemetryModule,
  type OpenTelemetryOptions,
} from './resilience-opentelemetry.module.js';
