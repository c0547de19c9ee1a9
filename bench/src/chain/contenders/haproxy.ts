import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect, createServer, type AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { PATIENCE_MS } from '../shape.js';
import type { Place } from './contender.js';
import { FAILURES_TO_OPEN, PROBE_AFTER_MS, RETRIES, TIMEOUT_MS } from './peers.js';

export const hasHaproxy = (): boolean => spawnSync('haproxy', ['-v']).status === 0;

/**
 * In front of inventory it knows each replica's capacity, keeps one queue for all of them with
 * checkouts first, retries on another replica, and leaves out one that keeps failing.
 */
function configuration(port: number, { role, shape, next }: Place): string {
  const servers = next.map((url, index) => `server replica${index} ${new URL(url).host}`);
  const beforeInventory = `
    balance leastconn
    timeout queue 100
    timeout server ${TIMEOUT_MS}
    retries ${RETRIES}
    retry-on all-retryable-errors
    option redispatch 1
    http-request set-priority-class int(-1) if { urlp(for) -m str checkout }
    default-server maxconn ${shape.concurrency} check inter ${PROBE_AFTER_MS} rise 1 observe layer7 error-limit ${FAILURES_TO_OPEN} on-error mark-down`;
  return `
    global
    nbthread 1
    maxconn 2000
    listen next
    bind 127.0.0.1:${port}
    mode http
    option abortonclose
    http-reuse always
    timeout client 1m
    timeout connect ${TIMEOUT_MS}
    ${role === 'orders' ? beforeInventory : `timeout server ${PATIENCE_MS}`}
    ${servers.join('\n')}\n`;
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

async function accepts(port: number): Promise<boolean> {
  const socket = connect(port, '127.0.0.1');
  return once(socket, 'connect').then(
    () => socket.destroy().destroyed,
    () => false,
  );
}

export interface Proxy {
  url: string;
  stop(): void;
}

/** Starts HAProxy on loopback, between the service at `place` and the next. */
export async function startHaproxy(place: Place): Promise<Proxy> {
  const port = await freePort();
  const folder = mkdtempSync(join(tmpdir(), 'haproxy-'));
  const file = join(folder, 'haproxy.cfg');
  writeFileSync(file, configuration(port, place));
  const child = spawn('haproxy', ['-q', '-db', '-f', file], { stdio: 'ignore' });
  const stop = (): void => {
    child.kill('SIGKILL');
    process.off('exit', stop);
  };
  process.on('exit', stop);
  while (!(await accepts(port))) {
    if (child.exitCode !== null) throw new Error(`HAProxy did not start with ${file}.`);
    await sleep(20);
  }
  rmSync(folder, { recursive: true });
  return { url: `http://127.0.0.1:${port}`, stop };
}
