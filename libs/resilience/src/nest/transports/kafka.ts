// kafkajs sends heartbeats only between messages, restarts its consumer at the sixth error from a
// handler, and commits a message whose handler returns. So the only safe place for a message to
// wait is in its handler, with heartbeats from there.
import { onAbort } from '../../core/calls/signals.js';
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

const stopsByConsumer = new WeakMap<object, AbortController>();

/** Fires when the consumer is next told to stop. Its own events say so only after its handlers. */
function stopSignalOf(consumer: object): AbortSignal {
  let stop = stopsByConsumer.get(consumer);
  if (!stop) {
    const abort = () => stopsByConsumer.get(consumer)?.abort();
    for (const method of ['stop', 'disconnect']) before(consumer, method, abort);
  }
  if (!stop || stop.signal.aborted) stopsByConsumer.set(consumer, (stop = new AbortController()));
  return stop.signal;
}

/** One Kafka message, which keeps its consumer in the group for as long as it waits. */
export class KafkaDelivery implements Delivery {
  /** False for an event, and for a request that names no topic for its reply. */
  readonly isAnswered: boolean;
  /** What the group has said to a heartbeat, such as `REBALANCE_IN_PROGRESS`. */
  groupError: string | undefined;
  private readonly stopSignal: AbortSignal;
  /** Fires when the consumer needs its handler to end: it is stopping, or must rejoin its group. */
  private readonly recall = new AbortController();

  constructor(
    private readonly context: Context,
    private readonly pauses: Pauses,
    isEvent: boolean,
  ) {
    const { headers } = context.getMessage();
    this.isAnswered = !isEvent && Boolean(headers?.kafka_replyTopic && headers.kafka_correlationId);
    this.stopSignal = stopSignalOf(context.getConsumer());
  }

  keepAlive(): () => void {
    const heartbeat = this.context.getHeartbeat();
    const timer = setInterval(() => {
      heartbeat().catch((error: unknown) => {
        const { type } = error as { type?: string };
        // An error with no type is a lost connection, which the next heartbeat may find mended.
        if (!type) return;
        this.groupError = type;
        this.recall.abort();
        // While it rebalances, the group still waits for a member that it hears from.
        if (type !== 'REBALANCE_IN_PROGRESS') clearInterval(timer);
      });
    }, HEARTBEAT_EVERY_MS).unref();
    return () => {
      clearInterval(timer);
    };
  }

  async pauseAfter(refusal: ResilienceError): Promise<boolean> {
    if (this.isAnswered) return false;
    const stopListening = onAbort(this.stopSignal, () => {
      this.recall.abort();
    });
    await this.pauses.wait(holdMsFor(refusal), this.recall.signal);
    stopListening();
    return !this.recall.signal.aborted && !this.pauses.closed;
  }
}
