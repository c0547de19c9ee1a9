// Each marked line is a mistake. If one compiles, its mark is unused, and that fails the build.
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  RateLimit,
  type Policies,
  type QueueRegistry,
} from 'nestjs-breakwater';

interface Order {
  id: string;
}
interface User {
  email: string;
}

export class Orders {
  // @ts-expect-error -- the key is given an order
  @CircuitBreaker({ key: (user: User) => user.email })
  async charge(_order: Order) {}

  // @ts-expect-error -- the error comes after the arguments
  @CircuitBreaker({ fallback: (error: Error) => error.message })
  async refund(_order: Order) {}

  // @ts-expect-error -- the error comes after the signal too
  @CircuitBreaker({ fallback: (_id: string, error: Error) => error.message })
  async load(_id: string, @CallSignal() _signal?: AbortSignal) {}

  // @ts-expect-error -- neither an order nor a request is text
  @Backpressure({ fairBy: (tenant: string) => tenant })
  async render(_order: Order) {}

  // @ts-expect-error -- one callback of two has its parameters the wrong way round
  @Backpressure({ key: (order: Order) => order.id, delay: (ms: number, _order: Order) => ms })
  async remind(_order: Order, _ms: number) {}

  // @ts-expect-error -- the second parameter is a number
  @Backpressure({ owner: (_order: Order, user: User) => user.email })
  async export(_order: Order, _copies: number) {}

  // @ts-expect-error -- the second rule's cost is given text
  @RateLimit('daily', { limit: 9, window: '1m', cost: (tokens: number) => tokens })
  async complete(_prompt: string) {}

  // @ts-expect-error -- a misspelt option, beside a callback
  @Backpressure({ key: (order: Order) => order.id, concurency: 2 })
  // @ts-expect-error -- the same, one level down
  @CircuitBreaker({ key: (order: Order) => order.id, slowCall: { after: 1, threshold: 2 } })
  // @ts-expect-error -- the same, in a rule
  @RateLimit({ key: (order: Order) => order.id, limit: 1, widow: '1m' })
  // @ts-expect-error -- a callback that gives the wrong thing
  @RateLimit({ limit: 1, window: '1m', skip: (order: Order) => order.id })
  async ship(_order: Order) {}
}

export async function callers(policies: Policies, queues: QueueRegistry) {
  const render = async (order: Order) => ({ url: order.id });

  // @ts-expect-error -- the method takes an order
  await queues.get<Orders['render']>('renders').enqueue(1, 2, 3);
  // @ts-expect-error -- it needs one
  await queues.get<Orders['render']>('renders').enqueue();
  // @ts-expect-error -- it gives the job's id, and not the result
  void (await queues.get<typeof render>('renders').enqueue({ id: '7' })).url;

  const accept = policies.wrap({ queue: { respond: 'accepted', durable: false } }, render);
  // @ts-expect-error -- so does an accepted call
  void (await accept({ id: '7' })).url;

  // @ts-expect-error -- a wrapped function is never a handler, so no request can be meant
  policies.wrap({ rateLimit: { limit: 1, window: 1, key: (user: User) => user.email } }, render);
  // @ts-expect-error -- the same, in a queue
  policies.wrap({ queue: { fairBy: (user: User) => user.email } }, render);
  // @ts-expect-error -- the same, in a circuit
  policies.wrap({ circuit: { fallback: (id: number) => id } }, render);
  // @ts-expect-error -- a misspelt option
  policies.wrap({ queue: { concurency: 2 } }, render);
}
