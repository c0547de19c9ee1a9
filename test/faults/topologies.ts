import assert from 'node:assert/strict';
import { RedisCluster } from '../support/redis-cluster.js';
import { RedisSentinel } from '../support/redis-sentinel.js';
import { RedisServer } from '../support/redis-server.js';
import { TcpProxy } from '../support/tcp-proxy.js';
import { ACCEPTED, AWAITED, CIRCUIT, MODULE } from './settings.js';

const PERSIST_EVERY_WRITE = ['--appendonly', 'yes', '--appendfsync', 'always'];

export interface Topology {
  /** What the apps connect to. A list stands for a Cluster's nodes. */
  target: unknown;
  /** The server that holds the queues and the circuit. */
  master: RedisServer;
  proxy?: TcpProxy;
  stop(): Promise<void>;
}

export const TOPOLOGIES = {
  async single(): Promise<Topology> {
    const master = await RedisServer.start(PERSIST_EVERY_WRITE);
    const proxy = await TcpProxy.start(master.port);
    return { target: proxy.url, master, proxy, stop: () => master.stop().then(() => proxy.stop()) };
  },

  async sentinel(): Promise<Topology> {
    const servers = await RedisSentinel.start(PERSIST_EVERY_WRITE);
    return { target: servers.options, master: servers.master, stop: () => servers.stop() };
  },

  async cluster(): Promise<Topology> {
    const cluster = await RedisCluster.start(PERSIST_EVERY_WRITE);
    const [master] = cluster.masters;
    // Any other master would answer with a redirection.
    for (const key of [ACCEPTED.name, AWAITED.name, `${MODULE.prefix}:cb:v1:${CIRCUIT.name}`]) {
      assert.equal(await master.client.exists(key), 0);
    }
    return { target: cluster.nodes, master, stop: () => cluster.stop() };
  },
};

/**
 * A slow disk can stop a Redis that syncs every write. The returned function ends the watch, and
 * gives the longest time with no answer.
 */
export function watchForStalls({ client }: RedisServer): () => number {
  let answeredAt = performance.now();
  let longestMs = 0;
  const measure = () => {
    longestMs = Math.max(longestMs, performance.now() - answeredAt);
    answeredAt = performance.now();
  };
  const timer = setInterval(() => client.ping().then(measure, () => undefined), 50).unref();
  return () => {
    clearInterval(timer);
    measure();
    return Math.round(longestMs);
  };
}
