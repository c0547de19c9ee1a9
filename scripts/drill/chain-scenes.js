// The three services of apps/chain: client → gateway → orders → two replicas of inventory.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { compile } from '../lib/compile.js';
import { ROOT } from '../lib/run.js';
import { clientOf, tally, withStatus } from './client.js';
import { newAddress, start } from './stages.js';
import { atOnce, sleep, until } from './waiting.js';

const REPLICAS = 2;
const QUERIES_A_QUOTE = 3;
/** Each replica runs two queries at once, and a query takes 100 ms. */
const QUOTES_A_SECOND = (REPLICAS * 2 * 10) / QUERIES_A_QUOTE;
const SECONDS = 20;
/** The shop has four connections, and a basket takes two queries of 50 ms. */
const BASKETS_A_SECOND = 40;

export async function startChain() {
  compile('apps/chain/tsconfig.app.json', 'dist/apps/chain');
  const service = (SERVICE, settings) =>
    start(join(ROOT, 'dist/apps/chain/main.js'), { SERVICE, ...settings });
  const inventory = await atOnce(REPLICAS, () => service('inventory'));
  const orders = await service('orders', { INVENTORY_URL: inventory.join(',') });
  const gateway = await service('gateway', { ORDERS_URL: orders });
  console.log(`\nA gateway is at ${gateway}, with orders and inventory behind it.`);
  const client = (url) => clientOf(url, newAddress());
  return {
    shop: client(await service('shop')),
    gateway: client(gateway),
    replicas: inventory.map(client),
  };
}

/** Users come on time, whatever became of those before them. Every fifth one checks out. */
async function crowd(gateway, perSecond, seconds) {
  const answers = await atOnce(Math.round(perSecond * seconds), async (index) => {
    await sleep((1000 * index) / perSecond);
    return gateway.call(index % 5 === 0 ? 'GET /checkout' : 'GET /basket');
  });
  return {
    checkouts: answers.filter((_, index) => index % 5 === 0),
    baskets: answers.filter((_, index) => index % 5 !== 0),
  };
}

const percent = (share) => `${Math.round(100 * share)}%`;

async function shopKeepsServing({ shop }, say) {
  await until(async () => assert.equal((await shop.call('GET /basket')).status, 200));
  say(`its pool has time for ${BASKETS_A_SECOND} users a second, and twice as many come`);
  const startedAt = performance.now();
  const answers = await atOnce(2 * BASKETS_A_SECOND * SECONDS, async (index) => {
    await sleep((500 * index) / BASKETS_A_SECOND);
    return shop.call('GET /basket');
  });
  const possible = (BASKETS_A_SECOND * (performance.now() - startedAt)) / 1000;
  const served = withStatus(answers, 200).length;
  say(`they got ${tally(answers)}, so ${percent(served / possible)} of the possible were served`);
  assert.ok(served >= 0.6 * possible, 'the shop should go on serving');
  assert.ok(
    withStatus(answers, 503).length > withStatus(answers, 504).length,
    'the excess should be refused',
  );
}

async function chainKeepsServing({ gateway, replicas }, say) {
  const countQueries = async () => {
    const answers = await Promise.all(replicas.map((replica) => replica.call('GET /queries')));
    return answers.reduce((sum, { body }) => sum + body.queries, 0);
  };
  const expectServed = async () => assert.equal((await gateway.call('GET /basket')).status, 200);
  await until(expectServed);
  await crowd(gateway, QUOTES_A_SECOND / 2, 1);

  say(
    `inventory has time for ${QUOTES_A_SECOND.toFixed(1)} users a second, and twice as many come`,
  );
  const queriesBefore = await countQueries();
  const startedAt = performance.now();
  const { checkouts, baskets } = await crowd(gateway, 2 * QUOTES_A_SECOND, SECONDS);
  const possible = (QUOTES_A_SECOND * (performance.now() - startedAt)) / 1000;
  const served = withStatus([...checkouts, ...baskets], 200).length;
  const useful = (QUERIES_A_QUOTE * served) / ((await countQueries()) - queriesBefore);
  const refused = withStatus(baskets, 503);
  say(`checkouts got ${tally(checkouts)}, and baskets got ${tally(baskets)}`);
  say(`${served} users were served, which is ${percent(served / possible)} of the possible`);
  say(`${percent(useful)} of the queries were for a user who got an answer`);
  say(`a refusal: ${JSON.stringify(refused[0]?.body)}`);

  // A slow machine serves fewer, so the checks leave room. The benchmark has the exact figures.
  assert.ok(served >= 0.5 * possible, 'the chain should go on serving');
  assert.ok(useful >= 0.75, 'few queries should be wasted');
  assert.ok(withStatus(checkouts, 200).length >= 0.8 * checkouts.length, 'checkouts go first');
  assert.ok(refused.length > 0, 'the excess should be refused');
  assert.ok(
    refused.every(({ retryAfter }) => retryAfter >= 1),
    'a 503 had no Retry-After',
  );
  await until(expectServed, 3000);
  say('the crowd has gone, and the next user is served');
}

export const CHAIN_SCENES = [
  {
    name: 'shop',
    title: 'One deadline keeps an app serving at twice its capacity',
    play: shopKeepsServing,
  },
  {
    name: 'chain',
    title: 'A chain of three services keeps serving at twice its capacity',
    play: chainKeepsServing,
  },
];
