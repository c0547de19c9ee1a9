import { describe, expect, it } from '@jest/globals';
import { Body, Controller, Post, Req } from '@nestjs/common';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { RawClient } from '../../support/raw-client.js';
import { eventually } from '../../support/wait.js';

describe.each(ADAPTERS)('on %s', (adapter) => {
  async function boot(http, appOptions = {}) {
    const bodies = [];
    @Controller()
    class Uploads {
      @Post()
      upload(@Body() body: unknown, @Req() request) {
        bodies.push(body);
        return { rawBytes: request.rawBody?.length };
      }
    }
    const app = await bootApp({
      adapter,
      controllers: [Uploads],
      resilience: { http },
      appOptions,
    });
    return { app, bodies };
  }

  it('takes a body of exactly the limit, even above the default, and not a byte more', async () => {
    const { app } = await boot({ bodyLimit: ' 2 MB' }, { rawBody: true });
    const ofBytes = (bytes) => ({ json: ['x'.repeat(bytes - 4)] });
    const limit = 2 * 1024 * 1024;
    expect((await app.request('POST', '/', ofBytes(limit))).body).toEqual({ rawBytes: limit });

    const client = await RawClient.connect(app.url);
    client.sendHead('POST /', { 'content-length': limit + 1 });
    expect(await client.answer()).toMatch(/^HTTP\/1.1 413[^]*payload_too_large/);
    await client.closed;
  });

  it('answers 413 to an endless chunked body and stops reading it', async () => {
    const { app, bodies } = await boot({ bodyLimit: '100kb' });
    const client = await RawClient.connect(app.url, true);
    client.sendHead('POST /', { 'transfer-encoding': 'chunked' });
    expect(await client.sendChunksUntilClosed()).toBeLessThan(RawClient.MOST_BYTES);
    expect(await client.answer()).toMatch(/^HTTP\/1.1 413/);
    expect((await app.request('POST', '/', { json: { next: 1 } })).status).toBe(201);
    expect(bodies).toEqual([{ next: 1 }]);
  });

  it.each([
    [10, 201],
    [9, 413],
  ])('counts a chunked body of 10 bytes against a limit of %d', async (bodyLimit, status) => {
    const { app, bodies } = await boot({ bodyLimit });
    const client = await RawClient.connect(app.url);
    client.sendHead('POST /', { 'transfer-encoding': 'chunked' });
    client.send('5\r\n["abc\r\n5\r\ndef"]\r\n0\r\n\r\n');
    expect(await client.answer()).toMatch(`HTTP/1.1 ${status}`);
    expect(bodies).toEqual(status === 201 ? [['abcdef']] : []);
    client.close();
  });

  it('cuts off slow headers', async () => {
    const { app } = await boot({ headersTimeout: '200ms' });
    const client = await RawClient.connect(app.url);
    client.send('POST / HTTP/1.1\r\nhost: loc');
    expect(await client.answer()).toMatch(/^HTTP\/1.1 408/);
    await client.closed;
  });

  it('cuts off a slow body', async () => {
    const { app, bodies } = await boot({ requestTimeout: '200ms' });
    const client = await RawClient.connect(app.url);
    client.sendHead('POST /', { 'content-length': 100 });
    client.send('{');
    expect(await client.answer()).toMatch(/^HTTP\/1.1 408/);
    await client.closed;
    expect(bodies).toEqual([]);
  });

  it('closes an idle connection', async () => {
    const { app } = await boot({ keepAliveTimeout: '1s' });
    const client = await RawClient.connect(app.url);
    client.sendHead('GET /');
    expect(await client.answer()).toMatch(/keep-alive: timeout=1\r/i);
    await client.closed;
  });

  it('caps connections', async () => {
    const { app } = await boot({ maxConnections: '2' });
    const held = [await RawClient.connect(app.url), await RawClient.connect(app.url)];
    await expect(app.request('POST', '/', { json: {} })).rejects.toThrow(/hang up|ECONNRESET/);
    for (const client of held) client.close();
    await eventually(async () =>
      expect((await app.request('POST', '/', { json: {} })).status).toBe(201),
    );
  });
});
