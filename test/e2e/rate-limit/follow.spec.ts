import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Policies, ResilienceEvents, UpstreamRegistry } from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { bootApp } from '../../support/app.js';
import { connect, fleetRig } from '../../support/limiter-rig.js';
import { RedisServer } from '../../support/redis-server.js';
import { startUpstream } from '../../support/upstream.js';

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));
afterAll(() => server.stop());

const RULE = { limit: 100, window: '1s', wait: '1h', follow: true };
const ANN: [string, string][] = [['rule', 'ann']];
const says = (remaining: number, seconds: number) => ({
  headers: { ratelimit: `"default";r=${remaining};t=${seconds}` },
});

describe.each(['memory', 'redis'])("a provider's word in %s", (store) => {
  async function rig() {
    const redis = store === 'redis' ? (await connect(server.url)).redis : undefined;
    const fleet = fleetRig({ rule: RULE }, redis, { size: redis ? 2 : 1 });
    const startMany = (count: number) =>
      Array.from({ length: count }, () => fleet.start(ANN, { on: fleet.instances.length - 1 }));
    return { ...fleet, startMany };
  }

  it('counts the calls that began after the one that was answered, and heeds no older answer', async () => {
    const { start, startMany, advance, limits } = await rig();
    const [first, second] = [start(ANN), start(ANN), start(ANN)];
    await advance(0);
    limits.heed(second.charges, says(3, 5), false);
    limits.heed(first.charges, says(90, 5), false);
    await advance(0);
    const calls = startMany(4);
    await advance(5000, 500);
    expect(calls.map(({ ranAt }) => ranAt)).toEqual([0, 0, 5000, 5000]);
  });

  it.each([
    ['is left', says(0, 86_400), false],
    ['Retry-After', { headers: { 'retry-after': '86400' } }, true],
  ])('ends a long pause, by what %s, when a probe passes', async (_, answer, isFailure) => {
    const { start, advance, limits } = await rig();
    const first = start(ANN);
    await advance(0);
    limits.heed(first.charges, answer, isFailure);
    const jobs = [1, 2, 3].map(() => start(ANN, { origin: 'job' }));
    await advance(61_000, 1000);
    limits.heed(jobs[0].charges, new Error('no answer'), true);
    await advance(60_000, 1000);
    limits.heed(jobs[1].charges, { headers: {} }, false);
    await advance(0);
    expect(jobs.map(({ ranAt }) => ranAt)).toEqual([60_000, 120_000, 121_000]);
  });
});

describe('follow', () => {
  async function wrap(rule: object, answer: () => unknown) {
    const clock = new ManualClock();
    const { get } = await bootApp({ imports: [ResilienceTestingModule.forRoot({ clock })] });
    const failures = [];
    get(ResilienceEvents)
      .ofType('failure')
      .subscribe(({ error }) => failures.push(`${error}`));
    const call = get(Policies).wrap({ rateLimit: { ...RULE, ...rule } }, async () => ({
      at: clock.now(),
      ...(answer() as object),
    }));
    return { call, clock, failures };
  }

  it('reads any other form by a function', async () => {
    const follow = ({ quota }) => ({ remaining: quota, reset: '10 seconds' });
    const { call, clock } = await wrap({ follow }, () => ({ quota: '0' }));
    await call();
    const next = call();
    await clock.advance('10s');
    expect((await next).at).toBe(10_000);
  });

  it.each([
    [true, 'follow found no headers'],
    [() => 5, 'follow must give nothing, or { remaining, reset }'],
  ])('reports once that it cannot read an answer by %p', async (follow, message) => {
    const { call, failures } = await wrap({ follow }, () => ({}));
    await Promise.all([call(), call()]);
    expect(failures).toEqual([expect.stringContaining(message)]);
  });

  it.each(['json', 'fetch'] as const)("reads the answers of an upstream's %s", async (way) => {
    const { url } = await startUpstream((response) =>
      response.writeHead(200, says(0, 7200).headers).end('1'),
    );
    const { get } = await bootApp({ resilience: { upstreams: { ai: { url, rateLimit: RULE } } } });
    const ai = get(UpstreamRegistry).get('ai');
    await ai[way]('/');
    await expect(ai[way]('/')).rejects.toMatchObject({
      code: 'rate_limited',
      retryAfterSeconds: 7200,
    });
  });

  it('needs wait', async () => {
    await expect(wrap({ wait: 0 }, () => ({}))).rejects.toThrow('so it needs wait');
  });
});
