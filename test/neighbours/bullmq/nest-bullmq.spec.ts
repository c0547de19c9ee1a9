import { expect, it } from '@jest/globals';
import { BullModule, InjectQueue, Processor, WorkerHost } from '@nestjs/bullmq';
import { Controller, Post } from '@nestjs/common';
import * as six from 'bullmq';
import * as five from 'bullmq5';
import { limitDepth } from 'nestjs-breakwater/bullmq';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { useJobsRedis } from '../../support/durable-rig.js';
import { countStatuses } from '../../support/http-client.js';
import { eventually } from '../../support/wait.js';

const rig = useJobsRedis();
const CASES = Object.entries({ 5: five, 6: six }).flatMap(([version, bullmq]) =>
  ADAPTERS.map((adapter) => ({ version, adapter, bullmq: bullmq as typeof six })),
);

it.each(CASES)(
  "bounds @nestjs/bullmq's queue on BullMQ $version and $adapter, with no module of ours",
  async ({ adapter, bullmq }) => {
    BullModule.queueClass = bullmq.Queue;
    BullModule.workerClass = bullmq.Worker;
    const processed = [];

    @Processor('mail')
    class Mailer extends WorkerHost {
      async process({ name, data }) {
        processed.push([name, data]);
      }
    }

    @Controller()
    class Signups {
      constructor(@InjectQueue('mail') readonly mail: six.Queue) {
        limitDepth(mail, 3);
      }

      @Post('signups')
      async signUp() {
        await this.mail.add('welcome', { to: 'ann' });
      }
    }
    const connection = { host: '127.0.0.1', port: rig.server.port };
    const { request, get } = await bootApp({
      adapter,
      resilience: false,
      imports: [
        BullModule.forRoot({ connection, prefix: rig.resilience.prefix }),
        BullModule.registerQueue({ name: 'mail' }),
      ],
      controllers: [Signups],
      providers: [Mailer],
    });
    const { mail } = get(Signups);
    expect(mail).toBeInstanceOf(bullmq.Queue);
    await mail.pause();
    const answers = await Promise.all(
      Array.from({ length: 10 }, () => request('POST', '/signups')),
    );
    expect(countStatuses(answers)).toEqual({ 201: 3, 503: 7 });
    expect(answers.find(({ status }) => status === 503).body.error).toBe('queue_full');
    await mail.resume();
    await eventually(() => expect(processed).toEqual(Array(3).fill(['welcome', { to: 'ann' }])));
  },
);
