import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';

/** Stands between a client and a loopback server, to lose what passes. */
export class TcpProxy {
  /** What happens to the server's next bytes. */
  replies: 'pass' | 'drop' | 'cut-once' = 'pass';
  private readonly sockets = new Set<Socket>();
  private readonly silenced = new WeakSet<Socket>();
  private readonly openings = new WeakMap<Socket, string>();
  private readonly server = createServer((client) => this.relay(client));

  private constructor(private readonly targetPort: number) {}

  static async start(targetPort: number): Promise<TcpProxy> {
    const proxy = new TcpProxy(targetPort);
    await once(proxy.server.listen(0, '127.0.0.1'), 'listening');
    return proxy;
  }

  get url(): string {
    return `redis://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
  }

  /** Present connections stay open and carry nothing, as after a firewall forgets them. */
  silence(chosen: (firstBytesSent: string) => boolean = () => true): void {
    for (const socket of this.sockets) {
      if (chosen(this.openings.get(socket) ?? '')) this.silenced.add(socket);
    }
  }

  cut(): void {
    for (const socket of this.sockets) socket.destroy();
  }

  async stop(): Promise<void> {
    this.cut();
    await once(this.server.close(), 'close');
  }

  private relay(client: Socket): void {
    const upstream = connect(this.targetPort, '127.0.0.1');
    for (const socket of [client, upstream]) {
      this.sockets.add(socket);
      socket.on('error', () => undefined);
      socket.on('close', () => {
        this.sockets.delete(socket);
        client.destroy();
        upstream.destroy();
      });
    }
    client.on('data', (bytes) => {
      const opening = this.openings.get(client) ?? '';
      if (opening.length < 256 * 1024) this.openings.set(client, opening + bytes);
      if (!this.silenced.has(client)) upstream.write(bytes);
    });
    upstream.on('data', (bytes) => {
      // A subscriber's connection, which opens in the background, must not use up the cut.
      if (this.replies === 'cut-once' && /eval/i.test(this.openings.get(client) ?? '')) {
        this.replies = 'pass';
        client.destroy();
      } else if (this.replies !== 'drop' && !this.silenced.has(client)) {
        client.write(bytes);
      }
    });
  }
}
