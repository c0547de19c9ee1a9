import { EventEmitter, once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

/** What the provider allows the whole company, and the longest reply that it gives. */
export const PROVIDER_LIMITS = { callsASecond: 10, streams: 12, tokensAReply: 100 };
const TOKEN_MS = 40;

/** One line of a reply. */
export interface Piece {
  text: string;
  /** The tokens of the reply so far. */
  tokens: number;
}

/**
 * Plays a language model: a real HTTP server on loopback that streams a prompt's words back, and
 * answers 429 past its limits. It emits `call` with the user and outcome of each request.
 */
export class Provider extends EventEmitter {
  readonly counts = { served: 0, over_rate: 0, over_streams: 0, paused: 0, hung_up: 0 };
  readonly tokensByUser = new Map<string, number>();
  streams = 0;

  private permits = PROVIDER_LIMITS.callsASecond;
  private refilledAt = performance.now();
  private pausedUntil = 0;
  private readonly server = createServer((request, response) => {
    this.answer(request, response).catch(() => response.destroy());
  });

  get url(): string {
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
  }

  async listen(): Promise<this> {
    await once(this.server.listen(0, '127.0.0.1').unref(), 'listening');
    return this;
  }

  /** Answers every call with 429 for this long, as a provider in trouble does. */
  pause(seconds: number): void {
    this.pausedUntil = performance.now() + seconds * 1000;
  }

  private async answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (request.method === 'GET') {
      const tokensByUser = Object.fromEntries(this.tokensByUser);
      response.end(JSON.stringify({ ...this.counts, streams: this.streams, tokensByUser }));
      return;
    }
    const { user, prompt } = (await json(request)) as { user: string; prompt: string };
    const outcome = this.admit();
    this.counts[outcome]++;
    if (outcome === 'served') this.streams++;
    this.emit('call', { user, outcome });
    if (outcome !== 'served') {
      const seconds = Math.max(1, Math.ceil((this.pausedUntil - performance.now()) / 1000));
      response.writeHead(429, { 'retry-after': `${seconds}` }).end();
      return;
    }
    await this.reply(user, prompt, response).finally(() => this.streams--);
    response.end();
  }

  /** The rate is a token bucket that holds one second's calls. */
  private admit() {
    const { callsASecond, streams } = PROVIDER_LIMITS;
    const now = performance.now();
    const earned = ((now - this.refilledAt) / 1000) * callsASecond;
    this.permits = Math.min(callsASecond, this.permits + earned);
    this.refilledAt = now;
    if (now < this.pausedUntil) return 'paused';
    if (this.streams >= streams) return 'over_streams';
    if (this.permits < 1) return 'over_rate';
    this.permits--;
    return 'served';
  }

  private async reply(user: string, prompt: string, response: ServerResponse): Promise<void> {
    const words = prompt.trim().split(/\s+/, PROVIDER_LIMITS.tokensAReply);
    for (const [index, text] of words.entries()) {
      await sleep(TOKEN_MS);
      if (response.destroyed) {
        this.counts.hung_up++;
        return;
      }
      this.tokensByUser.set(user, (this.tokensByUser.get(user) ?? 0) + 1);
      response.write(`${JSON.stringify({ text, tokens: index + 1 } satisfies Piece)}\n`);
    }
  }
}
