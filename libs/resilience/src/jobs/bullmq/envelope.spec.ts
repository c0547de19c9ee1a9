import { Readable } from 'node:stream';
import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { of } from 'rxjs';
import { pack, toText, unpack } from './envelope.js';

const carry = (value: unknown) => unpack(JSON.parse(toText(pack(value, 'value'))));

const nested = (depth: number, leaf: unknown) => (depth ? { in: nested(depth - 1, leaf) } : leaf);

it('gives back any data unchanged', () => {
  const data = fc.anything({
    withBigInt: true,
    withDate: true,
    withMap: true,
    withSet: true,
    withTypedArray: true,
    stringUnit: 'binary',
    key: fc.oneof(fc.string(), fc.constantFrom('__proto__', 'toJSON', 'then', 'v')),
  });
  fc.assert(
    fc.property(data, (value) => {
      expect(carry(value)).toEqual(value);
    }),
    { seed: 1, numRuns: 500 },
  );
});

it('carries cycles, large binaries and deep nesting up to the limits', () => {
  const cycle: any = { list: [] };
  cycle.list.push(cycle, cycle);
  const copy: any = carry(cycle);
  expect(copy.list[1]).toBe(copy);
  expect(carry(Buffer.alloc(700_000, 1))).toHaveLength(700_000);
  expect(carry(new Uint8Array(780_000))).toHaveLength(780_000);
  expect(carry(nested(100, 1n))).toEqual(nested(100, 1n));
  expect(() => carry(nested(5000, 1))).toThrow('nested more than 100 levels');
  expect(() => carry('é'.repeat(600_000))).toThrow('larger than 1048576 bytes');
});

it('gives a DTO as its plain data, and an error as its name and message', () => {
  class Order {
    at = new Date(1);
    total() {}
  }
  class User {
    password = 'hidden';
    toJSON = () => ({ name: 'a' });
  }
  class Empty {}
  expect(carry([new Order(), new User(), new Empty()])).toStrictEqual([
    { at: new Date(1) },
    { name: 'a' },
    {},
  ]);
  expect(carry(new RangeError('far'))).toMatchObject({ name: 'RangeError', message: 'far' });
});

class Money {
  #cents = 5;
  get cents() {
    return this.#cents;
  }
}

class Price extends Money {
  currency = 'EUR';
}

const amounts = new WeakMap();
class Fee {
  currency = 'EUR';
  constructor() {
    amounts.set(this, 5);
  }
  get cents() {
    return amounts.get(this);
  }
}

it("gives a method what its argument's getters and prototype showed, but not a route's answer", () => {
  class Line {
    price = 3;
    get total() {
      return this.price * 2;
    }
    get copy() {
      return new Line();
    }
  }
  const values = [new Line(), Object.create({ inherited: 1 })];
  expect(unpack(pack(values, 'value', true))).toEqual([{ price: 3, total: 6 }, { inherited: 1 }]);
  expect(carry(values[0])).toEqual({ price: 3 });
});

it("keeps an error's code and cause, and an object whose toJSON is hidden", () => {
  const error = Object.assign(new Error('a', { cause: new Error('b') }), { code: 'E_A' });
  expect(carry(error)).toMatchObject({ code: 'E_A', cause: { message: 'b' } });
  expect(carry(Object.defineProperty({ a: 1 }, 'toJSON', { value: () => 2 }))).toEqual({ a: 1 });
});

it.each([
  ['an instance of Price', new Price()],
  ['an instance of Fee', new Fee()],
  ['a function', () => 1],
  ['a symbol', Symbol()],
  ['an instance of Promise', Promise.resolve()],
  ['an instance of Readable', Readable.from([])],
  ['an instance of Observable', of(1)],
  ['an instance of URL', new URL('redis://localhost')],
  ['an instance of Money', new Money()],
])('refuses %s and says where it is', (kind, value) => {
  expect(() => carry({ list: [value] })).toThrow(`value.list[0] is ${kind}`);
});

it('reads version 1 as it was written', () => {
  const rich =
    '{"v":1,"seroval":{"t":{"t":9,"i":0,"a":[{"t":10,"i":1,"p":{"k":["a","b"],"v":[{"t":5,"i":2,"s":"1970-01-01T00:00:00.000Z"},{"t":2,"s":1}]},"o":0}],"o":0},"f":127,"m":[]}}';
  expect(unpack(JSON.parse(rich))).toStrictEqual([{ a: new Date(0), b: undefined }]);
  expect(unpack({ v: 1, json: [1] })).toEqual([1]);
});
