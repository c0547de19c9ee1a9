import type { Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { enableGracefulShutdown } from 'nestjs-breakwater';

/** Runs an app as one instance of a fleet, and tells the process that started it where it listens. */
export async function serveInstance(module: Type, adapter: string): Promise<void> {
  const server = adapter === 'fastify' ? new FastifyAdapter() : new ExpressAdapter();
  const app = await NestFactory.create(module, server, { logger: false, abortOnError: false });
  enableGracefulShutdown(app);
  await app.listen(0, '127.0.0.1');
  process.once('disconnect', () => process.exit(1));
  process.send({ url: await app.getUrl() });
  process.channel.unref();
}
