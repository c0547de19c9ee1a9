import type { Server } from 'node:http';
import type { Socket } from 'node:net';
import { Logger, type INestApplicationContext } from '@nestjs/common';
import { HttpAdapterHost, type AbstractHttpAdapter } from '@nestjs/core';
import type { Environment } from '../../core/environment.js';
import { Runtime } from '../runtime.js';
import { whenOver } from '../transports/http/messages.js';

/** Time for the last log lines to be written, if something of the app's keeps the process alive. */
const EXIT_GRACE_MS = 1000;
/** The app's own closing hooks get `shutdownTimeout` again, and at least this long. */
const LEAST_CLOSING_MS = 5000;

/**
 * Takes the place of `app.enableShutdownHooks()`. On a signal it fails readiness, waits for
 * `shutdownDelay`, lets admitted work finish within `shutdownTimeout`, and only then closes the
 * app and ends the process. SIGINT, from a terminal, skips the delay.
 *
 * @example
 * const app = await NestFactory.create(AppModule);
 * enableGracefulShutdown(app);
 * await app.listen(3000);
 */
export function enableGracefulShutdown(
  app: INestApplicationContext,
  signals: readonly NodeJS.Signals[] = ['SIGTERM', 'SIGINT'],
): void {
  const runtime = app.get(Runtime);
  const adapter = app.get(HttpAdapterHost).httpAdapter as AbstractHttpAdapter | null | undefined;
  const connections = new Connections(runtime.environment);
  if (adapter) runtime.transports.prepare(adapter)?.onServer(connections.watch);
  let isShuttingDown = false;

  const shutDown = async (signal: NodeJS.Signals): Promise<void> => {
    if (signal !== 'SIGINT') await runtime.shutdown.announce();
    await runtime.shutdown.drain();
    connections.closeAll();
    const closingMs = Math.max(runtime.settings.shutdownTimeout, LEAST_CLOSING_MS);
    await within(closingMs, (app.close as (signal: string) => Promise<void>)(signal));
  };
  const onSignal = (signal: NodeJS.Signals): void => {
    if (isShuttingDown) return;
    isShuttingDown = true;
    void shutDown(signal)
      .catch((error: unknown) => {
        new Logger('Resilience').error(error);
        process.exitCode = 1;
      })
      .then(() => setTimeout(() => process.exit(), EXIT_GRACE_MS).unref());
  };

  for (const signal of signals) process.on(signal, onSignal);
  runtime.environment.events.listen({
    complete: () => {
      if (!isShuttingDown) for (const signal of signals) process.off(signal, onSignal);
    },
  });
}

function within(ms: number, closing: Promise<void>): Promise<void> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => {
      reject(new Error(`app.close() had not finished after ${ms} ms`));
    };
    setTimeout(giveUp, Math.min(ms, 2 ** 31 - 1)).unref();
    closing.then(resolve, reject);
  });
}

class Connections {
  private readonly servers: Partial<Server>[] = [];
  private readonly sockets = new Set<Socket>();
  private isClosed = false;

  constructor(private readonly environment: Environment) {}

  readonly watch = (server: Server): void => {
    this.servers.push(server);
    server.on('connection', (socket: Socket) => {
      if (this.isClosed) socket.destroy();
      else this.sockets.add(socket.once('close', () => this.sockets.delete(socket)));
    });
    server.prependListener('request', (request, response) => {
      const { draining, lifecycle, work } = this.environment;
      // A balancer moves only new connections to other instances.
      if (lifecycle.phase !== 'serving' && request.httpVersionMajor === 1)
        response.setHeader('connection', 'close');
      if (!draining.isCancelled) whenOver(request, response, work.begin());
    });
  };

  /** What is left is idle, upgraded, half sent or out of time, and the server would wait for it. */
  closeAll(): void {
    this.isClosed = true;
    for (const socket of this.sockets) socket.destroy();
    // For connections older than the watch. An HTTP/2 server has no such method.
    for (const server of this.servers) server.closeAllConnections?.();
  }
}
