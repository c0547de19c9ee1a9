// The service that is called. It has its own process, so that its CPU time is charged to nobody.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { obey } from '../process.js';

let failuresToCome = 0;

const commands = {
  /** Gives its URL. */
  async open(answer: object): Promise<string> {
    const body = JSON.stringify(answer);
    const server = createServer({ keepAliveTimeout: 60_000 }, (_request, response) => {
      response.statusCode = failuresToCome-- > 0 ? 500 : 200;
      response.setHeader('content-type', 'application/json').end(body);
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  },

  fail(times: number): void {
    failuresToCome = times;
  },
};

export type InventoryCommands = typeof commands;
obey(commands);
