import type { ModulesContainer } from '@nestjs/core';
import type { Environment } from '../../core/environment.js';
import type { ResilienceError } from '../../core/errors.js';
import { acknowledgesByHand, before } from '../internals/handlers.js';

/** Well inside the time that RabbitMQ gives a consumer to acknowledge. */
const LONGEST_HOLD_MS = 30_000;

interface Message {
  readonly fields: { readonly deliveryTag: number };
}

/** A channel of amqplib. */
interface Channel {
  nack(message: Message, allUpTo: boolean, requeue: boolean): void;
}

interface Delivery {
  getChannelRef(): unknown;
  getMessage(): unknown;
}

/** What the app has acknowledged on one channel. Doing so twice would close the channel. */
class Acknowledgements {
  private readonly messages = new WeakSet<Message>();
  private allUpTo = 0;

  constructor(channel: Channel) {
    const note = (message: Message, allUpTo?: boolean): void => {
      this.messages.add(message);
      if (allUpTo) this.allUpTo = Math.max(this.allUpTo, message.fields.deliveryTag);
    };
    before(channel, 'ack', note);
    before(channel, 'nack', note);
    before(channel, 'reject', (message: Message) => this.messages.add(message));
  }

  has(message: Message): boolean {
    return this.messages.has(message) || message.fields.deliveryTag <= this.allUpTo;
  }
}

/** Returns refused events to RabbitMQ. */
export class RabbitRequeue {
  private readonly channels = new WeakMap<Channel, Acknowledgements | undefined>();

  constructor(
    private readonly environment: Environment,
    private readonly modules: ModulesContainer,
  ) {}

  /** Called before the handler, which may acknowledge and only then be refused. */
  watch(delivery: Delivery): void {
    const channel = delivery.getChannelRef() as Channel;
    if (this.channels.has(channel)) return;
    const byHand = acknowledgesByHand(this.modules, channel);
    this.channels.set(channel, byHand ? new Acknowledgements(channel) : undefined);
  }

  /** Gives false if the broker has forgotten the event. */
  requeue(delivery: Delivery, refusal: ResilienceError): boolean {
    const channel = delivery.getChannelRef() as Channel;
    const message = delivery.getMessage() as Message;
    const acknowledged = this.channels.get(channel);
    if (!acknowledged || acknowledged.has(message)) return false;

    // The broker delivers it again at once, so it is held until it may pass.
    const { pauses, events } = this.environment;
    pauses
      .wait(Math.min(refusal.retryAfterSeconds * 1000, LONGEST_HOLD_MS), undefined)
      .then(() => {
        // Closing the channel returns it, and the app's own filter may have settled it.
        if (!pauses.closed && !acknowledged.has(message)) channel.nack(message, false, true);
      })
      .catch((error: unknown) => {
        events.failed('rabbitmq', error);
      });
    return true;
  }
}
