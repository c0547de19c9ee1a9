import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Backpressure, QueueRegistry } from 'nestjs-breakwater';
import { BehaviorSubject, map } from 'rxjs';
import { bootApp } from '../../support/app.js';
import { eventually } from '../../support/wait.js';

@Injectable()
class Channels {
  @Backpressure('channels')
  async awaited() {
    return new BehaviorSubject(1);
  }

  @Backpressure('channels')
  declared(): BehaviorSubject<number> {
    return new BehaviorSubject(1);
  }

  @Backpressure('channels')
  undeclared() {
    return new BehaviorSubject(1);
  }
}

it.each(['awaited', 'declared', 'undeclared'] as const)(
  'a Subject from an %s method can be written to, and holds a slot while it is read',
  async (method) => {
    const resilience = { queues: { channels: { concurrency: 2 } } };
    const app = await bootApp({ providers: [Channels], resilience });
    const running = async () => (await app.get(QueueRegistry).get('channels').stats()).running;

    for (let round = 0; round < 2; round++) {
      const channel = await app.get(Channels)[method]();
      const seen = [];
      channel.subscribe((value) => seen.push(value));
      channel.pipe(map((value) => value * 10)).subscribe((value) => seen.push(value));
      channel.next(2);
      expect(channel).toBeInstanceOf(BehaviorSubject);
      expect(channel.value).toBe(2);
      expect(seen).toEqual([1, 10, 2, 20]);
      expect(await running()).toBe(2);
      channel.complete();
      await eventually(async () => expect(await running()).toBe(0));
    }
  },
);
