import { createRequire } from 'node:module';
import { afterEach, expect, it, jest } from '@jest/globals';
import { useJobsRedis } from '../../support/durable-rig.js';

const rig = useJobsRedis();
const scripts = createRequire(import.meta.url)('bullmq/dist/cjs/scripts');

/** Stands for another release of BullMQ, in which one script differs. */
function change(script: string, from: string | RegExp, to: string): void {
  const changed = scripts[script].content.replace(from, to);
  expect(changed).not.toBe(scripts[script].content);
  jest.replaceProperty(scripts[script], 'content', changed);
}

afterEach(() => void jest.restoreAllMocks());

it.each([
  ['needs a further argument', 'addStandardJob', /^local jobId$/m, 'local jobId = args0[1]'],
  ['cannot be called as a function', 'addPrioritizedJob', /^/, '#!lua\n'],
  [
    'keeps delayed jobs elsewhere',
    'addDelayedJob',
    /"ZADD", delayedKey/g,
    '"ZADD", delayedKey .. "2"',
  ],
  ['names the result otherwise', 'moveToFinished', '"finishedOn"', '"endedOn"'],
  ['cleans nothing', 'cleanJobsInSet', /^/, 'do return {} end\n'],
])('stops the boot for a BullMQ whose script %s', async (_, script, from, to) => {
  change(script, from, to);
  await expect(rig.boot({ worker: false })).rejects.toThrow(/installed bullmq.*npm install/s);
});

it('boots with one whose scripts differ and work, and leaves nothing of its trial', async () => {
  change('addStandardJob', /\bstoreJob\b/g, 'saveJob');
  await rig.boot({ worker: false });
  expect((await rig.keys()).filter((key) => key.includes('trial'))).toEqual([]);
  expect(await (await rig.boot()).call('a')).toBe('a');
});
