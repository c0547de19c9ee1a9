// kafkajs sends heartbeats only between messages, restarts its consumer at the sixth error from a
// handler, and commits a message whose handler returns. So the only safe place for a message to
// wait is in its handler, with heartbeats from there.
import { Background } from '../../core/calls/background.js';
import { Cancellation } from '../../core/cancellation.js';
import type { ResilienceError } from '../../core/errors.js';
import type { Pauses } from '../../core/pauses.js';
import { before } from '../internals/handlers.js';
import { holdMsFor, type Delivery } from './message-state.js';

/** kafkajs sends only as many of these as its `heartbeatInterval` allows. */
const HEARTBEAT_EVERY_MS = 500;

/** Nest's `KafkaContext`. */
interface Context {
  getConsumer(): object;
  getHeartbeat(): () => Promise<void>;
  getMessage(): { readonly headers?: Readonly<Record<string, unknown>> };
}

const stopsByConsumer = new WeakMap<object, Cancellation>();

/** Fires when the consumer is next told to stop. Its own events say so only after its handlers. */
function stopOf(consumer: object): Cancellation {
  let stop = stopsByConsumer.get(consumer);
  if (!stop) {
    const abort = () => stopsByConsumer.get(consumer)?.cancel();
    for (const method of ['stop', 'disconnect']) before(consumer, method, abort);
  }
  if (!stop || stop.isCancelled) stopsByConsumer.set(consumer, (stop = new Cancellation()));
  return stop;
}

/** One Kafka message, which keeps its consumer in the group for as long as it waits. */
export class KafkaDelivery implements Delivery {
  /**
   * Unset for a request that names a topic for its reply. Its patience runs out when the consumer
   * needs its handler to end: it is stopping, or must rejoin its group.
   */
  readonly background: Background | undefined;
  /** What the group has said to a heartbeat, such as `REBALANCE_IN_PROGRESS`. */
  groupError: string | undefined;
  private readonly stop: Cancellation;

  constructor(
    private readonly context: Context,
    private readonly pauses: Pauses,
    isEvent: boolean,
  ) {
    const { headers } = context.getMessage();
    const isAnswered = !isEvent && headers?.kafka_replyTopic && headers.kafka_correlationId;
    this.background = isAnswered ? undefined : new Background('event');
    this.stop = stopOf(context.getConsumer());
  }

  keepAlive(): () => void {
    const heartbeat = this.context.getHeartbeat();
    const stopFollowing = this.background?.patience.follow(this.stop);
    const timer = setInterval(() => {
      heartbeat().catch((error: unknown) => {
        const { type } = error as { type?: string };
        // An error with no type is a lost connection, which the next heartbeat may find mended.
        if (!type) return;
        this.groupError = type;
        this.background?.patience.cancel();
        // While it rebalances, the group still waits for a member that it hears from.
        if (type !== 'REBALANCE_IN_PROGRESS') clearInterval(timer);
      });
    }, HEARTBEAT_EVERY_MS).unref();
    return () => {
      clearInterval(timer);
      stopFollowing?.();
    };
  }

  async pauseAfter(refusal: ResilienceError): Promise<boolean> {
    return !!this.background && this.pauses.wait(holdMsFor(refusal), this.background.patience);
  }
}
