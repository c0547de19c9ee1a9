import { setTimeout as sleep } from 'node:timers/promises';

/** Stands for a database's pool: four connections, and queries of 50 ms that cannot be cancelled. */
export class Pool {
  private readonly freeAt = [0, 0, 0, 0];

  async query(): Promise<number> {
    const endsAt = Math.max(this.freeAt.shift() ?? 0, performance.now()) + 50;
    this.freeAt.push(endsAt);
    return sleep(endsAt - performance.now(), 3);
  }
}
