import { describe, expect, it, jest } from '@jest/globals';
import { HttpService } from '@nestjs/axios';
import { Injectable } from '@nestjs/common';
import axios from 'axios';
import { CallSignal, CircuitBreaker, CircuitRegistry, Retry } from 'nestjs-breakwater';
import {
  concat,
  defer,
  firstValueFrom,
  isObservable,
  lastValueFrom,
  NEVER,
  Observable,
  of,
  throwError,
  toArray,
} from 'rxjs';
import { bootApp } from '../../support/app.js';
import { outcomeOf } from '../../support/breaker-rig.js';
import { startUpstream } from '../../support/upstream.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

@Injectable()
class Client {
  @CircuitBreaker('dep')
  plain(work: (signal: AbortSignal) => unknown, @CallSignal() signal?: AbortSignal): unknown {
    return work(signal);
  }

  @Retry({ backoff: 1 })
  @CircuitBreaker('dep')
  declared(source: Observable<unknown>): Observable<unknown> {
    return source;
  }

  @Retry({ backoff: 1 })
  @CircuitBreaker('dep')
  undeclared(source: Observable<unknown>) {
    return source;
  }
}

async function boot(options: object = {}) {
  const app = await bootApp({ providers: [Client], resilience: { circuits: { dep: options } } });
  return { client: app.get(Client), circuit: app.get(CircuitRegistry).get('dep') };
}

const failing = throwError(() => new Error('boom'));
const valuesOf = (source: Observable<unknown>) => outcomeOf(lastValueFrom(source.pipe(toArray())));

it('turns a value, undefined or a throw into a promise', async () => {
  const { client, circuit } = await boot();
  await expect(client.plain(() => 1)).resolves.toBe(1);
  await expect(client.plain(() => undefined)).resolves.toBeUndefined();
  await expect(client.plain(() => JSON.parse('{'))).rejects.toThrow(/JSON/);
  expect(circuit.stats()).toMatchObject({ successes: 2, ignored: 1 });
});

it('handles a rejection that comes after the timeout', async () => {
  const { client, circuit } = await boot({ timeout: 20 });
  const work = deferred();
  await expect(client.plain(() => work.promise)).rejects.toMatchObject({ code: 'timeout' });
  // Jest fails the test on an unhandled rejection.
  work.reject(new Error('late'));
  await sleep(20);
  expect(circuit.stats()).toMatchObject({ failures: 1, ignored: 0 });
});

it("joins the caller's signal to the call's own", async () => {
  const { client, circuit } = await boot();
  const upstream = await startUpstream('hang');
  const caller = new AbortController();
  const call = client.plain((signal) => fetch(upstream.url, { signal }), caller.signal);
  await eventually(() => expect(upstream.hanging.size).toBe(1));
  caller.abort(new Error('no longer needed'));
  await expect(call).rejects.toThrow('no longer needed');
  await eventually(() => expect(upstream.hanging.size).toBe(0));
  expect(circuit.stats()).toMatchObject({ failures: 0, ignored: 1 });
});

it('gives a result that does not depend on earlier calls', async () => {
  const { client } = await boot();
  expect(await valuesOf(client.plain(() => of(1)) as Observable<unknown>)).toEqual([1]);
  const work = jest.fn(async () => 'promised');
  const result = client.plain(work);
  expect([work.mock.calls.length, 'subscribe' in Object(result)]).toEqual([1, false]);
  expect(await result).toBe('promised');
});

describe.each(['declared', 'undeclared'] as const)('an Observable, %s', (method) => {
  it('stays lazy, and each subscription is a call', async () => {
    const { client, circuit } = await boot();
    const subscribed = jest.fn(() => of(1, 2));
    const result = client[method](defer(subscribed));
    await sleep(10);
    expect([isObservable(result), subscribed.mock.calls.length]).toEqual([true, 0]);
    expect([await valuesOf(result), await valuesOf(result)]).toEqual([
      [1, 2],
      [1, 2],
    ]);
    expect(circuit.stats()).toMatchObject({ successes: 2, ignored: 0 });
    circuit.forceOpen();
    expect(await valuesOf(result)).toBe('circuit_open');
    expect(subscribed).toHaveBeenCalledTimes(2);
  });

  it('closes its socket on unsubscription, uncounted, and on timeout, as a failure', async () => {
    const { client, circuit } = await boot({ timeout: '700ms' });
    const upstream = await startUpstream('hang');
    const request = new HttpService(axios.create({ proxy: false })).get(upstream.url);
    const subscription = client[method](request).subscribe();
    await eventually(() => expect(upstream.hanging.size).toBe(1));
    subscription.unsubscribe();
    await eventually(() => expect(upstream.hanging.size).toBe(0));
    expect(circuit.stats()).toMatchObject({ ignored: 1, failures: 0 });

    expect(await valuesOf(client[method](request))).toBe('timeout');
    await eventually(() => expect([upstream.calls, upstream.hanging.size]).toEqual([2, 0]));
    expect(circuit.stats()).toMatchObject({ ignored: 1, failures: 1 });
  });

  it('is a success when the subscriber leaves with a value', async () => {
    const { client, circuit } = await boot();
    expect(await firstValueFrom(client[method](concat(of(1), NEVER)))).toBe(1);
    await eventually(() => expect(circuit.stats().successes).toBe(1));
  });

  it('retries and falls back only until it has emitted', async () => {
    const { client, circuit } = await boot({ fallback: () => of('a', 'b') });
    expect(await valuesOf(client[method](failing))).toEqual(['a', 'b']);
    expect(circuit.stats().failures).toBe(3);
    expect(await valuesOf(client[method](concat(of(1), failing)))).toBe('boom');
    expect(circuit.stats()).toMatchObject({ failures: 4, fallbacks: 1 });
  });
});
