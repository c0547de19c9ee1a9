import slotOf from 'cluster-key-slot';
import type { Redis, RedisOptions } from 'ioredis';
import type { Clock } from '../core/clock.js';
import {
  copyClient,
  copyOfAnyNode,
  isCluster,
  shardedTemplateOf,
  type RedisClient,
} from './redis-clients.js';
import { RedisLink, type LinkListener } from './redis-link.js';
import type { RedisRefusals } from './redis-refusals.js';
import { ReplicatedWriter } from './replicated-writer.js';

/** A plain address may lead to a Cluster, which only its first answer shows. */
export type Layout = 'unknown' | 'changing' | 'single' | 'cluster';

export interface TopologyHost extends LinkListener {
  readonly prefix: string;
  readonly timeoutMs: number;
  /** Names the option in errors. */
  readonly place: string;
  readonly clock: Clock;
  readonly refusals: RedisRefusals;
  nodeLost(): void;
  /** Called for each client but the link's, which the link watches. */
  watch(client: RedisClient): void;
}

/** A command whose reply is lost may have run, so it fails instead of being sent again. */
const AT_MOST_ONCE = { autoResendUnfulfilledCommands: false, maxRetriesPerRequest: 0 };

const CLUSTER_REPLY = /\b(CROSSSLOT|MOVED|CLUSTERDOWN)\b/;

/** Finds out whether an address is one server or a Cluster, and opens the library's clients of it. */
export class RedisTopology {
  layout: Layout;
  link: RedisLink | undefined;
  writer: ReplicatedWriter | undefined;
  /** Where new clients get their address. They get their credentials from `owner`. */
  private template: RedisClient;
  private readonly probeKeys: [string, string];
  private isClosed = false;

  constructor(
    private readonly owner: RedisClient,
    private readonly host: TopologyHost,
  ) {
    this.template = owner;
    this.layout = isCluster(owner) ? 'cluster' : 'unknown';
    this.probeKeys = [`${host.prefix}:probe`, `${host.prefix}:probe2`];
  }

  /** The host hears `up` only once the layout is known. */
  openLink(): void {
    const { host, probeKeys } = this;
    const client = copyClient(this.template, AT_MOST_ONCE, this.owner);
    const keys: [string, ...string[]] = this.layout === 'unknown' ? probeKeys : [probeKeys[0]];
    const link: RedisLink = new RedisLink(client, keys, host.timeoutMs, {
      down: (reason) => {
        if (this.layout === 'unknown' && CLUSTER_REPLY.test(reason)) void this.moveToCluster(link);
        else if (this.layout !== 'changing') host.down(reason);
      },
      up: () => {
        if (this.layout === 'unknown') this.layout = 'single';
        if (this.layout !== 'changing') host.up();
      },
    });
    client.on('-node', () => {
      host.nodeLost();
    });
    this.link = link;
    this.writer = new ReplicatedWriter(link, host.clock, host.refusals, () =>
      this.openClient(AT_MOST_ONCE),
    );
  }

  openClient(overrides: RedisOptions): RedisClient {
    const client = copyClient(this.template, overrides, this.owner);
    this.host.watch(client);
    return client;
  }

  /** Gives nothing while the link is to a Cluster that knows no node. */
  readonly openSubscriber = (): RedisClient | undefined => {
    const overrides = { autoResubscribe: false };
    const first = this.link?.client;
    if (!first || !isCluster(first)) return this.openClient(overrides);
    const client = copyOfAnyNode(first, overrides, this.owner);
    if (client) this.host.watch(client);
    return client;
  };

  close(): void {
    this.isClosed = true;
    this.link?.close();
    this.writer?.disconnect();
  }

  private async moveToCluster(link: RedisLink): Promise<void> {
    this.layout = 'changing';
    try {
      this.template = await shardedTemplateOf(this.owner as Redis, link.client, this.host.place);
      if (this.isClosed) return;
      // Under a `keyPrefix` with a hash tag all keys share one slot, whichever node was reached.
      const [key, otherKey] = this.probeKeys;
      this.layout = slotOf(key) === slotOf(otherKey) ? 'single' : 'cluster';
      link.close();
      this.openLink();
    } catch (error) {
      this.layout = 'unknown';
      this.host.down((error as Error).message);
    }
  }
}
