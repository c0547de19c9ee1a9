import type { Server, ServerResponse } from 'node:http';
import { Logger, type INestApplicationContext } from '@nestjs/common';
import { HttpAdapterHost, type AbstractHttpAdapter } from '@nestjs/core';
import { Runtime } from '../runtime.js';

/** Time for the last log lines to be written, if something of the app's keeps the process alive. */
const EXIT_GRACE_MS = 1000;

/**
 * Takes the place of `app.enableShutdownHooks()`. On a signal it fails readiness, waits for
 * `shutdownDelay`, lets admitted work finish within `shutdownTimeout`, and only then closes the
 * app and ends the process. SIGINT, from a terminal, skips the delay.
 */
export function enableGracefulShutdown(
  app: INestApplicationContext,
  signals: readonly NodeJS.Signals[] = ['SIGTERM', 'SIGINT'],
): void {
  const runtime = app.get(Runtime);
  const adapter = app.get(HttpAdapterHost).httpAdapter as AbstractHttpAdapter | null | undefined;
  const server = adapter?.getHttpServer() as Server | undefined;
  const requestsDone = server && watchRequests(server);
  let isShuttingDown = false;

  const shutDown = async (signal: NodeJS.Signals): Promise<void> => {
    if (signal !== 'SIGINT') await runtime.shutdown.announce();
    await runtime.shutdown.drain(requestsDone);
    // What is left is idle, half sent or out of time, and the server would wait for it.
    // An HTTP/2 server has no such method.
    (server as Partial<Server> | undefined)?.closeAllConnections?.();
    await (app.close as (signal: string) => Promise<void>)(signal);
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
  runtime.environment.events.subscribe({
    complete: () => {
      if (!isShuttingDown) for (const signal of signals) process.off(signal, onSignal);
    },
  });
}

/** Returns a function that waits for the requests that are in flight when it is called. */
function watchRequests(server: Server): () => Promise<void> {
  const inFlight = new Set<ServerResponse>();
  function forget(this: ServerResponse): void {
    inFlight.delete(this);
  }
  server.prependListener('request', (_request, response: ServerResponse) => {
    inFlight.add(response.on('close', forget));
  });
  return async () => {
    const closing = Array.from(
      inFlight,
      (response) => new Promise((done) => response.once('close', done)),
    );
    await Promise.all(closing);
  };
}
