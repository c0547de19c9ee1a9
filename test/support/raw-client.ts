import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { expect } from '@jest/globals';
import { eventually } from './wait.js';

/** An HTTP client that sends exactly the bytes it is told to, as slowly as it is told to. */
export class RawClient {
  static readonly MOST_BYTES = 64 * 1024 * 1024;

  readonly closed: Promise<void>;
  private received = '';

  private constructor(private readonly socket: Socket) {
    socket.on('data', (data) => (this.received += data)).on('error', () => undefined);
    this.closed = new Promise((resolve) => socket.on('close', () => resolve()));
  }

  /** With `stubborn`, it goes on sending after the server has finished. */
  static async connect(url: string, stubborn = false): Promise<RawClient> {
    const { hostname: host, port } = new URL(url);
    const socket = connect({ host, port: Number(port), allowHalfOpen: stubborn });
    const client = new RawClient(socket);
    await once(socket, 'connect');
    return client;
  }

  send(text: string): void {
    this.socket.write(text);
  }

  sendHead(methodAndPath: string, headers: object = {}): void {
    const all = { host: 'localhost', 'content-type': 'application/json', ...headers };
    const lines = Object.entries(all).map(([name, value]) => `${name}: ${value}\r\n`);
    this.send(`${methodAndPath} HTTP/1.1\r\n${lines.join('')}\r\n`);
  }

  /** Returns how many bytes were sent before the server hung up, at most `MOST_BYTES`. */
  async sendChunksUntilClosed(): Promise<number> {
    const chunk = `10000\r\n${' '.repeat(0x10000)}\r\n`;
    let sent = 0;
    while (!this.socket.destroyed && sent < RawClient.MOST_BYTES) {
      await new Promise((resolve) => this.socket.write(chunk, resolve));
      await new Promise(setImmediate);
      sent += chunk.length;
    }
    this.close();
    return sent;
  }

  async answer(): Promise<string> {
    await eventually(() => expect(this.received).toContain('\r\n\r\n'));
    return this.received;
  }

  close(): void {
    this.socket.destroy();
  }
}
