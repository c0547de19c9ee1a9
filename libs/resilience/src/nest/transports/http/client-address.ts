import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { Logger } from '@nestjs/common';
import ipaddr from 'ipaddr.js';
import proxyAddr from 'proxy-addr';
import type { Clock } from '../../../core/clock.js';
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

const FORWARDED_FOR = 'x-forwarded-for';
/** Each proxy adds an entry to these. Any other header is set whole, by the outermost proxy. */
const HOP_BY_HOP = [FORWARDED_FOR, 'forwarded'];
const WARN_EVERY_MS = 60_000;

/** Whether any rule has the address as its key, or only falls back on it. */
export type AddressUse = 'key' | 'fallback' | 'none';

/** Finds the client behind the proxies that the app trusts. */
export class ClientAddress {
  private readonly clientIpHeader: string | undefined;
  private trust: ProxyTrust | undefined;
  private quietUntil = -Infinity;

  constructor(
    settings: { readonly trustProxy?: unknown; readonly clientIpHeader?: string | undefined },
    private readonly clock: Clock,
    /** Hears of each address that has spoken for a client. */
    private readonly onProxy: (address: string) => void,
  ) {
    this.clientIpHeader = settings.clientIpHeader;
    this.trust = readProxyTrust(settings.trustProxy);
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
    const { trust, clientIpHeader } = this;
    if (!trust?.(peer ?? '', 0)) return peer;
    const stated = clientIpHeader && this.follow(peer, clientIpHeader, headers);
    return (stated || this.follow(peer, FORWARDED_FOR, headers)) ?? peer;
  }

  /** The client's address, unless that is a proxy's, which may be passing anyone on. */
  caller(peer: string | undefined, headers: IncomingHttpHeaders): string | undefined {
    const address = this.of(peer, headers);
    const hop = address === peer ? 0 : FURTHER_THAN_ANY_PROXY;
    return address === undefined || this.trust?.(address, hop) ? undefined : address;
  }

  /** Only the right-hand entries were written by our proxies, so the walk starts there. */
  private follow(
    peer: string | undefined,
    header: string,
    headers: IncomingHttpHeaders,
  ): string | undefined {
    const text = String(headers[header] ?? '');
    if (text === '') return undefined;
    let client: string | undefined;
    for (const [hop, entry] of text.split(',').reverse().entries()) {
      const address = readEntry(header, entry.trim());
      if (address === undefined) {
        this.warnOfUnreadable(header, entry.trim());
        break;
      }
      const proxy = client ?? peer;
      if (proxy) this.onProxy(proxy);
      client = address;
      if (!HOP_BY_HOP.includes(header) || !this.trust?.(address, hop + 1)) break;
    }
    return client;
  }

  /** It shows only the entry's form, since a header that was named by mistake may hold a secret. */
  private warnOfUnreadable(header: string, entry: string): void {
    if (this.clock.now() < this.quietUntil) return;
    this.quietUntil = this.clock.now() + WARN_EVERY_MS;
    const form = entry
      .slice(0, LONGEST_ADDRESS)
      .replace(/\d/g, '0')
      .replace(/[^ -@[\]_]/g, 'x');
    new Logger('Resilience').warn(
      `A trusted proxy sent ${header} in the form '${form}', which is not an address. ` +
        "Its clients may be sharing that proxy's quota: check trustProxy and clientIpHeader",
    );
  }
}

/** RFC 7239: `for=192.0.2.1;proto=https` or `for="[2001:db8::1]:4711"`. */
const FORWARDED_CLIENT = /(?:^|;)\s*for="?([^";]*)/i;
const BRACKETED = /^\[(.*)\](?::[\w.-]+)?$/;
const PORT = /:\d{1,5}$/;
const LONGEST_ADDRESS = 80;

function readEntry(header: string, entry: string): string | undefined {
  if (header === 'forwarded') return readAddress(FORWARDED_CLIENT.exec(entry)?.[1] ?? '');
  // CloudFront always adds a port, with no brackets, so `2001:db8::1:443` is not what it seems.
  return readAddress(header === 'cloudfront-viewer-address' ? entry.replace(PORT, '') : entry);
}

/** Some proxies add a port, which would give each connection a quota of its own. */
function readAddress(text: string): string | undefined {
  if (text.length > LONGEST_ADDRESS) return undefined;
  if (isIP(text)) return text;
  const bare = BRACKETED.exec(text)?.[1] ?? text.replace(PORT, '');
  // The parser also takes a lone number, which no proxy writes.
  const isAddress = /[.:]/.test(bare) && ipaddr.isValid(bare);
  return isAddress ? ipaddr.parse(bare).toString() : undefined;
}
