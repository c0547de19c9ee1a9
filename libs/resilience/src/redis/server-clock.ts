import { performance } from 'node:perf_hooks';

/** One Redis server's clock, as learnt from its replies. It errs early, so deadlines do too. */
export class ServerClock {
  constructor(public offsetMs = Date.now() - performance.now()) {}

  /** Redis's time at a moment of `performance.now()`. */
  at(localTime: number): number {
    return Math.floor(localTime + this.offsetMs);
  }

  /** The server read `serverTime` at some moment between `sentAt` and now. */
  observe(serverTime: number, sentAt: number): void {
    const least = serverTime - performance.now();
    const most = serverTime + 1 - sentAt;
    // A slow reply says little, so an estimate stands until a reply rules it out.
    if (this.offsetMs < least || this.offsetMs > most) this.offsetMs = least;
  }
}
