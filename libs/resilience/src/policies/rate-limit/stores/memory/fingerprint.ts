import { getRandomValues } from 'node:crypto';
import { digestOfText } from '../../keys/client-key.js';

/** The most characters whose weighted sum is still exact in a double. */
const LONGEST_TEXT = 60;

/** Two secret 31-bit weights for each position in a text, and two for its length. */
const WEIGHTS = Float64Array.from(
  getRandomValues(new Uint32Array(2 * LONGEST_TEXT + 2)),
  (random) => random >>> 1,
);

/**
 * A 64-bit hash of a text, from two randomly weighted sums of its characters. Tables hold it in
 * place of the text, so no secret is kept and a long key costs no memory. Without the weights, no
 * choice of two texts makes them likelier to meet. SHA-256 would cost several whole decisions.
 */
export class Fingerprint {
  high = 0;
  /** Never 0, which marks an empty slot. */
  low = 1;

  read(key: string): void {
    const text = key.length > LONGEST_TEXT ? digestOfText(key) : key;
    const lengthCode = Math.min(key.length, LONGEST_TEXT + 1);
    let one = lengthCode * (WEIGHTS[0] ?? 0);
    let other = lengthCode * (WEIGHTS[1] ?? 0);
    for (let index = 0; index < text.length; index++) {
      const code = text.charCodeAt(index);
      one += code * (WEIGHTS[2 * index + 2] ?? 0);
      other += code * (WEIGHTS[2 * index + 3] ?? 0);
    }
    this.high = scramble(one);
    this.low = scramble(other) || 1;
  }
}

/** Folds a sum into 32 bits, so that neighbouring keys do not land in neighbouring slots. */
function scramble(sum: number): number {
  let bits = sum ^ Math.imul(sum * 2 ** -32, 0x9e3779b1);
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  return bits ^ (bits >>> 15);
}
