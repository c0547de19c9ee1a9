import { describe, expect, it } from '@jest/globals';
import { Injectable, Scope } from '@nestjs/common';
import {
  CommandBus,
  CommandHandler,
  CqrsModule,
  EventBus,
  EventsHandler,
  ofType,
  Saga,
} from '@nestjs/cqrs';
import { Backpressure, RateLimit } from 'nestjs-breakwater';
import { mergeMap, type Observable } from 'rxjs';
import { bootApp } from '../../support/app.js';
import { eventually, sleep } from '../../support/wait.js';

const LINES = [1, 2, 3, 4, 5, 6];
const none: MethodDecorator = () => {};

async function boot({ onHandler = none, onProvider = none, scope = Scope.DEFAULT }) {
  class OrderPlaced {}
  class LineAdded {
    constructor(readonly line: number) {}
  }
  class Reserve {
    constructor(readonly line: number) {}
  }
  const reserved = [];
  @Injectable()
  class Stock {
    @onProvider async reserve(line: number) {
      await sleep(5);
      reserved.push(line);
    }
  }
  @CommandHandler(Reserve, { scope })
  class ReserveHandler {
    constructor(private readonly stock: Stock) {}
    @onHandler async execute({ line }: Reserve) {
      await sleep(1);
      await this.stock.reserve(line);
    }
  }
  @EventsHandler(LineAdded)
  class LineHandler {
    constructor(private readonly commands: CommandBus) {}
    handle({ line }: LineAdded) {
      return this.commands.execute(new Reserve(line));
    }
  }
  @Injectable()
  class Sagas {
    @Saga() placed = (events: Observable<unknown>) =>
      events.pipe(
        ofType(OrderPlaced),
        mergeMap(() => LINES.map((line) => new Reserve(line))),
      );
  }
  const app = await bootApp({
    imports: [CqrsModule.forRoot()],
    providers: [Stock, ReserveHandler, LineHandler, Sagas],
  });
  return {
    allReserved: () => eventually(() => expect(reserved.toSorted()).toEqual(LINES)),
    placeOrder: () => app.get(EventBus).publish(new OrderPlaced()),
    addLine: (line: number) => app.get(EventBus).publish(new LineAdded(line)),
    command: (line: number) => app.get(CommandBus).execute(new Reserve(line)),
  };
}

describe.each([
  ['a rate limit', () => RateLimit({ limit: 2, window: '200ms' })],
  ['a full queue', () => Backpressure({ concurrency: 1, maxDepth: 1 })],
])('under %s', (_name, policy) => {
  it.each([
    ['on their handler', { onHandler: policy() }],
    ['on a provider that their handler calls', { onProvider: policy() }],
    ['on a request-scoped handler', { onHandler: policy(), scope: Scope.REQUEST }],
  ])("%s, a saga's commands wait", async (_place, setup) => {
    const { allReserved, placeOrder } = await boot(setup);
    placeOrder();
    await allReserved();
  });

  it("an event handler's commands wait", async () => {
    const { addLine, allReserved } = await boot({ onHandler: policy() });
    LINES.forEach(addLine);
    await allReserved();
  });

  it('a caller who awaits its commands is still refused', async () => {
    const { command } = await boot({ onHandler: policy() });
    const outcomes = await Promise.allSettled(LINES.map(command));
    expect(outcomes.filter(({ status }) => status === 'rejected')).toHaveLength(4);
  });
});
