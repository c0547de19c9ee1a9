import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { ANSWER, DEADLINE_MS } from './scenario.js';

export type Outcome = 'answered' | 'refused' | 'missed';

const REQUEST = 'GET / HTTP/1.1\r\nHost: localhost\r\n\r\n';

/** Keep-alive connections to one loopback port. A request never waits for another's connection. */
export class ConnectionPool {
  private readonly idle: Socket[] = [];

  constructor(private readonly port: number) {}

  /** Opens connections ahead of the load, as a proxy in front of a service would have. */
  async open(count: number): Promise<void> {
    while (this.idle.length < count) {
      const batch = Array.from({ length: 100 }, () => this.connect());
      await Promise.all(batch.map((socket) => once(socket, 'connect')));
      this.idle.push(...batch);
    }
  }

  /** Hangs up at the deadline. Rejects on an answer that is neither the right one nor a 503. */
  request(): Promise<Outcome> {
    const socket = this.idle.pop() ?? this.connect();
    return new Promise((resolve, reject) => {
      const deadline = setTimeout(() => {
        socket.destroy();
        resolve('missed');
      }, DEADLINE_MS);
      let response = '';
      const read = (chunk: string): void => {
        response += chunk;
        const [head = '', body] = response.split('\r\n\r\n');
        if (body?.length !== Number(/content-length: (\d+)/i.exec(head)?.[1])) return;
        clearTimeout(deadline);
        this.idle.push(socket.off('data', read));
        if (head.startsWith('HTTP/1.1 200') && body === ANSWER) resolve('answered');
        else if (head.startsWith('HTTP/1.1 503')) resolve('refused');
        else reject(new Error(`A wrong answer: ${response}`));
      };
      socket.on('data', read).write(REQUEST);
    });
  }

  close(): void {
    for (const socket of this.idle.splice(0)) socket.destroy();
  }

  /** A connection that fails shows as a missed deadline. */
  private connect(): Socket {
    return connect({ port: this.port, host: '127.0.0.1', noDelay: true })
      .setEncoding('latin1')
      .on('error', () => undefined);
  }
}
