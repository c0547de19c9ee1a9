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

/** Days, weeks or months in one time zone. The platform knows the zone's rules. */
export class Calendar {
  readonly usualMs: number;
  private readonly format: Intl.DateTimeFormat;
  private period: Period = { start: 0, end: 0, nextEnd: 0 };

  /** Throws a `RangeError` for an unknown zone. */
  constructor(
    readonly unit: CalendarUnit,
    readonly timeZone = 'UTC',
    readonly weekStart: Weekday = 'monday',
  ) {
    this.usualMs = USUAL_DAYS[unit] * DAY_MS;
    this.format = new Intl.DateTimeFormat('en-US', { timeZone });
  }

  /** Such as `month-europe/paris`. */
  get id(): string {
    const unit = this.unit === 'week' ? this.weekStart : this.unit;
    // Not the platform's name for the zone, which differs between versions of Node.
    return `${unit}-${this.timeZone.toLowerCase()}`;
  }

  periodAt(time: number): Period {
    if (time >= this.period.start && time < this.period.end) return this.period;
    const today = this.dateAt(time);
    const boundary = (periods: number): number => this.startOf(this.firstDay(today, periods));
    return (this.period = { start: boundary(0), end: boundary(1), nextEnd: boundary(2) });
  }

  /** The zone's date at a moment, as midnight UTC of that date. */
  private dateAt(time: number): number {
    const parts = this.format.formatToParts(time);
    const part = (name: string) => Number(parts.find(({ type }) => type === name)?.value);
    return Date.UTC(part('year'), part('month') - 1, part('day'));
  }

  private firstDay(today: number, periodsLater: number): number {
    const date = new Date(today);
    if (this.unit === 'month') return date.setUTCMonth(date.getUTCMonth() + periodsLater, 1);
    const daysIn = (date.getUTCDay() + 7 - WEEKDAYS.indexOf(this.weekStart)) % 7;
    return today + periodsLater * this.usualMs - (this.unit === 'week' ? daysIn * DAY_MS : 0);
  }

  /** Searches for a date's first second, since daylight saving can skip a midnight or repeat it. */
  private startOf(date: number): number {
    let [before, within] = [(date - DAY_MS) / 1000, (date + DAY_MS) / 1000];
    while (within - before > 1) {
      const middle = Math.floor((before + within) / 2);
      if (this.dateAt(middle * 1000) >= date) within = middle;
      else before = middle;
    }
    return within * 1000;
  }
}
