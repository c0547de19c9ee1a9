import { once } from 'node:events';
import { connect } from 'node:http2';
import { afterEach, describe, expect, it } from '@jest/globals';
import { enableGracefulShutdown } from 'nestjs-breakwater';
import WebSocket from 'ws';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { send } from '../../support/http-client.js';
import { startFixture, type Fixture } from '../../support/process.js';
import { eventually } from '../../support/wait.js';

describe.each(ADAPTERS)('on %s', (ADAPTER) => {
  let app: Fixture;
  afterEach(() => app.stop());

  const get = (path: string) => send(app.ready.url, 'GET', path);
  async function beginSlowRequest() {
    const answer = get('/slow').catch(() => ({ status: 'cut off' }));
    await eventually(() => expect(app.output()).toContain('began request'));
    return { answer };
  }

  it('fails readiness, stops admitting, drains, and only then closes providers', async () => {
    app = await startFixture('graceful-shutdown', { ADAPTER, SHUTDOWN_DELAY: '2s' });
    const { answer } = await beginSlowRequest();
    for (const id of [1, 2]) expect((await get(`/job?id=${id}`)).status).toBe(202);

    app.child.kill('SIGTERM');
    await eventually(async () => expect((await get('/ready')).status).toBe(503));
    const quick = await fetch(`${app.ready.url}/quick`);
    expect([quick.status, quick.headers.get('connection')]).toEqual([200, 'close']);
    await eventually(async () => expect((await get('/quick')).body?.error).toBe('shutting_down'));
    expect((await get('/ready')).body.status).not.toBeUndefined();

    app.child.send('release');
    expect((await answer).status).toBe(200);
    expect(await app.exited).toEqual({ code: 0, signal: null });
    const lines = app.output().match(/^(wrote|lost|database).*/gm);
    expect(lines.pop()).toBe('database closed');
    expect(lines.sort()).toEqual(['wrote job 1', 'wrote job 2', 'wrote request']);
  });

  it('gives up on work that outlasts shutdownTimeout, and skips the delay on SIGINT', async () => {
    const env = { ADAPTER, SHUTDOWN_DELAY: '1h', SHUTDOWN_TIMEOUT: '300ms' };
    app = await startFixture('graceful-shutdown', env);
    const { answer } = await beginSlowRequest();
    await get('/job?id=1');
    app.child.kill('SIGINT');
    expect(await app.exited).toEqual({ code: 0, signal: null });
    expect((await answer).status).toBe('cut off');
    expect(app.output()).toMatch(/shutdownTimeout has passed[^]*database closed/);
  });
});

describe('whatever is open', () => {
  let app: Fixture;
  afterEach(() => app.stop());
  const start = async (env: object) => {
    app = await startFixture('graceful-shutdown', {
      SHUTDOWN_DELAY: '0s',
      SHUTDOWN_TIMEOUT: '300ms',
      ...env,
    });
    return app.ready.url;
  };
  const exitCode = async () => {
    app.child.kill('SIGTERM');
    return (await app.exited).code;
  };

  it('exits with an idle HTTP/2 session', async () => {
    const session = connect(await start({ ADAPTER: 'fastify', HTTP2: '1' })).on('error', () => {});
    await once(session.request({ ':path': '/quick' }).resume(), 'close');
    expect(await exitCode()).toBe(0);
  });

  it.each(ADAPTERS)('exits with a raw WebSocket on %s', async (ADAPTER) => {
    const socket = new WebSocket((await start({ ADAPTER })).replace('http', 'ws'));
    await once(socket, 'open');
    expect(await exitCode()).toBe(0);
  });

  it('exits, with an error, when a closing hook of the app never ends', async () => {
    await start({ STUCK_HOOK: '1' });
    expect(await exitCode()).toBe(1);
    expect(app.output()).toContain('app.close() had not finished');
  });
});

it('stops listening for signals once the app is closed', async () => {
  const listeners = process.listenerCount('SIGTERM');
  const app = await bootApp({ prepare: (nest) => enableGracefulShutdown(nest) });
  expect(process.listenerCount('SIGTERM')).toBe(listeners + 1);
  await app.close();
  expect(process.listenerCount('SIGTERM')).toBe(listeners);
});
