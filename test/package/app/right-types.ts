// Programs that are right, in the ways that the checks of wrong-types.ts could mistake for wrong.
import { applyDecorators, Get, Param, type ExecutionContext } from '@nestjs/common';
import type { Observable } from 'rxjs';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  RateLimit,
  type AcceptedJob,
  type BackpressureOptions,
  type CircuitBreakerOptions,
  type Policies,
  type QueueHandle,
  type QueueRegistry,
  type RateLimitOptions,
  type WrapOptions,
} from 'nestjs-breakwater';

interface Order {
  id: string;
  total: number;
}

declare const rules: (RateLimitOptions | string)[];
declare const queue: BackpressureOptions;
declare const circuit: CircuitBreakerOptions | string | undefined;
declare const untyped: any;

const byId = { key: (id: string) => id };
export const asValue: MethodDecorator = CircuitBreaker(byId);
// An app that writes declarations must be able to name these types.
export const Strict = () => RateLimit({ limit: 1, window: '1m' });
export const PerId = CircuitBreaker(byId);
export const composed = applyDecorators(CircuitBreaker(byId), Backpressure(byId), RateLimit('a'));
export const byHand: MethodDecorator = (target, key, descriptor) =>
  CircuitBreaker(byId)(target, key, descriptor);
export const ownDecorator = <Options extends BackpressureOptions>(options: Options) =>
  applyDecorators(Backpressure(options));

@CircuitBreaker(byId)
@RateLimit({ limit: 1, window: '1m', ...byId })
export class Orders<Item extends Order> {
  @Get(':id')
  @RateLimit({ limit: (request: { plan: { limit: number } }) => request.plan.limit, window: '1m' })
  @Backpressure({ fairBy: (_request: unknown, context: ExecutionContext) => context.getType() })
  find(@Param('id') _id: string) {}

  @CircuitBreaker({ key: (order) => order.anything, fallback: (order, error) => [order, error] })
  @Backpressure({
    key: ({ id }) => id,
    concurrency: (_order, copies) => copies,
    priority: () => 'low',
  })
  @RateLimit({ limit: 1, window: '1m', key: 'user', cost: (order) => order.total })
  async withoutTypes(_order: Order, _copies: number) {}

  @CircuitBreaker({ key: (order: { id: string }) => order.id, fallback: 'cached' })
  @Backpressure({ key: (order: Order) => order.id, delay: (_order: Order, ms: number) => ms })
  async wider(_order: Order, _ms?: number) {}

  @CircuitBreaker({ key: (host: string) => host })
  async narrower(_host: unknown) {}

  @CircuitBreaker({ fallback: (_id: string, _signal: AbortSignal, error: Error) => error.message })
  private async withSignal(_id: string, @CallSignal() _signal?: AbortSignal) {}

  @CircuitBreaker({ key: (order: Order) => order.id })
  async ofTheClass(_item: Item) {}

  @CircuitBreaker({ key: (order: Order) => order.id })
  async generic<One extends Order>(one: One) {
    return one;
  }

  overloaded(id: string): Promise<void>;
  overloaded(ids: number[]): Promise<void>;
  @CircuitBreaker(byId)
  async overloaded(_id: string | number[]) {}

  @RateLimit({ limit: 9, window: '1m', cost: (...lines: string[]) => lines.length })
  async *rest(..._lines: string[]) {}

  @RateLimit(...rules)
  @RateLimit('a', 'b', 'c', { limit: 1, window: '1m', cost: (order) => order.total }, ...rules)
  @Backpressure(queue)
  @CircuitBreaker(circuit)
  async fromVariables(_order: Order) {}

  @RateLimit(rules.length > 0 ? { key: 'ip' } : { key: (order: Order) => order.total })
  @Backpressure(rules.length > 0 ? { key: (order: Order) => order.id } : { fairBy: () => 7 })
  async eitherWay(_order: Order) {}

  @RateLimit(untyped)
  @Backpressure(untyped)
  @CircuitBreaker(untyped)
  async fromAnywhere(_order: Order) {}
}

export async function callers(
  policies: Policies,
  queues: QueueRegistry,
  options: WrapOptions,
  watch: () => Observable<number>,
) {
  const total = async (order: Order) => order.total;
  const order = { id: '7', total: 1 };

  const totals: number[] = [
    await policies.wrap(options, total)(order),
    await policies.wrap(untyped, total)(order),
    await policies.wrap({ queue }, total)(order),
    await policies.wrap({ queue: 'totals', rateLimit: rules }, total)(order),
    await policies.wrap({ queue: { respond: 'result', key: (one) => one.id } }, total)(order),
    await policies.wrap<[Order], Promise<number>>(
      { circuit: { key: (one: Order) => one.id } },
      total,
    )(order),
    await policies.wrap({ circuit: { key: (id) => id } }, async function (id: string) {
      return id.length;
    })('7'),
  ];
  const stream: Observable<number> = policies.wrap({ retry: {} }, watch)();
  const protect = <Args extends unknown[]>(work: (...args: Args) => Promise<number>) =>
    policies.wrap({ circuit: { key: (...args: Args) => String(args[0]) } }, work);
  const identity = policies.wrap({ retry: {} }, async <Value>(value: Value) => value);
  const same: string = await identity('kept');

  const typed = queues.get<typeof total>('totals');
  const anyQueue: QueueHandle = typed;
  const jobs: AcceptedJob[] = [
    await typed.enqueue(order),
    await anyQueue.enqueue(1, 2, 3),
    await queues.get('totals').enqueue(order),
    await policies.wrap({ queue: { respond: 'accepted', durable: true } }, total)(order),
  ];
  return [totals, stream, protect, same, jobs];
}
