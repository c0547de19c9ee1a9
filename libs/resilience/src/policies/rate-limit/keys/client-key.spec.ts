import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import {
  GLOBAL_KEY,
  keyOfAddress,
  keyOfAddressOrValue,
  keyOfValue,
  storedKeyOf,
} from './client-key.js';

it.each([
  [
    [
      '1.2.3.4',
      ' 1.2.3.4 ',
      '::ffff:1.2.3.4',
      '::FFFF:102:304',
      '64:ff9b::102:304',
      '0:0:0:0:0:ffff:1.2.3.4',
      '001.002.003.004',
    ],
  ],
  [['2001:db8::1', '2001:DB8:0:0:ffff::2', '2001:0db8:0000:0000:0000:0000:0000:0003']],
  [['fe80::1', 'fe80::1%eth0', 'fe80::2%br-1.5']],
])('gives one key to %j', (spellings) => {
  const keys = spellings.flatMap((text) => [keyOfAddress(text), keyOfAddressOrValue(text)]);
  expect(new Set(keys).size).toBe(1);
});

it('gives an IPv6 address the same key whether or not it has to be parsed', () => {
  const group = fc.oneof(
    fc.constantFrom('0', '00a', 'ffff'),
    fc.nat(0xffff).map((n) => n.toString(16)),
  );
  const common = fc
    .tuple(fc.constantFrom('2001', '3fff'), fc.array(group, { minLength: 7, maxLength: 7 }))
    .map((groups) => groups.flat().join(':'));
  const shortened = common.map((text) => text.replace(/(:0)+:/, '::'));
  fc.assert(
    fc.property(fc.oneof(common, shortened, fc.ipV6()), (text) => {
      expect(keyOfAddress(text)).toBe(keyOfAddress(` ${text.toUpperCase()}`));
    }),
    { seed: 3, numRuns: 2000 },
  );
});

it('gives two clients two keys', () => {
  const clients = [
    '1.2.3.4',
    '1.2.3.5',
    '::ffff:1.2.3.6',
    '2001:db8:0:1::1',
    '2001:db8:0:2::1',
    '::1',
    'unknown',
  ];
  expect(new Set(clients.map(keyOfAddress)).size).toBe(clients.length);
});

it('does not take ids for addresses', () => {
  const ids = ['83', '0123', '0x53', '0.0.0.83', '1.2.3.256', '1.2.3', 'a:b:c', 'user:1'];
  expect(new Set(ids.map(keyOfAddressOrValue)).size).toBe(ids.length);
});

it('never lets a value meet an address, the global key or another value', () => {
  const address = fc.oneof(fc.ipV4(), fc.ipV4Extended(), fc.ipV6(), fc.string());
  fc.assert(
    fc.property(address, (text) => {
      const own = keyOfAddress(text);
      const values = new Set([
        text,
        own,
        storedKeyOf(own),
        keyOfValue(text),
        GLOBAL_KEY,
        '\ud800',
        '\ud801',
      ]);
      const keys = [own, GLOBAL_KEY, ...[...values].map(keyOfValue)];
      expect(new Set(keys.map(storedKeyOf)).size).toBe(keys.length);
    }),
    { seed: 2, numRuns: 500 },
  );
});

it('stores any value as a short digest', () => {
  for (const value of ['sk_live_secret', '12345', '{a}', 'x'.repeat(100_000)]) {
    expect(storedKeyOf(keyOfValue(value))).toMatch(/^#[\w-]{22}$/);
  }
});
