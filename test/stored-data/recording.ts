import assert from 'node:assert/strict';
import type { RedisServer } from '../support/redis-server.js';
import { eventually, sleep } from '../support/wait.js';
import { ALGORITHMS, openShop, RICH_ARGUMENTS, type OpenShop } from './shop.js';
import { takeSnapshot, type Snapshot } from './snapshot.js';

const JOBS = [
  ...['completed', 'completedRich', 'failed', 'waiting', 'waitingRich'],
  ...['normal', 'dropped', 'critical', 'high', 'acme1', 'acme2', 'globex'],
];

/** A job's id in the recording, in place of its random one. */
export function idOf(job: string): string {
  assert(JOBS.includes(job), `No job is called ${job}`);
  return `00000000-0000-4000-8000-${`${JOBS.indexOf(job)}`.padStart(12, '0')}`;
}

async function spendQuotas({ limiter, service }: OpenShop): Promise<void> {
  for (const policy of ALGORITHMS) {
    await limiter.consume(policy, '203.0.113.7', 4);
    await limiter.block(policy, 'mallory', '20h');
  }
  await limiter.consume('sliding-window', '2001:db8::1', 4);
  for (const cost of [1, 2, 3]) {
    await limiter.consume('sliding-log', 'alice', cost);
    await sleep(5);
  }
  await service.unnamed();
  await assert.rejects(service.failToLogIn());
}

async function moveCircuits({ circuits }: OpenShop): Promise<void> {
  const fail = () => Promise.reject(new Error('down'));
  for (const circuit of [
    circuits.get('tripped'),
    circuits.get('mended'),
    circuits.get('hosts', 'down.example'),
  ]) {
    await assert.rejects(circuit.execute(fail));
  }
  circuits.get('mended').reset();
  circuits.get('forced').forceOpen();
}

/** Makes this release write one of everything, through its public names. */
export async function record(server: RedisServer): Promise<Snapshot> {
  const ids: string[] = [];
  const keep = async (call: Promise<{ jobId: string }>) => ids.push((await call).jobId);

  const worker = await openShop(server.url, { worker: true });
  try {
    await spendQuotas(worker);
    await moveCircuits(worker);
    for (const args of [[{ order: 1 }], RICH_ARGUMENTS, ['conflict']]) {
      await keep(worker.service.plain(...args));
      await eventually(async () => {
        assert.match((await worker.queues.get('plain').job(ids.at(-1))).state, /completed|failed/);
      });
    }
  } finally {
    await worker.close();
  }

  const { service, close } = await openShop(server.url, { worker: false });
  try {
    for (const args of [[{ order: 2 }], RICH_ARGUMENTS]) await keep(service.plain(...args));
    for (const level of ['normal', 'low', 'critical', 'high']) await keep(service.ranked(level));
    for (const tenant of ['acme', 'acme', 'globex']) await keep(service.fair(tenant));
  } finally {
    await close();
  }

  let text = JSON.stringify(await takeSnapshot(server.client));
  ids.forEach((id, index) => (text = text.replaceAll(id, idOf(JOBS[index]))));
  return JSON.parse(text);
}
