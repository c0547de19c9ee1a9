import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Backpressure, QueueRegistry } from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { useStores } from '../../support/stores.js';
import { eventually, sleep } from '../../support/wait.js';

@Injectable()
class Shop {
  working = 0;
  mostWorking = 0;
  sent = [];

  @Backpressure('db')
  async order(lines: number[]) {
    return Promise.all(lines.map((line) => this.price(line)));
  }

  @Backpressure('db')
  async orderAndLeave(lines: number[]) {
    for (const line of lines) void this.price(line);
  }

  @Backpressure('db')
  async price(line: number) {
    this.mostWorking = Math.max(this.mostWorking, ++this.working);
    await sleep(5);
    this.working--;
    return line * 10;
  }

  @Backpressure({ name: 'newsletter', respond: 'accepted', durable: false })
  async newsletter(people: number[]): Promise<any> {
    await Promise.all(people.map((person) => this.mail(person)));
  }

  @Backpressure({ concurrency: 1, maxDepth: 1, maxWait: 1 })
  async mail(person: number) {
    await sleep(5);
    this.sent.push(person);
  }
}

describe.each(useStores())('calls inside calls, with slots in $name', (store) => {
  async function boot() {
    const queues = { db: { concurrency: 2, shared: true } };
    const app = await bootApp({ providers: [Shop], resilience: { ...store.options(), queues } });
    return { shop: app.get(Shop), queues: app.get(QueueRegistry) };
  }

  it("borrow their caller's slot, one at a time", async () => {
    const { shop } = await boot();
    const orders = await Promise.all([1, 2, 3, 4].map(() => shop.order([1, 2, 3])));
    expect(orders).toEqual(Array(4).fill([10, 20, 30]));
    expect(shop.mostWorking).toBeLessThanOrEqual(2);
  });

  it('keep to the limit when they outlive their caller', async () => {
    const { shop, queues } = await boot();
    await Promise.all([1, 2, 3, 4].map(() => shop.orderAndLeave([1, 2, 3])));
    await eventually(async () =>
      expect(await queues.get('db').stats()).toMatchObject({ completed: 16, running: 0 }),
    );
    expect(shop.mostWorking).toBeLessThanOrEqual(2);
  });

  it('wait in place inside a job, which runs once', async () => {
    const { shop, queues } = await boot();
    const people = [1, 2, 3, 4, 5, 6, 7, 8];
    const { jobId } = await shop.newsletter(people);
    await eventually(async () =>
      expect((await queues.get('newsletter').job(jobId)).state).toBe('completed'),
    );
    expect(shop.sent).toEqual(people);
  });
});
