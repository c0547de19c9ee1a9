import { afterEach, describe, expect, it } from '@jest/globals';
import * as latest from 'bullmq';
import * as oldest from 'bullmq-oldest';
import * as five from 'bullmq5';
import fc from 'fast-check';
import { Cluster, Redis } from 'ioredis';
import { OverloadedError } from 'nestjs-breakwater';
import { limitDepth } from 'nestjs-breakwater/bullmq';
import { outcomeOf, tally, useJobsRedis } from '../../support/durable-rig.js';
import { RedisCluster } from '../../support/redis-cluster.js';
import { eventually } from '../../support/wait.js';

const rig = useJobsRedis();
const opened: { close(): unknown }[] = [];

afterEach(async () => {
  for (const one of opened.splice(0).reverse()) await one.close();
});

const jobs = (count: number) => Array.from({ length: count }, (_, data) => ({ name: 'n', data }));

describe.each<[string, any]>([
  ['5', five],
  ['6.4', oldest],
  ['6', latest],
])('limitDepth on BullMQ %s', (_version, { Queue, Worker }) => {
  function open(Class = Queue, ...rest: unknown[]) {
    const connection = { host: '127.0.0.1', port: rig.server.port };
    const options = { connection, prefix: rig.resilience.prefix, ...(rest.pop() as object) };
    const made = new Class('mail', ...rest, options);
    opened.push(made);
    return made;
  }

  it('holds across producers, for plain, prioritized and delayed jobs', async () => {
    const queues = [1, 2, 3].map(() => limitDepth(open(), 50));
    const kinds = [{}, { priority: 2 }, { delay: 60_000 }, { lifo: true }];
    const adds = Array.from({ length: 300 }, (_, n) => queues[n % 3].add('n', n, kinds[n % 4]));
    expect(tally(await Promise.all(adds.map(outcomeOf)))).toEqual({ ok: 50, queue_full: 250 });
    expect(await queues[0].count()).toBe(50);
    await expect(queues[0].add('n', 1)).rejects.toBeInstanceOf(OverloadedError);
  });

  it('leaves names, data, options, events and processors as they are', async () => {
    const own = open(Queue, { defaultJobOptions: { attempts: 4 } });
    const announced = [];
    own.on('waiting', ({ name }) => announced.push(name));
    expect(limitDepth(own, '1')).toBe(own);
    const job = await own.add('welcome', { to: 'é' }, { jobId: 'a', priority: 3 });
    expect([job.id, await job.getState(), announced]).toEqual(['a', 'prioritized', ['welcome']]);
    const seen = [];
    open(Worker, async ({ name, data, opts }) => seen.push([name, data, opts.attempts]), {});
    await eventually(() => expect(seen).toEqual([['welcome', { to: 'é' }, 4]]));
    expect(await outcomeOf(own.add('next', 1))).toBe('ok');
  });

  it('stores any text in a name or an option as it was given', async () => {
    const queue = limitDepth(open(), 1000);
    await fc.assert(
      fc.asyncProperty(fc.string({ unit: 'binary' }), fc.nat(), async (text, delay) => {
        const { id } = await queue.add(text, text, { delay, telemetry: { metadata: `ÿ${text}` } });
        const { name, data, opts } = await queue.getJob(id);
        expect([name, data, opts.delay, opts.telemetry]).toEqual([
          text,
          text,
          delay,
          { metadata: `ÿ${text}` },
        ]);
      }),
      { seed: 3, numRuns: 50 },
    );
  });

  it('adds a bulk whole or not at all, while paused too', async () => {
    await fc.assert(
      fc.asyncProperty(fc.array(fc.nat(6), { maxLength: 8 }), async (sizes) => {
        const queue = limitDepth(open(), 10);
        await queue.obliterate();
        await queue.pause();
        const added = await Promise.all(sizes.map((size) => outcomeOf(queue.addBulk(jobs(size)))));
        let depth = 0;
        const fitting = sizes.map((size) => depth + size <= 10 && (depth += size) >= 0);
        expect(added).toEqual(fitting.map((fits) => (fits ? 'ok' : 'queue_full')));
        await queue.resume();
        expect(await queue.count()).toBe(depth);
      }),
      { seed: 3, numRuns: 10 },
    );
  });

  it('gives a duplicate no place, and does not refuse it', async () => {
    const queue = limitDepth(open(), 3);
    const kinds = [{ jobId: 'a' }, { deduplication: { id: 'd' } }];
    const addBoth = () =>
      Promise.all(kinds.map(async (opts) => (await queue.add('n', 1, opts)).id));
    const [first, again] = await Promise.all([addBoth(), addBoth(), queue.add('n', 'last')]);
    expect([again, await addBoth()]).toEqual([first, first]);
    expect(await outcomeOf(queue.add('n', 1, { jobId: 'b' }))).toBe('queue_full');
  });

  it('counts the duplicates within one bulk once', async () => {
    const queue = limitDepth(open(), 2);
    const kinds = [{ jobId: 'a' }, { deduplication: { id: 'd' } }];
    const bulk = [...kinds, ...kinds, ...kinds].map((opts) => ({ name: 'n', data: 1, opts }));
    expect(await outcomeOf(queue.addBulk([...bulk, ...jobs(1)]))).toBe('queue_full');
    expect(await queue.addBulk(bulk)).toHaveLength(6);
    expect(await queue.count()).toBe(2);
  });

  it('works on a subclass with its own constructor, fields and add', async () => {
    class Mail extends Queue {
      #sender = 'shop';
      constructor(_name: string, options: object) {
        super('mail', options);
      }
      add(name: string, data: object) {
        return super.add(name, { ...data, sender: this.#sender });
      }
    }
    const queue = limitDepth(open(Mail), 1);
    expect((await queue.add('n', { to: 'a' })).data).toEqual({ to: 'a', sender: 'shop' });
    expect([await outcomeOf(queue.add('n', {})), await open().count()]).toEqual(['queue_full', 1]);
  });

  it("gives the queue its jobs' events", async () => {
    const queue = limitDepth(open(), 1);
    const heard = [];
    queue
      .on('progress', (_job, value) => heard.push(value))
      .on('removed', () => heard.push('gone'));
    const job = await queue.add('n', 1);
    await job.updateProgress(40);
    await job.remove();
    expect(heard).toEqual([40, 'gone']);
  });

  it('sends a bulk of any size in a few arguments', async () => {
    const queue = limitDepth(open(), 1000);
    await rig.server.client.config('SET', 'slowlog-log-slower-than', '0');
    await rig.server.client.slowlog('RESET');
    expect(await queue.addBulk(jobs(1000))).toHaveLength(1000);
    const log = (await rig.server.client.slowlog('GET', 5)) as [number, number, number, string[]][];
    await rig.server.client.config('SET', 'slowlog-log-slower-than', '-1');
    const scripts = log.map(([, , , command]) => command).filter(([name]) => /^eval/i.test(name));
    expect(scripts.map(({ length }) => length)).toEqual([6]);
  });

  it("passes on BullMQ's own errors, and takes a new limit", async () => {
    const queue = limitDepth(open(), 1);
    const parent = { id: 'none', queue: 'bull:parents' };
    await expect(queue.add('n', 1, { parent })).rejects.toThrow(/Missing key for parent/);
    await queue.add('n', 1);
    await rig.server.client.script('FLUSH');
    expect(await limitDepth(queue, 3).addBulk(jobs(2))).toHaveLength(2);
    expect(await outcomeOf(queue.add('n', 1))).toBe('queue_full');
  });

  it('leaves other queues on the same client unbounded', async () => {
    const connection = new Redis(rig.server.url);
    opened.push({ close: () => connection.disconnect() });
    await limitDepth(open(Queue, { connection }), 1).add('n', 1);
    expect(await open(Queue, { connection }).addBulk(jobs(3))).toHaveLength(3);
  });
});

it('holds on Cluster', async () => {
  const cluster = await RedisCluster.start();
  const connection = new Cluster(cluster.nodes);
  opened.push({ close: () => cluster.stop() }, { close: () => connection.disconnect() });
  const queue = limitDepth(new latest.Queue('{mail}', { connection }), 3);
  opened.push(queue);
  await queue.addBulk(jobs(2));
  const adds = [1, 2].map((data) => outcomeOf(queue.add('n', data)));
  expect(await Promise.all(adds)).toEqual(['ok', 'queue_full']);
}, 60_000);

it('names what is wrong with its arguments', () => {
  for (const depth of [0, -1, 1.5, NaN, 'many', undefined]) {
    expect(() => limitDepth(rig.bullmq(), depth)).toThrow(/maxDepth.*whole number/);
  }
  expect(() => limitDepth({} as never, 5)).toThrow('needs a BullMQ Queue');
});
