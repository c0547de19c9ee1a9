import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Param, Res } from '@nestjs/common';
import { CircuitBreaker, Deadline, remainingTime, ResilienceEvents } from 'nestjs-breakwater';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { sleep } from '../../support/wait.js';

describe.each(ADAPTERS)('on %s', (adapter) => {
  it("a route's deadline replaces the module's, but not a trusted caller's", async () => {
    const secondsLeft = () => ({ left: Math.ceil(remainingTime() / 1000) });
    @Controller()
    class Routes {
      @Get('usual') usual() {
        return secondsLeft();
      }
      @Get('long') @Deadline('30s') long() {
        return secondsLeft();
      }
      @Get('none') @Deadline(false) none() {
        return secondsLeft();
      }
    }
    const resilience = { deadline: '900ms', trustCallers: ['loopback'], trustProxy: false };
    const app = await bootApp({ adapter, resilience, controllers: [Routes] });
    const left = (headers = {}) =>
      Promise.all(
        ['/usual', '/long', '/none'].map(
          async (path) => (await app.request('GET', path, { headers })).body.left,
        ),
      );
    expect(await left()).toEqual([1, 30, null]);
    expect(await left({ 'breakwater-context': 'left=5000' })).toEqual([1, 5, 5]);
  });

  it('a fallback that sends nothing through @Res() gives the error, and a log line', async () => {
    @Controller()
    class Routes {
      @Get(':how')
      @CircuitBreaker({ fallback: 'spare' })
      async get(@Param('how') _how: string, @Res() _response: any) {
        throw new Error('down');
      }

      spare(how: string, response: any) {
        if (how === 'late') void sleep(50).then(() => void response.send('spare'));
      }
    }
    const app = await bootApp({ adapter, controllers: [Routes] });
    const failures = [];
    app
      .get(ResilienceEvents)
      .ofType('failure')
      .subscribe(({ source }) => failures.push(source));
    expect([(await app.request('GET', '/late')).status, failures]).toEqual([200, []]);
    expect([(await app.request('GET', '/never')).status, failures]).toEqual([500, ['Routes.get']]);
  });
});
