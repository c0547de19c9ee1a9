import { afterEach, expect } from '@jest/globals';
import { Controller, Get, Injectable, Param, Post } from '@nestjs/common';
import {
  Backpressure,
  CallSignal,
  currentJob,
  QueueRegistry,
  ResilienceEvents,
  type BackpressureOptions,
  type CurrentJob,
} from 'nestjs-breakwater';
import { bootApp, type AppSetup } from './app.js';
import { deferred, eventually } from './wait.js';

export interface Task {
  id: string;
  priority?: string;
  tenant?: string;
}

/** Work that runs until the test lets it end. */
export class Gates {
  readonly started: string[] = [];
  readonly signals = new Map<string, AbortSignal>();
  readonly jobs = new Map<string, CurrentJob>();
  private readonly gates = new Map<string, ReturnType<typeof deferred<unknown>>>();
  private allOpen = false;

  async pass(id: string, signal?: AbortSignal): Promise<unknown> {
    this.started.push(id);
    this.signals.set(id, signal);
    this.jobs.set(id, currentJob());
    try {
      return this.allOpen ? `done ${id}` : await this.gate(id).promise;
    } finally {
      this.gates.delete(id);
    }
  }

  finish(id: string, result: unknown = `done ${id}`): void {
    this.gate(id).resolve(result);
  }

  fail(id: string, error: unknown): void {
    this.gate(id).reject(error);
  }

  openAll(): void {
    this.allOpen = true;
    for (const id of this.gates.keys()) this.finish(id);
  }

  untilStarted(...ids: string[]): Promise<void> {
    return eventually(() => expect(this.started).toEqual(expect.arrayContaining(ids)));
  }

  private gate(id: string) {
    if (!this.gates.has(id)) this.gates.set(id, deferred());
    return this.gates.get(id);
  }
}

const openers = new Set<Gates>();

/** Call inside a `describe`, so that the gates open before the app is closed and drains. */
export function openGatesAfterEach(): void {
  afterEach(() => {
    for (const gates of openers) gates.openAll();
    openers.clear();
  });
}

export function newGates(): Gates {
  const gates = new Gates();
  openers.add(gates);
  return gates;
}

/** Resolves with the result, or with the code or message of the error. */
export function outcomeOf(call: Promise<unknown>): Promise<unknown> {
  return call.catch((error) => error.code ?? error.message);
}

/** An app with one gated service method behind the queue `work`, and routes that lead to it. */
export async function bootQueueApp(options: BackpressureOptions, setup: AppSetup = {}) {
  const gates = newGates();

  @Injectable()
  class Worker {
    @Backpressure({ name: 'work', ...options })
    async work(task: Task, @CallSignal() signal?: AbortSignal): Promise<any> {
      return gates.pass(task.id, signal);
    }
  }

  @Controller('work')
  class WorkController {
    constructor(
      private readonly worker: Worker,
      private readonly queues: QueueRegistry,
    ) {}

    @Post(':id')
    work(@Param('id') id: string) {
      return this.worker.work({ id });
    }

    @Get(':jobId')
    job(@Param('jobId') jobId: string) {
      return this.queues.get('work').job(jobId);
    }
  }

  const app = await bootApp({ ...setup, controllers: [WorkController], providers: [Worker] });
  const worker = app.get(Worker);
  const queue = app.get(QueueRegistry).get('work');
  const refusals: string[] = [];
  app
    .get(ResilienceEvents)
    .ofType('refusal')
    .subscribe(({ code }) => refusals.push(code));

  const untilStats = (expected: Record<string, unknown>) =>
    eventually(async () => expect(await queue.stats()).toMatchObject(expected));
  return {
    ...app,
    gates,
    worker,
    queue,
    refusals,
    untilStats,
    call: (id: string, signal?: AbortSignal) => outcomeOf(worker.work({ id }, signal)),
    enqueue: async (id: string, rest = {}) => (await queue.enqueue({ id, ...rest })).jobId,
    untilJob: (jobId: string, expected: Record<string, unknown>) =>
      eventually(async () => expect(await queue.job(jobId)).toMatchObject(expected)),
    /** Takes the one slot with a job called `first`. */
    async occupy() {
      await queue.enqueue({ id: 'first' });
      await gates.untilStarted('first');
    },
  };
}
