import type { Redis, RedisOptions } from 'ioredis';
import {
  copyClient,
  copyOfAnyNode,
  isCluster,
  shardedTemplateOf,
  type RedisClient,
} from './redis-clients.js';

/** Opens the library's clients of one Redis, with the present credentials of `owner`. */
export class ClientSource {
  /** Where new clients get their address. */
  private template: RedisClient;

  constructor(
    private readonly owner: RedisClient,
    /** Called for each client but the first, whose link watches it. */
    private readonly watch: (client: RedisClient) => void,
  ) {
    this.template = owner;
  }

  openFirst(overrides: RedisOptions): RedisClient {
    return copyClient(this.template, overrides, this.owner);
  }

  openFurther(overrides: RedisOptions): RedisClient {
    const client = this.openFirst(overrides);
    this.watch(client);
    return client;
  }

  /** Gives nothing while `first` is a Cluster that knows no node. */
  openSubscriber(first: RedisClient): RedisClient | undefined {
    const overrides = { autoResubscribe: false };
    if (!isCluster(first)) return this.openFurther(overrides);
    const client = copyOfAnyNode(first, overrides, this.owner);
    if (client) this.watch(client);
    return client;
  }

  /** For a plain address whose server turned out to have slots. */
  async followSlots(first: RedisClient, place: string): Promise<void> {
    this.template = await shardedTemplateOf(this.owner as Redis, first, place);
  }
}
