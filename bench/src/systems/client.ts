// The HTTP client of users and peers. A collapsing system gives up on most of its requests, and
// with a full client that would cost most of the run. Every answer here fits in one packet.
import { connect, type Socket } from 'node:net';
import { failure } from './services.js';
import type { VirtualClock } from './virtual-clock.js';

export class Client {
  private readonly idle: Socket[] = [];
  private readonly port: number;

  /** A careful one uses its connections in turn, and drops one that has failed. */
  constructor(
    url: string,
    private readonly clock: VirtualClock,
    private readonly isCareful = false,
  ) {
    this.port = Number(new URL(url).port);
  }

  /** Rejects with the status of a failure, or hangs up at the timeout. */
  ask(method: string, path: string, timeoutMs: number): Promise<void> {
    const socket = (this.isCareful ? this.idle.shift() : this.idle.pop()) ?? this.connect();
    return new Promise((resolve, reject) => {
      const timer = this.clock.setTimer(() => {
        socket.resetAndDestroy();
        reject(failure(504));
      }, timeoutMs);
      socket.once('data', (answer: Buffer) => {
        const status = Number(answer.toString('latin1', 'HTTP/1.1 '.length, 'HTTP/1.1 200'.length));
        timer.cancel();
        if (this.isCareful && status === 500) socket.resetAndDestroy();
        else this.idle.push(socket);
        if (status < 400) resolve();
        else reject(failure(status));
      });
      socket.write(`${method} ${path} HTTP/1.1\r\nHost: shop\r\nContent-Length: 0\r\n\r\n`);
    });
  }

  private connect(): Socket {
    return connect({ port: this.port, host: '127.0.0.1', noDelay: true }).on(
      'error',
      () => undefined,
    );
  }
}
