import { expect, it } from '@jest/globals';
import { Heartbeat } from './heartbeat.js';
import { ManualClock } from '../testing/manual-clock.js';

function watch(connections: string[], isBusy?: () => boolean) {
  const clock = new ManualClock();
  const replaced: string[] = [];
  const answers = {
    live: () => Promise.resolve(),
    refusing: () => Promise.reject(new Error('LOADING')),
    silent: () => new Promise(() => undefined),
  };
  const heartbeat = new Heartbeat<string>(clock, {
    connections: () => connections,
    ping: (name) => answers[name](),
    replace: (name) => replaced.push(name),
    isBusy,
  });
  async function beats(count: number) {
    for (let beat = 0; beat < count; beat++) {
      await clock.advance(1000);
    }
    return replaced;
  }
  return { heartbeat, beats };
}

it('replaces only a connection that misses two beats', async () => {
  const { beats } = watch(['live', 'refusing', 'silent']);
  expect(await beats(2)).toEqual([]);
  expect(await beats(1)).toEqual(['silent']);
});

it('starts the count again for a connection that was excused', async () => {
  const connections = ['silent'];
  const { beats } = watch(connections);
  await beats(2);
  connections.pop();
  await beats(1);
  connections.push('silent');
  expect(await beats(2)).toEqual([]);
});

it('does nothing once stopped', async () => {
  const { heartbeat, beats } = watch(['silent']);
  heartbeat.stop();
  expect(await beats(5)).toEqual([]);
});

it('pings an idle connection rarely, and still replaces it', async () => {
  const { beats } = watch(['live', 'silent'], () => false);
  expect(await beats(21)).toEqual([]);
  expect(await beats(1)).toEqual(['silent']);
});
