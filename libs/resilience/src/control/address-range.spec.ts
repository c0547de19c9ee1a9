import { expect, it } from '@jest/globals';
import ipaddr from 'ipaddr.js';
import { AddressRange } from './address-range.js';

it.each([
  ['203.0.113.7/32', '203.0.113.7'],
  ['203.0.113.7/24', '203.0.113.0/24'],
  ['::FFFF:203.0.113.7', '203.0.113.7'],
  ['::ffff:203.0.113.7/112', '203.0.0.0/16'],
  ['2001:DB8:0:1::7', '2001:db8:0:1::/64'],
  ['2001:db8:0:1::7/128', '2001:db8:0:1::/64'],
  ['2001:db8:ffff::/33', '2001:db8:8000::/33'],
])('writes %s as %s', (text, plain) => {
  expect(String(AddressRange.read(text))).toBe(plain);
  expect(String(AddressRange.read(plain))).toBe(plain);
});

it.each([
  [4, 32],
  [16, 64],
])('agrees with ipaddr.js on what a range of %d-byte addresses holds', (length, clientBits) => {
  let seed = length;
  const random = (below: number) => (seed = (seed * 48_271) % 2_147_483_647) % below;
  for (let round = 0; round < 2000; round++) {
    const bytes = Array.from({ length }, () => random(256));
    const base = ipaddr.fromByteArray(bytes);
    bytes[random(length)] ^= 1 << random(8);
    const other = ipaddr.fromByteArray(bytes);
    const bits = random(clientBits + 1);
    const range = AddressRange.read(`${base.toString()}/${bits}`);
    expect(range.contains(AddressRange.ofClient(other.toString()))).toBe(other.match(base, bits));
  }
});
