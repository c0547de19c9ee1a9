import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { ADAPTERS } from '../../support/app.js';
import { send, statusesOf } from '../../support/http-client.js';
import { RawClient } from '../../support/raw-client.js';
import { eventually } from '../../support/wait.js';

const APP = fileURLToPath(new URL('traced-app.ts', import.meta.url));
const LOADER = new URL('../../support/source-loader.js', import.meta.url).href;
const CLOUDS = ['AWS', 'AZURE', 'AZUREFUNCTION', 'DOCKER', 'GCP', 'KUBERNETES', 'PCF'];

const off = (...names: string[]) => Object.fromEntries(names.map((name) => [name, 'false']));

/** Each agent's whole environment: it reports to the sink, and contacts nothing else. */
const AGENTS = {
  newrelic: (port: number) => ({
    NEW_RELIC_NO_CONFIG_FILE: 'true',
    NEW_RELIC_APP_NAME: 'shop',
    NEW_RELIC_LICENSE_KEY: 'offline',
    NEW_RELIC_HOST: '127.0.0.1',
    NEW_RELIC_PORT: `${port}`,
    ...off(...CLOUDS.map((cloud) => `NEW_RELIC_UTILIZATION_DETECT_${cloud}`)),
    ...off('NEW_RELIC_LOG_ENABLED', 'NEW_RELIC_NATIVE_METRICS_ENABLED'),
  }),
  'dd-trace': (port: number) => ({
    DD_TRACE_AGENT_URL: `http://127.0.0.1:${port}`,
    DD_TRACE_FLUSH_INTERVAL: '50',
    DD_DOGSTATSD_HOST: '127.0.0.1',
    DD_DOGSTATSD_PORT: `${port}`,
    ...off('DD_INSTRUMENTATION_TELEMETRY_ENABLED', 'DD_REMOTE_CONFIGURATION_ENABLED'),
    ...off('DD_CRASHTRACKING_ENABLED', 'DD_RUNTIME_METRICS_ENABLED', 'DD_PROFILING_ENABLED'),
    ...off('DD_APPSEC_ENABLED', 'DD_TRACE_GIT_METADATA_ENABLED', 'DD_TRACE_STARTUP_LOGS'),
  }),
};

describe.each(Object.keys(AGENTS))('under %s', (agent) => {
  // It never answers, so it cannot send an agent elsewhere.
  const sink = createServer((socket) => socket.on('error', () => undefined).resume());
  let port: number;
  let child: ChildProcess;
  let urls: Record<string, string>;

  beforeAll(async () => {
    await once(sink.listen(0, '127.0.0.1'), 'listening');
    ({ port } = sink.address() as AddressInfo);
    const env = { AGENT: agent, SINK: `127.0.0.1:${port}`, ...AGENTS[agent](port) };
    child = fork(APP, { env, execArgv: ['--import', LOADER] });
    [urls] = await once(child, 'message');
  });

  afterAll(async () => {
    if (child.kill('SIGKILL')) await once(child, 'exit');
    sink.close();
  });

  describe.each(ADAPTERS)('on %s', (adapter) => {
    let clients = 1;
    const statuses = (count: number, path: string) =>
      statusesOf({ url: urls[adapter] }, count, 'GET', path, { from: `127.0.0.${++clients}` });

    it("holds a route's limits and the global one", async () => {
      expect(await statuses(2, '/items/1')).toEqual([200, 429]);
      expect(await statuses(2, '/mine')).toEqual([200, 429]);
      expect(await statuses(3, '/plain')).toEqual([200, 200, 429]);
    });

    it('never refuses a skipped route', async () => {
      expect(await statuses(4, '/items/free')).toEqual([200, 200, 200, 200]);
    });

    it('refuses before Nest middleware and before the body, with CORS headers', async () => {
      expect(await statuses(2, '/private')).toEqual([401, 429]);
      const client = await RawClient.connect(urls[adapter]);
      client.sendHead('POST /upload', { origin: 'https://shop.example', 'content-length': 5000 });
      expect(await client.answer()).toMatch(/^HTTP\/1.1 429[^]*access-control-allow-origin: \*/i);
      client.close();
    });

    it('is really traced, by an agent that contacts only the sink', () =>
      eventually(async () => {
        const { body } = await send(urls[adapter], 'GET', '/traced');
        expect(body).toEqual({ isTraced: true, contacted: [`127.0.0.1:${port}`] });
      }));
  });
});
