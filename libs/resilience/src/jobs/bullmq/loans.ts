import { setTimeout as sleep } from 'node:timers/promises';
import { unlessAborted } from '../../core/calls/signals.js';
import { ignore } from '../../core/promises.js';
import type { LendableSlot } from '../job-waits.js';
import type { QueueContext } from './bullmq-backend.js';
import type { SlotRequest } from './job-store.js';

/** Asking again sooner than this would only load Redis. */
const ASK_AGAIN_AFTER_MS = 20;

/** The slots that this instance's jobs of one queue have lent to the fleet. */
export class Loans {
  size = 0;
  /** Jobs get their slots back in turn, so only the first keeps asking. */
  private line: Promise<unknown> = Promise.resolve();

  constructor(private readonly context: QueueContext) {}

  /** Call `end` before the job leaves BullMQ's active list. */
  slotOf(id: string, signal: AbortSignal): LendableSlot & { end(): Promise<unknown> } {
    let wanted: SlotRequest | undefined;
    let sent: Promise<unknown> = Promise.resolve();
    const want = (request: SlotRequest): void => {
      this.size += Number(request === 'lend') - Number(wanted === 'lend');
      wanted = request;
    };
    /** Repeats a request until it gets its answer, or another has taken its place. */
    const insist = async (request: SlotRequest, answer: boolean): Promise<void> => {
      while (wanted === request && this.context.phase !== 'closed') {
        if ((await this.ask(request, id)) === answer) return;
        await sleep(ASK_AGAIN_AFTER_MS, undefined, { ref: false });
      }
    };
    return {
      lend: () => {
        want('lend');
        sent = sent.then(() => insist('lend', false));
      },
      takeBack: async () => {
        want('reclaim');
        if (await (sent = sent.then(() => this.ask('reclaim', id)))) return;
        await unlessAborted((this.line = this.line.then(() => insist('reclaim', true))), signal);
      },
      end: async () => {
        if (!wanted) return;
        want('forgo');
        await sent.then(() => this.ask('forgo', id));
      },
    };
  }

  private ask(request: SlotRequest, id: string): Promise<boolean | undefined> {
    return this.context.store.slot(request, id).catch(ignore);
  }
}
