// A file of its own, since class-transformer must not have been loaded by an earlier app.
import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Exclude } from 'class-transformer';
import { Backpressure, QueueRegistry } from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { untilJob, useJobsRedis } from '../../support/durable-rig.js';

const rig = useJobsRedis();

class User {
  name = 'Ann';
  @Exclude() passwordHash = 'secret';
}

@Injectable()
class Users {
  @Backpressure({ name: 'users', durable: true, respond: 'accepted' })
  async greet(user: User): Promise<any> {
    return user;
  }
}

it("keeps an argument's hidden fields out of a job that a factory adds during the boot", async () => {
  const seed = { provide: 'seed', inject: [Users], useFactory: (users) => users.greet(new User()) };
  const app = await bootApp({ providers: [Users, seed], resilience: rig.resilience });
  const queue = app.get(QueueRegistry).get('users');
  await untilJob(queue, app.get('seed'), { state: 'completed' });
  expect((await queue.job(app.get('seed').jobId)).result).toEqual({ name: 'Ann' });
});
