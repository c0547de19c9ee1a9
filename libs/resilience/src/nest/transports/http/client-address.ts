import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import proxyAddr from 'proxy-addr';
import { ResilienceConfigError } from '../../../core/config-error.js';
import { readFlag, readFunction, readWholeNumber } from '../../../core/option-schemas.js';

/** Whether the machine at `address`, `hop` steps away, tells the truth about its own client. */
export type ProxyTrust = (address: string, hop: number) => boolean;

export const TRUST_NO_PROXY: ProxyTrust = () => false;

/** Reads the forms that Express and Fastify accept too. Gives `undefined` for a bad one. */
export function readProxyTrust(setting: unknown): ProxyTrust | undefined {
  const all = setting === Infinity || readFlag(setting);
  if (all !== undefined) return all ? () => true : TRUST_NO_PROXY;
  const hops = readWholeNumber(setting, 0);
  if (hops !== undefined) return hops === 0 ? TRUST_NO_PROXY : (_address, hop) => hop < hops;
  if (typeof setting !== 'string' && !Array.isArray(setting)) return readFunction(setting);
  const ranges = String(setting).toLowerCase().split(',');
  try {
    return proxyAddr.compile(ranges.map((range) => range.trim()));
  } catch {
    return undefined;
  }
}

/** Public addresses, far apart in each family. No real set of proxies spans one of these lists. */
const STRANGERS = [
  ['11.0.0.1', '128.0.0.1', '203.0.113.1'],
  ['2001:db8::1', '3fff::1'],
];
const FURTHER_THAN_ANY_PROXY = 16;

export const TRUSTS_EVERY_HOP =
  'trusts every hop, so any client could forge its address. Give the number of proxies or their addresses';

export function trustsEveryHop(trust: ProxyTrust): boolean {
  return STRANGERS.some((family) =>
    family.every((address) => trust(address, FURTHER_THAN_ANY_PROXY)),
  );
}

const BRACKETED = /^\[(.*)\](?::\d+)?$/;
const IPV4_WITH_PORT = /^([\d.]+):\d+$/;
const LONGEST_ADDRESS = 80;

/** Whether any rule has the address as its key, or only falls back on it. */
export type AddressUse = 'key' | 'fallback' | 'none';

/** Finds the client behind the proxies that the app trusts. */
export class ClientAddress {
  private trust: ProxyTrust | undefined;

  constructor(
    trustProxy: unknown,
    private readonly clientIpHeader: string | undefined,
    /** Hears of each address that has spoken for a client. */
    private readonly onProxy: (address: string) => void,
  ) {
    this.trust = readProxyTrust(trustProxy);
  }

  /** Takes the module's setting or else the adapter's, and stops a boot that would mistake its clients. */
  adopt(trustProxy: unknown, use: AddressUse): void {
    this.trust = readProxyTrust(trustProxy);
    const fail = (cause: string): never => {
      throw new ResilienceConfigError('ResilienceModule', cause);
    };
    if (use !== 'none' && this.trust && trustsEveryHop(this.trust)) {
      fail(`the HTTP adapter ${TRUSTS_EVERY_HOP} as trustProxy`);
    }
    if (use === 'key' && !this.trust && process.env.NODE_ENV === 'production') {
      fail(
        'a rule by address needs trustProxy in production, or behind a load balancer all clients ' +
          'would share one quota. Give the number of proxies, or false if clients connect directly',
      );
    }
    if (this.clientIpHeader && (this.trust ?? TRUST_NO_PROXY) === TRUST_NO_PROXY) {
      fail('clientIpHeader is believed only from a trusted proxy, so it needs trustProxy');
    }
  }

  of(peer: string | undefined, headers: IncomingHttpHeaders): string | undefined {
    const { trust } = this;
    if (!trust?.(peer ?? '', 0)) return peer;
    const stated = this.clientIpHeader && lastEntry(headers[this.clientIpHeader]);
    if (stated && peer) this.onProxy(peer);
    if (stated) return stated;

    // Only the right-hand entries were written by our proxies, so the walk starts there.
    const entries = String(headers['x-forwarded-for'] ?? '').split(',');
    let address = peer;
    for (let hop = 1; hop <= entries.length; hop++) {
      const forwarded = readAddress(entries[entries.length - hop] ?? '');
      if (forwarded === undefined) break;
      if (address) this.onProxy(address);
      address = forwarded;
      if (!trust(address, hop)) break;
    }
    return address;
  }
}

function lastEntry(header: string | string[] | undefined): string | undefined {
  const text = String(header ?? '');
  return readAddress(text.slice(text.lastIndexOf(',') + 1));
}

/** Some proxies add a port, which would give each connection a quota of its own. */
function readAddress(entry: string): string | undefined {
  const text = entry.trim();
  if (text.length > LONGEST_ADDRESS) return undefined;
  if (isIP(text)) return text;
  const bare = (BRACKETED.exec(text) ?? IPV4_WITH_PORT.exec(text))?.[1] ?? text;
  return ipaddr.isValid(bare) ? ipaddr.parse(bare).toString() : undefined;
}
