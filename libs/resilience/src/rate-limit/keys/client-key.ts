import ipaddr from 'ipaddr.js';
import { digest } from '../../common/digest.js';

// A key's first character says what it is, so keys of different kinds never meet:
// a digit starts an IPv4 address, `/` an IPv6 network, and `*` is the one global key.
// Anything else is a value, behind `=` if it would otherwise start like one of those.

export const GLOBAL_KEY = '*';

const DOT = 46;
const ZERO = 48;
const NINE = 57;
const EQUALS = 61;
const MAPPED = '::ffff:';
const NAT64 = ipaddr.IPv6.parseCIDR('64:ff9b::/96');

/** Text that is meant as an address. A bare number is valid IPv4, but is far likelier an id. */
const ADDRESS_SHAPE = /^(?:(?:\d\w*\.){3}\d\w*$|[\da-f]{0,4}:[\da-f]{0,4}:)/i;

/** Four decimal octets with no leading zeros: the one spelling that needs no parsing. */
function isPlainIPv4(text: string): boolean {
  let dots = 0;
  let octet = -1;
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code === DOT && octet >= 0) {
      dots++;
      octet = -1;
    } else if (code >= ZERO && code <= NINE && octet !== 0) {
      octet = (octet < 0 ? 0 : octet * 10) + code - ZERO;
      if (octet > 255) return false;
    } else {
      return false;
    }
  }
  return dots === 3 && octet >= 0;
}

export function keyOfValue(value: string): string {
  return value.charCodeAt(0) > EQUALS ? value : `=${value}`;
}

/** One key for every spelling of an address, and for a whole IPv6 /64. */
export function keyOfAddress(text: string): string {
  if (isPlainIPv4(text)) return text;
  const unmapped = text.startsWith(MAPPED) ? text.slice(MAPPED.length) : '';
  if (isPlainIPv4(unmapped)) return unmapped;
  const [bare = ''] = text.trim().split('%', 1);
  // Its own space keeps a stray text apart from a user or API key with the same letters.
  if (!ipaddr.isValid(bare)) return `<${text}`;
  const address = ipaddr.process(bare);
  if (address instanceof ipaddr.IPv4) return address.toString();
  // A NAT64 gateway puts every IPv4 client in one /64, with its address in the last four bytes.
  if (address.match(NAT64)) return address.toByteArray().slice(-4).join('.');
  const network = address.parts.slice(0, 4).map((part) => part.toString(16));
  return `/${network.join(':')}`;
}

/** For a text given by hand to a policy by address, which may be any id. */
export function keyOfAddressOrValue(text: string): string {
  if (isPlainIPv4(text)) return text;
  // No address starts with a letter past `f`.
  const mayBeAddress = text.charCodeAt(0) <= 102 && ADDRESS_SHAPE.test(text.trim());
  return mayBeAddress ? keyOfAddress(text) : keyOfValue(text);
}

/** The key as it may leave the process: an address as it is, any other text as a digest. */
export function storedKeyOf(key: string): string {
  return key.charCodeAt(0) <= NINE ? key : digestOfText(key);
}

export function digestOfText(text: string): string {
  // UTF-8 would turn every lone surrogate into the same character.
  return /\p{Surrogate}/u.test(text) ? `~${digest(JSON.stringify(text))}` : `#${digest(text)}`;
}
