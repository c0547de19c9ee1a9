import type { ServerResponse } from 'node:http';
import type { AbstractHttpAdapter, ApplicationConfig } from '@nestjs/core';
import type { Gate, Next } from '../platform.js';
import type { ExpressApp, ExpressRequest, Layer } from './express-internals.js';
import { RouteTable } from './route-table.js';

const BODY_PARSERS = ['jsonParser', 'urlencodedParser', 'textParser', 'rawParser'];
const PASSED = Symbol('passedGate');

/** Set by the gate in front of Express: `true`, or an error for the exception filters. */
type GatedRequest = ExpressRequest & { [PASSED]?: unknown };

/** The gate in an Express app: after the app's own middleware, and before any body parser. */
export class ExpressGate {
  private table: RouteTable | undefined;

  constructor(
    private readonly app: ExpressApp,
    private readonly gate: Gate,
    private readonly adapter: AbstractHttpAdapter,
    private readonly config: ApplicationConfig,
  ) {}

  /** `idleLayer` is one that does nothing, so that no request has to pass it first. */
  mount(idleLayer: Layer | undefined): void {
    const { stack } = this.app.router;
    const firstParser = stack.findIndex(({ name }) => BODY_PARSERS.includes(name));
    const position = firstParser < 0 ? stack.length : firstParser;
    // An app that set up a parser before CORS would otherwise refuse with no CORS headers.
    const laterCors = stack.findIndex(({ name }, at) => at > position && name === 'corsMiddleware');
    const moved = laterCors < 0 ? [] : stack.splice(laterCors, 1);
    this.app.use(this.breakwaterGate);
    stack.splice(position, 0, ...moved, stack.pop() as Layer);

    const ahead = stack.slice(0, position + moved.length);
    if (ahead.every((layer) => layer === idleLayer)) this.mountInFront();
  }

  /** Routes are registered after the gate is mounted. */
  private get routes(): RouteTable {
    const { app, gate, adapter, config } = this;
    return (this.table ??= new RouteTable(app.router.stack, gate, adapter, config.getVersioning()));
  }

  private readonly breakwaterGate = (
    request: GatedRequest,
    response: ServerResponse,
    next: Next,
  ): void => {
    const passed = this.gate.isActive ? request[PASSED] : true;
    if (passed) next(passed === true ? undefined : passed);
    else this.gate.pass(this.routes.planFor(request), request, response, next);
  };

  /**
   * Entering Express costs more than all the rest of a refusal, as it swaps the prototypes of the
   * request and the response. With no middleware to run first, the gate can answer before that.
   */
  private mountInFront(): void {
    const { app, gate } = this;
    const enter = app.handle.bind(app);
    app.handle = (request: GatedRequest, response, done) => {
      const plan = gate.isActive ? this.routes.planForPlain(request, app.request) : undefined;
      if (!plan) {
        enter(request, response, done);
        return;
      }
      gate.pass(plan, request, response, (error) => {
        request[PASSED] = error ?? true;
        enter(request, response, done);
      });
    };
  }
}
