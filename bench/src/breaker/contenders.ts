import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  circuitBreaker,
  ConsecutiveBreaker,
  ExponentialBackoff,
  handleAll,
  retry,
  timeout,
  TimeoutStrategy,
  wrap,
} from 'cockatiel';
import {
  CallSignal,
  CircuitBreaker,
  CircuitRegistry,
  Policies,
  ResilienceModule,
  Retry,
  currentSignal,
} from 'nestjs-breakwater';
import Opossum from 'opossum';
import { tracked } from '../tracked.js';

export type Contender = (input: number) => Promise<number>;

const TIMEOUT_MS = 10_000;
const RESET_MS = 3_600_000;
const HOSTS = Array.from({ length: 10_000 }, (_, index) => `host-${index}.example.com`);

const work = async (input: number): Promise<number> => input + 1;
const signalledWork = async (input: number, signal?: AbortSignal): Promise<number> =>
  signal?.aborted === false ? input + 1 : NaN;
const failingWork = async (): Promise<number> => {
  throw new Error('down');
};

interface Order {
  input: number;
  lines: object[];
}

const orderWith = (count: number) => {
  const lines = Array.from({ length: count }, (_, sku) => ({ sku, name: 'item', quantity: 1 }));
  return (input: number): Order => ({ input, lines });
};

/** Strides through the keys, so that neighbours in memory are not neighbours in time. */
const amongKeys = (count: number) => (input: number) => HOSTS[(input * 7919) % count];

@Injectable()
class Client {
  @CircuitBreaker({ name: 'closed', timeout: TIMEOUT_MS })
  async closed(input: number): Promise<number> {
    return input + 1;
  }

  @CircuitBreaker('closed')
  async signalled(input: number, @CallSignal() signal?: AbortSignal): Promise<number> {
    return signal?.aborted === false ? input + 1 : NaN;
  }

  @CircuitBreaker({ name: 'open', resetTimeout: RESET_MS })
  async open(): Promise<number> {
    return failingWork();
  }

  @Retry()
  @CircuitBreaker('closed')
  async retried({ input }: Order): Promise<number> {
    return input + 1;
  }

  @CircuitBreaker({ key: amongKeys(1000) })
  async thousandKeys(input: number): Promise<number> {
    return input + 1;
  }

  @CircuitBreaker({ key: amongKeys(10_000) })
  async tenThousandKeys(input: number): Promise<number> {
    return input + 1;
  }
}

@Module({ imports: [ResilienceModule.forRoot()], providers: [Client] })
class BenchModule {}

/** Without percentiles and snapshots, which only slow it down. */
function opossum(action: Contender): Contender {
  const breaker = new Opossum(action, {
    timeout: TIMEOUT_MS,
    resetTimeout: RESET_MS,
    rollingPercentilesEnabled: false,
    enableSnapshots: false,
  });
  return (input) => breaker.fire(input);
}

function cockatielBreaker() {
  return circuitBreaker(handleAll, { halfOpenAfter: RESET_MS, breaker: new ConsecutiveBreaker(5) });
}

/** By default it also aborts the signal of a call that has ended, which is slower. */
function cockatielWithTimeout() {
  const options = { strategy: TimeoutStrategy.Aggressive, abortOnReturn: false };
  return wrap(cockatielBreaker(), timeout(TIMEOUT_MS, options));
}

export async function createContenders() {
  const app = await NestFactory.createApplicationContext(BenchModule, { logger: false });
  const client = app.get(Client);
  const closed = app.get(CircuitRegistry).get('closed');
  const open = app.get(CircuitRegistry).get('open');
  const failingCockatiel = cockatielBreaker();
  const timed = cockatielWithTimeout();
  const retrying = wrap(
    retry(handleAll, { maxAttempts: 2, backoff: new ExponentialBackoff() }),
    cockatielWithTimeout(),
  );
  const policies = app.get(Policies);
  const retried = (orderOf: (input: number) => Order): Record<string, Contender> => ({
    decorator: (input) => client.retried(orderOf(input)),
    cockatiel: (input) => retrying.execute(() => work(orderOf(input).input)),
  });
  const groups = {
    closed: {
      decorator: (input) => client.closed(input),
      execute: (input) => closed.execute(() => work(input)),
      wrap: policies.wrap({ circuit: 'closed' }, work),
      opossum: opossum(work),
      'opossum, tracked': opossum(tracked(work)),
    },
    signalled: {
      decorator: (input) => client.signalled(input),
      execute: (input) => closed.execute((signal) => signalledWork(input, signal)),
      wrap: policies.wrap({ circuit: 'closed' }, async (input: number) =>
        currentSignal()?.aborted === false ? input + 1 : NaN,
      ),
      cockatiel: (input) => timed.execute(({ signal }) => signalledWork(input, signal)),
    },
    smallOrder: retried(orderWith(2)),
    largeOrder: retried(orderWith(10_000)),
    failing: {
      decorator: () => client.open(),
      execute: () => open.execute(failingWork),
      wrap: policies.wrap({ circuit: 'open' }, failingWork),
      opossum: opossum(failingWork),
      cockatiel: () => failingCockatiel.execute(failingWork),
    },
    keyed: {
      '10,000 keys': (input) => client.tenThousandKeys(input),
      '1,000 keys': (input) => client.thousandKeys(input),
    },
  } satisfies Record<string, Record<string, Contender>>;
  return { ...groups, close: () => app.close() };
}
