import { hash } from 'node:crypto';

/** 132 bits of SHA-256 in 22 URL-safe characters: hides a secret and bounds a key's length. */
export function digest(text: string): string {
  return hash('sha256', text, 'base64url').slice(0, 22);
}
