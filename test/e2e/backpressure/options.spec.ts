import { expect, it } from '@jest/globals';
import { QueueRegistry } from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { freePort } from '../../support/free-port.js';
import { bootQueueApp } from '../../support/queue-app.js';

it.each([
  [{ concurrency: 0 }, "concurrency must be a whole number of at least 1, or 'adaptive'"],
  [{ maxDepth: -1 }, 'maxDepth must be a whole number of at least 0, but is -1'],
  [{ maxWait: 'soon' }, 'maxWait must be a duration'],
  [{ timeout: 0 }, 'timeout must be a duration'],
  [{ overflow: 'drop' }, "overflow must be one of 'reject', 'drop-oldest', 'defer'"],
  [{ priority: 1 }, "priority must be one of 'critical', 'high', 'normal', 'low', or a function"],
  [{ fairBy: 'tenant' }, 'fairBy must be a function'],
  [{ keep: { size: 5 } }, 'keep.size is not an option'],
  [{ keep: null }, 'keep must be an object'],
  [{ maxdepth: 5 }, 'maxdepth is not an option'],
  [{ maxDeferred: 5 }, "maxDeferred needs overflow: 'defer'"],
  [{ attempts: 3 }, 'attempts is for jobs (@Retry repeats a call in this process)'],
  [{ backoff: '1m', durable: false }, 'backoff needs attempts'],
  [{ delay: 'soon' }, 'delay must be a duration'],
  [{ worker: false }, 'worker: false needs durable: true'],
  [{ stallTimeout: '5s' }, 'stallTimeout needs durable: true'],
  [{ onStoreError: 'deny' }, 'onStoreError needs shared: true'],
  [{ shared: true, durable: true }, 'shared cannot go with durable'],
  [{ key: String, fairBy: String, durable: true }, 'key cannot go with fairBy'],
  [{ key: 'user' }, 'key must be a function'],
  [{ concurrency: () => 2 }, 'concurrency as a function needs key'],
  [{ concurrency: 'adaptive', shared: true }, "concurrency cannot be 'adaptive'"],
  [{ owner: async () => 'ann' }, 'owner must be a function that is not async'],
  [{ respond: 'accepted' }, "respond: 'accepted' needs durable to be stated"],
  [{ durable: true }, 'durable needs Redis'],
])('%j stops the boot and names the place', async (options: any, cause) => {
  const error = await bootQueueApp(options).catch((thrown) => thrown);
  expect(error.message).toContain('Worker.work');
  expect(error.message).toContain(cause);
});

it('needs a name for a durable queue', async () => {
  const resilience = { redis: { host: '127.0.0.1', port: await freePort() }, prefix: 'shop' };
  await expect(bootQueueApp({ name: undefined, durable: true }, { resilience })).rejects.toThrow(
    'durable needs a name',
  );
});

it('has the stated defaults, and reads values as the environment gives them', async () => {
  const defaults = await bootQueueApp({ concurrency: undefined, keep: undefined });
  await defaults.untilStats({ concurrency: 8, maxDepth: 1000, durable: false });

  const work: any = { concurrency: ' Adaptive ', maxDepth: '25', overflow: 'DROP_OLDEST' };
  const typed = await bootQueueApp({ maxDepth: 3 }, { resilience: { queues: { work } } });
  await typed.untilStats({ concurrency: 8, maxDepth: 25 });
});

it.each([
  [{ priority: () => 'urgent' }, "Worker.work: priority must return one of 'critical'"],
  [{ fairBy: (task) => task }, 'Worker.work: fairBy must be text or a number'],
  [{ key: async (task) => task }, 'Worker.work: key must be text or a number'],
  [{ key: () => 'a', concurrency: () => 1.5 }, 'concurrency must return a whole number'],
  [{ fairBy: (task) => task.user.id }, 'Cannot read properties of undefined'],
])('rejects a call whose function misbehaves, and takes no place', async (options: any, cause) => {
  const { worker, queue, untilStats } = await bootQueueApp(options);
  await expect(worker.work({ id: 'a' })).rejects.toThrow(cause);
  await expect(queue.enqueue({ id: 'a' })).rejects.toThrow(cause);
  await untilStats({ depth: 0, running: 0 });
});

it('says what is wrong with a name given to the registry', async () => {
  const app = await bootApp({ resilience: { queues: { mail: {} } } });
  const registry = app.get(QueueRegistry);
  expect(() => registry.get('male')).toThrow(
    "none of the queues is named 'male' (defined: 'mail')",
  );
  await expect(registry.get('mail').enqueue()).rejects.toThrow('no method has @Backpressure');
});
