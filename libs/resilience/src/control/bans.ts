import proxyAddr from 'proxy-addr';
import type { Clock, Timer } from '../core/clock.js';
import type { Environment, LifecycleHooks } from '../core/environment.js';
import { digestOfText } from '../policies/rate-limit/keys/client-key.js';
import { AddressRange } from './address-range.js';
import type { Change } from './change.js';
import { Changes } from './changes.js';

/** An address in each range that `trustProxy` can name with a word. */
const NAMED_PROXIES = '127.0.0.1 ::1 169.254.0.0 fe80:: 10.0.0.0 172.16.0.0 192.168.0.0 fc00::';
/** So far away that only a proxy's address, and not a number of hops, can make it trusted. */
const FAR_HOP = 16;
const PROXY_PERIOD_MS = 300_000;
const MOST_PROXIES_IN_A_PERIOD = 1000;

/** The addresses that passed on a client's request in this period or the one before. */
class RecentProxies {
  private current = new Set<string>();
  private previous = new Set<string>();
  private timer: Timer | undefined;

  constructor(private readonly clock: Clock) {}

  /** Runs for each request, so it reads no clock. */
  readonly add = (address: string): void => {
    if (this.current.has(address) || this.current.size >= MOST_PROXIES_IN_A_PERIOD) return;
    this.current.add(address);
    this.timer ??= this.clock.setTimer(this.endPeriod, PROXY_PERIOD_MS);
  };

  all(): string[] {
    return [...this.current, ...this.previous];
  }

  close(): void {
    this.timer?.cancel();
  }

  private readonly endPeriod = (): void => {
    this.previous = this.current;
    this.current = new Set();
    this.timer = this.previous.size
      ? this.clock.setTimer(this.endPeriod, PROXY_PERIOD_MS)
      : undefined;
  };
}

/** The bans in force, laid out for a look-up on every request. */
export class Bans implements LifecycleHooks {
  /** While these are false, a request needs no look-up. */
  hasAddresses = false;
  hasUsers = false;
  /** A proxy that is trusted by hop count is known only from its requests. */
  readonly proxies: RecentProxies;
  private readonly changes: Changes;
  /** By the digest of the user's id. */
  private readonly users = new Map<string, Change>();
  /** By family, by prefix length, and by network. */
  private readonly ranges = {
    4: new Map<number, Map<bigint, Change>>(),
    6: new Map<number, Map<bigint, Change>>(),
  };
  private trustSetting: unknown;

  constructor(environment: Environment) {
    this.proxies = new RecentProxies(environment.clock);
    this.changes = environment.service(Changes);
    this.changes.onChange((change, isInForce) => {
      if (change.action === 'ban' || change.action === 'unban') this.index(change, isInForce);
    });
  }

  get size(): number {
    const networks = [...this.ranges[4].values(), ...this.ranges[6].values()];
    return networks.reduce((sum, { size }) => sum + size, this.users.size);
  }

  /** The milliseconds for which this address is still banned. */
  addressMs(address: string | undefined): number {
    const client = this.hasAddresses && address ? AddressRange.ofClient(address) : undefined;
    return client ? this.msLeft(this.covering(client)) : 0;
  }

  /** The milliseconds for which this user is still banned. */
  userMs(id: string | undefined): number {
    return this.hasUsers && id ? this.msLeft(this.users.get(digestOfText(id))) : 0;
  }

  /** The longest ban that covers all of this range. */
  covering(range: AddressRange): Change | undefined {
    let longest: Change | undefined;
    for (const [bits, networks] of this.ranges[range.family]) {
      const ban = bits <= range.bits ? networks.get(range.widen(bits).network) : undefined;
      if (ban && (ban.until ?? 0) > (longest?.until ?? 0)) longest = ban;
    }
    return longest;
  }

  /** Takes `trustProxy` as the app or its adapter was given it. */
  trustProxies(setting: unknown): void {
    this.trustSetting = setting;
  }

  coversProxy(range: AddressRange): boolean {
    if (this.proxies.all().some((proxy) => range.contains(AddressRange.ofClient(proxy))))
      return true;
    const setting = this.trustSetting;
    const isList = Array.isArray(setting) || typeof setting === 'string';
    const listed = (isList ? String(setting).toLowerCase().split(',') : [])
      .map((entry) => entry.trim())
      .filter((entry) => /[.:]|loopback|local/.test(entry));
    const trust = typeof setting === 'function' ? setting : proxyAddr.compile(listed);
    // Two ranges overlap only if one holds the start of the other.
    return [...listed.map((entry) => entry.replace(/\/.*/, '')), ...NAMED_PROXIES.split(' ')]
      .filter((address) => range.contains(AddressRange.read(address)))
      .concat(range.firstAddress)
      .some((address) => (trust as (address: string, hop: number) => boolean)(address, FAR_HOP));
  }

  close(): void {
    this.proxies.close();
  }

  private msLeft(ban: Change | undefined): number {
    return ban?.until ? Math.max(0, ban.until - this.changes.now()) : 0;
  }

  private index(change: Change, isInForce: boolean): void {
    const range = AddressRange.read(change.target);
    if (range) {
      const byLength = this.ranges[range.family];
      const networks = byLength.get(range.bits) ?? new Map<bigint, Change>();
      if (isInForce) byLength.set(range.bits, networks.set(range.network, change));
      else if (networks.delete(range.network) && networks.size === 0) byLength.delete(range.bits);
    } else if (isInForce) {
      this.users.set(change.target, change);
    } else {
      this.users.delete(change.target);
    }
    this.hasAddresses = this.ranges[4].size + this.ranges[6].size > 0;
    this.hasUsers = this.users.size > 0;
  }
}
