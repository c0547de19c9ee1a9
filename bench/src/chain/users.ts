import assert from 'node:assert/strict';
import { once } from 'node:events';
import { Agent, request, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { ignore } from '../process.js';
import { capacityOf, CHECKOUT_SHARE, PATIENCE_MS, seededRandom, stockOf, TRIES } from './shape.js';
import type { Shape } from './shape.js';

/** One user's order. Times are in milliseconds since the scene began. */
export interface Visit {
  readonly isCheckout: boolean;
  readonly arrivedAt: number;
  /** The status of each try that has ended. */
  readonly tries: (number | 'hung up')[];
  servedAt?: number;
}

export interface Period {
  readonly from: number;
  readonly to: number;
}

/** Users arrive at random, whatever became of those before them. */
export class Users {
  readonly visits: Visit[] = [];
  private readonly underWay: Promise<void>[] = [];
  private readonly agent = new Agent({ keepAlive: true });
  private readonly startedAt = performance.now();
  private plannedUntil = 0;
  private readonly random: () => number;

  constructor(
    private readonly url: string,
    private readonly shape: Shape,
    seed: number,
  ) {
    this.random = seededRandom(seed);
  }

  /** `load` is a multiple of the database's usual capacity. Fulfils when the period is over. */
  async arrive(load: number, seconds: number): Promise<Period> {
    const from = this.plannedUntil;
    const to = (this.plannedUntil += 1000 * seconds);
    const gap = (): number => (-1000 * Math.log(this.random())) / (load * capacityOf(this.shape));
    for (let arrivedAt = from + gap(); arrivedAt < to; arrivedAt += gap()) {
      await this.waitUntil(arrivedAt);
      const visit = { isCheckout: this.random() < CHECKOUT_SHARE, arrivedAt, tries: [] };
      this.visits.push(visit);
      this.underWay.push(this.order(visit));
    }
    await this.waitUntil(to);
    return { from, to };
  }

  /** Waits until everyone has been served or has given up. */
  async leave(): Promise<void> {
    await Promise.all(this.underWay);
    this.agent.destroy();
  }

  private async order(visit: Visit): Promise<void> {
    while (visit.servedAt === undefined && visit.tries.length < TRIES) {
      const answer = await this.ask(visit.isCheckout ? '/checkout' : '/browse');
      visit.tries.push(answer?.status ?? 'hung up');
      if (!answer || answer.status >= 500) continue;
      assert.deepEqual(JSON.parse(answer.body), stockOf(this.shape));
      visit.servedAt = this.now();
    }
  }

  private async ask(path: string): Promise<{ status: number; body: string } | undefined> {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const options = { method: this.shape.post ? 'POST' : 'GET', agent: this.agent, signal };
    try {
      const outgoing = request(this.url + path, options).on('error', ignore);
      const [response] = (await once(outgoing.end(), 'response')) as [IncomingMessage];
      return { status: response.statusCode ?? NaN, body: await text(response) };
    } catch (error) {
      if (signal.aborted) return undefined;
      throw error;
    }
  }

  private now(): number {
    return performance.now() - this.startedAt;
  }

  private async waitUntil(time: number): Promise<void> {
    const ms = time - this.now();
    if (ms > 0) await sleep(ms);
  }
}
