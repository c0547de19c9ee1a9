import { expect, it } from '@jest/globals';
import { startFixture } from '../../support/process.js';

it("gives the install command for an entry point's missing peer", async () => {
  const fixture = await startFixture('missing-peers');
  expect(fixture.ready).toEqual([
    expect.stringContaining('npm install @nestjs/terminus'),
    expect.stringContaining('npm install prom-client'),
    expect.stringContaining('npm install @opentelemetry/api'),
    'booted',
  ]);
  // The dashboard's app was never closed, so this shows that its timers hold nothing open.
  expect(await fixture.exited).toEqual({ code: 0, signal: null });
});
