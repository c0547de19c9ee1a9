// npm run test:soak -- [--minutes N] [--snapshots FOLDER]
import assert from 'node:assert/strict';
import { parseArgs } from 'node:util';
import { buildSample } from '../../scripts/lib/compile.js';
import { RedisServer } from '../support/redis-server.js';
import { sleep } from '../support/wait.js';
import { heapGrowth } from './heap-growth.js';
import { Sample } from './sample.js';
import { REQUESTS_PER_SECOND, Traffic } from './traffic.js';
import { judgeAnswers, judgeGrowth } from './verdicts.js';

const READINGS = 60;

const { values } = parseArgs({
  options: { minutes: { type: 'string', default: '10' }, snapshots: { type: 'string' } },
});
const minutes = Number(values.minutes);
assert(minutes > 0, '--minutes must be a number above 0');

const mainFile = buildSample();
const redis = await RedisServer.start();
const samples = [new Sample('memory'), new Sample('redis', redis)];
let traffic: Traffic[] = [];

/** A snapshot stops its process for seconds, which would time requests out. */
async function takeSnapshots(folder: string): Promise<void> {
  for (const each of traffic) each.stop();
  await sleep(2000);
  for (const sample of samples) await sample.snapshot(folder);
  for (const each of traffic) each.start();
}

try {
  for (const sample of samples) await sample.start(mainFile);
  console.log(`${REQUESTS_PER_SECOND} requests a second to each sample for ${minutes} minutes`);
  traffic = samples.map(({ url }) => new Traffic(url));
  for (const each of traffic) each.start();
  const startedAt = performance.now();
  for (let count = 1; count <= READINGS; count++) {
    const dueMs = (count / READINGS) * minutes * 60_000;
    await sleep(Math.max(0, startedAt + dueMs - performance.now()));
    for (const sample of samples) {
      const reading = JSON.stringify(await sample.measure());
      if (count % 6 === 0) console.log(`${Math.round(dueMs / 1000)} s ${sample.name} ${reading}`);
    }
    if (values.snapshots && count % (READINGS / 2) === 0) await takeSnapshots(values.snapshots);
  }
  for (const each of traffic) each.stop();
  for (const { name, snapshots } of values.snapshots ? samples : []) {
    console.log(
      `${name}, second half of the run:\n${heapGrowth(snapshots[0], snapshots[1]).join('\n')}`,
    );
  }
  const verdicts = samples.flatMap(({ name, readings }, index) =>
    [...judgeGrowth(readings), judgeAnswers(traffic[index])].map(({ passed, text }) => {
      console.log(`${passed ? 'pass' : 'FAIL'} ${name}: ${text}`);
      return passed;
    }),
  );
  const failed = verdicts.filter((passed) => !passed).length;
  console.log(`${verdicts.length - failed} passed, ${failed} failed`);
  process.exitCode = failed === 0 ? 0 : 1;
} finally {
  for (const each of [...traffic, ...samples]) each.stop();
  await redis.stop();
}
