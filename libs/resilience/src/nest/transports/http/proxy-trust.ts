import proxyAddr from 'proxy-addr';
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
