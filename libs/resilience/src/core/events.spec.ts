import { expect, it } from '@jest/globals';
import { map } from 'rxjs';
import { ResilienceEvents } from './events.js';

const fail = () => {
  throw new Error('oops');
};

it.each<[string, (events: ResilienceEvents) => unknown]>([
  ['a function', (events) => events.subscribe(fail)],
  ['an async function', (events) => events.subscribe(async () => fail())],
  ['an observer of one type', (events) => events.ofType('refusal').subscribe({ next: fail })],
  ['an operator', (events) => events.ofType('refusal').pipe(map(fail)).subscribe()],
])('a listener that throws in %s is reported once, and stops no other', async (_name, listen) => {
  const events = new ResilienceEvents();
  const seen = [];
  listen(events);
  events.subscribe((event) => seen.push(event.type === 'failure' ? event.error : event.type));
  events.refused('login', 'rate_limited');
  events.refused('login', 'rate_limited');
  await new Promise((resolve) => setTimeout(resolve, 5));
  expect(seen.map(String).sort()).toEqual(['Error: oops', 'refusal', 'refusal']);
});
