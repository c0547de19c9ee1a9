import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import { ResilienceConfigError } from '../../../core/config-error.js';
import {
  readProxyTrust,
  TRUST_NO_PROXY,
  TRUSTS_EVERY_HOP,
  trustsEveryHop,
  type ProxyTrust,
} from './proxy-trust.js';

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
