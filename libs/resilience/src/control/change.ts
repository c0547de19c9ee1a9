import * as v from 'valibot';
import { CONTROL_ACTIONS, type ControlEvent } from '../core/events.js';

const options = v.record(v.string(), v.unknown());

/** The stored form. Fields that a later release adds are ignored. */
const changeSchema = v.object({
  /** What it decides, such as `ban:203.0.113.7`. A later change to the same key replaces it. */
  key: v.string(),
  action: v.picklist(CONTROL_ACTIONS),
  target: v.string(),
  at: v.number(),
  by: v.optional(v.string()),
  reason: v.optional(v.string()),
  /** When it lapses. */
  until: v.optional(v.number()),
  /** When it may be forgotten: not while an instance could still hold what it replaced. */
  keepUntil: v.optional(v.number()),
  /** An override's options, by kind of policy and by name. */
  options: v.optional(v.record(v.string(), v.record(v.string(), options))),
});

export type ChangeDraft = v.InferOutput<typeof changeSchema>;

export interface Change extends ChangeDraft {
  /** Orders changes: it is greater for each later one. */
  readonly version: number;
  /** A banned user's id. It is told to running instances, and never stored. */
  user?: string | undefined;
}

/** A change, or its lapse, with its time in milliseconds since 1970. */
export interface HistoryEntry extends ControlEvent {
  at: number;
}

export const HISTORY_LENGTH = 200;

export function encodeDraft(draft: ChangeDraft): string {
  return JSON.stringify(v.parse(changeSchema, draft));
}

/** Reads `<version> <JSON>`. */
export function decodeChange(text: string): Change {
  const space = text.indexOf(' ');
  const version = v.parse(v.pipe(v.number(), v.safeInteger()), Number(text.slice(0, space)));
  return { ...v.parse(changeSchema, JSON.parse(text.slice(space))), version };
}

export function eventOf({ action, target, by, reason, until }: Change): ControlEvent {
  const details = Object.entries({ by, reason, until }).filter(([, value]) => value !== undefined);
  return { type: 'control', action, target, ...Object.fromEntries(details) };
}

export function lapseOf({ target }: Change): ControlEvent {
  return { type: 'control', action: 'lapse', target };
}

/** Takes and gives the newest first. Nobody stores a lapse: it follows from the change. */
export function historyOf(changes: readonly Change[], now: number): HistoryEntry[] {
  const replacedAt = new Map<string, number>();
  const entries = changes.flatMap((change) => {
    const { key, at, until = Infinity } = change;
    const hasLapsed = until <= (replacedAt.get(key) ?? now);
    replacedAt.set(key, at);
    const lapse = hasLapsed ? [{ ...lapseOf(change), at: until }] : [];
    return [...lapse, { ...eventOf(change), at }];
  });
  return entries.sort((a, b) => b.at - a.at).slice(0, HISTORY_LENGTH);
}
