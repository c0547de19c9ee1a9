import { setImmediate as nextTurn } from 'node:timers/promises';
import type { ModulesContainer } from '@nestjs/core';
import { Background } from '../../core/calls/background.js';
import type { Clock } from '../../core/clock.js';
import type { Environment } from '../../core/environment.js';
import { isRefusal, type ResilienceError } from '../../core/errors.js';
import { Timetable } from '../../core/timetable.js';
import { acknowledgesByHand } from '../internals/handlers.js';
import type { HandlerPlan } from './handler-plan.js';
import { holdMsFor } from './message-state.js';
import { reportLost } from './unattended.js';

/** By default the broker closes the channel of a message that it has not heard of for 30 minutes. */
const LONGEST_WAIT_MS = 25 * 60_000;

interface Message {
  readonly fields: { readonly deliveryTag: number };
  readonly properties: { readonly replyTo?: string };
}

/** A channel of amqplib. The second argument of `ack` and `nack` settles all earlier messages too. */
type Channel = Record<
  'ack' | 'nack' | 'reject',
  (message: Message, ...flags: boolean[]) => void
> & {
  once(event: 'close', listener: () => void): unknown;
};

/** Nest's `RmqContext`. */
interface Context {
  getChannelRef(): unknown;
  getMessage(): unknown;
}

/** Which messages of one channel are settled. Settling one twice would close the channel. */
class Settlements {
  private readonly settled = new WeakSet<Message>();
  private readonly settledByUs = new WeakSet<Message>();
  private allUpTo = 0;
  /** The events that the broker still has. */
  readonly events = new Map<Message, Background>();
  readonly recalls: Timetable<Message>;
  isClosed = false;

  constructor(
    private readonly channel: Channel,
    clock: Clock,
  ) {
    const recall = (message: Message): void => {
      if (!this.has(message)) this.events.get(message)?.patience.cancel();
      this.events.delete(message);
    };
    this.recalls = new Timetable(clock, recall);
    // The broker will deliver them again, so they must not run here too.
    channel.once('close', () => {
      this.isClosed = true;
      for (const message of this.events.keys()) recall(message);
    });
    for (const verb of ['ack', 'nack', 'reject'] as const) {
      const send = channel[verb].bind(channel);
      channel[verb] = (message, ...flags) => {
        // A handler that has timed out, or the app's filter, may come to it after us.
        if (this.settledByUs.has(message)) return;
        this.settled.add(message);
        this.events.delete(message);
        this.recalls.delete(message);
        if (verb !== 'reject' && flags[0]) {
          this.allUpTo = Math.max(this.allUpTo, message.fields.deliveryTag);
        }
        send(message, ...flags);
      };
    }
  }

  has(message: Message): boolean {
    return this.settled.has(message) || message.fields.deliveryTag <= this.allUpTo;
  }

  /** `nack` requeues it. */
  settle(verb: 'ack' | 'nack', message: Message): void {
    if (this.has(message) || this.isClosed) return;
    this.channel[verb](message);
    this.settledByUs.add(message);
  }
}

/** Settles the messages that a policy kept from their handlers, where the app would have. */
export class Rabbit {
  private readonly channels = new WeakMap<Channel, Settlements | undefined>();

  constructor(
    private readonly environment: Environment,
    private readonly modules: ModulesContainer,
  ) {}

  /** Called before the handler, which may acknowledge and only then be refused. */
  receive(context: Context, isEvent: boolean): Background | undefined {
    const message = context.getMessage() as Message;
    const settlements = this.watch(context);
    if (!isEvent && message.properties.replyTo) return undefined;
    const background = new Background('event');
    settlements?.events.set(message, background);
    settlements?.recalls.set(message, this.environment.clock.now() + LONGEST_WAIT_MS);
    return background;
  }

  private watch(context: Context): Settlements | undefined {
    const channel = context.getChannelRef() as Channel;
    if (!this.channels.has(channel)) {
      const byHand = acknowledgesByHand(this.modules, channel);
      this.channels.set(
        channel,
        byHand ? new Settlements(channel, this.environment.clock) : undefined,
      );
    }
    return this.channels.get(channel);
  }

  /** A request is acknowledged, since the error is its answer. A refused event goes back. */
  settle(context: Context, error: ResilienceError, plan: HandlerPlan | undefined): void {
    const message = context.getMessage() as Message;
    const settlements = this.watch(context);
    const report = (failure: unknown): void => {
      this.environment.events.failed('rabbitmq', failure);
    };
    // A request's handler gets events too, from a sender who names no queue for a reply.
    if (!plan?.origin && message.properties.replyTo) {
      // It waits a turn, so that the app's own filter can settle it first.
      nextTurn()
        .then(() => settlements?.settle('ack', message))
        .catch(report);
    } else if (isRefusal(error)) {
      if (settlements?.has(message) === false)
        this.requeue(settlements, message, error).catch(report);
      else reportLost(plan?.name ?? 'rabbitmq', error, this.environment);
    }
  }

  private async requeue(settlements: Settlements, message: Message, refusal: ResilienceError) {
    const { pauses } = this.environment;
    // The broker delivers it again at once, so it is held until it may pass.
    // Closing the channel returns it too.
    if (await pauses.wait(holdMsFor(refusal))) settlements.settle('nack', message);
  }
}
