import { Controller, Get, type INestApplication } from '@nestjs/common';
import {
  Backpressure,
  CircuitRegistry,
  RateLimit,
  RateLimiter,
  ResilienceControl,
  ResilienceEvents,
} from 'nestjs-breakwater';
import { bootApp, type AppSetup } from '../../support/app.js';

@Controller()
class Shop {
  @Get('login')
  @RateLimit('login')
  login() {}

  @Get('account')
  @RateLimit('account')
  account() {}

  @Get('export')
  @Backpressure('exports')
  async export() {}

  @Get('open')
  open() {}
}

function signIn(app: INestApplication) {
  app.use((request, _response, next) => {
    request.user = { id: request.headers['x-user'] };
    next();
  });
}

/** An instance with one policy of each kind. `rateLimits` add to its own. */
export async function instance({ rateLimits = {}, ...options }: any = {}, setup: AppSetup = {}) {
  const app = await bootApp({
    controllers: [Shop],
    prepare: signIn,
    resilience: {
      rateLimits: {
        login: { limit: 3, window: '1d' },
        account: { limit: 3, window: '1d', key: 'user' },
        ...rateLimits,
      },
      queues: { exports: { concurrency: 2 } },
      circuits: { payments: { consecutiveFailures: 2 } },
      retries: { payments: { attempts: 3 } },
      ...options,
    },
    ...setup,
  });
  const events = [];
  const failures = [];
  const stream = app.get(ResilienceEvents);
  stream.ofType('control').subscribe((event) => events.push(event));
  stream.ofType('failure').subscribe(({ error }) => failures.push(String(error)));
  return {
    ...app,
    events,
    failures,
    control: app.get(ResilienceControl),
    circuit: app.get(CircuitRegistry).get('payments'),
    limit: async (policy = 'login') => (await app.get(RateLimiter).peek(policy, 'nobody')).limit,
    status: async (path: string, options = {}) => (await app.request('GET', path, options)).status,
  };
}

export const loginLimit = (limit: unknown) => ({ rateLimits: { login: { limit } } }) as any;
