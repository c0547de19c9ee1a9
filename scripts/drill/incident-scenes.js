// On-call works through the dashboard, each step on another instance.
import assert from 'node:assert/strict';
import { tally, withStatus } from './client.js';
import { atOnce, until } from './waiting.js';

const FLOOD = { connections: 6, overallRate: 600, duration: 60 };
const PRODUCTS_A_MINUTE = 100;
const CHANGE_LASTS_MS = 5000;
const SPREAD_MS = 1000;

async function rowsOf(operator, title) {
  const { body } = await operator.call('GET /dashboard');
  return body.panels.find((panel) => panel.title === title).rows;
}

/** Posts an action, and sees it take hold on each instance in time. Gives a way to see it lapse. */
async function change(operator, action, clients, isInForce, say) {
  const everywhere = (expected, patienceMs, message) =>
    atOnce(clients.length, (index) =>
      until(async () => {
        assert.equal(
          await isInForce(clients[index]),
          expected,
          `${message} on instance ${index + 1}`,
        );
        return performance.now();
      }, patienceMs),
    );
  const name = `the ${action.action}`;
  await everywhere(false, 0, `${name} seemed to hold before it was made`);

  const askedAt = performance.now();
  const answer = await operator.call('POST /dashboard', { ...action, for: `${CHANGE_LASTS_MS}ms` });
  const madeAt = performance.now();
  assert.equal(answer.status, 200, `${name} was refused: ${JSON.stringify(answer.body)}`);
  const heldMs = Math.max(...(await everywhere(true, SPREAD_MS, `${name} did not hold`))) - madeAt;
  say(`${name} held on all three instances after ${Math.round(heldMs)} ms`);
  assert.ok(heldMs <= SPREAD_MS, `${name} took more than a second`);

  return async () => {
    const patienceMs = madeAt + CHANGE_LASTS_MS + SPREAD_MS - performance.now();
    const lapsedAt = await everywhere(false, patienceMs, `${name} did not lapse`);
    const lastedMs = lapsedAt.map((at) => Math.round(at - askedAt));
    say(`${name} lapsed after ${lastedMs.join(', ')} ms`);
    assert.ok(Math.min(...lastedMs) >= CHANGE_LASTS_MS - 50, `${name} lapsed early`);
  };
}

async function playIncident({ newClients, operators }, say) {
  const [flooder, office] = [newClients(), newClients()];
  const { default: autocannon } = await import('autocannon');
  const urls = flooder.map(({ url }) => `${url}/products`);
  const flood = autocannon({ url: urls, headers: flooder[0].headers, ...FLOOD });
  try {
    const answers = [];
    while (answers.length < PRODUCTS_A_MINUTE + 5) {
      answers.push(await office[answers.length % office.length].call('GET /products'));
    }
    say(`one client floods, and a busy office gets ${tally(answers)}`);
    assert.equal(withStatus(answers, 200).length, PRODUCTS_A_MINUTE);

    const [worst] = await until(async () => {
      const rows = await rowsOf(operators[0], 'Most refused clients');
      const named = rows.map(({ cells }) => cells[0]);
      assert.equal(named[0], flooder[0].address, 'the flooder is not the most refused client');
      assert.ok(named.includes(office[0].address), 'the office is not among the refused');
      return rows;
    });
    say(`the dashboard's most refused client: ${worst.cells.join(', ')}`);

    // No rule limits this route, so only a ban refuses it.
    const isBanned = async (client) => (await client.call('GET /demo/upstream')).status === 429;
    const banLapses = await change(operators[1], worst.actions[0].request, flooder, isBanned, say);
    assert.equal(await isBanned(office[0]), false, 'the ban hit the office');

    const raise = { action: 'override', kind: 'rateLimits', target: 'products', limit: '5000' };
    const isRaised = async (client) => {
      const { status, headers } = await client.call('GET /products');
      return status === 200 && headers['x-ratelimit-limit'] === raise.limit;
    };
    const raiseLapses = await change(operators[2], raise, office, isRaised, say);
    const inForce = () => rowsOf(operators[0], 'Overrides and bans');
    await until(async () => assert.equal((await inForce()).length, 2, 'both should be listed'));

    flood.stop();
    await Promise.all([banLapses(), raiseLapses()]);
    await until(async () => assert.deepEqual(await inForce(), [], 'they are still listed'));
  } finally {
    flood.stop();
  }
}

export const INCIDENT_SCENES = [
  {
    name: 'incident',
    title: 'On-call finds a flooding client, bans it and raises a limit, and both lapse',
    play: playIncident,
  },
];
