import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Backpressure } from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { sleep } from '../../support/wait.js';

it.each([undefined, false] as const)(
  'runs all of a burst that fits, maxWait %s',
  async (maxWait) => {
    @Injectable()
    class Service {
      @Backpressure({ concurrency: 8, maxDepth: 1000, maxWait })
      async work() {
        return sleep(40, 'done');
      }
    }
    const service = (await bootApp({ providers: [Service] })).get(Service);
    const calls = Array.from({ length: 450 }, (_, n) =>
      sleep((1500 * n) / 450).then(() => service.work().catch((error) => error.code)),
    );
    expect(await Promise.all(calls)).toEqual(Array(450).fill('done'));
  },
);
