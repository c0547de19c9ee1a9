import type { RedisConnection } from '../../../redis/redis-connection.js';
import { EXCHANGE, LIST_UNCLOSED, type ExchangeReply, type FleetState } from './fleet-scripts.js';

/** How long a probe's place outlives its holder. */
export const LEASE_MS = 2000;

const ROOT_FIELD = '*';

/** What an instance tells the fleet about one circuit. */
export interface Report {
  readonly news: 'none' | 'open' | 'forced' | 'reset' | 'recovered';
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

/** One policy's circuits in Redis. Nothing here fails: without Redis there is just no answer. */
export class FleetStore {
  private readonly key: string;

  constructor(
    private readonly redis: RedisConnection,
    publicName: string,
    private readonly probes: number,
  ) {
    this.key = `${redis.prefix}:cb:v1:${publicName}`;
  }

  /** A message only says where to look: channels are common to all of a server's databases. */
  onChange(listener: (id: string | undefined) => void): void {
    this.redis.subscribe(this.key, (field) => {
      listener(idOf(field));
    });
  }

  onRecovery(listener: () => void): void {
    this.redis.onRecovery(listener);
  }

  async exchange(
    id: string | undefined,
    { news, onlyIfUnknown, openForMs }: Report,
    request: LeaseRequest | undefined,
  ): Promise<FleetView | undefined> {
    const report = [id ?? ROOT_FIELD, news, Number(onlyIfUnknown), Math.ceil(openForMs)];
    const lease = [request?.action ?? 'none', request?.token ?? '', LEASE_MS, this.probes];
    const reply = (await this.redis
      .run(EXCHANGE, [this.key], [...report, ...lease])
      .catch(() => undefined)) as ExchangeReply | undefined;
    return reply && { state: reply[0], openForMs: reply[1], granted: reply[2] === 1 };
  }

  async unclosedIds(): Promise<(string | undefined)[]> {
    const fields = await this.redis.run(LIST_UNCLOSED, [this.key], []).catch(() => []);
    return (fields as string[]).map(idOf);
  }
}
