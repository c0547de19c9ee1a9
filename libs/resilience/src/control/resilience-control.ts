import { randomUUID } from 'node:crypto';
import { ResilienceConfigError } from '../core/config-error.js';
import type { Environment } from '../core/environment.js';
import { show } from '../core/option-schemas.js';
import type { PolicyCatalogs } from '../core/policy-catalog.js';
import { rateLimit } from '../policies/rate-limit/rate-limit.kind.js';
import { mostOf, type RefusedClient } from '../policies/rate-limit/most-refused.js';
import { Bans } from './bans.js';
import type { Change, HistoryEntry } from './change.js';
import { Changes, type ChangeRequest } from './changes.js';
import {
  readClient,
  readName,
  readNote,
  readOverride,
  readTimedNote,
} from './control.arguments.js';
import type {
  Ban,
  BannedClient,
  ChangeOptions,
  Override,
  OverrideChanges,
  TimedChangeOptions,
} from './control.options.js';
import { Fleet } from './fleet.js';
import { findPolicy, PolicyChanges } from './policy-changes.js';

const MOST = { override: 100, ban: 10_000 };
/** A wider range, or a few of them, would shut everybody out. */
const WIDEST_BAN_BITS = { 4: 8, 6: 16 };
const TOP_CLIENTS = 10;

/**
 * Changes limits, bans clients, and switches circuits and queues without a deploy. With Redis a
 * change reaches every instance and outlives a restart; while Redis is down it is refused.
 *
 * @example
 * const { id } = await control.override({ rateLimits: { login: { limit: 10 } } }, { for: '30m' });
 * await control.ban({ address: '203.0.113.0/24' }, { reason: 'Credential stuffing' });
 */
export class ResilienceControl {
  /** @internal */
  private readonly changes: Changes;
  /** @internal */
  private readonly banList: Bans;
  /** @internal */
  private readonly fleet: Fleet;
  /** @internal */
  private readonly policies: PolicyChanges;
  /** @internal */
  private readonly kinds: string[];

  /** @internal */
  constructor(environment: Environment, catalogs: PolicyCatalogs) {
    this.changes = environment.service(Changes);
    this.banList = environment.service(Bans);
    this.fleet = environment.service(Fleet);
    this.policies = new PolicyChanges(environment, catalogs);
    this.kinds = catalogs.all.map(({ kind }) => kind.key);
    this.fleet.answer('top-refused', (name) =>
      findPolicy(catalogs.of(rateLimit), String(name))?.topRefused(),
    );
  }

  /**
   * Changes running policies, which keep their counts and waiters. Where two overrides set one
   * option, the later wins. If any part is wrong, nothing changes.
   *
   * @example
   * await control.override({ queues: { exports: { concurrency: 2 } } }, { for: '2h', by: 'on-call' });
   */
  async override(changes: OverrideChanges, options?: TimedChangeOptions): Promise<{ id: string }> {
    const place = 'ResilienceControl.override';
    const note = readTimedNote(options, place);
    const proposals = readOverride(changes, this.kinds, place);
    await Promise.all(proposals.map((proposal) => this.policies.check(proposal)));
    const stored: NonNullable<Change['options']> = {};
    for (const { kind, name, options } of proposals) {
      stored[kind] = { ...stored[kind], [name]: options };
    }
    const id = randomUUID();
    const target = [...new Set(proposals.map(({ name }) => name))].join(', ');
    await this.add(
      { key: `override:${id}`, action: 'override', target, options: stored, ...note },
      place,
    );
    return { id };
  }

  /** The overrides in force, the oldest first. */
  overrides(): Promise<Override[]> {
    const list = this.changes.list('override').map((change) => ({
      id: change.key.slice('override:'.length),
      changes: structuredClone(change.options) as OverrideChanges,
      ...detailsOf(change),
    }));
    return Promise.resolve(list);
  }

  /** Ends an override before it lapses. */
  async revert(id: string, options?: ChangeOptions): Promise<void> {
    const place = 'ResilienceControl.revert';
    const note = readNote(options, place);
    const target = readName(id, place);
    const override = await this.find(`override:${target}`);
    if (!override) throw new ResilienceConfigError(place, `no override in force is ${show(id)}`);
    const { key, options: ended } = override;
    await this.changes.make({ key, action: 'revert', target, options: ended, ...note }, place);
  }

  /**
   * Answers 429 to an address or range on every route but the operational ones, or to a user
   * wherever a rule is keyed by user. Banning a client again sets a new end.
   *
   * @example
   * await control.ban({ user: 'u-42' }, { for: '1d', reason: 'Scraping' });
   */
  async ban(client: BannedClient, options?: TimedChangeOptions): Promise<void> {
    const place = 'ResilienceControl.ban';
    const note = readTimedNote(options, place);
    const { target, range, user } = readClient(client, place);
    if (range && range.bits < WIDEST_BAN_BITS[range.family]) {
      const cause = `${target} covers everybody, or nearly: the widest range is /${WIDEST_BAN_BITS[range.family]}`;
      throw new ResilienceConfigError(place, cause);
    }
    if (range && this.banList.coversProxy(range)) {
      throw new ResilienceConfigError(place, `${target} covers a trusted proxy`);
    }
    await this.add({ key: `ban:${target}`, action: 'ban', target, user, ...note }, place);
  }

