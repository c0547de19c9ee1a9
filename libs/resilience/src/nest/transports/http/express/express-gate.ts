import type { ServerResponse } from 'node:http';
import type { AbstractHttpAdapter, ApplicationConfig } from '@nestjs/core';
import type { Gate, Next } from '../platform.js';
import type { ExpressApp, ExpressRequest, Layer } from './express-internals.js';
import { RouteTable } from './route-table.js';

const BODY_PARSERS = ['jsonParser', 'urlencodedParser', 'textParser', 'rawParser'];
const PASSED = Symbol('passedGate');

/** Set by the gate in front of Express: `true`, or an error for the exception filters. */
type GatedRequest = ExpressRequest & { [PASSED]?: unknown };

/** Layers that do not keep the gate from running before Express. */
export interface KnownLayers {
  /** One that does nothing. */
  readonly idle: Layer | undefined;
  /** One that needs nothing of Express, so it can run before it too. */
  readonly cors: Layer | undefined;
}

/** The gate in an Express app: after the app's own middleware, and before any body parser. */
export class ExpressGate {
  private table: RouteTable | undefined;

  constructor(
    private readonly app: ExpressApp,
    private readonly gate: Gate,
    private readonly adapter: AbstractHttpAdapter,
    private readonly config: ApplicationConfig,
  ) {}

  mount({ idle, cors }: KnownLayers): void {
    const { stack } = this.app.router;
    const firstParser = stack.findIndex(({ name }) => BODY_PARSERS.includes(name));
    const position = firstParser < 0 ? stack.length : firstParser;
    // An app that set up a parser before CORS would otherwise refuse with no CORS headers.
    const laterCors = stack.findIndex(({ name }, at) => at > position && name === 'corsMiddleware');
    const moved = laterCors < 0 ? [] : stack.splice(laterCors, 1);
    this.app.use(this.breakwaterGate);
    stack.splice(position, 0, ...moved, stack.pop() as Layer);

    const ahead = stack.slice(0, position + moved.length);
    const busy = ahead.filter((layer) => layer !== idle);
    if (busy.every((layer) => layer === cors)) this.mountInFront(busy[0]);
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
   * request and the response. With at most CORS to run first, the gate can answer before that.
   */
  private mountInFront(cors: Layer | undefined): void {
    const { app, gate } = this;
    const enter = app.handle.bind(app);
    if (cors) skipOncePassed(cors);
    app.handle = (request: GatedRequest, response, done) => {
      const plan = gate.isActive ? this.routes.planForPlain(request, app.request) : undefined;
      if (!plan) {
        enter(request, response, done);
        return;
      }
      const proceed: Next = (error) => {
        request[PASSED] = error ?? true;
        enter(request, response, done);
      };
      const pass: Next = (error) => {
        if (error) proceed(error);
        else gate.pass(plan, request, response, proceed);
      };
      if (cors) cors.handleRequest(request, response, pass);
      else pass();
    };
  }
}

function skipOncePassed(layer: Layer): void {
  const { handle } = layer;
  layer.handle = (request: GatedRequest, response, next) => {
    if (request[PASSED]) next();
    else handle(request, response, next);
  };
}
