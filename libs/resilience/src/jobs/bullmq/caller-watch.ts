import { performance } from 'node:perf_hooks';
import { ignoreFailure, type DurableContext } from './durable-context.js';
import type { Ending } from './ending.js';
import type { Sighting } from './job-store.js';

export interface Watched {
  readonly id: string;
  /** Redis has confirmed the add. */
  stored: boolean;
  /** What keeps the job from ending, and since when. */
  trouble?: { readonly kind: LostJob; readonly since: number };
}

/**
 * `unserved`: no worker is there to start it. `interrupted`: its worker died and no other is there.
 * `missing`: Redis no longer has it. `unreachable`: Redis cannot be asked.
 */
export type LostJob = 'unserved' | 'interrupted' | 'missing' | 'unreachable';

export interface WatchListener {
  ended(id: string, ending: Ending): void;
  lost(id: string, how: LostJob): void;
}

const IDS_AT_ONCE = 200;

/** Looks up awaited jobs, so that no lost message, job, worker or Redis makes a wait endless. */
export class CallerWatch {
  private readonly patienceMs: Record<LostJob, number>;

  constructor(
    private readonly context: DurableContext,
    private readonly listener: WatchListener,
  ) {
    const { maxWaitMs, stallTimeoutMs } = context.settings;
    const forWorkerMs = Math.max(maxWaitMs ?? 0, 2 * stallTimeoutMs);
    this.patienceMs = {
      unserved: maxWaitMs ?? forWorkerMs,
      interrupted: forWorkerMs,
      // The message of a job that was finished and forgotten at once may be on its way.
      missing: 500,
      unreachable: 3000,
    };
  }

  async check(callers: readonly Watched[]): Promise<void> {
    for (let start = 0; start < callers.length; start += IDS_AT_ONCE) {
      const some = callers.slice(start, start + IDS_AT_ONCE);
      const askedAt = performance.now();
      const ids = some.map(({ id }) => id);
      const sightings = await this.context.store.lookUp(ids).catch(ignoreFailure);
      some.forEach((caller, index) => {
        this.judge(caller, sightings?.[index], askedAt);
      });
    }
  }

  private judge(caller: Watched, sighting: Sighting | undefined, askedAt: number): void {
    if (sighting?.[0] === 'completed' || sighting?.[0] === 'failed') {
      this.listener.ended(caller.id, sighting);
      return;
    }
    const kind = troubleOf(sighting);
    if (kind !== caller.trouble?.kind) caller.trouble = kind && { kind, since: askedAt };
    else if (
      caller.trouble &&
      askedAt - caller.trouble.since >= this.patienceMs[caller.trouble.kind]
    ) {
      this.listener.lost(caller.id, caller.trouble.kind);
    }
  }
}

function troubleOf(sighting: Sighting | undefined): LostJob | undefined {
  if (!sighting) return 'unreachable';
  const [state, runs] = sighting;
  if (state === 'stranded') return runs ? 'interrupted' : 'unserved';
  return state === 'missing' ? state : undefined;
}
