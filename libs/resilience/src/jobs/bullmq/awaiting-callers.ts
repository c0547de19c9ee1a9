import type { Cancellation } from '../../core/calls/cancellation.js';
import { DeadlineList, type Deadline } from '../../core/deadline-list.js';
import {
  CallTimeoutError,
  OverloadedError,
  StoreUnavailableError,
  type ResilienceError,
} from '../../core/errors.js';
import { newJobId } from '../job.js';
import { Batcher } from './batcher.js';
import { CallerWatch, type LostJob, type Watched } from './caller-watch.js';
import { ignoreFailure, retryAfterMs, type DurableContext } from './durable-context.js';
import { errorFrom, resultFrom, type Ending } from './ending.js';
import type { Withdrawal } from './job-store.js';

interface Caller extends Watched {
  readonly cancellation: Cancellation | undefined;
  deadline?: Deadline<Caller>;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/** This instance's callers that await a job's result, wherever the job runs. */
export class AwaitingCallers {
  readonly topic = `reply:${newJobId()}`;
  private readonly callers = new Map<string, Caller>();
  private readonly deadlines: DeadlineList<Caller> | undefined;
  private readonly withdrawals: Batcher<Withdrawal>;
  private readonly watch: CallerWatch;

  constructor(private readonly context: DurableContext) {
    const { clock, settings, store } = context;
    this.withdrawals = new Batcher((batch) => store.withdraw(batch).catch(ignoreFailure));
    this.watch = new CallerWatch(context, {
      ended: (id, ending) => {
        this.settle(id, ending);
      },
      lost: (id, how) => {
        this.giveUp(id, how);
      },
    });
    if (settings.maxWaitMs !== undefined) {
      this.deadlines = new DeadlineList(clock, settings.maxWaitMs, ({ id }) => {
        this.withdrawals.add([id, 'expired']);
      });
    }
  }

  get size(): number {
    return this.callers.size;
  }

  listen(): void {
    this.context.store.subscribe(this.topic, (message) => {
      const [id = '', state = ''] = message.split(' ', 2);
      this.settle(id, [state as Ending[0], message.slice(id.length + state.length + 2)]);
    });
  }

  /** `added` settles as the job's add does. The result may arrive before it. */
  await(id: string, added: Promise<unknown>, cancellation?: Cancellation): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const caller: Caller = { id, cancellation, resolve, reject, stored: false };
      this.callers.set(id, caller);
      added.then(
        () => {
          if (!this.callers.has(id)) return;
          caller.stored = true;
          caller.deadline = this.deadlines?.add(caller);
          cancellation?.onCancel(() => {
            if (this.callers.has(id)) this.withdrawals.add([id, 'cancelled']);
          });
        },
        (error: unknown) => this.take(id)?.reject(error),
      );
    });
  }

  has(id: string): boolean {
    return this.callers.has(id);
  }

  /** Makes up for messages that were lost. */
  check(): Promise<void> {
    const callers = [...this.callers.values()].filter(({ stored }) => stored);
    for (const { id, cancellation } of callers) {
      if (cancellation?.cancelled) this.withdrawals.add([id, 'cancelled']);
    }
    return this.watch.check(callers);
  }

  /** The callers are told that their calls failed, so their jobs must not run later. */
  close(): Promise<void> {
    const { publicName } = this.context.identity;
    for (const id of this.callers.keys()) {
      this.withdrawals.add([id, 'cancelled']);
      this.refuse(id, new OverloadedError('shutting_down', publicName));
    }
    return this.withdrawals.flush();
  }

  settle(id: string, [state, text]: Ending): void {
    const caller = this.take(id);
    if (!caller) return;
    const { identity, store } = this.context;
    try {
      if (state === 'completed') caller.resolve(resultFrom(text));
      else if (caller.cancellation?.cancelled) caller.reject(caller.cancellation.reason);
      else caller.reject(errorFrom(text, identity.publicName, retryAfterMs(store)));
    } catch (error) {
      caller.reject(error);
    }
  }

  private giveUp(id: string, how: LostJob): void {
    const { publicName } = this.context.identity;
    if (how === 'unserved') this.withdrawals.add([id, 'expired']);
    else if (how === 'interrupted') this.refuse(id, new CallTimeoutError(publicName));
    else this.refuse(id, new StoreUnavailableError(publicName, undefined, id));
  }

  private refuse(id: string, error: ResilienceError): void {
    const caller = this.take(id);
    if (!caller) return;
    this.context.events.refused(this.context.identity.name, error.code);
    caller.reject(error);
  }

  private take(id: string): Caller | undefined {
    const caller = this.callers.get(id);
    this.callers.delete(id);
    if (caller?.deadline) this.deadlines?.remove(caller.deadline);
    return caller;
  }
}
