import type { AbstractHttpAdapter, ApplicationConfig } from '@nestjs/core';
import type { Gate, Platform } from '../platform.js';
import { ExpressGate } from './express-gate.js';
import type { ExpressApp, Layer } from './express-internals.js';

const TRUST_PROXY_IS_DEFAULT = '@@symbol:trust_proxy_default';

interface ExpressAdapter extends AbstractHttpAdapter {
  useBodyParser(type: string, rawBody: boolean | undefined, options: object): void;
}

export class ExpressPlatform implements Platform {
  private readonly app: ExpressApp;
  /** The adapter begins every app with one layer, for hooks that most apps do not set. */
  private readonly hookLayer: Layer | undefined;
  private corsLayer: Layer | undefined;

  constructor(
    private readonly adapter: AbstractHttpAdapter,
    private readonly config: ApplicationConfig,
    bodyLimit: number | undefined,
  ) {
    this.app = adapter.getInstance<ExpressApp>();
    const { stack } = this.app.router;
    this.hookLayer = stack.length === 1 ? stack[0] : undefined;
    this.noteCorsLayer();
    if (bodyLimit !== undefined) this.sizeDefaultParsers(bodyLimit);
  }

  trustProxySetting(): unknown {
    const { settings } = this.app;
    return settings[TRUST_PROXY_IS_DEFAULT] ? undefined : settings['trust proxy'];
  }

  mountGate(gate: Gate): void {
    const { app, adapter, config, hookLayer } = this;
    const { onRequestHook, onResponseHook } = adapter as unknown as Record<string, unknown>;
    const hasHook = (onRequestHook ?? onResponseHook) !== undefined;
    const layers = { idle: hasHook ? undefined : hookLayer, cors: this.corsLayer };
    new ExpressGate(app, gate, adapter, config).mount(layers);
  }

  /** Options that are a function are given the request, which must then be Express's. */
  private noteCorsLayer(): void {
    const { adapter } = this;
    const enableCors = adapter.enableCors.bind(adapter);
    adapter.enableCors = (options?: unknown, prefix?: string): unknown => {
      const result: unknown = enableCors(options, prefix);
      if (typeof options !== 'function') this.corsLayer = this.app.router.stack.at(-1);
      return result;
    };
  }

  /** Nest's default parsers stop at 100 kB, which would overrule a larger `bodyLimit`. */
  private sizeDefaultParsers(limit: number): void {
    const adapter = this.adapter as ExpressAdapter;
    const registerDefaults = adapter.registerParserMiddleware.bind(adapter);
    adapter.registerParserMiddleware = (prefix?: string, rawBody?: boolean): void => {
      const lacks = (parser: string): boolean =>
        this.app.router.stack.every(({ name }) => name !== parser);
      if (lacks('jsonParser')) adapter.useBodyParser('json', rawBody, { limit });
      if (lacks('urlencodedParser')) {
        adapter.useBodyParser('urlencoded', rawBody, { limit, extended: true });
      }
      registerDefaults(prefix, rawBody);
    };
  }
}
