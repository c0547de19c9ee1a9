// The server's CPU for the whole of a request that gets its answer.
import assert from 'node:assert/strict';
import { compare, median, type Row } from '../compare.js';
import { Contender, CPU, PEERS, type Probe } from '../http/contender.js';

const ITEMS: Probe = { method: 'GET', status: 200 };
const SLICE = 96;
const SLICES_IN_A_ROUND = 50;
/** Enough for V8 to have optimised every contender, as in a server that has been up for a minute. */
const WARM_UP = 9600;
const ROUNDS = 9;

async function checkAnswer(app: Contender, isLimited: boolean): Promise<void> {
  const { headers } = await app.fetch();
  assert.ok(headers.has('content-security-policy') && headers.has('access-control-allow-origin'));
  assert.equal(headers.get('x-ratelimit-remaining'), isLimited ? '999999999' : null);
  assert.equal(headers.has('x-ratelimit-reset'), isLimited);
}

/**
 * Each app's cost in each round. Short slices alternate, so that drift hits all alike, and medians
 * leave out those in which a full garbage collection fell.
 */
async function measure(apps: Map<string, Contender>, isLimited: boolean) {
  for (const app of apps.values()) {
    await checkAnswer(app, isLimited);
    await app.cpuPerRequest(ITEMS, WARM_UP);
  }
  const rounds: Record<string, number[]> = {};
  for (let round = 0; round < ROUNDS; round++) {
    const slices: Record<string, number[]> = {};
    for (let slice = 0; slice < SLICES_IN_A_ROUND; slice++) {
      // In both orders, so that neither always finds the caches as the other left them.
      for (const [name, app] of slice % 2 ? [...apps].reverse() : apps) {
        (slices[name] ??= []).push(await app.cpuPerRequest(ITEMS, SLICE));
      }
    }
    for (const [name, costs] of Object.entries(slices)) (rounds[name] ??= []).push(median(costs));
  }
  await Contender.stop(apps.values());
  return rounds;
}

/** Before Node 24 an async context slows the whole process, which two apps in one cannot show. */
async function startUnlimited(platform: string, ours: string): Promise<Map<string, Contender>> {
  if (Number.parseInt(process.versions.node) >= 24) {
    return Contender.start(platform, ours, 'no module');
  }
  return new Map([
    ...(await Contender.start(platform, ours)),
    ...(await Contender.start(platform, 'no module')),
  ]);
}

export default async function* (): AsyncIterable<Row> {
  for (const [platform, peer] of Object.entries(PEERS)) {
    const limited = await measure(await Contender.start(platform, 'ours', peer), true);
    yield compare(limited, { ...CPU, case: `An allowed request, ${platform}`, target: 0.95 });

    const ours = 'ours, on a provider';
    const unlimited = await measure(await startUnlimited(platform, ours), false);
    const title = `A route with no policy, ${platform}`;
    yield compare(unlimited, { ...CPU, case: title, target: 0.95, ours });
  }
}
