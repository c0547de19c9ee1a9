import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Backpressure, QueueRegistry } from 'nestjs-breakwater';
import { concat, concatMap, firstValueFrom, NEVER, Observable, of } from 'rxjs';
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

  @Backpressure('db')
  async importAll() {
    const prices = [];
    for await (const row of this.rows()) prices.push(await this.price(row));
    return prices;
  }

  @Backpressure('db')
  async *rows() {
    yield* [1, 2, 3];
  }

  @Backpressure('db')
  async follow() {
    return firstValueFrom(this.feed().pipe(concatMap((row) => this.price(row))));
  }

  @Backpressure('db')
  feed(): Observable<number> {
    return concat(of(1), NEVER);
  }

  @Backpressure('db')
  async page(number: number) {
    this.mostWorking = Math.max(this.mostWorking, ++this.working);
    if (number < 40) void this.page(number + 1);
    await sleep(5);
    this.working--;
  }

  @Backpressure('db')
  async countDown(from: number): Promise<number> {
    return from === 0 ? 0 : this.countDown(from - 1);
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
  async function boot(options: object = {}) {
    const queues = { db: { concurrency: 2, shared: true, ...options } };
    const app = await bootApp({ providers: [Shop], resilience: { ...store.options(), queues } });
    return { shop: app.get(Shop), queues: app.get(QueueRegistry) };
  }

  it("borrow their caller's slot, one at a time", async () => {
    const { shop } = await boot();
    const orders = await Promise.all([1, 2, 3, 4].map(() => shop.order([1, 2, 3])));
    expect(orders).toEqual(Array(4).fill([10, 20, 30]));
    expect(shop.mostWorking).toBeLessThanOrEqual(2);
  });

  it('take a slot that is free', async () => {
    const { shop } = await boot({ concurrency: 4 });
    expect(await shop.order([1, 2, 3])).toEqual([10, 20, 30]);
    expect(shop.mostWorking).toBeGreaterThan(1);
  });

  it.each([1, 2, 8])('work on the rows of a stream, with concurrency %i', async (concurrency) => {
    const { shop, queues } = await boot({ concurrency });
    const imports = await Promise.all([1, 2, 3].map(() => shop.importAll()));
    expect(imports).toEqual(Array(3).fill([10, 20, 30]));
    expect(await shop.follow()).toBe(10);
    expect(shop.mostWorking).toBeLessThanOrEqual(concurrency);
    await eventually(async () => expect((await queues.get('db').stats()).running).toBe(0));
  });

  it('keep to the limit when each starts the next', async () => {
    const { shop, queues } = await boot();
    await shop.page(1);
    await eventually(async () => expect((await queues.get('db').stats()).completed).toBe(40));
    expect(shop.mostWorking).toBeLessThanOrEqual(2);
  });

  it('are refused in time when they recurse past every slot', async () => {
    const { shop } = await boot({ maxWait: 500 });
    expect(await shop.countDown(1)).toBe(0);
    await expect(shop.countDown(2)).rejects.toMatchObject({ code: 'queue_timeout' });
    expect(await shop.countDown(1)).toBe(0);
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
