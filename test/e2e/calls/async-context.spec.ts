import { expect, it } from '@jest/globals';
import { startFixture } from '../../support/process.js';

it('an app with only rate limits does not turn AsyncLocalStorage on', async () => {
  const fixture = await startFixture('only-limits');
  expect(fixture.ready).toEqual({ status: 200, underLimits: 0, underBreaker: 1 });
  await fixture.exited;
});
