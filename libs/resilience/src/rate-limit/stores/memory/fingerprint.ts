import { getRandomValues } from 'node:crypto';

/**
 * A 64-bit keyed hash of a text, by HalfSipHash-1-3's rounds over its UTF-16 units. Tables hold it
 * in place of the text, so no secret is kept and a long key costs no memory. Its key is random,
 * so a client cannot aim at another's entry. `node:crypto` would cost several whole decisions.
 */
export class Fingerprint {
  high = 0;
  /** Never 0, which marks an empty slot. */
  low = 1;
  private readonly secret = getRandomValues(new Int32Array(2));

  read(text: string): void {
    const { length } = text;
    let v0 = this.secret[0] ?? 0;
    let v1 = this.secret[1] ?? 0;
    let v2 = v0 ^ 0x6c796765;
    let v3 = v1 ^ 0x74656462;
    v1 ^= 0xee;
    const pairs = length >> 1;
    for (let round = 0; round < pairs + 7; round++) {
      let word = 0;
      if (round < pairs) {
        word = text.charCodeAt(2 * round) | (text.charCodeAt(2 * round + 1) << 16);
      } else if (round === pairs) {
        word = (length << 16) | (length & 1 ? text.charCodeAt(length - 1) : 0);
      } else if (round === pairs + 1) {
        v2 ^= 0xee;
      } else if (round === pairs + 4) {
        this.high = v1 ^ v3;
        v1 ^= 0xdd;
      }
      v3 ^= word;
      v0 = (v0 + v1) | 0;
      v1 = rotate(v1, 5) ^ v0;
      v2 = (v2 + v3) | 0;
      v3 = rotate(v3, 8) ^ v2;
      v0 = (rotate(v0, 16) + v3) | 0;
      v3 = rotate(v3, 7) ^ v0;
      v2 = (v2 + v1) | 0;
      v1 = rotate(v1, 13) ^ v2;
      v2 = rotate(v2, 16);
      v0 ^= word;
    }
    this.low = v1 ^ v3 || 1;
  }
}

function rotate(word: number, bits: number): number {
  return (word << bits) | (word >>> (32 - bits));
}
