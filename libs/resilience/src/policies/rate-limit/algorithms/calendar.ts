import { types } from 'node:util';

export const CALENDAR_UNITS = ['day', 'week', 'month'] as const;

/** In the order of `Date.getUTCDay`. */
export const WEEKDAYS = [
  'sunday',
  'monday',
  'tuesday',
  'wednesday',
  'thursday',
  'friday',
  'saturday',
] as const;

export type CalendarUnit = (typeof CALENDAR_UNITS)[number];
export type Weekday = (typeof WEEKDAYS)[number];

/** Milliseconds since 1970. `end` is the first moment of the next period. */
export interface Period {
  readonly start: number;
  readonly end: number;
  readonly nextEnd: number;
}

const DAY_MS = 86_400_000;
const USUAL_DAYS = { day: 1, week: 7, month: 30 };
/** Finding where a day starts is slow, and every customer's cycle needs four such days. */
const MOST_KNOWN_DAYS = 10_000;

/** Where a billing cycle starts: a moment, or a date whose midnight in the zone is meant. */
export type Anchor = { readonly time: number } | { readonly date: number };

const ISO_DATE = /^(\d{4}-\d\d-\d\d)([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d))?$/i;
/** A smaller number is more likely seconds than a time before 1973, and is not guessed at. */
const EARLIEST_MS = 1e11;
const LATEST_MS = Date.UTC(9999, 0);

export const ANCHOR_FORMS =
  "a Date, milliseconds since 1970, or text such as '2026-01-31' or '2026-01-31T09:30:00Z'";

export function readAnchor(value: unknown): Anchor | undefined {
  const given = types.isDate(value) ? value.getTime() : value;
  if (typeof given === 'number') {
    return given >= EARLIEST_MS && given < LATEST_MS ? { time: Math.floor(given) } : undefined;
  }
  const [text, day = '', timeOfDay] =
    ISO_DATE.exec(typeof given === 'string' ? given.trim() : '') ?? [];
  const date = new Date(day);
  // The parser would take 31 February for a day in March.
  if (!text || (date.toJSON() as string | null)?.startsWith(day) !== true) return undefined;
  return timeOfDay ? readAnchor(Date.parse(text)) : { date: date.getTime() };
}

/** The days of one time zone, whose rules the platform knows. A date is its midnight in UTC. */
export class Zone {
  private readonly format: Intl.DateTimeFormat;
  private readonly starts = new Map<number, number>();

  /** Throws a `RangeError` for an unknown zone. */
  constructor(readonly name = 'UTC') {
    this.format = new Intl.DateTimeFormat('en-US', { timeZone: name });
  }

  dateAt(time: number): number {
    const parts = this.format.formatToParts(time);
    const part = (name: string) => Number(parts.find(({ type }) => type === name)?.value);
    return Date.UTC(part('year'), part('month') - 1, part('day'));
  }

  startOf(date: number): number {
    if (this.starts.size >= MOST_KNOWN_DAYS) this.starts.clear();
    const start = this.starts.get(date) ?? this.findStartOf(date);
    this.starts.set(date, start);
    return start;
  }

  /** Searches for a date's first second, since daylight saving can skip a midnight or repeat it. */
  private findStartOf(date: number): number {
    let [before, within] = [(date - DAY_MS) / 1000, (date + DAY_MS) / 1000];
    while (within - before > 1) {
      const middle = Math.floor((before + within) / 2);
      if (this.dateAt(middle * 1000) >= date) within = middle;
      else before = middle;
    }
    return within * 1000;
  }
}

/** Days, weeks or months in one time zone. */
export class Calendar {
  readonly usualMs: number;
  private period: Period = { start: 0, end: 0, nextEnd: 0 };

  constructor(
    readonly unit: CalendarUnit,
    private readonly zone = new Zone(),
    private readonly weekStart: Weekday = 'monday',
    /** The day on which a period starts, and how long after midnight. */
    private readonly start = { dayOfMonth: 1, weekday: WEEKDAYS.indexOf(weekStart), msIntoDay: 0 },
  ) {
    this.usualMs = USUAL_DAYS[unit] * DAY_MS;
  }

  /** Such as `month-europe/paris`. An anchor is no part of it, so counts stay when one is added. */
  get id(): string {
    const unit = this.unit === 'week' ? this.weekStart : this.unit;
    // Not the platform's name for the zone, which differs between versions of Node.
    return `${unit}-${this.zone.name.toLowerCase()}`;
  }

  /** The same periods, moved so that one of them starts at the anchor. */
  from(anchor: Anchor): Calendar {
    const { unit, zone } = this;
    const date = new Date('date' in anchor ? anchor.date : zone.dateAt(anchor.time));
    const msIntoDay = 'time' in anchor ? anchor.time - zone.startOf(date.getTime()) : 0;
    const start = { dayOfMonth: date.getUTCDate(), weekday: date.getUTCDay(), msIntoDay };
    return new Calendar(unit, zone, this.weekStart, start);
  }

  periodAt(time: number): Period {
    if (time >= this.period.start && time < this.period.end) return this.period;
    const today = this.zone.dateAt(time);
    const boundary = (periods: number): number =>
      this.zone.startOf(this.firstDay(today, periods)) + this.start.msIntoDay;
    let first = 0;
    while (boundary(first) > time) first--;
    const [start, end, nextEnd] = [boundary(first), boundary(first + 1), boundary(first + 2)];
    return (this.period = { start, end, nextEnd });
  }

  /** The date on which a period starts, counted from the one in today's month, week or day. */
  private firstDay(today: number, periodsLater: number): number {
    const date = new Date(today);
    if (this.unit === 'month') {
      const [year, month] = [date.getUTCFullYear(), date.getUTCMonth() + periodsLater];
      const lastDay = Date.UTC(year, month + 1, 0);
      return Math.min(Date.UTC(year, month, this.start.dayOfMonth), lastDay);
    }
    const daysIn = (date.getUTCDay() + 7 - this.start.weekday) % 7;
    return today + periodsLater * this.usualMs - (this.unit === 'week' ? daysIn * DAY_MS : 0);
  }
}
