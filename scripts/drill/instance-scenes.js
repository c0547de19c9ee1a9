// One instance, with its state in memory.
import assert from 'node:assert/strict';
import { withStatus } from './client.js';
import { atOnce, sleep } from './waiting.js';

const FLOOD = { connections: 50, duration: 6 };
const PRODUCTS_A_MINUTE = 100;

const postExport = (client) => client.call('POST /exports', { rows: 100 });

async function refusalHasRetryAfter({ newClient }, say) {
  const client = newClient();
  const answers = await atOnce(PRODUCTS_A_MINUTE + 10, () => client.call('GET /products'));
  const refused = withStatus(answers, 429);
  say(`${withStatus(answers, 200).length} served, ${refused.length} refused`);
  assert.equal(refused.length, 10, 'exactly 10 should get 429');
  assert.ok(
    refused.every(({ retryAfter }) => retryAfter >= 1),
    'a 429 had no Retry-After',
  );
  say(`Retry-After: ${refused[0].retryAfter}`);
}

async function floodIsRefused({ newClient }, say) {
  const client = newClient();
  const { default: autocannon } = await import('autocannon');
  const flood = autocannon({ url: `${client.url}/products`, headers: client.headers, ...FLOOD });
  const other = newClient();
  const answers = [];
  for (let second = 1; second < FLOOD.duration; second++) {
    await sleep(1000);
    const startedAt = performance.now();
    const answer = await other.call('GET /products');
    answers.push(answer);
    const tookMs = Math.round(performance.now() - startedAt);
    say(`${second} s: the other client got ${answer.status} in ${tookMs} ms`);
  }
  const { statusCodeStats: counts, non2xx, errors } = await flood;
  say(`the flood got ${JSON.stringify(counts)}, and ${errors} socket errors`);
  assert.equal(counts[200]?.count, PRODUCTS_A_MINUTE, 'the flood should get its quota, no more');
  assert.ok(non2xx > 0 && errors === 0, 'the rest of the flood should be refused, not cut off');
  assert.equal(withStatus(answers, 200).length, answers.length, 'the other client was refused');
  assert.equal(await client.statusBeforeBody('GET /products'), 429, 'no 429 before the body');
}

async function circuitOpensAndRecovers({ newClient }, say) {
  const client = newClient();
  const pay = () => client.call('POST /payments', { amount: 5 });
  const upstreamCalls = async () => (await client.call('GET /demo/upstream')).body.calls;
  const circuits = async () =>
    (await client.call('GET /health/ready')).body.details.resilience.circuits;

  await client.call('PUT /demo/upstream', { mode: 'failing' });
  let answer = await pay();
  for (let calls = 1; answer.status === 502 && calls < 20; calls++) answer = await pay();
  assert.equal(answer.body.error, 'circuit_open', 'the circuit did not open');
  const calls = await upstreamCalls();
  say(`open after ${calls} failures`);
  await atOnce(20, pay);
  assert.equal(await upstreamCalls(), calls, 'the upstream was called through an open circuit');
  assert.deepEqual(await circuits(), { payments: 'open' }, 'readiness did not name the circuit');

  await client.call('PUT /demo/upstream', { mode: 'healthy' });
  say(`mended; waiting ${answer.retryAfter} s, as Retry-After says`);
  await sleep(answer.retryAfter * 1000);
  assert.equal((await pay()).status, 201, 'the probe failed');
  assert.deepEqual(await circuits(), {}, 'the circuit did not close');
}

async function fullQueueRefuses({ newClient }, say) {
  const client = newClient();
  const answers = await atOnce(40, () => postExport(client));
  const refused = withStatus(answers, 503);
  say(`${withStatus(answers, 202).length} accepted, ${refused.length} refused`);
  assert.ok(withStatus(answers, 202).length > 0, 'nothing was accepted');
  assert.ok(
    refused.some(({ body, retryAfter }) => body.error === 'queue_full' && retryAfter >= 1),
    'nothing was refused with queue_full and Retry-After',
  );
}

async function metricsShowTrouble({ newClient }, say) {
  const client = newClient();
  await atOnce(20, () => postExport(client));
  const lines = (await client.call('GET /metrics')).body.split('\n');
  for (const series of [
    'breakwater_event_loop_delay_seconds',
    'breakwater_queue_depth{queue="exports"}',
    'breakwater_queue_calls_total{queue="exports",outcome="refused"}',
    'breakwater_refusals_total{policy="products",code="rate_limited"}',
  ]) {
    const line = lines.find((text) => text.startsWith(`${series} `));
    assert.ok(Number(line?.split(' ')[1]) > 0, `${series} should be above 0: ${line}`);
    say(line);
  }
}

async function retryingClientFinishes({ newClient }, say) {
  const client = newClient();
  const giveUpAt = Date.now() + 90_000;
  const pause = (ms) => {
    assert.ok(Date.now() < giveUpAt, 'the work was not finished in 90 s');
    return sleep(ms);
  };
  let retries = 0;
  let finished = 0;
  await atOnce(20, async () => {
    let answer;
    while ((answer = await postExport(client)).status !== 202) {
      assert.ok(answer.retryAfter >= 1, `a ${answer.status} had no Retry-After`);
      retries++;
      await pause(answer.retryAfter * 1000);
    }
    const job = `GET /exports/${answer.body.jobId}`;
    while ((await client.call(job)).body.state !== 'completed') await pause(250);
    if (++finished % 10 === 0) say(`${finished} exports done, after ${retries} retries`);
  });
  assert.ok(retries > 0, 'the client was never refused, so this showed nothing');
}

export const INSTANCE_SCENES = [
  { name: 'limit', title: 'A 429 has Retry-After', play: refusalHasRetryAfter },
  {
    name: 'flood',
    title: 'A flood is refused at the door while another client is served',
    play: floodIsRefused,
  },
  {
    name: 'circuit',
    title: 'A broken dependency opens its circuit and recovers',
    play: circuitOpensAndRecovers,
  },
  { name: 'queue', title: 'A full queue refuses', play: fullQueueRefuses },
  { name: 'metrics', title: 'Lag, depth and drops show in the metrics', play: metricsShowTrouble },
  {
    name: 'retries',
    title: 'A client that honours Retry-After finishes its work',
    play: retryingClientFinishes,
  },
];
