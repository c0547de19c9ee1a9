// Three instances in front of one chat provider. The provider's own counts judge each scene.
import assert from 'node:assert/strict';
import { tally, withStatus } from './client.js';
import { atOnce, sleep, until } from './waiting.js';

const OVERLOAD = 5;
const WARM_UP_MS = 3000;
const MEASURED_MS = 20_000;
const PAUSE_SECONDS = 3;
/** Time for a 429 to reach its instance, and for that one to tell the others. */
const HEARING_MS = 500;

const promptOf = (words) => ({ prompt: 'wave '.repeat(words) });
const chat = (client, words) => client.call('POST /chat', promptOf(words));
const tokensIn = ({ body }) => JSON.parse(body.trim().split('\n').at(-1)).tokens;

/** Lists the calls that reach the provider from now on. */
function watch(provider) {
  const calls = [];
  provider.removeAllListeners('call').on('call', (call) => {
    calls.push({ ...call, at: performance.now(), streams: provider.streams });
  });
  return calls;
}

function assertAllServed(calls) {
  const refused = calls.filter(({ outcome }) => outcome !== 'served').map(({ outcome }) => outcome);
  assert.equal(refused.length, 0, `the provider refused calls: ${refused.join(', ')}`);
}

/** Calls a second, from the mean times of the two halves, so that no one late call tips it. */
function rateOf(calls) {
  const half = Math.floor(calls.length / 2);
  const meanAt = (part) => part.reduce((sum, { at }) => sum + at, 0) / half;
  const apartMs = meanAt(calls.slice(-half)) - meanAt(calls.slice(0, half));
  return ((calls.length - half) / apartMs) * 1000;
}

/** Sends chats at a steady rate whatever the answers, each from a tenant of its own. */
async function offer({ newTenant }, { perSecond, ms, words }) {
  const startedAt = performance.now();
  const answers = [];
  for (let dueMs = 0; dueMs < ms; dueMs += 1000 / perSecond) {
    const earlyMs = startedAt + dueMs - performance.now();
    if (earlyMs > 0) await sleep(earlyMs);
    const answer = chat(newTenant().at(answers.length), words);
    answers.push(answer.catch(({ message }) => ({ status: message })));
  }
  return Promise.all(answers);
}

async function staysWithinLimits(fleet, say) {
  const { callsASecond, streams } = fleet.limits;
  const perSecond = OVERLOAD * callsASecond;
  const calls = watch(fleet.provider);
  const from = performance.now() + WARM_UP_MS;
  const short = await offer(fleet, { perSecond, ms: WARM_UP_MS + MEASURED_MS, words: 1 });
  const used = rateOf(calls.filter(({ at }) => at >= from)) / callsASecond;
  say(`${perSecond} short chats a second got ${tally(short)}`);
  say(`the provider had ${(used * 100).toFixed(1)}% of its ${callsASecond} calls a second`);

  // Long replies use up the provider's streams before its rate.
  const long = await offer(fleet, { perSecond, ms: 2000, words: 50 });
  const mostStreams = Math.max(...calls.map((call) => call.streams));
  say(`${perSecond} long chats a second got ${tally(long)}`);
  say(`the provider had ${mostStreams} streams at once, and allows ${streams}`);

  assertAllServed(calls);
  assert.ok(used >= 0.98, 'less than 98% of the allowance was used');
  assert.equal(mostStreams, streams, 'some of the streams were never used');
  const answers = [...short, ...long];
  assert.equal(withStatus(answers, 200).length, calls.length, 'a reply did not reach its client');
  const refused = answers.filter(({ status }) => status !== 200);
  assert.ok(
    refused.every(({ retryAfter }) => retryAfter >= 1),
    'a chat was neither served nor told when to retry',
  );
}

async function sitsOutPause({ provider, newTenant }, say) {
  const calls = watch(provider);
  provider.pause(PAUSE_SECONDS);
  const early = atOnce(9, (index) => chat(newTenant().at(index % 2), 3));
  await until(() => assert.ok(calls.length > 0, 'no call reached the provider'));
  await sleep(2 * HEARING_MS);
  // The third instance has had no 429 itself, so it can only have heard from the others.
  const late = atOnce(3, () => chat(newTenant().at(2), 3));
  const answers = (await Promise.all([early, late])).flat();

  const sinceFirst = ({ at }) => Math.round(at - calls[0].at);
  const refusedAt = calls.filter(({ outcome }) => outcome === 'paused').map(sinceFirst);
  const rest = calls.filter(({ outcome }) => outcome !== 'paused');
  say(`the provider answered 429 at ${refusedAt.join(', ')} ms`);
  say(`its next call came at ${rest.map(sinceFirst)[0]} ms, and the chats got ${tally(answers)}`);
  assert.ok(refusedAt.length > 0, 'the provider was never called in its pause');
  assert.ok(Math.max(...refusedAt) < HEARING_MS, 'a call was started in the pause');
  assertAllServed(rest);
  assert.equal(rest.length, answers.length, 'each waiting chat should be served once');
  assert.equal(withStatus(answers, 200).length, answers.length, 'a waiting chat failed');
}

