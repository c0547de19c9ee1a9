// What a caller pays for a queue, a retry, a breaker and a timeout around work that takes a signal.
import assert from 'node:assert/strict';
import { Injectable } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import * as cockatiel from 'cockatiel';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  ResilienceModule,
  Retry,
} from 'nestjs-breakwater';
import { callsPerSecond, compare, cpuMicroseconds, inRounds, warmUp } from '../compare.js';
import type { Row } from '../compare.js';
import { cockatielPolicies, TIMEOUT_MS } from '../outgoing/clients.js';

const CALLS = 50_000;
const CALLERS = 100;
const CONCURRENCY = 8;

type Work = (signal: AbortSignal | undefined) => Promise<unknown>;
type Protect = (work: Work) => Promise<unknown>;

@Injectable()
class Client {
  @Backpressure({ concurrency: CONCURRENCY, maxDepth: CALLERS })
  @Retry({ attempts: 3 })
  @CircuitBreaker({ timeout: TIMEOUT_MS })
  async run(work: Work, @CallSignal() signal?: AbortSignal): Promise<unknown> {
    return work(signal);
  }
}

function withCockatiel(): Protect {
  const policy = cockatiel.wrap(cockatiel.bulkhead(CONCURRENCY, CALLERS), ...cockatielPolicies());
  return (work) => policy.execute(({ signal }) => work(signal));
}

/** A call that fails once must be tried again, and no more than `CONCURRENCY` may run at once. */
async function checkAnswers(protect: Protect): Promise<void> {
  let attempts = 0;
  const flaky: Work = async () => (++attempts > 1 ? attempts : Promise.reject(new Error('down')));
  assert.equal(await protect(flaky), 2);

  let [running, most] = [0, 0];
  await callsPerSecond(CALLERS, CALLERS, () =>
    protect(async () => {
      most = Math.max(most, ++running);
      await new Promise(setImmediate);
      running--;
    }),
  );
  assert.equal(most, CONCURRENCY);
}

async function microsecondsForCall(protect: Protect): Promise<number> {
  const call = async (index: number): Promise<void> => {
    assert.ok((await protect(async (signal) => signal?.aborted === false && index)) === index);
  };
  await warmUp(() => callsPerSecond(CALLS / 10, CALLERS, call));
  return (await cpuMicroseconds(() => callsPerSecond(CALLS, CALLERS, call))) / CALLS;
}

export default async function* (): AsyncIterable<Row> {
  const module = { module: class {}, imports: [ResilienceModule.forRoot()], providers: [Client] };
  const app = await NestFactory.createApplicationContext(module, { logger: false });
  const client = app.get(Client);
  const ours: Protect = (work) => client.run(work);
  const peer = withCockatiel();
  for (const protect of [ours, peer]) await checkAnswers(protect);
  const samples = await inRounds({
    ours: () => microsecondsForCall(ours),
    cockatiel: () => microsecondsForCall(peer),
  });
  await app.close();
  yield compare(samples, {
    case: 'Retry, breaker, timeout and queue around one call, with a signal',
    target: 0.5,
    unit: 'µs of CPU',
    better: 'lower',
  });
}
