import { isIPv4, isIPv6 } from 'node:net';
import ipaddr from 'ipaddr.js';
import { digest } from '../../../core/digest.js';

// A key's first character says what it is, so keys of different kinds never meet:
// a digit starts an IPv4 address, `/` an IPv6 network, and `*` is the one global key.
// Anything else is a value, behind `=` if it would otherwise start like one of those.

export const GLOBAL_KEY = '*';

const NINE = 57;
const EQUALS = 61;
const LOWER_F = 102;
const MAPPED = '::ffff:';
/** `isIPv4MappedAddress` tries every special range, which costs most of a second parse. */
const IPV4_MAPPED = ipaddr.IPv6.parseCIDR('::ffff:0:0/96');
const NAT64 = ipaddr.IPv6.parseCIDR('64:ff9b::/96');

/** Text that is meant as an address. A bare number is valid IPv4, but is far likelier an id. */
const ADDRESS_SHAPE = /^(?:(?:\d\w*\.){3}\d\w*$|[\da-f]{0,4}:[\da-f]{0,4}:)/i;

/** The /64 of a public IPv6 address, when it is written just as its key would be. */
const PLAIN_NETWORK = /^[23][\da-f]{3}(?::(?:0|[1-9a-f][\da-f]*)){3}(?=:)/;

export function keyOfValue(value: string): string {
  return value.charCodeAt(0) > EQUALS ? value : `=${value}`;
}

/** One key for every spelling of an address, and for a whole IPv6 /64. */
export function keyOfAddress(text: string): string {
  return isIPv4(text) ? text : keyOfOtherAddress(text);
}

/** For a text given by hand to a policy by address, which may be any id. */
export function keyOfAddressOrValue(text: string): string {
  // No address starts with a letter past `f`.
  if (text.charCodeAt(0) > LOWER_F) return keyOfValue(text);
  if (isIPv4(text)) return text;
  return ADDRESS_SHAPE.test(text.trim()) ? keyOfOtherAddress(text) : keyOfValue(text);
}

/** Parsing costs as much as ten decisions, so the spellings that sockets give are spared it. */
function keyOfOtherAddress(text: string): string {
  const unmapped = text.startsWith(MAPPED) && text.slice(MAPPED.length);
  if (unmapped && isIPv4(unmapped)) return unmapped;
  const plainNetwork = isIPv6(text) && PLAIN_NETWORK.exec(text);
  if (plainNetwork) return `/${plainNetwork[0]}`;
  const [bare = ''] = text.trim().split('%', 1);
  try {
    // `ipaddr.parse` would parse it twice.
    return bare.includes(':')
      ? keyOfIPv6(ipaddr.IPv6.parse(bare))
      : ipaddr.IPv4.parse(bare).toString();
  } catch {
    // Its own space keeps a stray text apart from a user or API key with the same letters.
    return `<${text}`;
  }
}

function keyOfIPv6(address: ipaddr.IPv6): string {
  // A NAT64 gateway puts every IPv4 client in one /64, with its address in the last four bytes.
  if (address.match(IPV4_MAPPED) || address.match(NAT64)) {
    return address.toByteArray().slice(-4).join('.');
  }
  const network = address.parts.slice(0, 4).map((part) => part.toString(16));
  return `/${network.join(':')}`;
}

/** A key as an operator may see it. Only a user's id is shown of the values, which may be secrets. */
export function shownKeyOf(key: string, isUserId: boolean): string {
  if (key === GLOBAL_KEY) return 'global';
  if (key.startsWith('/')) return `${key.slice(1)}::/64`;
  if (key.charCodeAt(0) <= NINE) return key;
  return isUserId ? key.replace(/^=/, '') : digestOfText(key);
}

/** What `shownKeyOf` shows, if it is a client that can be named again. */
export function kindOfKey(key: string, isUserId: boolean): 'address' | 'user' | undefined {
  if (key === GLOBAL_KEY || key.startsWith('<')) return undefined;
  if (key.charCodeAt(0) <= NINE) return 'address';
  return isUserId ? 'user' : undefined;
}

/** The key as it may leave the process: an address as it is, any other text as a digest. */
export function storedKeyOf(key: string): string {
  return key.charCodeAt(0) <= NINE ? key : digestOfText(key);
}

export function digestOfText(text: string): string {
  // UTF-8 would turn every lone surrogate into the same character.
  return /\p{Surrogate}/u.test(text) ? `~${digest(JSON.stringify(text))}` : `#${digest(text)}`;
}