async function holdsTenantToPlan({ provider, plan, limits, newTenant }, say) {
  const calls = watch(provider);
  const [greedy, other] = [newTenant(), newTenant()];
  const callsOf = ({ user }) => calls.filter((call) => call.user === user).length;
  const tokensOf = ({ user }) => provider.tokensByUser.get(user);

  let isOver = false;
  const bystander = (async () => {
    const answers = [];
    while (!isOver) {
      answers.push(await chat(other.at(answers.length), 2));
      await sleep(400);
    }
    return answers;
  })();

  const answers = [];
  try {
    // As many as the plan has tokens to reserve, so that only its streams can refuse.
    const count = plan.tokensAMonth / limits.tokensAReply;
    answers.push(...(await atOnce(count, (index) => chat(greedy.at(index), 90))));
    say(`${count} chats at once, on a plan of ${plan.streams} streams, got ${tally(answers)}`);
    assert.equal(callsOf(greedy), plan.streams, 'the provider should see just the plan’s streams');
    do answers.push(await chat(greedy.at(answers.length), 75));
    while (answers.at(-1).status === 200 && tokensOf(greedy) <= plan.tokensAMonth);
  } finally {
    isOver = true;
  }
  const { status, retryAfter } = answers.at(-1);
  const now = new Date();
  const nextMonth = Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + 1);
  say(`refused after ${tokensOf(greedy)} of ${plan.tokensAMonth} tokens, for ${retryAfter} s`);
  assert.equal(status, 429, 'the monthly limit never refused');
  assert.ok(tokensOf(greedy) <= plan.tokensAMonth, 'the tenant got more than its tokens');
  assert.ok(tokensOf(greedy) > plan.tokensAMonth - limits.tokensAReply, 'it was refused too soon');
  assert.ok(Math.abs(now.getTime() + retryAfter * 1000 - nextMonth) < 5000, 'not until next month');
  const received = withStatus(answers, 200).reduce((sum, answer) => sum + tokensIn(answer), 0);
  assert.equal(received, tokensOf(greedy), 'the tenant did not get all that the provider sent');

  const othersAnswers = await bystander;
  say(`meanwhile another tenant got ${tally(othersAnswers)}`);
  assert.equal(withStatus(othersAnswers, 200).length, othersAnswers.length, 'it was refused');
  assertAllServed(calls);
  for (const tenant of [greedy, other]) {
    const usage = await atOnce(
      3,
      async (index) => (await tenant.at(index).call('GET /usage')).body,
    );
    const used = usage.map(({ used }) => used);
    say(`/usage says ${used.join(', ')}, and the provider counted ${tokensOf(tenant)}`);
    assert.deepEqual(used, Array(3).fill(tokensOf(tenant)), '/usage is not the provider’s count');
  }
}

async function hangUpFreesSlot({ provider, plan, limits, newTenant }, say) {
  const calls = watch(provider);
  const tenants = Array.from({ length: limits.streams / plan.streams }, newTenant);
  const tokensSent = () =>
    tenants.reduce((sum, { user }) => sum + provider.tokensByUser.get(user), 0);

  // Each round takes every slot of the provider and of each tenant, so the second needs them all back.
  for (const round of [1, 2]) {
    const hungUpBefore = provider.counts.hung_up;
    const responses = await atOnce(limits.streams, (index) =>
      tenants[index % tenants.length]
        .at(index + round * Math.floor(index / tenants.length))
        .open('POST /chat', promptOf(limits.tokensAReply)),
    );
    const streams = provider.streams;
    for (const response of responses) response.destroy();
    const answers = responses.map(({ statusCode }) => ({ status: statusCode }));
    assert.equal(
      withStatus(answers, 200).length,
      limits.streams,
      `the chats got ${tally(answers)}`,
    );
    assert.equal(streams, limits.streams, 'the chats did not all run at once');

    await until(() => assert.equal(provider.streams, 0, 'the provider is still streaming'));
    const stopped = provider.counts.hung_up - hungUpBefore;
    say(`round ${round}: ${streams} clients hung up, and the provider stopped ${stopped} streams`);
    assert.equal(stopped, limits.streams, 'a stream ran on to its end');
    await sleep(HEARING_MS);
  }
  say(`it sent ${tokensSent()} tokens, of ${2 * limits.streams * limits.tokensAReply} asked for`);
  assertAllServed(calls);
}

export const PROVIDER_SCENES = [
  {
    name: 'pacing',
    title: 'Under five times its allowance, the provider is kept busy and within its limits',
    play: staysWithinLimits,
  },
  {
    name: 'pause',
    title: 'The provider’s Retry-After stops every instance, and the waiting calls then succeed',
    play: sitsOutPause,
  },
  {
    name: 'tenant',
    title: 'A tenant is held to its streams and tokens, and another notices nothing',
    play: holdsTenantToPlan,
  },
  {
    name: 'hang-up',
    title: 'A client that hangs up stops the provider’s stream and frees its slot',
    play: hangUpFreesSlot,
  },
];