  /** Lifts a ban, and says whether there was one. It takes any entry of `bans()`. */
  async unban(client: BannedClient, options?: ChangeOptions): Promise<boolean> {
    const place = 'ResilienceControl.unban';
    const note = readNote(options, place);
    const { target, range, user } = readClient(client, place);
    const asDigest = user && isDigest(user) ? this.changes.get(`ban:${user}`) : undefined;
    const ban = asDigest ?? (await this.find(`ban:${target}`));
    if (ban) {
      await this.changes.make(
        { key: ban.key, action: 'unban', target: ban.target, ...note },
        place,
      );
      return true;
    }
    const wider = range && this.banList.covering(range)?.target;
    if (!wider || wider === target) return false;
    throw new ResilienceConfigError(
      place,
      `${target} is banned as part of ${wider}: lift that ban`,
    );
  }

  /** The bans in force, the oldest first. */
  bans(): Promise<Ban[]> {
    const list = this.changes.list('ban').map((change) => {
      const { target, user = target } = change;
      return { ...(isDigest(target) ? { user } : { address: target }), ...detailsOf(change) };
    });
    return Promise.resolve(list);
  }

  /** Has a circuit refuse every call until `reset`, whether or not it is shared. */
  forceOpen(circuit: string, options?: ChangeOptions): Promise<void> {
    return this.switch('circuits', circuit, 'force-open', options, 'ResilienceControl.forceOpen');
  }

  /** Closes a circuit, and has it forget its recent failures. */
  reset(circuit: string, options?: ChangeOptions): Promise<void> {
    return this.switch('circuits', circuit, 'reset', options, 'ResilienceControl.reset');
  }

  /** Has a queue start nothing new until `resume`. Calls and jobs still wait in it. */
  pause(queue: string, options?: ChangeOptions): Promise<void> {
    return this.switch('queues', queue, 'pause', options, 'ResilienceControl.pause');
  }

  /** Ends a `pause`. */
  resume(queue: string, options?: ChangeOptions): Promise<void> {
    return this.switch('queues', queue, 'resume', options, 'ResilienceControl.resume');
  }

  /**
   * The ten clients that a rate limit refused most in the last minutes, over all instances.
   *
   * @example
   * const [worst] = await control.topRefused('login');
   */
  async topRefused(policy: string): Promise<RefusedClient[]> {
    const place = 'ResilienceControl.topRefused';
    const name = readName(policy, place);
    const { answers } = await this.fleet.ask<RefusedClient[]>('top-refused', name);
    if (answers.length === 0) await this.policies.check({ kind: rateLimit.key, name, place });
    return mostOf(
      answers.flatMap(({ value }) => value),
      TOP_CLIENTS,
    );
  }

  /** The last 200 changes and lapses of the whole fleet, the newest first. */
  history(): Promise<HistoryEntry[]> {
    return this.changes.history.entries();
  }

  /** @internal Announces and records an action that was taken by other means. */
  async note(action: 'retry-job', target: string, options?: ChangeOptions): Promise<void> {
    const place = 'ResilienceControl';
    const note = readNote(options, place);
    await this.changes.make({ key: `note:${randomUUID()}`, action, target, ...note }, place);
  }

  /** @internal */
  private add(
    request: ChangeRequest & { action: keyof typeof MOST },
    place: string,
  ): Promise<void> {
    const { action, key } = request;
    return this.changes.make(request, place, () => {
      const inForce = action === 'ban' ? this.banList.size : this.changes.list(action).length;
      if (inForce < MOST[action] || this.changes.get(key)) return;
      throw new ResilienceConfigError(place, `at most ${MOST[action]} ${action}s can be in force`);
    });
  }

  /** @internal Another instance may have made it a moment ago. */
  private async find(key: string): Promise<Change | undefined> {
    if (!this.changes.get(key)) await this.changes.sync();
    return this.changes.get(key);
  }

  /** @internal */
  private async switch(
    kind: 'circuits' | 'queues',
    policy: string,
    action: Change['action'],
    options: ChangeOptions | undefined,
    place: string,
  ): Promise<void> {
    const note = readNote(options, place);
    const name = readName(policy, place);
    const key = `${kind}:${name}`;
    // What is in force can be ended even after its policy has gone.
    if (!this.changes.get(key)) await this.policies.check({ kind, name, place });
    await this.changes.make({ key, action, target: name, ...note }, place);
  }
}

function isDigest(text: string): boolean {
  return /^[#~]/.test(text);
}

function detailsOf({ at, until = Infinity, by, reason }: Change) {
  return { at, until, by, reason };
}
