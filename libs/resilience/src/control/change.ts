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
  /** The options of an override, or of the one that a revert ends, by kind of policy and by name. */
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
/** From the last change. */
export const HISTORY_KEPT_MS = 7 * 24 * 3_600_000;

/** The actions that stay in force. Each of the others ends one of these, or is only noted. */
export const LASTING = new Set<Change['action']>(['override', 'ban', 'force-open', 'pause']);

export function encodeDraft(draft: ChangeDraft): string {
  return JSON.stringify(v.parse(changeSchema, draft));
}

export function encodeChange(change: Change): string {
  return `${change.version} ${encodeDraft(change)}`;
}

/** Reads `<version> <JSON>`. */
export function decodeChange(text: string): Change {
  const space = text.indexOf(' ');
  const version = v.parse(v.pipe(v.number(), v.safeInteger()), Number(text.slice(0, space)));
  return { ...v.parse(changeSchema, JSON.parse(text.slice(space))), version };
}

/** `replaced` is the change to the same key before it, if that is known. */
export function eventOf(change: Change, replaced?: Change): ControlEvent {
  const { action, target, by, reason, at, until, options = replaced?.options } = change;
  const details = {
    ...{ by, reason, until },
    durationMs: until === undefined ? timeInForce(replaced, change) : until - at,
    changes: structuredClone(options),
  };
  const given = Object.entries(details).filter(([, value]) => value !== undefined);
  return { type: 'control', action, target, ...Object.fromEntries(given) };
}

export function lapseOf(change: Change): ControlEvent {
  const { target, durationMs, changes } = eventOf(change);
  return { type: 'control', action: 'lapse', target, durationMs, ...(changes && { changes }) };
}

/** Unset unless `ending` put an end to a change that was in force. */
function timeInForce(change: Change | undefined, ending: Change): number | undefined {
  if (!change || !LASTING.has(change.action) || LASTING.has(ending.action)) return undefined;
  return Math.max(0, Math.min(ending.at, change.until ?? Infinity) - change.at);
}
