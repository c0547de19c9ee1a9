// A database with a few connections. It queues without limit and cannot cancel a query.
// A query is a line of text, and its answer is the same line.
import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { bulkhead } from 'cockatiel';
import { ignore, obey } from '../process.js';
import type { Shape } from './shape.js';

let slowdown = 1;

const commands = {
  /** Gives the port of a new database, so that no backlog reaches the next scene. */
  async open({ replicas, concurrency, queryMs }: Shape): Promise<number> {
    slowdown = 1;
    const connections = bulkhead(replicas * concurrency, Infinity);
    const server = createServer({ noDelay: true }, (socket) => {
      const answer = async (query: string): Promise<void> => {
        await connections.execute(() => sleep(slowdown * queryMs));
        socket.write(`${query}\n`);
      };
      createInterface(socket.on('error', ignore))
        .on('error', ignore)
        .on('line', (query) => void answer(query));
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return (server.address() as AddressInfo).port;
  },

  slowDown(times: number): void {
    slowdown = times;
  },
};

export type DatabaseCommands = typeof commands;
obey(commands);
