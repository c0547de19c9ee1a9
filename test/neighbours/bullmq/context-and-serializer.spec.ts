import { describe, expect, it } from '@jest/globals';
import {
  ClassSerializerInterceptor,
  Controller,
  Get,
  Inject,
  Post,
  UseInterceptors,
} from '@nestjs/common';
import { Exclude } from 'class-transformer';
import { Backpressure, QueueRegistry } from 'nestjs-breakwater';
import { ClsModule, ClsService, ClsServiceManager } from 'nestjs-cls';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { untilJob, useJobsRedis } from '../../support/durable-rig.js';

const rig = useJobsRedis();

describe.each(ADAPTERS)('a durable route on %s', (adapter) => {
  it('gives and stores no field that class-transformer hides', async () => {
    class User {
      name = 'Ann';
      @Exclude() passwordHash = 'the-hash';
    }

    @Controller()
    @UseInterceptors(ClassSerializerInterceptor)
    class Users {
      @Get('users')
      @Backpressure({ name: 'jobs', durable: true })
      async list() {
        return { page: [new User()] };
      }
    }
    const { request, get } = await bootApp({
      adapter,
      resilience: rig.resilience,
      controllers: [Users],
    });
    const shown = { page: [{ name: 'Ann' }] };
    expect((await request('GET', '/users')).body).toEqual(shown);

    const queue = get(QueueRegistry).get('jobs');
    const job = await queue.enqueue();
    await untilJob(queue, job, { state: 'completed' });
    expect((await queue.job(job.jobId)).result).toEqual(shown);
    const tools = rig.bullmq();
    const events = await rig.server.client.xrange(tools.keys.events, '-', '+');
    const stored = JSON.stringify([await tools.getCompleted(), events]);
    expect(stored).toContain('Ann');
    expect(stored).not.toContain('the-hash');
  });

  it('lets a job read a hidden field of its argument, but not return it', async () => {
    class User {
      name = 'Ann';
      @Exclude() passwordHash = 'the-hash';
    }
    class Users {
      @Backpressure({ name: 'jobs', durable: true })
      async audit(user: User) {
        return { user, hashLength: user.passwordHash.length };
      }
    }
    const app = await bootApp({ adapter, resilience: rig.resilience, providers: [Users] });
    const user = new User();
    expect(await app.get(Users).audit(user)).toEqual({ user: { name: 'Ann' }, hashLength: 8 });
    expect(user.passwordHash).toBe('the-hash');
  });

  it("runs in its own request's nestjs-cls context, on another instance", async () => {
    const boot = (worker: boolean) => {
      @Controller()
      class Reports {
        constructor(@Inject(ClsService) private readonly cls: ClsService) {}

        @Post('reports')
        @Backpressure({ name: 'jobs', durable: true, worker })
        async build() {
          return { tenant: this.cls.get('tenant'), worker };
        }
      }
      const cls = ClsServiceManager.getClsService();
      const jobContext = {
        capture: () => ({ tenant: cls.get('tenant') }),
        restore: (store, run) => cls.runWith(store, run),
      };
      const setup = (store, request) => store.set('tenant', request.headers['x-tenant']);
      return bootApp({
        adapter,
        resilience: { ...rig.resilience, jobContext },
        imports: [ClsModule.forRoot({ middleware: { mount: true, setup } })],
        controllers: [Reports],
      });
    };
    await boot(true);
    const { request } = await boot(false);
    const tenants = ['acme', 'globex', 'initech'];
    const answers = await Promise.all(
      tenants.map((tenant) => request('POST', '/reports', { headers: { 'x-tenant': tenant } })),
    );
    expect(answers.map(({ body }) => body)).toEqual(
      tenants.map((tenant) => ({ tenant, worker: true })),
    );
  });
});
