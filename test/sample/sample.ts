import { afterAll } from '@jest/globals';
import { startSample } from '../../scripts/lib/sample-process.js';
import { send, type RequestOptions } from '../support/http-client.js';

const FROM_SOURCE = ['--import', './test/support/source-loader.js', 'apps/api/src/main.ts'];

export const ADAPTERS = ['express', 'fastify'];
export const BOOT_TIMEOUT_MS = 120_000;

export type Sample = Awaited<ReturnType<typeof bootSample>>;

const stoppers: (() => Promise<unknown>)[] = [];

afterAll(() => Promise.all(stoppers.map((stop) => stop())));

/** The sample's own `main.ts` in a process of its own. */
export async function bootSample(env: Record<string, string>) {
  const sample = await startSample(FROM_SOURCE, env);
  stoppers.push(sample.stop);
  const call = (route: string, options?: RequestOptions) => {
    const [method, path] = route.split(' ');
    return send(sample.url, method, path, options);
  };
  return { ...sample, call };
}

export const atOnce = <T>(count: number, call: (index: number) => Promise<T>) =>
  Promise.all(Array.from({ length: count }, (_, index) => call(index)));

/** A burst could saturate a busy machine, and the sample would rightly shed some of it. */
export async function inTurn<T>(count: number, call: (index: number) => Promise<T>) {
  const answers: T[] = [];
  while (answers.length < count) answers.push(await call(answers.length));
  return answers;
}
