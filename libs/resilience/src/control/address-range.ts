import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import { keyOfAddress } from '../policies/rate-limit/keys/client-key.js';

/** As in a rate limit, a client is one IPv4 address or one IPv6 /64. */
const CLIENT_BITS = { 4: 32, 6: 64 } as const;
const IPV4_IN_IPV6_BITS = 96;

/** Clients whose addresses start with the same bits. */
export class AddressRange {
  private constructor(
    readonly family: 4 | 6,
    readonly bits: number,
    /** The first `bits` bits. */
    readonly network: bigint,
  ) {}

  /** Reads an address or a CIDR range as a person writes it. */
  static read(text: string): AddressRange | undefined {
    const [, address = '', length] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(text.trim()) ?? [];
    const written = isIP(address);
    const client = written ? AddressRange.ofClient(address) : undefined;
    if (!client || length === undefined) return client;
    if (Number(length) > (written === 4 ? 32 : 128)) return undefined;
    const bits = Number(length) - (written === client.family ? 0 : IPV4_IN_IPV6_BITS);
    return client.widen(Math.min(Math.max(bits, 0), client.bits));
  }

  static ofClient(address: string): AddressRange | undefined {
    const key = keyOfAddress(address);
    if (key.startsWith('<')) return undefined;
    if (key.startsWith('/')) {
      const parts = key.slice(1).split(':');
      const network = BigInt(`0x${parts.map((part) => part.padStart(4, '0')).join('')}`);
      return new AddressRange(6, CLIENT_BITS[6], network);
    }
    const network = key.split('.').reduce((sum, byte) => sum * 256 + Number(byte), 0);
    return new AddressRange(4, CLIENT_BITS[4], BigInt(network));
  }

  get firstAddress(): string {
    const size = this.family === 4 ? 32 : 128;
    const hex = (this.network << BigInt(size - this.bits)).toString(16).padStart(size / 4, '0');
    return ipaddr.fromByteArray([...Buffer.from(hex, 'hex')]).toString();
  }

  widen(bits: number): AddressRange {
    return new AddressRange(this.family, bits, this.network >> BigInt(this.bits - bits));
  }

  contains(other: AddressRange | undefined): boolean {
    if (other?.family !== this.family || other.bits < this.bits) return false;
    return other.widen(this.bits).network === this.network;
  }

  /** One spelling for each range. */
  toString(): string {
    const isOneAddress = this.family === 4 && this.bits === CLIENT_BITS[4];
    return isOneAddress ? this.firstAddress : `${this.firstAddress}/${this.bits}`;
  }
}
