import type { RedisConnection } from '../../../redis/redis-connection.js';
import { SYNC, LIST_UNCLOSED, type SyncReply, type FleetState } from './fleet-scripts.js';

/** How long a probe's place outlives its holder. */
export const LEASE_MS = 2000;

const ROOT_FIELD = '*';

/** What an instance tells the fleet about one circuit. */
export interface Report {
  readonly news: 'none' | 'open' | 'paused' | 'forced' | 'reset' | 'recovered';
  /** It is old news, for a Redis that has lost its data. */
  readonly onlyIfUnknown: boolean;
  readonly openForMs: number;
}

export interface LeaseRequest {
  readonly action: 'claim' | 'renew' | 'pass' | 'free';
  readonly token: string;
}

export interface FleetView {
  readonly state: FleetState;
  /** 0 once probes are due. */
  readonly openForMs: number;
  readonly granted: boolean;
}

function idOf(field: string): string | undefined {
  return field === ROOT_FIELD ? undefined : field;
}

/** One policy's circuits in Redis. The connection reports every error, so here there is just no answer. */
export class FleetStore {
  private readonly key: string;

  constructor(
    private readonly redis: RedisConnection,
    publicName: string,
  ) {
    this.key = `${redis.prefix}:cb:v1:${publicName}`;
  }

  /** A message only says where to look: channels are common to all of a server's databases. */
  subscribe(onChange: (id: string | undefined) => void, catchUp: () => void): void {
    const onMessage = (field: string): void => {
      onChange(idOf(field));
    };
    this.redis.subscribe(this.key, onMessage, catchUp);
  }

  async sync(
    id: string | undefined,
    { news, onlyIfUnknown, openForMs }: Report,
    request: LeaseRequest | undefined,
    probes: number,
  ): Promise<FleetView | undefined> {
    const report = [id ?? ROOT_FIELD, news, Number(onlyIfUnknown), Math.ceil(openForMs)];
    const lease = [request?.action ?? 'none', request?.token ?? '', LEASE_MS, probes];
    const reply = (await this.redis
      .run(SYNC, [this.key], [...report, ...lease])
      .catch(() => undefined)) as SyncReply | undefined;
    return reply && { state: reply[0], openForMs: reply[1], granted: reply[2] === 1 };
  }

  async unclosedIds(): Promise<(string | undefined)[]> {
    const fields = await this.redis.run(LIST_UNCLOSED, [this.key], []).catch(() => []);
    return (fields as string[]).map(idOf);
  }
}
