export interface ModelRule {
  algorithm: string;
  window: number;
  burst?: number;
  block?: number;
}

interface Hit {
  at: number;
  backAt: number;
}

/** A window's use as a plain list, with one entry for each permit. */
class WindowModel {
  private hits: Hit[] = [];

  constructor(private readonly rule: ModelRule) {}

  used(time: number): number {
    return this.hits.filter(({ backAt }) => backAt > time).length;
  }

  take(now: number, _limit: number, cost: number): number {
    this.hits = this.hits.filter(({ backAt }) => backAt > now);
    const shared = this.rule.algorithm === 'fixed-window' ? this.hits[0]?.backAt : undefined;
    const backAt = shared ?? now + this.rule.window;
    for (let permit = 0; permit < cost; permit++) this.hits.push({ at: now, backAt });
    for (const hit of this.sharingWith(now)) hit.backAt = backAt;
    return 0;
  }

  refund(now: number, _limit: number, cost: number, chargedAt?: number): void {
    this.hits = this.hits.filter(({ backAt }) => backAt > now);
    const candidates = chargedAt === undefined ? this.hits : this.sharingWith(chargedAt);
    const returned = candidates.toReversed().slice(0, cost);
    this.hits = this.hits.filter((hit) => !returned.includes(hit));
  }

  /** The hits that come back together with one made at `time`. */
  private sharingWith(time: number): Hit[] {
    const { algorithm, window } = this.rule;
    if (algorithm === 'fixed-window') return this.hits.filter((hit) => time >= hit.backAt - window);
    const slice = algorithm === 'sliding-log' ? 1 : Math.ceil(window / 60);
    const sliceOf = (at: number) => Math.floor((at + window) / slice);
    return this.hits.filter(({ at }) => sliceOf(at) === sliceOf(time));
  }
}

/** A bucket's level in 1/window parts of a permit. It is forgotten when its last rate empties it. */
class BucketModel {
  private last = { at: 0, level: 0, limit: 1 };

  constructor(private readonly rule: ModelRule) {}

  used(time: number, limit: number): number {
    return Math.ceil(this.level(time, limit) / this.rule.window);
  }

  take(now: number, limit: number, cost: number): number {
    const ahead = this.level(now, limit);
    this.last = { at: now, level: ahead + cost * this.rule.window, limit };
    return this.rule.algorithm === 'leaky-bucket' ? Math.ceil(ahead / limit) : 0;
  }

  refund(now: number, limit: number, cost: number, turnAt?: number): void {
    const parts = cost * this.rule.window;
    const emptyAt = this.last.at + Math.ceil(this.last.level / this.last.limit);
    const othersFollow = turnAt !== undefined && turnAt + Math.ceil(parts / limit) < emptyAt;
    if (this.rule.algorithm === 'leaky-bucket' && othersFollow) return;
    this.last = { at: now, level: Math.max(0, this.level(now, limit) - parts), limit };
  }

  private level(time: number, limit: number): number {
    const { at, level, limit: lastLimit } = this.last;
    return (time - at) * lastLimit >= level ? 0 : Math.max(0, level - (time - at) * limit);
  }
}

/** One key's quota, written to be plainly right. Every wait is found by searching the future. */
export class QuotaModel {
  usage: WindowModel | BucketModel;
  confirmed: WindowModel | BucketModel;
  blockedUntil: number;

  constructor(private readonly rule: ModelRule) {
    this.reset();
  }

  reset(): void {
    const Model = this.rule.algorithm.endsWith('bucket') ? BucketModel : WindowModel;
    this.usage = new Model(this.rule);
    this.confirmed = new Model(this.rule);
    this.blockedUntil = 0;
  }

  /** How long until the call passes. */
  ask(now: number, limit: number, cost: number, mayBlock = false): number {
    const capacity = this.capacity(limit);
    let wait = this.rule.window;
    if (limit > 0 && cost <= capacity) {
      wait = cost === 0 ? 0 : this.timeUntil(now, limit, capacity - cost);
      if (wait > 0 && mayBlock) this.startBlock(now, wait);
    }
    return Math.max(wait, this.blockedUntil - now);
  }

  confirm(now: number, limit: number, cost: number): void {
    this.confirmed.take(now, limit, cost);
    if (this.confirmed.used(now, limit) + cost > this.capacity(limit)) this.startBlock(now, 0);
  }

  describe(now: number, limit: number, retryAfterMs: number) {
    const used = this.usage.used(now, limit);
    const blocked = this.blockedUntil > now;
    return {
      allowed: retryAfterMs === 0,
      limit,
      used,
      remaining: blocked ? 0 : Math.max(0, this.capacity(limit) - used),
      resetMs: blocked ? retryAfterMs : this.timeUntil(now, limit, Math.max(0, used - 1)),
      retryAfterMs,
    };
  }

  private capacity(limit: number): number {
    return limit === 0 ? 0 : (this.rule.burst ?? limit);
  }

  private startBlock(now: number, wait: number): void {
    if (!this.rule.block || this.blockedUntil > now) return;
    this.blockedUntil = now + Math.max(this.rule.block, wait);
  }

  private timeUntil(now: number, limit: number, used: number): number {
    let [least, most] = [0, 2 ** 42];
    while (least < most) {
      const middle = Math.floor((least + most) / 2);
      if (this.usage.used(now + middle, limit) <= used) most = middle;
      else least = middle + 1;
    }
    return least;
  }
}
