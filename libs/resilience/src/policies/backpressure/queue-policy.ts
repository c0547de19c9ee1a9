import { Call, type Invoke } from '../../core/calls/call.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { Environment } from '../../core/environment.js';
import type { PolicyIdentity, ProtectedMethod, RawOptions } from '../../core/policy.js';
import { parseUseSettings, type QueueSettings } from './backpressure.settings.js';
import type { AcceptedJob } from './job.js';
import { placeBy } from './placement.js';
import type { Placement, Queue } from './queue.js';
import type { QueueStats } from './queue.js';
import { withRunTimeout } from './run-timeout.js';

interface Member {
  readonly method: ProtectedMethod;
  readonly accept: (call: Call) => Promise<AcceptedJob>;
}

/** One queue and the methods that it protects. */
export class QueuePolicy {
  private readonly members: Member[] = [];

  constructor(
    readonly identity: PolicyIdentity,
    readonly settings: QueueSettings,
    readonly queue: Queue,
    private readonly context: Environment,
  ) {}

  protect(use: RawOptions, method: ProtectedMethod, next: Invoke): Invoke {
    const { queue, settings, identity, context } = this;
    const { priority, respond } = parseUseSettings(settings, use, method.name);
    const { timeoutMs, fairBy } = settings;
    const run = timeoutMs === undefined ? next : withRunTimeout(next, timeoutMs, identity, context);
    const target = { method, run };
    queue.attach?.(target);

    const place = placeBy(priority, fairBy, method);
    const accept = async (call: Call): Promise<AcceptedJob> => ({
      jobId: await queue.enqueue(target, call, place(call)),
    });
    this.members.push({ method, accept });
    if (respond === 'accepted') return accept;
    return (call) => {
      let placement: Placement;
      try {
        placement = place(call);
      } catch (error) {
        return Promise.reject(error);
      }
      return queue.submit(target, call, placement);
    };
  }

  /** Whether a method with this use resolves with `{ jobId }` in place of its result. */
  answersAccepted(use: RawOptions): boolean {
    return parseUseSettings(this.settings, use, this.identity.place).respond === 'accepted';
  }

  stats(): QueueStats {
    return this.queue.lastKnownStats();
  }

  get busy(): boolean {
    return this.queue.busy;
  }

  start(): unknown {
    return this.queue.start?.();
  }

  startWork(): unknown {
    return this.queue.startWorker?.();
  }

  drain(): unknown {
    return this.queue.drain();
  }

  stopWork(): unknown {
    return this.queue.close();
  }

  /** Accepts a job for the queue's one method. */
  async enqueue(args: unknown[]): Promise<AcceptedJob> {
    const [member, another] = this.members;
    if (!member) throw this.cannotEnqueue('no method has @Backpressure with this name');
    if (another) {
      const names = this.members.map(({ method }) => method.name).join(', ');
      throw this.cannotEnqueue(`several methods share it (${names}); give each its own queue`);
    }
    const self = member.method.singleton();
    if (!self) throw this.cannotEnqueue(`the class of ${member.method.name} is not a singleton`);
    return member.accept(new Call(self, args));
  }

  private cannotEnqueue(cause: string): Error {
    return new ResilienceConfigError(`Queue '${this.identity.name}'`, `cannot enqueue: ${cause}`);
  }
}
