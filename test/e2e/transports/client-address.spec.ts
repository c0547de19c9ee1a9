import { afterEach, describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { RateLimit } from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { routeWith } from '../../support/route-with.js';

afterEach(() => {
  process.env.NODE_ENV = 'test';
});

describe.each(ADAPTERS)('on %s', (adapter) => {
  function boot(resilience, adapterTrust?, rule = {}) {
    const isExpress = adapter === 'express';
    return bootApp({
      adapter,
      resilience,
      controllers: [routeWith(RateLimit({ limit: 1, window: '1m', ...rule }))],
      adapterOptions: isExpress ? undefined : { trustProxy: adapterTrust },
      prepare: (app: any) =>
        isExpress && adapterTrust !== undefined && app.set('trust proxy', adapterTrust),
    });
  }

  /** How many different clients the app takes these values of a header for. */
  async function clients(app, values: string[], header = 'x-forwarded-for', from?: string) {
    let admitted = 0;
    for (const value of values) {
      const { status } = await app.request('GET', '/', { headers: { [header]: value }, from });
      expect([200, 429]).toContain(status);
      if (status === 200) admitted++;
    }
    return admitted;
  }

  it.each([undefined, false, 'false', 0])(
    'ignores forwarding with trustProxy %p',
    async (trust) => {
      expect(await clients(await boot({ trustProxy: trust }), ['192.0.2.1', '192.0.2.2'])).toBe(1);
    },
  );

  it.each([
    [{ trustProxy: 1 }, undefined],
    [{ trustProxy: ' 1 ' }, undefined],
    [{ trustProxy: 'Loopback, 10.0.0.0/8' }, undefined],
    [{ trustProxy: ['127.0.0.1'] }, true],
    [{}, 1],
    [{}, '127.0.0.0/8'],
  ])(
    "believes only the proxy's own entry, given %j and adapter %p",
    async (options, adapterTrust) => {
      const app = await boot(options, adapterTrust);
      expect(await clients(app, ['192.0.2.1, 192.0.2.9', '192.0.2.2,192.0.2.9'])).toBe(1);
      expect(await clients(app, ['192.0.2.7', '192.0.2.8'])).toBe(2);
    },
  );

  it('walks past every trusted proxy, with ports or without', async () => {
    const app = await boot({ trustProxy: ['loopback', '10.0.0.0/8'] });
    expect(await clients(app, ['192.0.2.1, 10.0.0.1:80', '192.0.2.1, 10.0.0.2, 10.0.0.3'])).toBe(1);
    expect(await clients(app, ['192.0.2.2, 10.0.0.1:80'])).toBe(1);
  });

  it('takes every spelling of an address, and a whole IPv6 /64, for one client', async () => {
    const app = await boot({ trustProxy: 1 });
    const v4 = ['192.0.2.1', '192.0.2.1:5', '::ffff:192.0.2.1', '::FFFF:C000:201', '0xc0.0.2.1'];
    const v6 = ['2001:db8::1', '2001:0DB8:0:0:f::2', '[2001:db8::3]:443', '2001:db8::4%eth0'];
    expect(await clients(app, v4)).toBe(1);
    expect(await clients(app, v6)).toBe(1);
    expect(await clients(app, ['2001:db8:0:1::1', '::ffff:192.0.2.2'])).toBe(2);
  });

  it('gives no quota of its own to anything that is not an address', async () => {
    const junk = fc
      .stringMatching(/^[ -~]{0,30}[g-w"<{][!-+]{0,5}$/)
      .filter((text) => !text.includes('%'));
    const values = [...fc.sample(junk, { seed: 3, numRuns: 100 }), 'unknown', '9'.repeat(5000), ''];
    expect(await clients(await boot({ trustProxy: 1 }), values)).toBe(1);
  });

  it('believes clientIpHeader from a trusted proxy alone', async () => {
    const app = await boot({ trustProxy: '127.0.0.1', clientIpHeader: 'CF-Connecting-IP' });
    const two = ['192.0.2.1', '192.0.2.2'];
    expect(await clients(app, two, 'cf-connecting-ip', '127.0.0.2')).toBe(1);
    expect(await clients(app, two, 'cf-connecting-ip')).toBe(2);
    await expect(boot({ clientIpHeader: 'CF-Connecting-IP' })).rejects.toThrow('needs trustProxy');
  });

  // Each row has the forms of one client, and then another client.
  it.each([
    ['CloudFront-Viewer-Address', ['192.0.2.1:46532', '192.0.2.1:443'], '192.0.2.2:46532'],
    [
      'CloudFront-Viewer-Address',
      ['2001:db8:0:0:a:b:c:d:46532', '2001:db8::1:46532', '2001:db8::a:b:c:d:443'],
      '2001:db8:0:1::1:46532',
    ],
    [
      'Forwarded',
      ['for=192.0.2.1', 'proto=https; For="192.0.2.1:80";by=10.0.0.1', 'for=",, for=192.0.2.1'],
      'for=192.0.2.1, for=192.0.2.2',
    ],
    [
      'Forwarded',
      ['for="[2001:db8::1]:4711"', 'for="[2001:db8::2]:_hidden", for=10.0.0.1'],
      'for="[2001:db8:0:1::1]"',
    ],
    ['X-Forwarded-For', ['192.0.2.1,10.0.0.1', '192.0.2.1,10.0.0.2'], '192.0.2.2,10.0.0.1'],
    ['X-Client-IP', ['::ffff:192.0.2.1:50123', '192.0.2.1:50123'], '::ffff:192.0.2.2:50123'],
    ['True-Client-IP', ['2001:db8::1', '[2001:db8::2]:443'], '2001:db8:0:1::1'],
  ])('reads %s in the forms %j', async (clientIpHeader, forms, another) => {
    const app = await boot({ trustProxy: ['loopback', '10.0.0.0/8'], clientIpHeader });
    expect((await app.request('GET', '/')).status).toBe(200);
    expect(await clients(app, forms, clientIpHeader)).toBe(1);
    expect(await clients(app, [another], clientIpHeader)).toBe(1);
  });

  it('logs a form that it cannot read once a minute, without its content', async () => {
    const clock = new ManualClock();
    const warnings = [];
    const warn = (entry) => typeof entry === 'string' && warnings.push(entry);
    const app = await bootApp({
      adapter,
      resilience: { trustProxy: '127.0.0.1', clientIpHeader: 'X-Client' },
      controllers: [routeWith(RateLimit({ limit: 1, window: '1h' }))],
      imports: [ResilienceTestingModule.forRoot({ clock })],
      appOptions: { logger: { warn, log() {}, error() {} } },
    });
    await clients(app, ['stranger'], 'x-client', '127.0.0.2');
    expect(await clients(app, ['ip=192.0.2.1', 'ip=192.0.2.2', '12345'], 'x-client')).toBe(1);
    expect(warnings).toEqual([expect.stringContaining("x-client in the form 'xx=000.0.0.0'")]);
    await clock.advance('1m');
    await clients(app, ['unknown']);
    expect(warnings.slice(1)).toEqual([expect.stringContaining('x-forwarded-for in the form')]);
  });

  it.each([true, 'TRUE', Infinity, 1000, '0.0.0.0/1,128.0.0.0/1', '::/1'])(
    'does not boot when trustProxy %p trusts every hop',
    async (trustProxy) => {
      await expect(boot({ trustProxy })).rejects.toThrow('trustProxy trusts every hop');
    },
  );

  it('does not boot when the adapter trusts every hop', async () => {
    await expect(boot({}, true)).rejects.toThrow('adapter trusts every hop');
  });

  it('needs a choice of proxies in production, but only for a rule by address', async () => {
    process.env.NODE_ENV = 'production';
    await expect(boot({})).rejects.toThrow('needs trustProxy in production');
    await boot({ trustProxy: false });
    await boot({}, false);
    await boot({}, 'loopback');
    await boot({}, undefined, { key: 'global' });
  });
});
