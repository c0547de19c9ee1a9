import { send, type RequestOptions } from '../support/http-client.js';
import { DASHBOARD_PASSWORD } from './sample.js';

export const REQUESTS_PER_SECOND = 60;

/** The dependency's mode for each ten seconds of a minute. */
const UPSTREAM_MODES = ['healthy', 'failing', 'healthy', 'healthy', 'slow', 'healthy'];
const OPERATIONAL_PATHS = ['/health/live', '/health/ready', '/metrics', '/dashboard'];
const PREMIUM = { 'x-api-key': 'demo-premium' };
const OPERATOR = {
  authorization: `Basic ${btoa(`soak:${DASHBOARD_PASSWORD}`)}`,
  accept: 'application/json',
};

/** Mixed calls to the sample at a fixed rate, whatever the answers. */
export class Traffic {
  /** How often each status came back. A 503 counts under its code. */
  readonly outcomes: Record<string, number> = {};
  /** The routes that have answered 200. */
  readonly served = new Set<string>();
  private sent = 0;
  private strangers = 0;
  private token = '';
  private jobId = 'none';
  private timer: NodeJS.Timeout;

  private readonly mix: ((round: number) => Promise<unknown>)[] = [
    () => this.call('GET', '/products'),
    () => this.call('GET', '/products', { from: this.stranger() }),
    () => this.call('GET', '/search', { headers: PREMIUM }),
    () => this.call('GET', '/search', { headers: { authorization: `Bearer ${this.token}` } }),
    () => this.call('POST', '/payments', { json: { amount: 5 }, from: this.stranger() }),
    (round) =>
      this.call('GET', OPERATIONAL_PATHS[round % OPERATIONAL_PATHS.length], { headers: OPERATOR }),
    (round) => this.call('GET', `/unknown/${round}`, { from: this.stranger() }),
    (round) => this.logIn(round % 10 === 0),
    (round) => (round % 3 === 0 ? this.export() : this.call('GET', `/exports/${this.jobId}`)),
    (round) => (round % 2 === 0 ? this.hangUp() : this.call('POST', '/payments', { json: {} })),
    (round) => (round % 5 === 0 ? this.leaveChat() : this.chat(PREMIUM)),
    (round) => (round % 25 === 0 ? this.intervene(round / 25) : this.useMembersPlan(round)),
  ];

  constructor(private readonly url: string) {}

  /** Starts, or goes on from where it was stopped. */
  start(): void {
    const startedAt = performance.now() - (this.sent / REQUESTS_PER_SECOND) * 1000;
    let mode: string;
    this.timer = setInterval(() => {
      const seconds = (performance.now() - startedAt) / 1000;
      const due = UPSTREAM_MODES[Math.floor(seconds / 10) % UPSTREAM_MODES.length];
      if (due !== mode) void this.call('PUT', '/demo/upstream', { json: { mode: (mode = due) } });
      for (; this.sent < seconds * REQUESTS_PER_SECOND; this.sent++) {
        void this.mix[this.sent % this.mix.length](Math.floor(this.sent / this.mix.length));
      }
    }, 20);
  }

  stop(): void {
    clearInterval(this.timer);
  }

  /** A loopback address that has not called before, so that keys keep coming and expiring. */
  private stranger(): string {
    const count = this.strangers++;
    return `127.${1 + Math.floor(count / 62_500)}.${Math.floor(count / 250) % 250}.${1 + (count % 250)}`;
  }

  private async logIn(rightly: boolean): Promise<void> {
    const json = { username: 'demo', password: rightly ? 'demo' : 'wrong' };
    const from = rightly ? this.stranger() : undefined;
    this.token = (await this.call('POST', '/auth/login', { json, from }))?.token ?? this.token;
  }

  private async export(): Promise<void> {
    const options = { json: { rows: 10 }, from: this.stranger() };
    this.jobId = (await this.call('POST', '/exports', options))?.jobId ?? this.jobId;
  }

  private chat(headers: RequestOptions['headers']) {
    return this.call('POST', '/chat', { json: { prompt: 'one two three' }, headers });
  }

  /** The member soon has no tokens left, and is refused from then on. */
  private useMembersPlan(round: number) {
    const headers = { authorization: `Bearer ${this.token}` };
    return round % 2 === 0 ? this.chat(headers) : this.call('GET', '/usage', { headers });
  }

  private async leaveChat(): Promise<void> {
    const json = { prompt: 'wave '.repeat(50) };
    const options = { json, headers: PREMIUM, signal: AbortSignal.timeout(300) };
    await send(this.url, 'POST', '/chat', options).catch(() => undefined);
  }

  /** Bans and overrides keep coming and lapsing. */
  private intervene(count: number) {
    const ban = { action: 'ban', address: `203.0.113.${count % 250}` };
    const override = { action: 'override', kind: 'rateLimits', target: 'products', limit: '120' };
    const json = { ...(count % 2 === 0 ? ban : override), for: '8s' };
    return this.call('POST', '/dashboard', { json, headers: OPERATOR });
  }

  private async hangUp(): Promise<void> {
    const options = { json: { amount: 5 }, from: this.stranger(), signal: AbortSignal.timeout(5) };
    await send(this.url, 'POST', '/payments', options).catch(() => undefined);
  }

  private async call(method: string, path: string, options?: RequestOptions) {
    const signal = AbortSignal.timeout(20_000);
    const answer = await send(this.url, method, path, { ...options, signal }).catch(
      () => undefined,
    );
    const outcome = answer?.status === 503 ? answer.body?.error : (answer?.status ?? 'unanswered');
    this.outcomes[outcome] = (this.outcomes[outcome] ?? 0) + 1;
    if (answer?.status === 200) this.served.add(`${method} ${path.split('/')[1]}`);
    return answer?.body;
  }
}
