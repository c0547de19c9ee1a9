import { afterEach } from '@jest/globals';
import type { INestApplication, ModuleMetadata, NestApplicationOptions } from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { ResilienceModule, type ResilienceOptions } from 'nestjs-breakwater';
import { send, type Answer, type RequestOptions } from './http-client.js';

export const ADAPTERS = ['express', 'fastify'] as const;
export type AdapterName = (typeof ADAPTERS)[number];

export interface AppSetup extends ModuleMetadata {
  adapter?: AdapterName;
  adapterOptions?: object;
  appOptions?: NestApplicationOptions;
  /** Options for `forRoot`, or `false` to leave the module out. */
  resilience?: ResilienceOptions | false;
  /** What `main.ts` would do before `listen`. */
  prepare?: (app: INestApplication) => unknown;
}

export interface TestApp {
  app: INestApplication;
  url: string;
  get: INestApplication['get'];
  request(method: string, path: string, options?: RequestOptions): Promise<Answer>;
  close(): Promise<void>;
}

const closers = new Set<() => Promise<void>>();

afterEach(() => Promise.all([...closers].map((close) => close())));

/** Boots an app on a loopback port. It is closed after the test. */
export async function bootApp(setup: AppSetup): Promise<TestApp> {
  const { adapter, adapterOptions, appOptions, resilience, prepare, ...metadata } = setup;
  const ours = resilience === false ? [] : [ResilienceModule.forRoot(resilience)];
  const module = await Test.createTestingModule({
    ...metadata,
    imports: [...ours, ...(metadata.imports ?? [])],
  }).compile();
  const app = module.createNestApplication(
    adapter === 'fastify' ? new FastifyAdapter(adapterOptions) : new ExpressAdapter(),
    { logger: false, forceCloseConnections: true, ...appOptions },
  );
  const close = async () => {
    if (closers.delete(close)) await app.close();
  };
  await prepare?.(app);
  await app.listen(0, '127.0.0.1');
  closers.add(close);
  const url = await app.getUrl();
  return {
    app,
    url,
    get: app.get.bind(app),
    request: (method, path, options) => send(url, method, path, options),
    close,
  };
}
