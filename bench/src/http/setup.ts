import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import type { ExpressAdapter } from '@nestjs/platform-express';
import type { FastifyAdapter } from '@nestjs/platform-fastify';

/** What a contender adds to the app. */
export interface Setup extends ModuleMetadata {
  /** Runs before the app's middleware is added, which is a limiter's best place. */
  first?(adapter: ExpressAdapter | FastifyAdapter, app: INestApplication): unknown;
  /** Runs once the app listens. */
  last?(app: INestApplication): unknown;
  /** Gives the handler of the GET route, in place of one with a fixed answer. */
  answer?(app: INestApplication): () => unknown;
}
