import type { ChangeStore } from './change-store.js';
import {
  eventOf,
  HISTORY_KEPT_MS,
  HISTORY_LENGTH,
  lapseOf,
  type Change,
  type HistoryEntry,
} from './change.js';

/** The fleet's last changes. Every instance has a copy, so they outlive a Redis that loses them. */
export class History {
  /** The newest first. */
  private changes: Change[] = [];

  constructor(
    private readonly store: ChangeStore | undefined,
    private readonly now: () => number,
  ) {}

  add(changes: readonly Change[]): void {
    const byId = new Map([...changes, ...this.changes].map((change) => [idOf(change), change]));
    this.changes = [...byId.values()]
      .sort((a, b) => b.version - a.version)
      .slice(0, HISTORY_LENGTH);
  }

  /** The newest first. Nobody stores a lapse: it follows from the change. */
  async entries(): Promise<HistoryEntry[]> {
    await this.exchange();
    const latest = new Map<string, Change>();
    const entries: HistoryEntry[] = [];
    const addLapse = (change: Change | undefined, by: number): void => {
      if (change?.until && change.until <= by)
        entries.push({ ...lapseOf(change), at: change.until });
    };
    for (const change of this.changes.toReversed()) {
      const replaced = latest.get(change.key);
      addLapse(replaced, change.at);
      entries.push({ ...eventOf(change, replaced), at: change.at });
      latest.set(change.key, change);
    }
    for (const change of latest.values()) addLapse(change, this.now());
    return entries
      .sort((a, b) => a.at - b.at)
      .reverse()
      .slice(0, HISTORY_LENGTH);
  }

  /** Reads no entry unless Redis has fewer than this instance. */
  async mendLoss(): Promise<void> {
    if (!this.isWorthKeeping) return;
    const length = await this.store?.historyLength().catch(() => undefined);
    if (length !== undefined && length < this.changes.length) await this.exchange();
  }

  /** Learns what Redis has, and writes back what it lacks. The connection reports a failure. */
  async exchange(): Promise<void> {
    const stored = await this.store?.history().catch(() => undefined);
    if (!stored) return;
    this.add(stored);
    const ids = new Set(stored.map(idOf));
    const lost = this.changes.filter((change) => !ids.has(idOf(change)));
    if (lost.length === 0 || !this.isWorthKeeping) return;
    await this.store?.restoreHistory(lost).catch(() => undefined);
  }

  /** Redis drops the history on purpose when nothing has changed for a week. */
  private get isWorthKeeping(): boolean {
    const [newest] = this.changes;
    return newest !== undefined && newest.at + HISTORY_KEPT_MS > this.now();
  }
}

function idOf({ version, key }: Change): string {
  return `${version} ${key}`;
}
