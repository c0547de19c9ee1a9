import type { ServerResponse } from 'node:http';
import type { AbstractHttpAdapter, ApplicationConfig } from '@nestjs/core';
import type { Gate, Next, Platform } from '../platform.js';
import type { ExpressApp, ExpressRequest, Layer } from './express-internals.js';
import { RouteTable } from './route-table.js';

const BODY_PARSERS = ['jsonParser', 'urlencodedParser', 'textParser', 'rawParser'];
const TRUST_PROXY_IS_DEFAULT = '@@symbol:trust_proxy_default';

interface ExpressAdapter extends AbstractHttpAdapter {
  useBodyParser(type: string, rawBody: boolean | undefined, options: object): void;
}

export class ExpressPlatform implements Platform {
  private readonly app: ExpressApp;

  constructor(
    private readonly adapter: AbstractHttpAdapter,
    private readonly config: ApplicationConfig,
    bodyLimit: number | undefined,
  ) {
    this.app = adapter.getInstance<ExpressApp>();
    if (bodyLimit !== undefined) this.sizeDefaultParsers(bodyLimit);
  }

  trustProxySetting(): unknown {
    const { settings } = this.app;
    return settings[TRUST_PROXY_IS_DEFAULT] ? undefined : settings['trust proxy'];
  }

  mountGate(gate: Gate): void {
    const { stack } = this.app.router;
    const firstParser = stack.findIndex(({ name }) => BODY_PARSERS.includes(name));
    const position = firstParser < 0 ? stack.length : firstParser;
    // An app that set up a parser before CORS would otherwise refuse with no CORS headers.
    const laterCors = stack.slice(position).find(({ name }) => name === 'corsMiddleware');
    let routes: RouteTable | undefined;

    const breakwaterGate = (
      request: ExpressRequest,
      response: ServerResponse,
      next: Next,
    ): void => {
      if (!gate.isActive) {
        next();
        return;
      }
      routes ??= new RouteTable(stack, gate, this.adapter, this.config.getVersioning());
      gate.pass(routes.planFor(request), request, response, next);
    };
    this.app.use(breakwaterGate);
    const gateLayer = stack.pop() as Layer;
    if (laterCors) stack.splice(stack.indexOf(laterCors), 1);
    stack.splice(position, 0, ...(laterCors ? [laterCors, gateLayer] : [gateLayer]));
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
