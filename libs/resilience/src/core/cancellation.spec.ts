import { getEventListeners } from 'node:events';
import { expect, it } from '@jest/globals';
import { hang } from '../../../../test/support/wait.js';
import { Cancellation } from './cancellation.js';

it('tells each listener once, with the first reason, and a late one at once', () => {
  const cancellation = new Cancellation();
  const heard = [];
  cancellation.onCancel((reason) => heard.push(`early ${reason}`));
  cancellation.onCancel((reason) => heard.push(`gone ${reason}`))();
  cancellation.cancel('first');
  cancellation.cancel('second');
  cancellation.onCancel((reason) => heard.push(`late ${reason}`));
  expect(heard).toEqual(['early first', 'late first']);
});

it.each(['before', 'after'])('fires a signal that was asked for %s it', (when) => {
  const cancellation = new Cancellation();
  if (when === 'before') cancellation.toSignal();
  cancellation.cancel('enough');
  expect(cancellation.toSignal()).toMatchObject({ aborted: true, reason: 'enough' });
});

it("follows an app's signal through one listener", () => {
  const controller = new AbortController();
  const followers = Array.from({ length: 100 }, () => new Cancellation());
  for (const follower of followers) follower.follow(Cancellation.of(controller.signal));
  expect(getEventListeners(controller.signal, 'abort')).toHaveLength(1);
  controller.abort('enough');
  expect(new Set(followers.map(({ reason }) => reason))).toEqual(new Set(['enough']));
});

it('ends a race with the value, or with nothing', async () => {
  const cancellation = new Cancellation();
  expect(await cancellation.race(Promise.resolve(1))).toBe(1);
  const race = cancellation.race(hang());
  cancellation.cancel();
  expect(await race).toBeUndefined();
});
