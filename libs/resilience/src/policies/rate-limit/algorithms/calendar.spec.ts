import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { Calendar, CALENDAR_UNITS, readAnchor, Zone } from './calendar.js';

it.each([
  ['month', 'UTC', '2028-02-29T23:59:59.999Z', '2028-02-01T00:00Z', '2028-03-01T00:00Z'],
  ['month', 'UTC', '2027-01-31T12:00Z', '2027-01-01T00:00Z', '2027-02-01T00:00Z'],
  ['month', 'Asia/Kathmandu', '2026-12-31T18:15Z', '2026-12-31T18:15Z', '2027-01-31T18:15Z'],
  ['month', 'America/New_York', '2026-03-15T00:00Z', '2026-03-01T05:00Z', '2026-04-01T04:00Z'],
  ['week', 'UTC', '2027-01-03T23:00Z', '2026-12-28T00:00Z', '2027-01-04T00:00Z'],
  ['day', 'Europe/Paris', '2026-03-29T12:00Z', '2026-03-28T23:00Z', '2026-03-29T22:00Z'],
  ['day', 'Europe/Paris', '2026-10-25T12:00Z', '2026-10-24T22:00Z', '2026-10-25T23:00Z'],
  // A midnight that never came, one that came twice, and a day that was left out.
  ['day', 'America/Sao_Paulo', '2018-11-04T12:00Z', '2018-11-04T03:00Z', '2018-11-05T02:00Z'],
  ['day', 'America/Havana', '2022-11-06T12:00Z', '2022-11-06T04:00Z', '2022-11-07T05:00Z'],
  ['day', 'Pacific/Apia', '2011-12-30T09:00Z', '2011-12-29T10:00Z', '2011-12-30T10:00Z'],
] as const)('the %s in %s at %s', (unit, zone, time, start, end) => {
  expect(new Calendar(unit, new Zone(zone)).periodAt(Date.parse(time))).toMatchObject({
    start: Date.parse(start),
    end: Date.parse(end),
  });
});

it('starts a week on the day it is told', () => {
  const { start } = new Calendar('week', new Zone(), 'sunday').periodAt(
    Date.parse('2027-01-04T00:00Z'),
  );
  expect(start).toBe(Date.parse('2027-01-03T00:00Z'));
});

it.each([
  ['month', 'UTC', '2026-01-31', '2027-02-27T12:00Z', '2027-01-31T00:00Z', '2027-02-28T00:00Z'],
  ['month', 'UTC', '2026-01-31', '2027-03-01T12:00Z', '2027-02-28T00:00Z', '2027-03-31T00:00Z'],
  ['month', 'UTC', '2026-01-30', '2028-02-29T00:00Z', '2028-02-29T00:00Z', '2028-03-30T00:00Z'],
  [
    'month',
    'UTC',
    '2026-05-15T09:30:00Z',
    '2027-01-15T09:29Z',
    '2026-12-15T09:30Z',
    '2027-01-15T09:30Z',
  ],
  [
    'month',
    'America/New_York',
    '2026-01-15',
    '2026-03-01T00:00Z',
    '2026-02-15T05:00Z',
    '2026-03-15T04:00Z',
  ],
  [
    'week',
    'UTC',
    '2026-12-02T18:00Z',
    '2027-01-06T17:00Z',
    '2026-12-30T18:00Z',
    '2027-01-06T18:00Z',
  ],
  [
    'day',
    'UTC',
    '2020-01-01T06:00+02:00',
    '2027-01-06T03:00Z',
    '2027-01-05T04:00Z',
    '2027-01-06T04:00Z',
  ],
] as const)('the %s in %s from %s, at %s', (unit, zone, anchor, time, start, end) => {
  const calendar = new Calendar(unit, new Zone(zone)).from(readAnchor(anchor));
  expect(calendar.periodAt(Date.parse(time))).toMatchObject({
    start: Date.parse(start),
    end: Date.parse(end),
  });
});

it.each(['2026-02-31', '31/01/2026', '2026-01-31T09:30', 1_800_000_000, new Date(NaN), '', {}])(
  'takes %p for no anchor',
  (value) => expect(readAnchor(value)).toBeUndefined(),
);

it('covers all time in every zone, with no gap or overlap', () => {
  const zones = fc.constantFrom(...Intl.supportedValuesOf('timeZone'));
  const times = fc.integer({ min: Date.UTC(2020, 0), max: Date.UTC(2040, 0) });
  const property = fc.property(
    fc.constantFrom(...CALENDAR_UNITS),
    zones,
    times,
    fc.option(times),
    (unit, zone, time, anchor) => {
      const plain = new Calendar(unit, new Zone(zone));
      const calendar = anchor ? plain.from({ time: anchor }) : plain;
      if (anchor) expect(calendar.periodAt(anchor).start).toBe(anchor);
      const { start, end, nextEnd } = calendar.periodAt(time);
      expect(start <= time && time < end).toBe(true);
      expect(calendar.periodAt(end)).toMatchObject({ start: end, end: nextEnd });
      expect(calendar.periodAt(start - 1).end).toBe(start);
    },
  );
  fc.assert(property, { seed: 5, numRuns: 60 });
});
