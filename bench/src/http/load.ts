import { once } from 'node:events';
import { connect, type Socket } from 'node:net';

const CONNECTIONS = 32;

/** Sends requests on kept-alive connections, and checks every answer's status. */
export class Load {
  private constructor(private readonly sockets: Socket[]) {}

  static async connect(port: number): Promise<Load> {
    const sockets = Array.from({ length: CONNECTIONS }, () => connect(port, '127.0.0.1'));
    await Promise.all(sockets.map((socket) => once(socket.setNoDelay(), 'connect')));
    return new Load(sockets);
  }

  async send(request: Buffer, count: number, status: number): Promise<void> {
    const each = count / CONNECTIONS;
    // A client that sleeps has to be woken by each answer, and the server would be charged for it.
    const spin = (): void => {
      spinner = setImmediate(spin);
    };
    let spinner = setImmediate(spin);
    try {
      await Promise.all(this.sockets.map((socket) => repeat(socket, request, each, status)));
    } finally {
      clearImmediate(spinner);
    }
  }

  close(): void {
    for (const socket of this.sockets) socket.destroy();
  }
}

function repeat(socket: Socket, request: Buffer, count: number, status: number): Promise<void> {
  return new Promise((resolve, reject) => {
    let left = count;
    let answer = '';
    const onData = (data: Buffer): void => {
      answer += data.toString('latin1');
      const bodyAt = answer.indexOf('\r\n\r\n') + 4;
      const length = Number(/content-length: (\d+)/i.exec(answer)?.[1]);
      if (bodyAt < 4 || answer.length < bodyAt + length) return;
      if (!answer.startsWith(`HTTP/1.1 ${status}`)) reject(new Error(`Not ${status}: ${answer}`));
      answer = '';
      if (--left > 0) {
        socket.write(request);
        return;
      }
      socket.off('data', onData).off('error', reject);
      resolve();
    };
    socket.on('data', onData).on('error', reject).write(request);
  });
}
