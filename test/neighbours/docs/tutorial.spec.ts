// Follows the tutorial as a reader does: saves its files, types its commands and reads the answers.
import { exec, spawn, type ChildProcess } from 'node:child_process';
import { readFileSync, rmSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, expect, it, jest } from '@jest/globals';
import type { INestApplication } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { TUTORIAL, tutorialSteps, writeFiles } from '../../support/examples.js';
import { freePort } from '../../support/free-port.js';
import { send } from '../../support/http-client.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually } from '../../support/wait.js';

const FOLDER = resolve('test/neighbours/.examples/tutorial');
const UUID = /[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/;
const TIMES = /(retry-after: |"retryAfterSeconds":|"msLeft":)(\d+)/gi;

const ports: Record<string, number> = {};
for (const shown of [3000, 3001, 4000, 4001, 4002, 6379]) ports[shown] = await freePort();
const page = readFileSync(TUTORIAL, 'utf8').replace(/\b\d{4}\b/g, (n) => `${ports[n] ?? n}`);
const steps = tutorialSteps(page).filter(({ title }) => /^\d/.test(title));

const redis = new RedisServer(ports[6379]);
const apps: INestApplication[] = [];
let supplier: ChildProcess | undefined;
let copies = 0;
let isWatching = false;
let jobId: string | undefined;

const create = NestFactory.create.bind(NestFactory);
const stopApps = () => Promise.all(apps.splice(0).map((app) => app.close()));

afterAll(async () => {
  await stopApps();
  supplier?.kill();
  await redis.stop();
  rmSync(FOLDER, { recursive: true });
});

/** Each instance loads a copy of its own, as a process would. */
function copyOf(files: Map<string, string>): string {
  const folder = join(FOLDER, `${copies++}`);
  writeFiles(files, folder);
  return folder;
}

async function startApp(files: Map<string, string>, entry = 'main', port = `${ports[3000]}`) {
  jest.replaceProperty(process, 'env', { ...process.env, PORT: port, REDIS_URL: undefined });
  const created = jest
    .spyOn(NestFactory, 'create')
    .mockImplementation((module) => create(module, { logger: false, abortOnError: false }));
  await import(join(copyOf(files), 'src', `${entry}.ts`));
  const app = (await created.mock.results[0].value) as INestApplication;
  apps.push(app);
  await eventually(() => expect(app.getHttpServer().listening).toBe(true));
  jest.restoreAllMocks();
}

/** Does what a line that starts or stops something would do. */
async function operate(line: string, files: Map<string, string>): Promise<void> {
  const [, port, entry] = /^PORT=(\d+) node dist\/(\w+)\.js$/.exec(line) ?? [];
  if (entry) await startApp(files, entry, port);
  else if (line === 'redis-server') await redis.launch();
  else if (line === 'npm run start:dev') isWatching = true;
  else if (line === 'npm run build' || line === 'npm install ioredis bullmq') {
    isWatching = false;
    await stopApps();
  } else if (line === 'node supplier.mjs') {
    supplier = spawn(process.execPath, ['supplier.mjs'], { cwd: copyOf(files), stdio: 'ignore' });
    await eventually(() => send(`http://127.0.0.1:${ports[4000]}`, 'GET', '/estimates'));
  } else throw new Error(`The test does not know the command: ${line}`);
}

async function type(command: string): Promise<string> {
  const env = { ...process.env, no_proxy: '*' };
  const { stdout } = await promisify(exec)(command.replace(UUID, jobId), { env });
  jobId ??= UUID.exec(stdout)?.[0];
  return stdout.replaceAll('\r', '');
}

/** The page leaves out some headers, and its times are only near the real ones. */
function expectAnswer(real: string, shown: string): void {
  const linesOf = (text: string) =>
    text
      .trim()
      .replace(TIMES, '$1')
      .replace(/^[\w-]+:/gm, (name) => name.toLowerCase())
      .split('\n');
  const wanted = linesOf(shown.replace(UUID, jobId));
  const isKept = (line: string) => !/^[\w-]+:/.test(line) || wanted.includes(line);
  expect(linesOf(real).filter(isKept)).toEqual(wanted);
  const [realTime, shownTime] = [real, shown].map((text) => [...text.matchAll(TIMES)].at(-1)?.[2]);
  if (!shownTime) return;
  expect(Math.abs(+realTime - +shownTime)).toBeLessThanOrEqual(Math.max(2, +shownTime / 2));
}

it('finds the steps and their answers', () => {
  const hasAnswer = ({ language }) => language === 'http' || language === 'text';
  expect(steps.map(({ blocks }) => blocks.some(hasAnswer))).toEqual(Array(7).fill(true));
});

it.each(steps)(
  '$title',
  async ({ blocks, files }) => {
    if (isWatching) await stopApps();
    for (const [index, { language, code }] of blocks.entries()) {
      if (language !== 'sh') continue;
      if (!code.includes('curl')) {
        for (const line of code.trim().split('\n')) await operate(line, files);
        continue;
      }
      if (isWatching && apps.length === 0) await startApp(files);
      const next = blocks[index + 1];
      const shown = next?.language === 'http' || next?.language === 'text' ? next.code : '';
      const check = async () => expectAnswer(await type(code), shown);
      // A job is looked up until it has got that far.
      await (UUID.test(code) ? eventually(check, 20_000) : check());
    }
  },
  60_000,
);
