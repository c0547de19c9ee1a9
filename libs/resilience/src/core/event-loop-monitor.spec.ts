import { expect, it } from '@jest/globals';
import { eventually, sleep } from '../../../../test/support/wait.js';
import { EventLoopMonitor } from './event-loop-monitor.js';

it('reports a blocked event loop at once, and forgets it', async () => {
  const monitor = new EventLoopMonitor();
  expect(monitor.recent()).toEqual({ delayMs: 0, utilization: 0 });
  monitor.start();
  await sleep(30);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 600);
  expect(monitor.recent().delayMs).toBeGreaterThan(550);
  expect(monitor.recent().utilization).toBeGreaterThan(0.5);

  await eventually(() => {
    expect(monitor.recent().delayMs).toBeLessThan(550);
    expect(monitor.recent().utilization).toBeLessThan(0.5);
  });
  monitor.close();
});
