import { Call } from '../core/calls/call.js';
import { detached } from '../core/calls/context.js';
import { Timeout } from '../core/calls/timeout.js';
import { ResilienceConfigError } from '../core/config-error.js';
import type { Environment } from '../core/environment.js';
import { CallTimeoutError } from '../core/errors.js';
import type { PolicyIdentity } from '../core/policy.js';
import { Replica } from './replica.js';
import { UpstreamError } from './upstream.error.js';
import { BASE_URLS, readBaseUrls, type UpstreamSettings } from './upstream.options.js';

const FRESH_FOR_MS = 10_000;
const AFTER_FAILURE_MS = 1000;
const LISTING_TIMEOUT_MS = 5000;

/** An upstream's replicas. A function that lists them is asked again when a call finds the list old. */
export class ReplicaList {
  all: readonly Replica[] = [];
  private listedAt = -Infinity;
  private freshForMs = FRESH_FOR_MS;
  private listing: Promise<void> | undefined;
  private failure: unknown;

  constructor(
    private readonly identity: PolicyIdentity,
    private readonly source: UpstreamSettings['url'],
    private readonly environment: Environment,
  ) {
    if (typeof source === 'function') return;
    this.all = source.map((url) => new Replica(url, source.length > 1 ? url : undefined));
  }

  /** Gives a promise only while there is no list at all. An old one serves until the new one is here. */
  refresh(): Promise<void> | undefined {
    const { source, environment } = this;
    if (
      typeof source === 'function' &&
      environment.clock.now() >= this.listedAt + this.freshForMs
    ) {
      this.listing ??= detached(() => this.list(source));
    }
    return this.all.length > 0 ? undefined : this.firstList();
  }

  /** A replica has failed, perhaps because it is gone. */
  doubt(): void {
    this.freshForMs = AFTER_FAILURE_MS;
  }

  private async firstList(): Promise<void> {
    await this.listing;
    if (this.all.length > 0) return;
    throw new UpstreamError(this.identity.name, 'has no URL', { cause: this.failure });
  }

  private async list(source: () => unknown): Promise<void> {
    const { name, place } = this.identity;
    const { clock, events } = this.environment;
    const timedOut = () => new CallTimeoutError(name);
    const timeout = new Timeout(new Call({}, []), { clock, timedOut }, LISTING_TIMEOUT_MS);
    try {
      const urls = readBaseUrls(await timeout.run(async () => await source()));
      if (!urls) throw new ResilienceConfigError(place, `url must give ${BASE_URLS}`);
      const known = new Map(this.all.map((replica) => [replica.url, replica]));
      this.all = urls.map((url) => known.get(url) ?? new Replica(url, url));
      this.freshForMs = FRESH_FOR_MS;
    } catch (error) {
      this.failure = error;
      this.doubt();
      events.failed(name, error);
    }
    this.listedAt = clock.now();
    this.listing = undefined;
  }
}
