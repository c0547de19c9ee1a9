import type { Server } from 'node:http';
import type { AbstractHttpAdapter, ApplicationConfig } from '@nestjs/core';
import { before } from '../../../internals/handlers.js';
import type { Gate } from '../gate.js';
import type { Platform } from '../platform.js';
import {
  chosenTrustProxy,
  hasMiddleware,
  routesOf,
  useBeforeParsers,
  type ExpressApp,
} from './express-internals.js';
import { RouteTable } from './route-table.js';

interface ExpressAdapter extends AbstractHttpAdapter {
  useBodyParser(type: string, rawBody: boolean | undefined, options: object): void;
}

export class ExpressPlatform implements Platform {
  private readonly app: ExpressApp;

  constructor(
    private readonly adapter: AbstractHttpAdapter,
    bodyLimit: number | undefined,
    private readonly config: ApplicationConfig,
  ) {
    this.app = adapter.getInstance<ExpressApp>();
    if (bodyLimit !== undefined) this.sizeDefaultParsers(bodyLimit);
  }

  trustProxySetting(): unknown {
    return chosenTrustProxy(this.app);
  }

  mountGate(gate: Gate): void {
    const { app, adapter, config } = this;
    let table: RouteTable | undefined;
    useBeforeParsers(app, function breakwaterGate(request, response, next) {
      if (!gate.isActive) {
        next();
        return;
      }
      // Routes are registered after the gate is mounted.
      table ??= new RouteTable(routesOf(app), gate, adapter, config.getVersioning());
      gate.pass(table.planFor(request), request, response, next);
    });
  }

  onServer(listener: (server: Server) => void): void {
    listener(this.adapter.getHttpServer() as Server);
  }

  /** Nest's default parsers stop at 100 kB, which would overrule a larger `bodyLimit`. */
  private sizeDefaultParsers(limit: number): void {
    const adapter = this.adapter as ExpressAdapter;
    before(adapter, 'registerParserMiddleware', (_prefix?: string, rawBody?: boolean) => {
      if (!hasMiddleware(this.app, 'jsonParser')) adapter.useBodyParser('json', rawBody, { limit });
      if (!hasMiddleware(this.app, 'urlencodedParser')) {
        adapter.useBodyParser('urlencoded', rawBody, { limit, extended: true });
      }
    });
  }
}
