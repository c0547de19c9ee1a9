// An instance of 0.2.0 and one of today work on one queue, as they do during a rolling upgrade.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdirSync, rmSync } from 'node:fs';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { startFixture, type Fixture } from '../support/process.js';
import { RedisServer } from '../support/redis-server.js';
import { eventually } from '../support/wait.js';

const COMMIT_OF_0_2_0 = '2c2c5f4';
const FOLDER = resolve('node_modules/.cache/release-0.2.0');
const CONCURRENCY = 4;

/** Takes the release's source from the project's history. */
function unpackRelease(): string {
  rmSync(FOLDER, { recursive: true, force: true });
  mkdirSync(FOLDER, { recursive: true });
  const archive = ['archive', COMMIT_OF_0_2_0, 'libs/resilience/src'];
  const input = execFileSync('git', archive, { maxBuffer: 2 ** 26 });
  execFileSync('tar', ['-x', '-C', FOLDER], { input });
  return pathToFileURL(`${FOLDER}/libs/resilience/src/index.ts`).href;
}

async function workTogether(instances: Fixture[]): Promise<void> {
  const [old, today] = instances;
  const ask = (instance: Fixture, way: string, inputs: unknown[]) => instance.ask({ way, inputs });
  const some = (count: number, fields: object = {}) =>
    Array.from({ length: count }, (_, n) => ({ tenant: n % 5, ...fields }));
  const finished = (accepted: { jobId: string }[]) =>
    eventually(async () => {
      const ids = accepted.map(({ jobId }) => jobId);
      const views = await Promise.all(instances.map((instance) => ask(instance, 'job', ids)));
      const [seenByOld, seenToday] = views.map((all) => all.map(({ result }) => result));
      assert(seenToday.every(Boolean), 'a job has not completed');
      assert.deepEqual(seenByOld, seenToday);
      return seenToday;
    }, 30_000);
  const assertRanOnBoth = (runs: { release: string }[]) =>
    assert.deepEqual([...new Set(runs.map(({ release }) => release))].sort(), ['new', 'old']);

  for (const producer of instances) {
    const runs = await finished(await ask(producer, 'enqueue', some(60)));
    assertRanOnBoth(runs);
    const atOnce = runs.map(({ from }) => runs.filter((run) => run.from <= from && from < run.to));
    assert(Math.max(...atOnce.map(({ length }) => length)) <= CONCURRENCY, 'too many ran at once');
    assertRanOnBoth(await ask(producer, 'call', some(60)));
    await finished(await ask(producer, 'enqueue', some(20, { failsUntil: Date.now() + 200 })));
  }

  const sent = await ask(old, 'enqueue', [{ key: 'a' }]);
  assert.deepEqual(await ask(today, 'enqueue', [{ key: 'a' }]), sent);

  const dueAt = Date.now() + 500;
  const delayed = await finished(await ask(today, 'enqueue', some(60, { delay: 500 })));
  assertRanOnBoth(delayed);
  assert(
    delayed.every(({ from }) => from >= dueAt),
    'a job ran before its time',
  );
}

export async function strikeReleases(): Promise<boolean[]> {
  const server = await RedisServer.start();
  const instances: Fixture[] = [];
  const start = async (RELEASE: string, PACKAGE: string, queue: object) => {
    const env = { RELEASE, PACKAGE, REDIS: server.url, QUEUE: JSON.stringify(queue) };
    instances.push(await startFixture('release-instance', env));
  };
  try {
    await start('old', unpackRelease(), {});
    await start('new', 'nestjs-breakwater', { backoff: { min: 100, max: 500 } });
    await workTogether(instances);
    assert.equal(instances.map((instance) => instance.output()).join(''), '');
    console.log('pass two-releases');
    return [true];
  } catch (error) {
    console.log(`FAIL two-releases: ${error.message}`);
    return [false];
  } finally {
    await Promise.all(instances.map((instance) => instance.stop()));
    await server.stop();
    rmSync(FOLDER, { recursive: true, force: true });
  }
}
